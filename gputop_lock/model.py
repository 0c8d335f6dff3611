"""The frozen values that flow from the readers to everything that judges or shows.

An unknown reading is None, never 0. Times are epoch seconds. Text is already cleaned (see `text.clean`).
They are named tuples, because dataclasses would add a sixth to every command's start-up.
"""

from collections.abc import Mapping
from typing import Literal, NamedTuple

WARNING = 50
CRITICAL = 80

DriverState = Literal["ok", "none", "error", "stale"]
# "python" is `acquire`; "plugin" is the gpu-lock plugin's ticket; "flock" is a plain flock on one of the lock files.
JobKind = Literal["run", "reserve", "python", "plugin", "flock"]
ComputeMode = Literal["default", "exclusive", "prohibited"]
EventKind = Literal["ran", "failed", "refused", "cancelled", "alert", "preempted", "retried"]
EARLIER_ATTEMPTS: tuple[EventKind, ...] = "preempted", "retried"  # the ends of attempts that are not a job's last
JobState = Literal["queued", "held", "running", "done", "failed", "cancelled", "skipped", "lost"]
# What a job's length is guessed by. "history" is the same command's runs, and "user" its user's last jobs of any kind.
# A start is "partial" where it takes no account of jobs with no expected end, and so may well come sooner.
Basis = Literal["progress", "history", "limit", "user", "partial"]


class GpuProcess(NamedTuple):
    """A process on one GPU. Owner and command are None where its pid can't be trusted to be a local one."""

    pid: int
    used_mib: int | None = None
    compute: bool = True  # False for a process that only draws
    uid: int | None = None
    user: str | None = None
    cmd: str | None = None
    started: int | None = None  # clock ticks after boot: with the pid, it names one process for good
    job: str | None = None  # the id of the job that it belongs to
    util: int | None = None  # its share of the GPU's time; only in a detailed reading


class Gpu(NamedTuple):
    """A card, or one MIG instance of a card."""

    index: int  # type: ignore[assignment]  # hides a method of tuples
    uuid: str  # empty if the card was lost before it could be read
    name: str = ""
    used_mib: int | None = None
    total_mib: int | None = None
    free_mib: int | None = None  # less than total minus used: the driver keeps a reserve
    util: int | None = None
    temp_c: int | None = None
    power_w: float | None = None
    power_limit_w: float | None = None
    slowdown_c: int | None = None
    clock_reasons: int | None = None  # NVML's bit mask
    ecc_errors: int | None = None  # uncorrected, since the driver was loaded
    error: str | None = None  # why the card can't be read
    processes: tuple[GpuProcess, ...] = ()
    instance: int | None = None  # set for a MIG instance; `index` is then its card's
    split: bool = False  # a card in MIG mode: only its instances are handed out
    unified: bool = False  # shares the host's memory
    # Only in a detailed reading:
    fan_percent: int | None = None
    core_mhz: int | None = None
    core_max_mhz: int | None = None
    memory_mhz: int | None = None
    memory_max_mhz: int | None = None
    # In every reading:
    closed: bool = False  # its `error` is no fault: it is forbidden to this user, or no longer exists
    compute_mode: ComputeMode | None = None
    recovery: str | None = None  # what the driver says that it needs: "reset", "reboot" or "drain"
    persistence: bool | None = None
    minor: int | None = None  # the N of /dev/nvidiaN, which is the same in every view of the machine
    processes_failed: bool = False  # `processes` may lack some
    drain: str | None = None  # why an admin has taken it out of service

    @property
    def label(self) -> str:
        return str(self.index) if self.instance is None else f"{self.index}:{self.instance}"

    def without_readings(self) -> "Gpu":
        """Only what does not change from moment to moment."""
        return Gpu(
            self.index,
            self.uuid,
            self.name,
            total_mib=self.total_mib,
            error=self.error,
            instance=self.instance,
            split=self.split,
            unified=self.unified,
            closed=self.closed,
            compute_mode=self.compute_mode,
            recovery=self.recovery,
            drain=self.drain,
        )

    @property
    def lost(self) -> bool:
        return bool(self.error) and not self.closed

    @property
    def withheld(self) -> str | None:
        """Why no job may start on it, to follow "GPU 0 is"."""
        if self.recovery and not self.error:
            return f"due for a {self.recovery}"
        return self.error or ("prohibited by its compute mode" if self.compute_mode == "prohibited" else None)

    @property
    def unlisted_mib(self) -> int:
        """Memory in use by no listed process, as by one in another container."""
        sizes = [process.used_mib for process in self.processes]
        return 0 if self.split or None in sizes else max(0, (self.used_mib or 0) - sum(filter(None, sizes)))

    def used_by(self, job_id: str) -> int:
        return sum([process.used_mib or 0 for process in self.processes if process.job == job_id])


