"""Stops a job so that it can save its work: the working program gets TERM, once, and its helpers outlive it.

Each round looks through shells and gpulock's own processes for the programs that they run. Of those, the ones on the
GPU are the work; failing that, all that don't merely read another's output. What a program has started is its own
business until it has gone. A shell dies at once, so that its next line never runs, and one that traps TERM is stopped
until its programs have gone, or it might pass the signal on a second time.
"""

import os
import signal
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from gputop_lock.base import procfs
from gputop_lock.base.procfs import Process
from gputop_lock.jobs.process_tree import KEEPER_NAME, send

_SHELLS = {"sh", "bash", "dash", "zsh", "ksh", "ksh93", "mksh", "ash", "fish", "csh", "tcsh"}
_FLUSH_SECONDS = 1.0  # for `tee` to end by itself
_SUPERVISOR_SECONDS = 2.0  # for gpulock's own processes to record the end


class Member(NamedTuple):
    process: Process
    is_shell: bool = False
    traps: bool = False  # TERM
    ignores: bool = False
    reads_another: bool = False  # its stdin is a pipe from another of the job's processes
    is_fed: bool = False  # and that one lives


class Round(NamedTuple):
    pause: list[Process]
    terminate: list[Process]  # shells first
    readers: list[Process]  # whose input has ended, if there is nothing else to wait for


def plan_round(
    members: Sequence[Member], on_gpu: Collection[int], told: Collection[int], paused: Collection[int]
) -> Round:
    """Decides which processes get which signal now. Pure."""
    children: dict[int, list[Member]] = {}
    for member in members:
        children.setdefault(member.process.parent, []).append(member)
    supervisors = supervisors_among([member.process for member in members])

    def tree(member: Member) -> Iterator[int]:
        yield member.process.pid
        for child in children.get(member.process.pid, ()):
            yield from tree(child)

    pids = {member.process.pid for member in members}
    unvisited, shells, programs = [each for each in members if each.process.parent not in pids], [], []
    while unvisited:
        member = unvisited.pop()
        pid = member.process.pid
        # What a shell starts once it has had its TERM is its way of cleaning up.
        is_open_shell = member.is_shell and not member.reads_another and not (member.traps and pid in told)
        if is_open_shell or pid in supervisors:
            unvisited += children.get(pid, ())
            shells += [member] * is_open_shell
        else:
            programs.append(member)
    work = [each for each in programs if not set(tree(each)).isdisjoint(on_gpu)]
    work = work or [each for each in programs if not each.reads_another]
    awaited = {each.process.pid for each in work if not each.ignores}
    ready = [
        each for each in shells if not each.traps or (each.process.pid in paused and awaited.isdisjoint(tree(each)))
    ]
    return Round(
        [each.process for each in shells if each.traps and each.process.pid not in paused],
        [each.process for each in (*ready, *work) if each.process.pid not in told],
        [] if awaited else [each.process for each in programs if each.process.pid not in told and not each.is_fed],
    )


def supervisors_among(processes: Sequence[Process]) -> set[int]:
    """The keepers of nested jobs, and their fronts."""
    return {pid for each in processes if each.name == KEEPER_NAME for pid in (each.pid, each.parent)}


class Termination:
    def __init__(self, grace: float) -> None:
        self.kill_at = time.monotonic() + grace
        self._known: dict[int, Process] = {}
        self._told: set[int] = set()
        self._paused: set[int] = set()
        self._pipes: set[tuple[str, int]] = set()  # and who has written to each
        self._awaited_at = time.monotonic()

    def advance(self, found: Sequence[Process], on_gpu: Collection[int] = ()) -> bool:
        """Sends the signals that are due, and is to be called until it returns False: then none is left.

        A process stays a member when it is no longer `found`, as after its parent's death.
        """
        first = not self._known
        members = {each.pid: each for each in found}
        for pid, known in self._known.items():
            if pid not in members and (now := procfs.process(pid)) and now.started == known.started:
                members |= {each.pid: each for each in (now, *procfs.descendants(pid))}
        self._known, processes = members, list(members.values())
        if (overdue := time.monotonic() - self.kill_at) >= 0:
            spared = supervisors_among(processes) if overdue < _SUPERVISOR_SECONDS else set()
            send([each for each in processes if each.pid not in spared], signal.SIGKILL)
            return bool(processes)
        if first:
            send([each for each in processes if each.stopped], signal.SIGCONT)
        due = plan_round(self._inspect(processes), on_gpu, self._told, self._paused)
        if not due.readers:
            self._awaited_at = time.monotonic()
        late = due.readers if time.monotonic() > self._awaited_at + _FLUSH_SECONDS else []
        terminate = list(dict.fromkeys([*due.terminate, *late]))
        send(due.pause, signal.SIGSTOP)
        send(terminate, signal.SIGTERM)
        self._paused.update(each.pid for each in due.pause)
        self._told.update(each.pid for each in terminate)
        return bool(processes)

    def run(self, find: Callable[[], Sequence[Process]], patience: float) -> bool:
        """Advances until none is left. False if some are, `patience` seconds after the grace."""
        while self.advance(find()):
            if time.monotonic() > self.kill_at + patience:
                return False
            time.sleep(0.05)
        return True

    def _inspect(self, processes: Sequence[Process]) -> list[Member]:
        for pid in (each.pid for each in processes):
            self._pipes |= {(end, pid) for fd in (1, 2) if (end := procfs.link(f"{pid}/fd/{fd}")).startswith("pipe:")}
        return [self._member(each) for each in processes]

    def _member(self, process: Process) -> Member:
        pid = process.pid
        program = os.path.basename(procfs.link(f"{pid}/exe")).removesuffix(" (deleted)") or process.name
        traps, ignores = (
            bool(int(procfs.status_field(pid, name) or "0", 16) >> (signal.SIGTERM - 1) & 1)
            for name in ("SigCgt", "SigIgn")
        )
        stdin = procfs.link(f"{pid}/fd/0")
        writers = {writer for end, writer in self._pipes if end == stdin and writer != pid}
        return Member(
            process,
            program in _SHELLS or process.name in _SHELLS,
            traps,
            ignores,
            bool(writers),
            not writers.isdisjoint(self._known),
        )
