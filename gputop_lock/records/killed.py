"""The records of jobs whose every process was killed, made from the claims that they left."""

import os

from gputop_lock.locks.board import Board
from gputop_lock.locks.tickets import Ticket
from gputop_lock.model import Event
from gputop_lock.records import ledger
from gputop_lock.records.inventory import read_inventory

ALL_KILLED = "all of its processes were killed"


def killed_jobs(board: Board) -> list[Event]:
    """Everyone's that the board has found, and that their owners have yet to record."""
    return [event for claim, found in board.dead_claims() if (event := _event(board, claim, found))]


def record_killed_jobs(board: Board) -> None:
    """Moves the caller's own into the ledger."""
    for claim, found in board.dead_claims():
        if found.st_uid == os.geteuid():
            event = _event(board, claim, found)
            if board.remove_dead(claim, found) and event:
                ledger.record(board.folders, event)


def _event(board: Board, claim: Ticket, found: os.stat_result) -> Event | None:
    """None for a job without a live file: it never began, or has written its own record."""
    if (live := board.folders.jobs.stat(f"{claim.job.id}.live")) is None:
        return None
    job, inventory = board.with_live(claim).job, read_inventory(board.folders)
    labels = {gpu.uuid: gpu.label for gpu in inventory.gpus} if inventory else {}
    last_sign = min(max(found.st_mtime, live.st_mtime, job.since), 2**33)
    return ledger.event_for(job, "failed", ALL_KILLED)._replace(
        at=last_sign,
        gpus=tuple(labels.get(uuid, f"?{at}") for at, uuid in enumerate(job.gpus)),
        seconds=last_sign - job.since,
        waited=job.waited,
        need_mib=job.need_mib or None,
        peak_mib=job.peak_mib,
        mean_util=job.mean_util,
        idle_seconds=job.idle_seconds,
        step=job.progress.step,
        loss=job.progress.loss,
    )
