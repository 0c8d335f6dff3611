"""Manifests that are lists of commands or tables, and telling the formats apart."""

import json
from pathlib import Path

import pytest

from gputop_lock.batch.manifest.reader import read_manifest
from gputop_lock.batch.manifest.source import read_source
from gputop_lock.batch.tasks import Needs
from gputop_lock.errors import UsageError

AS_JSON = """\
{"id": "a", "cmd": "echo \\"x, y\\"; z", "gpus": 2, "mem": "1.5g", "share": true, "env": {"A": "1", "B": "b c"}}
{"id": "b", "cmd": "y", "share": false, "time": "90m", "needs": ["p q", "r"], "after": ["a"]}
"""
AS_CSV = """\
id,cmd,gpus,mem,share,time,env,needs,after
a,"echo ""x, y""; z",2,1.5g,true,,A=1 B='b c',,
b,y,,,false,90m,,"p q, r",a
"""
FROM_A_SPREADSHEET = (
    "\ufeffsep=;\r\nMy runs;;;\r\n;;;\r\n ID ;Cmd;GPUs;MEM;Share;Time;Env;Needs;After;# Notes;\r\n"
    'a;"echo ""x, y""; z";2;1,5 GB;TRUE;;"{""A"": 1, ""B"": ""b c""}";;;"two\r\nlines";\r\n;;;;;;;;;;\r\n'
    '# c;z\r\nb; y ;;;FALSE;01:30:00;;"p q\nr";"[""a""]"\r\n\r\n'
)
AS_TSV = (
    "cmd\tid\tgpus\tmem\tshare\ttime\tenv\tneeds\tafter\n"
    'echo "x, y"; z\ta\t2\t1536\tyes\t\tA=1 B="b c"\ny\tb\t\t\t0\t1,5h\t\tp q;r\ta\n'
)


@pytest.fixture
def read(tmp_path):
    def read(text, name="tasks", *options):
        (tmp_path / name).write_bytes(text.encode())
        return read_manifest(read_source(str(tmp_path / name)), "/state", *options)

    return read


def commands(entries):
    return [(entry.line, entry.task.cmd) for entry in entries]


@pytest.mark.parametrize("name", ["tasks", "tasks.CSV"])
@pytest.mark.parametrize(("text", "lines"), [(AS_CSV, [2, 3]), (FROM_A_SPREADSHEET, [5, 9]), (AS_TSV, [2, 3])])
def test_a_table_gives_the_tasks_of_its_json(read, text, lines, name):
    assert read(text, name) == [entry._replace(line=line) for entry, line in zip(read(AS_JSON), lines, strict=True)]


def test_a_table_of_one_column_keeps_its_commas_and_semicolons(read):
    assert commands(read('Cmd\na 1,2; b\n"c ""d"""\n')) == [(2, "a 1,2; b"), (3, 'c "d"')]


def test_tables_that_were_joined_are_one(read):
    assert commands(read("\ufeffid,cmd\na,x\n\ufeffid,cmd\nb,y\n")) == [(2, "x"), (4, "y")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,python x\n", "line 1: a table needs a header"),
        ("id,command\na,x\n", "line 1: command: unknown key"),
        ("id,gpus\na,1\n", "line 1: the header has no column cmd"),
        ("lr,seed\n0.1,1\n", "line 1: the header has no column cmd, for each row's whole command; to run one"),
        ("# grid\nid;lr\na;1\n", "line 2: the header has no column cmd"),
        ("id,gpus,lr\na,1,2\n", "line 1: the header has no column cmd"),
        ("cmd,CMD\n", "line 1: CMD: is given twice"),
        ("a,x\nid,cmd\nb,y\n", "line 1: only a title may stand above the header"),
        ('id,cmd\na,"x\ny"\nb,\n', "line 4: cmd: is missing"),
        ('id,cmd\n\na,"x\nb,y\n', "line 3: not a valid row"),
        ("id,cmd\na,x 1,2\n", "line 2: '2' is in column 3, which has no header"),
        ("id,cmd\n#1,x\n", "line 2: '#1' may be a value or a comment"),
        ("cmd,id\n#REF!,a\n", "line 2: cmd: #REF! is the error of a spreadsheet's formula"),
        ('cmd,mem\nx,"8,000"\n', "line 2: mem: '8,000' is ambiguous: write 8000, or 8.0000"),
        ("cmd;mem\nx;8.000\n", "line 2: mem: '8.000' is ambiguous"),
        ('cmd,gpus\nx,"1,0"\n', "line 2: gpus: '1,0' is ambiguous"),
        ("cmd,env\nx,A=1;B=2\n", "line 2: env: must be variables with spaces between them"),
        ("cmd,env\nx,A=1 B\n", "line 2: env: must be variables"),
        ("cmd\nx\xa0y\n", "line 2: cmd: holds a no-break space"),
        ("id,cmd\n", "holds no tasks"),
    ],
)
def test_a_fault_in_a_table_is_named_with_its_line(read, text, message):
    with pytest.raises(UsageError) as refused:
        read(text, "t.csv")
    assert f"t.csv: {message}" in str(refused.value)


