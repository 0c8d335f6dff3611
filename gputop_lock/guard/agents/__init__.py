"""The hook format of each coding agent. No reply made here approves a command: that stays with the user's rules."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any, Protocol, cast

from gputop_lock.guard.agents.calls import Answer, Call, Reply

MODULES = {"claude": "claude_code", "codex": "codex", "gemini": "gemini", "cursor": "cursor", "copilot": "copilot"}

if TYPE_CHECKING:  # a Protocol takes time to make

    class Agent(Protocol):
        """What each agent's module holds."""

        SETTINGS_FILES: str

        def read_call(self, fields: dict[str, Any]) -> Call:
            """Raises ValueError if the payload is malformed."""

        def reply(self, call: Call, answer: Answer) -> Reply | None:
            """None where the agent has no way to hear the answer."""

        def settings(self, hook_command: str) -> dict[str, Any]: ...


def agent_named(name: str) -> Agent:
    return cast("Agent", import_module(f"{__name__}.{MODULES[name]}"))
