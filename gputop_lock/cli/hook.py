"""`gpulock hook`: the guard that a coding agent calls before each shell command."""

import argparse
import json
import os
import sys

from gputop_lock.cli.parser import Parser
from gputop_lock.errors import GpulockError
from gputop_lock.guard.agents import MODULES, agent_named, calls

MAX_PAYLOAD_BYTES = 64 << 20


def configure(parser: Parser) -> None:
    parser.examples("gpulock hook --print-settings", "gpulock hook --agent codex --print-settings")
    parser.add_argument("--agent", choices=MODULES, default="claude", help="whose format to speak (default claude)")
    parser.add_argument(
        "--print-settings", action="store_true", help="print what to add to the agent's settings; edits nothing"
    )


def main(args: argparse.Namespace) -> int:
    agent, call = agent_named(args.agent), calls.Call()
    if args.print_settings:
        import shlex

        chosen = [] if args.agent == "claude" else ["--agent", args.agent]
        print(json.dumps(agent.settings(shlex.join([*_own_command(), "hook", *chosen])), indent=2))
        print(f"Merge this into {agent.SETTINGS_FILES}.", file=sys.stderr)
        return 0
    try:
        if sys.stdin.isatty():
            raise ValueError("it reads an agent's JSON on stdin; `gpulock hook --print-settings` shows the set-up")
        from gputop_lock.guard.hook import answer

        call = agent.read_call(calls.read_object(sys.stdin.buffer.read(MAX_PAYLOAD_BYTES)))
        answered = answer(call, _own_command())
    except Exception as error:  # whatever is wrong with gpulock, the agent's command has to go through
        from gputop_lock.base.failures import log_failure

        if not isinstance(error, GpulockError | OSError | ValueError):
            log_failure("answering a hook", error)
        answered = calls.notice(str(error) or type(error).__name__)
    if answered and (reply := agent.reply(call, answered)):
        print(json.dumps(reply))
    elif answered:
        print(answered.text, file=sys.stderr)
    return 0


def _own_command() -> list[str]:
    """By its full path: the agent's line may change PATH, as activating an environment does."""
    script = os.path.abspath(sys.argv[0])
    if os.path.basename(script) == "gpulock" and os.access(script, os.X_OK):
        return [script]
    # Without the agent's folder on the module path, where a file could stand in for one of Python's own.
    if sys.version_info >= (3, 11):
        return [sys.executable, "-P", "-m", "gputop_lock"]
    return [sys.executable, "-c", "import sys; sys.path[:] = filter(None, sys.path); import gputop_lock.__main__"]
