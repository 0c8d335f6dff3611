"""Cursor's hook format. A reply before a tool has to allow or deny it, so all but a refusal is silence."""

from typing import Any

from gputop_lock.guard.agents.calls import Answer, Call, Reply, event_of, text_of, with_command

LABEL = "cursor"
SETTINGS_FILES = "~/.cursor/hooks.json, or a project's .cursor/hooks.json"
BEFORE_TOOL, SESSION_START, SHELL_TOOL = "preToolUse", "sessionStart", "Shell"


def read_call(fields: dict[str, Any]) -> Call:
    event, roots = event_of(fields, BEFORE_TOOL), fields.get("workspace_roots")
    folder = text_of(fields, "cwd") or (str(roots[0]) if isinstance(roots, list) and roots else "")
    call = Call(event == SESSION_START, text_of(fields, "conversation_id", "session_id"), LABEL, folder)
    if event != BEFORE_TOOL or fields.get("tool_name") != SHELL_TOOL:
        return call
    return with_command(call, fields.get("tool_input"), "working_directory", "cwd")


def reply(call: Call, answer: Answer) -> Reply | None:
    answer = answer.without_rewriting()
    if answer.kind == "refused":
        return {"permission": "deny", "user_message": answer.text, "agent_message": answer.text}
    return {"additional_context": answer.text} if call.starts_session else None


def settings(hook_command: str) -> dict[str, Any]:
    hook = {"command": hook_command, "failClosed": False}
    return {"version": 1, "hooks": {BEFORE_TOOL: [hook | {"matcher": SHELL_TOOL}], SESSION_START: [hook]}}
