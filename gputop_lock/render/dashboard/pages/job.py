"""One job: what it is, how it is doing, its processes and its output. After its end, how it ended."""

from functools import partial

from gputop_lock.base.text import index_ranges, plural
from gputop_lock.base.titles import nickname
from gputop_lock.base.units import format_duration, format_size, format_span
from gputop_lock.model import CRITICAL, Alert, Event, Job
from gputop_lock.render.dashboard.batches import batch_key, is_runner, jobs_of_batch, needs_no_gpu
from gputop_lock.render.dashboard.chart_band import chart_pane
from gputop_lock.render.dashboard.clock import clock, clock_by, spelled
from gputop_lock.render.dashboard.figures import loss_pane
from gputop_lock.render.dashboard.log import mark_of
from gputop_lock.render.dashboard.outlook import expected_end
from gputop_lock.render.dashboard.pages.layout import Part, chrome_for, halves, output_part, ready, stacked, warnings
from gputop_lock.render.dashboard.pane import Chrome, Pane, PaneRow, listing, remark
from gputop_lock.render.dashboard.process_table import listed, tree_pane
from gputop_lock.render.dashboard.progress import holder_mark, progress_bar, share_done
from gputop_lock.render.dashboard.rows import Row, gap
from gputop_lock.render.dashboard.scene import Scene
from gputop_lock.render.dashboard.style import BAD, FAINT, MUTED, PLAIN, WARN
from gputop_lock.render.dashboard.table import Facts, dotted, fact_rows
from gputop_lock.render.dashboard.targets import ending_of, job_of
from gputop_lock.render.reasons import reason_of
from gputop_lock.render.when import LATEST
from gputop_lock.render.wording import KINDS, loss_figure, reading

_BASES = {
    "progress": "by its progress",
    "history": "by this command's past runs",
    "limit": "by its limit",
    "user": "a rough guess from its owner's other jobs",
}


def job_page(scene: Scene, width: int, height: int) -> tuple[Chrome, list[PaneRow]]:
    chrome, snapshot = chrome_for(width, height), scene.snapshot
    inner, output = chrome.inner(width), output_part(scene, chrome, width, "Output")
    if (job := job_of(snapshot, scene.view.page.key)) is None:
        return chrome, stacked(
            [[ready(ended_pane(scene, scene.view.page.key, inner), width, 14)], output], chrome, height - 2
        )

    holds = job not in snapshot.waiting
    left, right = (halves(width) if len(job.progress.curve) > 1 else None) or (width, width)
    rows = fact_rows(_facts(scene, job, holds, chrome.inner(left)), chrome.inner(left))
    title = f"Job {job.id} · {nickname(job.name, job.cmd or job.kind, 40)}"
    facts = [ready(listing("facts", title, rows), left, 14)]
    loss = []
    if len(job.progress.curve) > 1:
        wants = 6, 8, 13 if left < width else 9
        loss = [Part(lambda lines: loss_pane(scene, job, chrome.inner(right), lines), right, wants)]

    alerts = [alert for alert in snapshot.alerts if alert.job == job.id]
    told = {alert.kind for alert in alerts}
    alerts += [Alert(kind, CRITICAL, message) for kind, message in job.progress.findings if kind not in told]
    family = [each for each in listed(scene) if each.facts or each.job == job]
    tree = [ready(tree_pane(scene, family, inner), width, 5)] if family else []
    memory = []
    if job in snapshot.running and (gpus := tuple(snapshot.gpus_of(job))) and not output:
        theirs = Scene(snapshot._replace(gpus=gpus), scene.view, scene.memo, scene.extras)
        chart = partial(chart_pane, theirs, scene.view.chart, inner, chrome=chrome)
        memory = [Part(chart, width, (3, 3, 3), filler=True)]
    first, later = (facts + loss, []) if left < width else (facts, loss)
    return chrome, stacked(
        [first, warnings(scene, alerts, chrome, width), tree, later, output or memory], chrome, height - 2
    )


