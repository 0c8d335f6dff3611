"""The checks behind `gpulock doctor`."""

import fcntl
import os
import re
import shlex
import stat
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from gputop_lock.base import procfs
from gputop_lock.base.failures import failures_log
from gputop_lock.base.files import Folder, closing, describe, try_lock
from gputop_lock.base.folders import HISTORY, HISTORY_LOCK, MACHINE_LOCK, FolderError, Folders
from gputop_lock.base.mounts import mount_of, mount_table
from gputop_lock.base.text import clean, cut, index_ranges, plural
from gputop_lock.config import Settings, load_settings, settings_files
from gputop_lock.errors import GpulockError
from gputop_lock.gpu.source import Reading
from gputop_lock.locks.board import Board
from gputop_lock.locks.lock_files import gpu_lock_name
from gputop_lock.model import Gpu
from gputop_lock.monitor.hardware import Hardware
from gputop_lock.records.drains import read_drains
from gputop_lock.records.policy_file import PolicyReader, admins
from gputop_lock.records.switch import is_enabled
from gputop_lock.scheduling.request import Request, resolve

_SLOW_SECONDS = 2.0
_LOGIND_FOLDERS = "/usr/lib/systemd", "/run/systemd", "/etc/systemd"
_NETWORK_FILESYSTEMS = ("nfs", "cifs", "smb", "lustre", "gpfs", "ceph", "beegfs", "fuse", "9p")


class Check(NamedTuple):
    state: Literal["ok", "note", "problem"]
    subject: str
    finding: str
    mend: str = ""


def run_checks(folders: Folders) -> Iterator[Check]:
    try:
        settings = load_settings()
        yield Check("ok", "settings", clean(", ".join(settings_files()), 1000) or "no file; the defaults are in force")
    except GpulockError as error:
        settings = Settings()
        yield Check("problem", "settings", str(error), "correct that file")
    for message in settings.guard.invalid_patterns():
        yield Check("problem", "settings", message, "correct or remove the pattern")
    yield from _notify_command(settings.notify_command)
    yield from _state_folder(folders)
    began = time.monotonic()
    reading = Hardware(folders).read()
    yield from _driver(reading, settings)
    yield from _persistence(reading, time.monotonic() - began)
    yield from _policy(folders, reading)
    if os.path.lexists(folders.state.path):
        yield from _files(folders, reading)
    yield from _surroundings(folders)
    with suppress(OSError, GpulockError):
        when = time.strftime("%F %R", time.localtime(os.stat(failures_log()).st_mtime))
        finding = f"gpulock's bookkeeping has failed, last at {when}, without harm to a job: see {failures_log()}"
        yield Check("note", "failures", finding, "send that file with a bug report, then delete it")


def _notify_command(command: str) -> Iterator[Check]:
    """Its output is discarded, so a typo would fail unseen."""
    program = re.match(r"\s*([\w./-]+)(\s|$)", command)
    if program and subprocess.run(["/bin/sh", "-c", 'command -v "$0"', program[1]], capture_output=True).returncode:
        yield Check("problem", "settings", f"notify_command: {program[1]}: command not found", "correct the setting")


def _policy(folders: Folders, reading: Reading) -> Iterator[Check]:
    found = PolicyReader(folders).read()
    if found.path:
        yield Check("ok", "policy", f"{found.path}, which belongs to {procfs.user_name(found.owner)}")
    else:
        yield Check("ok", "policy", "no file; there is fair share and no limit")
    yield from (Check("problem", "policy", fault, "correct that file") for fault in found.faults)
    if found.path and _is_closed_to_others(found.path):
        yield Check("problem", "policy", "other users can't read it, so it binds none", f"chmod a+r {found.path}")
    yield from (Check("note", "policy", warning) for warning in found.warnings)
    for name in found.policy.short_devices if reading.gpus else ():
        if not any(map(found.policy._replace(short_devices=(name,)).is_for_short_jobs, reading.gpus)):
            yield Check("note", "policy", f"[short] devices names GPU {name}, and there is none such here")
    drains = read_drains(folders, admins(found.policy, folders))
    for gpu in (gpu for gpu in reading.gpus if gpu.uuid in drains):
        yield Check("note", "policy", f"GPU {gpu.label} is drained: {drains[gpu.uuid]}", f"gpulock undrain {gpu.label}")
    board = Board(folders)
    if old := sorted({each.job.user for each in (*board.waiting(), *board.claims()) if each.job.legacy}):
        finding = (
            f"gpulock 0.1.0, which knows no fair share, limit, drain or booking, is in use by {', '.join(old[:20])}"
        )
        yield Check("note", "policy", finding, "have them upgrade")


def _is_closed_to_others(path: str) -> bool:
    """Whether a file that this user can read is open neither to all nor to a group other than root's."""
    with suppress(OSError):
        found = os.stat(path)
        is_open = found.st_mode & stat.S_IROTH or (found.st_mode & stat.S_IRGRP and found.st_gid)
        return not is_open and os.access(path, os.R_OK)
    return False


