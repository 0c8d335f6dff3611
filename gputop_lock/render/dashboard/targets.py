"""What a row stands for: its key, the page that Enter opens, and what that page needs to have read."""

from collections.abc import Sequence

from gputop_lock.locks.tickets import Pid
from gputop_lock.model import Event, Gpu, GpuProcess, Job, Snapshot
from gputop_lock.monitor.details import BatchWish, ProcessFacts, Wish
from gputop_lock.render.dashboard.batches import is_runner, jobs_of_batch, task_of
from gputop_lock.render.dashboard.view import Page, Placed, View

# How the keys of rows begin that are no jobs.
_PROCESS, BATCH, TASK, UNLISTED = "pid ", "batch ", "task ", "unlisted "


def gpu_key(gpu: Gpu) -> str:
    return gpu.uuid or gpu.label


def process_key(process: GpuProcess | ProcessFacts) -> str:
    """A row's key: the pid and its start, which tells a reused pid apart. A pid that may not be local has no start."""
    return f"{_PROCESS}{process.pid} {'' if process.uid is None or process.started is None else process.started}"


def pid_of(key: str) -> Pid | None:
    """The process of a `process_key`. None for one that must be neither inspected nor signalled."""
    words = key.split()[1:]
    return Pid(int(words[0]), int(words[1])) if len(words) == 2 and all(map(str.isdecimal, words)) else None


def event_key(event: Event) -> str:
    return f"{event.at}:{event.kind}:{hash(event.cause)} {event.job}"


def job_of(snapshot: Snapshot, job_id: str) -> Job | None:
    jobs = *snapshot.running, *snapshot.without_gpu, *snapshot.waiting
    return next((job for job in jobs if job.id == job_id), None)


def ending_of(snapshot: Snapshot, job_id: str) -> Event | None:
    return next((event for event in reversed(snapshot.events) if event.job == job_id and event.kind != "alert"), None)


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
        case "queue" if key.startswith(BATCH):
            return Page("batch", key.removeprefix(BATCH))
        case "queue" | "processes" | "tasks" if key and not key.startswith((TASK, UNLISTED)):
            return Page("process" if key.startswith(_PROCESS) else "job", key)
        case "log" if job_id := key.partition(" ")[2]:
            return Page("job", job_id)
    return None


def gpu_in_mind(snapshot: Snapshot, view: View, panes: Sequence[Placed]) -> str | None:
    """The key of the GPU that the page, or else the row under the cursor, is most about."""
    page = view.page if view.page.kind in ("gpu", "job", "batch", "process") else under_cursor(view, panes) or view.page
    gpus = [gpu for gpu, _ in uses_of(snapshot).get(page.key, ())]
    if page.kind == "job" and (job := job_of(snapshot, page.key)):
        gpus = snapshot.gpus_of(job)
    elif page.kind == "batch" and (jobs := jobs_of_batch(snapshot, page.key)):
        gpus = snapshot.gpus_of(jobs[0])
    return page.key if page.kind == "gpu" else gpu_key(gpus[0]) if gpus else None


def wish_for(view: View, panes: Sequence[Placed], snapshot: Snapshot) -> Wish | BatchWish | None:
    page = view.page
    if page.kind == "process":
        return Wish(root=pid_of(page.key))
    if page.kind == "batch":
        return _wish_for_batch(view, panes, snapshot) if page.key.startswith(f"{snapshot.viewer_uid} ") else None
    if page.kind not in ("processes", "gpu", "job"):
        return None
    job_id = page.key if page.kind == "job" else ""
    keys = (key for key, uses in uses_of(snapshot).items() if not job_id or any(use.job == job_id for _, use in uses))
    return Wish(job_id, others=tuple(filter(None, map(pid_of, keys))))


def _wish_for_batch(view: View, panes: Sequence[Placed], snapshot: Snapshot) -> BatchWish:
    """`panes` are those of the last frame, since which the cursor may have moved."""
    jobs, shown = jobs_of_batch(snapshot, view.page.key), next((pane for pane in panes if pane.name == "tasks"), None)
    key = view.cursors.get("tasks", "")
    key = key if shown is None or key in shown.keys else shown.selected or ""
    task = next((task_of(job) for job in jobs if job.id == key), key.removeprefix(TASK))
    workers = tuple(job.pid for job in jobs if job.pid and not (is_runner(job) or job.contained))
    return BatchWish(view.page.key, workers, next((job.pid for job in jobs if is_runner(job)), None), task)
