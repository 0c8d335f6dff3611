"""Reading a manifest, and choosing among its tasks."""

import json

import pytest

from gputop_lock.batch.executors.interface import Pool
from gputop_lock.batch.executors.placement import place, shortlist
from gputop_lock.batch.manifest import reader, source
from gputop_lock.batch.manifest.preflight import Preflight
from gputop_lock.batch.manifest.schedule import Schedule
from gputop_lock.batch.tasks import Needs, Outcome
from gputop_lock.errors import UsageError
from gputop_lock.model import Gpu, Job, Snapshot
from gputop_lock.render.batch_progress import seconds_left
from gputop_lock.scheduling.machine import Terms, machine_of


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "m.jsonl"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return reader.read_manifest(source.read_source(str(path)), "/state")

    return read


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"cmd": "x" 1}', "line 3: not valid JSON at column 13"),
        ('[{"cmd": "x"}]', "line 3: not a JSON object"),
        ("[" * 100_000, "line 3: not valid JSON"),
        ('{"id": "b"}', "line 3: cmd: is missing"),
        ('{"cmd": " "}', "line 3: cmd: is empty"),
        ('{"cmd": "a\\u0000"}', "line 3: cmd: holds a character"),
        (json.dumps({"cmd": "x" * 100_001}), "line 3: cmd: is longer than the limit"),
        ('{"cmd": "x", "gpu": 1}', "line 3: gpu: unknown key; did you mean gpus?"),
        ('{"cmd": "x", "CMD": "y"}', "line 3: CMD: is given twice"),
        ('{"cmd": "x", "id": "a"}', "line 3: id: 'a' is a duplicate of line 1"),
        ('{"cmd": "x", "id": "\\u001b[2J"}', "line 3: id: must be at most 200 printable"),
        ('{"cmd": "x", "gpus": true}', "line 3: gpus: must be a whole number"),
        ('{"cmd": "x", "gpus": 0.5}', "line 3: gpus: must be a whole number"),
        ('{"cmd": "x", "mem": "lots"}', "line 3: mem: 'lots' is not a size"),
        ('{"cmd": "x", "time": 0}', "line 3: time: must be more than 0"),
        ('{"cmd": "x", "share": "maybe"}', "line 3: share: must be true or false"),
        ('{"cmd": "x", "env": {"A": []}}', "line 3: env.A: must be text"),
        ('{"cmd": "x", "env": {"CUDA_VISIBLE_DEVICES": "0"}}', "line 3: env.CUDA_VISIBLE_DEVICES: is set by gpulock"),
        ('{"cmd": "x", "after": ["z"]}', "line 3: after: no task has the id 'z'"),
        ('{"cmd": "x", "id": "b", "after": "b"}', "line 3: after: a cycle: b after b"),
        (
            "\n".join(json.dumps({"cmd": "x", "id": a, "after": [b]}) for a, b in ("bc", "cd", "db")),
            "line 3: after: a cycle: b after c after d after b",
        ),
    ],
    ids=lambda value: value[:30],
)
def test_a_fault_is_named_with_its_line_and_field(read, line, message):
    with pytest.raises(UsageError) as refused:
        read(f'{{"id": "a", "cmd": "x"}}\n\n{line}\n')
    assert f"m.jsonl: {message}" in str(refused.value)


def test_whole_files_that_are_refused(read, monkeypatch):
    for content, message in (("\n", "holds no tasks"), ('{"cmd": "x"}'.encode("utf-16"), "save it as UTF-8")):
        with pytest.raises(UsageError, match=message):
            read(content)
    with pytest.raises(UsageError, match="limit of 1,000,000 lines"):
        read("\n" * 1_000_001)
    monkeypatch.setattr(source, "MAX_BYTES", 1 << 20)
    with pytest.raises(UsageError, match="limit of 1 MiB"):
        read(" " * (2 << 20))


def test_a_file_as_people_save_it_reads_like_a_clean_one(read):
    clean = read('{"id": "1", "cmd": "echo \'a b\'", "gpus": 2, "share": true}\n{"cmd": "x", "after": ["1"]}')
    typed = read(
        '\ufeff# tasks\r\n\r\n {"ID": 1, "Cmd": ["echo", "a b"], "gpus": "2", "share": "True", "mem": null} \r\n'
        '\ufeff{"cmd": "x", "after": 1}\r\n\r\n'
    )
    assert [(entry.task, entry.after) for entry in typed] == [(entry.task, entry.after) for entry in clean]
    assert [entry.line for entry in typed] == [3, 4]


