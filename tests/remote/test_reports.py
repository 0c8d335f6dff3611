"""`report --host`, the list of hosts, and asking several."""

import csv
import io
import json
import threading
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gputop_lock.base.periods import Period
from gputop_lock.errors import UsageError
from gputop_lock.monitor.remote.ask import ask_each
from gputop_lock.monitor.remote.host import Failure
from gputop_lock.monitor.remote.names import host_names
from gputop_lock.monitor.remote.report_wire import decode_old_report, decode_report, encode_report
from gputop_lock.monitor.remote.reports import HostReport, host_reports
from gputop_lock.monitor.remote.wire import GarbledError
from gputop_lock.records.report import GpuTime, Report, Tally, merged
from gputop_lock.render.report_data import gpus_csv, report_csv, report_json
from gputop_lock.render.report_text import report_text
from tests.remote.servers import script
from tests.support import PATIENCE, wait_for
from tests.support.machine import ML1, ML2

HOUR, DAY = 3600, 86400


def test_hosts_add_up_each_once_and_a_dead_one_makes_the_report_partial(server, client, here):
    a, b, c = server("a", gpus=2), server("b", gpus=3), server("c")
    client.know("alias", a.port)
    b.install("printf 'Welcome!\\nno newline'; exec {gpulock}")
    c.cut()
    a.machine.record(ML1, 2 * HOUR, ago=DAY, waited=10, name="sft")
    for days, waited in ((1, 20), (2, 900)):
        b.machine.record(ML1, HOUR, ago=days * DAY, waited=waited, name="sft")

    done = here.gpulock("report", "--host", "all", "--json", env={"GPULOCK_HOSTS": "a,b,c,alias"})
    summed = json.loads(done.stdout)
    assert (done.returncode, summed["partial"]) == (125, True) and "c is missing (dead)" in done.stderr
    assert [(each["state"], each["gpu_hours"]) for each in summed["hosts"]] == [
        *(("ok", 2), ("ok", 2), ("dead", None), ("duplicate", None))
    ]
    (user,), (job,) = summed["users"], summed["jobs"]
    assert (user["gpu_hours"], user["median_wait_seconds"], user["worst_wait_seconds"], job["runs"]) == (4, 20, 900, 3)
    assert [gpu["host"] + gpu["gpu"] for gpu in summed["gpus"]] == ["a0", "a1", "b0", "b1", "b2"]

    done = here.gpulock("report", "--host", "a", "--host", "b,c")
    assert done.stdout.startswith("a, b · last 7d · 4.0 GPU-hours held, <1% of 5 GPUs")
    assert "partial: it lacks 1 of 3 hosts" in done.stdout and "Connection refused" in done.stdout
    done = here.gpulock("report", "--host", "a,b", "--csv", "gpus")
    assert (done.returncode, done.stderr, len(list(csv.DictReader(io.StringIO(done.stdout))))) == (0, "", 5)


def test_a_host_with_0_1_0_is_told_apart_and_gives_its_sums_for_a_past_period(server, here, released):
    a = server("a")
    a.machine.record(ML1, 2 * HOUR, ago=30 * DAY, name="before")
    a.machine.record(ML1, 2 * HOUR, ago=15 * DAY, name="sft", kind="failed", waited=60)
    a.machine.record(ML1, 5 * HOUR, ago=5 * DAY, name="sft")
    a.machine.record(ML2, 2 * DAY, ago=9 * DAY, name="straddles", gpus=["1"])
    a.machine.record(ML2, HOUR, ago=DAY, name="after")
    asked = "report", "--host", "a", "--since", "20d", "--until", "10d", "--json"
    new = json.loads(here.gpulock(*asked).stdout)
    a.install(f'exec {released} "$@"')
    done = here.gpulock(*asked)
    old = json.loads(done.stdout)
    assert (done.returncode, old["partial"], old["hosts"][0]["state"]) == (0, True, "old") and "0.1.0" in done.stderr
    keys = "job", "gpu_hours", "runs", "failed", "waited_seconds"
    for summed in (new, old):
        assert [{key: row[key] for key in keys} for row in summed["jobs"]] == [
            pytest.approx(dict(zip(keys, row, strict=True)), abs=0.05)
            for row in (("straddles", 24, 1, 0, 0), ("sft", 2, 1, 1, 60))
        ]
    assert [old[key] for key in ("outside_gpu_hours", "worst_wait_seconds", "gpus")] == [None, None, []]
    year = here.gpulock("report", "--host", "a", "--since", "1y").stdout
    assert "58.0 GPU-hours held\n" in year and "for the last 90 days" in year


@pytest.mark.parametrize(
    ("far_end", "state", "cause"),
    [
        ("exec sleep 60", "slow", "no answer in"),
        ("echo 'gpulock-report 2 9.0.0 anything'", "other version", "upgrade gpulock here"),
        ("echo 'gpulock-report 1 0.2.0 {\"users\":'", "dead", "garbled"),
        ("echo Welcome", "dead", "garbled"),
        ("printf 'bad \\033[2Jsetting\\n' >&2; exit 2", "dead", "bad \ufffd[2Jsetting"),
        ("exit 127", "not set up", "is not found there"),
        ("cat /dev/zero", "dead", "prints far more"),
    ],
)
def test_a_far_end_that_gives_no_report(client, far_end, state, cause):
    script(client.bin / "ssh", far_end)
    hosts = host_reports(["a"], "", Period(0, time.time()), 0.1 if state == "slow" else PATIENCE)
    assert (hosts[0].state, hosts[0].is_missing) == (state, True) and cause in hosts[0].cause
    assert report_text(merged([], 0, 1), 80, hosts).startswith("This report is partial: it lacks 1 of 1 host.")


