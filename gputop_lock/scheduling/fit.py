"""Whether one job fits on one GPU as things stand. Pure."""

from collections.abc import Sequence
from functools import lru_cache

from gputop_lock.base.procfs import is_service
from gputop_lock.model import Gpu, GpuProcess, Job, Obstacle

WORKING_PERCENT = 5


def commitment(gpu: Gpu, holders: Sequence[Job]) -> int:
    """MiB that the GPU's jobs have declared or taken, whichever is more for each, plus what no job owns."""
    if gpu.processes_failed or any(process.used_mib is None for process in gpu.processes):
        return max(sum(job.need_mib for job in holders), gpu.used_mib or 0)
    taken = [gpu.used_by(job.id) for job in holders]
    unowned = max(0, (gpu.used_mib or 0) - sum(taken))
    # What a job in another container has declared is not listed when it uses it, and must not count twice.
    unseen = sum(max(0, job.need_mib - mib) for job, mib in zip(holders, taken, strict=True) if job.contained)
    declared = sum(max(job.need_mib, mib) for job, mib in zip(holders, taken, strict=True))
    return unowned + declared - min(unseen, gpu.unlisted_mib)


def is_worked_unlisted(gpu: Gpu, busy_mib: int) -> bool:
    """Whether processes that the driver does not list are at work on it. An unknown load may be any."""
    return gpu.unlisted_mib > busy_mib and (gpu.util is None or gpu.util >= WORKING_PERCENT)


def outside_use(gpu: Gpu, holders: Sequence[Job], busy_mib: int) -> int:
    """For ranking: 0 for none that matters, 1 for unlisted memory that lies idle, 2 for a process outside the lock."""
    if not (gpu.processes or gpu.used_mib):
        return 0
    unexplained = gpu.unlisted_mib - sum(job.need_mib for job in holders if job.contained or gpu.processes_failed)
    if outsiders(gpu, holders, busy_mib) or (unexplained > busy_mib and is_worked_unlisted(gpu, busy_mib)):
        return 2
    return int(unexplained > busy_mib)


def outsiders(gpu: Gpu, holders: Sequence[Job], busy_mib: int) -> list[GpuProcess]:
    """The processes that compute here outside the GPU's jobs, if together they use enough memory to matter."""
    if not gpu.processes:
        return []
    ids = {job.id for job in holders}
    found = [process for process in gpu.processes if process.compute and process.job not in ids]
    if any(process.used_mib is None for process in found):
        used = (gpu.used_mib or 0) - sum(job.need_mib for job in holders)
    else:
        used = sum(process.used_mib or 0 for process in found)
    return found if used > busy_mib else []


def obstacle(job: Job, gpu: Gpu, holders: Sequence[Job], busy_mib: int) -> Obstacle | None:
    """What keeps the job off the GPU, if anything does."""
    if gpu.withheld:
        return Obstacle("withheld", detail=gpu.withheld)
    if holders and not (job.shared and all(holder.shared for holder in holders)):
        return holding(holders)
    if gpu.compute_mode == "exclusive" and (holders or _has_a_context(job, gpu, busy_mib)):
        return holding(holders)._replace(kind="one_process")
    if not job.shared and not job.ignore_busy and (gpu.processes or gpu.used_mib):
        if taker := _taker(job, gpu, busy_mib):
            return Obstacle("outside", users=(taker.user,) if taker.user else (), pid=taker.pid)
        if is_worked_unlisted(gpu, busy_mib):
            return Obstacle("unlisted")
    if holders and gpu.total_mib is None:
        return holding(holders)._replace(kind="unknown_size")
    if holders and gpu.total_mib is not None:
        cap = min(each.cap_percent for each in (job, *holders))
        room = gpu.total_mib * cap // 100 - commitment(gpu, holders)
        if job.need_mib > room:
            return Obstacle("cap", number=cap, have_mib=max(0, room), need_mib=job.need_mib)
    if gpu.free_mib is not None and job.need_mib > gpu.free_mib:
        return Obstacle("memory", have_mib=gpu.free_mib, need_mib=job.need_mib)
    return None


def holding(holders: Sequence[Job]) -> Obstacle:
    """How, and by whom, these jobs hold a GPU."""
    return _holding(*[(holder.user, holder.kind, holder.shared) for holder in holders])


@lru_cache(maxsize=256)
def _holding(*holders: tuple[str, str, bool]) -> Obstacle:
    users = tuple(dict.fromkeys(user for user, _, _ in holders))
    if all(kind == "flock" for _, kind, _ in holders):
        return Obstacle("flock", users=users)
    if all(kind == "reserve" and not shared for _, kind, shared in holders):
        return Obstacle("reserved", users=users)
    return Obstacle("shared" if all(shared for _, _, shared in holders) else "held", users=users)


def _has_a_context(job: Job, gpu: Gpu, busy_mib: int) -> bool:
    """Whether a process other than the job's own has it open. An MPS server lends its context to all of its clients."""
    others = (
        each
        for each in gpu.processes
        if each.compute and each.pid != job.pid and not (job.kind == "reserve" and each.uid == job.uid)
    )
    return is_worked_unlisted(gpu, busy_mib) or any("nvidia-cuda-mps" not in (each.cmd or "") for each in others)


def _taker(job: Job, gpu: Gpu, busy_mib: int) -> GpuProcess | None:
    """My idle notebook, or a service's idle model, costs only its memory. Anything else takes the GPU."""
    working = (gpu.util or 0) >= WORKING_PERCENT
    for process in sorted(outsiders(gpu, (), busy_mib), key=lambda process: -(process.used_mib or 0)):
        if working or process.uid is None or (process.uid != job.uid and not is_service(process.uid)):
            return process
    return None