def _facts(scene: Scene, job: Job, holds: bool, width: int) -> Facts:
    snapshot, details, progress = scene.snapshot, scene.extras.details, job.progress
    age = f" for {format_duration(snapshot.at - job.since)}" if job.since else ""
    labels = index_ranges([gpu.label for gpu in snapshot.gpus_of(job)])
    sharing = f"shared up to {job.cap_percent}%" if job.shared else "alone"
    if holds:
        mark = (f"{holder_mark(job)} ", scene.style(job.id))
        state = [mark, ("lingering" if job.lingering else KINDS.get(job.kind, "running"), PLAIN), (age, PLAIN)]
        if job.stalled:
            state = dotted([mark, ("stopped", WARN)], f"holding{age}")
        gpus = labels if job.gpus else "all"
    else:
        place = f"#{snapshot.waiting.index(job) + 1} in the queue{age}"
        state = dotted(place, "stored" * job.stored, f"priority {job.priority}" * bool(job.priority))
        gpus = f"{job.count} of {labels}" if job.gpus else "all"
    limit = format_span(job.time_limit) if job.time_limit else ""
    if job.time_limit and holds:
        until = job.since + job.time_limit
        limit += f", {format_duration(until - snapshot.at)} left, until {clock(until, snapshot.at)}"
    steps = f"step {progress.step:,}" if progress.step is not None else ""
    loss = f"loss {loss_figure(progress.loss)}" if progress.loss is not None else ""
    quiet = snapshot.at - progress.output_at if progress.output_at else 0
    session = f"session {job.session}" if job.session else ""
    stopped = f"suspended, as by Ctrl-Z: it {'keeps its GPUs' if holds else 'is passed over until it resumes'}"
    return [
        ("State", state),
        (
            "Reason",
            stopped if job.stalled else scene.prose(reason_of(job, scene.login)) * (job in scene.snapshot.waiting),
        ),
        *(prospects_of_holder if holds else _prospects_of_waiter)(scene, job),
        ("Owner", dotted([scene.in_full(job.uid, job.user)], job.agent, session, f"pid {job.pid}" if job.pid else "")),
        ("GPUs", "none" if needs_no_gpu(job) else dotted(gpus, sharing, _preemption(scene, job))),
        ("Attempt", _attempt(scene, job)),
        *_memory(scene, job, holds, width),
        ("Host", _host_use(scene, job)),
        ("Progress", dotted(_done(scene, job, width), steps, loss, "" if progress.tasks_total else progress.note)),
        ("Batch", _batch(scene, job)),
        ("Silent", f"for {format_duration(quiet)}" if quiet >= 60 else ""),
        ("Limit", limit),
        ("Command", details.command if details and details.command and job.cmd.endswith("…") else job.cmd),
        ("Folder", details.folder if details and details.folder and job.cwd.endswith("…") else job.cwd),
        ("Why", job.why),
    ]


def prospects_of_holder(scene: Scene, job: Job) -> Facts:
    now, end = scene.snapshot.at, expected_end(job)
    if end is None:
        return [("Ends", [("not known" + "; at its limit at the latest" * bool(job.time_limit), MUTED)])]
    basis = "by its tasks so far" if job.batch else _BASES["progress"]
    if not (job.progress.ends_at or job.progress.tasks_end_at):
        basis = _BASES.get(job.length_by or "", basis)
    late = [("after its limit", WARN)] if job.time_limit and end > job.since + job.time_limit else []
    return [("Ends", dotted(_about(end, now), late, [(basis, MUTED)]))]


def _prospects_of_waiter(scene: Scene, job: Job) -> Facts:
    """With what decides its place: its user's recent use, and the length that is guessed for it."""
    labels = index_ranges([gpu.label for gpu in scene.usable if gpu.uuid in job.starts_on])
    start: Row = [("not before something outside the lock changes", WARN) if job.blocked else ("not known", MUTED)]
    if job.delay:
        start = [("not before it is ready; it keeps no GPU from anyone meanwhile", MUTED)]
    if job.starts_at is not None:
        at, now = job.starts_at, scene.snapshot.at
        when = f"by {clock_by(at, now)}, and maybe sooner" if job.starts_by in LATEST else _about(at, now)
        start = dotted(when, labels and f"on GPU {labels}")
    length: Row = []
    if job.length is not None and job.length_by in _BASES:
        figure = f"at most {format_span(job.length)}" if job.length_by == "limit" else f"about {_rough(job.length)}"
        length = dotted(figure, [(_BASES[job.length_by], MUTED)])
    use: Row = []
    if job.recent_use is not None:
        coming = f"{_gpu_time(job.coming_use)} to come" if job.coming_use >= 30 else ""
        use = dotted(f"{_gpu_time(job.recent_use)} of recent use", coming, [("less goes first", MUTED)])
    return [("Starts", start), ("Length", length), ("Share", "none: queued by 0.1.0" if job.legacy else use)]


def _gpu_time(seconds: float) -> str:
    return f"{seconds / 3600:.1f} GPU-hours" if seconds >= 3600 else plural(round(seconds / 60), "GPU-minute")


def _about(at: float, now: float) -> str:
    return f"about {clock(at, now)}, in {_rough(at - now)}" if at > now else "any moment now"


def _rough(seconds: float) -> str:
    return format_span(round(seconds / 60) * 60 if seconds >= 90 else round(seconds))


def _preemption(scene: Scene, job: Job) -> Row:
    times = sum(event.kind == "preempted" and event.job == job.id for event in scene.snapshot.events)
    before = f"has given way {plural(times, 'time')}" if times else ""
    return dotted([("giving way", WARN)] if job.yielding else "preemptible" * job.preemptible, before)


def _attempt(scene: Scene, job: Job) -> str:
    """Counts the failures that the session log still has."""
    retries = (event for event in scene.snapshot.events if event.kind == "retried")
    if not (failures := [event for event in retries if event.job == job.id and event.uid == job.uid]):
        return ""
    cause = failures[-1].cause or f"exit {failures[-1].exit_status}"
    return f"tried again after {plural(len(failures), 'failure')}; the last: {scene.prose(cause)}"


