"""The queue pane: holders, then waiters in order, then GPU processes outside any job."""

import sys
from collections import Counter
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from gputop_lock.base.text import cut, index_ranges, pad, plural
from gputop_lock.base.titles import nickname, short_command, short_title
from gputop_lock.base.units import format_duration, format_size
from gputop_lock.model import WARNING, GpuProcess, Job
from gputop_lock.render.dashboard.pane import Pane, remark
from gputop_lock.render.dashboard.progress import brief_progress, progress_row
from gputop_lock.render.dashboard.rows import DOT, Row, Span, cells, first_fitting, fit, gap, row_width
from gputop_lock.render.dashboard.scene import Scene
from gputop_lock.render.dashboard.style import MUTED, PLAIN, STRONG, WARN, CellStyle
from gputop_lock.render.dashboard.targets import process_key
from gputop_lock.render.reasons import STOPPED, reason_of
from gputop_lock.render.wording import DASH, KINDS, LOGIN_CELLS

NARROW = 70


class Entry(NamedTuple):
    key: str
    job: Job | None = None
    place: int = 0  # in the queue; 0 for a holder
    uses: tuple[tuple[str, GpuProcess], ...] = ()  # of a process outside any job, by GPU label
    line: int = 0  # 1 and 2 for a waiter whose reason has a line of its own


class Columns(NamedTuple):
    """Cells for each part of a line; 0 leaves the part out."""

    mark: int
    id: int
    who: int
    gpus: int
    memory: int
    time: int
    title: int
    detail: int
    space: int
    name: int = 0  # the part of the title after which commands line up
    stepped: bool = False  # some job counts steps


def queue_entries(scene: Scene, width: int, tall: bool) -> list[Entry]:
    """One for each line. Where a reason can't stand beside its waiter, it gets a line below."""
    everyone = not (scene.view.mine_only or scene.view.filter)

    def passes(job: Job) -> bool:
        return everyone or scene.passes(job.uid, job.id, job.user, job.session, job.name, job.cmd, job.pid)

    entries = [Entry(job.id, job) for job in scene.snapshot.running if passes(job)]
    for place, job in enumerate(scene.snapshot.waiting, 1):
        if passes(job):
            telling = job.stalled or (job.obstacles[0].kind != "behind" if job.obstacles else job.reason)
            lines = (1, 2) if width < NARROW and tall and telling else (0,)
            entries += [Entry(job.id, job, place, line=line) for line in lines]
    outside: dict[str, list[tuple[str, GpuProcess]]] = {}
    for gpu in scene.usable:
        for process in gpu.processes:
            if not process.job and scene.passes(process.uid, process.user, process.cmd, process.pid):
                outside.setdefault(process_key(process), []).append((gpu.label, process))
    return entries + [Entry(key, uses=tuple(uses)) for key, uses in outside.items()]


def queue_pane(scene: Scene, entries: list[Entry], width: int, lines: int) -> Pane:
    title = scene.titled("Queue")
    if not entries and scene.view.filter:
        return remark("queue", title, "Nothing matches", width)
    if not entries:
        nothing = "Nothing of yours is running or waiting" if scene.view.mine_only else "Nothing is running or waiting"
        hints = ([(nothing + hint, MUTED)] for hint in (". Start a job with: gpulock run -- python train.py", ""))
        row = first_fitting(hints, width) or [("No jobs", MUTED)]
        return Pane("queue", title, 1, lambda _: row)
    shown = entries if len(entries) <= lines or "queue" in scene.view.cursors else _digest(scene, entries, lines)
    plan = _plan(scene, shown, width)
    with_loss = not plan.detail and any(entry.job and entry.job.progress.loss is not None for entry in shown)
    captions = _captions(plan, with_loss)
    beside = width - max(len(title), captions[-1][0] + len(captions[-1][1])) - 5
    return Pane(
        "queue",
        title,
        len(shown),
        lambda at: _line(scene, shown[at], plan),
        keys=[entry.key for entry in shown],
        order=[entry.key for entry in entries],
        note=_counts(entries, shown, beside),
        captions=captions,
    )


@lru_cache(maxsize=16)
def _captions(plan: Columns, with_loss: bool) -> list[tuple[int, str]]:
    """The pane's title stands above the marks and the ids."""
    captions, at = [], 0
    sizes = plan.mark, plan.id, plan.who, plan.gpus, plan.memory, plan.time, plan.title
    for size, name in zip(sizes, ("", "", "user", "GPU", "memory", "time", "job"), strict=True):
        if size and name:
            captions.append((at + size - len(name) if name in ("memory", "time") else at, name))
        at += size and size + plan.space
    return [*captions, (at - plan.space - 11, "loss")] if with_loss and plan.title >= 21 else captions


