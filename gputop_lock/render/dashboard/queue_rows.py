"""One line of the queue pane."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from gputop_lock.base.text import cut, index_ranges, pad
from gputop_lock.base.titles import nickname, short_command
from gputop_lock.base.units import format_duration, format_size
from gputop_lock.model import Job
from gputop_lock.render.dashboard.batches import needs_no_gpu
from gputop_lock.render.dashboard.clock import clock, moment
from gputop_lock.render.dashboard.outlook import expected_end, limit_at, when_it_ends, when_it_starts
from gputop_lock.render.dashboard.progress import (
    curve_of,
    flag_of,
    holder_mark,
    loss_of,
    notes_of,
    progress_bar,
    share_done,
    step_of,
)
from gputop_lock.render.dashboard.queue_columns import Columns
from gputop_lock.render.dashboard.queue_entries import Entry
from gputop_lock.render.dashboard.rows import (
    DOT,
    Row,
    Span,
    cells,
    clip,
    first_fitting,
    fit,
    gap,
    join,
    row_text,
    row_width,
)
from gputop_lock.render.dashboard.scene import Scene
from gputop_lock.render.dashboard.short_reasons import short_reason
from gputop_lock.render.dashboard.style import MUTED, PLAIN, STRONG, CellStyle
from gputop_lock.render.wording import DASH, KINDS, LOGIN_CELLS, reading

_LEAST_TITLE = 8
_PYTHON = re.compile(r"^\S*python[0-9.]* (?:-u )?(?=[^- ])")


def gpus_named(scene: Scene, entry: Entry) -> str:
    """Which GPUs it has or asks for, or else how many."""
    if (job := entry.job) is None:
        return index_ranges([label for label, _ in entry.uses])
    if not job.gpus:
        return DASH if needs_no_gpu(job) else "all"
    if entry.place and not len(job.gpus) == job.count < len(scene.usable):
        return f"{job.count}×"
    return index_ranges([gpu.label for gpu in scene.gpus_of(job)])


def name_of(entry: Entry, room: int) -> str:
    """What it is called in passing, with how many workers of a batch it stands for."""
    if (job := entry.job) is None:
        return nickname("", entry.uses[0][1].cmd or f"pid {entry.uses[0][1].pid}", room)
    times = f" ×{len(entry.workers)}" if entry.workers and room >= _LEAST_TITLE else ""
    return nickname(job.name, job.cmd or KINDS.get(job.kind, ""), room - len(times)) + times


def when_of(scene: Scene, entry: Entry) -> Row:
    if entry.job is None:
        return []
    return (when_it_starts if entry.place else when_it_ends)(entry.job, scene.roughly_now)


class Line(NamedTuple):
    """All of a line but its time, which alone changes from one second to the next."""

    before: Row
    since: float | None  # None where it has no time
    after: Row

    def at(self, now: float, plan: Columns) -> Row:
        if self.since is None or not plan.time:
            return self.before + self.after
        elapsed = format_duration(now - self.since) if self.since else DASH
        return [*self.before, (cut(elapsed, plan.time).rjust(plan.time) + " " * plan.space, PLAIN), *self.after]


def queue_line(scene: Scene, at: int, entry: Entry, plan: Columns, when: Row) -> Line:
    if entry.unlisted:
        return Line(_unlisted(scene, *entry.unlisted, plan), None, [])
    if (job := entry.job) is None:
        return Line(_outsider(scene, entry, plan), None, [])
    style = MUTED if job.stalled or job.delay else PLAIN
    if not (entry.place or needs_no_gpu(job)):
        style = scene.style(job.id)
    if entry.line == 2:
        room = sum(size + plan.space for size in plan[1:8] if size) + plan.title
        below = [("└ ", MUTED), *_why(scene, job, room - 2)] if entry.place else _below(scene, entry, job, room)
        return Line([gap(plan.mark + plan.space)], None, below)
    # A running job's progress moves every second, and what comes before it seldom does.
    inputs = scene.holdings, job.id, job.uid, entry.place, entry.workers, plan
    figures = scene.memo.get(("figures", at), inputs, lambda: _figures(scene, entry, job, plan, style))
    return Line(figures, job.since, _words(scene, entry, job, plan, style, when))


def _words(scene: Scene, entry: Entry, job: Job, plan: Columns, style: CellStyle, when: Row) -> Row:
    """The title, and all that follows it."""
    row: Row = []
    if plan.narrow:
        return _in_brief(scene, entry, job, plan.title, style, when)
    if entry.workers:
        row.append((pad(name_of(entry, plan.title), plan.title + plan.space), style))
    else:
        row += _title(plan, job.name, job.cmd or KINDS.get(job.kind, ""), style)
    room = plan.rest + sum([size + plan.space for size in (plan.done, plan.bar, plan.step) if size])
    if entry.place and not when:
        return row + _why(scene, job, room + (plan.when and plan.when + plan.space))
    if plan.when:
        if not (when or plan.step or entry.place):
            when = step_of(job.progress, plan.when)
        row += [*when, gap(plan.when + plan.space - row_width(when))]
    return row + (_why(scene, job, room) if entry.place else _doing(scene, entry, job, plan, room, style))


def _figures(scene: Scene, entry: Entry, job: Job, plan: Columns, style: CellStyle) -> Row:
    """All that comes before the time."""
    who = scene.owner(job)
    if cells(who[0]) > plan.who:
        who = scene.person(job.uid, job.user, room=min(plan.who, LOGIN_CELLS))
    if entry.place:
        mark = (f"#{entry.place}", MUTED if job.stalled or job.delay else STRONG)
        memory = _size(job.need_mib, plan.memory) if job.declared and job.need_mib else ""
        return _lead(plan, mark, job.id, who, (gpus_named(scene, entry), MUTED), (memory, MUTED), "", "")
    ids = [each.id for each in entry.workers] or [job.id]
    used = sum([scene.shares(gpu).get(each, 0) for gpu in scene.gpus_of(job) for each in ids])
    in_use = (_size(used, plan.memory), PLAIN) if used else (DASH, MUTED)
    mark, gpus = (holder_mark(job), style), (gpus_named(scene, entry), PLAIN)
    return _lead(plan, mark, job.id, who, gpus, in_use, *_host_use(scene, ids, plan))


def _host_use(scene: Scene, keys: list[str], plan: Columns) -> tuple[str, str]:
    """CPU and RAM."""
    cpu, ram = scene.snapshot.job_cpu_percent, scene.snapshot.job_ram_mib
    percents, sizes = [cpu[key] for key in keys if key in cpu], [ram[key] for key in keys if key in ram]
    return reading(sum(percents) if percents else None, "%"), _size(sum(sizes), plan.ram) if sizes else DASH


def _size(mib: int, width: int) -> str:
    exact = format_size(mib)
    return exact if len(exact) <= width else f"{mib / 1024:.0f}G" if mib < 1000 * 1023 else f"{mib / 2**20:.1f}T"


@lru_cache(maxsize=256)
def _lead(plan: Columns, mark: Span, job_id: str, who: Span, gpus: Span, memory: Span, cpu: str, ram: str) -> Row:
    space = " " * plan.space
    names = ((job_id, MUTED), plan.id), (who, plan.who), (gpus, plan.gpus)
    figures = (memory, plan.memory), ((cpu, PLAIN), plan.cpu), ((ram, PLAIN), plan.ram)
    return [
        (mark[0].rjust(plan.mark) + space, mark[1]),
        *((pad(text, size) + space, style) for (text, style), size in names if size),
        *(
            (cut(text, size).rjust(size) + space, MUTED if text == DASH else style)
            for (text, style), size in figures
            if size
        ),
    ]


@lru_cache(maxsize=256)
def _title(plan: Columns, name: str, command: str, style: CellStyle) -> Row:
    title: Row = [(cut(name, plan.title) or command_within(command, plan.title), style)]
    if name and cells(name) <= plan.name:
        title = [*fit(title, plan.name + 2), (command_within(command, plan.title - plan.name - 2), MUTED)]
    return [*fit(title, plan.title), gap(plan.space)]


def command_within(command: str, room: int) -> str:
    """The command in `room` cells. Python's name gives way before the arguments, which tell jobs apart."""
    if cells(command) <= room or not _PYTHON.match(command):
        return short_command(command, room)
    return cut(short_command(_PYTHON.sub("python ", command), room + len("python ")).removeprefix("python "), room)


