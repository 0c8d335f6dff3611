"""Claude Code's hook format. No reply made here approves a command: that stays with the user's permission rules."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from gputop_lock.base.text import clean

BEFORE_TOOL, SESSION_START = "PreToolUse", "SessionStart"

Reply = dict[str, Any]


class Call(NamedTuple):
    event: str
    session: str
    agent: str  # a subagent's type, if one made the call
    command: str | None  # None unless a shell command is about to run
    tool_input: dict[str, Any]


def read_call(payload: bytes) -> Call:
    """Raises ValueError if it is malformed."""
    try:
        fields = json.loads(payload)
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict):
        raise ValueError("the hook's input is not a JSON object")
    event = fields.get("hook_event_name", BEFORE_TOOL if "tool_name" in fields else None)
    if not isinstance(event, str):
        raise ValueError("the hook's input has no hook_event_name")
    session, agent = (
        value if isinstance(value := fields.get(key), str) else "" for key in ("session_id", "agent_type")
    )
    if event != BEFORE_TOOL or fields.get("tool_name") != "Bash":
        return Call(event, session, agent, None, {})
    tool_input = fields.get("tool_input")
    if not isinstance(tool_input, dict) or not isinstance(tool_input.get("command"), str):
        raise ValueError("the hook's input has no tool_input.command")
    return Call(event, session, agent, tool_input["command"], tool_input)


def _reply(event: str, **fields: object) -> Reply:
    return {"hookSpecificOutput": {"hookEventName": event, **fields}}


def rewritten(call: Call, command: str, note: str) -> Reply:
    return _reply(BEFORE_TOOL, updatedInput=call.tool_input | {"command": command}, additionalContext=note)


def refused(reason: str) -> Reply:
    return _reply(BEFORE_TOOL, permissionDecision="deny", permissionDecisionReason=reason)


def briefing(text: str) -> Reply:
    return _reply(SESSION_START, additionalContext=text)


def notice(cause: str, event: str = BEFORE_TOOL) -> Reply:
    """For the user and the agent both."""
    text = f"gpulock is not guarding this: {clean(cause)}"
    return {"systemMessage": text} | _reply(event, additionalContext=text)


def agent_settings(gpulock: Sequence[str]) -> dict[str, Any]:
    import shlex

    hooks = [{"type": "command", "command": shlex.join([*gpulock, "hook"])}]
    return {"hooks": {BEFORE_TOOL: [{"matcher": "Bash", "hooks": hooks}], SESSION_START: [{"hooks": hooks}]}}
