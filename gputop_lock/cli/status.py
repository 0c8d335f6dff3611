import argparse
import json

from gputop_lock import __version__
from gputop_lock.base.folders import Folders
from gputop_lock.cli.parser import Parser
from gputop_lock.config import load_settings
from gputop_lock.errors import EXIT_FAILED
from gputop_lock.jobs.notices import SLOW_NOTICE, say
from gputop_lock.monitor.monitor import Monitor
from gputop_lock.render.status_json import status_json
from gputop_lock.scheduling.overview import with_the_rest
from gputop_lock.stored.place import revive


def configure(parser: Parser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON, for programs")
    parser.add_argument("--host", action="append", metavar="H", help="show this server instead, over ssh; repeatable")
    parser.examples(
        "gpulock status", "gpulock status --json | jq '.waiting | length'", "gpulock status --host node7 --host node8"
    )


def main(args: argparse.Namespace) -> int:
    settings = load_settings()
    if args.host:
        return _others(args.host, settings.remote_command, args.json)
    monitor = Monitor(settings, Folders.locate())
    revive(monitor.folders)
    monitor.hardware.on_slow = lambda: say(SLOW_NOTICE)
    snapshot = monitor.glance()
    if args.json:
        if snapshot.more_waiting:
            snapshot = with_the_rest(snapshot, monitor.board.stored(whole=True)[0])
        print(json.dumps(status_json(snapshot, settings)))
        return 0
    from gputop_lock.cli.terminal import terminal_columns  # scripts that poll do without these
    from gputop_lock.render.status_text import status_text

    print(status_text(snapshot, settings, terminal_columns(), monitor.terms.policy_file.policy))
    return 0


def _others(names: list[str], command: str, as_json: bool) -> int:
    from gputop_lock.monitor.remote.client import read_once  # late, to keep the local status quick
    from gputop_lock.render.hosts import hosts_json, hosts_text

    hosts = read_once(names, command)
    print(json.dumps(hosts_json(hosts)) if as_json else hosts_text(hosts, __version__))
    return 0 if all(host.snapshot for host in hosts) else EXIT_FAILED