def _why(scene: Scene, job: Job, room: int) -> Row:
    reason = short_reason(scene, job, room)
    notes = [done[1]] if (done := share_done(job.progress)) else []
    notes += [f"priority {job.priority}"] * bool(job.priority) + ["preemptible"] * job.preemptible
    if not notes:
        return reason
    noted = " · ".join(notes)
    shorter = short_reason(scene, job, max(0, room - len(noted) - 3)) if job.priority or done else reason
    is_cut = shorter != reason and row_text(shorter).endswith("…")
    return reason if is_cut else first_fitting([[*shorter, DOT, (noted, MUTED)]], room) or reason


def _doing(scene: Scene, entry: Entry, job: Job, plan: Columns, room: int, style: CellStyle) -> Row:
    """Progress, step, loss and curve have the same cells in every row. What a row lacks is left to its notes."""
    progress, row = job.progress, []
    done, step, loss = share_done(progress), step_of(progress, plan.step), loss_of(progress)
    share = plan.done + (plan.bar and plan.bar + plan.space)
    if share and (done or step or loss):
        if done:
            row.append((done[1].rjust(plan.done) + " " * plan.space, PLAIN))
            row += [*progress_bar(done[0], plan.bar, style), gap(plan.space)] if plan.bar else []
        else:
            row += fit([] if plan.step or plan.when else first_fitting([step], share), share + plan.space)
        room -= share + plan.space
    if plan.step and (step or loss):
        row += [*step, gap(plan.step + plan.space - row_width(step))]
        room -= plan.step + plan.space
    flag, notes, limit = (
        flag_of(scene, job, entry.workers),
        notes_of(job, entry.waiting_workers),
        _later_limit(scene, job),
    )
    curve = curve_of(progress, 12 if room >= 36 else 8 if room >= 19 else 5, style) if loss and room >= 16 else []
    if not (flag or notes or limit):
        return row + loss + curve
    trend, first = loss + curve, join(notes[:1], DOT)
    choices = [trend, flag, join([*notes, limit], DOT)], [trend, flag, first], [loss, flag, first], [trend, flag]
    return row + _most_of([*choices, [loss, flag], [flag]], flag[:1] or first, room)


