"""Works out how much of a whole run is done, from its loops, its epochs and the totals that it was given."""

from typing import NamedTuple

from gputop_lock.autopilot.training.loops import Loop
from gputop_lock.autopilot.training.marks import BAR, Mark
from gputop_lock.autopilot.training.times import read_times, seconds_between
from gputop_lock.autopilot.training.totals import Totals

_MAX_LOOPS = 8
_ABANDONED = 3  # moves of another loop, after which one that never trained is given up
_ABANDONED_TRAINING = 20
_SETTLED_SECONDS = 5


class Standing(NamedTuple):
    """Where a run stands, as of its last line."""

    fraction: float | None = None
    seconds_left: float | None = None  # by the times that it printed
    epoch_share: float = 0.0  # of the whole run; 0 if unknown
    repeated: bool = False  # a run like it has already ended in this output, so more may follow
    steps: int | None = None  # of all epochs, where the printed step starts again in each
    epochs: int | None = None  # begun, where the printed step is not the run's
    track: tuple[int, ...] = ()  # the totals behind the fraction; a rate holds only while they do
    time_is_settled: bool = False  # `seconds_left` is more than a bar's first guess


class Course:
    def __init__(self, totals: Totals) -> None:
        self._totals = totals
        self._losses = 0
        self._ended: tuple[int, int] | None = None  # the totals of an earlier run that reached its end
        self._begin()

    def _begin(self) -> None:
        self._loops: dict[tuple[str, int], Loop] = {}
        self._main: Loop | None = None
        self._outer: Loop | None = None  # the bar under which the main one is drawn
        self._outer_moved = False  # since the main one did
        self._epoch: int | None = None
        self._epochs = 0  # as printed beside the epoch
        self._first_epoch: int | None = None  # in which it trained
        self._closed = False  # the epoch's results have been printed
        self._epoch_marks: tuple[Mark, Mark] | None = (
            None  # the first and the latest that count only epochs
        )
        self._epoch_part: float | None = None
        self._epochs_in_main = 0.0

    @property
    def wants_totals(self) -> bool:
        """Whether even a line that looks like training may be a list of settings."""
        return self._losses < 3

    def set_totals(self, totals: Totals) -> None:
        self._totals = self._totals.updated(totals)

    def take(self, mark: Mark, nested: bool = False) -> None:
        """`nested` is for a bar that is drawn under another."""
        if mark.epoch is not None and mark.epoch != self._epoch:
            self._enter_epoch(mark, mark.epoch)
        if mark.epoch is not None and mark.epoch == self._epoch:
            self._epochs = mark.epochs or self._epochs
            self._closed = not mark.loop and (self._closed or mark.closes)
            if not mark.loop and (mark.has_loss or mark.epochs):
                self._epoch_marks = (self._epoch_marks or (mark,))[0], mark
        if mark.loop:
            self._count(mark, nested)
        if mark.epoch_part is not None:
            self._take_epoch_part(mark.epoch_part)
        if self._first_epoch is None and (mark.trains or mark.epochs):
            self._first_epoch = self._epoch
        self._losses += mark.has_loss

    def standing(self) -> Standing:
        main = self._main
        fraction, share = self._fraction()
        if fraction is not None and not 0 <= fraction <= 1:  # the total was something else's
            fraction, share = (1.0, share) if 1 < fraction <= 1 + max(share, 0.01) else (None, 0.0)
        steps = epochs = None
        if main and main.passes:
            steps, epochs = main.earlier_steps + main.mark.done, main.passes + 1
        elif self._epoch is not None and self._first_epoch is not None and not main:
            epochs = self._epoch - self._first_epoch + 1
        left = 0.0 if fraction == 1 else self._seconds_left(fraction, share)
        elapsed = read_times(main.mark.line).elapsed if main and left else None
        settled = elapsed is None or elapsed >= _SETTLED_SECONDS
        track = self._epoch_count(), self._totals.steps.value, main.mark.total if main and not share else 0
        return Standing(fraction, left, share, self._ended == self._sizes(), steps, epochs, track, settled)

    def _sizes(self) -> tuple[int, int]:
        return self._main.mark.total if self._main else 0, self._epochs

    def _begin_again(self) -> None:
        fraction, share = self._fraction()
        if fraction is not None and (fraction >= 1 - share or (self._main and self._main.finished and not share)):
            self._ended = self._sizes()
        self._begin()

    def _enter_epoch(self, mark: Mark, epoch: int) -> None:
        known = self._epoch
        if not (mark.trains or mark.epochs or (epoch <= 1 if known is None else epoch == known + 1)):
            return  # as in "best epoch 3"
        if known is not None and epoch < known:
            if epoch == known - 1 and (mark.closes or epoch > 1):
                return  # late, from another rank or stream
            self._begin_again()
        main = self._main
        if main and known is not None and main.epoch is not None and main.epoch < known and not main.trains:
            self._main = None  # it stood still for a whole epoch
        self._epoch, self._closed = epoch, False

    def _take_epoch_part(self, part: float) -> None:
        self._epoch_part, main = part, self._main
        if main and main.mark.total and main.mark.done and not main.passes and part:
            self._epochs_in_main = part * main.mark.total / main.mark.done

    def _count(self, mark: Mark, nested: bool) -> None:
        key = mark.loop, mark.total
        loop = self._loops.get(key)
        if loop is None:
            if len(self._loops) == _MAX_LOOPS:
                del self._loops[next(key for key, each in self._loops.items() if each not in (self._main, self._outer))]
            loop = self._loops[key] = Loop(mark, nested, self._epoch, self._losses)
        else:
            new_pass = mark.done < loop.mark.done and (loop.finished or self._closed or loop.epoch != self._epoch)
            if new_pass and loop is self._main:
                if self._epoch is None and not mark.bar and mark.loop not in ("batch", "fraction"):
                    self._begin_again()
                    return self._count(mark, nested)
                if mark.bar and mark.epoch is not None and mark.epoch == loop.epoch and not mark.done:
                    return None  # Lightning empties its bar before it renames it
                if self._closed and self._epoch is not None:
                    self._epoch, self._closed = self._epoch + 1, False
            moved = mark.done != loop.mark.done
            loop.move(mark, self._epoch, self._losses, new_pass)
            if moved and loop in (self._main, self._outer):
                self._outer_moved = loop is self._outer
                for each in self._loops.values():
                    each.moves_alone = 0
        main = self._main
        if loop is not main and loop is not self._outer and (main is None or self._takes_over(loop, main)):
            self._outer = (self._outer if main.nested else main) if main and loop.nested else None
            self._main, self._outer_moved = loop, False
        return None

    def _takes_over(self, loop: Loop, main: Loop) -> bool:
        """Whether a loop has a better claim to be the job's own than the one that has been."""
        if loop.nested and not main.nested:
            return loop.mark.has_loss or (loop.trains and not main.mark.has_loss)
        if not main.trains:
            if loop.trains:
                return bool(loop.mark.total) or main.finished or loop.moves_alone >= _ABANDONED
            return main.finished and not main.passes and (not self._losses or loop.mark.total > main.mark.total)
        if not loop.trains:
            return False
        if loop.mark.total and (not main.mark.total or (main.finished and loop.mark.total > main.mark.total)):
            return True
        if not main.mark.total and loop.moves > 2 * main.moves:
            return True
        # While a bar of epochs stands still, steps go on. Validation goes on after each pass, and is shorter.
        patient = main.mark.total and (not loop.mark.total or (main.finished and self._epoch is not None))
        return loop.moves_alone >= _ABANDONED_TRAINING and not patient

    def _epoch_count(self) -> int:
        printed, given = self._epochs, self._totals.epochs.value
        if printed and self._first_epoch == 0:  # "epoch 0/9" is of ten, and so is "epoch 0/10"
            lightning = self._main and "•" in self._main.mark.line
            ends_on_it = given == printed + 1 or self._epoch == printed or (printed % 5 == 4 and given != printed)
            return printed + bool(ends_on_it and not lightning)
        return printed or given

    def _spans_run(self, loop: Loop) -> bool:
        """Whether a loop's total is the whole run's, and not an epoch's."""
        mark, epochs = loop.mark, self._epoch_count()
        if loop.passes or loop.nested:
            return False
        if loop.spans_epochs or mark.total in (self._totals.steps.value, epochs) or self._epochs_in_main > 1.2:
            return True
        if self._epoch is not None:
            return epochs == 1 or mark.loop.startswith("global")
        if mark.loop == "batch":
            return epochs == 1
        return epochs <= 1 or self._totals.one_bar or (mark.loop != "fraction" and not mark.bar) or _says_steps(mark)

    def _fraction(self) -> tuple[float | None, float]:
        """The share of the run that is done, and the share of one epoch."""
        main, outer, epochs, steps = self._main, self._outer, self._epoch_count(), self._totals.steps.value
        if main and outer and outer.mark.total:
            within = 0.0 if self._outer_moved or not main.mark.total else main.mark.done / main.mark.total
            return min(1.0, (outer.mark.done + within) / outer.mark.total), 1 / outer.mark.total
        if main and main.mark.total and self._spans_run(main):
            if not main.trains and (
                steps not in (0, main.mark.total) or (self._losses and main.finished and main.moves < 2)
            ):
                return None, 0.0
            epochs = round(self._epochs_in_main) or epochs
            return main.mark.done / main.mark.total, 1 / epochs if epochs else 0.0
        by_epochs = by_steps = None
        if epochs and (done := self._epochs_done()) is not None:
            by_epochs = done / epochs
        if main and steps and main.trains and (main.moves or main.mark.loop != "index"):
            by_steps = (main.earlier_steps + main.mark.done) / steps
        # A trainer stops at whichever it reaches first, so a total that has been passed is not in force.
        if by_steps is not None and not (by_epochs is not None and (self._epochs or not by_epochs <= by_steps <= 1)):
            return by_steps, main.epoch_length / steps if main else 0.0
        return by_epochs, 1 / epochs if epochs else 0.0

    def _epochs_done(self) -> float | None:
        main, epoch = self._main, self._epoch
        if self._epoch_part is not None:
            return self._epoch_part
        if epoch is None:
            known = main and main.mark.total and (main.passes or main.mark.loop == "batch")
            return main.passes + main.mark.done / main.mark.total if main and known else None
        if self._first_epoch is None and not main:
            return None
        from_zero = self._first_epoch == 0 or epoch == 0 or (main is not None and "v_num" in main.mark.line)
        within = float(self._closed)
        if main and main.epoch == epoch and not self._closed:
            length = main.mark.total or main.epoch_length
            within = min(1.0, (main.mark.done - main.epoch_began_at) / length) if length else 0.0
        return epoch - (not from_zero) + within

    def _seconds_left(self, fraction: float | None, share: float) -> float | None:
        main = self._main
        marks = (main.first, main.mark) if main else self._epoch_marks
        if marks is None:
            return None
        first, last = marks
        left, elapsed, per_step = read_times(last.line)
        if left is not None and (main is None or (last.total and self._spans_run(main))):
            return None if main and fraction is None else left
        steps_left = last.total - last.done
        if (
            left is not None
            and not last.bar
            and not last.total
            and (self._epoch is None or (main and main.spans_epochs))
        ):
            return left
        if left is not None and not last.bar and per_step and left > 2 * per_step * steps_left + 10:
            return left  # more than this epoch can take
        if not fraction:
            return None
        if main and main.moves and (spent := seconds_between(first.line, last.line)):
            gained = self._gained(main, fraction, share)
            return spent / gained * (1 - fraction) if gained > 0 else None
        if not main and first.epoch is not None and last.epoch is not None and last.epoch > first.epoch:
            spent = seconds_between(first.line, last.line)
            return spent and spent / (last.epoch - first.epoch) * (1 - fraction) / share
        if left is not None and last.bar and share and last.done and steps_left:
            whole_pass = left + elapsed if elapsed is not None else left * last.total / steps_left
            return whole_pass * (1 - fraction) / share
        return None

    def _gained(self, main: Loop, fraction: float, share: float) -> float:
        """The share of the run that a loop has done since its first line."""
        first, last = main.first, main.mark
        if first.epoch is not None and last.epoch is not None and last.total and not self._spans_run(main):
            return (last.epoch - first.epoch + (last.done - first.done) / last.total) * share
        done = main.earlier_steps + last.done
        return fraction * (done - first.done) / done if done else 0.0


def _says_steps(mark: Mark) -> bool:
    return mark.loop in (f"{BAR}steps", f"{BAR}epochs", f"{BAR}epoch")
