"""The event ledger. Each user appends to day files in their own folder, so no file is ever rewritten.

A file that is finished gets a roll-up in the usage folder, which outlasts it and is quicker to read.
"""

import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from operator import attrgetter
from typing import cast, get_args

from gputop_lock.base.failures import surviving
from gputop_lock.base.fields import Fields, compact
from gputop_lock.base.files import KEPT_FILE_MODE, Folder, append_line, closing
from gputop_lock.base.folders import Folders
from gputop_lock.base.procfs import user_name
from gputop_lock.model import Event, EventKind, Job, JobKind
from gputop_lock.records import usage_folder
from gputop_lock.records.usage_folder import day_name

FORMAT = 1
KEPT_DAYS = 90
RECORD_LAG_SECONDS = 3.0  # a job frees its GPUs first, and writes its record after
MAX_FILE_BYTES = 4 << 20
MAX_USER_BYTES = 256 << 20
_NAME = re.compile(r"events-([0-9]{8})-([0-9]{4})\.jsonl")
_RECENT_BYTES, _RECENT_EVENTS = 1 << 16, 150
_TRUSTED_SECONDS = 15
ROLL_UP = "runs"
_ROLLED_UP_AT_ONCE = 1 << 17  # bytes, after which a backlog waits for the next record


def _files(folder: Folder) -> list[str]:
    return sorted(filter(_NAME.fullmatch, folder.names()))


def ledger_files(folder: Folder, now: float) -> list[str]:
    """Lists a user's files, oldest first, without those that a wrong clock has dated in the future."""
    return [name for name in _files(folder) if name[7:15] <= day_name(now + 60)]


def event_for(job: Job, kind: EventKind, cause: str) -> Event:
    """An event about the job, dated now."""
    event = Event(time.time(), kind, job.uid, job.user, job.id, job.name, job.cmd, job.session, cause=cause)
    return event._replace(
        cwd=job.cwd,
        digest=job.digest,
        batch=job.batch,
        job_kind=None if job.kind == "run" else job.kind,
        portion=job.portion if job.portion < 1 else None,
    )


def record(folders: Folders, event: Event) -> None:
    """Appends the event to the caller's ledger. Never fails: a job matters more than its record."""
    stored = {
        key: round(value, 3) if isinstance(value, float) and key != "loss" else value
        for key, value in event._asdict().items()
        if key not in ("uid", "user") and value is not None and value is not False and value not in ("", ())
    }
    with suppress(OSError):
        mine = folders.my_records()
        name = _file_for(mine, names := _files(mine), event.at)
        with closing(mine.open_or_make(name, os.O_RDWR | os.O_APPEND, KEPT_FILE_MODE)) as fd:
            append_line(fd, compact({"gpulock": FORMAT} | stored))
        # The last of them is rolled up last, so one look says whether any is due, whichever release began this file.
        if (finished := [each for each in names if each < name]) and _lacks_roll_up(mine, finished[-1]):
            roll_up(mine, finished, _ROLLED_UP_AT_ONCE)


def _file_for(mine: Folder, names: list[str], at: float) -> str:
    todays = [name for name in names if name.startswith(f"events-{day_name(at)}")]
    if todays and (found := mine.stat(todays[-1])) and found.st_size < MAX_FILE_BYTES:
        return todays[-1]
    _prune(mine, names, at)
    return f"events-{day_name(at)}-{int(todays[-1][16:20]) + 1 if todays else 0:04}.jsonl"


def _prune(mine: Folder, names: list[str], now: float) -> None:
    sizes = [(name, found) for name in reversed(names) if (found := mine.stat(name))]
    # By the last day written as well as by the clock, so that one jump of the clock can't empty the ledger.
    oldest = day_name(min(now, sizes[0][1].st_mtime) - (KEPT_DAYS + 1) * 86400) if sizes else ""
    total, expired = 0, []
    for name, found in sizes:
        total += found.st_size
        if name[7:15] < oldest or total > MAX_USER_BYTES:
            expired.append(name)
    roll_up(mine, expired[::-1])
    for name in expired:
        mine.remove(name)


def roll_up_name(name: str, size: int) -> str:
    """Names a file's roll-up, with its size, since a killed job's record may be added to a day long over."""
    return f"{ROLL_UP}-{name[7:20]}-{size:07}.json"


def _lacks_roll_up(mine: Folder, name: str) -> bool:
    found = mine.stat(name)
    return found is not None and not (mine / usage_folder.NAME).stat(roll_up_name(name, found.st_size))


def roll_up(mine: Folder, names: list[str], most_bytes: float = float("inf")) -> None:
    """Writes the roll-ups that these files lack, in order, until it has read `most_bytes`. Never raises."""
    with surviving("rolling up the ledger"), suppress(OSError):  # as on a full disk
        if not (due := [name for name in names if _lacks_roll_up(mine, name)]):
            return
        from gputop_lock.records.runs import encode_runs, runs_of  # late, as it is needed once a day

        usage = usage_folder.made_in(mine)
        earlier = usage.names()
        for name in due:
            if most_bytes > 0 and (found := mine.stat(name)):
                # One that can't be read must not stay due for good.
                content, found = mine.read(name, 2 * MAX_FILE_BYTES) or (b"", found)
                new = roll_up_name(name, found.st_size)
                usage_folder.write(usage, new, encode_runs(runs_of(ends_in(content, os.geteuid()))))
                for old in earlier:
                    if old.startswith(new[:19]) and old < new:
                        usage.remove(old)
                most_bytes -= len(content)
        usage_folder.prune(usage, ROLL_UP)


