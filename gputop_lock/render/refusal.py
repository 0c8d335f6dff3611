"""What a job that can't start is told: why, who holds what since when, and what to do."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from gputop_lock.base.text import cut, plural
from gputop_lock.base.units import format_duration, format_size, format_span
from gputop_lock.model import Gpu, Job, Reason, Snapshot
from gputop_lock.render.when import end_of, start_words
from gputop_lock.render.wording import why_passed_over
from gputop_lock.scheduling.forecast import Start

_MOST_ROWS = 8
_MUCH_PERCENT = 10


def refusal(snapshot: Snapshot, reason: str, waited: float | None, advice: str, start: Start | None = None) -> str:
    lines = [f"gave up after {format_span(waited)}: {reason}" if waited else f"busy: {reason}"]
    if start and start.at > snapshot.at + 1:
        lines.append(f"  queued now, it would start {start_words(start.at, start.basis, snapshot.at)}")
    lines += [f"  {_holder(snapshot, job)}" for job in snapshot.running[:_MOST_ROWS]]
    if len(snapshot.running) > _MOST_ROWS:
        lines.append(f"  and {plural(len(snapshot.running) - _MOST_ROWS, 'more holder')}")
    for place, job in enumerate(snapshot.waiting[:3], 1):
        aside = f" ({why})" if (why := why_passed_over(job)) else ""
        lines.append(
            f"  #{place} {job.user} has waited {format_duration(snapshot.at - job.since)}: {_title(job)}{aside}"
        )
    if len(snapshot.waiting) > 3:
        lines.append(f"  and {plural(snapshot.queue_length - 3, 'more waiter')}")
    if free := [f"GPU {gpu.label} {format_size(gpu.free_mib)}" for gpu in snapshot.gpus if gpu.free_mib is not None]:
        lines.append(f"  free memory: {', '.join(free)}")
    return "\n".join([*lines, *own_reservations(snapshot.running, snapshot.viewer_uid), advice])


def advice_for(reason: Reason, shares: bool, has_limit: bool, can_detach: bool) -> str:
    advice = f"Leave out --wait to queue for it{', or add --detach to queue in the background' * can_detach}."
    kinds = {obstacle.kind for obstacle in reason}
    outside = kinds & {"outside", "unlisted"}
    if "user_limit" in kinds:
        return f"{advice} A --preemptible job may go over the limit."
    if kinds & {"behind", "share", "kept"}:
        may_borrow = not has_limit and not outside
        return f"{advice} With a short --time it may borrow a GPU that is kept for a waiter." if may_borrow else advice
    if outside:
        return f"{advice} --ignore-busy takes the GPU all the same."
    if "shared" in kinds and not shares:
        return f"{advice} With --share and --mem it may fit beside them."
    return f"{advice} A smaller --mem may fit now." if kinds & {"cap", "memory", "nested"} else advice


def own_reservations(jobs: Iterable[Job], uid: int) -> list[str]:
    """`gpulock run` uses one only when it can go nowhere else."""
    return [
        f"{job.id} is your own reservation: to run in it, name only its GPUs, with --devices or"
        f" CUDA_VISIBLE_DEVICES (under --pid, only that process can); or end it with `gpulock cancel {job.id}`"
        for job in jobs
        if job.kind == "reserve" and job.uid == uid and not job.lingering
    ]


def memory_in_use(gpus: Iterable[Gpu], claims: Sequence[Job]) -> Iterator[str]:
    """For each granted GPU that is far from empty: how much is free, and whose the rest is."""
    users = {job.id: f"{job.user}'s job {job.id}" for job in claims}
    for gpu in gpus:
        if gpu.total_mib and gpu.free_mib is not None and 100 * (gpu.used_mib or 0) >= _MUCH_PERCENT * gpu.total_mib:
            sizes = Counter({"processes that the driver does not list": gpu.unlisted_mib})
            for process in gpu.processes:
                whose = users.get(process.job or "") or f"{process.user or 'an unknown user'} (pid {process.pid})"
                sizes[whose] += process.used_mib or 0
            rest = [f"{format_size(mib)} by {whose}" for whose, mib in sizes.most_common(3) if mib]
            free = f"GPU {gpu.label} has {format_size(gpu.free_mib)} free of {format_size(gpu.total_mib)}"
            yield f"{free}; in use: {', '.join(rest) or format_size(gpu.used_mib)}"


def _holder(snapshot: Snapshot, job: Job) -> str:
    labels = ",".join(gpu.label for gpu in snapshot.gpus_of(job))
    what = f"GPU {labels}" if job.gpus and labels else "the machine"
    held = f"{job.user} {'shares' if job.shared else 'holds'} {what}"
    if job.since:
        held += (
            f" since {time.strftime('%H:%M', time.localtime(job.since))} ({format_duration(snapshot.at - job.since)})"
        )
    if job.time_limit:
        held += f", for at most {format_duration(job.since + job.time_limit - snapshot.at)} more"
    if end := end_of(job, snapshot.at):
        held += f", {end}"
    return f"{held}: {_title(job)}"


def _title(job: Job) -> str:
    return f"{cut(job.title, 60)} [{job.id}]"
