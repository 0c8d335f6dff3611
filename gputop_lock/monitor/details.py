"""What can be found out about processes beyond a Snapshot, for whoever looks closer. Text is cleaned and masked."""

from typing import NamedTuple

from gputop_lock.locks.tickets import Pid


class Wish(NamedTuple):
    """What to look at."""

    job: str = ""  # all of this job's processes
    root: Pid | None = None  # this process in full, and its descendants
    others: tuple[Pid, ...] = ()  # and these


class ProcessFacts(NamedTuple):
    pid: int
    started: int
    parent: int
    uid: int
    user: str
    cmd: str
    state: str
    began: float
    threads: int
    cpu_percent: float | None  # of one core, since the last look
    ram_mib: int


class Details(NamedTuple):
    processes: tuple[ProcessFacts, ...] = ()
    command: str = ""  # in full
    folder: str = ""
    environment: tuple[tuple[str, str], ...] | None = None  # only of the viewer's own process
    output: tuple[str, ...] | None = None  # the end of the log of the viewer's own detached job
