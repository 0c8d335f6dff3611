"""Gemini CLI's hook format."""

from typing import Any

from gputop_lock.guard.agents.calls import Answer, Call, Reply, event_of, text_of, with_command

LABEL = "gemini-cli"
SETTINGS_FILES = "~/.gemini/settings.json, or a project's .gemini/settings.json"
BEFORE_TOOL, SESSION_START, SHELL_TOOL = "BeforeTool", "SessionStart", "run_shell_command"


def read_call(fields: dict[str, Any]) -> Call:
    event = event_of(fields, BEFORE_TOOL)
    call = Call(event == SESSION_START, text_of(fields, "session_id"), LABEL, text_of(fields, "cwd"))
    if event != BEFORE_TOOL or fields.get("tool_name") != SHELL_TOOL:
        return call
    return with_command(call, fields.get("tool_input"), "dir_path", "directory")


def reply(call: Call, answer: Answer) -> Reply:
    if answer.kind == "refused":
        return {"decision": "deny", "reason": answer.text}
    if answer.kind == "briefing":
        return {"hookSpecificOutput": {"hookEventName": SESSION_START, "additionalContext": answer.text}}
    told: Reply = {"systemMessage": answer.text}  # before a tool, only a refusal reaches the model
    if answer.kind == "rewritten":
        told["hookSpecificOutput"] = {"hookEventName": BEFORE_TOOL, "tool_input": call.input_with(answer.line)}
    return told


def settings(hook_command: str) -> dict[str, Any]:
    # Gemini denies the command after any status above 1, such as that of a gpulock that has been uninstalled.
    hooks = [{"name": "gpulock", "type": "command", "command": f"{hook_command} || true"}]
    return {"hooks": {BEFORE_TOOL: [{"matcher": SHELL_TOOL, "hooks": hooks}], SESSION_START: [{"hooks": hooks}]}}
