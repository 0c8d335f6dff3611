import json
import shlex
import sys

import pytest

from tests.guard.agent import ask, payload, send, wrapped

START = json.dumps({"session_id": "s-1", "hook_event_name": "SessionStart", "source": "startup"})


def test_other_commands_tools_and_events_pass_in_silence(machine):
    assert ask(machine, "grep cuda train.py") is None
    assert send(machine, payload("python train.py", tool_name="Write")) is None
    assert send(machine, payload("python train.py", hook_event_name="PostToolUse")) is None
    assert ask(machine, "python train.py", env={"CUDA_VISIBLE_DEVICES": ""}) is None


@pytest.mark.parametrize("line", ["docker run --gpus all image", "env CUDA_VISIBLE_DEVICES=1 python a.py"])
def test_an_empty_inherited_device_list_clears_no_job_that_ignores_it(machine, line):
    assert machine.is_free()
    assert ask(machine, line, env={"CUDA_VISIBLE_DEVICES": ""})["permissionDecision"] == "deny"


def test_the_agent_is_told_when_a_job_will_outlive_its_lock(machine):
    for line in ("docker run -d --gpus all image", "bash -c 'tmux new -d \"python train.py\"'"):
        assert "gpulock reserve" in ask(machine, line)["additionalContext"]
    for line in ("docker run --gpus all image", "tmux new -d 'python train.py'"):
        assert "gpulock reserve" not in ask(machine, line)["additionalContext"]


def test_everything_passes_while_the_lock_is_off(machine):
    machine.gpulock("off")
    assert ask(machine, "python train.py") is None
    assert send(machine, START) is None


def test_an_agent_that_runs_inside_a_job_is_left_alone(one_gpu):
    done = one_gpu.gpulock("run", "--", "gpulock", "hook", input=payload("python train.py"))
    assert (done.returncode, done.stdout) == (0, "")


def test_a_gpu_command_is_rewritten_with_a_note_and_no_decision(machine):
    assert machine.is_free()
    reply = ask(machine, "torchrun --nproc_per_node 2 a.py # gpu 8g")
    assert reply.keys() == {"hookEventName", "updatedInput", "additionalContext"}
    assert reply["updatedInput"]["timeout"] == 5000
    assert "--wait 0 --session=s-1 --agent=claude-code --mem 8192 --gpus 2" in reply["updatedInput"]["command"]
    assert "2 GPUs, with 8.0G on each" in reply["additionalContext"]
    assert "GPU 3 79." in reply["additionalContext"]
    assert ask(machine, reply["updatedInput"]["command"]) is None


def test_the_session_labels_the_job_and_stays_text(machine):
    reply = send(machine, payload("gpu_status=1 sh -c 'gpulock status --json' # gpu", session_id="-a`touch x`\n"))
    done = machine.call("bash", "-c", reply["hookSpecificOutput"]["updatedInput"]["command"])
    [job] = json.loads(done.stdout)["running"]
    assert (job["session"], job["agent"], job["why"]) == ("-a_touch_x__", "claude-code", "the marker # gpu")


def test_a_busy_machine_refuses_by_name_and_logs_it(one_gpu):
    one_gpu.hold(name="holder").running()
    one_gpu.hold(name="waiter").queued()
    one_gpu.driver.faults("* * hang 60000")  # the hook must not ask the driver
    reply = ask(one_gpu, "python train.py --api-key hunter2")
    assert reply["permissionDecision"] == "deny"
    assert "updatedInput" not in reply
    assert all(word in reply["permissionDecisionReason"] for word in ("holder", "#1", "waiter", "free memory"))
    [event] = [event for event in one_gpu.events() if event.kind == "refused"]
    assert (event.session, event.cmd) == ("s-1", "python train.py --api-key ***")


def test_only_the_devices_asked_for_have_to_be_free(machine):
    machine.hold("--devices", "1").running()
    assert ask(machine, "python a.py --device cuda:1")["permissionDecision"] == "deny"
    assert ask(machine, "docker run --gpus all image")["permissionDecision"] == "deny"
    assert "this machine has 4" in ask(machine, "torchrun --nproc_per_node 8 a.py")["permissionDecisionReason"]
    assert "--gpus 3" in wrapped(machine, "torchrun --nproc_per_node 3 a.py")


