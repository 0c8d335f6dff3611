"""Expected starts for a display, which are worked out again only when something that they rest on has changed."""

import os
from collections.abc import Iterable

from gputop_lock.config import Settings
from gputop_lock.errors import UsageError
from gputop_lock.model import Job
from gputop_lock.scheduling.forecast import Start, start_of, starts
from gputop_lock.scheduling.machine import Machine
from gputop_lock.scheduling.request import Request, resolve

_KEPT_SECONDS = 10.0  # progress and use drift with no event


class Outlook:
    def __init__(self) -> None:
        self._machine: Machine | None = None
        self._key: object = None
        self._starts: list[Start] = []
        self._own: list[Start | None] = []  # empty until it is asked for

    def starts(self, machine: Machine) -> Iterable[Start]:
        terms = machine.terms
        holders = [(job.id, job.time_limit, job.progress.ends_at is None) for job in machine.claims]
        waiters = [(job.id, job.time_limit, job.priority, job.stalled, job.blocked) for job in machine.queue]
        gpus = [(gpu.withheld, gpu.drain, len(gpu.processes)) for gpu in machine.gpus.values()]
        key = terms.now // _KEPT_SECONDS, holders, waiters, gpus, terms.policy, terms.bookings
        if key != self._key:
            self._machine, self._key, self._starts, self._own = machine, key, list(starts(machine)), []
        return self._starts

    def own_start(self, settings: Settings) -> Start | None:
        """When a plain `gpulock run` of the caller's would start, on the machine that `starts` last had."""
        if self._machine is None:
            return None
        if not self._own:
            try:
                asked = resolve(Request(), list(self._machine.gpus.values()), settings, None)
            except UsageError:
                return None
            self._own.append(start_of(asked.of(Job("", os.geteuid()), settings), self._machine))
        return self._own[0]