def _driver(reading: Reading, settings: Settings) -> Iterator[Check]:
    driver = reading.driver
    if driver.state == "ok":
        yield Check("ok", "driver", f"{driver.version}, {plural(sum(not gpu.split for gpu in reading.gpus), 'GPU')}")
    elif driver.state == "none":
        mend = "if there are GPUs, install the driver, or start the container with --gpus; until then it is one slot"
        yield Check("note", "driver", driver.message, mend)
    else:
        yield Check("problem", "driver", driver.message, "see what nvidia-smi and dmesg say; a reboot usually mends it")
    for gpu in reading.gpus:
        if gpu.instance is None:
            yield from _card(gpu)
    try:
        resolve(Request(), reading.gpus, settings, os.environ.get("CUDA_VISIBLE_DEVICES"))
    except GpulockError as error:
        mend = "check CUDA_VISIBLE_DEVICES, and the `devices` and `min_free` settings"
        yield Check("problem", "requests", f"a plain `gpulock run` would fail: {error}", mend)


def _card(gpu: Gpu) -> Iterator[Check]:
    finding = f"GPU {gpu.label} is {gpu.withheld}"
    if gpu.lost or gpu.recovery:
        yield Check("problem", "driver", finding, "see dmesg, and reboot" if gpu.recovery == "reboot" else _reset(gpu))
    elif gpu.error:
        yield Check("problem", "driver", finding, "see whether this user or container may open its /dev/nvidia* file")
    elif gpu.withheld:
        yield Check("note", "driver", f"{finding}, and is never granted", f"sudo nvidia-smi -i {gpu.index} -c DEFAULT")
    elif gpu.compute_mode == "exclusive":
        yield Check("note", "driver", f"GPU {gpu.label} is in exclusive process mode, and is never shared")


def _reset(gpu: Gpu) -> str:
    pids = [pid for pid in procfs.all_pids() if pid != os.getpid()]
    holding = [f"  {pid} {cut(procfs.command(pid), 70)}" for pid in pids if procfs.has_gpu_open(pid)]
    return "\n".join(
        [
            f"see dmesg; then reboot, or run `sudo nvidia-smi -i {gpu.index} --gpu-reset`",
            "a reset fails while anything holds the driver open: every gpulock job, waiter and dashboard does, and so",
            "do `history --record`, `metrics --listen`, nvitop and DCGM; `sudo fuser -v /dev/nvidia*` lists them all",
            *holding[:20],
        ]
    )


def _persistence(reading: Reading, seconds: float) -> Iterator[Check]:
    off = [gpu.label for gpu in reading.gpus if gpu.persistence is False]
    if off or (seconds > _SLOW_SECONDS and reading.driver.state == "ok"):
        finding = (
            f"reading the GPUs took {seconds:.1f} s" + f"; GPU {index_ranges(off)} has no persistence mode" * bool(off)
        )
        mend = "persistence mode spares each command 1 to 3 s a card: `sudo systemctl enable --now nvidia-persistenced`"
        yield Check("note", "driver", finding, f"{mend},\nor `sudo nvidia-smi -pm 1` until the next reboot")


def _state_folder(folders: Folders) -> Iterator[Check]:
    path = folders.state.path
    try:
        folders.prepare()
        _try_a_lock(folders.waiting)
    except (FolderError, OSError) as error:
        cause = (
            describe(error) if isinstance(error, OSError) else f"the state folder is unusable: {describe(error.cause)}"
        )
        needed = shlex.join(each.path for each in (folders.state, folders.waiting, folders.jobs))
        if os.path.lexists(path):
            mend = f"have its owner or root run `chmod 1777 {needed}`, or remove what is in the way"
        else:
            mend = f"have root run `install -d -m 1777 {needed}`"
        yield Check("problem", "folder", cause, f"{mend}; or give everyone the same other GPULOCK_DIR, on a local disk")
        return
    found = os.stat(path)
    yield Check("ok", "folder", f"{path} can be written and locked")
    for folder in (folders.state, folders.waiting, folders.jobs):
        mode = stat.S_IMODE(os.stat(folder.path).st_mode)
        if mode & 0o007 != 0o007 and mode & 0o2070 != 0o2070:
            yield Check(
                "problem", "folder", f"colleagues can't use {folder.path} (mode {mode:o})", f"chmod 1777 {folder.path}"
            )
        elif not mode & stat.S_ISVTX:
            yield Check(
                "note", "folder", f"users can delete each other's files in {folder.path}", f"chmod +t {folder.path}"
            )
    if found.st_uid != 0:
        finding = f"{procfs.user_name(found.st_uid)} owns it, and so is an admin here, and could lock the others out"
        yield Check(
            "note", "folder", finding, f"an admin can put this in /etc/tmpfiles.d/gpu-lock.conf:\n{tmpfiles(folders)}"
        )
    if (machine := folders.state.stat(MACHINE_LOCK)) and machine.st_uid != found.st_uid:
        finding = "`lock` does not belong to the folder's owner, so plain flock may be refused (fs.protected_regular)"
        yield Check("note", "folder", finding, f"sudo chown {found.st_uid} {path}/{MACHINE_LOCK}")
    if not os.statvfs(path).f_bavail:
        yield Check(
            "problem", "folder", "its disk is full: no sharing, history or log until there is room", "free some space"
        )


