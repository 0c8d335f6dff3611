"""A list of jobs as `gpulock jobs` gives it."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from textwrap import TextWrapper
from typing import Any

from gputop_lock.base.text import cut, plural, width
from gputop_lock.base.units import format_duration
from gputop_lock.errors import EXIT_BUSY
from gputop_lock.model import JobRecord
from gputop_lock.render.reasons import reason_of
from gputop_lock.render.tables import fitted_table, table
from gputop_lock.render.when import clock, end_of, short_start

VERSION = 1
_MOST_ON_A_TERMINAL = 20  # of the ended jobs, and of the waiting ones
_TITLE_CELLS, _NOTE_LINES = 50, 3
# The list is made without the driver's readings.
_MAY_START = "starting, unless a process outside the lock is in the way, which `gpulock status` shows"


def jobs_json(by_host: Mapping[str, Sequence[JobRecord]]) -> dict[str, Any]:
    return {"version": VERSION, "jobs": [_as_json(each, host) for host, records in by_host.items() for each in records]}


def _as_json(record: JobRecord, host: str) -> dict[str, Any]:
    job, plain = record.job, ("state", "exit_status", "submitted", "started", "ended", "attempts")
    return {
        "id": job.id,
        "name": job.name or None,
        "user": job.user,
        "host": host,
        "cmd": job.cmd,
        "cwd": job.cwd,
        **{key: getattr(record, key) for key in (*plain, "gpus", "after", "after_any", "not_before")},
        "cause": record.cause or None,
        "reason": _reason(record) or None,
        "starts_at": job.starts_at,
        "priority": job.priority,
        "stored": record.is_stored,
        "inside": record.inside or None,
        "commit": record.commit or None,
        "changed_scripts": record.changed,
    }


def _reason(record: JobRecord) -> str:
    if record.state not in ("queued", "held"):
        return ""
    job = record.job
    if job.obstacles or job.reason:
        return reason_of(job, job.user * (job.uid == os.geteuid()))
    return "not ready yet" if job.recent_use is None else _MAY_START


def jobs_text(records: Sequence[JobRecord], now: float, columns: int | None, with_users: bool) -> str:
    """Ended jobs, then running ones, then waiting ones. On a terminal, with `columns`, a long list is cut short."""
    if not records:
        return "No jobs." if with_users else "You have no jobs."
    ended = sorted((each for each in records if each.ended is not None), key=lambda each: each.ended or 0)
    running = [each for each in records if each.state == "running"]
    waiting = [each for each in records if each.state in ("queued", "held")]
    waiting.sort(key=lambda each: (each.job.delay is not None, -each.job.priority * (not with_users)))
    most = _MOST_ON_A_TERMINAL if columns else len(records)
    shown = [*ended[-most:], *running, *waiting[:most]]
    headings = "ID", "USER", "STATE", "SUBMITTED", "RAN", "GPU", "JOB", "NOTE"
    kept = [at for at, heading in enumerate(headings) if with_users or heading != "USER"]
    rows = [[row[at] for at in kept] for row in (_row(each, now) for each in shown)]
    lines = _with_whole_notes([headings[at] for at in kept], rows, columns)
    if hidden := len(records) - len(shown):
        counts = ", ".join(f"{count:,} {state}" for state, count in Counter(each.state for each in records).items())
        lines += ["", f"{counts}; `gpulock jobs | less` shows the {hidden:,} that are left out here"]
    return "\n".join(lines)


def _with_whole_notes(headings: list[str], rows: list[list[str]], columns: int | None) -> list[str]:
    """Where the last column does not fit, each note goes under its job."""
    lines = table(headings, rows)
    if not columns or max(map(width, lines)) <= columns:
        return lines
    first, *others = fitted_table(columns, frozenset(), headings[:-1], [row[:-1] for row in rows])
    wrap = TextWrapper(max(columns, 20), "  ", "  ", max_lines=_NOTE_LINES, placeholder="…").wrap
    return [first, *(line for job, row in zip(others, rows, strict=True) for line in (job, *wrap(row[-1])))]


def _row(record: JobRecord, now: float) -> tuple[str, ...]:
    job, started = record.job, None if record.state in ("queued", "held") else record.started
    ran = "" if started is None or record.state == "lost" else format_duration((record.ended or now) - started)
    where = ",".join(record.gpus) if started else ""
    described = clock(record.submitted, now), ran, where, cut(job.title, _TITLE_CELLS)
    return job.id, job.user, record.state, *described, " · ".join(filter(None, _notes(record, now)))


def _notes(record: JobRecord, now: float) -> list[str]:
    job, progress, cause = record.job, record.job.progress, record.cause
    if record.state == "failed" and record.exit_status == EXIT_BUSY and record.started is None:
        cause = f"gave up waiting: {cause}"
    elif record.state == "failed" and record.exit_status and "exit status" not in cause and "signal" not in cause:
        cause += f" (status {record.exit_status})"
    notes = [cause.removeprefix("cancelled").strip() if record.state == "cancelled" else cause]
    if record.state == "running":
        notes += [progress.note, "" if progress.fraction is None else f"{int(100 * progress.fraction)}%"]
        notes.append(end_of(job, now))
    elif record.ended is None:
        at = short_start(job, now)
        notes += [f"priority {job.priority}" * bool(job.priority), f"starts {at}" * (at not in ("", "now"))]
        notes.append(_reason(record))
    if record.attempts > (record.started is not None and record.state not in ("queued", "held")):
        notes.append(plural(record.attempts, "attempt"))
    notes += [f"inside {record.inside}" * bool(record.inside)]
    return [*notes, f"{', '.join(record.changed)} changed while it waited" * bool(record.changed)]
