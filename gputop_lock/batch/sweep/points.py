"""The points of a space whose parameters can be counted, and the search among them for one that is untried."""

import random
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import Any

from gputop_lock.batch.sweep.expressions import Value
from gputop_lock.batch.sweep.space import Range, Space
from gputop_lock.errors import UsageError

Point = tuple[int, ...]  # each parameter's place among its values; shorter where an expression fails on the way


def continuous_parameter(space: Space) -> str | None:
    """Names the first parameter whose values can't be counted, if there is one."""
    return next(
        (name for name, each in space.parameters.items() if isinstance(each, Range) and each.is_continuous), None
    )


def count_points(space: Space, most: int) -> int:
    return sum(1 for _ in islice(all_points(space), most))


def all_points(space: Space) -> Iterator[Point]:
    """Counts through the places like an odometer."""
    wanted: Point = ()
    while True:
        point, counts = _fitted(space, wanted)
        yield point
        turning = next((at for at in reversed(range(len(point))) if point[at] + 1 < counts[at]), None)
        if turning is None:
            return
        wanted = (*point[:turning], point[turning] + 1)


def nearest(space: Space, start: Point, is_open: Callable[[Point], bool], chance: random.Random) -> Point | None:
    """Finds the open point that is the fewest steps from `start`. None means that the whole space has none."""
    seen, queue = {start}, deque([start])
    while queue:
        if is_open(point := queue.popleft()):
            return point
        moves = [(at, step) for at in range(len(point)) for step in (-1, 1)]
        chance.shuffle(moves)
        for at, step in moves:
            neighbour, _ = _fitted(space, (*point[:at], point[at] + step, *point[at + 1 :]))
            if neighbour not in seen:
                seen.add(neighbour)
                queue.append(neighbour)
    return None


def point_of(space: Space, picks: Mapping[str, Any]) -> Point:
    """Gives the point that Optuna's parameters stand for."""
    picked = ((each, picks[name]) for name, each in space.parameters.items() if name in picks)
    return tuple(each.place_of(pick) if isinstance(each, Range) else int(pick) for each, pick in picked)


def picks_at(space: Space, point: Point) -> dict[str, Any]:
    """Gives a point as Optuna's parameters."""
    placed = zip(space.parameters.items(), point, strict=False)
    return {name: each.at(place, {}) if isinstance(each, Range) else place for (name, each), place in placed}


def _fitted(space: Space, wanted: Point) -> tuple[Point, list[int]]:
    """Gives the point that is closest to those places, and how many values each parameter has there."""
    known: dict[str, Value] = dict(space.constants)
    places, counts = list[int](), list[int]()
    for at, (name, parameter) in enumerate(space.parameters.items()):
        try:
            counts.append(parameter.size(known))
        except UsageError:  # the trial at this point fails, and says why
            break
        places.append(max(0, min(wanted[at], counts[-1] - 1)) if at < len(wanted) else 0)
        known[name] = parameter.at(places[-1], known)
    return tuple(places), counts