def _later_limit(scene: Scene, job: Job) -> Row:
    """The limit, where the expected end has taken its place."""
    end = expected_end(job) if (limit := limit_at(job)) else None
    return [(f"limit {moment(limit, scene.roughly_now)}", MUTED)] if limit and end and end <= limit else []


def _most_of(choices: Iterable[list[Row]], least: Row, room: int) -> Row:
    return first_fitting(filter(None, (join(parts, gap(1)) for parts in choices)), room) or clip(least, room)


def _in_brief(scene: Scene, entry: Entry, job: Job, width: int, style: CellStyle, when: Row) -> Row:
    """The title, and at the right edge as much as fits of what matters most."""
    if entry.line:
        choices = [[when]]
    elif entry.place:
        choices = [[when], [short_reason(scene, job, max(0, width - _LEAST_TITLE - 1))]]
    elif flag := flag_of(scene, job, entry.workers):
        choices = [[flag, when], [flag[:1], when], [flag], [flag[:1]]]
    else:
        done, loss = share_done(job.progress), loss_of(job.progress)
        figure = [(done[1], PLAIN)] if done else step_of(job.progress, 9)
        note = join(notes_of(job)[:1], DOT)
        choices = [[figure, when or loss[1:] or note], [figure, when], [when], [figure], [loss[1:]]]
    right = _most_of(choices, [], width - min(cells(name_of(entry, 40)), _LEAST_TITLE) - 1)
    room = width - (row_width(right) + 1 if right else 0)
    command = job.cmd or KINDS.get(job.kind, "")
    title = name_of(entry, room) if entry.workers else cut(job.name, room) or command_within(command, room)
    return [(pad(title, room), style), gap(bool(right)), *right]


def _below(scene: Scene, entry: Entry, job: Job, room: int) -> Row:
    """A holder's second line."""
    progress, style, done = job.progress, scene.style(job.id), share_done(job.progress)
    figure = [(done[1].rjust(3), PLAIN)] if done else []
    bar = progress_bar(done[0], 8 if room >= 46 else 5, style) if done else []
    step, loss, flag = step_of(progress, 9), loss_of(progress), flag_of(scene, job, entry.workers)
    notes = [*filter(None, [*notes_of(job, entry.waiting_workers), _later_limit(scene, job)])]
    if not (done or step or loss) and job.since:
        notes.append([(f"since {clock(job.since, scene.roughly_now)}", MUTED)])
    curve, noted = curve_of(progress, 5, style) if loss else [], join(notes, DOT)
    choices = (
        [bar, figure, step, loss + curve, flag, noted],
        [bar, figure, step, loss, flag, noted],
        [figure, step, loss, flag, *notes[:1]],
        [figure, step, flag, *notes[:1]],
        [figure, step, flag],
        [flag],
    )
    return _most_of(choices, flag[:1] or figure or noted, room)


def _unlisted(scene: Scene, user: str, count: int, plan: Columns) -> Row:
    mine = user == scene.login
    who = scene.person(scene.snapshot.viewer_uid if mine else None, user, room=min(plan.who, LOGIN_CELLS))
    room = sum(size + plan.space for size in plan[3:-2] if size) - plan.space
    hint = f" · `gpulock jobs{' --all' * (not mine)}` lists them"
    forms = f"{count:,} more are stored{hint}", f"{count:,} more are stored", f"{count:,} more"
    lead = _lead(plan._replace(gpus=0, memory=0, cpu=0, ram=0), ("+", MUTED), "", who, ("", MUTED), ("", MUTED), "", "")
    return lead + first_fitting(([(form, MUTED)] for form in forms), room)


def _outsider(scene: Scene, entry: Entry, plan: Columns) -> Row:
    process = entry.uses[0][1]
    sizes = [use.used_mib for _, use in entry.uses if use.used_mib is not None]
    memory = (_size(sum(sizes), plan.memory) if sizes else DASH, PLAIN)
    who = scene.person(process.uid, process.user, room=min(plan.who, LOGIN_CELLS))
    gpus, host_use = (gpus_named(scene, entry), PLAIN), _host_use(scene, [str(process.pid)], plan)
    title = short_command(process.cmd or f"pid {process.pid}", plan.title)
    row = [*_lead(plan, ("◇", MUTED), "", who, gpus, memory, *host_use), gap(plan.time and plan.time + plan.space)]
    what = "outside the lock" if process.compute else "graphics"
    remark = [] if plan.narrow else [gap(plan.space), (f"{what} · pid {process.pid}", MUTED)]
    return [*row, (pad(title, plan.title), MUTED), *remark]
