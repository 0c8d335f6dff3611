"""Reads Details with psutil. A process stuck in the driver can block any of it, so keep it off a thread that draws."""

import os
import re
import time
from contextlib import suppress
from functools import lru_cache

import psutil

from gputop_lock.base import procfs
from gputop_lock.base.folders import Folders
from gputop_lock.base.masking import MASK, is_secret_name, mask_argv, mask_line
from gputop_lock.base.text import clean
from gputop_lock.locks.board import Board
from gputop_lock.locks.tickets import Pid, Ticket
from gputop_lock.monitor.details import Details, ProcessFacts, Wish

_MOST_PROCESSES, _MOST_VARIABLES, _LONGEST_TEXT = 1000, 2000, 8192
_FIRST_LOOK_SECONDS = 0.15
# Secrets that are seldom on a command line, and often in an environment.
_SECRET_VARIABLE = re.compile(r"_PWD$|WEBHOOK|COOKIE|PRIVATE|CONNECTION_STRING|(^|_)(DSN|JWT)$", re.IGNORECASE)
_URL_TOKEN = re.compile(r"(https?://)[^\s/:@]+(?=@)")


class Inspector:
    """Reads Details, for one thread. It remembers the last look, from which CPU use is counted."""

    def __init__(self, folders: Folders) -> None:
        self._board = Board(folders)
        self._watched: dict[Pid, psutil.Process] = {}

    def read(self, wish: Wish) -> Details:
        ticket = self._ticket(wish.job) if wish.job else None
        roots = _vouched_for(ticket) if ticket else [wish.root] if wish.root and _lives(wish.root) else []
        family = [Pid(each.pid, each.started) for root in roots for each in procfs.descendants(root.pid)]
        # The keepers are no part of a job's work; a job that has nothing else, as while it waits, shows them.
        work = [each for each in (*roots, *family) if not ticket or each not in ticket.supervisors] or roots
        details = Details(self._look_at(list(dict.fromkeys([*work, *wish.others]))[:_MOST_PROCESSES]))
        main = next((each for each in roots if not ticket or each.pid == ticket.job.pid), None)
        return _in_full(main, details, with_environment=not ticket) if main else details

    def _ticket(self, job_id: str) -> Ticket | None:
        if claim := self._board.claim(job_id):
            return self._board.with_live(claim)
        return next((each for each in self._board.from_the_head() if each.job.id == job_id), None)

    def _look_at(self, pids: list[Pid]) -> tuple[ProcessFacts, ...]:
        before, self._watched = self._watched, {}
        for each in pids:
            with suppress(psutil.Error):
                self._watched[each] = before.get(each) or psutil.Process(each.pid)
                if each not in before:
                    self._watched[each].cpu_percent()
        first_look = not before.keys() & self._watched.keys()
        if first_look and self._watched:
            time.sleep(_FIRST_LOOK_SECONDS)
        found = (_facts(each, process, first_look or each in before) for each, process in self._watched.items())
        return tuple(filter(None, found))


def _lives(process: Pid) -> bool:
    return process.started is not None and procfs.start_of(process.pid) == process.started


def _vouched_for(ticket: Ticket) -> list[Pid]:
    """Anyone can write a ticket, so it counts only for processes of its own owner."""
    if ticket.namespace != procfs.pid_namespace():
        return []
    named = dict.fromkeys((*ticket.roots, *ticket.supervisors))
    return [each for each in named if _lives(each) and ticket.job.uid in (0, procfs.owner(each.pid))]


def _facts(which: Pid, process: psutil.Process, timed: bool) -> ProcessFacts | None:
    with suppress(psutil.Error), process.oneshot():
        uid, started = process.uids().real, which.started or 0
        facts = ProcessFacts(
            which.pid,
            started,
            process.ppid(),
            uid,
            procfs.user_name(uid),
            _command(which, process.name()),
            process.status(),
            procfs.start_time(started),
            process.num_threads(),
            process.cpu_percent() if timed else None,
            process.memory_info().rss >> 20,
        )
        return facts if _lives(which) else None  # asked last, so that all of it is about one process
    return None


@lru_cache(maxsize=_MOST_PROCESSES)
def _command(which: Pid, name: str) -> str:
    """Masking is slow. A process that becomes another program changes its name too."""
    return procfs.command(which.pid) or clean(name)


def _in_full(which: Pid, details: Details, with_environment: bool) -> Details:
    full = details
    with suppress(psutil.Error):
        process = psutil.Process(which.pid)
        full = full._replace(command=clean(mask_argv(process.cmdline()), _LONGEST_TEXT))
        full = full._replace(folder=clean(process.cwd(), _LONGEST_TEXT))
    if with_environment and procfs.owner(which.pid) == os.geteuid():
        variables = sorted(procfs.environment(which.pid).items())[:_MOST_VARIABLES]
        full = full._replace(environment=tuple((clean(name, 100), _masked(name, value)) for name, value in variables))
    return full if _lives(which) else details


def _masked(name: str, value: str) -> str:
    if value and (is_secret_name(name) or _SECRET_VARIABLE.search(name)):
        return MASK
    return clean(_URL_TOKEN.sub(rf"\1{MASK}", mask_line(value)), 2000)
