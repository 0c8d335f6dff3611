"""Each agent's format, with payloads only."""

import io
import json
import subprocess
import sys
from argparse import Namespace
from unittest.mock import Mock

import pytest

from gputop_lock.cli import hook
from gputop_lock.errors import UsageError
from gputop_lock.monitor.sandbox import Surroundings, judge


def tool_call(agent, line, folder):
    """A payload for a command that starts in the folder `sub`."""
    arguments, sub = {"command": line, "description": "kept"}, f"{folder}/sub"
    if agent == "copilot":
        return {"sessionId": "s-1", "cwd": sub, "toolName": "bash", "toolArgs": json.dumps(arguments)}
    if agent == "cursor":
        call = {"conversation_id": "s-1", "hook_event_name": "preToolUse", "workspace_roots": [folder]}
        return call | {"tool_name": "Shell", "tool_input": arguments | {"working_directory": "sub"}}
    if agent == "gemini":
        call = {"session_id": "s-1", "hook_event_name": "BeforeTool", "cwd": folder}
        return call | {"tool_name": "run_shell_command", "tool_input": arguments | {"dir_path": "sub"}}
    call = {"session_id": "s-1", "hook_event_name": "PreToolUse", "cwd": sub}
    return call | {"tool_name": "Monitor" if agent == "claude" else "Bash", "tool_input": arguments}


def at(reply, path):
    for key in path.split("."):
        reply = reply[key]
    return reply


@pytest.fixture
def send(tmp_path, monkeypatch, capsys):
    """send(agent, payload) gives the hook's reply, or None for silence."""
    monkeypatch.setenv("GPULOCK_DIR", str(tmp_path / "state"))
    monkeypatch.setattr(hook, "_own_command", lambda: ["/bin/gpulock"])
    monkeypatch.setattr("gputop_lock.guard.hook.Project.__init__.__defaults__", (None, 30, 30))
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/main.py").write_text("net.cuda()")

    def send(agent, call=None, print_settings=False):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(json.dumps(call).encode())))
        assert hook.main(Namespace(agent=agent, print_settings=print_settings)) == 0
        output = capsys.readouterr().out
        assert '"allow"' not in output and '"approve"' not in output
        return json.loads(output) if output else None

    return send


REFUSALS = {
    "claude": ("hookSpecificOutput.permissionDecision", "hookSpecificOutput.permissionDecisionReason"),
    "codex": ("hookSpecificOutput.permissionDecision", "hookSpecificOutput.permissionDecisionReason"),
    "gemini": ("decision", "reason"),
    "cursor": ("permission", "agent_message"),
    "copilot": ("permissionDecision", "permissionDecisionReason"),
}


@pytest.mark.parametrize(
    ("agent", "path"),
    [
        ("claude", "hookSpecificOutput.updatedInput"),
        ("gemini", "hookSpecificOutput.tool_input"),
        ("copilot", "modifiedArgs"),
    ],
)
def test_a_job_is_rewritten_without_a_decision(send, tmp_path, agent, path):
    reply = send(agent, tool_call(agent, "python main.py", str(tmp_path)))
    assert at(reply, path)["description"] == "kept" and "ecision" not in json.dumps(reply)
    assert at(reply, path)["command"].startswith(f"/bin/gpulock run --wait 0 --session=s-1 --agent={agent}")


@pytest.mark.parametrize("agent", ["codex", "cursor"])
def test_where_rewriting_takes_an_approval_the_refusal_gives_a_line_that_passes(send, tmp_path, agent):
    reply = send(agent, tool_call(agent, "python main.py", str(tmp_path)))
    decision, reason = (at(reply, path) for path in REFUSALS[agent])
    line = reason.splitlines()[-1]
    assert decision == "deny" and line.startswith("/bin/gpulock run ") and line.endswith(" -- python main.py")
    assert "updated" not in json.dumps(reply)
    assert send(agent, tool_call(agent, line, str(tmp_path))) is None


