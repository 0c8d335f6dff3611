"""Which code a job was submitted with: the git commit, and a digest of each script that it names."""

import os
import stat
import subprocess
from binascii import crc32
from collections.abc import Iterable, Mapping
from contextlib import suppress

_MOST_BYTES = 4 << 20
_GIT_SECONDS = 2.0


def commit_in(folder: str) -> str:
    """Empty outside a repository, and without git."""
    with suppress(OSError, subprocess.SubprocessError):
        argv = "git", "rev-parse", "--verify", "--quiet", "HEAD"
        done = subprocess.run(argv, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=_GIT_SECONDS)
        return done.stdout.decode(errors="replace").strip()[:64]
    return ""


def digests(paths: Iterable[str]) -> dict[str, str]:
    return {path: digest for path in paths if (digest := _digest(path))}


def changed(scripts: Mapping[str, str]) -> list[str]:
    return [path for path, digest in scripts.items() if _digest(path) != digest]


def _digest(path: str) -> str:
    with suppress(OSError, ValueError):
        if stat.S_ISREG((found := os.stat(path)).st_mode):
            with open(path, "rb") as file:
                return f"{found.st_size}:{crc32(file.read(_MOST_BYTES)):08x}"
    return ""
