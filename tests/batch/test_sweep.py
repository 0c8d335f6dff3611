"""Sweeps, run for real with Optuna on simulated GPUs."""

import json
import operator
import re
import shlex
import shutil
import signal
import sys
from pathlib import Path

import pytest

from tests.batch.cluster import private_network
from tests.batch.runs import GATED, NOTED, Runs
from tests.support import need, tomllib, wait_for

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"


def endings(report):
    return [(trial["state"], trial["reason"]) for trial in report["trials"]]


def test_trials_fill_the_gpus_each_in_its_own_folder(runs, machine):
    (runs.work / "in.txt").write_text('{"x": {x}, "twice": {twice}}')
    runner = runs.spec(f"""
        command = '''{GATED}; cp {{spec_dir}}/built .; cat sub/out.json >result'''
        setup = "echo {{base}} >>built"
        trials = 6
        direction = "maximize"
        constants.base = 2
        parameters.x = {{ low = 1, high = 1000 }}
        derived.twice = "x * base"
        templates."sub/out.json" = "in.txt"
        metric = {{ file = "result", pattern = '"twice": (\\d+)' }}
    """).start()
    runs.await_starts(4)
    assert sorted(device for _, device in runs.starts) == ["0", "1", "2", "3"]
    wait_for(lambda: "trial 4 of 6" in machine.gpulock("status").stdout)
    runs.let_go()
    report = runs.end(runner)
    best = max(trial["params"]["x"] for trial in report["trials"])
    assert (report["best_params"], report["best_value"], len(report["trials"])) == ({"x": best}, 2 * best, 6)
    record = json.loads((runs.state / "trials/0005/trial.json").read_text())
    assert record == report["trials"][5]
    assert record["started"] <= record["ended"]

    again = machine.gpulock("sweep", "sweep.toml")
    assert f"with x={best} twice={2 * best}" in again.stdout
    assert "value by trial" in again.stdout
    assert (len(runs.starts), (runs.work / "built").read_text()) == (6, "2\n")


def test_a_crash_a_nan_or_no_result_fails_only_that_trial(runs):
    report = runs.spec("""
        command = '''case {trial} in
            0) echo step 1 loss 0.1; echo no such --token=abc >&2; exit 3;;
            1) echo step 1 loss 0.1; echo step 2 loss nan; sleep 600;;
            2) ;;
            3) echo step 1 loss 0.7;;
            4) python -c 'import gputop_lock
with gputop_lock.acquire() as grant: grant.report(step=1, loss=0.6)';;
        esac'''
        trials = 5
        parameters.x = { low = 0.0, high = 1.0 }
    """).run()
    assert endings(report) == [
        ("failed", "exit status 3: no such --token=***"),
        ("failed", "loss is NaN at step 2"),
        ("failed", "no result: no loss in the output"),
        ("complete", None),
        ("complete", None),
    ]
    assert report["best_value"] == 0.6


@pytest.mark.parametrize("metric", ["pattern = 'acc (.+)'", "file = 'out', pattern = 'acc (.+)'", "file = 'out'"])
def test_a_nan_loss_stops_a_trial_whatever_its_metric(runs, metric):
    report = runs.spec(f"""
        command = "echo acc 0.5 | tee out; echo step 1 loss 2; echo step 2 loss inf; [ {{trial}} = 1 ] || sleep 600"
        trials = 2
        parameters.x = [1, 2]
        metric = {{ {metric} }}
    """).run(status=1)
    assert endings(report) == [("failed", "loss is infinite at step 2")] * 2


def test_without_pruning_a_metric_outlasts_a_nan_loss(runs):
    spec = 'command = "echo step 1 loss 2; echo step 2 loss nan; echo best 0.5"\nprune = false\nparameters.x = [1]\n'
    assert runs.spec(f"trials = 1\n{spec}metric.pattern = 'best (.+)'").run()["best_value"] == 0.5


def test_a_broken_sweep_tells_its_error_as_it_first_happens_and_at_the_end(runs, machine):
    runs.spec('command = "python absent.py {x}"\nparameters.x = { low = 0.0, high = 1.0 }\n')
    done = machine.gpulock("sweep", "sweep.toml")
    assert (done.stderr.count("can't open file"), done.stdout.count("can't open file")) == (1, 1)
    assert done.stderr.count("failed like trial") >= 4


def test_a_command_after_the_spec_is_sent_to_the_spec(runs):
    runs.spec('command = "true"\nparameters.x = [1]\n').run("--", "python", "t.py", status=2)
    assert "a sweep takes one spec, which holds its command" in runs.stderr


def test_an_expression_that_fails_costs_one_trial_and_a_failed_setup_all(runs):
    spec = 'command = "echo loss 1"\ntrials = 2\nparameters.x = [0]\nderived.y = "1 // x"\n'
    assert runs.spec(f'setup = "exit 4"\n{spec}').run(status=1)["trials"] == []
    assert "setup failed: exit status 4" in runs.stderr
    report = runs.spec(spec).run(status=1)
    with pytest.raises(ZeroDivisionError) as pythons_words:
        operator.floordiv(1, 0)
    assert endings(report) == [("failed", f"y: 1 // x fails: {pythons_words.value}")] * 2
    assert report["best_value"] is None


