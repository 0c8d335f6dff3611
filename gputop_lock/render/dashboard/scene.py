"""A Snapshot and a View, with the look-ups that several panes need worked out once."""

import sys
from collections import defaultdict
from collections.abc import Callable, Hashable
from functools import cached_property
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

from gputop_lock.base.logins import short_logins
from gputop_lock.model import WARNING, Alert, Gpu, Job, Snapshot
from gputop_lock.monitor.details import Details
from gputop_lock.records.archive import Past
from gputop_lock.records.history import SPAN_SECONDS
from gputop_lock.render.dashboard.rows import Row, Span, cells
from gputop_lock.render.dashboard.style import (
    GREY,
    JOB_COLOURS,
    JOB_TEXTURES,
    PLAIN,
    STRONG,
    UNOWNED_TEXTURE,
    CellStyle,
)
from gputop_lock.render.dashboard.view import View
from gputop_lock.render.wording import LOGIN_CELLS, addressed, logins_in, short_session, viewer_login, with_short_logins

T = TypeVar("T")

_YOUNG_SPANS = (60.0, 120.0, 180.0, 240.0, 360.0)
_identity = attrgetter(
    *("id", "uid", "user", "session", "name", "cmd", "kind", "batch", "stalled", "delay"),
    *("gpus", "count", "shared", "cap_percent", "need_mib", "declared"),
)
_memory = attrgetter("uuid", "index", "instance", "name", "split", "used_mib", "total_mib", "unified", "processes")
_JOB_STYLES = [CellStyle(colour) for colour in JOB_COLOURS]


class Memo:
    """Keeps costly parts from one frame to the next. A slot holds only its latest value, so it never grows."""

    def __init__(self) -> None:
        self._slots: dict[Hashable, tuple[object, Any]] = {}

    def get(self, slot: Hashable, inputs: object, make: Callable[[], T]) -> T:
        kept = self._slots.get(slot)
        if kept is None or kept[0] != inputs:
            kept = self._slots[slot] = (inputs, make())
        value: T = kept[1]
        return value

    def stamp(self, slot: Hashable, inputs: object) -> object:
        """The same object for as long as the inputs stay equal. It is quicker to compare than they are."""
        return self.get(slot, inputs, object)


class Extras(NamedTuple):
    """What takes too long to be in every Snapshot. Each is None until it has been read."""

    past: Past | None = None
    details: Details | None = None
    # Is given a subject, a stamp and slow work, and may answer with the subject's last rows, or None, meanwhile.
    plotter: Callable[[Hashable, object, Callable[[], list[Row]]], list[Row] | None] = lambda _, __, work: work()


