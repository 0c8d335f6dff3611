"""`gpulock check`: is this shell line a GPU job, and why."""

import argparse
import json
import sys

from gputop_lock.base.folders import Folders
from gputop_lock.base.text import clean
from gputop_lock.base.units import format_size
from gputop_lock.cli.parser import Parser
from gputop_lock.config import load_settings
from gputop_lock.errors import UsageError
from gputop_lock.guard.classify import Classification, classify
from gputop_lock.guard.project import Project

MAX_LINE_BYTES = 16 << 20


def configure(parser: Parser) -> None:
    parser.examples("gpulock check 'cd exp && python train.py --device cuda:1 # gpu 8g'")
    parser.add_argument("line", metavar="LINE", help="a shell line, in quotes; - reads it from stdin. It is not run")
    parser.add_argument("--json", action="store_true", help="print the answer as JSON")


def main(args: argparse.Namespace) -> int:
    guard = load_settings().guard
    line = _read_stdin() if args.line == "-" else args.line
    folders = Folders.locate()
    with Project("", folders) as project:
        classified = classify(line, guard.extra_patterns, guard.skip_patterns, folders.state.path, project)
        if project.hung_on:
            print(f"gpulock: {clean(project.hung_on)} could not be read in time", file=sys.stderr)
    print(json.dumps(_as_json(classified)) if args.json else _as_text(classified))
    return 0


def _read_stdin() -> str:
    content = sys.stdin.buffer.read(MAX_LINE_BYTES + 1)
    if len(content) > MAX_LINE_BYTES:
        raise UsageError("the line is longer than the limit of 16 MiB")
    return content.decode("utf-8-sig", "replace")


def _as_json(classified: Classification) -> dict[str, object]:
    devices = [int(device) if device.isdigit() else device for device in classified.devices]
    need_mib = classified.need_mib or classified.peak_mib
    place = {"file": classified.file, "line": classified.line} if classified.file else {}
    return {"gpu": classified.gpu, "why": classified.why, "need_mib": need_mib, "devices": devices or None, **place}


def _as_text(classified: Classification) -> str:
    rows = [f"{'GPU job' if classified.gpu else 'Not a GPU job'}: {classified.why}"]
    if classified.need_mib:
        rows.append(f"Memory: {format_size(classified.need_mib)}")
    elif classified.peak_mib:
        rows.append(f"Memory: {format_size(classified.peak_mib)}, its peak when it last ran")
    if classified.devices:
        rows.append(f"Devices: {','.join(classified.devices)}")
    return "\n".join(rows)
