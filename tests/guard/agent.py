"""Stands in for a coding agent: JSON payloads in Claude Code's hook format."""

import json


def payload(line, **fields):
    call = {"session_id": "s-1", "cwd": "/", "hook_event_name": "PreToolUse", "tool_name": "Bash"}
    return json.dumps(call | {"tool_input": {"command": line, "timeout": 5000}} | fields)


def send(machine, text, **options):
    """The hook's reply; None if it stays silent."""
    done = machine.gpulock("hook", input=text, **options)
    assert (done.returncode, done.stderr) == (0, "")
    assert '"allow"' not in done.stdout
    return json.loads(done.stdout) if done.stdout else None


def ask(machine, line, **options):
    reply = send(machine, payload(line), **options)
    return reply and reply["hookSpecificOutput"]


def wrapped(machine, line, **options):
    return ask(machine, line, **options)["updatedInput"]["command"]
