"""Reads the tickets in the state folder. A ticket of ours is alive exactly while it is flocked."""

import fcntl
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING

from gputop_lock.base import procfs
from gputop_lock.base.fields import Fields
from gputop_lock.base.files import Folder, try_lock, unlock
from gputop_lock.base.folders import Folders
from gputop_lock.locks import amendments, presence, tickets
from gputop_lock.locks.live import LiveReader
from gputop_lock.locks.owned_ticket import is_beating, is_cancelled, is_deferring
from gputop_lock.locks.tickets import Pid, Ticket
from gputop_lock.model import Job
from gputop_lock.scheduling.likeness import shape_of
from gputop_lock.scheduling.turns import Turn

if TYPE_CHECKING:
    from gputop_lock.locks.stored_index import IndexReader
_start_of = attrgetter("job.since", "job.uptime")


class TicketFolder:
    """One folder of tickets. Each is parsed once; only a claim's name can come back with other content."""

    def __init__(self, folder: Folder, holds_claims: bool) -> None:
        self.folder, self._holds_claims = folder, holds_claims
        self._parsed: dict[str, tuple[bytes, Ticket]] = {}
        self.dead: dict[str, tuple[Ticket, os.stat_result]] = {}  # claims of killed jobs, which have yet to be recorded

    def names(self) -> list[str]:
        return self.among(self.folder.names())

    def among(self, listing: Sequence[str]) -> list[str]:
        names = [name for name in listing if name.endswith(".json")]
        if len(self._parsed) > len(names):
            self._parsed = {name: self._parsed[name] for name in names if name in self._parsed}
        return names

    def read(self, name: str) -> tuple[Ticket, os.stat_result] | None:
        try:
            fd, found = self.folder.open_and_stat(name)
        except OSError:
            return None
        alive = False
        try:
            alive = not try_lock(fd, fcntl.LOCK_SH)
            content, ticket = self._parsed.get(name, (b"", None))
            if ticket is None or self._holds_claims or ticket.job.uid != found.st_uid:
                now = os.read(fd, found.st_size) if found.st_size <= tickets.MAX_READ_BYTES else b""
                if ticket is None or (now, found.st_uid) != (content, ticket.job.uid):
                    ticket = self._parse(name, now, found)
        except OSError:
            return None
        finally:
            (os.close if alive else unlock)(fd)
        if ticket and not alive and ticket.job.kind != "plugin":
            if self._holds_claims:
                self.dead[name] = ticket, found
            else:
                self.remove_dead(ticket, found)
            return None
        return (ticket, found) if ticket else None

    def _parse(self, name: str, content: bytes, found: os.stat_result) -> Ticket | None:
        if not found.st_size:  # written on a full disk: a waiter keeps its place, a claim rests on its GPUs' locks
            return tickets.decode_ticket(Fields(None), name, found.st_uid) if tickets.parse_waiting_name(name) else None
        fields = Fields.parse(content)
        if not tickets.is_ours(fields):
            return plugin_ticket(fields, name, found, shared=self._holds_claims)
        if ticket := tickets.decode_ticket(fields, name, found.st_uid):
            self._parsed[name] = content, ticket
        return ticket

    def remove_dead(self, ticket: Ticket, found: os.stat_result) -> bool:
        """Removes a dead ticket of the caller's own. True for only one of the processes that try."""
        current = self.folder.stat(ticket.file) if found.st_uid == os.geteuid() else None
        if not (current and os.path.samestat(current, found)):  # a keeper may have published it anew
            return False
        removed = self.folder.remove(ticket.file)
        self.folder.remove(f"{ticket.job.id}.live")
        return removed


def plugin_ticket(fields: Fields, name: str, found: os.stat_result, shared: bool) -> Ticket | None:
    """Reads a ticket of the plugin's. It flocks none, so one counts while the process that wrote it lives."""
    pid = fields.whole("pid")
    process = procfs.process(pid) if pid else None
    if process is None or (uid := procfs.owner(process.pid)) is None:
        return None
    if found.st_uid not in (0, uid) or procfs.start_time(process.started) > found.st_mtime + 60:
        return None  # the pid has been given to another process since
    job = tickets.decode_plugin_job(fields, uid, shared)._replace(uptime=procfs.start_uptime(process.started))
    return Ticket(job, name, namespace=procfs.pid_namespace(), roots=(Pid(process.pid, process.started),))


