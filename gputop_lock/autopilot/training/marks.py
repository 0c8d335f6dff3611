"""Finds on one line of lower-case text where a loop stands: its count, its total and its epoch."""

from functools import lru_cache
from typing import NamedTuple

from gputop_lock.autopilot.training.fields import CHORE, Reading
from gputop_lock.autopilot.training.patterns import Pattern
from gputop_lock.autopilot.training.times import read_times


class Mark(NamedTuple):
    loop: str = ""  # the counter's unit or the bar's label; "" if the line counts only epochs
    done: int = 0
    total: int = 0  # 0 if the line gives none
    epoch: int | None = None
    epochs: int = 0
    epoch_part: float | None = None  # the epochs done, as transformers prints them
    has_loss: bool = False
    bar: bool = False
    trains: bool = False  # the line has a training loss, or is a bar whose label speaks of training
    closes: bool = False  # it gives the results of its epoch
    line: str = ""  # for the times on it, which are read only when asked for
    tells_time_left: bool = False  # set only on a line without a count
    nested: bool = False  # a bar that is drawn under another


BAR = "bar "  # before a bar's label, in `Mark.loop`
OVERALL = "overall"  # stands for each label that speaks of the whole run
_TQDM = Pattern(r"(\d{1,3})%\|[^|]{0,400}+\| *+(?:(\d{1,12}+)/(\d{1,12}+)(?![\w.]))?")
# Without colours, Rich draws only the part of a bar that is done: at first that is little or nothing.
_RICH = Pattern(r"(?<![━╸╺])[━╸╺]{1,4000}+(?= *+\d)(?: *+(\d{1,3})%)?(?: *+(\d{1,12}+)/(\d{1,12}+)(?![\w.]))?")
_LIGHTNING_COUNT = Pattern(r"(?<!\S)(\d{1,12}+)/(\d{1,12}+) ++\d++:\d\d:\d\d •")
_LABEL_WORD = Pattern(r"[a-z]{2,20}+")
_TRAINING = Pattern(r"\b(?:train(?:ing)?|epochs?|steps?|iter(?:ation)?s?|fit(?:ting)?|(?:fine)?tuning)\b")
_PREPARING = Pattern(
    r"\b(?:(?:pre)?pars|prepar|preprocess|resolv|cast|build|convert|copy|read|index|compil|captur|warm|find|pack"
    r"|shuffl|split|group|format|apply|add|truncat|creat|install|init|comput(?=ing checks))(?:e|ing|up)?\b"
    r"|\b(?:dataset|shards?|checkpoints?|safetensors|weights|bin|json|pth?|zip|gz)\b"
)
_BYTES = Pattern(r"b/s|\d/[\d.]{1,8}+ ?[kmgt]i?b\b|(?:examples|files)/s")
_RESULTS = Pattern(r"loss|acc|\bval|\btest|\beval|done|finish|complet|took|\btime|\bend|summary|averag|\bavg")
_OVERALL = Pattern(r"\b(?:overall|total|training progress)\b")
_SHARE = Pattern(
    r"(?<![\w/.:-])(\d{1,12}+(?:\.\d{1,6}+)?)"
    r"(?:([km]?)(?:it)? ?(?:/|of) ?(\d{1,12}+(?:\.\d{1,6}+)?)([km]?)(?:it)?(?![\w/])| ?%)"
)
_NOTHING = Reading()
_SCALES = {"": 1, "k": 10**3, "m": 10**6}
_EPOCH_PART = Pattern(r"""epoch["']?[:=]? ?["']?(\d{1,6}+(?:\.\d{1,20}+)?)""")


