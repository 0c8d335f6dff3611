"""One run of the user's own ssh, which can neither prompt nor outlive this process."""

import os
import select
import shlex
import shutil
import signal
from collections.abc import Callable, Iterator
from contextlib import suppress

MOST_DIALS = 8  # sshd, as on a jump host that all go through, starts to drop logins when ten are under way
_OPTIONS = (
    "BatchMode=yes",
    "ConnectTimeout=10",
    "ServerAliveInterval=5",
    "ServerAliveCountMax=3",
    "ControlMaster=no",  # uses the user's shared connection, but never starts one that would stay behind
    "ClearAllForwardings=yes",
    "PermitLocalCommand=no",
    "RemoteCommand=none",
)
# Descriptor 3 is a pipe from this process. However that ends, the pipe closes, and ssh and its proxies are killed.
_TETHER = '(read -r _ <&3; kill -s KILL 0) >/dev/null 2>&1 & exec "$@" 3<&-'
# A command that ssh runs has neither ~/.local/bin nor the active environment on its PATH. Arguments: a fallback, its
# owner here, and gpulock's own. Under another owner that path would be someone else's program.
_FINDER = (
    'f=$1; u=$2; shift 2; command -v gpulock >/dev/null && exec gpulock "$@"; '
    '[ -x "$f" ] && [ "$(stat -Lc %u "$f")" = "$u" ] && exec "$f" "$@"; '
    '[ -x ~/.local/bin/gpulock ] && exec ~/.local/bin/gpulock "$@"; exec gpulock "$@"'
)


def _far_line(command: str, arguments: str) -> str:
    """Unless `command` is set, the far end also looks where gpulock is installed here. Any login shell can read it."""
    fallback, owner = "", -1
    for folder in filter(None, map(os.environ.get, ("CONDA_PREFIX", "VIRTUAL_ENV"))):
        with suppress(OSError):
            owner, fallback = os.stat(path := f"{folder}/bin/gpulock").st_uid, path
    if command == "gpulock" and (fallback or os.path.exists(os.path.expanduser("~/.local/bin/gpulock"))):
        command = shlex.join(("sh", "-c", _FINDER, "gpulock", fallback, str(owner)))
    return f"{command} {arguments}"


class Ssh:
    """`requests`, `output` and `errors` are its stdin, stdout and stderr. Raises OSError if it can't start."""

    def __init__(self, host: str, command: str, arguments: str, compressed: bool = True) -> None:
        """Without `compressed`, that is left to the user's config."""
        if not (program := shutil.which("ssh")):
            raise FileNotFoundError("ssh is not installed here")
        options = [word for option in (*_OPTIONS, *["Compression=yes"] * compressed) for word in ("-o", option)]
        argv = ["setsid", "sh", "-c", _TETHER, "sh", program, "-T", "-a", "-x", *options, "--", host]
        argv.append(_far_line(command, arguments))
        theirs: list[int] = []
        self._ours: list[int] = []
        try:
            for they_read in (True, False, False, True):
                reading, writing = os.pipe()
                theirs.append(reading if they_read else writing)
                self._ours.append(writing if they_read else reading)
            # In a session of its own it has no terminal, so not even a jump host's ssh can ask for a password.
            self._pid = os.posix_spawnp(
                argv[0],  # the program, because conda's Pythons lack posix_spawn's own setsid
                argv,
                {**os.environ, "SSH_ASKPASS_REQUIRE": "never"},
                file_actions=[(os.POSIX_SPAWN_DUP2, fd, number) for number, fd in enumerate(theirs)],
                setsigmask=(),
                setsigdef=(signal.SIGPIPE,),
            )
        except OSError:
            _close(self._ours)
            raise
        finally:
            _close(theirs)
        self.requests, self.output, self.errors, _ = self._ours
        os.set_blocking(self.requests, False)

    def status(self) -> int | None:
        """None while it runs. It stays unreaped, so that its id can't pass to another process before `close`."""
        ended = os.waitid(os.P_PID, self._pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        return ended and ended.si_status + (0 if ended.si_code == os.CLD_EXITED else 128)

    def chunks(self, is_wanted: Callable[[], bool] = lambda: True) -> Iterator[tuple[bytes, bytes]]:
        """Pieces of its stdout and stderr, until it has ended or is no longer wanted."""
        poller, pipes = select.poll(), {self.output, self.errors}
        for fd in pipes:
            poller.register(fd, select.POLLIN)
        while is_wanted():
            has_ended = self.status() is not None  # before the pipes, so that all that it wrote is in them
            ready = poller.poll(0 if has_ended else 100 if pipes else 5)
            if has_ended and not ready:
                return
            for fd, _ in ready:
                if chunk := os.read(fd, 1 << 16):
                    yield (chunk, b"") if fd == self.output else (b"", chunk)
                else:
                    pipes.remove(fd)
                    poller.unregister(fd)

    def close(self) -> None:
        for kill in (os.kill, os.killpg):  # it may not have its own group yet
            with suppress(OSError):
                kill(self._pid, signal.SIGKILL)
        with suppress(OSError):
            os.waitpid(self._pid, 0)
        _close(self._ours)


def _close(fds: list[int]) -> None:
    for fd in fds:
        os.close(fd)
