"""Allocations in which Slurm can't give each GPU a step of its own. Node n1 has two threads a core, and n2 one."""

import shutil
import signal

import pytest

from tests.batch.runs import GATED, Runs, gated, noted, reasons, states
from tests.remote.servers import script
from tests.support import PATIENCE, wait_for

# Fails if another task is on one of its GPUs.
ALONE = f'mine=$(echo "$CUDA_VISIBLE_DEVICES" | sed "s/^/gpu/; s/,/ gpu/"); mkdir $mine || exit 9; {GATED}; rmdir $mine'


def within(machine, cluster, allocation):
    return Runs(machine, (*cluster.inside, *allocation.split()))


@pytest.mark.parametrize(
    ("allocation", "cause", "remedy"),
    [
        ("salloc -Q --gpus=2 -w n2", "1 core for 2 GPUs", "--cpus-per-gpu=1"),
        ("salloc -Q --gpus=2 --mem=2G -w n1", "1 core for 2 GPUs", "--cpus-per-gpu=2"),
        ("salloc -Q --gpus=2 -w n2 srun --gpus=1", "1 core for 2 GPUs", "--cpus-per-gpu=1"),
        ("srun --gpus=2 --cpus-per-task=4 -w n2", "holds this allocation's GPUs", "salloc or sbatch"),
    ],
)
def test_tasks_run_side_by_side_each_on_its_own_gpus(machine, cluster, allocation, cause, remedy):
    runs = within(machine, cluster, allocation).manifest(
        *(gated(name, cmd=ALONE) for name in "abc"),
        gated("pair", cmd=ALONE, gpus=2, after=["a"]),
        noted("none", gpus=0, after=["a"]),
        noted("huge", gpus=3, after=["pair"]),
    )
    runner = runs.start("--slurm")
    runs.await_starts(2)
    assert sorted(runs.starts) == [("a", "0"), ("b", "1")]
    runs.let_go("b")
    runs.await_starts(3)
    assert runs.starts[2] == ("c", "1")
    runs.let_go()
    report = runs.end(runner, 1)
    assert list(reasons(report)) == ["huge"] and reasons(report)["huge"].startswith("Slurm refuses it")
    assert sorted(runs.starts[3:]) == [("none", ""), ("pair", "0,1")]
    assert cause in runs.stderr and remedy in runs.stderr


def allocate(machine, cluster, allocation="salloc -Q --gpus=2 -w n2"):
    """Slurm's variables in a shell that stays."""
    shell = machine.spawn(*cluster.inside, *allocation.split(), "sh", "-c", "env; echo; sleep 600")
    return dict(line.strip().split("=", 1) for line in iter(shell.stdout.readline, "\n") if line[:6] == "SLURM_")


@pytest.mark.parametrize("killed", [["gpu-worker"], ["gpu-cleaner", "gpu-worker", "srun"]])
def test_a_task_keeps_its_gpu_from_the_next_run_when_its_own_run_is_killed(machine, cluster, killed):
    runs, variables = Runs(machine, cluster.inside), allocate(machine, cluster)
    first = runs.manifest(gated("a")).start("--slurm", "--", "--job-name=mine", env=variables)
    runs.await_starts(1)
    doomed = [first, *(process for name in killed for process in machine.processes(name))]
    for number in (signal.SIGSTOP, signal.SIGKILL):  # all at once, so that none can clean up after another
        for process in doomed:
            process.send_signal(number)
    wait_for(lambda: not any(map(machine.processes, killed)))
    (runs.work / "other.txt").write_text('test "$CUDA_VISIBLE_DEVICES" = 1\n')
    assert machine.call(*cluster.inside, "gpulock", "batch", "other.txt", "--slurm", env=variables).returncode == 0


def test_a_second_run_says_why_it_waits_and_one_with_plain_steps_is_refused(machine, cluster):
    runs, variables = Runs(machine, cluster.inside), allocate(machine, cluster)
    first = runs.manifest(gated("a"), gated("b")).start("--slurm", "--", f"--jobid={variables['SLURM_JOB_ID']}")
    runs.await_starts(2)
    (runs.work / "other.txt").write_text("test -e all.go\n")
    other = *cluster.inside, "gpulock", "batch", "other.txt", "--slurm"
    refused = machine.call(*other, "--", "--gres=gpu:1", env=variables)
    assert refused.returncode == 75 and "the GPUs that gpulock has picked for step" in refused.stderr
    second = machine.spawn(*other, env=variables)
    runs.await_line(second, "waiting: for another run's steps")
    runs.let_go()
    runs.end(first)
    assert second.wait(PATIENCE) == 0


def test_steps_do_not_overlap_an_srun_that_was_there_first(machine, cluster):
    runs, variables = Runs(machine, cluster.inside), allocate(machine, cluster)
    options = "--gpus=1", "--job-name=train", "sh", "-c", f"{GATED}; touch trained"
    machine.spawn(*cluster.inside, "srun", *options, env=variables)
    runs.await_starts(1)
    runner = runs.manifest({"id": "a", "cmd": "test -e trained"}).start("--slurm", env=variables)
    runs.await_line(runner, "may have to wait for the CPUs and GPUs of step 1.0 (train)")
    runs.let_go()
    runs.end(runner)


@pytest.mark.parametrize(
    ("allocation", "gpus"), [("srun --mem=2G -c4 -w n2", 0), ("salloc -Q --gpus=2 -c4 -w n2 srun -c4 --gpus=1", 1)]
)
def test_a_run_says_that_the_step_around_it_may_be_in_the_way(machine, cluster, allocation, gpus):
    runs = within(machine, cluster, allocation).manifest(noted("a", gpus=gpus))
    runs.await_line(runs.start("--slurm"), "may have to wait for the CPUs and GPUs of step 1.0 (gpulock)")


def short_of_a_gpu(machine, when):
    """Stands in for the fault, before 26.05.3, of a node whose GPUs are on two sockets."""
    edit = f'[ "$word" = --gres=gpu:2 ] && {when} && word=--gres=gpu:1'
    body = f'all="$*"; for word; do shift; {edit}; set -- "$@" "$word"; done; exec {shutil.which("srun")} "$@"'
    return {"PATH": f"{script(machine.root / 'older/srun', body).parent}:{machine.env['PATH']}"}


@pytest.mark.parametrize(
    ("allocation", "options", "is_faulty"),
    [("--gpus=2 -w n2", "", True), ("--gpus=2 -w n2", "--gres=gpu:1", False), ("--gpus=4", "", False)],
)
def test_where_steps_cannot_overlap_they_take_turns_and_the_user_is_told(
    machine, cluster, allocation, options, is_faulty
):
    runs = within(machine, cluster, f"salloc -Q {allocation}").manifest(noted("a"), noted("b"))
    report = runs.run("--slurm", "--", *options.split(), env=short_of_a_gpu(machine, "true") if is_faulty else None)
    assert states(report) == {"a": "done", "b": "done"}
    assert "so the tasks take turns. Next time, allocate with --cpus-per-gpu" in runs.stderr


def test_a_step_that_lacks_a_gpu_does_not_guess_which_is_its_own(machine, cluster):
    runs = within(machine, cluster, "salloc -Q --gpus=2 -w n2").manifest(noted("a"))
    report = runs.run("--slurm", status=1, env=short_of_a_gpu(machine, '[ "${all%gpulock-check*}" = "$all" ]'))
    assert "Slurm gave this step 1 of 2 GPUs" in reasons(report)["a"] and not runs.starts
