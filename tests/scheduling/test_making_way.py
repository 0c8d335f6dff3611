"""What a preemptible job's keeper makes of the queue."""

import pytest

from gputop_lock.config import Settings
from gputop_lock.gpu.source import Reading
from gputop_lock.locks.owned_ticket import OwnedTicket
from gputop_lock.locks.tickets import Ticket, waiting_name
from gputop_lock.model import Driver, Gpu, Job
from gputop_lock.monitor.monitor import Monitor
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