class Board:
    def __init__(self, folders: Folders) -> None:
        self.folders = folders
        self._waiting = TicketFolder(folders.waiting, holds_claims=False)
        self._claims = TicketFolder(folders.jobs, holds_claims=True)
        self._turns: dict[str, Turn | None] = {}
        self._shapes: dict[str, int] = {}  # by the name of a waiting ticket
        self._listed: list[str] = []
        self._amended_ids: set[str] = set()
        self._index_names: list[str] | None = None  # None until `jobs` has been listed after the waiters
        self._indexes: IndexReader | None = None
        self._lives: dict[str, LiveReader] = {}  # by id

    def claims(self, but: str = "") -> list[Ticket]:
        """Reads the running jobs' claims, oldest first, without the file `but`."""
        self._claims.dead.clear()
        self._listed = self._list_jobs()
        found = [
            self._amended(_as_it_is(*read))
            for name in self._listed
            if name != but and (read := self._claims.read(name))
        ]
        if len(self._lives) > len(found):
            self._lives = {each.job.id: self._lives[each.job.id] for each in found if each.job.id in self._lives}
        return sorted(found, key=_start_of)

    def _list_jobs(self) -> list[str]:
        names = self.folders.jobs.names()
        self._amended_ids = {name.removesuffix(amendments.SUFFIX) for name in names if name.endswith(amendments.SUFFIX)}
        self._index_names = sorted(name for name in names if name.endswith(".queue"))
        return self._claims.among(names)

    def _amended(self, ticket: Ticket) -> Ticket:
        if ticket.job.id not in self._amended_ids:
            return ticket
        return ticket._replace(job=amendments.amended(self.folders, ticket.job))

    def has_new_claims(self) -> bool:
        """Whether any has appeared since they were last listed, and lives."""
        return any(map(self._claims.read, set(self._claims.names()).difference(self._listed)))

    def live_claims(self) -> list[Ticket]:
        return [self.with_live(claim) for claim in self.claims()]

    def claim(self, job_id: str, uuids: Iterable[str] = ()) -> Ticket | None:
        """A running job's claim, or a stand-in for it: see `unclaimed`."""
        if not job_id.isalnum():
            return None
        if read := self._claims.read(f"{job_id}.json"):
            return read[0]
        keys = presence.marks(self.folders.state).get(job_id)
        return self._stand_in(job_id, keys, uuids) if keys else None

    def unclaimed(self, claims: Sequence[Ticket], uuids: Iterable[str] = (), but: int | None = None) -> list[Ticket]:
        """Stand-ins for the running jobs that have only their presence marks, placed on the GPUs among `uuids`."""
        ids = presence.marks(self.folders.state, but).keys() - {claim.job.id for claim in claims}
        # Asked again, since one may have started or ended after the claims were listed.
        ids = {job_id for job_id in ids if not self._claims.read(f"{job_id}.json")}
        marked = presence.marks(self.folders.state, but) if ids else {}
        return [self._stand_in(job_id, marked[job_id], uuids) for job_id in sorted(ids & marked.keys())]

    def _stand_in(self, job_id: str, keys: set[int], uuids: Iterable[str]) -> Ticket:
        found = self.folders.jobs.stat(f"{job_id}.json")
        uid = found.st_uid if found else None
        known = tuple(uuid for uuid in uuids if presence.gpu_key(uuid) in keys) or ("?",)
        gpus = () if presence.WHOLE_MACHINE in keys else known
        job = Job(job_id, uid, procfs.user_name(uid), cmd="(its ticket is missing)", since=time.time(), gpus=gpus)
        return Ticket(job, f"{job_id}.json")

    def dead_claims(self) -> list[tuple[Ticket, os.stat_result]]:
        """Those that the last listing found unlocked, because every process of their job was killed."""
        return list(self._claims.dead.values())

    def remove_dead(self, claim: Ticket, found: os.stat_result) -> bool:
        self._claims.dead.pop(claim.file, None)
        return self._claims.remove_dead(claim, found)

    def waiter(self, name: str) -> Ticket | None:
        read = self._waiting.read(name)
        if read is None:
            return None
        ticket, found = self._amended(read[0]), read[1]
        if ticket.job.kind == "plugin":
            return ticket
        if ticket.turn is None or is_cancelled(found):
            return None
        if ticket.job.delay:
            return ticket._replace(job=ticket.job._replace(stalled=True))
        ticket = ticket._replace(deferring=True) if is_deferring(found) else ticket
        if is_beating(found):
            return ticket
        blocked = is_beating(found, blocked=True)
        return ticket._replace(job=ticket.job._replace(blocked=blocked, stalled=not blocked))

    def waiting(self) -> list[Ticket]:
        """Our own tickets, in queue order."""
        return list(self.from_the_head())

    def from_the_head(self) -> Iterator[Ticket]:
        return self._read_waiters(sorted(self._named_turns()))

    def before(self, turn: Turn, file: str) -> Iterator[Ticket]:
        """Yields the waiters before that turn, nearest first, each read only when it is asked for."""
        return self._read_waiters(sorted((each for each in self._named_turns() if each < (turn, file)), reverse=True))

    def leading(self, depth: int, but: str = "") -> list[Ticket]:
        """The first `depth` waiters of each shape that are awake, without the file `but`. No other can start next.

        A ticket is read once to learn its shape, so a long queue of like jobs costs little more than its listing.
        """
        turns, found = sorted(self._named_turns()), []
        if len(self._shapes) > 2 * len(turns):
            self._shapes = {name: self._shapes[name] for _, name in turns if name in self._shapes}
        if changing := tuple(f"-{job_id}.json" for job_id in self._amended_ids):
            self._shapes = {name: shape for name, shape in self._shapes.items() if not name.endswith(changing)}
        shapes, counts = self._shapes, dict[int | None, int]()
        for _, name in turns:
            if counts.get(shapes.get(name), 0) < depth and (ticket := self.waiter(name)) and ticket.turn:
                shape = shapes[name] = hash(shape_of(ticket.job))
                if not ticket.job.stalled and counts.get(shape, 0) < depth:
                    counts[shape] = counts.get(shape, 0) + 1
                    found += [ticket] * (name != but)
        for job in self.stored()[0]:
            if not job.stalled and counts.get(shape := hash(shape_of(job)), 0) < depth:
                counts[shape] = counts.get(shape, 0) + 1
                found.append(Ticket(job))
        return found

    def stored(self, whole: bool = False, but_uid: int | None = None) -> tuple[list[Job], dict[str, int]]:
        """The stored jobs that have no ticket, and by user how many more there are. List the waiters first.

        Without `whole`, it reads only those that can matter to the scheduler.
        """
        if self._index_names is None:
            self._list_jobs()
        if not self._index_names:
            return [], {}
        from gputop_lock.locks import stored_index  # most commands never meet one

        self._indexes = self._indexes or stored_index.IndexReader(self.folders.jobs)
        waiters, claims = {name.rpartition("-")[2]: name for name in self._turns}, set(self._listed)

        def has_ticket(file: str) -> bool:
            return file in claims or (file in waiters and self._waiting.read(waiters[file]) is not None)

        jobs, more = [], dict[str, int]()
        for index in self._indexes.read(self._index_names, whole, but_uid):
            jobs += [job for job in index.jobs if not has_ticket(f"{job.id}.json")]
            if index.more:
                user = procfs.user_name(index.uid)
                more[user] = more.get(user, 0) + index.more
        return sorted(jobs, key=lambda job: job.turn), more

    def plugin_waiters(self) -> list[Ticket]:
        names = sorted(name for name in self._waiting.names() if self._turns.get(name) is None)
        return [ticket for name in names if (ticket := self.waiter(name)) and ticket.job.kind == "plugin"]

    def _named_turns(self) -> list[tuple[Turn, str]]:
        known = self._turns
        self._turns = {name: known.get(name) or _turn_in(name) for name in self._waiting.names()}
        self._index_names = None
        if self._turns:  # for their amendments
            self._list_jobs()
        return [(turn, name) for name, turn in self._turns.items() if turn]

    def _read_waiters(self, turns: list[tuple[Turn, str]]) -> Iterator[Ticket]:
        return (ticket for _, name in turns if (ticket := self.waiter(name)) and ticket.turn)

    def with_live(self, claim: Ticket) -> Ticket:
        """The claim, with what its keeper has published since."""
        read = self.folders.jobs.read(f"{claim.job.id}.live", tickets.MAX_READ_BYTES)
        if read is None or read[1].st_uid != claim.job.uid:
            return claim
        reader = self._lives.get(claim.job.id)
        if reader is None or reader.claim is not claim:
            reader = self._lives[claim.job.id] = LiveReader(claim)
        return reader.read(read[0])


def _as_it_is(claim: Ticket, found: os.stat_result) -> Ticket:
    """Takes a preemptible job for a regular one while its keeper is stopped or dead, as it would not make way."""
    if claim.job.preemptible and not is_beating(found):
        return claim._replace(job=claim.job._replace(preemptible=False))
    return claim


def _turn_in(name: str) -> Turn | None:
    return found[0] if (found := tickets.parse_waiting_name(name)) else None
