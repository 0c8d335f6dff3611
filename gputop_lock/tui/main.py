"""The `gpulock-tui` command."""

import argparse
import codecs
import gc
import os
import sys
import threading
from collections.abc import Sequence
from contextlib import ExitStack
from typing import NoReturn

from gputop_lock import __version__
from gputop_lock.base.folders import Folders
from gputop_lock.base.text import clean
from gputop_lock.base.units import parse_duration
from gputop_lock.config import Settings, load_settings
from gputop_lock.errors import GpulockError, UsageError
from gputop_lock.monitor.monitor import Monitor
from gputop_lock.tui.feed import Feed, LocalFeed

SHORTEST_INTERVAL, LONGEST_INTERVAL = 0.1, 3600.0

_EXAMPLES = """examples:
  gpulock-tui                 watch this machine; ? lists the keys, q closes it
  gpulock-tui --demo          try it on a simulated server, with no GPU
  gpulock-tui --host node7 --host node8
                              see where GPUs are free on other servers, over ssh
  tmux split-window -h -l 44 gpulock-tui
                              keep it in a side pane"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see `gpulock-tui --help`)")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="gpulock-tui",
        description="Shows this machine's GPUs, who holds them, who waits, and how the jobs are doing.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--host", action="append", metavar="H", help="show this server instead, over ssh; repeatable")
    source.add_argument("--demo", action="store_true", help="show a simulated six-GPU server at work")
    parser.add_argument("--interval", default="1", metavar="S", help="seconds between readings (default 1)")
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    try:
        arguments = _parser().parse_args(argv)
        return _show(arguments.demo, arguments.host, _interval(arguments.interval))
    except GpulockError as error:
        print(f"gpulock-tui: {clean(str(error), 1000)}", file=sys.stderr)
        return error.exit_status
    except KeyboardInterrupt:
        return 130


def _interval(spelled: str) -> float:
    try:
        seconds = parse_duration(spelled)
    except UsageError as error:
        raise UsageError(f"--interval: {error}") from None
    if not SHORTEST_INTERVAL <= seconds <= LONGEST_INTERVAL:
        raise UsageError(
            f"--interval must be from {SHORTEST_INTERVAL:g} to {LONGEST_INTERVAL:g} seconds, not {spelled}"
        )
    return seconds


def _started_feed(settings: Settings | None, hosts: list[str] | None, interval: float, stack: ExitStack) -> Feed:
    """Starts reading the hosts or this machine, or the demo if there are no settings. `stack` stops it."""
    if settings and hosts:
        from gputop_lock.tui.remote_feed import RemoteFeed

        remote = RemoteFeed(hosts, settings.remote_command, interval)
        remote.remotes.start()
        stack.callback(remote.remotes.stop)
        return remote
    if settings:
        feed = LocalFeed(Monitor(settings, Folders.locate()), interval)
    else:
        from gputop_lock.demo.stage import staged

        demo = stack.enter_context(staged())
        feed = LocalFeed(demo, interval, demo.with_made_up_past, demo.with_made_up_details, demo.environment)
    feed.sampler.start()
    stack.callback(feed.sampler.stop)
    return feed


def _show(demo: bool, hosts: list[str] | None, interval: float) -> int:
    settings = None if demo else load_settings()
    if hosts:
        from gputop_lock.monitor.remote.names import host_names

        hosts = host_names(hosts)
    if not (os.isatty(0) and os.isatty(2) and os.isatty(1)):
        raise UsageError("the dashboard needs a terminal (over ssh, use ssh -t); `gpulock status` prints the same once")
    if codecs.lookup(sys.stderr.encoding).name != "utf-8":
        raise UsageError("the dashboard needs UTF-8: if your terminal shows it, run LC_ALL=C.UTF-8 gpulock-tui")
    for name in ("COLUMNS", "LINES"):  # Textual would believe an exported size over the terminal's own
        os.environ.pop(name, None)
    if os.environ.get("NO_COLOR") == "":  # empty counts as unset, though not to Textual
        del os.environ["NO_COLOR"]
    stack, closing = ExitStack(), threading.Lock()

    def clean_up() -> None:
        with closing:  # a hang-up ends the app and wakes its watcher at the same moment
            stack.close()

    gc.disable()  # what loading makes lasts for good, so the collector may skip it
    try:
        feed = _started_feed(settings, hosts, interval, stack)

        # The rest loads while the driver starts up.
        from gputop_lock.tui import lifetime
        from gputop_lock.tui.opening import opening_frame

        lifetime.exit_on_signals()
        with opening_frame(feed, interval) as opening:
            lifetime.import_asyncio_without_tls()
            from gputop_lock.tui.app import Dashboard

            gc.freeze()
            gc.enable()
            return lifetime.run(Dashboard(feed, interval, opening), clean_up)
    finally:
        clean_up()
