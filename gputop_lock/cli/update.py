import argparse

from gputop_lock.base.checks import time_limit
from gputop_lock.base.folders import Folders
from gputop_lock.base.times import in_full
from gputop_lock.cli.parser import Parser, checked
from gputop_lock.cli.queue_options import parse_priority
from gputop_lock.config import load_settings
from gputop_lock.errors import UsageError
from gputop_lock.jobs.bookings import find_bookings
from gputop_lock.jobs.notices import say
from gputop_lock.monitor.booking import change_length
from gputop_lock.monitor.monitor import Monitor
from gputop_lock.stored.catalog import Catalog
from gputop_lock.stored.changes import Change, LimitChange, Update


def _limit_change(text: str) -> LimitChange:
    return LimitChange(time_limit(text.strip().removeprefix("+")), text.strip().startswith("+"))


def configure(parser: Parser) -> None:
    add = parser.add_argument
    add("ids", nargs="+", metavar="ID", help="a job's or booking's id or its start, or the name of one of mine")
    add(
        "--time", type=checked(_limit_change), metavar="D|+D", help="the limit, counted from its start; or so much more"
    )
    add("--priority", type=checked(parse_priority), metavar="N", help="among my own waiting jobs; higher first")
    hold = parser.add_mutually_exclusive_group().add_argument
    hold("--hold", action="store_true", default=None, help="keep a waiting job from starting")
    hold("--unhold", action="store_false", dest="hold", default=None, help="let it start again")
    parser.examples(
        "gpulock update k3f --time 12h", "gpulock update notebook --time +1h", "gpulock update k3f p7a --hold"
    )


def main(args: argparse.Namespace) -> int:
    if (change := Change(args.time, args.priority, args.hold)) == Change():
        raise UsageError("say what to change: --time, --priority, --hold or --unhold")
    monitor = Monitor(load_settings(), Folders.locate())
    catalog = Catalog(monitor.board)
    booked = find_bookings(args.ids, lambda: catalog.live, monitor.folders)
    if booked and change != Change(args.time):
        raise UsageError("a booking has no priority or hold: only its --time can be changed")
    update = Update(monitor, [catalog.find_live(word) for word in args.ids if word not in booked], change)
    for booking in dict.fromkeys(booked.values()):
        booking = change_length(monitor.folders, booking, args.time.of(booking.id, booking.time_limit))
        say(f"{booking.id} is booked until {in_full(booking.until)}")
    for line in update.carry_out():  # only once all have been found good
        say(line)
    return 0
