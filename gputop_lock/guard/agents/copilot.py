"""Copilot CLI's hook format. Its payloads don't name their event, so their fields have to."""

from typing import Any

from gputop_lock.guard.agents.calls import Answer, Call, Reply, read_object, text_of, with_command

LABEL = "copilot-cli"
SETTINGS_FILES = "~/.copilot/hooks/gpulock.json, or a project's .github/hooks/gpulock.json"
SHELL_TOOL = "bash"


def read_call(fields: dict[str, Any]) -> Call:
    starts_session = "source" in fields and "toolName" not in fields
    call = Call(starts_session, text_of(fields, "sessionId"), LABEL, text_of(fields, "cwd"))
    if fields.get("toolName") != SHELL_TOOL or "toolResult" in fields or "error" in fields:
        return call
    arguments = fields.get("toolArgs")
    return with_command(call, read_object(arguments) if isinstance(arguments, str) else arguments)


def reply(call: Call, answer: Answer) -> Reply:
    if answer.kind == "refused":
        return {"permissionDecision": "deny", "permissionDecisionReason": answer.text}
    changed = {"modifiedArgs": call.input_with(answer.line)} if answer.kind == "rewritten" else {}
    return {**changed, "additionalContext": answer.text}


def settings(hook_command: str) -> dict[str, Any]:
    # Some releases deny the command after any status but 0, even that of a gpulock that has been uninstalled.
    hook = {"type": "command", "bash": f"{hook_command} || true"}
    return {"version": 1, "hooks": {"preToolUse": [hook | {"matcher": SHELL_TOOL}], "sessionStart": [hook]}}