def test_equal_tasks_without_ids_stay_apart(read):
    assert len({entry.task.log for entry in read('{"cmd": "x"}\n' * 3)}) == 3


@pytest.mark.parametrize(
    "cmd", ["cd x && y", "A=1", "for a in b; do c; done", "f () { :; }; f", "PATH=/x:/y z", '"$X" a', "(y)", "~/y a"]
)
def test_only_a_plain_program_is_looked_for(read, cmd):
    assert Preflight(programs_are_here=True).missing(read(json.dumps({"cmd": cmd}))[0]) == ""


@pytest.mark.parametrize(
    ("cmd", "missing"),
    [
        ("module load cuda && x", ""),
        ("ml; x", ""),
        ("A=1 conda activate 'my env' && x", ""),
        ("conda run x", "missing program: conda"),
        ("pythn x; module purge", "missing program: pythn"),
    ],
)
def test_a_shell_function_that_we_set_up_is_no_missing_program(read, tmp_path, cmd, missing):
    entry = read(json.dumps({"cmd": cmd, "env": {"PATH": str(tmp_path)}}))[0]
    assert Preflight(programs_are_here=True).missing(entry) == missing


def test_a_failure_blocks_a_chain_of_any_length(read):
    chain = read("\n".join(json.dumps({"id": n, "cmd": "x", "after": [n - 1] * bool(n)}) for n in range(5000)[::-1]))
    schedule = Schedule(chain, {}, lambda _needs: "", lambda _entry: "", retries=0)
    schedule.finished(schedule.take(Needs()), Outcome("failed"))
    assert schedule.count() == (5000, 5000, 1)


def test_a_small_task_goes_first_where_a_large_one_lacks_the_memory():
    wanted = [Needs(1, 70_000), Needs(1, 60_000), Needs(1, 8000), Needs(2)]
    assert shortlist(wanted, 1024) == [wanted[0], wanted[3], wanted[2]]
    jobs = {needs: Job("", gpus=("A",), need_mib=needs.mem_mib) for needs in (wanted[0], wanted[2])}
    ticket = jobs[wanted[0]]._replace(id="mine")
    snapshot = Snapshot(0, "", 0, gpus=(Gpu(0, "A", free_mib=50_000),), waiting=(ticket,))
    assert place(jobs, Pool(0, (), False, ("mine", wanted[0])), machine_of(snapshot, 1024, Terms())).needs == wanted[2]
    assert place(jobs, Pool(0, (), False, None), machine_of(snapshot, 1024, Terms())).needs == wanted[0]


def test_where_nothing_fits_the_narrowest_task_queues_unless_the_run_has_the_machine_to_itself():
    jobs = {Needs(count): Job("", gpus=("A", "B"), count=count) for count in (2, 1)}
    running = Job("mine", gpus=("A",)), Job("other", gpus=("B",))
    snapshot = Snapshot(0, "", 0, gpus=(Gpu(0, "A"), Gpu(1, "B")), running=running)
    assert place(
        jobs, Pool(1, {"mine"}, False, ("wide", Needs(2))), machine_of(snapshot, 1024, Terms())
    ).needs == Needs(1)
    assert place(jobs, Pool(2, {"mine", "other"}, False, None), machine_of(snapshot, 1024, Terms())).needs is None


def test_the_estimate():
    assert seconds_left(10, [4, 6], usual=10) == 45
    assert seconds_left(2, [1, 30], usual=10) == 9
    assert seconds_left(2, [], usual=10) is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--output", "tasks.jsonl"], "would overwrite"),
        (["--output", "no/report.json"], "can't write a file"),
        (["--max-batch-size", "0"], "from 1 to"),
        (["--", "-p", "gpu"], "srun's options follow"),
        (["--", "python", "t.py", "--lr", "{lr}"], "unexpected 'python': a batch takes one manifest"),
        (["--slurm", "--", "python", "t.py"], "for each point of a grid, use `gpulock sweep`"),
    ],
)
def test_bad_options_are_refused_before_anything_runs(runs, arguments, message):
    runs.manifest({"cmd": "true"}).run(*arguments, status=2)
    assert message in runs.stderr
    assert not runs.state.exists()


def test_a_character_that_the_locale_lacks_is_named(runs):
    runs.manifest({"cmd": "é"}).run(status=2, env={"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"})
    assert "line 1: cmd: holds a character that this locale lacks" in runs.stderr