def _host_use(scene: Scene, job: Job) -> Row:
    cpu, ram = scene.snapshot.job_cpu_percent.get(job.id), scene.snapshot.job_ram_mib.get(job.id)
    return dotted("" if cpu is None else f"{cpu:.0f}% CPU", "" if ram is None else f"{format_size(ram)} RAM")


def _done(scene: Scene, job: Job, width: int) -> Row:
    """Of a batch's worker, this is about its present task."""
    if not (done := share_done(job.progress._replace(tasks_total=None))):
        return []
    return [*progress_bar(done[0], 12 if width >= 56 else 5, scene.style(job.id)), (f" {done[1]}", PLAIN)]


def _batch(scene: Scene, job: Job) -> Row:
    if not job.batch:
        return []
    progress, workers = job.progress, sum(not is_runner(each) for each in jobs_of_batch(scene.snapshot, batch_key(job)))
    tasks = f"{progress.tasks_done or 0:,} of {plural(progress.tasks_total, 'task')}" if progress.tasks_total else ""
    failed = [(f"{progress.tasks_failed:,} failed", BAD)] if progress.tasks_failed else []
    return dotted(tasks, failed, plural(workers, "worker"))


def _memory(scene: Scene, job: Job, holds: bool, width: int) -> Facts:
    """On the job's fullest GPU, as `--mem` counts for each."""
    gpus = scene.snapshot.gpus_of(job)
    used = max((gpu.used_by(job.id) for gpu in gpus), default=0) if holds else 0
    each = (" per GPU" if width >= 42 else "/GPU") if (len(gpus) if holds else job.count) > 1 else ""
    declared = f"{format_size(job.need_mib)} declared" if job.declared and job.need_mib else ""
    if not used:
        return [("Memory", declared and declared + each)]
    past = (gpu.jobs.get(job.id, 0) for sample in scene.snapshot.history for gpu in sample.gpus.values())
    peak = [(f"peak {format_size(max([used, *past]))} in 10m", MUTED)]
    if not (job.shared and declared):  # a job that has its GPUs alone may fill them
        promise = declared or "none declared" * job.shared
        return [("Memory", dotted(f"{format_size(used)}{each}", promise, peak))]
    over = used > job.need_mib
    style = BAD if over else PLAIN
    figures = [(format_size(used), style), (f" of {declared}{each}", PLAIN)]
    cells = max(0, min(16, width - 42))
    filled = min(cells, round(cells * used / job.need_mib))
    bar = [("━" * filled, style if over else scene.style(job.id)), ("─" * (cells - filled), FAINT), gap(bool(cells))]
    return [("Memory", figures), ("", dotted([*bar, (f"{used / job.need_mib:.0%}", style)], peak))]


def ended_pane(scene: Scene, job_id: str, width: int) -> Pane:
    if (event := ending_of(scene.snapshot, job_id)) is None:
        words = "It has ended, and the session log does not say how."
        if scene.snapshot.more_waiting:
            words = "It has ended, or is too far back in the queue to be listed; `gpulock jobs` says which."
        return remark("facts", f"Job {job_id}", words, width)
    title = f"Job {job_id} · {nickname(event.name, event.cmd, 40)}"
    return listing("facts", title, fact_rows(_ending(scene, event), width))


def _ending(scene: Scene, event: Event) -> Facts:
    def spell(seconds: float | None, words: str) -> str:
        return "" if seconds is None else f"{words} {format_duration(seconds)}"

    mark, style = mark_of(event)
    kind = "failed, and queued again" if event.kind == "retried" else event.kind
    status = "" if event.exit_status is None else f"exit {event.exit_status}"
    step = "" if event.step is None else f"step {event.step:,}"
    busy = "" if event.mean_util is None else f"{reading(event.mean_util, '%')} busy"
    return [
        (
            "State",
            dotted([(f"{mark} {kind}", style)], f"{format_duration(scene.snapshot.at - event.at)} ago", status),
        ),
        ("Cause", "" if event.cause == event.kind else scene.prose(event.cause)),
        ("Owner", dotted([scene.in_full(event.uid, event.user)], event.session and f"session {event.session}")),
        ("On GPU", dotted(index_ranges(event.gpus), busy, "with the lock off" * event.unlocked)),
        ("Time", dotted(spell(event.waited, "waited"), spell(event.seconds, "ran"), spell(event.idle_seconds, "idle"))),
        ("Clock", _clock_times(event, scene.snapshot.at)),
        ("Memory", f"peak {format_size(event.peak_mib)}" if event.peak_mib else ""),
        ("Reached", dotted(step, "" if event.loss is None else f"loss {loss_figure(event.loss)}")),
        ("Command", event.cmd),
        ("Folder", event.cwd),
    ]


def _clock_times(event: Event, now: float) -> Row:
    began = event.at - (event.seconds or 0)
    form = "%H:%M:%S" if spelled(began - (event.waited or 0), "%F") == spelled(now, "%F") else "%b %d %H:%M:%S"
    queued = f"queued {spelled(began - event.waited, form)}" if event.waited and event.waited >= 1 else ""
    return dotted(queued, f"started {spelled(began, form)}" * bool(event.seconds), f"ended {spelled(event.at, form)}")
