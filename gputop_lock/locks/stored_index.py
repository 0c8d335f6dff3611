"""What colleagues see of a user's stored jobs: the file `jobs/KEY-RANDOM.queue`, which their dispatcher keeps.

Its first line holds the few jobs that can matter to the scheduler, and its second all the others. The jobs are
paused unless the file is flocked and has a heartbeat.
"""

import fcntl
import os
import time
from collections.abc import Hashable, Sequence
from contextlib import suppress
from operator import attrgetter
from typing import Any, NamedTuple, cast, get_args

from gputop_lock.base import procfs
from gputop_lock.base.fields import Fields, compact
from gputop_lock.base.files import Folder, closing, try_lock
from gputop_lock.base.text import clean
from gputop_lock.locks.owned_ticket import MODE, heartbeat_ns, is_beating
from gputop_lock.locks.tickets import (
    COMMAND_LENGTH,
    FORMAT,
    OUR_ID,
    Ticket,
    decode_ticket,
    encode_ticket,
    known_priority,
)
from gputop_lock.model import Job, Obstacle, ObstacleKind

SUFFIX = ".queue"
MOST_JOBS = 20_000
MOST_IN_HEAD = 64
FIRST_IN_HEAD = 32  # its other places are for the first job of each further shape
PAUSED = Obstacle("paused")
_MAX_HEAD_BYTES, _MAX_BYTES, _STAMP_BYTES = 1 << 18, 64 << 20, 48
_AFTER_EVERY_TICKET = 10**15, 10**19
_KINDS = frozenset(get_args(ObstacleKind))
# The fields that many of a user's jobs have in common, and that are written once for all of them.
_common_part = attrgetter(
    *("session", "agent", "cwd", "why", "gpus", "count", "need_mib", "declared", "shared", "cap_percent"),
    *("time_limit", "backfill", "ignore_busy", "preemptible", "strict"),
)


class Index(NamedTuple):
    uid: int
    jobs: tuple[Job, ...]  # in their owner's order
    more: int  # how many others wait, which were not read
    paused: bool


def encode_index(head: Sequence[Job], rest: Sequence[Job]) -> bytes:
    """The stamp comes first, so that a reader sees in a few bytes whether anything has changed."""
    first = {"stamp": os.urandom(8).hex(), "gpulock": FORMAT, "more": len(rest)} | _encoded(head)
    return compact(first) + b"\n" + compact(_encoded(rest)) + b"\n"


def _encoded(jobs: Sequence[Job]) -> dict[str, Any]:
    numbers: dict[Hashable, int] = {}
    shapes, rows = list[object](), []
    for job in jobs:
        if (number := numbers.get(common := _common_part(job))) is None:
            number = numbers[common] = len(shapes)
            shapes.append(Fields.parse(encode_ticket(Ticket(job._replace(cmd="", name="", priority=0)))).raw)
        delay = (job.delay.kind, job.delay.detail, job.delay.seconds) if job.delay else None
        rows.append((job.id, number, job.cmd, job.name, int(job.since), job.priority, delay, job.digest))
    return {"shapes": shapes, "jobs": rows}


def _decoded(fields: Fields, uid: int, paused: bool, first_place: int, most: int) -> list[Job]:
    tickets = (decode_ticket(Fields(each), "shape.json", uid) for each in fields.items("shapes", most))
    shapes = [ticket.job._replace(pid=None, legacy=False, stored=True) for ticket in tickets if ticket]
    boot, jobs = time.time() - procfs.uptime(), []
    for place, row in enumerate(fields.items("jobs", most), first_place):
        match row:
            case [str(job_id), int(shape), str(cmd), str(name), int(since), priority, delay, str(digest), *_] if (
                0 <= shape < len(shapes) and 0 <= since < 2**33 and OUR_ID.fullmatch(job_id)
            ):
                delay = _delay_in(delay) or (PAUSED if paused else None)
                jobs.append(
                    shapes[shape]._replace(
                        id=job_id,
                        cmd=clean(cmd, COMMAND_LENGTH),
                        name=name and clean(name, COMMAND_LENGTH),
                        digest=digest and clean(digest, 8),
                        since=since,
                        uptime=since - boot,
                        priority=known_priority(priority),
                        delay=delay,
                        stalled=delay is not None,
                        turn=(_AFTER_EVERY_TICKET[0], _AFTER_EVERY_TICKET[1] + place),
                    )
                )
    return jobs


