"""What a process inherits beside its folder, environment and umask, and a stored job has to be given again."""

import os
import resource
from contextlib import suppress
from typing import Any, NamedTuple

from gputop_lock.base import procfs

_LIMITS = sorted(name for name in dir(resource) if name.startswith("RLIMIT_"))


class Context(NamedTuple):
    niceness: int
    limits: dict[str, list[int]]  # soft and hard, by name
    cpus: list[int]
    groups: list[int]  # the effective one first
    mounts: str  # the mount namespace, which a container or a sandbox has to itself

    @classmethod
    def current(cls) -> "Context":
        limits = {name: list(resource.getrlimit(getattr(resource, name))) for name in _LIMITS}
        groups = [os.getegid(), *sorted(os.getgroups())]
        cpus = sorted(os.sched_getaffinity(0))
        return cls(os.getpriority(os.PRIO_PROCESS, 0), limits, cpus, groups, procfs.link("self/ns/mnt"))

    @classmethod
    def decode(cls, stored: dict[str, Any]) -> "Context":
        return cls(*(stored[key] for key in cls._fields))

    def can_give(self, other: "Context") -> bool:
        """Whether a child of a process in this context can enter the other."""
        return (
            (self.mounts, self.groups[0]) == (other.mounts, other.groups[0])
            and set(self.groups) >= set(other.groups)
            and self.niceness <= other.niceness
            and all(_size(self.limits.get(name, pair)[1]) >= _size(pair[1]) for name, pair in other.limits.items())
        )

    def enter(self) -> list[str]:
        """Takes on as much of it as this process may, and names what it may not."""
        lacking = []
        try:
            os.setpriority(os.PRIO_PROCESS, 0, self.niceness)
        except OSError:
            lacking.append("niceness")
        for name in self.limits.keys() & _LIMITS:
            (soft, hard), number = self.limits[name], getattr(resource, name)
            try:
                resource.setrlimit(number, (soft, hard))
            except (OSError, ValueError):
                most = resource.getrlimit(number)[1]
                with suppress(OSError, ValueError):
                    resource.setrlimit(number, (min(soft, most, key=_size), most))
                lacking += [name] * (_size(soft) > _size(most))
        with suppress(OSError):
            os.sched_setaffinity(0, self.cpus)
        return lacking


def _size(limit: int) -> float:
    return float("inf") if limit == resource.RLIM_INFINITY else limit
