import argparse
import os
from typing import NamedTuple

from gputop_lock.base.checks import time_limit
from gputop_lock.base.files import describe
from gputop_lock.base.folders import Folders
from gputop_lock.base.times import in_full
from gputop_lock.base.units import MAX_SECONDS, format_duration, format_span
from gputop_lock.cli.parser import Parser, checked
from gputop_lock.config import load_settings
from gputop_lock.errors import GpulockError, UsageError
from gputop_lock.jobs.bookings import find_bookings
from gputop_lock.jobs.lookup import find_id, live_tickets, no_such_job
from gputop_lock.jobs.notices import say
from gputop_lock.locks import amendments
from gputop_lock.model import Job
from gputop_lock.monitor.booking import change_length
from gputop_lock.monitor.monitor import Monitor
from gputop_lock.render.when import ceiling_words, clock
from gputop_lock.scheduling.limits import ceiling_of
from gputop_lock.scheduling.machine import Machine


class _Change(NamedTuple):
    seconds: float
    adds: bool

    def of(self, job_id: str, limit: float | None) -> float:
        if self.adds and not limit:
            raise UsageError(f"{job_id} has no limit to add to: give it one, without the +")
        return min(MAX_SECONDS, self.seconds + (limit or 0) * self.adds)


def _change(text: str) -> _Change:
    return _Change(time_limit(text.strip().removeprefix("+")), text.strip().startswith("+"))


def configure(parser: Parser) -> None:
    parser.add_argument(
        "ids", nargs="+", metavar="ID", help="a job's or booking's id or its start, or the name of one of mine"
    )
    parser.add_argument(
        "--time",
        type=checked(_change),
        required=True,
        metavar="D|+D",
        help="the limit, counted from its start; or so much more",
    )
    parser.examples("gpulock update k3f --time 12h", "gpulock update notebook --time +1h")


def main(args: argparse.Namespace) -> int:
    monitor = Monitor(load_settings(), Folders.locate())
    folders, live = monitor.folders, live_tickets(monitor.board)
    machine = monitor.machine_of(monitor.glance(1))
    for job_id in set(amendments.own_ids(folders)) - live.keys():  # of jobs that were killed
        amendments.forget(folders, job_id)
    changed, booked = {}, find_bookings(args.ids, live, folders)
    for word in (word for word in args.ids if word not in booked):
        if (found := find_id(word, live, live, folders)) is None:
            raise no_such_job(word, "waiting or running job")
        changed[found] = _with_limit(amendments.amended(folders, live[found].job), args.time, machine)
    for booking in dict.fromkeys(booked.values()):
        booking = change_length(folders, booking, args.time.of(booking.id, booking.time_limit))
        say(f"{booking.id} is booked until {in_full(booking.until)}")
    for job in changed.values():  # only once all have been found good
        try:
            amendments.amend(folders, job)
        except OSError as error:
            raise GpulockError(f"can't change {job.id}: {describe(error)}") from None
        limit, now = job.time_limit or 0, machine.terms.now
        runs = any(each.id == job.id for each in machine.claims)
        say(f"{job.id} has a limit of {format_span(limit)}" + f", until {clock(job.since + limit, now)}" * runs)
    return 0


def _with_limit(job: Job, change: _Change, machine: Machine) -> Job:
    if job.uid != os.geteuid():
        raise UsageError(f"job {job.id} belongs to {job.user}; only they can change it")
    if job.legacy or job.kind in ("plugin", "flock"):
        raise UsageError(
            f"job {job.id} was started by {'gpulock 0.1.0' if job.legacy else 'another tool'}, which takes no new limit"
        )
    runs = any(each.id == job.id for each in machine.claims)
    before = job.time_limit if runs else machine.terms.policy.limit_of(job)
    changed = job._replace(time_limit=(limit := change.of(job.id, before)))
    if not runs:
        machine.terms.policy.require(changed, machine.gpus.values())
    elif limit <= (age := machine.terms.age(job)):
        raise UsageError(f"{job.id} has run for {format_duration(age)} already, and a limit counts from its start")
    elif before and age >= before:
        raise UsageError(f"{job.id} has reached its limit, and is being stopped")
    elif (
        (ceiling := ceiling_of(job, machine))
        and limit > ceiling.seconds
        and (ceiling.kind == "max_time" or (before and limit > before))
    ):
        raise UsageError(f"{job.id} can't have {format_span(limit)}: {ceiling_words(ceiling, machine.terms.now)}")
    return changed
