"""`gpulock check`: is this shell line a GPU job, and why."""

import argparse
import json
import sys

from gputop_lock.base.folders import Folders
from gputop_lock.base.units import format_size
from gputop_lock.cli.parser import Parser
from gputop_lock.config import load_settings
from gputop_lock.errors import UsageError
from gputop_lock.guard.verdict import Verdict, classify

MAX_LINE_BYTES = 16 << 20


def configure(parser: Parser) -> None:
    parser.examples("gpulock check 'cd exp && python train.py --device cuda:1 # gpu 8g'")
    parser.add_argument("line", metavar="LINE", help="a shell line, in quotes; - reads it from stdin. It is not run")
    parser.add_argument("--json", action="store_true", help="print gpu, why, need_mib and devices as JSON")


def main(args: argparse.Namespace) -> int:
    guard = load_settings().guard
    line = _read_stdin() if args.line == "-" else args.line
    verdict = classify(line, guard.extra_patterns, guard.skip_patterns, Folders.locate().state.path)
    print(json.dumps(_as_json(verdict)) if args.json else _as_text(verdict))
    return 0


def _read_stdin() -> str:
    content = sys.stdin.buffer.read(MAX_LINE_BYTES + 1)
    if len(content) > MAX_LINE_BYTES:
        raise UsageError("the line is longer than the limit of 16 MiB")
    return content.decode("utf-8-sig", "replace")


def _as_json(verdict: Verdict) -> dict[str, object]:
    devices = [int(device) if device.isdigit() else device for device in verdict.devices]
    return {"gpu": verdict.gpu, "why": verdict.why, "need_mib": verdict.need_mib, "devices": devices or None}


def _as_text(verdict: Verdict) -> str:
    rows = [f"{'GPU job' if verdict.gpu else 'Not a GPU job'}: {verdict.why}"]
    if verdict.need_mib:
        rows.append(f"Memory: {format_size(verdict.need_mib)}")
    if verdict.devices:
        rows.append(f"Devices: {','.join(verdict.devices)}")
    return "\n".join(rows)