@pytest.mark.parametrize("agent", REFUSALS)
def test_a_job_that_cannot_start_is_refused(send, tmp_path, monkeypatch, agent):
    monkeypatch.setattr("gputop_lock.guard.turn._obstacle", Mock(side_effect=UsageError("it is too large")))
    reply = send(agent, tool_call(agent, "python main.py", str(tmp_path)))
    decision, reason = (at(reply, path) for path in REFUSALS[agent])
    assert decision == "deny" and "it is too large" in reason


@pytest.mark.parametrize("agent", REFUSALS)
def test_other_commands_and_our_own_failures_block_nothing(send, tmp_path, agent):
    assert send(agent, tool_call(agent, "ls", str(tmp_path))) is None
    (tmp_path / "state").write_text("not a folder")
    for call in ([], tool_call(agent, None, str(tmp_path)), tool_call(agent, "python main.py", str(tmp_path))):
        told = json.dumps(send(agent, call))
        assert "deny" not in told and (told == "null" if agent == "cursor" else "not guarding" in told)


def test_a_monitor_without_a_command_passes(send):
    assert send("claude", {"tool_name": "Monitor", "tool_input": {"ws": {"url": "ws://localhost"}}}) is None


@pytest.mark.parametrize(
    ("agent", "call", "path"),
    [
        ("codex", {"hook_event_name": "SessionStart"}, "hookSpecificOutput.additionalContext"),
        ("gemini", {"hook_event_name": "SessionStart"}, "hookSpecificOutput.additionalContext"),
        ("cursor", {"hook_event_name": "sessionStart"}, "additional_context"),
        ("copilot", {"sessionId": "s-1", "source": "new"}, "additionalContext"),
    ],
)
def test_a_session_starts_with_the_rules(send, agent, call, path):
    assert "# nogpu" in at(send(agent, call), path)


@pytest.mark.parametrize(
    ("agent", "event"),
    [
        ("claude", "PreToolUse"),
        ("codex", "PreToolUse"),
        ("gemini", "BeforeTool"),
        ("cursor", "preToolUse"),
        ("copilot", "preToolUse"),
    ],
)
def test_the_printed_settings_match_the_shell_tool_and_name_the_agent(send, agent, event):
    call, entry = tool_call(agent, "ls", "/"), send(agent, print_settings=True)["hooks"][event][-1]
    assert entry["matcher"] == call.get("tool_name", call.get("toolName"))
    assert "/bin/gpulock hook" + f" --agent {agent}" * (agent != "claude") in json.dumps(entry)


@pytest.mark.parametrize("agent", ["gemini", "copilot"])
def test_where_any_failure_denies_the_printed_hook_outlives_gpulock(send, monkeypatch, tmp_path, agent):
    monkeypatch.setattr(hook, "_own_command", lambda: [str(tmp_path / "uninstalled")])
    entry = next(iter(send(agent, print_settings=True)["hooks"].values()))[0]
    command = entry.get("bash") or entry["hooks"][0]["command"]
    done = subprocess.run(["bash", "-c", command], capture_output=True, check=False)
    assert (done.returncode, done.stdout) == (0, b"") and b"uninstalled" in done.stderr


HOST = Surroundings({}, "systemd", True, True, "1 0 8:1 / / rw - ext4 /dev/a rw\n2 1 0:9 / /tmp rw - tmpfs tmpfs rw\n")


@pytest.mark.parametrize(
    ("changes", "advice"),
    [
        ({}, []),
        ({"first_program": "bwrap"}, ["SANDBOX_MOUNTS"]),
        ({"environment": {"SANDBOX": "gemini"}, "has_device_files": False}, ["excludedCommands", "SANDBOX_MOUNTS"]),
        ({"first_program": "bwrap", "mounts": HOST.mounts + "3 2 0:7 /gpu-lock /tmp/gpu-lock rw - tmpfs t rw"}, []),
        ({"first_program": "bwrap", "mounts": HOST.mounts + "3 2 0:7 / /tmp rw master:4 - tmpfs t rw"}, []),
    ],
)
def test_doctor_says_what_a_sandbox_hides(changes, advice):
    checks = list(judge(HOST._replace(**changes), "/tmp/gpu-lock"))
    assert all(words in check.mend and check.state == "problem" for words, check in zip(advice, checks, strict=True))
