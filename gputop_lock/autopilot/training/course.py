"""Follows a run's epochs, and tells which of its counters and bars is the job's own."""

from gputop_lock.autopilot.training.loops import Loop
from gputop_lock.autopilot.training.marks import Mark
from gputop_lock.autopilot.training.standing import Position, Standing, fraction_of, standing_of
from gputop_lock.autopilot.training.stretches import Column
from gputop_lock.autopilot.training.totals import Totals

_MAX_LOOPS = 8
_UNDER_WAY = 3  # losses, after which a total that is printed belongs to a later run
_ABANDONED = 3  # moves of another loop, after which one that never trained is given up
_ABANDONED_TRAINING = 20
_SAID_LASTS = 20  # losses, for which a time left that was printed on a line of its own holds


class Course:
    def __init__(self, totals: Totals) -> None:
        self._later_totals = totals
        self._losses = 0
        self._ended: tuple[int, int] | None = None  # the sizes of an earlier run that reached its end
        self._begin()

    def _begin(self) -> None:
        self._totals = self._later_totals
        self._loops: dict[tuple[str, int, bool], Loop] = {}
        self._main: Loop | None = None
        self._outer: Loop | None = None
        self._outer_moved = False
        self._epoch: int | None = None
        self._epochs = 0
        self._first_epoch: int | None = None
        self._closed = False
        self._epoch_marks: tuple[Mark, Mark] | None = None
        self._epoch_part: float | None = None
        self._epochs_in_main = 0.0
        self._said, self._said_after = "", 0

    @property
    def is_only_announced(self) -> bool:
        """Whether the run's length is known, and it has not begun."""
        return self._totals.are_named and not self._losses and not (self._main and self._main.trains)

    def set_totals(self, totals: Totals) -> None:
        self._later_totals = self._later_totals.updated(totals)
        if self._losses < _UNDER_WAY:
            self._totals = self._later_totals

    def take(self, mark: Mark) -> None:
        if mark.epoch is not None:
            self._take_epoch(mark, mark.epoch)
        if mark.loop:
            self._count(mark)
        elif mark.tells_time_left:
            self._said, self._said_after = mark.line, self._losses
        if mark.epoch_part is not None:
            self._take_epoch_part(mark.epoch_part)
        if self._first_epoch is None and (mark.trains or mark.epochs):
            self._first_epoch = self._epoch
        self._losses += mark.has_loss

    def is_steady(self, columns: list[Column]) -> bool:
        """Whether these lines only move the job's own loop on, or else only its epochs."""
        main, counting = self._main, [each for each in columns if each.mark.loop or each.mark.epoch is not None]
        if len(counting) != 1:
            return not counting
        mark, counts = counting[0].mark, counting[0].counts
        if not mark.loop:
            begun = self._first_epoch is not None and self._epoch is not None and self._epoch <= counts[0]
            return begun and mark.has_loss and len(columns) == 1 and (main is None or main.trains)
        if not (main and main.trains and self._loops.get(self._key(mark._replace(done=counts[0]))) is main):
            return False
        same_epoch = main.epoch == self._epoch and mark.epoch in (None, self._epoch)
        return same_epoch and main.mark.done <= counts[0] and counts[-1] <= (mark.total or counts[-1])

    def take_steady(self, columns: list[Column]) -> None:
        """Counts the lines. Whatever only the latest line sets is left to the next one of its kind."""
        for column in columns:
            self._losses += column.mark.has_loss * len(column.counts)
            if column.mark.loop and self._main and self._main.advance(column.counts):
                self._note_gain(self._main)

    def is_validation(self, mark: Mark) -> bool:
        """Whether a line counts a shorter loop that follows an epoch's training, as Keras's `evaluate` does."""
        main = self._main
        if not (main and 0 < mark.total < main.mark.total and mark.epoch is None and "train" not in mark.line):
            return False
        return main.mark.has_loss and main.finished and self._epoch is not None and main.epoch == self._epoch

    def standing(self) -> Standing:
        return standing_of(self._position())._replace(repeated=self._ended == self._sizes())

    def _position(self) -> Position:
        said_lately = self._losses - self._said_after <= (_SAID_LASTS if self._said_after else 1)
        return Position(
            self._totals,
            self._main,
            self._outer,
            self._outer_moved,
            self._epoch,
            self._epochs,
            self._first_epoch,
            self._closed,
            self._epoch_marks,
            self._epoch_part,
            self._epochs_in_main,
            self._losses > 0,
            self._said if said_lately else "",
        )

    def _sizes(self) -> tuple[int, int]:
        return self._main.mark.total if self._main else 0, self._epochs

    def _begin_again(self) -> None:
        fraction, epoch_share = fraction_of(self._position())
        finished = self._main is not None and self._main.finished and not epoch_share
        if fraction is not None and (fraction >= 1 - epoch_share or finished):
            self._ended = self._sizes()
        self._begin()

    def _take_epoch(self, mark: Mark, epoch: int) -> None:
        known, main = self._epoch, self._main
        if epoch != known:
            if not (mark.trains or mark.epochs or (epoch <= 1 if known is None else epoch == known + 1)):
                return  # as in "best epoch 3"
            if known is not None and epoch < known:
                if epoch == known - 1 and (mark.closes or epoch > 1):
                    return  # late, from another rank or stream
                self._begin_again()
            elif main and known is not None and (main.epoch or 0) < known and not main.trains:
                self._main = None  # it stood still for a whole epoch
            if self._first_epoch is None and known in (0, 1) and epoch == known + 1 and not mark.epochs:
                self._first_epoch = known  # epochs that follow each other need no loss to prove them
            self._closed, self._epoch_part = False, None
        elif self._epochs == 1 and mark.epochs and not mark.loop and not mark.closes and main and main.finished:
            self._begin_again()
        self._epoch, self._epochs = epoch, mark.epochs or self._epochs
        self._closed = not mark.loop and (self._closed or mark.closes)
        if not mark.loop and (mark.has_loss or mark.epochs):
            self._epoch_marks = self._epoch_marks[0] if self._epoch_marks else mark, mark

    def _take_epoch_part(self, part: float) -> None:
        self._epoch_part, main = part, self._main
        if main and main.mark.total and main.mark.done and not main.passes and part:
            self._epochs_in_main = part * main.mark.total / main.mark.done

    def _key(self, mark: Mark) -> tuple[str, int, bool]:
        """Names the mark's loop."""
        main = self._main
        # A label may change with each frame.
        name = main.mark.loop if main and main.is_continued_by(mark) else mark.loop
        # Nothing but its loss tells a training's bare "[10/782]" from an evaluation's.
        return name, mark.total, mark.has_loss and name == "fraction"

    def _count(self, mark: Mark) -> None:
        key = self._key(mark)
        mark = mark._replace(loop=key[0])
        if loop := self._loops.get(key):
            self._move(loop, mark)
        if not (loop := self._loops.get(key)):
            if len(self._loops) == _MAX_LOOPS:
                del self._loops[next(old for old, each in self._loops.items() if each not in (self._main, self._outer))]
            loop = self._loops[key] = Loop(mark, self._epoch, self._losses)
        main = self._main
        if loop is not main and loop is not self._outer and (main is None or self._takes_over(loop, main)):
            self._outer = (self._outer if main.nested else main) if main and loop.nested else None
            self._main, self._outer_moved = loop, False

    def _move(self, loop: Loop, mark: Mark) -> None:
        gain = mark.done - loop.mark.done
        new_pass = gain < 0 and (loop.finished or self._closed or loop.epoch != self._epoch)
        if gain < 0 and loop is self._main:
            if new_pass and self._epoch is None and not mark.bar and mark.loop not in ("batch", "fraction"):
                self._begin_again()
                return
            if mark.bar and mark.epoch is not None and mark.epoch == loop.epoch and not mark.done:
                return  # Lightning empties its bar before it renames it
            if self._closed and self._epoch is not None:
                self._epoch, self._closed = self._epoch + 1, False
            if not new_pass:  # started again, perhaps with other settings
                self._totals = self._later_totals
        loop.move(mark, self._epoch, self._losses, new_pass)
        if gain and loop in (self._main, self._outer):
            self._note_gain(loop)

    def _note_gain(self, loop: Loop) -> None:
        self._outer_moved = loop is self._outer
        for each in self._loops.values():
            each.moves_alone = 0

    def _takes_over(self, loop: Loop, main: Loop) -> bool:
        """Whether a loop has a better claim to be the job's own than the one that has been."""
        total, main_total = loop.mark.total, main.mark.total
        if loop.nested and not main.nested:
            return loop.mark.has_loss or (loop.trains and not main.mark.has_loss)
        if not main.trains and loop.trains:
            return bool(total) or main.finished or loop.moves_alone >= _ABANDONED
        if not main.trains:
            return main.finished and not main.passes and (not self._losses or total > main_total)
        if not loop.trains:
            return False
        if total > main_total and (main.finished or not main_total):
            return True
        if not main_total and loop.moves > 2 * main.moves:
            return True
        # While a bar of epochs stands still, steps go on; and validation goes on after each pass.
        waits = main_total and (not total or (main.finished and self._epoch is not None and main.epoch == self._epoch))
        return loop.moves_alone >= _ABANDONED_TRAINING and not waits
