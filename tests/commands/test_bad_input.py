import json
import os
import subprocess

import pytest

from gputop_lock.cli.verbs import VERBS


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--gpus 2 run -- true", "the command comes before its options"),
        ("rnu -- true", "did you mean `gpulock run`?"),
        ("python train.py", "gpulock run -- PROGRAM"),
        ("release", "`gpulock cancel`"),
        ("run", "no command"),
        ("run --gpu 1 -- true", "--gpu"),
        ("run -c true -- true", "not both"),
        ("run --mem lots -- true", "'lots' is not a size"),
        ("run --mem 200g -- true", "200.0G can never fit"),
        ("run --wait soon -- true", "'soon' is not a duration"),
        ("run --time 0 -- true", "more than 0"),
        ("run --gpus 0,1 -- true", "--devices"),
        ("run --gpus 5 -- true", "asked for 5 GPUs, but this machine has 4"),
        ("run --gpus 1 --devices 0,1 -- true", "contradicts"),
        ("run --devices 7 -- true", "there is no GPU 7"),
        ("run --devices 1,1 -- true", "twice"),
        ("run --devices GPU-a -- true", "give more of it"),
        ("run --stop-on smoke -- true", "nan, diverging, hang"),
        ("run --stop-on nan --no-watch -- true", "--no-watch"),
        ("status --yaml", "--yaml"),
        ("analyze missing.log", "missing.log: No such file"),
    ],
)
def test_bad_usage_gets_one_line_that_names_the_cause(machine, arguments, cause):
    done = machine.gpulock(*arguments.split())
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert cause in done.stderr


@pytest.mark.parametrize("visible", ["", "-1"])
def test_an_inherited_list_of_no_devices_can_never_be_met(machine, visible):
    done = machine.gpulock("run", "--", "true", env={"CUDA_VISIBLE_DEVICES": visible})
    assert done.returncode == 2 and "CUDA_VISIBLE_DEVICES" in done.stderr


@pytest.mark.parametrize("verb", VERBS)
def test_every_verb_has_help_with_an_example(machine, verb):
    done = machine.gpulock(verb, "--help")
    assert done.returncode == 0 and "example" in done.stdout


def test_hostile_text_and_secrets_are_harmless_wherever_they_are_kept_or_shown(one_gpu):
    nasty = os.fsdecode(b"[/b] \x1b[2J\xff\n") + "漢字\u202e"
    front = one_gpu.start(
        "run",
        "--name",
        nasty,
        "--",
        "sh",
        "-c",
        "echo $$; read -r _; exit",
        nasty,
        "--hf-token",
        "hunter2",
        stdin=subprocess.PIPE,
    )
    one_gpu.driver.process(int(front.stdout.readline()), "gpu=0 mem=100")
    shown = [
        one_gpu.gpulock("status").stdout,
        one_gpu.gpulock("run", "--wait", "0", "-c", "API_KEY=hunter2 true").stderr,
    ]
    for text in shown:
        assert "[/b] \ufffd[2J\ufffd 漢字\ufffd" in text and "\x1b" not in text
    shown.append(json.dumps(one_gpu.status()))
    assert shown[-1].count("--hf-token ***") == 2
    stored = [path.read_text() for path in one_gpu.dir.rglob("*") if path.is_file()]
    assert not [text for text in shown + stored if "hunter2" in text]


@pytest.mark.parametrize(
    ("arguments", "status", "hint"),
    [
        ("run --shared -- true", 2, "did you mean --share?"),
        ("run -- train.py", 127, "write python train.py"),
        ("run --mem 8 -- true", 0, "8 MiB; for GiB, write 8g"),
    ],
)
def test_a_likely_slip_gets_a_hint(machine, arguments, status, hint):
    (machine.work / "train.py").touch()
    done = machine.gpulock(*arguments.split())
    assert done.returncode == status and hint in done.stderr
