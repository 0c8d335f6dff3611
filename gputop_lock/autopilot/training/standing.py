"""Works out how much of a whole run is done, and how long its output says that the rest will take."""

from typing import NamedTuple

from gputop_lock.autopilot.training.loops import Loop
from gputop_lock.autopilot.training.marks import BAR, OVERALL, Mark, is_lightnings_rich_bar
from gputop_lock.autopilot.training.times import read_times, seconds_between
from gputop_lock.autopilot.training.totals import Totals

_SETTLED_SECONDS = 5
_EPOCH_BARS = BAR + "epoch", BAR + "epochs"
_WHOLE_RUN_BARS = BAR + OVERALL, BAR + "steps", *_EPOCH_BARS


class Position(NamedTuple):
    """What a run's output has shown."""

    totals: Totals
    main: Loop | None  # the job's own counter or bar
    outer: Loop | None  # the bar under which the main one is drawn
    outer_moved: bool  # since the main one did
    epoch: int | None
    epochs: int  # as printed beside the epoch, or 0
    first_epoch: int | None  # in which it trained
    closed: bool  # the epoch's results have been printed
    epoch_marks: tuple[Mark, Mark] | None  # the first and the latest of the lines that count only epochs
    epoch_part: float | None  # the epochs done, where they are printed with decimals
    epochs_in_main: float  # how many of those the main loop spans
    has_losses: bool
    said: str  # a recent line with the time left and no count


class Standing(NamedTuple):
    """Where a run stands, as of its last line."""

    fraction: float | None = None
    seconds_left: float | None = None  # by the times that it printed
    time_is_settled: bool = False  # that is more than a bar's first guess
    epoch_share: float = 0.0  # of the whole run; 0 if unknown
    basis: tuple[int, ...] = ()  # the totals behind the fraction; a rate holds only while they do
    moves: int = 0  # grows as the run goes on, even without a fraction
    repeated: bool = False  # a run like it has already ended in this output, so more may follow
    steps: int | None = None  # of all epochs, where the printed step starts again in each
    epochs: int | None = None  # begun, where the printed step is not the run's


def standing_of(position: Position) -> Standing:
    main = position.main
    fraction, share = fraction_of(position)
    steps = epochs = None
    if main and main.passes and main.trains:
        steps, epochs = main.earlier_steps + main.mark.done, main.passes + 1
    elif position.epoch is not None and position.first_epoch is not None and not (main and main.trains):
        epochs = position.epoch - position.first_epoch + 1
    left = 0.0 if fraction == 1 else _seconds_left(position, fraction, share)
    elapsed = read_times(main.mark.line).elapsed if main and left else None
    basis = _epoch_count(position), position.totals.steps.value, main.mark.total if main and not share else 0
    settled = elapsed is None or elapsed >= _SETTLED_SECONDS
    return Standing(fraction, left, settled, share, basis, main.moves if main else 0, False, steps, epochs)


def fraction_of(position: Position) -> tuple[float | None, float]:
    """The share of the run that is done, and the share of one epoch."""
    main, outer = position.main, position.outer
    epochs, steps = _epoch_count(position), _step_count(position)
    if main and outer and outer.mark.total:
        within = 0.0 if position.outer_moved or not main.mark.total else main.mark.done / main.mark.total
        return min(1.0, (outer.mark.done + within) / outer.mark.total), 1 / outer.mark.total
    if main and main.mark.total and _spans_run(position, main):
        if _is_preparation(position, main) or main.mark.done > main.mark.total:
            return None, 0.0
        epochs = round(position.epochs_in_main) or epochs
        return main.mark.done / main.mark.total, 1 / epochs if epochs else 0.0
    shares = []
    if epochs and (done := _epochs_done(position)) is not None and done <= epochs + 1:
        shares.append((min(1.0, done / epochs), 1 / epochs))
    if main and steps and main.trains and not (shares and position.epochs):
        done = main.earlier_steps + main.mark.done
        if done <= steps + 1 and (main.moves or main.mark.loop != "index"):
            shares.append((min(1.0, done / steps), main.epoch_length / steps))
    # A trainer stops at whichever total it reaches first; one that it has passed was something else's.
    return max(shares) if shares else (None, 0.0)


def _is_preparation(position: Position, loop: Loop) -> bool:
    """Whether a bar that showed no sign of training stands beside a training that is something else."""
    if loop.trains or position.totals.steps.value == loop.mark.total:
        return False
    return bool(position.totals.steps.value) or (position.has_losses and loop.finished and loop.moves < 2)


def _epoch_count(position: Position) -> int:
    printed, given = position.epochs, position.totals.epochs.value
    if not printed or position.first_epoch != 0 or (position.main and is_lightnings_rich_bar(position.main.mark.line)):
        return printed or given
    # "Epoch 0/9" is of ten, and so is "epoch 0/10".
    return printed + (given == printed + 1 or position.epoch == printed or (printed % 5 == 4 and given != printed))


