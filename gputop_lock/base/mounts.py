"""Finds the mount that holds a path."""

import os
from typing import NamedTuple

from gputop_lock.base import procfs


class Mount(NamedTuple):
    root: str = ""  # within its filesystem
    filesystem: str = ""  # its type
    is_slave: bool = False  # it receives the mounts of another namespace


def mount_table() -> str:
    return os.fsdecode(procfs.read("self/mountinfo", 0))


def mount_of(path: str, table: str) -> Mount:
    """Picks the innermost and latest mount that holds the path. Its fields are empty if there is none."""
    rows = [row.split() for row in table.splitlines()]
    holding = [words for words in rows if "-" in words[5:] and f"{path}/".startswith(f"{words[4].rstrip('/')}/")]
    if not (words := max(reversed(holding), key=lambda words: len(words[4]), default=None)):
        return Mount()
    end = words.index("-", 5)
    return Mount(words[3], words[end + 1], any(tag.startswith("master:") for tag in words[6:end]))
