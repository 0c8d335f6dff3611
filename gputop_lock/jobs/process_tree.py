"""The processes of a job: which of them keep its GPUs once the command has ended, and how to signal them."""

import ctypes
import os
import signal
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from typing import Literal

from gputop_lock.base import procfs
from gputop_lock.base.procfs import Process

Hold = Literal["firm", "grace", "none"]

KEEPER_NAME = "gpu-keeper"  # so that `pkill gpulock` is heard by the front alone, and passed on
_PR_SET_NAME, _PR_SET_CHILD_SUBREAPER, _PR_GET_CHILD_SUBREAPER = 15, 36, 37
# Started on the side, these live on for days and will never be the job's work.
_DAEMONS = (
    *("tmux", "screen", "ssh", "gpg-agent", "dirmngr", "keyboxd", "scdaemon", "git-credential", "dbus-"),
    *("gnome-keyring", "sccache", "watchman", "dmypy", "bazel", "Xvfb", "zellij", "dtach", "nvidia-cuda-mps"),
)
_prctl = ctypes.CDLL(None).prctl
_CAN_ADOPT = _prctl(_PR_GET_CHILD_SUBREAPER, ctypes.byref(ctypes.c_int()), 0, 0, 0) == 0


def adopt_orphans() -> None:
    """From now on a descendant whose parent dies becomes this process's child, so none slips out of sight."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def unadopted(job_id: str) -> list[Process]:
    """Finds the job's orphans by their environment, where the kernel lets nobody adopt them, as in older gVisors."""
    return [] if _CAN_ADOPT or os.getpid() == 1 else procfs.orphans_with("GPULOCK_JOB", job_id)


def with_descendants(roots: Iterable[Process]) -> list[Process]:
    members = {each.pid: each for root in roots for each in (root, *procfs.descendants(root.pid))}
    return [each for each in members.values() if each.pid != os.getpid()]


def started_under(job_id: str, process: Process) -> bool:
    return procfs.environment(process.pid).get("GPULOCK_JOB") == job_id


def rename_process(name: str) -> None:
    _prctl(_PR_SET_NAME, name.encode(), 0, 0, 0)


def reap(pid: int | None) -> tuple[int | None, bool]:
    """Collects every child that has ended: the status of `pid` if it is one of them, and whether any child is left."""
    status = None
    with suppress(ChildProcessError):
        while (found := os.waitpid(-1, os.WNOHANG))[0]:
            if found[0] == pid:
                status = os.waitstatus_to_exitcode(found[1])
        return status, True
    return status, False


def hold_of(members: Sequence[Process], session: int | None, on_gpu: Collection[int]) -> Hold:
    """A process in the job's session or on its GPUs holds firmly; one that left the session may be on its way."""
    by_pid = {member.pid: member for member in members}

    def under_a_daemon(member: Process | None) -> bool:
        for _ in members:
            if member is None or (member.session != session and member.name.startswith(_DAEMONS)):
                return member is not None
            member = by_pid.get(member.parent)
        return False

    if any(member.session == session or member.pid in on_gpu for member in members):
        return "firm"
    return "none" if all(map(under_a_daemon, members)) else "grace"


def send(members: Iterable[Process], number: int, wake: bool = False) -> None:
    """Each only if it is still the process that was listed. A stopped one is woken for TERM, or with `wake`."""
    for member in members:
        with suppress(OSError):
            if procfs.start_of(member.pid) == member.started:
                os.kill(member.pid, number)
                if wake or number == signal.SIGTERM:
                    os.kill(member.pid, signal.SIGCONT)


def close_inherited(descriptors: Iterable[int]) -> None:
    """So that a process that stays behind keeps no pipe of its caller's open."""
    nothing = os.open(os.devnull, os.O_RDWR)
    for fd in descriptors:
        with suppress(OSError):
            os.dup2(nothing, fd) if fd <= 2 else os.close(fd)
    os.close(nothing)


def inherited_descriptors() -> list[int]:
    """Beyond the standard three. Python's own are all close-on-exec."""
    found = []
    for fd in map(int, procfs.listing("self/fd")):
        with suppress(OSError):
            if fd > 2 and os.get_inheritable(fd):
                found.append(fd)
    return found
