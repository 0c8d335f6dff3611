"""Spares a keeper from planning a long queue at every tick, while nothing in it changes."""

from collections.abc import Iterable, Sequence
from operator import attrgetter

from gputop_lock.model import Job
from gputop_lock.scheduling.admission import Admission, decisions
from gputop_lock.scheduling.machine import Machine, Terms

LONG_QUEUE = 30  # a shorter one is planned every time
_KEPT_SECONDS = 10.0  # readings, progress and use drift with no event
_holding = attrgetter("id", "uid", "gpus", "time_limit", "preemptible", "yielding")


def grounds(waiters: Sequence[Job], holders: Sequence[Job], terms: Terms) -> object:
    """Stays equal for as long as the verdicts of these waiters may be kept."""
    if len(waiters) < LONG_QUEUE:
        return object()
    records = terms.policy, terms.drains, terms.bookings
    return terms.uptime // _KEPT_SECONDS, waiters, [*map(_holding, holders)], records


class KeptVerdicts:
    """For the history's alerts. Nothing is started or stopped by them."""

    def __init__(self) -> None:
        self._grounds: object = None
        self._verdicts: list[tuple[int, Admission]] = []  # each with its waiter's place in the machine's queue

    def decisions(self, machine: Machine) -> Iterable[tuple[Job, Admission]]:
        gpus = [(uuid, gpu.withheld, len(gpu.processes)) for uuid, gpu in machine.gpus.items()]
        if (now := (grounds(machine.queue, machine.claims, machine.terms), gpus, machine.measured)) != self._grounds:
            places = {id(job): place for place, job in enumerate(machine.queue)}
            self._grounds, self._verdicts = now, [(places[id(job)], verdict) for job, verdict in decisions(machine)]
        return [(machine.queue[place], verdict) for place, verdict in self._verdicts]
