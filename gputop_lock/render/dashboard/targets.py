"""What a row stands for: its key, the page that Enter opens, and the question that `x` asks."""

from collections.abc import Sequence

from gputop_lock.base.text import cut
from gputop_lock.base.titles import plain_command
from gputop_lock.locks.tickets import Pid
from gputop_lock.model import Event, Gpu, GpuProcess, Job, Snapshot
from gputop_lock.monitor.details import Details, ProcessFacts, Wish
from gputop_lock.render.dashboard.view import Page, Placed, Question, View

SIGNALS = {"i": "INT", "t": "TERM", "K": "KILL"}  # a capital, as k moves the cursor
_PROCESS = "pid "


def gpu_key(gpu: Gpu) -> str:
    return gpu.uuid or gpu.label


def process_key(process: GpuProcess | ProcessFacts) -> str:
    """With its start, so that a new process with the same pid is another row. A pid that may not be local has none."""
    return f"{_PROCESS}{process.pid} {'' if process.uid is None or process.started is None else process.started}"


def pid_of(key: str) -> Pid | None:
    """None for a process that must be neither inspected nor signalled."""
    words = key.split()[1:]
    return Pid(int(words[0]), int(words[1])) if len(words) == 2 and all(map(str.isdecimal, words)) else None


def event_key(event: Event) -> str:
    return f"{event.at}:{event.kind}:{hash(event.cause)} {event.job}"


def job_of(snapshot: Snapshot, job_id: str) -> Job | None:
    return next((job for job in (*snapshot.running, *snapshot.waiting) if job.id == job_id), None)


def uses_of(snapshot: Snapshot) -> dict[str, list[tuple[Gpu, GpuProcess]]]:
    """Each process's GPUs, by its key."""
    uses: dict[str, list[tuple[Gpu, GpuProcess]]] = {}
    for gpu in snapshot.gpus:
        for process in () if gpu.split else gpu.processes:
            uses.setdefault(process_key(process), []).append((gpu, process))
    return uses


def under_cursor(view: View, panes: Sequence[Placed]) -> Page | None:
    pane = view.focused(panes)
    key = (pane and pane.selected) or ""
    match pane and pane.name:
        case "charts" | "utilisation":
            return Page("history")
        case "hosts" if key:
            return Page("main", key)
        case "gpus" if key:
            return Page("gpu", key)
        case "queue" | "processes" if key:
            return Page("process" if key.startswith(_PROCESS) else "job", key)
        case "log" if job_id := key.partition(" ")[2]:
            return Page("job", job_id)
    return None


def gpu_in_mind(snapshot: Snapshot, view: View, panes: Sequence[Placed]) -> str | None:
    """The key of the GPU that the page, or else the row under the cursor, is most about."""
    page = view.page if view.page.kind in ("gpu", "job", "process") else under_cursor(view, panes) or view.page
    gpus = [gpu for gpu, _ in uses_of(snapshot).get(page.key, ())]
    if page.kind == "job" and (job := job_of(snapshot, page.key)):
        gpus = snapshot.gpus_of(job)
    return page.key if page.kind == "gpu" else gpu_key(gpus[0]) if gpus else None


def wish_for(page: Page, snapshot: Snapshot) -> Wish | None:
    if page.kind == "process":
        return Wish(root=pid_of(page.key))
    if page.kind not in ("processes", "gpu", "job"):
        return None
    job_id = page.key if page.kind == "job" else ""
    keys = (key for key, uses in uses_of(snapshot).items() if not job_id or any(use.job == job_id for _, use in uses))
    return Wish(job_id, others=tuple(filter(None, map(pid_of, keys))))


def question_about(target: Page | None, snapshot: Snapshot, details: Details | None) -> Question | str:
    """Or why there is nothing to ask."""
    if target and target.kind == "job":
        return _about_job(target, snapshot)
    if target and target.kind == "process":
        return _about_process(target, snapshot, details)
    return "Put the cursor on a job or a process of yours."


def _about_job(target: Page, snapshot: Snapshot) -> Question | str:
    if (job := job_of(snapshot, target.key)) is None:
        return "That job has already ended."
    if job.uid != snapshot.viewer_uid:
        return f"That job belongs to {job.user}; only they can cancel it."
    if job.kind in ("plugin", "flock"):
        return "That job was not started by gpulock: end its process instead."
    effect = "It gets TERM, and KILL if it has not ended after a grace period."
    if job in snapshot.waiting:
        effect = "It leaves the queue, or is ended if it starts meanwhile."
    elif job.kind == "reserve":
        effect = "The reservation ends; processes under it keep running."
    if job.batch:
        effect = "This worker's task is stopped. The batch's other tasks finish, and no more start."
    what = cut(" · ".join(filter(None, (job.name, job.cmd))) or job.kind, 140)
    return Question(target, f"Cancel job {job.id}?", (what, effect), {"y": "cancel it"})


def _about_process(target: Page, snapshot: Snapshot, details: Details | None) -> Question | str:
    known: list[GpuProcess | ProcessFacts] = [use for _, use in uses_of(snapshot).get(target.key, ())]
    known += [each for each in (details.processes if details else ()) if process_key(each) == target.key]
    if pid_of(target.key) is None:
        return "That pid may belong to another container, so it can't be signalled from here."
    if not known:
        return "That process has already ended."
    if known[0].uid != snapshot.viewer_uid:
        return f"That process belongs to {known[0].user}; only they can signal it."
    lines = cut(plain_command(known[0].cmd or "?"), 140), "INT is Ctrl-C, TERM asks it to end, KILL ends it at once."
    return Question(target, f"Signal process {known[0].pid}?", lines, SIGNALS)