def test_eight_hosts_are_asked_at_a_time_and_one_failure_costs_only_itself():
    asked, go, answers = [], threading.Semaphore(0), []

    def question(name):
        asked.append(threading.get_ident())
        assert go.acquire(timeout=PATIENCE)
        return 12 // int(name)

    asking = threading.Thread(target=lambda: answers.extend(ask_each([str(n) for n in range(20)], question)))
    asking.start()
    wait_for(lambda: len(asked) >= 8, "eight at once")
    go.release(20)
    asking.join()
    assert len(set(asked)) == 8
    assert isinstance(answers[0], Failure) and answers[1:] == [12 // n for n in range(1, 20)]


_TALLY = Tally("ml1", None, 1, 1, 1, 1, 1, 9.5, 2, 3, 4, 900, 5, 250, 7, [0, 8.25], 9)
_REPORT = Report("a", 0, 99, 1, [_TALLY], [Tally("ml1", "", 1)], [GpuTime("a", "0", "H100", 9, 8, 7, 6)], 50, 3)
_ANYTHING = st.none() | st.floats() | st.integers() | st.text("\x1b\n=a\ud800")
_NESTED = st.recursive(_ANYTHING, lambda inner: st.lists(inner, max_size=2), max_leaves=3)


def test_a_report_arrives_whole():
    assert decode_report(encode_report(_REPORT, "0.2.0", "m"), "a", 0, 99) == (_REPORT, "0.2.0", "m")


@pytest.mark.parametrize(
    "damage",
    [
        {"users": {"user": ["a", "b"], "gpu_seconds": [5000]}},
        {"jobs": {"user": ["b"], "job": ["x", "y"]}},
        {"jobs": {"user": ["a"], "job": "x"}},
        {"users": [{"user": "a"}]},
        {"users": None},
    ],
)
def test_a_report_whose_columns_do_not_line_up_is_not_counted(damage):
    content = json.loads(encode_report(_REPORT, "1", "m").split(b" ", 3)[3]) | damage
    with pytest.raises(GarbledError):
        decode_report(b"gpulock-report 1 1 " + json.dumps(content).encode(), "a", 0, 99)


@settings(max_examples=40)
@given(st.data())
def test_whatever_a_host_sends_can_be_shown(data):
    new, old = json.loads(encode_report(_REPORT, "1", "m").split(b" ", 3)[3]), report_json(_REPORT)
    for table in (new["users"], new["jobs"]):
        table |= data.draw(st.dictionaries(st.sampled_from(sorted(table)), st.tuples(_NESTED), max_size=3))
    for row in (*new["gpus"], *old["jobs"], new):
        keys = sorted(row.keys() - {"users", "jobs"})
        row |= data.draw(st.dictionaries(st.sampled_from(keys), _NESTED, max_size=3))
    reports = [
        decode_report(b"gpulock-report 1 1 " + json.dumps(new).encode(), "a", 0, 99).report,
        decode_old_report(json.dumps(old).encode(), None, "b", 0, 99).report,
    ]
    hosts, summed = [HostReport(each.host, "ok", report=each) for each in reports], merged(reports, 0, 99)
    json.dumps(report_json(summed, hosts), allow_nan=False)
    for text in (report_text(summed, 100, hosts), report_csv(summed), gpus_csv(summed)):
        assert "\x1b" not in text and text.encode()


@pytest.fixture
def hosts_file(tmp_path):
    (tmp_path / "gpulock").mkdir()
    return tmp_path / "gpulock/hosts"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_all_stands_for_the_file_as_any_editor_saves_it_unless_the_variable_is_set(hosts_file, tmp_path, encoding):
    hosts_file.write_bytes("node7\r\n\r\n# the lab's\r\n  ml1@node8  # slow\r\nnode7\nx, y".encode(encoding))
    environ = {"XDG_CONFIG_HOME": str(tmp_path)}
    assert host_names(["y", "all,z"], environ | {"GPULOCK_HOSTS": " "}) == ["y", "node7", "ml1@node8", "x", "z"]
    assert host_names(["all"], environ | {"GPULOCK_HOSTS": "p, q,p,"}) == ["p", "q"]


def test_the_file_lies_beside_a_config_toml_and_beside_no_other_name(hosts_file, tmp_path):
    hosts_file.write_text("mine")
    (tmp_path / "hosts").write_text("beside")
    for name, found in (("config.toml", "beside"), ("gpulock.toml", "mine")):
        assert host_names(["all"], {"XDG_CONFIG_HOME": str(tmp_path), "GPULOCK_CONFIG": str(tmp_path / name)}) == [
            found
        ]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "no hosts are listed: write one on each line of .*gpulock/hosts"),
        ("# none yet", "no hosts are listed"),
        ("a\n-oProxyCommand=x", "hosts, line 2: '-oProxyCommand=x' is not a host"),
        ("all", "can't be on it"),
        ("\n".join(map(str, range(65))), "65 hosts"),
    ],
)
def test_a_wrong_list_says_where(hosts_file, tmp_path, content, words):
    if content:
        hosts_file.write_text(content)
    with pytest.raises(UsageError, match=words):
        host_names(["all"], {"XDG_CONFIG_HOME": str(tmp_path)})
