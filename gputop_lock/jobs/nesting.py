"""Which of the caller's jobs or reservations a job runs inside, since in the queue it could only wait for them."""

import os
from collections.abc import Iterable, Mapping, Sequence

from gputop_lock.base import procfs
from gputop_lock.locks.board import Board
from gputop_lock.locks.tickets import Pid, Ticket
from gputop_lock.model import Job
from gputop_lock.scheduling.request import ResolvedRequest


def enclosing_job(
    board: Board, environment: Mapping[str, str], uuids: Sequence[str], own_claims: Sequence[Ticket]
) -> Ticket | None:
    """The job that has started this process."""
    named = board.claim(environment.get("GPULOCK_JOB", ""), uuids)
    if named and (named.job.uid is None or os.geteuid() in (named.job.uid, 0)):
        return named
    mine = [claim for claim in own_claims if claim.job.kind == "run" and not claim.job.contained]
    ancestors = set()  # the variable does not survive `env -i`
    for each in procfs.lineage(os.getppid()) if mine else ():
        ancestors.add(Pid(each.pid, each.started))
        if each.name in procfs.APART:
            break
    return next((claim for claim in mine if ancestors & set(board.with_live(claim).roots)), None)


def open_reservations(board: Board, claims: Iterable[Ticket]) -> list[Ticket]:
    """Those that are not over. One that has adopted a process is open only to what that process starts.

    To any other job it is like a running job, which may need all of its GPUs' memory.
    """
    own = [claim for claim in claims if claim.job.kind == "reserve" and claim.job.uid == os.geteuid()]
    own = [claim for claim in own if not claim.job.legacy]  # 0.1.0 would end it under the job
    kin = {Pid(each.pid, each.started) for each in procfs.lineage(os.getpid())} if own else set()
    return [claim for claim in own if kin.issuperset(claim.roots) and not board.with_live(claim).job.lingering]


def able_to_host(reservations: list[Ticket], asked: ResolvedRequest) -> list[Ticket]:
    """Those that have room for the request, if it is confined to them."""
    is_confined = {uuid for claim in reservations for uuid in claim.job.gpus}.issuperset(asked.pool)
    return [claim for claim in reservations if is_confined and _has_room(claim.job, asked)]


def _has_room(reservation: Job, asked: ResolvedRequest) -> bool:
    if reservation.shared and asked.need_mib > reservation.need_mib:
        return False
    return len(set(asked.pool).intersection(reservation.gpus)) >= asked.wanted if asked.pool else not reservation.gpus
