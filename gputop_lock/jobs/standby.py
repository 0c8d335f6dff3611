"""Takes over the grant of a process that called `acquire`, if the work outlasts that process or its block.

Until then the standby is only a shell that holds the locks and reads a pipe, so most grants start no second Python.
"""

import json
import os
import select
import signal
import subprocess
import sys
from contextlib import suppress
from typing import Any

from gputop_lock.base import procfs
from gputop_lock.base.failures import surviving
from gputop_lock.base.files import closing
from gputop_lock.base.folders import Folders
from gputop_lock.base.procfs import Process
from gputop_lock.base.threads import AWAITED
from gputop_lock.config import Settings, load_settings
from gputop_lock.errors import EXIT_FAILED, UsageError
from gputop_lock.jobs import conclusion, process_tree
from gputop_lock.jobs.lease import Lease
from gputop_lock.jobs.lifecycle import Lifecycle, Narrator
from gputop_lock.jobs.spec import decode_spec, encode_spec
from gputop_lock.jobs.tracker import Tracker
from gputop_lock.locks.held_locks import HeldLocks
from gputop_lock.locks.live import SoFar
from gputop_lock.locks.tickets import Pid, pid_of
from gputop_lock.model import Gpu
from gputop_lock.monitor.monitor import Monitor

_VARIABLE = "GPULOCK_STANDBY"
# In the background, so that it is no child for the program's own `os.wait()`; which is why the pipe comes as stderr.
_SCRIPT = """{
    while read -r line; do [ "$line" = dismissed ] && exit; last=$line; done
    exec "$@" "$last"
} <&2 2>/dev/null &"""
_MAIN = "import sys; del sys.path[0]; from gputop_lock.jobs.standby import take_over; take_over(sys.argv[1])"
_LOOK_SECONDS = 0.25