def _digest(scene: Scene, entries: list[Entry], lines: int) -> list[Entry]:
    """What matters most of a queue too long for its pane, until the viewer moves through it.

    The meters already name the holders, so a long row of them must not push every waiter out of sight.
    """
    troubled = {alert.job for alert in scene.snapshot.alerts if alert.severity >= WARNING}
    mine = [entry for entry in entries if entry.job and scene.is_mine(entry.job.uid)]
    waiters = [entry for entry in entries if entry.place]
    holders = [entry for entry in entries if entry.job and not entry.place]
    in_trouble = [entry for entry in holders if entry.key in troubled or (entry.job and entry.job.stalled)]
    wishes = [
        entries[:1],
        [entry for entry in mine if entry.place][:1],
        waiters[:1],
        sorted(in_trouble, key=lambda entry: not (entry.job and scene.is_mine(entry.job.uid))),
        mine[: lines // 2],
        waiters[: lines // 2],
        mine,
        holders,
        entries,
    ]
    heights = Counter(entry.key for entry in entries)
    chosen: set[str] = set()
    for entry in chain.from_iterable(wishes):
        if entry.key not in chosen and (heights[entry.key] <= lines or not chosen):
            chosen.add(entry.key)
            if (lines := lines - heights[entry.key]) <= 0:
                break
    return [entry for entry in entries if entry.key in chosen]


def _counts(entries: list[Entry], shown: list[Entry], room: int) -> Row:
    def tally(some: list[Entry]) -> Counter[str]:
        return Counter("waiting" if e.place else "running" if e.job else "outside the lock" for e in some if e.line < 2)

    total, seen = tally(entries), tally(shown)
    parts = [f"{count} {kind}" for kind, count in total.items()]
    hidden = total.total() - seen.total()
    more = [f"{hidden} not shown"] if hidden else []
    forms = ([*parts[:kept], *more] for kept in range(len(parts), -1, -1))
    return first_fitting(([(" · ".join(form), MUTED)] for form in forms if form), room) or [(m, MUTED) for m in more]


def _plan(scene: Scene, entries: list[Entry], width: int) -> Columns:
    jobs = [entry.job for entry in entries if entry.job]
    owners = {(job.user, job.session): job for job in jobs}.values()
    names = [scene.owner(job) if width >= 56 else scene.person(job.uid, job.user) for job in owners]
    names += [scene.person(entry.uses[0][1].uid, entry.uses[0][1].user) for entry in entries if entry.uses]
    who = min(max(cells(name) for name, _ in names), max(3, width // 5))
    mark = len(f"#{len(scene.snapshot.waiting)}")
    space = 2 if width >= 104 else 1
    who = max(who, 4) if width >= 90 else who  # as wide as its heading
    ids = min(8, max((cells(job.id) for job in jobs), default=0)) if width >= 90 else 0
    counted = width < NARROW and any(entry.place and entry.job and _by_count(scene, entry.job) for entry in entries)
    gpus = 0 if width < 38 else 6 if width >= NARROW or counted else 3
    fixed = (mark, ids, who, gpus, 6 if width >= 56 else 0, 6 if width >= 26 else 0)
    rest = max(1, width - sum(part + space for part in fixed if part))
    if width < NARROW:
        return Columns(*fixed, rest, 0, space)
    title = max(22 if rest >= 62 else rest * 2 // 5, min(rest * 2 // 5, rest - 47), rest - 62)
    title = min(title, rest - 31) if rest >= 48 else title  # room for step, loss and a short flag
    name = max((size for job in jobs if (size := cells(job.name)) <= title - 14), default=0) if title >= 22 else 0
    return Columns(*fixed, title, rest - title - space, space, name, any(job.progress.step is not None for job in jobs))


def _line(scene: Scene, entry: Entry, plan: Columns) -> Row:
    job = entry.job
    if job is None:
        return _outsider(scene, entry, plan)
    words = plan.title + (plan.detail and plan.space + plan.detail)  # the room after the figures
    if entry.line == 2:
        room = sum(size + plan.space for size in (plan.id, plan.who, plan.gpus, plan.memory, plan.time) if size)
        return [gap(plan.mark + plan.space), ("└ ", MUTED), *_reason(scene, job, room + words - 2)]
    snapshot = scene.snapshot
    style = scene.style(job.id)
    if entry.place:
        style = MUTED if job.stalled else PLAIN
        mark = (f"#{entry.place}", MUTED if job.stalled else STRONG)
        gpus = _wanted(scene, job)
        memory = (format_size(job.need_mib) if job.declared and job.need_mib else "", MUTED)
    else:
        mark = ("◐" if job.shared else "●", style)
        held = snapshot.gpus_of(job)
        gpus = (index_ranges([gpu.label for gpu in held]) if job.gpus else "all", PLAIN)
        used = sum(gpu.used_by(job.id) for gpu in held)
        memory = (format_size(used), PLAIN) if used else (DASH, MUTED)
    who = scene.owner(job)
    if cells(who[0]) > plan.who:
        who = scene.person(job.uid, job.user, room=min(plan.who, LOGIN_CELLS))
    elapsed = format_duration(snapshot.at - job.since) if job.since else DASH
    row = _lead(plan, mark, job.id, who, gpus, memory, elapsed)
    command = job.cmd or KINDS.get(job.kind, "")
    if entry.place and not entry.line and not plan.detail:
        title_span = (nickname(job.name, command, max(plan.title // 2, 12)), style)
        reason = _reason(scene, job, words - row_width([title_span, DOT]))
        return [*row, title_span, DOT, *[(text, MUTED) for text, _ in reason]]
    if not plan.detail:
        brief = [] if entry.place else brief_progress(scene, job, min(plan.title - 10, 18))
        room = plan.title - (row_width(brief) + 1 if brief else 0)
        return [*row, (pad(short_title(job.name, command, room), room), style), gap(bool(brief)), *brief]
    detail = _reason(scene, job) if entry.place else progress_row(scene, job, plan.detail, plan.stepped)
    if (excess := row_width(detail) - plan.detail) > 0:
        room = plan.title + plan.space - excess - len(DOT[0])
        lead = [(nickname(job.name, command, max(room, 12)), style), DOT]
        return [*row, *lead, *(_reason(scene, job, words - row_width(lead)) if entry.place else detail)]
    return [*row, *_title(plan, job.name, command, style), *detail]


@lru_cache(maxsize=256)
def _title(plan: Columns, name: str, command: str, style: CellStyle) -> Row:
    title: Row = [(short_title(name, command, plan.title), style)]
    if name and cells(name) <= plan.name:
        title = [*fit(title, plan.name + 2), (short_command(command, plan.title - plan.name - 2), MUTED)]
    return [*fit(title, plan.title), gap(plan.space)]


def _lead(plan: Columns, mark: Span, job_id: str, who: Span, gpus: Span, memory: Span, elapsed: str) -> Row:
    lead = _steady_lead(plan, mark, job_id, who, gpus, memory)
    return [*lead, (cut(elapsed, plan.time).rjust(plan.time) + " " * plan.space, PLAIN)] if plan.time else [*lead]


@lru_cache(maxsize=256)
def _steady_lead(plan: Columns, mark: Span, job_id: str, who: Span, gpus: Span, memory: Span) -> Row:
    space, names = " " * plan.space, (((job_id, MUTED), plan.id), (who, plan.who), (gpus, plan.gpus))
    padded = [(pad(text, size) + space, style) for (text, style), size in names if size]
    padded += [(cut(memory[0], plan.memory).rjust(plan.memory) + space, memory[1])] * bool(plan.memory)
    return [(mark[0].rjust(plan.mark) + space, mark[1]), *padded]


def _by_count(scene: Scene, job: Job) -> bool:
    """Whether a waiter asks for so many GPUs, rather than for certain ones."""
    return bool(job.gpus) and not len(job.gpus) == job.count < len(scene.usable)


def _wanted(scene: Scene, job: Job) -> Span:
    if not job.gpus:
        return "all", MUTED
    if not _by_count(scene, job):
        return index_ranges([gpu.label for gpu in scene.snapshot.gpus_of(job)]), MUTED
    return plural(job.count, "GPU") if job.count < 10 else f"×{job.count}", MUTED


def _reason(scene: Scene, job: Job, room: int = sys.maxsize) -> Row:
    if job.stalled:
        return [(STOPPED, WARN)]
    return [(scene.prose(reason_of(job, scene.login), room), PLAIN)]


def _outsider(scene: Scene, entry: Entry, plan: Columns) -> Row:
    process = entry.uses[0][1]
    sizes = [use.used_mib for _, use in entry.uses if use.used_mib is not None]
    gpus = (index_ranges([label for label, _ in entry.uses]), PLAIN)
    memory = (format_size(sum(sizes) if sizes else None), PLAIN)
    who = scene.person(process.uid, process.user, room=min(plan.who, LOGIN_CELLS))
    row = _lead(plan, ("◇", MUTED), "", who, gpus, memory, "")
    row.append((pad(short_command(process.cmd or f"pid {process.pid}", plan.title), plan.title), MUTED))
    what = "outside the lock" if process.compute else "graphics"
    return [*row, gap(plan.space), (f"{what} · pid {process.pid}", MUTED)] if plan.detail else row
