"""How long the commands that start all day take, each run in turn with its peer."""

import json
import statistics
import sys
import time

ROUNDS = 21
NVITOP, PYTHON = ("nvitop", "-1"), (sys.executable, "-c", "pass")


def hook_call(line):
    return json.dumps(
        {"session_id": "s", "hook_event_name": "PreToolUse", "tool_name": "Bash", "tool_input": {"command": line}}
    )


CASES = {
    "status --json": (("status", "--json"), "", NVITOP),
    "run -- true": (("run", "--share", "--", "true"), "", NVITOP),
    "hook on git status": (("hook",), hook_call("git status && ls -la src"), PYTHON),
    "hook on a Python line that is no GPU job": (("hook",), hook_call("python -m pytest tests/test_units.py"), PYTHON),
    "band": (("band",), "", PYTHON),
}


def milliseconds(machine, command, stdin):
    began = time.monotonic()
    done = machine.call(*command, input=stdin)
    assert done.returncode == 0, done.stderr
    return 1000 * (time.monotonic() - began)


def compare(machine, report):
    for name, (arguments, stdin, peer) in CASES.items():
        rounds = [
            [milliseconds(machine, each, stdin) for each in (("gpulock", *arguments), peer)] for _ in range(ROUNDS)
        ]
        report(f"{name}, ms", *map(statistics.median, zip(*rounds, strict=True)))
