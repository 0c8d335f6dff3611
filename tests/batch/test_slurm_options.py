"""What srun is asked for, inside and outside an allocation."""

import shutil

import pytest

from gputop_lock.batch.executors.srun.allocation import Allocation, allocation_from, shortage_in
from gputop_lock.batch.executors.srun.messages import is_verdict, passing_trouble_in
from gputop_lock.batch.executors.srun.options import read_options
from gputop_lock.batch.executors.srun.pacing import Pacing
from gputop_lock.batch.executors.srun.request import request
from gputop_lock.errors import UsageError
from tests.batch.runs import GATED, Runs, gated, noted, reasons, states

# Debian's Slurm is too old for these three ways of 26.05, so this stands in front of the real srun.
NEWER_SRUN = """#!/bin/sh
for word; do
    case $word in
        --test-only) echo "allocation failure: Requested operation is presently disabled" >&2; exit 1;;
        --gres=*gpu*) gres=1;;
        --gpus-per-n*) SLURM_GPUS_PER_NODE=1;;
    esac
done
if [ "$gres" -a "$SLURM_GPUS_PER_NODE" ]; then
    echo "srun: fatal: --gpus-per-node and --gres=gpu are mutually exclusive." >&2; exit 1
fi
exec %s ${SRUN_OUTPUT:+--output=$SRUN_OUTPUT} "$@"
"""


@pytest.mark.parametrize(
    ("allocation", "cpus"),
    [
        ("--gpus=2 --partition=second", ""),  # which has a DefCpuPerGPU
        ("--gpus=2 --cpus-per-gpu=2 --mem=2G", "2"),
        ("--ntasks=2 --gres=gpu:2 --mem=2G", ""),
        ("--gpus-per-node=2 --cpus-per-task=4 --mem=2G", "2"),
    ],
)
def test_inside_an_allocation_tasks_are_steps_that_run_side_by_side(machine, cluster, allocation, cpus):
    runs = Runs(machine, (*cluster.inside, "salloc", "--quiet", "--nodes=1", *allocation.split()))
    with_cpus = f'echo "$SLURM_CPUS_PER_TASK" >"$GPULOCK_TASK.cpus"; {GATED}'
    none = 'echo "${CUDA_VISIBLE_DEVICES-all}$SLURM_STEP_GPUS" >seen'
    runs.manifest(gated("a", cmd=with_cpus), gated("b"), {"id": "none", "cmd": none, "gpus": 0, "after": ["a"]})
    runner = runs.start("--slurm", env={"SLURM_OVERLAP": "1"})
    runs.await_starts(2)
    assert sorted(device for _, device in runs.starts) == ["0", "1"]
    assert len(cluster.jobs()) == 1
    runs.let_go()
    runs.end(runner)
    assert (runs.work / "seen").read_text() == "\n"
    assert not cpus or (runs.work / "a.cpus").read_text().strip() == cpus


def test_a_task_of_several_ranks_is_done_only_if_all_of_them_are(machine, cluster):
    after_the_failure = 'until grep -q "with status 7" tasks.jsonl.gpulock/logs/bad.log; do sleep 0.05; done'
    bad = {"id": "bad", "cmd": f"[ $SLURM_PROCID = 0 ] && exit 7; {after_the_failure}"}
    report = Runs(machine, cluster.inside).manifest(bad, noted("good")).run("--slurm", "--", "--ntasks=2", status=1)
    assert states(report) == {"bad": "failed", "good": "done"}
    assert reasons(report) == {"bad": "exit status 7"}


def test_an_allocation_that_is_over_ends_the_run_and_fails_no_task(machine, cluster):
    job = cluster.call("salloc", "--quiet", "printenv", "SLURM_JOB_ID").strip()
    runs = Runs(machine, cluster.inside).manifest(noted("a"), noted("b"))
    assert set(states(runs.run("--slurm", status=1, env={"SLURM_JOB_ID": job})).values()) == {"ready"}
    assert "has expired" in runs.stderr


def test_a_newer_srun_and_inherited_variables_do_no_harm(machine, cluster):
    (folder := machine.root / "newer").mkdir()
    (folder / "srun").write_text(NEWER_SRUN % shutil.which("srun"))
    (folder / "srun").chmod(0o755)
    inherited = {"SRUN_OUTPUT": "elsewhere", "SLURM_STDOUTMODE": "elsewhere", "SLURM_GPUS_PER_NODE": "2"}
    env = inherited | {"SLURM_LABELIO": "1", "PATH": f"{folder}:{machine.env['PATH']}"}
    runs = Runs(machine, cluster.inside).manifest(noted("one"), noted("none", gpus=0, after=["one"]))
    assert not reasons(runs.run("--slurm", env=env))
    assert not reasons(runs.run("--slurm", "--fresh", "--", "--gpus-per-no", "2", "-Qlu", "--part=gpu", env=env))
    assert runs.starts == [("one", "0"), ("none", ""), ("one", "0,1"), ("none", "")]
    assert (runs.state / "logs/one.log").read_text().splitlines()[-1].startswith("gpulock: Slurm job")
    assert not (runs.work / "elsewhere").exists()


