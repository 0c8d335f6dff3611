"""Codex's hook format: Claude Code's, except that a rewritten line counts only together with an approval."""

from typing import Any

from gputop_lock.guard.agents import claude_code
from gputop_lock.guard.agents.calls import Answer, Call, Reply

LABEL = "codex"
SETTINGS_FILES = "~/.codex/hooks.json, or a project's .codex/hooks.json; then trust it under /hooks"


def read_call(fields: dict[str, Any]) -> Call:
    return claude_code.read_call(fields)._replace(agent=LABEL)


def reply(call: Call, answer: Answer) -> Reply:
    return claude_code.reply(call, answer.without_rewriting())


def settings(hook_command: str) -> dict[str, Any]:
    return claude_code.settings(hook_command, ("Bash",))
