"""A Snapshot as `gpulock status` prints it."""

import textwrap
from collections import Counter
from collections.abc import Sequence
from functools import partial
from itertools import groupby

from gputop_lock.base.text import cut, plural, width
from gputop_lock.base.units import format_duration, format_size, format_span
from gputop_lock.config import Settings
from gputop_lock.model import Alert, Booking, Gpu, Job, Snapshot
from gputop_lock.render.reasons import obstacle_words, reason_of
from gputop_lock.render.tables import fitted_table
from gputop_lock.render.when import clock, end_of, gpu_time, length_of, short_start
from gputop_lock.render.wording import EXCLUSIVE_PROCESS, KINDS, logins_in, reading, with_short_logins
from gputop_lock.scheduling.fit import holding
from gputop_lock.scheduling.outside import OUTSIDE_MIB, is_used_outside
from gputop_lock.scheduling.policy import Policy

OLD_CLIENT = "gpulock 0.1.0"
_TITLE_CELLS = 60
_MOST_STORED_ROWS = 8


def status_text(
    snapshot: Snapshot, settings: Settings | None = None, columns: int | None = None, policy: Policy | None = None
) -> str:
    """With `columns`, tables are cut and sentences wrapped to fit."""
    logins = logins_in(snapshot)
    table = partial(fitted_table, columns, logins)
    driver = snapshot.driver
    head = [
        snapshot.host,
        f"driver {driver.version}" if driver.version else "",
        f"lock {'on' if snapshot.enabled else 'OFF'} for you",
    ]
    lines = [" · ".join(filter(None, head)), *snapshot.problems]
    if driver.state != "ok":
        how = "GPUs are handed out by the inventory" if snapshot.gpus else "the queue works as one slot"
        lines.append(f"no readings: {driver.message}; {'nothing starts until they are back' if driver.lost else how}")
    outside = [
        (gpu.label, str(each.pid), each.user or "?", format_size(each.used_mib), cut(each.cmd or "?", _TITLE_CELLS))
        for gpu in snapshot.gpus
        for each in gpu.processes
        if not each.job
    ]
    outside += [
        (gpu.label, "?", "?", format_size(gpu.unlisted_mib), "not listed by the driver")
        for gpu in snapshot.gpus
        if gpu.unlisted_mib > OUTSIDE_MIB and not snapshot.holders(gpu)
    ]
    sections = [
        table(
            ("GPU", "NAME", "MEMORY", "UTIL", "TEMP", "POWER", "STATE"), [_gpu(snapshot, gpu) for gpu in snapshot.gpus]
        ),
        table(
            ("RUNNING", "USER", "GPU", "MEMORY", "FOR", "JOB", ""), [_holder(snapshot, job) for job in snapshot.running]
        ),
        _queue(snapshot, columns, logins),
        table(
            ("BOOKED", "USER", "GPU", "FROM", "FOR", "NAME"), [_booking(snapshot, each) for each in snapshot.bookings]
        ),
        table(
            ("OUTSIDE THE LOCK", "PID", "USER", "MEMORY", "COMMAND"), [(f"GPU {row[0]}", *row[1:]) for row in outside]
        ),
        [] if snapshot.running or snapshot.waiting else ["Nobody holds or waits."],
        alert_lines(snapshot.alerts),
        [f"rules: {rules_in_force(settings)}"] if settings else [],
        [f"policy: {words}"] if policy and (words := policy_in_force(policy)) else [],
    ]
    return "\n\n".join("\n".join(_wrapped(line, columns) for line in each) for each in (lines, *sections) if each)


def _wrapped(line: str, columns: int | None) -> str:
    if columns is None or width(line) <= columns:
        return line
    return textwrap.fill(line, columns, subsequent_indent="  ")


def alert_lines(alerts: Sequence[Alert]) -> list[str]:
    """Neighbours with the same advice, such as one job's four full GPUs, get it once."""
    lines = []
    for advice, alike in groupby(alerts, key=lambda alert: alert.advice):
        lines += [*(f"{alert.level}: {alert.message}" for alert in alike), f"  {advice}"]
    return lines


def rules_in_force(settings: Settings) -> str:
    rules = [
        f"{settings.mode} by default",
        f"sharing up to {settings.max_memory_percent}% of a GPU's memory",
        f"{format_size(settings.min_free)} needed unless --mem says otherwise",
    ]
    if settings.backfill is not None:
        rules.append(f"backfill up to {format_span(settings.backfill)}" if settings.backfill else "no backfill")
    return ", ".join([*rules, f"only GPU {','.join(settings.devices)}"] if settings.devices else rules)


def policy_in_force(policy: Policy) -> str:
    """Empty without a limit or a share."""
    rules = [
        f"at most {plural(policy.max_gpus_per_user, 'GPU')} a user" if policy.max_gpus_per_user else "",
        f"at most {format_span(policy.max_time)} a job" if policy.max_time else "",
        f"GPU {','.join(policy.short_devices)} for jobs of up to {format_span(policy.short_time)}"
        if policy.short_devices
        else "",
        f"unequal shares for {plural(len(policy.shares), 'user')}" if policy.shares else "",
        f"use halves in {format_span(policy.half_life)}" if policy.half_life != Policy().half_life else "",
    ]
    return ", ".join(filter(None, rules))


