"""What `run --dry-run` answers: when and where a job would start, and who is in its way."""

from gputop_lock.base.text import cut, index_ranges, plural
from gputop_lock.model import Job, Snapshot
from gputop_lock.render.reasons import in_words
from gputop_lock.render.when import clock, end_of, short_start, start_words
from gputop_lock.render.wording import why_passed_over
from gputop_lock.scheduling.admission import Admission
from gputop_lock.scheduling.forecast import Start

_MOST_ROWS = 12


def dry_run_text(job: Job, verdict: Admission, start: Start | None, snapshot: Snapshot) -> str:
    if verdict.gpus is not None:
        return f"would start now{_where(verdict.gpus, snapshot)}"
    if verdict.preempts:
        head, ids = "would start once preemptible jobs have made way", verdict.preempts
    elif start:
        head = f"would start {start_words(start.at, start.basis, snapshot.at)}{_where(start.gpus, snapshot, ', ')}"
        ids = start.after
    else:
        head = "would wait, and no start time is known"
        rivals = (*snapshot.running, *(each for each in snapshot.waiting if not why_passed_over(each)))
        ids = tuple(each.id for each in rivals if not (job.gpus and each.gpus) or set(each.gpus) & set(job.gpus))
    rows = [_row(each, snapshot, True) for each in snapshot.running if each.id in ids]
    rows += [_row(each, snapshot, False) for each in snapshot.waiting if each.id in ids]
    rows += [
        f"  {each.id} {each.name or 'booking'} ({each.user}) is booked{_where(each.gpus, snapshot)}"
        f" from {clock(each.at, snapshot.at)} to {clock(each.until, snapshot.at)}"
        for each in snapshot.bookings
        if start and each.at < start.at and each.uid != job.uid and not set(each.gpus).isdisjoint(start.gpus)
    ]
    more = [f"  and {plural(len(rows) - _MOST_ROWS, 'more job')}"] * (len(rows) > _MOST_ROWS)
    now = [] if verdict.preempts else [f"now: {in_words(verdict.reason)}"]  # nobody makes way for a dry run
    return "\n".join([head, *now, *["in the way:"] * bool(rows), *rows[:_MOST_ROWS], *more])


def _where(uuids: tuple[str, ...], snapshot: Snapshot, before: str = " ") -> str:
    labels = [gpu.label for gpu in snapshot.gpus if gpu.uuid in uuids]
    return f"{before}on GPU {index_ranges(labels)}" if labels else ""


def _row(job: Job, snapshot: Snapshot, runs: bool) -> str:
    if runs:
        limit = job.time_limit and f"its limit is {clock(job.since + job.time_limit, snapshot.at)}"
        state = f"runs{_where(job.gpus, snapshot)}; {end_of(job, snapshot.at) or limit or 'its end is not known'}"
    else:
        state = "waits" + (f"; starts {start}" if (start := short_start(job, snapshot.at)) else "")
    return f"  {job.id} {cut(job.title, 40)} ({job.user}) {state}"