class Standby:
    """The owner's side."""

    def __init__(self, life: Lifecycle, locks: HeldLocks) -> None:
        self._life, self._locks = life, locks
        self._orders: int | None = None
        self._passed: list[int] = []
        self._token, unused = os.pipe()  # by which the owner's forks are known: their environment tells nothing
        os.close(unused)
        self._ending = ""

    def ensure(self) -> bool:
        """Starts one, unless the last is alive and has the locks as they now are. False if none can be started."""
        if self._orders is not None and self._passed == self._locks.descriptors and _has_reader(self._orders):
            return True
        with suppress(OSError, subprocess.SubprocessError):
            earlier, self._orders = self._orders, self._start()
            _send(self._orders, self._ending)
            if earlier is not None:
                with closing(earlier):
                    _send(earlier, "dismissed")
            return True
        return False

    def _start(self) -> int:
        life, passed = self._life, self._locks.descriptors
        handover = {
            "spec": encode_spec(life.spec._replace(environment=())),
            "locks": self._locks.handover(),
            "gpus": [[gpu.index, gpu.uuid, gpu.instance] for gpu in life.lease.gpus],
            "waited": life.waited,
            "token": [self._token, procfs.link(f"self/fd/{self._token}")],
            "kin": [os.getpgrp(), os.getppid()],
        }
        environment = {name: value for name, value in life.spec.environment if name != "GPULOCK_JOB"}
        environment |= {_VARIABLE: json.dumps(handover), "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
        if environment.get("GPULOCK_DIR"):
            environment["GPULOCK_DIR"] = life.monitor.folders.state.path
        outlet, orders = os.pipe()
        try:
            with closing(outlet):
                argv = "/bin/sh", "-c", _SCRIPT, "gpu-standby", sys.executable, "-c", _MAIN
                quiet: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": outlet}
                subprocess.run(argv, env=environment, pass_fds=passed, start_new_session=True, check=True, **quiet)
        except BaseException:
            os.close(orders)
            raise
        self._passed = passed
        return orders

    def tell(self, status: int, cause: str, exiting: bool, grace_left: float | None = None) -> None:
        """Says how the owner's own work ended. The standby takes over when the pipe closes."""
        self._ending = json.dumps({"status": status, "cause": cause, "exiting": exiting, "grace": grace_left})
        if self._orders is not None:
            _send(self._orders, self._ending)

    def close(self, dismiss: bool) -> None:
        if self._orders is not None and dismiss:
            _send(self._orders, "dismissed")
        self.close_in_a_fork()
        os.close(self._token)

    def close_in_a_fork(self) -> None:
        """Closes the pipe, whose end would otherwise not tell of the owner's."""
        if self._orders is not None:
            os.close(self._orders)
            self._orders = None


def _has_reader(pipe: int) -> bool:
    poll = select.poll()
    poll.register(pipe, 0)
    return not poll.poll(0)


def _send(orders: int, line: str) -> None:
    with suppress(OSError):
        if line and _has_reader(orders):  # the program may not ignore SIGPIPE
            os.write(orders, f"{line}\n".encode())


def take_over(last_order: str) -> None:
    with surviving("taking over a grant"):
        signal.pthread_sigmask(signal.SIG_BLOCK, AWAITED)
        process_tree.rename_process(process_tree.KEEPER_NAME)
        _keep(json.loads(os.environ.pop(_VARIABLE)), json.loads(last_order or "{}"))
    os._exit(0)


def _keep(handover: dict[str, Any], ending: dict[str, Any]) -> None:
    folders, settings = Folders.locate(), Settings()
    with suppress(UsageError):
        settings = load_settings()
    if ending.get("grace") is not None:
        settings = settings._replace(kill_grace=ending["grace"])
    locks = HeldLocks.inherit(folders, handover["locks"])
    for fd in locks.descriptors:
        os.set_inheritable(fd, False)
    locks.mend()
    life = Lifecycle(decode_spec(handover["spec"]), Monitor(settings, folders), Narrator(), locks.ticket.job.id)
    gpus = [Gpu(index, uuid, instance=instance) for index, uuid, instance in handover["gpus"]]
    life.resume(Lease(locks.ticket.job, gpus, {}, locks), handover["waited"])
    before = life.monitor.board.with_live(locks.ticket).job
    so_far = SoFar(life.waited, before.peak_mib, before.mean_util, before.idle_seconds)
    life.start(Tracker("", watched=False), keeper=pid_of(os.getpid()), so_far=so_far)
    life.reason_to_stop()

    def members() -> list[Process]:
        # An owner that has only left its block goes on with its children; nested jobs alone keep its GPUs.
        found = _survivors(life, handover) if ending.get("exiting", True) or life.stop else []
        life.upkeep.survivors = tuple(Pid(each.pid, each.started) for each in found)
        life.upkeep.command = next(iter(life.upkeep.survivors), None)
        return found

    if life.stop or life.is_kept_by(members(), last_work=True):
        life.linger()
    while life.advance(members, main_ended=True):
        signal.sigtimedwait(AWAITED, min(_LOOK_SECONDS, life.pause()))
    unknown = -signal.SIGTERM if life.stop else EXIT_FAILED
    conclusion.conclude(
        life, ending.get("status", unknown), ending.get("cause", "its process ended abruptly, as when killed")
    )


def _survivors(life: Lifecycle, handover: dict[str, Any]) -> list[Process]:
    """The processes that the owner started under its grant. Nobody has adopted them, so they are searched for."""
    job, (token, pipe), (group, owners_parent) = life.lease.job, handover["token"], handover["kin"]

    def is_the_jobs(process: Process) -> bool:
        if process.pid == job.pid or procfs.start_uptime(process.started + 1) < job.uptime:
            return False
        if process_tree.started_under(job.id, process) or procfs.link(f"{process.pid}/fd/{token}") == pipe:
            return True
        # One with an environment of its own is known only as an orphan of the owner's group. That is too little to
        # signal it for, unless it is on GPUs that the job has alone.
        parent = procfs.process(process.parent)
        orphan = process.parent != owners_parent and (parent is None or parent.session != process.session)
        unmarked = process.group == group and orphan and "GPULOCK_JOB" not in procfs.environment(process.pid)
        return unmarked and (not life.stop or (not job.shared and process.pid in life.upkeep.on_gpu))

    return life.own(process_tree.with_descendants(filter(is_the_jobs, procfs.own_processes())))
