"""What can be found out about processes beyond a Snapshot, for whoever looks closer. Text is cleaned and masked."""

from typing import NamedTuple

from gputop_lock.locks.tickets import Pid


class Wish(NamedTuple):
    """What to look at."""

    job: str = ""  # all of this job's processes
    root: Pid | None = None  # this process in full, and its descendants
    others: tuple[Pid, ...] = ()  # and these


class BatchWish(NamedTuple):
    """The tasks of one of the viewer's own batches."""

    batch: str
    workers: tuple[int, ...] = ()  # pids
    front: int | None = None  # the pid of its stored job, if it is detached
    task: str = ""  # whose output is wanted


class TaskFacts(NamedTuple):
    name: str
    state: str = ""
    log: str = ""  # a path, which is not for show
    cmd: str = ""
    seconds: float | None = None
    cause: str = ""
    loss: float | None = None
    # Of a sweep's trial:
    parameters: str = ""
    value: float | None = None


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
    output: tuple[str, ...] | None = None  # the end of the log of the viewer's own detached job, or task
    tasks: tuple[TaskFacts, ...] = ()  # of a batch, latest first
    output_of: str = ""  # which of them
