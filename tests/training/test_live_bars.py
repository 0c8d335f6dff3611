"""A Rich bar shows a job's loss wherever the output goes, and the output stays readable and whole."""

import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gputop_lock.render.redraws import RedrawThinner
from tests.batch.runs import Runs
from tests.support import wait_for

# The loss turns NaN at step 40. The bar is never closed unless the file `go` appears.
TRAIN = """import itertools, os, time
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
loss = TextColumn("loss: {task.fields[loss]:.3f}")
with Progress(TextColumn("Epoch 0"), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), loss) as bar:
    task = bar.add_task("", total=100000, loss=2.0)
    for step in itertools.count(1):
        bar.update(task, completed=step, loss=2 / step if step < 40 else float("nan"), refresh=True)
        time.sleep(0.03)
        if os.path.exists("go"):
            break
"""
DATA = """import json, sys, time, rich
from rich.console import Console
from rich.progress import track
rich.print_json(data={"a": [1, None]})
for step in track(range(30), console=Console(stderr=True)):
    print(json.dumps({"step": step, "text": "many words " * 30}))
    time.sleep(0.05)
sys.stdout.flush()
sys.stdout.buffer.write(bytes(range(256)))
"""
TRAINING = f"{sys.executable} train.py"


@pytest.fixture(autouse=True)
def scripts(request):
    if "machine" in request.fixturenames:
        machine = request.getfixturevalue("machine")
        for name in ("TTY_COMPATIBLE", "TTY_INTERACTIVE", "FORCE_COLOR"):
            machine.env.pop(name, None)
        (machine.work / "train.py").write_text(TRAIN)
        (machine.work / "data.py").write_text(DATA)


def assert_readable(log):
    assert b"loss: nan" in log and b"\x1b" not in log and b"\r" not in log
    assert log.count(b"Epoch 0") < 20


@pytest.mark.parametrize(
    "line",
    [
        f"gpulock run --stop-on nan -- {TRAINING} >out.log 2>&1",
        f"TERM=dumb gpulock run --stop-on nan -- {TRAINING} 2>&1 | cat >out.log",
        f"gpulock run --stop-on nan -c '{TRAINING} 2>&1 | tee out.log'",
        f"id=$(gpulock run --detach --stop-on nan -- {TRAINING}); gpulock logs -f $id >out.log; gpulock wait $id",
    ],
)
def test_a_nan_in_a_rich_bar_stops_the_job(machine, line):
    assert machine.call("bash", "-o", "pipefail", "-c", line).returncode == 123
    assert_readable((machine.work / "out.log").read_bytes())


@pytest.mark.parametrize("redirection", ["", ">out.log"])
def test_it_does_in_a_terminal_too(machine, terminal, redirection):
    shell = terminal(columns=80)
    shell.type(f"gpulock run --stop-on nan -- {TRAINING} {redirection}; echo status-$?")
    assert shell.shows("status-123").count("Epoch 0") == 1
    assert not redirection or (machine.work / "out.log").read_bytes() == b""


def test_a_sweep_takes_the_last_loss_of_a_bar_that_leaves_no_trace(machine):
    script = TRAIN.replace("loss) as bar", "loss, transient=True) as bar").replace("step < 40", "True")
    (machine.work / "train.py").write_text(script.replace("itertools.count(1)", "range(1, 51)"))
    spec = f'command = "{sys.executable} {{spec_dir}}/train.py {{x}}"\ntrials = 1\n[parameters]\nx = [1]\n'
    assert Runs(machine).spec(spec).run()["best_value"] == 0.04


def test_a_tasks_bar_is_live(machine):
    runs = Runs(machine).manifest({"id": "a", "cmd": TRAINING})
    process, log = runs.start(), runs.state / "logs" / "a.log"
    wait_for(lambda: log.exists() and b"nan" in log.read_bytes())
    (machine.work / "go").touch()
    assert "NaN" in runs.end(process)["tasks"][0]["reason"]
    assert_readable(log.read_bytes())