def _gpu(snapshot: Snapshot, gpu: Gpu) -> tuple[str, ...]:
    if gpu.error or gpu.split:
        state = gpu.error or "split into MIG instances"
    elif holders := snapshot.holders(gpu):
        state = ", ".join(filter(None, (obstacle_words(holding(holders)), gpu.withheld)))
    elif gpu.withheld or gpu.drain is not None:
        state = gpu.withheld or ""
    elif snapshot.is_silent(gpu):
        state = "not locked, and not answering"
    elif is_used_outside(gpu, holders):
        state = "not locked, but in use"
    elif snapshot.is_faulty(gpu):
        state = "free, but faulty"
    else:
        state = f"free, kept for #{snapshot.kept[gpu.uuid]}" if gpu.uuid in snapshot.kept else "free"
    if gpu.drain is not None:
        state = f"{state}, " * bool(state) + f"drained: {gpu.drain}"
    state += f" ({EXCLUSIVE_PROCESS})" * (gpu.compute_mode == "exclusive")
    memory = f"{format_size(gpu.used_mib)} / {format_size(gpu.total_mib)}{' unified' * gpu.unified}"
    readings = reading(gpu.util, "%"), reading(gpu.temp_c, "°C"), reading(gpu.power_w, "W")
    return gpu.label, gpu.name.removeprefix("NVIDIA ") or "–", memory, *readings, state


def _holder(snapshot: Snapshot, job: Job) -> tuple[str, ...]:
    gpus, progress = snapshot.gpus_of(job), job.progress
    used = sum(gpu.used_by(job.id) for gpu in gpus)
    notes = [
        f"shares {format_size(job.need_mib)}" if job.shared else "",
        KINDS.get(job.kind, ""),
        "making way" if job.yielding else "preemptible" if job.preemptible else "",
        OLD_CLIENT if job.legacy else "",
        "lingering" if job.lingering else "",
        "stopped" if job.stalled else "",
        "" if progress.fraction is None else f"{int(100 * progress.fraction)}%",
        end_of(job, snapshot.at),
        progress.note,
        "" if progress.step is None else f"step {progress.step:,}",
        "loss NaN" if progress.verdict == "nan" else "" if progress.loss is None else f"loss {progress.loss:.4g}",
        f"{format_duration(job.since + job.time_limit - snapshot.at)} left of its limit" if job.time_limit else "",
    ]
    where = ",".join(gpu.label for gpu in gpus) or "?" if job.gpus else "all"
    described = _age(snapshot, job), cut(job.title, _TITLE_CELLS), " · ".join(filter(None, notes))
    return job.id, job.user, where, format_size(used or None), *described


def _queue(snapshot: Snapshot, columns: int | None, logins: frozenset[str]) -> list[str]:
    """Only a user's first stored jobs have rows, and the others are counted."""
    stored, more, rows = Counter[str](), Counter(snapshot.more_waiting), []
    for place, job in enumerate(snapshot.waiting, 1):
        stored[job.user] += job.stored
        if job.stored and stored[job.user] > _MOST_STORED_ROWS:
            more[job.user] += 1
        else:
            rows.append(_waiter(snapshot, place, job))
    counts = [f"… and {count:,} more of {user}'s: `gpulock jobs --all`" for user, count in more.items()]
    return _queue_table(rows, columns, logins) + counts


def _queue_table(rows: Sequence[tuple[str, ...]], columns: int | None, logins: frozenset[str]) -> list[str]:
    """Where the reasons don't fit beside the rest, each has a line of its own."""
    headings = "WAITING", "USER", "USED", "WANTS", "LENGTH", "FOR", "STARTS", "JOB", "WHY"
    whole = fitted_table(None, logins, headings, rows)
    if columns is None or all(width(line) <= columns for line in whole):
        return whole
    head, *lines = fitted_table(columns, logins, headings[:-1], [row[:-1] for row in rows])
    reasons = (f"  {with_short_logins(row[-1], logins, max(1, columns - 2))}" for row in rows)
    return [head, *(line for pair in zip(lines, reasons, strict=True) for line in pair)]


def _waiter(snapshot: Snapshot, place: int, job: Job) -> tuple[str, ...]:
    wants = plural(job.count, "GPU") if job.gpus else "the machine" if job.count else "no GPU"
    if job.shared:
        wants += f", shares {format_size(job.need_mib)}"
    why = " · ".join([reason_of(job), *["preemptible"] * job.preemptible, *[OLD_CLIENT] * job.legacy])
    why += f" · priority {job.priority}" * bool(job.priority)
    coming = f"+{gpu_time(job.coming_use)}" if job.coming_use >= 1 else ""
    asked = gpu_time(job.recent_use) + coming, wants, length_of(job)
    return (
        f"#{place} {job.id}",
        job.user,
        *asked,
        _age(snapshot, job),
        short_start(job, snapshot.at) or "?",
        cut(job.title, _TITLE_CELLS),
        why,
    )


def _booking(snapshot: Snapshot, booking: Booking) -> tuple[str, ...]:
    where = ",".join(gpu.label for gpu in snapshot.gpus if gpu.uuid in booking.gpus) or "?"
    when = clock(booking.at, snapshot.at), format_span(booking.time_limit)
    return booking.id, booking.user, where, *when, cut(booking.name, _TITLE_CELLS)


def _age(snapshot: Snapshot, job: Job) -> str:
    return format_duration(snapshot.at - job.since) if job.since else "–"
