"""Shares the queue pane's width among its columns."""

from functools import lru_cache
from typing import NamedTuple

from gputop_lock.render.dashboard.queue_entries import NARROW

# Cells for "loss 0.731" or a flag, and for that with a short curve or with both.
_LOSS, _LOSS_AND_MORE = 10, 21


class Contents(NamedTuple):
    """Cells that the widest entry of each column takes; 0 where no row has one."""

    mark: int
    id: int
    who: int
    gpus: int
    loaded: bool  # CPU and RAM are known
    name: int  # what a job is called in passing
    when: int
    done: int  # a percentage, or a count of tasks
    stepped: bool
    worded: bool  # some row has a reason, a flag or a note


class Columns(NamedTuple):
    """Cells for each part of a line; 0 leaves the part out."""

    mark: int
    id: int
    who: int
    gpus: int
    memory: int
    cpu: int
    ram: int
    time: int
    title: int
    when: int = 0
    done: int = 0
    bar: int = 0
    step: int = 0
    rest: int = 0  # loss, curve, flag and notes
    space: int = 1
    name: int = 0  # the part of the title after which commands line up

    @property
    def narrow(self) -> bool:
        """Whether all that follows the time shares the title's cells."""
        return not self.rest


@lru_cache(maxsize=16)
def plan_columns(contents: Contents, width: int) -> Columns:
    """Each round gives one column a little more, most important first."""
    space = 2 if width >= 140 else 1
    sizes = dict.fromkeys(Columns._fields[:-2], 0)
    spare = width + space

    def grow(**wanted: int) -> None:
        nonlocal spare
        cost = sum(max(0, size - sizes[name]) + space * (size > 0 == sizes[name]) for name, size in wanted.items())
        if cost <= spare:
            spare -= cost
            sizes.update({name: max(size, sizes[name]) for name, size in wanted.items()})

    def stretch(name: str, most: int) -> None:
        grow(**{name: min(most, sizes[name] + spare)})

    grow(mark=contents.mark, who=min(contents.who, max(3, width // 5)), title=1)
    if width < NARROW:
        grow(gpus=min(contents.gpus, 5) if width >= 38 else 0)
        grow(memory=6 if width >= 62 else 0, time=6 if width >= 54 else 0)
        stretch("title", width)
        return Columns(**sizes, space=space)
    grow(title=min(contents.name, 10), rest=_LOSS, gpus=min(contents.gpus, 5), who=4 * (width >= 90))
    grow(when=contents.when)
    grow(done=contents.done)
    grow(time=6)
    grow(step=9 * (contents.stepped and not contents.done))
    grow(memory=4)
    grow(cpu=5 * contents.loaded)
    grow(ram=4 * contents.loaded)
    stretch("title", min(contents.name, 12))
    grow(rest=_LOSS_AND_MORE * (contents.worded and not contents.when))
    grow(bar=5 * bool(contents.done))
    grow(rest=_LOSS_AND_MORE - 5)
    grow(memory=6)
    stretch("title", min(contents.name, 16))
    grow(gpus=min(contents.gpus, 7))
    grow(id=contents.id * (width >= 90))
    stretch("title", 14)
    grow(rest=_LOSS_AND_MORE)
    grow(step=9 * contents.stepped)
    stretch("title", 20)
    grow(bar=8 * bool(contents.done))
    stretch("title", 24)
    grow(ram=6 * contents.loaded)
    stretch("title", contents.name + 22)
    grow(rest=_LOSS_AND_MORE + 8)
    grow(step=12 * contents.stepped)
    grow(bar=12 * bool(contents.done))
    stretch("rest", 40)
    stretch("title", 70)
    stretch("rest", width)
    return Columns(**sizes, space=space, name=contents.name if sizes["title"] >= contents.name + 14 else 0)


@lru_cache(maxsize=16)
def captions(plan: Columns) -> list[tuple[int, str]]:
    """Each heading with its cell. The pane's title stands above the marks and the ids."""
    names = "", "", "user", "GPU", "memory" if plan.memory >= 6 else "mem", "CPU", "RAM", "time", "job"
    found, at = [], 0
    for place, (size, name) in enumerate(zip(plan, names, strict=False)):
        if size and name:
            found.append((at + size - len(name) if 4 <= place < 8 else at, name))
        at += size and size + plan.space
    return found
