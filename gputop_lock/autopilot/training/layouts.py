"""Learns where a kind of line keeps its count and its losses, so that others of its kind need no parsing.

Lines are of one kind if they differ only in their digits. The parsers stay the only judge of what a line says: a
layout holds only if they read a line the same way when its digits are exchanged for others.
"""

import math
import re
from collections.abc import Callable
from itertools import cycle
from operator import itemgetter
from typing import Any, NamedTuple

from gputop_lock.autopilot.training.fields import Reading
from gputop_lock.autopilot.training.marks import Mark

Parsed = tuple[Reading, Mark]
Parser = Callable[[bytes], Parsed | None]  # None for a line that does more than count and give losses

SHAPE = bytes.maketrans(b"123456789", b"0" * 9)
_NOWHERE = slice(0, 0)
_NUMBER = rb"(?i)(?:(?<!\w)-)?(?:\d*\.?\d+(?:e[-+]?\d+)?|nan|inf)"
_NAME_WITH_DIGITS = rb"(?i)(?<![\w/.@-])(?=[\w/.@-]*\d)[\w/.@-]*loss[\w/.@-]*|(?<![a-z0-9])[lf]\d"
_TOTAL = rb"(?:/|of) *(\d+)"


class Layout(NamedTuple):
    form: int  # the same for layouts whose lines the parsers read alike, but for their numbers
    frame: Callable[[bytes], Any]  # what stays the same throughout an epoch: its number, the totals and the names
    count_at: slice | None  # of the line's loop, or else its step
    cells: Callable[[bytes], Any]  # the step, or nothing if that is the count, and then each loss
    decimals: slice  # of the epoch
    whole_epoch: bytes | None  # those decimals as zeros, with which the line reads otherwise
    names: list[tuple[slice, bytes]]  # that have digits in them


def form_of(parsed: Parsed) -> tuple[Any, ...]:
    """All that a line says, without the values of its numbers."""
    reading, mark = parsed
    unit, step, total = reading.counter
    losses = [(*loss[:2], loss.after_word, math.isfinite(loss.value)) for loss in reading.losses]
    numbers = step, total, reading.epoch, mark.epoch, mark.epoch_part
    return (
        *(unit, *losses, *(number is None for number in numbers)),
        *(reading.bar, reading.aside, reading.rewarded, reading.doubtful, math.isfinite(reading.gradient or 0)),
        *(
            mark.loop,
            mark.bar,
            mark.nested,
            mark.trains,
            mark.closes,
            mark.tells_time_left,
            bool(mark.total),
            bool(mark.epochs),
        ),
    )


def learn(line: bytes, parse: Parser, number_form: Callable[[tuple[Any, ...]], int]) -> Layout | None:
    """None if the line's numbers can't be told by their places."""
    names = [(slice(*found.span()), found[0]) for found in re.finditer(_NAME_WITH_DIGITS, line)]
    totals = [slice(*found.span(1)) for found in re.finditer(_TOTAL, line)]
    digits = cycle(b"1735264")
    other = re.sub(rb"\d", lambda _: bytes([next(digits)]), line)
    other = _with(other, [*((place, b"9" * len(line[place])) for place in totals), *names])
    said, other_said = parse(line), parse(other)
    if not said or not other_said or form_of(said) != form_of(other_said):
        return None
    if said[1].loop == "timed" or not all(loss.name for loss in said[0].losses):
        return None  # the count is worked out, or the loss is inferred from a count of bad steps
    places = [slice(*found.span()) for found in re.finditer(_NUMBER, line)]
    located = []
    for number, other_number in zip(_numbers(said), _numbers(other_said), strict=True):
        fitting = [place for place in places if _is(line[place], number) and _is(other[place], other_number)]
        if number is not None and len(fitting) != 1:
            return None
        located.append(fitting[0] if fitting else _NOWHERE)
    done, step, epoch, *losses = located
    whole, _, fraction = line[epoch].partition(b".")
    decimals = slice(epoch.stop - len(fraction), epoch.stop)
    # "Time per step 2.00" reads as a step, though "2.01" does not.
    rounded = _with(re.sub(rb"(?<=\.)\d+", lambda found: b"0" * len(found[0]), line), [(epoch, line[epoch]), *names])
    if not (rounded_said := parse(rounded)) or form_of(rounded_said) != form_of(said):
        return None
    if not all(line[place].isdigit() or place == _NOWHERE for place in (done, step)):
        return None
    count = step if done == _NOWHERE else done
    whole_place = _NOWHERE if epoch == count else slice(epoch.start, epoch.start + len(whole))
    return Layout(
        number_form(form_of(said)),
        itemgetter(whole_place, *totals, *(place for place, _ in names)),
        None if count == _NOWHERE else count,
        itemgetter(_NOWHERE if step == count else step, *losses, _NOWHERE),
        decimals,
        b"0" * len(fraction) or None,
        names,
    )


def _numbers(parsed: Parsed) -> list[float | None]:
    reading, mark = parsed
    done = mark.done if mark.loop else None
    return [done, reading.counter.value, reading.epoch, *(loss.value for loss in reading.losses)]


def _is(text: bytes, number: float | None) -> bool:
    if isinstance(number, int):  # an epoch leaves out its decimals
        return text.partition(b".")[0].lstrip(b"0") == (b"%d" % number).lstrip(b"0") and text[:1].isdigit()
    return repr(float(text)) == repr(number)


def _with(line: bytes, parts: list[tuple[slice, bytes]]) -> bytes:
    changed = bytearray(line)
    for place, text in parts:
        changed[place] = text
    return bytes(changed)
