"""Which job each GPU process belongs to."""

from collections.abc import Sequence
from functools import lru_cache

from gputop_lock import procfs
from gputop_lock.locks.tickets import Pid, Ticket
from gputop_lock.model import Gpu, GpuProcess


def attribute(gpus: Sequence[Gpu], claims: Sequence[Ticket]) -> tuple[Gpu, ...]:
    roots: dict[Pid, list[Ticket]] = {}
    for claim in claims:
        if claim.namespace == procfs.pid_namespace():
            for root in claim.roots:
                roots.setdefault(root, []).append(claim)
    return tuple(
        gpu._replace(processes=tuple(_marked(process, gpu, roots, claims) for process in gpu.processes))
        if gpu.processes and claims
        else gpu
        for gpu in gpus
    )


def _marked(process: GpuProcess, gpu: Gpu, roots: dict[Pid, list[Ticket]], claims: Sequence[Ticket]) -> GpuProcess:
    started = process.started or procfs.start_of(process.pid)
    kin = [
        claim
        for ancestor in (_lineage(process.pid, started) if started else ())
        for claim in roots.get(ancestor, ())
        if claim.job.uid in (0, _owner(ancestor))  # a ticket can't lay claim to a colleague's processes
    ]
    here = [claim for claim in kin if claim.job.covers(gpu)]
    if process.uid is None and here:  # in a container, the job's own GPU vouches for the pid
        job = here[0].job
        return process._replace(
            job=job.id, uid=job.uid, user=job.user, cmd=procfs.command(process.pid), started=started
        )
    if process.uid is not None and kin:
        return process._replace(job=(here or kin)[0].job.id)
    owner = next((claim for claim in claims if claim.job.covers(gpu) and _works_for(process, claim)), None)
    return process._replace(job=owner.job.id) if owner else process


def _works_for(process: GpuProcess, claim: Ticket) -> bool:
    """Work that is no descendant of the job: a notebook under a reservation, Docker's, or a model server's."""
    if claim.job.kind == "reserve" and process.uid == claim.job.uid:
        return True
    alone = bool(claim.job.gpus) and not claim.job.shared and claim.job.kind != "flock"
    faceless = process.uid is None or procfs.is_service(process.uid)
    return alone and faceless and process.compute and process.pid not in claim.earlier_pids


_shared = lru_cache(maxsize=128)(Pid)  # most lineages end in the same few processes


@lru_cache(maxsize=1024)
def _lineage(pid: int, _started: int) -> tuple[Pid, ...]:
    return tuple(_shared(each.pid, each.started) for each in procfs.lineage(pid))


@lru_cache(maxsize=1024)
def _owner(process: Pid) -> int | None:
    return procfs.owner(process.pid)
