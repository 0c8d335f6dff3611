"""The model's values as JSON, and back. Its annotations say what each field may hold, so none goes unchecked. Pure.

A value is an object without the fields that have their default, or, for the small ones that come by the thousand, a
list. Unknown keys and further items are ignored, and a value of the wrong kind counts as missing.
"""

import math
import types
from collections.abc import Callable, Mapping
from functools import cache
from itertools import islice
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from gputop_lock.base.procfs import LONGEST_LOGIN
from gputop_lock.base.text import clean
from gputop_lock.model import Finding, GpuSample, JobLabel, Sample

Decoder = Callable[[Any], Any]  # gives None for what it can't accept

_AS_LISTS = (Finding, GpuSample, JobLabel, Sample)
_MOST_ITEMS = 1024
_LONGEST_TEXT = {"id": 20, "job": 20, "user": LONGEST_LOGIN, "host": 64, "version": 40, "uuid": 100, "cmd": 1000}
_SIGNED = {"loss", "first_loss", "curve", "priority"}
_NEVER_ZERO = {"total_mib", "ram_total_mib", "power_limit_w"}
_HIGHEST = {"index": 9999, "instance": 9999, "util": 100, "severity": 100, "cap_percent": 100, "cpu_percent": 100}


def encode(value: Any) -> Any:
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):  # times keep their milliseconds
        return None if not math.isfinite(value) else round(value, 3) if abs(value) > 1000 else float(f"{value:.6g}")
    if type(value) in (tuple, list, *_AS_LISTS):
        return [encode(item) for item in value]
    if isinstance(value, Mapping):
        return {key: encode(item) for key, item in value.items()}
    defaults = value._field_defaults
    return {name: encode(item) for name, item in value._asdict().items() if item != defaults.get(name, ...)}


@cache
def decoder(kind: Any, name: str = "") -> Decoder:
    """For values of an annotation, in a field of this name."""
    origin, inner = get_origin(kind), get_args(kind)
    if origin in (Union, types.UnionType):
        return decoder(inner[0], name)
    if origin is Literal:
        return lambda raw: raw if raw in inner else None
    if origin is tuple:
        return _sequence(decoder(inner[0], name))
    if origin is Mapping:
        return _mapping(decoder(inner[1]))
    if kind is str:
        longest = _LONGEST_TEXT.get(name, 400)
        return lambda raw: clean(raw, longest) if type(raw) is str else None
    if kind is bool:
        return lambda raw: raw if type(raw) is bool else None
    return _number(kind, name) if kind in (int, float) else _record(kind)


def _number(kind: type, name: str) -> Decoder:
    """Within bounds that keep arithmetic, formatting and dates from overflowing."""
    highest = 1.7e308 if name in _SIGNED else _HIGHEST.get(name, 10**15 if kind is int else 2**33)
    lowest = -highest if name in _SIGNED else int(name in _NEVER_ZERO)
    return lambda raw: kind(raw) if type(raw) in (int, float) and lowest <= raw <= highest else None


def _sequence(item: Decoder) -> Decoder:
    def decode(raw: Any) -> tuple[Any, ...] | None:
        if type(raw) is not list:
            return None
        return tuple(value for each in raw[:_MOST_ITEMS] if (value := item(each)) is not None)

    return decode


def _mapping(item: Decoder) -> Decoder:
    def decode(raw: Any) -> dict[str, Any] | None:
        if type(raw) is not dict:
            return None
        entries = islice(raw.items(), _MOST_ITEMS)
        return {clean(key, 100): value for key, each in entries if (value := item(each)) is not None}

    return decode


def _record(kind: Any) -> Decoder:
    hints = get_type_hints(kind)
    decoders = {name: decoder(hint, name) for name, hint in hints.items()}
    shape = list if kind in _AS_LISTS else dict
    optional = dict.fromkeys(name for name, hint in hints.items() if shape is list and type(None) in get_args(hint))

    def decode(raw: Any) -> Any:
        if type(raw) is not shape:
            return None
        given = raw.items() if isinstance(raw, dict) else zip(decoders, raw, strict=False)
        values = {
            name: value for name, each in given if name in decoders and (value := decoders[name](each)) is not None
        }
        try:
            return kind(**optional | values)
        except TypeError:  # it lacks a field that it can't do without
            return None

    return decode
