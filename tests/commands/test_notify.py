import json

from tests.support import wait_for


def test_a_start_after_a_wait_an_end_a_failure_and_a_critical_warning_are_notified(one_gpu):
    one_gpu.settings('notify_command = "cat >>events; exec sleep 600"')
    holder = one_gpu.hold(name="first").running()
    second = one_gpu.start(
        "run",
        "--name",
        "$(touch pwned)",
        "-c",
        "echo step 1 loss=nan; until grep -q alert events; do sleep 0.1; done; exit 3",
    )
    second.stderr.readline()
    assert holder.finish() == 0 and second.wait() == 3
    path = one_gpu.work / "events"
    wait_for(lambda: path.read_text().count("\n") == 4)
    events = {each["event"]: each for each in map(json.loads, path.read_text().splitlines())}
    assert (events["finished"]["name"], events["finished"]["exit_status"]) == ("first", 0)
    assert (events["started"]["name"], events["started"]["gpus"]) == ("$(touch pwned)", [0])
    assert (events["alert"]["kind"], events["failed"]["exit_status"]) == ("nan", 3)
    assert not (one_gpu.work / "pwned").exists()
    assert one_gpu.is_free(), "a notify command that hangs must not keep the GPU"


def test_a_broken_notify_command_does_not_touch_the_job(machine):
    machine.settings('notify_command = "no-such-program"')
    done = machine.gpulock("run", "--", "echo", "fine")
    assert (done.returncode, done.stdout, done.stderr) == (0, "fine\n", "")