class Scene:
    def __init__(self, snapshot: Snapshot, view: View, memo: Memo, extras: Extras | None = None) -> None:
        self.extras = extras or Extras()
        self.past = self.extras.past if view.span > SPAN_SECONDS else Past.recent(snapshot, view.span)
        self.snapshot = snapshot
        self.roughly_now = snapshot.at // 10 * 10  # for words that need not change every second
        self.view = view
        self.memo = memo
        self.usable = snapshot.usable
        self.holders = {gpu.uuid: snapshot.holders(gpu) for gpu in snapshot.gpus}
        self.label_width = max((len(gpu.label) for gpu in snapshot.gpus), default=1)
        self._shares: dict[int, dict[str, int]] = {}
        self._gpus: dict[tuple[str, ...], list[Gpu]] = {}
        self.warnings: dict[str | None, list[Alert]] = {}  # by job id
        for alert in snapshot.alerts:
            if alert.severity >= WARNING:
                self.warnings.setdefault(alert.job, []).append(alert)

    @cached_property
    def _sessions(self) -> defaultdict[str, set[str]]:
        sessions = defaultdict(set)
        for job in (*self.snapshot.running, *self.snapshot.waiting):
            if job.session:
                sessions[job.user].add(job.session)
        return sessions

    @cached_property
    def span(self) -> float:
        """Seconds that the charts cover: less than was chosen while that would leave most of them blank."""
        history = self.snapshot.history
        if self.view.span != SPAN_SECONDS:
            return self.view.span
        age = self.snapshot.at - history[0].at if history else 0
        return next((span for span in _YOUNG_SPANS if age <= span), SPAN_SECONDS)

    @cached_property
    def planned(self) -> list[tuple[float, int, tuple[str, ...]]]:
        """The start, the place and the GPUs of each waiter that has an expected start."""
        waiters = enumerate(self.snapshot.waiting, 1)
        return [(job.starts_at, place, job.starts_on) for place, job in waiters if job.starts_at is not None]

    # For the Memo, three stamps. Each changes with all that changes the one before.

    @cached_property
    def roster(self) -> object:
        """Changes with which jobs there are and have been, and with the View."""
        snapshot = self.snapshot
        jobs = [*map(_identity, snapshot.running)], [*map(_identity, snapshot.waiting)], snapshot.events
        stored = snapshot.without_gpu, snapshot.more_waiting
        return self.memo.stamp("roster", (jobs, stored, snapshot.viewer_uid, snapshot.cap_percent, self.view))

    @cached_property
    def holdings(self) -> object:
        """Changes with the memory and the CPU that each uses, but not with progress or the other meters."""
        snapshot = self.snapshot
        use = [*map(_memory, snapshot.gpus)], snapshot.job_cpu_percent, snapshot.job_ram_mib
        return self.memo.stamp("holdings", (self.roster, use))

    @cached_property
    def jobs_state(self) -> object:
        """Changes with anything that is said about jobs."""
        snapshot = self.snapshot
        cards = [(gpu.drain, gpu.withheld) for gpu in self.usable]
        jobs = snapshot.running, snapshot.waiting, snapshot.alerts, snapshot.bookings
        return self.memo.stamp("jobs", (self.holdings, self.roughly_now, cards, jobs))

    def gpus_of(self, job: Job) -> list[Gpu]:
        if job.gpus not in self._gpus:
            self._gpus[job.gpus] = self.snapshot.gpus_of(job)
        return self._gpus[job.gpus]

    def is_mine(self, uid: int | None) -> bool:
        return uid == self.snapshot.viewer_uid

    def passes(self, uid: int | None, *texts: object) -> bool:
        """Whether a row of that person's, which says these things, is left by `m` and by every word of the filter."""
        if self.view.mine_only and not self.is_mine(uid):
            return False
        return not self.view.filter or self.view.matches(*texts, "you" if self.is_mine(uid) else None)

    def titled(self, title: str) -> str:
        """A pane's title, with what narrows it down."""
        return " · ".join(
            filter(None, [title, "mine" * self.view.mine_only, self.view.filter and f"/{self.view.filter}"])
        )

    @cached_property
    def login(self) -> str:
        return viewer_login(self.snapshot)

    @cached_property
    def logins(self) -> frozenset[str]:
        return logins_in(self.snapshot)

    def prose(self, sentence: str, room: int = sys.maxsize) -> str:
        """A reason, cause or alert, with "you" and short logins as in the rows beside it."""
        return with_short_logins(addressed(sentence, self.login), self.logins, room)

    def person(self, uid: int | None, user: str | None, suffix: str = "", room: int = LOGIN_CELLS) -> Span:
        """Names someone within `room` cells, apart from everyone else on the screen."""
        if self.is_mine(uid):
            return "you" + suffix, STRONG
        if user and cells(user) > room:
            user = short_logins(self.logins | {user}, room)[user]
        return (user or "?") + suffix, PLAIN

    def in_full(self, uid: int | None, user: str | None) -> Span:
        return self.person(uid, user, room=cells(user or ""))

    def owner(self, job: Job) -> Span:
        """Whose job it is, with the session where that person has several at work."""
        several = job.session and len(self._sessions[job.user]) > 1
        return self.person(job.uid, job.user, f"·{short_session(job.session)}" if several else "")

    def style(self, job_id: str | None) -> CellStyle:
        place = self.view.job_colours.get(job_id or "")
        return CellStyle(GREY) if place is None else _JOB_STYLES[place]

    def swatch(self, job_id: str | None, glyph: str) -> Span:
        """The cell that stands for a job's memory: `glyph` in its colour, or else its texture."""
        if self.view.colour:
            return glyph, self.style(job_id)
        place = self.view.job_colours.get(job_id or "")
        return UNOWNED_TEXTURE if place is None else JOB_TEXTURES[place % len(JOB_TEXTURES)], PLAIN

    def cap_percent(self, gpu: Gpu) -> int | None:
        """How full sharing jobs may make this GPU. None while one job has it alone."""
        holders = self.holders[gpu.uuid]
        if any(not job.shared for job in holders):
            return None
        return min((job.cap_percent for job in holders), default=self.snapshot.cap_percent)

    def shares(self, gpu: Gpu) -> dict[str, int]:
        """MiB by job id, oldest job first."""
        if id(gpu) in self._shares:
            return self._shares[id(gpu)]
        used = self._shares[id(gpu)] = {job.id: 0 for job in self.holders[gpu.uuid]}
        for process in gpu.processes:
            if process.job:
                used[process.job] = used.get(process.job, 0) + (process.used_mib or 0)
        return used
