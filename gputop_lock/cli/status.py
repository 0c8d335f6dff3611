import argparse
import json

from gputop_lock.cli.parser import Parser
from gputop_lock.config import load_settings
from gputop_lock.folders import Folders
from gputop_lock.monitor.monitor import Monitor
from gputop_lock.render.status_json import status_json
from gputop_lock.render.status_text import status_text


def configure(parser: Parser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON, for programs")
    parser.examples("gpulock status", "gpulock status --json | jq '.waiting | length'")


def main(args: argparse.Namespace) -> int:
    settings = load_settings()
    snapshot = Monitor(settings, Folders.locate()).snapshot(events=False)
    print(json.dumps(status_json(snapshot, settings)) if args.json else status_text(snapshot, settings))
    return 0
