"""Doctor's checks for a coding agent's sandbox, which can hide the GPUs or the lock's folder."""

import os
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from gputop_lock.base import procfs
from gputop_lock.base.folders import Folders
from gputop_lock.base.mounts import mount_of, mount_table
from gputop_lock.monitor.doctor import Check

_SANDBOX_VARIABLES = ("SANDBOX", "SANDBOX_RUNTIME", "CODEX_SANDBOX", "CODEX_SANDBOX_NETWORK_DISABLED", "CURSOR_SANDBOX")
_SHOW_GPUS = """if this is a coding agent's sandbox, let GPU jobs run outside it, or give it the GPUs:
Claude Code: add "/path/to/gpulock run *", with the path that the hook writes, to sandbox.excludedCommands
Codex: approve the command outside the sandbox, or start with --sandbox danger-full-access
Gemini CLI: set security.toolSandboxing to false; in Docker, set SANDBOX_FLAGS="--gpus all --pid=host"
Copilot CLI: approve the command outside the sandbox, or start with --no-sandbox"""


class Surroundings(NamedTuple):
    environment: Mapping[str, str]
    first_program: str  # of pid 1
    driver_is_loaded: bool
    has_device_files: bool
    mounts: str  # as in /proc/self/mountinfo


def sandbox_checks(folders: Folders) -> Iterator[Check]:
    surroundings = Surroundings(
        os.environ,
        os.fsdecode(procfs.read("1/comm")).strip(),
        os.path.exists("/proc/driver/nvidia/version"),
        os.path.exists("/dev/nvidiactl"),
        mount_table(),
    )
    return judge(surroundings, folders.state.path)


def judge(surroundings: Surroundings, state_folder: str) -> Iterator[Check]:
    is_sandbox = surroundings.first_program == "bwrap" or any(map(surroundings.environment.get, _SANDBOX_VARIABLES))
    if surroundings.driver_is_loaded and not surroundings.has_device_files:
        finding = "the NVIDIA driver is loaded, but /dev/nvidiactl is hidden, so no command here can use a GPU"
        yield Check("problem" if is_sandbox else "note", "sandbox", finding, _SHOW_GPUS)
    elif is_sandbox and not surroundings.has_device_files:
        yield Check("note", "sandbox", "this sandbox shows no GPU, though the machine may have some", _SHOW_GPUS)
    if is_sandbox and _is_private(surroundings.mounts, state_folder):
        finding = f"{state_folder} seems to be this sandbox's own, where a lock binds nobody"
        mend = f"""let gpulock run outside the sandbox, or share the host's folder:
Gemini CLI: set security.toolSandboxing to false; in Docker, set SANDBOX_MOUNTS={state_folder}:{state_folder}:rw"""
        yield Check("problem", "sandbox", finding, mend)


def _is_private(mounts: str, path: str) -> bool:
    """Whether the path lies on a whole tmpfs or overlay that receives nothing from the host's mounts."""
    mount = mount_of(path, mounts)
    return mount.filesystem in ("tmpfs", "overlay") and mount.root == "/" and not mount.is_slave
