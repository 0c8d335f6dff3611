"""Claude Code's hook format."""

from typing import Any

from gputop_lock.guard.agents.calls import Answer, Call, Reply, event_of, text_of, with_command

LABEL = "claude-code"
SETTINGS_FILES = "~/.claude/settings.json, or a project's .claude/settings.json"
BEFORE_TOOL, SESSION_START = "PreToolUse", "SessionStart"


def read_call(fields: dict[str, Any]) -> Call:
    event, tool, tool_input = event_of(fields, BEFORE_TOOL), fields.get("tool_name"), fields.get("tool_input")
    agent = text_of(fields, "agent_type") or LABEL
    call = Call(event == SESSION_START, text_of(fields, "session_id"), agent, text_of(fields, "cwd"))
    runs_shell = tool == "Bash" or (tool == "Monitor" and isinstance(tool_input, dict) and "command" in tool_input)
    return with_command(call, tool_input, "workdir") if event == BEFORE_TOOL and runs_shell else call


def reply(call: Call, answer: Answer) -> Reply:
    fields: Reply = {"hookEventName": SESSION_START if call.starts_session else BEFORE_TOOL}
    if answer.kind == "refused":
        return {"hookSpecificOutput": fields | {"permissionDecision": "deny", "permissionDecisionReason": answer.text}}
    if answer.kind == "rewritten":
        fields["updatedInput"] = call.input_with(answer.line)
    for_the_user = {"systemMessage": answer.text} if answer.kind == "notice" else {}
    return for_the_user | {"hookSpecificOutput": fields | {"additionalContext": answer.text}}


def settings(hook_command: str, tools: tuple[str, ...] = ("Bash", "Monitor")) -> dict[str, Any]:
    hooks = [{"type": "command", "command": hook_command}]
    before_tools = [{"matcher": tool, "hooks": hooks} for tool in tools]
    return {"hooks": {BEFORE_TOOL: before_tools, SESSION_START: [{"hooks": hooks}]}}
