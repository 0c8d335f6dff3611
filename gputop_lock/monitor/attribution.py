"""Which job each GPU process belongs to."""

import os
from collections.abc import Sequence
from functools import lru_cache
from operator import attrgetter

from gputop_lock.base import procfs
from gputop_lock.base.tuples import replaced
from gputop_lock.locks.tickets import Pid, Ticket
from gputop_lock.model import Gpu, GpuProcess

_what_decides = attrgetter("namespace", "roots", "earlier_pids", "job.id", "job.uid", "job.gpus", "job.need_mib")
_Processes = tuple[GpuProcess, ...]


class Attribution:
    """Traces a GPU's processes again when the claims have changed, or the driver's reader has listed them anew."""

    def __init__(self) -> None:
        self._claims: object = None
        self._roots: dict[Pid, list[Ticket]] = {}
        self._traced: dict[str, tuple[_Processes, _Processes]] = {}  # by label: as listed, and with their jobs

    def of(self, gpus: Sequence[Gpu], claims: Sequence[Ticket]) -> tuple[Gpu, ...]:
        if (deciding := list(map(_what_decides, claims))) != self._claims:
            self._claims, self._roots, self._traced = deciding, {}, {}
            for claim in claims:
                for root in claim.roots if claim.namespace == procfs.pid_namespace() else ():
                    self._roots.setdefault(root, []).append(claim)
        return tuple([self._of_one(gpu, claims) if gpu.processes and claims else gpu for gpu in gpus])

    def _of_one(self, gpu: Gpu, claims: Sequence[Ticket]) -> Gpu:
        known = self._traced.get(label := gpu.label)
        if known is None or known[0] is not gpu.processes:
            known = self._traced[label] = gpu.processes, _attributed(gpu, self._roots, claims).processes
        return replaced(gpu, processes=known[1])


def attribute(gpus: Sequence[Gpu], claims: Sequence[Ticket]) -> tuple[Gpu, ...]:
    return Attribution().of(gpus, claims)


def _attributed(gpu: Gpu, roots: dict[Pid, list[Ticket]], claims: Sequence[Ticket]) -> Gpu:
    gpu = gpu._replace(processes=tuple(_marked(process, gpu, roots, claims) for process in gpu.processes))
    if all(process.job for process in gpu.processes):
        return gpu
    return _by_declarations(
        gpu, [each for each in claims if each.job.shared and each.job.covers(gpu) and _hidden(each)]
    )


def _hidden(claim: Ticket) -> bool:
    """Whether its processes can't be traced from here, as under hidepid or in another container."""
    colleagues = claim.job.uid != os.geteuid() and bool(claim.roots)
    return claim.job.contained or (colleagues and not any(procfs.process(root.pid) for root in claim.roots))


def _by_declarations(gpu: Gpu, sharers: Sequence[Ticket]) -> Gpu:
    """Gives each untraced process, largest first, to the sharer that has most of its declaration left."""
    left = {claim.job.id: claim.job.need_mib - gpu.used_by(claim.job.id) for claim in sharers}
    owners = {}
    for process in sorted(gpu.processes, key=lambda process: -(process.used_mib or 0)):
        candidates = [
            claim.job.id
            for claim in sharers
            if left[claim.job.id] > 0 and process.pid not in claim.earlier_pids and process.uid in (None, claim.job.uid)
        ]
        if candidates and process.compute and not process.job:
            owners[process.pid] = owner = max(candidates, key=left.__getitem__)
            left[owner] -= process.used_mib or 0
    return gpu._replace(processes=tuple(each._replace(job=owners.get(each.pid, each.job)) for each in gpu.processes))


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
    """Work that is no descendant of the job: a notebook under a reservation, a guest's, Docker's or Ollama's."""
    if claim.job.kind == "reserve" and process.uid == claim.job.uid:
        return True
    if process.uid == claim.job.uid and process.started and claim.job.id in _hosts(process.pid, process.started):
        return True
    alone = bool(claim.job.gpus) and not claim.job.shared and claim.job.kind != "flock"
    faceless = process.uid is None or procfs.is_service(process.uid)
    return alone and faceless and process.compute and process.pid not in claim.earlier_pids


_shared = lru_cache(maxsize=128)(Pid)  # most lineages end in the same few processes


@lru_cache(maxsize=1024)
def _lineage(pid: int, _started: int) -> tuple[Pid, ...]:
    return tuple(_shared(each.pid, each.started) for each in procfs.lineage(pid))


@lru_cache(maxsize=256)
def _hosts(pid: int, _started: int) -> list[str]:
    """The jobs that `run --in` has named, if it has started this process."""
    names = (each.name for each in procfs.lineage(pid))
    return [name.removeprefix(procfs.GUEST_PREFIX) for name in names if name.startswith(procfs.GUEST_PREFIX)]


@lru_cache(maxsize=1024)
def _owner(process: Pid) -> int | None:
    return procfs.owner(process.pid)