@pytest.mark.parametrize(
    "words", ["--out=x", "--output x", "-ox", "-uo x", "--err=x", "--ch /", "--pt", "--test", "--multi", "-p a b"]
)
def test_options_that_would_lose_the_log_are_refused_however_they_are_spelt(words):
    with pytest.raises(UsageError, match=r"can't be used|not an option"):
        read_options(words.split())


@pytest.mark.parametrize(
    ("gpus", "given", "inside", "expected"),
    [
        (2, "-p old -Jo --nice", None, "--gres=gpu:2 -p old -Jo --nice"),
        (1, "--gres=gpu:a100:1", None, "--gres=gpu:a100:1"),
        (1, "--gres tmp:10G --gres-flags=x", None, "--gres=gpu:1,tmp:10G --gres-flags=x"),
        (1, "--gres=shard:1", None, "--gres=shard:1"),
        (1, "-uG a100:1", None, "-u -G a100:1"),
        (1, "--tres-per-task=cpu=2,gres/gpu=1", None, "--tres-per-task=cpu=2,gres/gpu=1"),
        (0, "--gres=gpu:a100:1,tmp:1 --gpus=1 --cpus-per-g 8 --mem=1G", None, "--gres=tmp:1 --mem=1G"),
        (0, "", Allocation(8, 2), "--exact --mem=0 --gres=none"),
        (1, "", Allocation(6, 2), "--exact --mem=0 --cpus-per-task=2 --gres=gpu:1"),
        (1, "", Allocation(2, 2), "--exact --mem=0 --gres=gpu:1"),
        (1, "-c4 --mem-per-c=1G", Allocation(8, 2), "--exact --gres=gpu:1 -c4 --mem-per-c=1G"),
    ],
)
def test_the_request(gpus, given, inside, expected):
    words = request(gpus, read_options(given.split()), inside)
    assert " ".join(words) == f"--nodes=1 --ntasks=1 --export=ALL {expected}"


@pytest.mark.parametrize(
    ("cpus", "listing", "expected"),
    [
        ("16(x2),8", "3 3 N/A gres/gpu:a100:4 N/A n[1-3] 40", Allocation(8, 4, 3, "n[1-3]")),
        ("8", "2 2 gres:gpu:3 N/A N/A a,b 16", Allocation(8, 2, 2, "a,b")),
        ("8", "1 4 N/A N/A cpu=2,gres/gpu=1 a 8", Allocation(8, 4, 1, "a")),
        ("8", "", Allocation(8, 0)),
    ],
)
def test_the_shape_of_an_allocation(cpus, listing, expected):
    assert allocation_from(listing, {"SLURM_JOB_CPUS_PER_NODE": cpus}) == expected


@pytest.mark.parametrize(
    ("step", "gpus", "is_short"), [("0", "2,3", True), ("0", "2", False), ("4294967290", "2,3", False)]
)
def test_only_a_plain_step_with_every_gpu_leaves_none_to_the_tasks(step, gpus, is_short):
    variables = {"SLURM_JOB_CPUS_PER_NODE": "8", "SLURM_STEP_ID": step, "SLURM_STEP_GPUS": gpus}
    assert bool(shortage_in(allocation_from("1 1 gres:gpu:2 N/A N/A a 8", variables))) == is_short


POLICY = "allocation failure: Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)\n"


@pytest.mark.parametrize(
    ("said", "passes", "blocks"),
    [
        (f"srun: error: QOSMaxSubmitJobPerUserLimit\n{POLICY}", True, False),
        (f"srun: error: QOSMaxGRESPerJob\n{POLICY}", False, True),
        (POLICY, False, False),
        ("srun: error: Unable to allocate resources: Socket timed out on send/recv operation", True, False),
        ("srun: error: _fetch_child: failed to fetch remote configs: Unable to contact slurm controller", True, False),
        ("allocation failure: Required node not available (down, drained or reserved)", False, False),
        ("allocation failure: Requested node configuration is not available", False, True),
        ("srun: unrecognized option '--partiton=x'", False, True),
    ],
)
def test_what_a_refusal_means(said, passes, blocks):
    assert (bool(passing_trouble_in(said)), is_verdict(said, is_step=False)) == (passes, blocks)


def test_a_refused_run_tries_one_job_after_ever_longer_pauses_and_then_recovers():
    pacing, tries = Pacing(), []
    for submitted in reversed(range(32)):
        pacing = pacing.after_refusal(submitted, 0)
    for now in range(100):
        assert not pacing.allows(1, now)
        if pacing.allows(0, now):
            pacing, tries = pacing.after_refusal(0, now), [*tries, now]
    assert tries == [1, 3, 7, 15, 31, 61, 91]
    for _ in range(3):
        pacing = pacing.after_acceptance(121)
    assert [pacing.allows(submitted, 121) for submitted in (3, 4)] == [True, False]


def test_under_a_limit_a_job_that_ends_is_replaced_at_once():
    pacing = Pacing().after_refusal(4, 0).after_acceptance(0.5)
    assert [pacing.allows(submitted, 0.5) for submitted in (3, 4)] == [True, False]