def tmpfiles(folders: Folders) -> str:
    made = (folders.state, folders.waiting, folders.jobs, folders.records)
    return "\n".join(
        [*(f"d {each.path} 1777 root root -" for each in made), f"f {folders.state.path}/lock 1666 root root -"]
    )


def _try_a_lock(folder: Folder) -> None:
    name = f".doctor-{os.urandom(6).hex()}"
    with closing(folder.publish(name, b"", 0o644, locked=True)):
        try:
            with closing(folder.open(name)) as other:
                if try_lock(other, fcntl.LOCK_SH):
                    raise OSError(0, "flock keeps nobody out on this filesystem", folder.path)
        finally:
            folder.remove(name)


def _files(folders: Folders, reading: Reading) -> Iterator[Check]:
    locks = [MACHINE_LOCK, HISTORY_LOCK, *(gpu_lock_name(gpu.uuid) for gpu in reading.gpus)]
    for name, flags in [*((name, os.O_RDONLY) for name in locks), (HISTORY, os.O_RDWR)]:
        try:
            if folders.state.stat(name):
                os.close(folders.state.open(name, flags))
        except OSError as error:
            cure = "chmod 1666" if isinstance(error, PermissionError) else "rm -r"
            yield Check(
                "problem", "files", describe(error), f"have its owner or root run `{cure} {folders.state.path}/{name}`"
            )
    try:
        mine = folders.my_records()
        _try_a_lock(mine)
        yield Check("ok", "records", f"{mine.path} can be written")
    except OSError as error:
        mend = f"have its owner or root run `chmod 1777 {folders.records.path}`"
        yield Check("problem", "records", f"{describe(error)}: your jobs go unrecorded", mend)


def _surroundings(folders: Folders) -> Iterator[Check]:
    root, kind, _ = mount_of(folders.state.path, mount_table())
    if kind.startswith(_NETWORK_FILESYSTEMS):
        yield Check(
            "problem", "folder", f"it is on {kind}, which other hosts may share", "use a GPULOCK_DIR on a local disk"
        )
    if "systemd-private" in root:
        yield Check(
            "problem", "folder", "this service has a /tmp of its own", "set PrivateTmp=no, or a common GPULOCK_DIR"
        )
    if procfs.in_container():
        mend = f"share the host's {folders.state.path} with -v, and add --pid=host to have processes named"
        yield Check("note", "container", "this is a container, with pids of its own", mend)
    if not os.path.exists("/proc/locks"):  # as under gVisor
        finding = "it lists no locks, so a plain `flock` keeps jobs out but is not shown, and gets no turn in the queue"
        yield Check("note", "kernel", finding, "use `gpulock run --gpus all` in its place")
    if logout_kills_processes(_LOGIND_FOLDERS):
        mend = (
            "have an admin add you to KillExcludeUsers, or start them under `systemd-run --user --scope` with lingering"
        )
        yield Check(
            "note",
            "logout",
            "logind's KillUserProcesses ends running jobs and reservations at logout, and pauses stored ones",
            mend,
        )
    yield Check("ok", "reboot", "stored jobs stay paused after one; `crontab -e` can resume them", _cron_line())
    if not is_enabled(folders):
        yield Check("note", "switch", "the lock is off for you", "gpulock on")


def _cron_line() -> str:
    """With the variables that say where the queue is. Cron takes a bare % for the end of the command."""
    names = "GPULOCK_DIR", "XDG_STATE_HOME"
    paths = [(name, os.path.abspath(os.path.expanduser(os.environ[name]))) for name in names if os.environ.get(name)]
    words = [*(f"{name}={shlex.quote(path)}" for name, path in paths), shlex.quote(os.path.abspath(sys.argv[0]))]
    return f"@reboot {' '.join(words)} resume".replace("%", "\\%")


def logout_kills_processes(folders: Sequence[str]) -> bool:
    """By logind.conf and its drop-ins in these folders, weakest first."""
    mains = [path for folder in folders if (path := Path(folder, "logind.conf")).exists()]
    drop_ins = {path.name: path for folder in folders for path in Path(folder).glob("logind.conf.d/*.conf")}
    values: dict[str, str] = {}
    for path in (*mains[-1:], *(drop_ins[name] for name in sorted(drop_ins))):
        with suppress(OSError):
            values |= dict(re.findall(r"(?m)^\s*(Kill\w+)[ \t]*=[ \t]*(.*?)\s*$", path.read_text(errors="replace")))
    me = procfs.user_name(os.geteuid())
    if me in values.get("KillExcludeUsers", "root").split():
        return False
    only = values.get("KillOnlyUsers", "").split()
    return me in only if only else values.get("KillUserProcesses", "").lower() in ("yes", "true", "on", "1")
