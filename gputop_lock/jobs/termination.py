"""Stops a job so that it can save its work: the working program gets its signal, once, and its helpers outlive it.

Each round looks through shells and gpulock's own processes for the programs that they run. Of those, the ones on the
GPU are the work; failing that, all that don't merely read another's output. What a program has started is its own
business until it has gone. A shell dies at once, so that its next line never runs, and one with a trap is stopped
until its programs have gone, or it might pass the signal on a second time.

A signal other than TERM goes to the work, and to a shell that traps it. All the rest still get TERM.
"""

import os
import signal
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from gputop_lock.base import procfs
from gputop_lock.base.procfs import Process
from gputop_lock.jobs.pauses import Pauses
from gputop_lock.jobs.process_tree import KEEPER_NAME, send

_SHELLS = {"sh", "bash", "dash", "zsh", "ksh", "ksh93", "mksh", "ash", "fish", "csh", "tcsh"}
_FLUSH_SECONDS = 1.0  # for `tee` to end by itself
_SUPERVISOR_SECONDS = 2.0  # for gpulock's own processes to record the end


class Member(NamedTuple):
    process: Process
    is_shell: bool = False
    traps: bool = False  # its `signal`
    ignores: bool = False
    reads_another: bool = False  # its stdin is a pipe from another of the job's processes
    is_fed: bool = False  # and that one lives
    signal: int = signal.SIGTERM  # what it is to be told by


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
    # A shell's fork can be paused just as that shell is told, and no later round would reach it.
    hidden = {pid for each in programs for pid in tree(each) if pid != each.process.pid and pid in paused}
    ready += [each for each in members if each.process.pid in hidden]
    return Round(
        [each.process for each in shells if each.traps and each.process.pid not in paused],
        [each.process for each in (*ready, *work) if each.process.pid not in told],
        [] if awaited else [each.process for each in programs if each.process.pid not in told and not each.is_fed],
    )


def supervisors_among(processes: Sequence[Process]) -> set[int]:
    """The keepers of nested jobs, and their fronts."""
    return {pid for each in processes if each.name == KEEPER_NAME for pid in (each.pid, each.parent)}


class Termination:
    def __init__(self, grace: float, stop_signal: int = signal.SIGTERM, only_uid: int | None = None) -> None:
        """With `only_uid`, the processes of other users are left alone."""
        self.kill_at, self._signal, self._only_uid = time.monotonic() + grace, stop_signal, only_uid
        self._savers: set[int] = set()  # programs with a handler for that signal
        self._helpers: set[int] = set()  # what they have started, once they are told
        self._known: dict[int, Process] = {}
        self.told: set[int] = set()
        self._pauses = Pauses()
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
        if self._only_uid is not None:
            members = {pid: each for pid, each in members.items() if procfs.owner(pid) == self._only_uid}
        self._known, processes = members, list(members.values())
        self._pauses.end_all_but(members.keys() - self.told)
        if (overdue := time.monotonic() - self.kill_at) >= 0:
            spared = supervisors_among(processes) if overdue < _SUPERVISOR_SECONDS else set()
            send([each for each in processes if each.pid not in spared], signal.SIGKILL)
            self.told.update(members)
            return bool(processes)
        if first:
            send([each for each in processes if each.stopped], signal.SIGCONT)
        inspected = self._inspect(processes)
        due = plan_round(inspected, on_gpu, self.told, self._pauses.pids)
        if not due.readers:
            self._awaited_at = time.monotonic()
        late = due.readers if time.monotonic() > self._awaited_at + _FLUSH_SECONDS else []
        terminate = list(dict.fromkeys([*due.terminate, *late]))
        self._pauses.pause(due.pause)
        signals = {each.process: each.signal for each in inspected}
        for process in terminate:
            send([process], signals[process], wake=True)
        self.told.update(each.pid for each in terminate)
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
        if self._signal != signal.SIGTERM:
            self._note_savers(processes)
        return [self._member(each) for each in processes]

    def _note_savers(self, processes: Sequence[Process]) -> None:
        """A forked helper has its parent's handler, and would save a second time where it should end."""
        self._savers |= {each.pid for each in processes if not _is_shell(each) and _has("SigCgt", each, self._signal)}
        if self._signal != signal.SIGINT:  # which every Python catches, a mere launcher too
            parents = self._savers & self.told | self._helpers
            self._helpers |= {each.pid for each in processes if each.parent in parents}

    def _signal_for(self, process: Process, is_shell: bool, reads_another: bool) -> int:
        if not is_shell:
            saves = process.pid in self._savers or not reads_another
            return self._signal if saves and process.pid not in self._helpers else signal.SIGTERM
        # Every shell catches INT, and goes on to its next line if its program has survived that.
        goes_on = self._signal == signal.SIGINT and bool(self._savers)
        return self._signal if _has("SigCgt", process, self._signal) and not goes_on else signal.SIGTERM

    def _member(self, process: Process) -> Member:
        pid, is_shell = process.pid, _is_shell(process)
        stdin = procfs.link(f"{pid}/fd/0")
        writers = {writer for end, writer in self._pipes if end == stdin and writer != pid}
        number = self._signal_for(process, is_shell, bool(writers))
        traps, ignores = _has("SigCgt", process, number), _has("SigIgn", process, number)
        return Member(process, is_shell, traps, ignores, bool(writers), not writers.isdisjoint(self._known), number)


def _is_shell(process: Process) -> bool:
    program = os.path.basename(procfs.link(f"{process.pid}/exe")).removesuffix(" (deleted)")
    return program in _SHELLS or process.name in _SHELLS


def _has(mask: str, process: Process, number: int) -> bool:
    """Whether the signal is in that mask of the process's status."""
    return bool(int(procfs.status_field(process.pid, mask) or "0", 16) >> (number - 1) & 1)