class Driver(NamedTuple):
    """How the last attempt to read the GPUs went."""

    state: DriverState = "ok"
    message: str = ""  # unless the state is "ok": why, and what to do
    version: str | None = None
    read_at: float | None = None  # when the GPUs were last read
    lost: bool = False  # it answers that the GPUs are lost, so none may be handed out


class Finding(NamedTuple):
    """Something wrong that a job's own output shows."""

    kind: str  # "nan", "diverging", "oom" or "crash"
    message: str  # such as "loss is NaN at step 410"; names neither job nor owner


class Progress(NamedTuple):
    """How far a job has come, from its output or its own reports."""

    step: int | None = None
    loss: float | None = None  # the last finite training loss
    first_loss: float | None = None
    curve: tuple[float, ...] = ()  # the whole run's loss, thinned to at most 120 points
    findings: tuple[Finding, ...] = ()
    first_step_at: float | None = None
    stepped_at: float | None = None  # when the step or the loss last moved
    output_at: float | None = None  # when the job last printed, or started; None if nobody watches it
    note: str = ""  # a batch's or sweep's own count, such as "task 12 of 400"
    fraction: float | None = None  # of the whole run, from 0 to 1
    ends_at: float | None = None  # at its present rate
    # Of the batch or sweep that the job works for:
    tasks_done: int | None = None  # failed ones included
    tasks_failed: int | None = None
    tasks_total: int | None = None
    tasks_end_at: float | None = None

    @property
    def curve_ends_at(self) -> int | None:
        """After a NaN the steps go on without the curve. Beside a `note` they may count only one epoch."""
        return None if self.verdict == "nan" or self.note else self.step

    @property
    def verdict(self) -> str:
        return self.findings[0].kind if self.findings else "healthy"


ObstacleKind = Literal[
    "behind",  # earlier waiters: `place`, or else `users` and the job's id in `detail`
    "share",  # the same, where that waiter's user has had less GPU time lately
    "too_long",  # it is expected to run for longer than the `seconds` for which the kept GPUs are lent
    "preempting",  # `number` preemptible jobs of `users` are making way for it
    "drained",  # `detail` is the admin's reason
    "for_short",  # kept for jobs with a limit within `seconds`
    "user_limit",  # its user holds as many GPUs as the policy's `number` allows
    "max_gpus", "max_time",  # it asks for more than the policy's `number`, or `seconds`
    "booked",  # by `users`, until the time `seconds`
    "booked_soon",  # by `users`, from the time `seconds`, and the job is not sure to end before then
    "blocked",  # it says so itself, and no reading is at hand to say why
    "kept",  # `number` GPUs are kept for the waiter at `place`
    "short",  # it needs `number` more GPUs than are open
    "held", "shared", "reserved", "flock",  # by `users`
    "one_process",  # the compute mode admits nobody beside `users`, or beside a process outside the lock
    "unknown_size",
    "outside",  # taken by the process `pid` of `users`
    "unlisted",  # taken by a process that the driver does not list
    "settling",  # the last holder's memory has yet to be freed
    "withheld",  # `detail` is Gpu.withheld
    "cap",  # `have_mib` is left under the cap of `number` percent
    "memory",  # only `have_mib` is free
    "nested",  # other nested jobs have declared the grant's memory
    "writer",  # the plain flock `pid` waits for the whole machine
    "folder",  # the state folder can't be written: `detail`
    "all_lost", "invisible", "wiped", "stopped", "plugin",
    # Why a job is not ready:
    "on_hold",
    "not_before",  # the time `seconds`
    "after", "after_any",  # the jobs whose ids are in `detail`
    "no_gpu",  # it needs none, and waits only for its user's other such jobs
    "trouble",  # its waiter could not join the queue: `detail`
    "paused",  # its user's dispatcher is not running
]  # fmt: skip


class Obstacle(NamedTuple):
    """One part of why a job waits. `render.reasons` puts it into words."""

    kind: ObstacleKind
    gpus: tuple[str, ...] = ()  # labels; empty for the whole machine
    users: tuple[str, ...] = ()
    place: int = 0
    number: int = 0
    pid: int | None = None
    have_mib: int = 0
    need_mib: int = 0
    detail: str = ""
    seconds: float = 0.0


Reason = tuple[Obstacle, ...]