def test_a_list_gives_the_tasks_of_its_json(read):
    listed = read("\ufeff#!/bin/sh\r\n  a 1 \r\n\r\nb \\\r\n  '{\"c\": 1}' &&\r\n# why\r\nd\r\na 1")
    assert commands(listed) == [(2, "a 1"), (4, "b \\\n  '{\"c\": 1}' &&\nd"), (8, "a 1")]
    as_json = read("\n".join(json.dumps({"cmd": entry.task.cmd}) for entry in listed))
    assert [entry.task for entry in listed] == [entry.task for entry in as_json]


@pytest.mark.parametrize(
    "line",
    [
        "[ -e out ] || python a.py",
        '[[ "$A" = 1 ]] && b',
        "{ python a.py; b; } > log",
        """python a.py --config '{"id": 1, "lr": [1, 2]}'""",
        "${PYTHON} a.py --layers {1,2} ${cmd:-x}",
        "cd runs && python a.py",
        "A=1 python a.py &",
        "for a in 1 2; do b $((a<<2)); done",
        "report --columns id,time,mem",
        "cat 'a\xa0b'",
        "time python a.py --ids 1,2; id",
    ],
)
def test_a_command_is_taken_as_it_stands(read, line):
    assert commands(read(f"{line}\n")) == [(1, line)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cd runs", "line 2: each line runs in a shell of its own"),
        ("export A=1", "would not reach the other lines"),
        ("OUT=$(date +%F)", "would not reach the other lines"),
        ("conda activate env", "would not reach the other lines"),
        ("for a in 1 2; do\n b\ndone", "line 2: .* is part of a block"),
        ("python <<'END'\nb\nEND", "line 2: .* is part of a block"),
        ("b\xa0c", "line 2: holds a no-break space"),
        ("\x1b[32mb\x1b[0m", "line 2: holds a terminal's colour codes"),
        ("b \\", "line 2: the command ends in"),
        ("- cmd: b", "line 2: looks like YAML or TOML"),
        ('command = "b {x}"', "line 2: looks like YAML or TOML"),
    ],
)
def test_a_script_or_a_spec_is_no_list(read, text, message):
    with pytest.raises(UsageError, match=message):
        read(f"a\n{text}\n")


def test_json_that_has_lost_a_character_or_an_end_is_never_a_list(read):
    line = '{"id": "a", "cmd": "rm x, y", "env": {"A": "1"}, "after": []}'
    cuts = range(1, len(line))
    damaged = [line[:at] for at in cuts] + [line[at:] for at in cuts] + [line[:at] + line[at + 1 :] for at in cuts]
    whole = [f"'{line}'", f"[{line}]", line.replace('"', ""), line.replace('"', "'"), line.replace('"', "“")]
    whole += [json.dumps(line), json.dumps(json.loads(line), indent=2), f"tasks\n{line}", f"1 {line}", '["rm", "x"]']
    for text in damaged + whole:
        try:
            entries = read(text)
        except UsageError:
            continue
        assert text.startswith("{"), text
        assert entries[0].task.cmd == json.loads(text)["cmd"]


def test_a_name_or_an_option_settles_the_format(read):
    for name in ("t.jsonl", "t.json.old"):
        with pytest.raises(UsageError, match="line 1: not valid JSON"):
            read("rm x", name)
    assert commands(read('{"cmd": "x"}', "t.csv")) == [(1, "x")]
    assert commands(read("""a '{"cmd": 1}'""", "t.jsonl", "list")) == [(1, """a '{"cmd": 1}'""")]


def test_a_tasks_own_keys_overrule_the_options(read):
    entries = read("cmd,mem\nx,1g\ny,\n", "t.csv", None, {"mem": 5, "gpus": 2})
    assert [entry.task.needs for entry in entries] == [Needs(2, 1024), Needs(2, 5)]


def test_a_piped_list_resumes_in_any_order(machine):
    def run(*lines, status):
        done = machine.gpulock("batch", "-", "--no-gpu", "--json", input="\n".join(lines))
        assert done.returncode == status, done.stderr
        report = json.loads(done.stdout)
        assert report["state_dir"] in done.stderr
        return report

    lines = 'echo "on $CUDA_VISIBLE_DEVICES."', "test -e mended"
    before = sorted(machine.work.iterdir())
    first = run(*lines, status=1)
    assert Path(first["tasks"][0]["log"]).read_text() == "on .\n"
    assert [path for path in machine.work.iterdir() if path not in before and "gpulock" in path.name] == []
    (machine.work / "mended").touch()
    assert [task["state"] for task in run(*lines[::-1], status=0)["tasks"]] == ["done", "skipped"]
    assert run(lines[0], status=0)["tasks"][0]["state"] == "done"