def test_with_a_wait_the_lock_has_the_last_word(one_gpu):
    one_gpu.settings("[guard]\nwait = 0.2")
    one_gpu.hold().running()
    assert one_gpu.call("bash", "-c", wrapped(one_gpu, "seq 1 # gpu")).returncode == 75


def test_patterns_come_from_the_settings(machine):
    machine.settings("[guard]\nextra_patterns = ['(', 'render']\nskip_patterns = ['--smoke']")
    assert wrapped(machine, "cd x && ./render a").endswith(" -- ./render a")
    assert ask(machine, "python train.py --smoke") is None


def test_a_session_starts_with_the_rules(machine):
    machine.settings('mode = "shared"\nmax_memory_percent = 60\n[guard]\nwait = "2m"')
    reply = send(machine, START)["hookSpecificOutput"]
    assert reply["hookEventName"] == "SessionStart"
    assert all(rule in reply["additionalContext"] for rule in ("60%", "2m", "# gpu 8g", "# nogpu", "--gpus 4"))


def is_notice(reply):
    return "not guarding" in reply["systemMessage"] and len(reply["hookSpecificOutput"]) == 2


@pytest.mark.parametrize(
    "text",
    ["", "{", "[]", "{}", "[" * 100_000, payload(None), payload("", tool_input=3), payload("python train.py \ud800")],
    ids=range(8),
)
def test_malformed_input_goes_through_with_a_notice(machine, text):
    assert is_notice(send(machine, text))


def test_broken_settings_or_folder_let_the_command_through(machine):
    machine.settings("mode = ")
    assert is_notice(send(machine, payload("python train.py")))
    assert ask(machine, "ls") is None
    machine.settings("")
    machine.dir.write_text("not a folder")
    assert is_notice(send(machine, payload("python train.py")))


def test_a_usage_error_does_not_block_the_agent(machine):
    assert machine.gpulock("hook", "--no-such-option").returncode == 1


def test_the_printed_settings_name_a_working_hook(machine):
    hooks = json.loads(machine.gpulock("hook", "--print-settings").stdout)["hooks"]
    assert (list(hooks), hooks["PreToolUse"][0]["matcher"]) == (["PreToolUse", "SessionStart"], "Bash")
    command = shlex.split(hooks["PreToolUse"][0]["hooks"][0]["command"])
    assert "updatedInput" in machine.call(*command, input=payload("python train.py"), env={"PATH": "/none"}).stdout


@pytest.mark.parametrize(
    ("arguments", "line", "unwanted"),
    [(["hook"], "ls", "tree_sitter"), (["hook"], "python train.py", "pynvml"), (["band"], "", "pynvml")],
)
def test_what_is_never_loaded(machine, arguments, line, unwanted):
    machine.settings('band = "always"')
    imports = machine.gpulock(*arguments, input=payload(line), env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "gputop_lock.base.folders" in imports
    assert unwanted not in imports


def test_work_that_is_confined_to_my_own_reservation_passes(machine):
    assert machine.gpulock("reserve", "--time", "10m", "--devices", "2,3").returncode == 0
    assert ask(machine, "CUDA_VISIBLE_DEVICES=2 python train.py") is None
    assert ask(machine, "torchrun --nproc_per_node 2 a.py", env={"CUDA_VISIBLE_DEVICES": "2,3"}) is None
    assert "updatedInput" in ask(machine, "python train.py")
    for line in ("CUDA_VISIBLE_DEVICES=1,2 python train.py", "CUDA_VISIBLE_DEVICES=2 docker run --gpus all image"):
        assert ask(machine, line)["permissionDecision"] == "deny"


def test_run_as_a_module_its_rewrite_works_in_a_folder_that_shadows_the_standard_library(machine):
    settings = json.loads(machine.call(sys.executable, "-m", "gputop_lock", "hook", "--print-settings").stdout)
    (machine.work / "argparse.py").write_text("raise SystemExit('shadowed')")
    own = settings["hooks"]["PreToolUse"][0]["hooks"][0]["command"].rpartition(" hook")[0]
    assert machine.call("sh", "-c", f"{own} run -- echo ran").stdout == "ran\n"
