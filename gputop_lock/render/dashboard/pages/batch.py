"""One batch or sweep: how far it has come, and its tasks. Of a colleague's, only those that are running."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from gputop_lock.base.text import index_ranges, plural
from gputop_lock.base.titles import nickname
from gputop_lock.base.units import format_duration
from gputop_lock.model import Job
from gputop_lock.monitor.details import TaskFacts
from gputop_lock.render.dashboard.batches import as_one, batch_in, is_runner, jobs_of_batch, task_of
from gputop_lock.render.dashboard.outlook import when_it_starts
from gputop_lock.render.dashboard.pages.job import ended_pane, prospects_of_holder
from gputop_lock.render.dashboard.pages.layout import Part, chrome_for, output_part, ready, stacked, warnings
from gputop_lock.render.dashboard.pane import Chrome, Pane, PaneRow, listing, remark
from gputop_lock.render.dashboard.progress import flag_of, loss_of, progress_bar, step_of
from gputop_lock.render.dashboard.queue_rows import command_within
from gputop_lock.render.dashboard.rows import Row, Span, cells, first_fitting
from gputop_lock.render.dashboard.scene import Scene
from gputop_lock.render.dashboard.short_reasons import short_reason
from gputop_lock.render.dashboard.style import BAD, GOOD, MUTED, PLAIN, WARN
from gputop_lock.render.dashboard.table import Column, Facts, Table, dotted, fact_rows
from gputop_lock.render.dashboard.targets import TASK, ending_of
from gputop_lock.render.wording import loss_figure

_MARKS = {"done": ("✓", GOOD), "failed": ("✗", BAD), "lost": ("✗", BAD), "preempted": ("←", MUTED)}
_LONGEST_NAME = 56
_MADE_UP_NAME = re.compile(r"task-[0-9a-f]{12}(-\d+)?")
_EXIT_STATUS = re.compile(r"^exit status \d+: ")


class _Listed(NamedTuple):
    """A row: a worker with its present task, or a task that has none."""

    key: str
    name: str
    worker: Job | None
    task: TaskFacts | None


def batch_page(scene: Scene, width: int, height: int) -> tuple[Chrome, list[PaneRow]]:
    chrome, details = chrome_for(width, height), scene.extras.details
    inner, jobs = chrome.inner(width), jobs_of_batch(scene.snapshot, scene.view.page.key)
    if jobs:
        noun = "Sweep" if jobs[0].cmd.startswith("gpulock sweep") else "Batch"
        title = f"{noun} · {nickname(jobs[0].name, jobs[0].cmd, 40)}"
        facts = listing("facts", title, fact_rows(_facts(scene, jobs, inner), inner))
    elif ending_of(scene.snapshot, runner := batch_in(scene.view.page.key)):
        facts = ended_pane(scene, runner, inner)
    else:
        facts = remark("facts", "Batch", "None of its jobs runs or waits.", inner)
    tasks, ids = _tasks_pane(scene, jobs, inner), {job.id for job in jobs}
    lines = tasks.length + bool(tasks.head)
    rows = [
        [ready(facts, width, 8)],
        [Part(lambda _: tasks, width, (min(lines, 3), min(lines, 9), min(lines, max(9, height // 2 - 2))))],
        output_part(scene, chrome, width, f"Output of {details.output_of}" if details else ""),
        warnings(scene, [alert for alert in scene.snapshot.alerts if alert.job in ids], chrome, width),
    ]
    return chrome, stacked(rows, chrome, height - 2, stretch=2 if rows[2] else 1)


def _facts(scene: Scene, jobs: Sequence[Job], width: int) -> Facts:
    snapshot, details = scene.snapshot, scene.extras.details
    holders = [job for job in jobs if job in snapshot.running]
    waiting = sum(job in snapshot.waiting for job in jobs)
    runner = next(filter(is_runner, jobs), None)
    whole, workers = as_one(holders) if holders else jobs[0], plural(len(holders), "worker")
    gpus = index_ranges([gpu.label for gpu in snapshot.gpus_of(whole)])
    at_work = f"{workers} on GPU {gpus}" if holders else "none has a GPU"
    age = f"for {format_duration(snapshot.at - runner.since)}" if runner else ""
    return [
        ("Progress", _progress(scene, whole, width)),
        *(prospects_of_holder(scene, whole._replace(time_limit=None)) if holders else ()),
        ("Workers", dotted(at_work, f"{waiting} waiting" * bool(waiting))),
        ("Owner", dotted([scene.in_full(whole.uid, whole.user)], f"detached as {runner.id} {age}" if runner else "")),
        ("Command", (runner or whole).cmd),
        ("Logs in", details.folder) if details and details.folder else ("Folder", whole.cwd),
    ]


def _progress(scene: Scene, job: Job, width: int) -> Row:
    if not (total := job.progress.tasks_total):
        return []
    done, failed = job.progress.tasks_done or 0, job.progress.tasks_failed
    bar = progress_bar(min(1.0, done / total), 24 if width >= 70 else 6, scene.style(job.id))
    return dotted([*bar, (f" {done:,} of {total:,}", PLAIN)], [(f"{failed:,} failed", BAD)] if failed else [])


def _listed(scene: Scene, jobs: Sequence[Job]) -> list[_Listed]:
    """The workers, and then the other tasks, latest first."""
    details = scene.extras.details
    tasks = {task.name: task for task in (details.tasks if details else ())}
    rows = [_Listed(job.id, task_of(job), job, tasks.pop(task_of(job), None)) for job in jobs if not is_runner(job)]
    rest = sorted(tasks.values(), key=lambda task: task.state != "running")
    rows += [_Listed(TASK + task.name, task.name, None, task) for task in rest]
    return [row for row in rows if not scene.view.filter or scene.view.matches(row.name, *_words_in(row))]


def _words_in(row: _Listed) -> list[str]:
    words = [row.task.state, row.task.cmd, row.task.cause, row.task.parameters] if row.task else []
    return [*words, row.worker.id] if row.worker else words


def _tasks_pane(scene: Scene, jobs: Sequence[Job], width: int) -> Pane:
    view, details = scene.view, scene.extras.details
    title = f"Tasks · /{view.filter}" if view.filter else "Tasks"
    if not (rows := _listed(scene, jobs)):
        return remark("tasks", title, "Nothing matches" if view.filter else "No task is known", width)
    name = min(max(8, *(cells(_called(row, _LONGEST_NAME)) for row in rows)), max(8, width * 2 // 5))
    gpus = max([3, *(len(_gpus(scene, job)) for job in jobs)])
    columns = [Column("task", name + 2), Column("worker", 6), Column("GPU", min(gpus, 9)), Column("time", 6, True)]
    table = Table([*columns, Column("state", 24)], ("worker", "GPU", "time"), width)
    note = ""
    if view.host or (jobs and not scene.is_mine(jobs[0].uid)):
        note = "only those that run" if width < 60 else "ended ones are read only by their owner, on their server"
    elif details and details.tasks:
        note = "latest first"

    def line(at: int) -> Row:
        row = rows[at]
        if row.worker:
            return table.line(_of_worker(scene, row, row.worker, _called(row, name), table.rest))
        return table.line(_of_task(row.task, _called(row, name), table.rest) if row.task else {})

    keys = [row.key for row in rows]
    return Pane("tasks", title, len(rows), line, keys, note=[(note, MUTED)] if note else [], head=table.head())


def _called(row: _Listed, room: int) -> str:
    """A task that was given no name goes by its command."""
    if not (row.task and row.task.cmd and _MADE_UP_NAME.fullmatch(row.name)):
        return row.name or "starting"
    return command_within(row.task.cmd, room)


def _gpus(scene: Scene, job: Job) -> str:
    return index_ranges([gpu.label for gpu in scene.gpus_of(job)]) if job in scene.snapshot.running else ""


def _of_worker(scene: Scene, row: _Listed, job: Job, name: str, room: int) -> dict[str, Row]:
    parts: dict[str, Row] = {"worker": [(job.id, MUTED)], "GPU": [(_gpus(scene, job), PLAIN)]}
    if job in scene.snapshot.waiting:
        place = f"#{scene.snapshot.waiting.index(job) + 1}"
        state = dotted(when_it_starts(job, scene.roughly_now), short_reason(scene, job, room))
        return parts | {"task": [(f"{place} waits", MUTED)], "state": state}
    progress, style = job.progress, scene.style(job.id)
    flag, step, loss = flag_of(scene, job), step_of(progress, 9), loss_of(progress)
    doing = first_fitting([dotted(flag, step, loss), dotted(flag, step), flag], room) or [("running", PLAIN)]
    state = dotted(doing, _parameters(row.task))
    return parts | {"task": [("◐ " if job.shared else "● ", style), (name, style)], "state": state}


def _of_task(task: TaskFacts, name: str, room: int) -> dict[str, Row]:
    mark: Span = ("•", PLAIN) if task.state == "running" else _MARKS.get(task.state, ("–", MUTED))
    if task.state == "done" and task.cause:
        mark = "▲", WARN
    label, figure = ("loss ", task.loss) if task.value is None else ("value ", task.value)
    result: Row = [] if figure is None else [(label, MUTED), (loss_figure(figure), PLAIN)]
    cause = task.cause if cells(task.cause) <= room else _EXIT_STATUS.sub("", task.cause)
    said = cause or ("" if task.state == "done" and result else task.state)
    return {
        "task": [(f"{mark[0]} ", mark[1]), (name, PLAIN)],
        "time": [("" if task.seconds is None else format_duration(task.seconds), PLAIN)],
        "state": dotted([(said, MUTED if mark[1] == GOOD else mark[1])] if said else [], result, _parameters(task)),
    }


def _parameters(task: TaskFacts | None) -> Row:
    return [(task.parameters, MUTED)] if task and task.parameters else []
