import subprocess

import pytest

from gputop_lock.jobs.commands.typos import about_launchers, about_missing_scripts
from gputop_lock.stored.inputs import names_stdin
from tests.stored_queue.steps import jobs, order


@pytest.mark.parametrize(
    ("line", "missing"),
    [
        ("python trian.py", "trian.py does not exist; did you mean train.py?"),
        ("python -u train.py --config other.py", None),
        ("X=1 torchrun --nproc_per_node 2 src/trian.py", "src/trian.py does not exist"),
        ("cd src && python train.py", "src/train.py does not exist"),
        ("cd $HOME && python trian.py", None),
        ("uv run python go.py", "go.py does not exist"),
        ("bash go.sh", "go.sh does not exist"),
        ("./go.sh", "go.sh does not exist"),
        ("python -m pytest new.py", None),
        ("python -c 'print(1)' out.py", None),
        ("cp train.py copy.py; python copy.py", None),
        ("python $SCRIPT.py", None),
        ("docker run image python inside.py", None),
    ],
)
def test_a_missing_script_is_named(tmp_path, line, missing):
    (tmp_path / "train.py").touch()
    found = about_missing_scripts(["bash", "-c", line], str(tmp_path))
    assert [each.removeprefix("./") for each in found] == [missing] * bool(missing)


@pytest.mark.parametrize(
    ("line", "wanted"),
    [
        ("torchrun --nproc_per_node 4 a.py", 4),
        ("torchrun --standalone --nproc-per-node=8 a.py", 8),
        ("python -m torch.distributed.launch --nproc_per_node=3 a.py", 3),
        ("accelerate launch --num_processes 4 a.py", 4),
        ("vllm serve model -tp 4", 4),
        ("torchrun --nproc_per_node 2 a.py --num_processes 16", None),
        ("accelerate launch --num_machines 2 --num_processes 4 a.py", None),
        ("python a.py --num_processes 16", None),
    ],
)
def test_a_launcher_that_wants_more_gpus_is_noticed(line, wanted):
    assert [each.rpartition(" ")[2] for each in about_launchers(line.split(), 2)] == [str(wanted)] * bool(wanted)


def test_typos_are_told_at_submission_and_to_a_foreground_job_that_waits(one_gpu):
    one_gpu.hold().running()
    line = "torchrun --nproc_per_node 4 trian.py"
    for options in (("--detach",), ("--detach", "--hold"), ("--wait", "0.3")):
        said = one_gpu.gpulock("run", *options, "-c", line).stderr
        assert said.count("trian.py does not exist") == 1 and said.count("add --gpus 4") == 1


@pytest.mark.parametrize(
    ("line", "reads"),
    [
        ("python -", True),
        ("python3 -u - a b", True),
        ("bash", True),
        ("bash -s a", True),
        ("uv run python -", True),
        ("wc /dev/stdin", True),
        ("python a.py -", False),
        ("python -m http.server", False),
        ("bash -c true", False),
        ("tar cf - a", False),
    ],
)
def test_which_commands_plainly_read_stdin(line, reads):
    assert names_stdin(line.split()) == reads


@pytest.mark.parametrize(
    "line",
    [
        "{} python - <<END\nprint('stored')\nEND",
        "echo \"print('stored')\" | timeout 60 {} python -",
        "{} bash <(echo echo stored)",
        "echo stored | {} cat",
        "echo stored | timeout 60 {} cat",
        "echo stored >input; {} cat <input; rm input",
    ],
)
def test_input_is_stored_with_the_job_and_its_rerun(machine, line):
    done = machine.call("bash", "-c", line.format("gpulock run --detach --hold --") + "\ntrue")
    job = done.stdout.strip()
    machine.gpulock("update", job, "--unhold")
    assert machine.gpulock("wait", job).returncode == 0, done.stderr
    again = machine.gpulock("rerun", job).stdout.strip()
    assert machine.gpulock("wait", again).returncode == 0
    assert [machine.gpulock("logs", each).stdout.splitlines()[-1] for each in (job, again)] == ["stored"] * 2


@pytest.mark.parametrize("loop", ["seq 3 | {}", "seq 3 >list; {} <list"])
def test_the_input_of_a_loop_is_left_alone(machine, loop):
    body = 'while read n; do id=$(gpulock run --detach -- sh -c "cat; echo $n >>order"); done'
    assert machine.call("bash", "-c", loop.format(body)).returncode == 0
    assert machine.gpulock("wait", *jobs(machine)).returncode == 0 and sorted(order(machine)) == ["1", "2", "3"]
    done = machine.call(
        "bash", "-c", loop.format("while read n; do gpulock run --detach -- python -; echo $n $?; done")
    )
    assert done.stdout == "1 2\n2 2\n3 2\n" and "may be reading too" in done.stderr


@pytest.mark.parametrize(("line", "said"), [("{} tee >(cat)", "is an output"), ("{} cat <(yes)", "over 16 MiB")])
def test_input_that_cannot_be_stored_is_refused(machine, line, said):
    done = machine.call("bash", "-c", line.format("gpulock run --detach --"))
    assert done.returncode == 2 and said in done.stderr and jobs(machine) == {}


def test_a_pipeline_that_is_slow_to_write_is_named_and_an_idle_pipe_is_not(machine):
    line = "(until [ -s id ]; do sleep 0.02; done) | gpulock run --detach --hold -- cat >id"
    assert "the job gets no input" in machine.call("bash", "-c", line).stderr
    idle = machine.start("run", "--detach", "--hold", "--", "cat", stdin=subprocess.PIPE)
    assert idle.stderr.read() == "" and len(jobs(machine)) == 2
