"""Who holds the GPUs and who waits, in a few rows or one line."""

from collections.abc import Sequence

from gputop_lock.base.logins import short_logins
from gputop_lock.base.text import cut, pad, plural, width
from gputop_lock.base.units import format_duration, format_size
from gputop_lock.model import Gpu, Job, Snapshot
from gputop_lock.render.when import short_start
from gputop_lock.render.wording import LOGIN_CELLS, why_passed_over

MAX_ROWS = 5
_METER_CELLS = 8
_SHORTEST_TITLE = 10  # columns are dropped before a title gets less


def is_shown(snapshot: Snapshot, setting: str) -> bool:
    return setting == "always" or (setting == "auto" and bool(snapshot.running or snapshot.waiting))


def band_rows(snapshot: Snapshot, cells: int) -> list[str]:
    jobs = [*snapshot.running, *snapshot.waiting]
    if not jobs:
        return [band_line(snapshot, cells)]
    shown = jobs if len(jobs) <= MAX_ROWS else jobs[: MAX_ROWS - 1]
    holders = len(snapshot.running)
    table = [
        _holder_row(job, snapshot) if at < holders else _waiter_row(job, at - holders + 1, snapshot)
        for at, job in enumerate(shown)
    ]
    rows = _lay_out(table, cells)
    if hidden := holders + snapshot.queue_length - len(shown):
        waiting = min(hidden, snapshot.queue_length)
        rows.append(cut(f"+{hidden} more" + (f" ({waiting} waiting)" if waiting else ""), cells))
    return rows


def band_line(snapshot: Snapshot, cells: int) -> str:
    """What is taken and how many wait always stay; the meter, then the names, give way."""
    gpus = snapshot.usable
    held = sum(bool(snapshot.holders(gpu)) for gpu in gpus)
    counted = held or (gpus and snapshot.waiting)  # with a waiter, "free" would mislead
    state = f"GPU {held}/{len(gpus)} held" if counted else "GPU held" if snapshot.running else "GPU free"
    tail = [f"{snapshot.queue_length} waiting"] if snapshot.waiting else []
    mine = next((job for job in snapshot.waiting if job.uid == snapshot.viewer_uid), None)
    tail += [f"mine {start}"] if mine and (start := short_start(mine, snapshot.at)) else []
    tail += [f"{_user(job, snapshot)}: {_trouble(job)}" for job in snapshot.running if job.progress.findings][:1]
    tail += [] if snapshot.enabled else ["lock off"]
    meter = _meter(gpus)
    for head, least in ((f"{state} {meter}".rstrip(), 2 * _SHORTEST_TITLE), (state, _SHORTEST_TITLE + 3)):
        room = cells - width(" · ".join([head, *tail]))
        if not snapshot.running and room >= 0:
            return " · ".join([head, *tail])
        if snapshot.running and room >= least:
            first, others = snapshot.running[0], len(snapshot.running) - 1
            more = f" +{others}" if others else ""
            room -= 3 + len(more)
            user = _user(first, snapshot, min(LOGIN_CELLS, room - 3))
            return " · ".join([head, cut(f"{user}: {first.title}", room) + more, *tail])
    return cut(" · ".join([state, *tail]), cells)


def for_tmux(line: str) -> str:
    """tmux reads `#[`, `#(` and `#{` in a status command's output as its own."""
    return line.replace("#", "##")


def _user(job: Job, snapshot: Snapshot, room: int = LOGIN_CELLS) -> str:
    return short_logins(frozenset(each.user for each in (*snapshot.running, *snapshot.waiting)), room)[job.user]


def _meter(gpus: Sequence[Gpu]) -> str:
    known = [(gpu.used_mib, gpu.total_mib) for gpu in gpus if gpu.used_mib is not None and gpu.total_mib]
    if not known:
        return ""
    used, total = map(sum, zip(*known, strict=True))
    filled = min(_METER_CELLS, round(_METER_CELLS * used / total))
    return f"{'█' * filled}{'░' * (_METER_CELLS - filled)} {format_size(used)}/{format_size(total)}"


def _trouble(job: Job) -> str:
    """What the job's own output shows. The other alerts need the driver."""
    return next((f"{finding.kind.upper()}!" for finding in job.progress.findings), "")


def _holder_row(job: Job, snapshot: Snapshot) -> list[str]:
    gpus = snapshot.gpus_of(job)
    labels = ",".join(gpu.label for gpu in gpus)
    where = "all GPUs" if not job.gpus else f"GPU {labels}" if 0 < len(labels) < 8 else f"{len(job.gpus)} GPUs"
    title = f"{_trouble(job)} {job.title}".lstrip()
    return [where, _user(job, snapshot), title, format_duration(snapshot.at - job.since), _meter(gpus)]


def _waiter_row(job: Job, place: int, snapshot: Snapshot) -> list[str]:
    wants = f"{job.count} × " if job.count > 1 else ""
    size = f"{wants}{format_size(job.need_mib)}" if job.need_mib and job.declared else plural(job.count, "GPU")
    need = f"needs {size}" if job.gpus or job.need_mib else ""
    if start := short_start(job, snapshot.at):
        need = f"{need}, " * bool(need) + f"starts {start}"
    waited = format_duration(snapshot.at - job.since)
    return [f"#{place}", _user(job, snapshot), job.title, waited, why_passed_over(job) or need]


def _lay_out(table: list[list[str]], cells: int) -> list[str]:
    """The title takes what the other columns leave. On a narrow screen time goes first, then memory, then the user."""
    title = 2
    widths = {column: max(width(row[column]) for row in table) for column in range(len(table[0]))}
    widths = {column: taken for column, taken in widths.items() if taken or column == title}

    def room() -> int:
        return cells - sum(taken + 2 for column, taken in widths.items() if column != title)

    for column in (3, 4, 1):
        if room() < min(_SHORTEST_TITLE, widths[title]):
            widths.pop(column, None)
    widths[title] = max(0, min(widths[title], room()))
    return [cut("  ".join(pad(row[at], taken) for at, taken in widths.items()).rstrip(), cells) for row in table]
