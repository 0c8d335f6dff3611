"""Holders and waiters that use the lock files without a ticket of ours: plain flock, and the plugin."""

import os
from collections.abc import Sequence

from gputop_lock.base import procfs
from gputop_lock.base.fields import Fields
from gputop_lock.base.folders import MACHINE_LOCK
from gputop_lock.locks.board import Board, plugin_ticket
from gputop_lock.locks.kernel import KernelLock, kernel_locks, lock_table
from gputop_lock.locks.lock_files import gpu_lock_name
from gputop_lock.locks.tickets import MAX_READ_BYTES, Pid, Ticket
from gputop_lock.model import Job


class Unticketed:
    """Finds who uses the GPUs without a ticket of ours. Most often nobody does, and only a new lock can change that."""

    def __init__(self, board: Board) -> None:
        self._board = board
        self._nobody_with: object = None

    def find(
        self, uuids: Sequence[str], claims: Sequence[Ticket], waiting: Sequence[Ticket]
    ) -> tuple[list[Ticket], list[Ticket]]:
        """Finds the holders, then the waiters. Jobs that have lost their claims are the first holders."""
        table, board = lock_table(), self._board
        grounds = table, uuids, [claim.file for claim in claims], [waiter.file for waiter in waiting]
        if table and grounds == self._nobody_with:
            return [], board.plugin_waiters()
        lost = board.unclaimed(claims, uuids)
        holders, waiters = plain_users(board, uuids, [*claims, *lost], waiting, table)
        self._nobody_with = None if lost or holders or waiters else grounds
        return lost + holders, waiters


def plain_users(
    board: Board, uuids: Sequence[str], claims: Sequence[Ticket], waiting: Sequence[Ticket], table: bytes | None = None
) -> tuple[list[Ticket], list[Ticket]]:
    """Finds the holders, then the waiters, that use plain flock or the plugin."""
    files: dict[str, tuple[str, ...]] = {MACHINE_LOCK: ()}
    claimed = {uuid for claim in claims for uuid in claim.job.gpus}
    files |= {gpu_lock_name(uuid): (uuid,) for uuid in uuids if uuid not in claimed}
    locks = [lock for lock in kernel_locks(board.folders.state, files, table) if lock.exclusive or files[lock.file]]
    held = _unexplained([lock for lock in locks if not lock.waiting], files, claims)
    if held:  # a job may have started since the claims were listed
        held = _unexplained(held, files, board.claims())
    by_pid: dict[int, tuple[str, ...]] = {}
    for lock in held:
        by_pid[lock.pid] = (*by_pid.get(lock.pid, ()), *files[lock.file])
    holders = [(None if gpus else _plugin_owner(board)) or _ticket(pid, gpus) for pid, gpus in by_pid.items()]

    waiters = board.plugin_waiters()
    ticketed = {ticket.job.pid for ticket in (*waiting, *waiters)}
    for pid in {lock.pid for lock in locks if lock.waiting and lock.file == MACHINE_LOCK}:
        if ticketed.isdisjoint(process.pid for process in procfs.lineage(pid)):
            waiters.append(_ticket(pid, ()))
    return holders, waiters


def writers_to_yield_to(board: Board, claims: Sequence[Ticket]) -> set[int]:
    """Plain flocks that wait for the machine. Overlapping jobs would starve them, since they hold `lock` shared."""
    locks = kernel_locks(board.folders.state, [MACHINE_LOCK], lock_table(may_be_early=True))
    pids = {lock.pid for lock in locks if lock.waiting and lock.exclusive and lock.pid != os.getpid()}
    if not pids:
        return pids
    # One that a running job has started waits for that very job, and would hold everyone up for as long.
    roots = {root for claim in claims for root in board.with_live(claim).roots}
    return {pid for pid in pids if roots.isdisjoint(Pid(each.pid, each.started) for each in procfs.lineage(pid))}


def _unexplained(
    held: list[KernelLock], files: dict[str, tuple[str, ...]], claims: Sequence[Ticket]
) -> list[KernelLock]:
    claimed = {uuid for claim in claims for uuid in claim.job.gpus}
    one_slot = any(not claim.job.gpus and claim.job.kind != "plugin" for claim in claims)
    return [lock for lock in held if (claimed.isdisjoint(files[lock.file]) if files[lock.file] else not one_slot)]


def _plugin_owner(board: Board) -> Ticket | None:
    read = board.folders.state.read("owner.json", MAX_READ_BYTES)
    return plugin_ticket(Fields.parse(read[0]), "owner.json", read[1], shared=False) if read else None


def _ticket(pid: int, gpus: tuple[str, ...]) -> Ticket:
    job = Job(f"pid{pid}", pid=pid, cmd="flock", kind="flock", gpus=gpus, count=len(gpus) or 1)
    process = procfs.process(pid)
    if process is None:  # as after `exec 9<lock; flock 9`: the kernel remembers who locked, not who holds
        return Ticket(job._replace(cmd="flock (the process that took the lock has ended)"))
    uid, since = procfs.owner(pid), round(procfs.start_time(process.started))
    job = job._replace(uid=uid, user=procfs.user_name(uid), cmd=procfs.command(pid), since=since)
    job = job._replace(uptime=procfs.start_uptime(process.started))
    return Ticket(job, namespace=procfs.pid_namespace(), roots=(Pid(pid, process.started),))
