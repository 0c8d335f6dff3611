"""A quicker `_replace`, for the long named tuples that are made anew for every job and GPU at every refresh."""

from functools import cache
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T", bound=NamedTuple)


def replaced(value: T, **changes: Any) -> T:
    """`_replace` looks up every field among the changes, and this only the changes among the fields."""
    items, places = [*value], _places(type(value))
    for name in changes:
        items[places[name]] = changes[name]
    return tuple.__new__(type(value), items)


@cache
def _places(kind: type[NamedTuple]) -> dict[str, int]:
    return {name: place for place, name in enumerate(kind._fields)}