@pytest.mark.parametrize("line", [f"{sys.executable} data.py", f"{sys.executable} data.py | cat"])
def test_data_printed_beside_a_bar_stays_byte_for_byte(machine, line):
    watched = machine.gpulock("run", "-c", line, text=False)
    assert watched.stdout == machine.call("sh", "-c", line, text=False).stdout
    assert watched.stderr.count(b"Working") > 1


@pytest.mark.parametrize(("options", "env"), [([], {"TTY_COMPATIBLE": "0"}), (["--no-watch"], {})])
def test_the_users_own_choice_wins(machine, options, env):
    done = machine.gpulock("run", *options, "--", sys.executable, "data.py", env=env, text=False)
    assert done.stderr.count(b"Working") == 1


def test_the_users_own_path_and_sitecustomize_still_count(machine):
    (machine.work / "sitecustomize.py").write_text("OWN = True\n")
    show = sys.executable, "-c", "import sys; print(sys.path, sys.modules['sitecustomize'].OWN)"
    env = {"PYTHONPATH": str(machine.work)}
    done = machine.gpulock("run", "--", *show, env=env)
    assert (done.stdout, done.stderr) == (machine.call(*show, env=env).stdout, "")


def test_a_line_that_would_hide_the_bar_is_warned_of(machine):
    assert "replaces PYTHONPATH" in machine.gpulock("run", "--stop-on", "nan", "-c", "PYTHONPATH=. true").stderr
    assert machine.gpulock("run", "--stop-on", "nan", "-c", "PYTHONPATH=.:$PYTHONPATH true").stderr == ""


def tqdm_frame(done, total=1000, loss="0.5", label="Epoch 0"):
    return f"\r{label}: {100 * done // total:3}%|██  | {done}/{total} [00:01<00:09, 9.0it/s, loss={loss}]".encode()


def thinned(log, size=1 << 16):
    thinner = RedrawThinner()
    return b"".join(thinner.feed(log[at : at + size]) for at in range(0, len(log), size)) + thinner.flush()


@pytest.mark.parametrize("size", [1, 7, 1 << 16])
def test_redraws_become_a_few_lines(size):
    train = b"".join(tqdm_frame(step, loss="nan" if step == 555 else "0.5") for step in range(1001))
    below = b"".join(b"\n" + tqdm_frame(step, 200, label="Validation") + b"\x1b[A" for step in range(201))
    log = b"begins\n" + train + below + tqdm_frame(1000, loss="0.25") + b"{'loss': 0.25}\nends"
    lines = thinned(log, size).split(b"\n")
    assert (lines[0], lines[-2:]) == (b"begins", [b"{'loss': 0.25}", b"ends"]) and len(lines) < 32
    assert b"loss=0.25" in lines[-3] and any(b"nan" in line for line in lines)
    assert not any(b"\r" in line or b"\x1b" in line for line in lines)


@given(st.lists(st.sampled_from([b"\r", b"\n", b"\x1b[1m", b"50%|", b"x" * 5000]) | st.binary()), st.integers(1, 9000))
def test_output_without_bars_is_not_touched(pieces, size):
    assert thinned(b"".join(pieces), size) == b"".join(pieces)


def test_logs_shows_few_frames_unless_asked_for_all(machine):
    log = b"".join(map(tqdm_frame, range(778)))
    (machine.work / "frames").write_bytes(log)
    job = machine.gpulock("run", "--detach", "--", "cat", "frames").stdout.strip()
    machine.gpulock("wait", job)
    shown = machine.gpulock("logs", job, text=False).stdout
    assert shown.count(b"Epoch") == 9 and b"777/1000" in shown
    assert shown.startswith(machine.gpulock("logs", "./frames", text=False).stdout)
    assert machine.gpulock("logs", "--raw", job, text=False).stdout.startswith(log)