def test_the_median_pruner_stops_a_poor_trial_from_its_live_values(runs, one_gpu):
    spec = """
        command = '''case {trial} in
            5) for n in 1 2 3 4; do echo step $n loss 9; done; sleep 600;;
            6) for n in 1 2 3 4; do echo step $n loss 0.5; done; sleep 0.6; echo step 10 loss 0.25;;
            *) for n in $(seq 10); do echo step $n loss 1.$((20 - n)); done;;
        esac'''
        parameters.x = { low = 0.0, high = 1.0 }
        seed = 3
    """
    runs.spec(f"trials = 5\n{spec}").run()
    report = runs.spec(f"trials = 7\n{spec}").run()  # the curves to compare with come from the journal
    assert [(trial["state"], trial["value"]) for trial in report["trials"][5:]] == [("pruned", 9), ("complete", 0.25)]
    assert len({trial["params"]["x"] for trial in report["trials"]}) == 7


def test_it_resumes_after_ctrl_c_and_after_a_kill(runs, one_gpu):
    runner = runs.spec(f"""
        command = '''mkdir mine && {GATED} && echo step 1 loss {{x}}'''
        trials = 3
        parameters.x = {{ low = 1, high = 1000000 }}
    """).start()
    runs.let_go("trial-0")
    runs.await_starts(2)
    runner.send_signal(signal.SIGINT)
    before = runs.end(runner, -signal.SIGINT)["trials"]
    assert [trial["state"] for trial in before] == ["complete", "unfinished"]

    runner = runs.start()
    runs.await_starts(3)
    runner.kill()
    runner.wait()
    with open(runs.state / "journal.jsonl", "a") as journal:
        journal.write('{"version":1,"event":"tri')
    runner = runs.start()
    runs.await_line(runner, "left running")
    runs.let_go()
    trials = runs.end(runner)["trials"]
    assert runs.started == ["trial-0", "trial-1", "trial-1", "trial-2"]
    assert [trial["value"] for trial in trials] == [trial["params"]["x"] for trial in (*before, trials[2])]


def test_a_changed_spec_is_not_mixed_with_the_old_trials(runs):
    spec = f"command = '''{NOTED}; echo step 1 loss {{x}}'''\ntrials = 1\nparameters.x = "
    runs.spec(spec + "[1]").run()
    runs.spec(spec + "[2]").run(status=2)
    assert "--fresh" in runs.stderr
    assert runs.run("--fresh")["best_value"] == 2
    assert (runs.state / "earlier-1/trials/0000/trial.log").read_text() == "step 1 loss 1\n"


def test_without_optuna_it_says_how_to_get_it(machine):
    script = "import sys; sys.modules['optuna'] = None; from gputop_lock.cli.main import main; main()"
    done = machine.call(sys.executable, "-c", script, "sweep", "any.toml")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    project = tomllib.loads((EXAMPLES.parent.parent / "pyproject.toml").read_text())["project"]
    assert f" {shlex.join(project['optional-dependencies']['sweep'])}`" in done.stderr


def shortened(runs, name, *changes):
    shutil.copytree(EXAMPLES / name, runs.work, dirs_exist_ok=True)
    text = (runs.work / "sweep.toml").read_text()
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    return runs.spec(text)


def test_the_learning_rate_example(runs):
    report = shortened(runs, "learning-rate", ("trials = 20", "trials = 3")).run()
    values = [trial["value"] for trial in report["trials"]]
    assert len(set(values)) == 3
    assert report["best_value"] == min(values) < 0.1


def test_the_hpl_example_on_real_hpcc(machine):
    need("mpirun"), need("hpcc")
    runs = Runs(machine, private_network(machine))
    report = shortened(runs, "hpl", ("trials = 12", "trials = 2"), ("N = 1000", "N = 400")).run()
    assert endings(report) == [("complete", None)] * 2
    for trial in report["trials"]:
        summary = (runs.state / f"trials/{trial['number']:04}/hpccoutf.txt").read_text()
        said = {key: float(value) for key, value in re.findall(r"^HPL_(NB|nprow|npcol|Tflops)=(\S+)", summary, re.M)}
        assert (said["NB"], said["nprow"], said["npcol"]) == (*trial["params"].values(), trial["derived"]["Q"])
        assert abs(trial["value"] / said["Tflops"] - 1000) < 1


def test_a_sweep_that_the_policy_rules_out_is_refused_before_its_setup(runs, machine):
    machine.policy("max_gpus_per_user = 1")
    runs.spec("command = 'true'\nsetup = 'touch built'\ngpus = 2\nparameters.x = [1, 2]").run(status=2)
    assert "max_gpus_per_user is 1" in runs.stderr and not (runs.work / "built").exists()