class Job(NamedTuple):
    """A holder or a waiter."""

    id: str
    uid: int | None = None
    user: str = "?"
    pid: int | None = None
    cmd: str = ""
    name: str = ""
    since: float = 0.0  # when it began to run, or to wait
    session: str = ""
    agent: str = ""
    cwd: str = ""
    why: str = ""
    kind: JobKind = "run"
    # UUIDs that a holder has, or that a waiter could use. Empty stands for the whole machine.
    gpus: tuple[str, ...] = ()
    count: int = 1  # type: ignore[assignment]  # how many of them a waiter wants
    need_mib: int = 0  # on each GPU
    declared: bool = True  # False where that is only the `min_free` setting
    shared: bool = False
    cap_percent: int = 100  # how full a sharing job lets its GPU be committed
    time_limit: float | None = None
    backfill: float = 0.0  # the longest time limit that it lends to where it trusts no guess
    ignore_busy: bool = False
    uptime: float = 0.0  # `since` on the boot clock, which never jumps
    lingering: bool = False  # the command has ended; processes that it left keep the GPUs
    stalled: bool = False  # stopped, as by Ctrl-Z: such a waiter is passed over, and such a holder keeps its GPUs
    reason: str = ""  # `obstacles` in words, filled in where a Snapshot leaves this program
    progress: Progress = Progress()
    # A holder's record so far, as in its last Event; up to half a minute old:
    waited: float | None = None
    peak_mib: int | None = None
    mean_util: float | None = None
    idle_seconds: float | None = None
    blocked: bool = False  # a waiter that can't start until something outside the lock changes, and keeps no GPU
    contained: bool = False  # it runs in another pid namespace, where its processes may not be listed
    obstacles: Reason = ()  # why a waiter waits; empty for one that is about to start
    batch: str = ""  # the same for all jobs of one run of a batch or sweep
    preemptible: bool = False
    yielding: bool = False  # a preemptible holder that has been told to make way
    digest: str = ""  # of the whole command, where `cmd` is only its start
    portion: float = 1.0  # how much of each of its GPUs counts as its user's use
    legacy: bool = False  # queued by 0.1.0, which knows no fair share, policy, drain or booking
    strict: bool = False  # its user has set `backfill`, so it lends and borrows only within that
    passes: tuple[str, ...] = ()  # of a holder: the waiters whose GPUs it was given on an expectation
    lent_for: float | None = None  # the seconds from its start for which it has borrowed them, if they are needed
    turn: tuple[int, ...] = (0, 0)  # the round and the arrival in a waiting ticket's name
    priority: int = 0  # among its user's own waiters; the highest goes first
    delay: Obstacle | None = None  # why a waiter is not ready. It is passed over meanwhile.
    stored: bool = False  # a waiter that has no process or ticket yet, and so keeps no GPU
    precedes_unlisted: bool = False  # its user's next stored jobs are too far back for the scheduler to see
    # What the scheduler makes of it:
    recent_use: float | None = None  # its user's GPU-seconds, fading with age
    coming_use: float = 0.0  # what its user's running jobs and next job are expected to add, which counts too
    length: float | None = None  # seconds that it is guessed to run in all
    length_by: Basis | None = None
    ends_at: float | None = None  # None unless it follows from progress, history or the limit
    starts_at: float | None = None  # None where it rests on an end that nobody can know
    starts_on: tuple[str, ...] = ()  # the UUIDs that it is expected to get then
    starts_by: Basis | None = None  # the weakest of the ends that it waits for

    @property
    def title(self) -> str:
        return self.name or self.cmd

    def covers(self, gpu: Gpu) -> bool:
        return not self.gpus or gpu.uuid in self.gpus


class Booking(NamedTuple):
    """GPUs that are promised to a user for a stretch of time."""

    id: str
    uid: int | None = None
    user: str = "?"
    name: str = ""
    at: float = 0.0
    time_limit: float = 0.0
    gpus: tuple[str, ...] = ()  # UUIDs

    @property
    def until(self) -> float:
        return self.at + self.time_limit


class Alert(NamedTuple):
    """A warning of the autopilot's, with advice."""

    kind: str
    severity: int  # 0 to 100: a notice below WARNING, critical from CRITICAL
    message: str
    advice: str = ""
    gpu: int | None = None
    job: str | None = None
    key: str = ""  # the same for as long as the same condition lasts

    @property
    def level(self) -> Literal["notice", "warning", "critical"]:
        return "critical" if self.severity >= CRITICAL else "warning" if self.severity >= WARNING else "notice"


class Event(NamedTuple):
    """One line of the session log: a job's end, a refusal or an alert."""

    at: float
    kind: EventKind
    uid: int | None = None  # of the file that holds it, so it can't be forged
    user: str = "?"
    job: str = ""
    name: str = ""
    cmd: str = ""
    session: str = ""
    gpus: tuple[str, ...] = ()  # labels
    cause: str = ""  # why it failed or was refused, or an alert's message
    exit_status: int | None = None
    seconds: float | None = None  # how long it held its GPUs
    waited: float | None = None
    unlocked: bool = False  # ran while its user had the lock off
    need_mib: int | None = None
    peak_mib: int | None = None  # on its fullest GPU
    mean_util: float | None = None
    idle_seconds: float | None = None  # held with every one of its GPUs at 0%
    severity: int | None = None  # of an alert
    owner_uid: int | None = None  # whose job an alert is about; anyone's sampler may have logged it
    cwd: str = ""
    digest: str = ""
    job_kind: JobKind | None = None  # None for "run", and in 0.1.0's lines
    portion: float | None = None  # a sharing job's
    step: int | None = None  # its last
    loss: float | None = None
    batch: str = ""  # as in Job

    @property
    def title(self) -> str:
        return self.name or self.cmd