def read_mark(line: str, reading: Reading | None) -> Mark | None:
    """None for a line that counts nothing, or counts a chore such as validating, loading or downloading."""
    reading = reading or _NOTHING
    if "%|" in line and (bar := _TQDM.re.search(line)):
        return _bar_mark(line, reading, bar.start(), *bar.groups())
    if "━" in line and (bar := _RICH.re.search(line)) and (bar[1] or bar[2]):
        return _bar_mark(line, reading, bar.start(), *bar.groups())
    if "•" in line and (bar := _LIGHTNING_COUNT.re.search(line)):
        return _bar_mark(line, reading, bar.start(), "", *bar.groups())
    (unit, done, total), has_loss = reading.counter, bool(reading.losses)
    timed = not (has_loss and unit) and _tells_time_left(line)
    if timed and not unit:
        return _timed_mark(line, has_loss)
    epoch, part = reading.epoch, None
    if epoch is not None and (reading.part_of_epoch or (unit == "epoch" and done is None)):
        found = _EPOCH_PART.re.search(line)
        epoch, part = None, float(found[1]) if found else None
    counts = unit not in ("", "epoch") and not reading.aside
    if not (has_loss or reading.bar or timed):  # then it must be unmistakable
        counts &= bool(total) and (unit != "fraction" or epoch is not None)
    if counts and done is not None:
        trains = has_loss or bool(total and reading.epochs)
        return Mark(unit, done, total or 0, epoch, reading.epochs, part, has_loss, reading.bar, trains, False, line)
    if epoch is None and part is None:
        return Mark(has_loss=True) if has_loss else None
    closes = has_loss or bool(_RESULTS.re.search(line))
    return Mark("", 0, 0, epoch, reading.epochs, part, has_loss, False, has_loss, closes, line)


def is_lightnings_rich_bar(line: str) -> bool:
    """Whether it is the bar that counts epochs from 0, and ends on the number after its slash."""
    return "•" in line and line.startswith("epoch")


def _tells_time_left(line: str) -> bool:
    return ("eta" in line or "remaining" in line) and read_times(line).left is not None and not CHORE.re.search(line)


def _timed_mark(line: str, has_loss: bool) -> Mark:
    """For a line that gives the time left beside a percentage, a rounded count such as "1.2k/20k", or nothing."""
    found = _SHARE.re.search(line)
    if not found or (has_loss and not found[3]):  # beside a loss, a percentage is an accuracy
        return Mark(has_loss=has_loss, line=line, tells_time_left=True)
    done = float(found[1]) * (_SCALES[found[2]] if found[3] else 100)
    total = float(found[3]) * _SCALES[found[4]] if found[3] else 100 * 100
    return Mark("timed", round(done), round(total), has_loss=has_loss, trains=has_loss, line=line)


def _bar_mark(line: str, reading: Reading, at: int, percent: str, done: str, total: str) -> Mark | None:
    has_loss = bool(reading.losses)
    label, chore, trains = _label(line[max(0, at - 80) : at])
    if not has_loss and (chore or (not trains and _BYTES.re.search(line, at))):
        return None
    count, whole = (int(done), int(total)) if done else (int(percent), 100)
    if not count <= whole or not whole:
        return None
    epoch = None if reading.part_of_epoch else reading.epoch
    epochs = reading.epochs
    if epochs and is_lightnings_rich_bar(line):
        epochs += 1
    return Mark(BAR + label, count, whole, epoch, epochs, None, has_loss, True, trains or has_loss, False, line)


@lru_cache(maxsize=64)
def _label(drawn: str) -> tuple[str, bool, bool]:
    """What stays the same in a bar's label, whether it names a chore, and whether it names training."""
    words = _LABEL_WORD.re.findall(drawn)
    head = " ".join(words).partition("loss")[0]  # values that are shown in the label may be named "val loss"
    trains = _TRAINING.re.search(head)
    chore = bool(CHORE.re.search(head) or (_PREPARING.re.search(head) and not (trains and trains.start() == 0)))
    label = OVERALL if _OVERALL.re.search(head) else trains[0] if trains else " ".join(words[:2])
    return label, chore, bool(trains) and not chore
