"""An agent's call and the guard's answer, in no agent's format."""

import json
import os
from typing import Any, Literal, NamedTuple

from gputop_lock.base.text import clean

Reply = dict[str, Any]


class Call(NamedTuple):
    starts_session: bool = False
    session: str = ""
    agent: str = ""  # a subagent's type if one made the call, or else the agent's label
    folder: str = ""  # where the command will start; empty or relative to the hook's own
    tool_input: dict[str, Any] | None = None  # None unless a shell command is about to run

    @property
    def command(self) -> str | None:
        return self.tool_input["command"] if self.tool_input else None

    def input_with(self, command: str) -> dict[str, Any]:
        return (self.tool_input or {}) | {"command": command}


class Answer(NamedTuple):
    kind: Literal["briefing", "rewritten", "refused", "notice"]
    text: str
    line: str = ""  # the rewritten one

    def without_rewriting(self) -> "Answer":
        """The answer for an agent that takes a rewritten line only together with an approval."""
        if self.kind != "rewritten":
            return self
        return Answer("refused", f"{self.text} Nothing has run yet. Run exactly this line in its place:\n{self.line}")


def notice(cause: str) -> Answer:
    return Answer("notice", f"gpulock is not guarding this: {clean(cause)}")


def read_object(payload: bytes | str) -> dict[str, Any]:
    """Raises ValueError for anything but a JSON object."""
    try:
        fields = json.loads(payload)
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict):
        raise ValueError("the hook's input is not a JSON object")
    return fields


def text_of(fields: dict[str, Any], *keys: str) -> str:
    """The first of these fields that holds text."""
    return next((value for key in keys if isinstance(value := fields.get(key), str) and value), "")


def event_of(fields: dict[str, Any], before_tool: str) -> str:
    event = fields.get("hook_event_name", before_tool if "tool_name" in fields else None)
    if not isinstance(event, str):
        raise ValueError("the hook's input has no hook_event_name")
    return event


def with_command(call: Call, tool_input: object, *folder_keys: str) -> Call:
    """The call with a shell tool's arguments. `folder_keys` are those that may name another folder to start in."""
    if not isinstance(tool_input, dict) or not isinstance(tool_input.get("command"), str):
        raise ValueError("the hook's input has no command for the tool")
    return call._replace(tool_input=tool_input, folder=os.path.join(call.folder, text_of(tool_input, *folder_keys)))