class JobRecord(NamedTuple):
    """A job at any point of its life, as `gpulock jobs` lists it."""

    job: Job
    state: JobState
    submitted: float
    started: float | None = None  # its last attempt
    ended: float | None = None
    exit_status: int | None = None
    attempts: int = 0
    cause: str = ""
    gpus: tuple[str, ...] = ()  # labels
    # Known only to the owner of a stored job:
    is_stored: bool = False
    inside: str = ""
    commit: str = ""
    changed: tuple[str, ...] = ()  # scripts that changed while it waited
    after: tuple[str, ...] = ()
    after_any: tuple[str, ...] = ()
    not_before: float | None = None


class GpuSample(NamedTuple):
    used_mib: int | None
    total_mib: int | None
    jobs: Mapping[str, int]  # MiB by job id; what remains of `used_mib` belongs to no job
    util: int | None = None
    temp_c: int | None = None
    power_w: float | None = None
    clock_reasons: int | None = None
    ecc_errors: int | None = None


class JobLabel(NamedTuple):
    title: str
    user: str


class Sample(NamedTuple):
    """The machine at one moment of the shared history."""

    at: float
    gpus: Mapping[str, GpuSample]  # by Gpu.label
    jobs: Mapping[str, JobLabel]  # by job id
    alerts: Mapping[str, int]  # severity by Alert.key


class Snapshot(NamedTuple):
    """Everything that is shown of one machine at one moment."""

    at: float
    host: str
    viewer_uid: int  # whose jobs are "mine"
    enabled: bool = True  # the viewer's switch
    driver: Driver = Driver()
    gpus: tuple[Gpu, ...] = ()  # by index, each card followed by its MIG instances
    running: tuple[Job, ...] = ()  # oldest first
    waiting: tuple[Job, ...] = ()  # in queue order
    kept: Mapping[str, int] = {}  # free GPUs by UUID: the place of the waiter each is kept for
    alerts: tuple[Alert, ...] = ()  # most severe first
    history: tuple[Sample, ...] = ()  # the last ten minutes, oldest first, at least 2 s apart
    events: tuple[Event, ...] = ()  # the latest, oldest first
    cap_percent: int = 75  # the viewer's sharing cap, for a GPU where no sharing job brings its own
    problems: tuple[str, ...] = ()  # what is wrong with gpulock's own folder or settings
    simulated: bool = False
    cpu_percent: float | None = None
    ram_used_mib: int | None = None
    ram_total_mib: int | None = None
    bookings: tuple[Booking, ...] = ()  # soonest first
    free_at: float | None = None  # when one more job of the viewer's, on one GPU, is expected to start
    load_average: float | None = None  # over the last minute
    swap_used_mib: int | None = None
    swap_total_mib: int | None = None
    # Of all processes of a job, by its id; for a GPU process outside any job, with its descendants, by its pid:
    job_cpu_percent: Mapping[str, float] = {}  # of one core
    job_ram_mib: Mapping[str, int] = {}
    more_waiting: Mapping[str, int] = {}  # by user: how many of their stored jobs are too far back to be listed
    free_by: Basis | None = None  # the weakest of the ends that `free_at` rests on
    without_gpu: tuple[Job, ...] = ()  # the viewer's stored jobs that run without one; only a local dashboard has them

    @property
    def queue_length(self) -> int:
        return len(self.waiting) + sum(self.more_waiting.values())

    @property
    def usable(self) -> list[Gpu]:
        """What a job can be given: whole cards, and the instances of split ones."""
        return [gpu for gpu in self.gpus if not gpu.split]

    def is_silent(self, gpu: Gpu) -> bool:
        """Its calls into the driver hang."""
        return self.driver.state == "stale" and gpu.used_mib is None and gpu.util is None and not gpu.error

    def is_faulty(self, gpu: Gpu) -> bool:
        return any(alert.kind == "fault" and alert.gpu == gpu.index for alert in self.alerts)

    def holders(self, gpu: Gpu) -> list[Job]:
        return [job for job in self.running if gpu.uuid in job.gpus or not job.gpus]

    def gpus_of(self, job: Job) -> list[Gpu]:
        return [gpu for gpu in self.gpus if (gpu.uuid in job.gpus or not job.gpus) and not gpu.split]