def ends_in(content: bytes, uid: int) -> Iterator[Event]:
    """A file's events. Alerts, which can be most of it, are passed over unparsed."""
    lines = (line for line in content.splitlines() if b'"kind":"alert"' not in line)
    return (event for line in lines if (event := decode_event(line, uid)))


def decode_event(line: bytes, uid: int) -> Event | None:
    fields = Fields.parse(line)
    at, kind = fields.number("at"), fields.text("kind")
    if at is None or at > 2**33 or kind not in get_args(EventKind):
        return None
    return Event(
        at,
        cast(EventKind, kind),
        uid,
        user_name(uid),
        fields.text("job", 20),
        fields.text("name", 200),
        fields.text("cmd", 200),
        fields.text("session", 200),
        fields.texts("gpus", 8),
        fields.text("cause"),
        fields.whole("exit_status"),
        fields.number("seconds"),
        fields.number("waited"),
        fields.flag("unlocked"),
        fields.whole("need_mib"),
        fields.whole("peak_mib"),
        fields.number("mean_util"),
        fields.number("idle_seconds"),
        fields.whole("severity"),
        fields.whole("owner_uid"),
        fields.text("cwd", 200),
        fields.text("digest", 8),
        cast(JobKind, job_kind) if (job_kind := fields.text("job_kind")) in ("reserve", "python") else None,
        min(1.0, fields.number("portion") or 0) or None,
        fields.whole("step"),
        fields.signed("loss"),
        fields.text("batch", 20),
    )


def events_since(folders: Folders, since: float, only_uid: int | None = None, holding: bytes = b"") -> Iterator[Event]:
    """Yields the events user by user, as written. Lines without the bytes `holding` are passed over unparsed."""
    for uid, folder in folders.everyones_records(only_uid):
        for name in _files(folder):
            read = folder.read(name, 2 * MAX_FILE_BYTES) if name[7:15] >= day_name(since) else None
            for line in read[0].splitlines() if read else ():
                if holding in line and (event := decode_event(line, uid)) and event.at >= since:
                    yield event


def events_of(folders: Folders, job_id: str, uid: int | None, since: float = 0.0) -> Iterator[Event]:
    return events_since(folders, since, uid, f'"job":"{job_id}"'.encode())


class LedgerListing:
    """Lists one user's ledger files, again only when their folder has changed."""

    def __init__(self) -> None:
        self._changed, self._names = -1, list[str]()

    def names(self, folder: Folder, now: float) -> list[str]:
        changed = found.st_mtime_ns if (found := folder.stat(".")) else 0
        if changed != self._changed or now - changed / 1e9 < 1:  # a second change within a clock's tick would not show
            self._changed, self._names = changed, ledger_files(folder, now)
        return self._names


class RecentEvents:
    """The latest events of all users. A busy colleague can't push the viewer's own out."""

    def __init__(self, folders: Folders) -> None:
        self._folders = folders
        self._users: dict[str, _UsersTails] = {}  # by the name of their folder
        self._events: tuple[Event, ...] = ()

    def read(self, now: float) -> tuple[Event, ...]:
        known, folders = self._users, self._folders
        self._users = {name: known.get(name) or _UsersTails(folders, name) for name in folders.records.names()}
        changed = [user for user in self._users.values() if user.catch_up(now)]
        if changed or known.keys() - self._users.keys():
            tails = (each for name in sorted(self._users) for _, each in self._users[name].tails.values())
            events = sorted((event for each in tails for event in each if event.at <= now + 60), key=attrgetter("at"))
            mine = [event for event in events[:-_RECENT_EVENTS] if event.uid == os.geteuid()]
            self._events = (*mine[-_RECENT_EVENTS // 3 :], *events[-_RECENT_EVENTS:])
        return self._events


class _UsersTails:
    """The ends of one user's last two ledger files. While they record nothing, a look costs two `stat` calls."""

    def __init__(self, folders: Folders, name: str) -> None:
        self._folders, self._name, self._folder = folders, name, folders.records / name
        self._listing, self._newest = LedgerListing(), ""
        self._version: object = None
        self.tails: dict[str, tuple[int, list[Event]]] = {}  # by file: how far it has been read, and its events

    def catch_up(self, now: float) -> bool:
        """Reads what is new, and returns whether there was any."""
        folder, newest = self._folders.records.stat(self._name), self._folder.stat(self._newest)
        # With the time, because the record of a killed job can go into an earlier day's file.
        version = folder and folder.st_ctime_ns, newest and newest.st_size, now // _TRUSTED_SECONDS
        if version == self._version:
            return False
        self._version = version if folder and abs(now - folder.st_ctime) > 1 else None
        known, self.tails = self.tails, {}
        if (uid := self._folders.owner_of(self._name)) is not None:
            for name in self._listing.names(self._folder, now)[-2:]:
                self._newest = name
                with suppress(OSError):
                    self.tails[name] = _follow(self._folder, name, uid, known.get(name, (0, [])))
        return known.keys() != self.tails.keys() or any(known[name] is not self.tails[name] for name in known)


def _follow(folder: Folder, name: str, uid: int, known: tuple[int, list[Event]]) -> tuple[int, list[Event]]:
    found = folder.stat(name)
    if found is None or found.st_size == known[0]:
        return known
    offset, events = known if found.st_size > known[0] else (0, [])
    start = max(offset, found.st_size - _RECENT_BYTES)
    with closing(folder.open(name)) as fd:
        new = os.pread(fd, found.st_size - start, start)
    whole = new[: new.rfind(b"\n") + 1]
    if not whole:
        return known
    added = [event for line in whole.splitlines() if (event := decode_event(line, uid))]
    return start + len(whole), [*events, *added][-_RECENT_EVENTS:]
