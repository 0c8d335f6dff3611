"""What the commands that start all day may load. Their times are a benchmark."""

import sys

import pytest

HEAVY = {"dataclasses", "asyncio", "textual", "rich", "plotext", "psutil", "optuna", "tree_sitter", "prometheus_client"}
if sys.version_info >= (3, 14):
    HEAVY.remove("dataclasses")  # argparse loads it there
HOOK_CALL = '{"hook_event_name": "PreToolUse", "tool_name": "Bash", "tool_input": {"command": "git status"}}'


@pytest.mark.parametrize(
    ("arguments", "reads_the_driver"),
    [("status --json", True), ("run --share -- true", True), ("band", False), ("hook", False)],
)
def test_a_quick_command_loads_nothing_heavy(machine, arguments, reads_the_driver):
    machine.hold().running()
    done = machine.gpulock(*arguments.split(), input=HOOK_CALL, env={"PYTHONPROFILEIMPORTTIME": "1"})
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "gputop_lock.config" in loaded
    assert not loaded & HEAVY and ("pynvml" in loaded) == reads_the_driver


def test_status_loads_nothing_that_only_a_waiter_or_a_holder_needs(machine):
    loaded = machine.gpulock("status", "--json", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "locks.board" in loaded
    assert not [name for name in ("held_locks", "nested", "start_attempt", "watcher") if f"locks.{name}" in loaded]
