import argparse
import re
import sys
import threading

from prometheus_client import CollectorRegistry, generate_latest, start_http_server
from prometheus_client.core import Metric

from gputop_lock.base.folders import Folders
from gputop_lock.base.text import clean
from gputop_lock.cli.parser import Parser, checked
from gputop_lock.config import load_settings
from gputop_lock.errors import GpulockError, UsageError
from gputop_lock.jobs.notices import say
from gputop_lock.model import Snapshot
from gputop_lock.monitor.monitor import Monitor
from gputop_lock.monitor.sampler import Sampler
from gputop_lock.records.history import STEP_SECONDS
from gputop_lock.render.metrics import metrics

_ADDRESS = re.compile(r"(?:\[([\w:.%]+)\]:|([\w.-]*):)?([0-9]{1,5})")


class _Latest:
    """A scrape gets the last Snapshot, so it never waits for the driver, however many come at once."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot

    def keep(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot

    def collect(self) -> list[Metric]:
        return metrics(self._snapshot)


def configure(parser: Parser) -> None:
    serve = "serve them until stopped, on 127.0.0.1 unless HOST is given"
    parser.add_argument("--listen", type=checked(address), metavar="[HOST:]PORT", help=serve)
    parser.examples("gpulock metrics", "gpulock metrics --listen 9847")


def address(spelled: str) -> tuple[str, int]:
    found = _ADDRESS.fullmatch(spelled.strip())
    if not found or int(found[3]) > 65535:
        raise UsageError(f"'{clean(spelled, 60)}' is not an address: write 9847, 0.0.0.0:9847 or [::1]:9847")
    return found[1] or found[2] or "127.0.0.1", int(found[3])


def main(args: argparse.Namespace) -> int:
    monitor = Monitor(load_settings(), Folders.locate())
    latest, registry = _Latest(monitor.snapshot(events=False)), CollectorRegistry()
    registry.register(latest)
    if args.listen is None:
        sys.stdout.buffer.write(generate_latest(registry))
        return 0
    host, port = args.listen
    shown = f"[{host}]" if ":" in host else host
    try:
        server, _ = start_http_server(port, host, registry)
    except (OSError, UnicodeError) as error:
        raise GpulockError(clean(f"can't listen on {shown}:{port}: {getattr(error, 'strerror', error)}")) from None
    server.handle_error = lambda *_: None  # type: ignore[method-assign]  # a scraper that hangs up is no fault
    Sampler(monitor, STEP_SECONDS, latest.keep).start()
    say(f"serving http://{shown}:{server.server_port}/metrics")
    threading.Event().wait()  # until a signal ends it
    return 0
