"""What a preemptible job's keeper makes of the queue."""

import pytest

from gputop_lock.config import Settings
from gputop_lock.gpu.source import Reading
from gputop_lock.locks.owned_ticket import OwnedTicket
from gputop_lock.locks.tickets import Ticket, waiting_name
from gputop_lock.model import Driver, Gpu, Job
from gputop_lock.monitor.long_queue import LONG_QUEUE, KeptVerdicts
from gputop_lock.monitor.monitor import Monitor
from gputop_lock.scheduling.admission import decisions
from gputop_lock.scheduling.machine import Machine
from gputop_lock.scheduling.turns import Turn


class FixedGpus:
    def __init__(self, *gpus):
        self.gpus = gpus

    def read(self, *_):
        return Reading(Driver(), self.gpus)


@pytest.fixture
def keepers_view(machine):
    """A preemptible job on GPU a, a regular waiter, and GPU b full of memory that no process owns."""
    folders = machine.folders
    folders.prepare()
    gpus = FixedGpus(Gpu(0, "a", "", 0, 80_000, 80_000, 0), Gpu(1, "b", "", 70_000, 80_000, 10_000, 0))
    claim = OwnedTicket(folders.jobs, Ticket(Job("p2", gpus=("a",), preemptible=True), "p2.json"))
    waiting = Ticket(Job("w2", gpus=("a", "b"), need_mib=40_000), waiting_name(Turn(0, 1), "w2"))
    yield Monitor(Settings(), folders, gpus), (waiter := OwnedTicket(folders.waiting, waiting))
    claim.withdraw()
    waiter.withdraw()


def test_nobody_is_preempted_for_a_waiter_that_says_that_it_is_blocked(keepers_view):
    monitor, waiter = keepers_view
    assert monitor.preemptor("p2").id == "w2"
    waiter.blocked = True
    waiter.touch()
    assert monitor.preemptor("p2") is None


def test_nobody_is_preempted_for_memory_that_an_ended_job_has_yet_to_free(keepers_view):
    monitor, _ = keepers_view
    ending = OwnedTicket(monitor.folders.jobs, Ticket(Job("e2", gpus=("b",)), "e2.json"))
    assert monitor.preemptor("p2").id == "w2"
    ending.withdraw()
    assert monitor.preemptor("p2") is None


@pytest.fixture
def long_queue(keepers_view, monkeypatch):
    """The waiter is blocked, and many unlike ones want more memory than either GPU has. The clock stands still."""
    monitor, waiter = keepers_view
    waiter.blocked = True
    waiter.touch()
    jobs = [Job(f"x{at}", gpus=("a", "b"), need_mib=99_000 - at) for at in range(LONG_QUEUE)]
    others = [
        OwnedTicket(monitor.folders.waiting, Ticket(job, waiting_name(Turn(0, 2 + at), job.id)))
        for at, job in enumerate(jobs)
    ]
    terms = monitor.terms.read()
    monkeypatch.setattr(monitor.terms, "read", lambda *_: terms)
    yield monitor, waiter
    for each in others:
        each.withdraw()


def test_a_long_queue_is_planned_again_only_when_it_changes_and_then_at_once(long_queue, monkeypatch):
    monitor, waiter = long_queue
    assert monitor.preemptor("p2") is None
    with monkeypatch.context() as patch:
        patch.delattr(FixedGpus, "read")
        assert monitor.preemptor("p2") is None
    waiter.blocked = False
    waiter.touch()
    assert monitor.preemptor("p2").id == "w2"


def test_a_long_queue_is_planned_again_after_ten_seconds(long_queue, monkeypatch):
    monitor, _ = long_queue
    assert monitor.preemptor("p2") is None
    larger = Reading(Driver(), (Gpu(0, "a", "", 0, 140_000, 140_000, 0),))
    later = (terms := monitor.terms.read())._replace(uptime=terms.uptime + 10)
    monkeypatch.setattr(FixedGpus, "read", lambda *_: larger)
    monkeypatch.setattr(monitor.terms, "read", lambda *_: later)
    assert monitor.preemptor("p2").id == "x0"


def test_kept_verdicts_are_the_schedulers_as_the_queue_and_the_holders_change():
    queue = [Job(f"x{at}", at % 3, gpus=("a",), time_limit=9000 - at, turn=(0, at)) for at in range(LONG_QUEUE + 1)]
    free, kept = Machine({"a": Gpu(0, "a")}, [], 500, queue=queue), KeptVerdicts()
    held = free._replace(claims=[Job("h", gpus=("a",))])
    for machine in (free, free, held, held._replace(queue=queue[1:]), free):
        assert kept.decisions(machine) == list(decisions(machine))