def _delay_in(value: object) -> Obstacle | None:
    match value:
        case None:
            return None
        case [str(kind), str(detail), int(seconds) | float(seconds)] if kind in _KINDS and 0 <= seconds < 2**33:
            return Obstacle(cast(ObstacleKind, kind), detail=clean(detail, COMMAND_LENGTH), seconds=seconds)
    return PAUSED


class IndexReader:
    """Parses each index again only when it has changed."""

    def __init__(self, jobs: Folder) -> None:
        self._folder = jobs
        self._known: dict[str, tuple[bytes, Index]] = {}

    def read(self, names: Sequence[str], whole: bool = False, but_uid: int | None = None) -> list[Index]:
        """Reads the heads of these files, or with `whole` all of their jobs."""
        found = {}
        for name in names:
            if but_uid is not None and (file := self._folder.stat(name)) and file.st_uid == but_uid:
                continue
            with suppress(OSError):
                found[name] = self._read(name, None if whole else self._known.get(name), whole)
        if not whole:
            self._known = found
        return [index for _, index in found.values()]

    def _read(self, name: str, known: tuple[bytes, Index] | None, whole: bool) -> tuple[bytes, Index]:
        fd, found = self._folder.open_and_stat(name)
        with closing(fd):
            paused = try_lock(fd, fcntl.LOCK_SH) or not is_beating(found)
            stamp = os.pread(fd, _STAMP_BYTES, 0)
            if known and (stamp, found.st_uid, paused) == (known[0], known[1].uid, known[1].paused):
                return known
            content = os.read(fd, min(found.st_size, _MAX_BYTES if whole else _MAX_HEAD_BYTES))
        first, _, second = content.partition(b"\n")
        head = Fields.parse(first)
        jobs = _decoded(head, found.st_uid, paused, 0, MOST_IN_HEAD)
        if whole:
            jobs += _decoded(Fields.parse(second), found.st_uid, paused, len(jobs), MOST_JOBS)
        elif head.whole("more") and len(jobs) >= FIRST_IN_HEAD:
            jobs[FIRST_IN_HEAD - 1] = jobs[FIRST_IN_HEAD - 1]._replace(precedes_unlisted=True)
        return stamp, Index(found.st_uid, tuple(jobs), 0 if whole else min(MOST_JOBS, head.whole("more") or 0), paused)


class OwnedIndex:
    """A dispatcher's index. Its name is random, so that no colleague can take it first."""

    def __init__(self, jobs: Folder, key: str) -> None:
        self._folder, self._key = jobs, key
        self._name, self._fd = "", -1

    @property
    def vanished(self) -> bool:
        return self._fd < 0 or not self._folder.still_names(self._name, self._fd)

    def publish(self, content: bytes) -> None:
        """Replaces the content. Raises OSError, and the old stays."""
        is_first = self.vanished
        name = f"{self._key}-{os.urandom(6).hex()}{SUFFIX}" if is_first else self._name
        fd = self._folder.replace_and_open(name, content, MODE, locked=True)
        if self._fd >= 0:
            os.close(self._fd)
        self._name, self._fd = name, fd
        if is_first:
            self.remove(but=name)

    def touch(self) -> None:
        with suppress(OSError):
            os.utime(self._fd, ns=(heartbeat_ns(),) * 2)

    def remove(self, but: str = "") -> None:
        """Removes it, and those that earlier dispatchers of this queue have left."""
        for name in self._folder.names():
            if name.startswith(f"{self._key}-") and name.endswith(SUFFIX) and name != but:
                found = self._folder.stat(name)
                if found and found.st_uid == os.geteuid():
                    self._folder.remove(name)