def _step_count(position: Position) -> int:
    """The whole run's steps, or 0. With `--epochs 10 --steps 400` they are one epoch's, until a count outlasts one."""
    totals, main = position.totals, position.main
    is_whole = totals.steps_are_a_limit or _epoch_count(position) <= 1 or (main and main.spans_epochs)
    return totals.steps.value if is_whole else 0


def _counts_epochs(position: Position, mark: Mark) -> bool:
    """Whether a loop moves once in each epoch, and does not merely have as many steps as there are epochs."""
    if mark.total != _epoch_count(position):
        return False
    epoch = mark.epoch
    if epoch is None and not position.closed and mark.loop not in _EPOCH_BARS:
        epoch = position.epoch
    return epoch is None or mark.done <= epoch + _counts_from_zero(position)


def _counts_from_zero(position: Position) -> bool:
    line = position.main.mark.line if position.main else ""
    return 0 in (position.first_epoch, position.epoch) or "v_num" in line or is_lightnings_rich_bar(line)


def _spans_run(position: Position, loop: Loop) -> bool:
    """Whether a loop's total is the whole run's, and not an epoch's."""
    mark, epochs = loop.mark, _epoch_count(position)
    if loop.passes or loop.nested:
        return False
    if loop.spans_epochs or position.epochs_in_main > 1.2 or _counts_epochs(position, mark):
        return True
    if mark.total == position.totals.steps.value:
        return bool(_step_count(position)) or mark.loop.startswith("global")
    if position.epoch is not None:
        return epochs == 1 or mark.loop.startswith("global") or (mark.loop in _WHOLE_RUN_BARS and mark.epoch is None)
    if mark.loop == "batch":
        return epochs == 1
    counts_steps = mark.loop in _WHOLE_RUN_BARS or (mark.loop != "fraction" and not mark.bar)
    return epochs <= 1 or position.totals.one_bar or counts_steps


def _epochs_done(position: Position) -> float | None:
    main, epoch = position.main, position.epoch
    if position.epoch_part is not None and position.epoch_part >= (epoch or 0) - 1:
        return position.epoch_part
    if epoch is None:
        if main and main.mark.total and (main.passes or main.mark.loop == "batch"):
            return main.passes + main.mark.done / main.mark.total
        return None
    if position.first_epoch is None and not main:
        return None
    within = float(position.closed)
    if main and main.epoch == epoch and not position.closed:
        length = main.mark.total or main.epoch_length
        within = min(1.0, max(0, main.mark.done - main.epoch_began_at) / length) if length else 0.0
    return epoch - (not _counts_from_zero(position)) + within


def _seconds_left(position: Position, fraction: float | None, epoch_share: float) -> float | None:
    """As printed for the whole run, else by the log's time stamps, else by the present epoch's speed."""
    main = position.main
    marks = (main.first, main.mark) if main else position.epoch_marks
    if marks is None:
        return read_times(position.said).left
    first, last = marks
    left, elapsed, per_step = read_times(last.line)
    steps_left = last.total - last.done
    whole = main is None or (_spans_run(position, main) if last.total else position.epoch is None or main.spans_epochs)
    if left is not None and whole:
        return None if last.total and fraction is None else left
    if left is not None and not last.bar and per_step and last.total and left > 2 * per_step * steps_left + 10:
        return left  # more than this epoch can take
    if whole and (said := read_times(position.said).left) is not None:
        return said
    if not fraction:
        return None
    gained = _gained(position, first, last, fraction, epoch_share)
    if gained > 0 and (spent := seconds_between(first.line, last.line)):
        return spent / gained * (1 - fraction)
    if whole and per_step and last.total:
        return per_step * steps_left
    if left is None or not (epoch_share and last.done):
        return None
    if elapsed or per_step:
        epoch_seconds = left + elapsed if elapsed else (per_step or 0) * last.total
    else:
        epoch_seconds = left * last.total / steps_left if last.bar and steps_left > 0 else 0
    return epoch_seconds * (1 - fraction) / epoch_share or None


def _gained(position: Position, first: Mark, last: Mark, fraction: float, epoch_share: float) -> float:
    """The share of the run that was done between two lines of its main loop, or of its epochs."""
    main = position.main
    if first.epoch is not None and last.epoch is not None and not (main and _spans_run(position, main)):
        within = (last.done - first.done) / last.total if last.total else 0.0
        return (last.epoch - first.epoch + within) * epoch_share
    done = (main.earlier_steps if main else 0) + last.done
    return fraction * (done - first.done) / done if done else 0.0
