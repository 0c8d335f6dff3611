"""The roll-ups and the samples that the report reads."""

import json
import os
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gputop_lock.base.folders import Folders
from gputop_lock.model import Event, Gpu, GpuProcess, Job, Snapshot
from gputop_lock.records import ledger, sample_log, usage_folder
from gputop_lock.records.recorded_runs import runs_since
from gputop_lock.records.runs import decode_runs
from gputop_lock.records.sample_days import decode_day, encode_day, sampled_days, series_by_day
from gputop_lock.records.sample_log import SampleLog
from gputop_lock.records.sampled_time import sum_samples
from gputop_lock.scheduling.outside import outside_uids
from tests.support.machine import ML1

DAY = 86400
NOW = time.time() // DAY * DAY  # a midnight


@pytest.fixture
def folders(tmp_path):
    folders = Folders(str(tmp_path / "lock"))
    folders.prepare()
    return folders


def files(folders, pattern):
    return sorted(Path(folders.my_records().path).glob(pattern))


def jobs(folders):
    return [run.job for run in runs_since(folders, 0, NOW)]


def test_a_run_is_the_same_from_its_roll_up_and_outlasts_the_ledger(folders):
    figures = {"seconds": 1.5, "waited": 2, "mean_util": 0.0, "idle_seconds": 1, "peak_mib": 9}
    ledger.record(folders, Event(NOW - 365 * DAY, "failed", job="old", cmd="漢 x", gpus=("0", "1:2"), **figures))
    ledger.record(folders, Event(NOW - 365 * DAY, "alert"))
    (before,) = runs_since(folders, 0, NOW)
    ledger.record(folders, Event(NOW, "ran", job="new"))
    assert [event.job for event in ledger.events_since(folders, 0)] == ["new"]
    assert next(runs_since(folders, 0, NOW)) == before and jobs(folders) == ["old", "new"]


def test_a_late_record_of_a_day_that_is_rolled_up_counts_once(folders):
    for job, days in (("a", 2), ("b", 1), ("late", 2)):
        ledger.record(folders, Event(NOW - days * DAY, "ran", job=job))
    assert jobs(folders) == ["a", "late", "b"]
    ledger.record(folders, Event(NOW, "ran", job="c"))
    assert len(files(folders, "usage/runs-*")) == 2
    for path in files(folders, "events-*")[:2]:
        path.unlink()
    assert jobs(folders) == ["a", "late", "b", "c"]


def test_a_backlog_is_rolled_up_a_little_at_each_record(folders):
    for days in (3, 2, 1, 0):
        line = json.dumps({"at": NOW - days * DAY, "kind": "ran", "cmd": "x" * 200}) + "\n"
        Path(folders.my_records().path, f"events-{usage_folder.day_name(NOW - days * DAY)}-0000.jsonl").write_text(
            line * 600
        )
    for done in (1, 2, 3, 3):
        ledger.record(folders, Event(NOW, "ran"))
        assert len(files(folders, "usage/runs-*")) == done
    assert len(jobs(folders)) == 2404


def test_a_damaged_roll_up_gives_way_to_the_ledger_and_a_blocked_folder_costs_no_record(folders):
    for job, days in (("a", 2), ("b", 1)):
        ledger.record(folders, Event(NOW - days * DAY, "ran", job=job))
    (roll_up,) = files(folders, "usage/*")
    roll_up.write_bytes(roll_up.read_bytes()[:40])
    assert jobs(folders) == ["a", "b"]
    roll_up.parent.rename(roll_up.parent.with_name("aside"))
    os.mkfifo(roll_up.parent)
    ledger.record(folders, Event(NOW, "ran", job="c"))
    SampleLog(folders).add(reading(NOW))
    assert jobs(folders) == ["a", "b", "c"] and not list(sampled_days(folders, 0, NOW))


def test_days_are_kept_by_count_so_a_jump_of_the_clock_costs_one(folders, monkeypatch):
    monkeypatch.setattr(usage_folder, "KEPT_DAYS", 3)
    monkeypatch.setattr(sample_log, "FULL_BYTES", 1)
    for days in (-5, -4, -3, -2, 999, 1000):
        ledger.record(folders, Event(NOW + days * DAY, "ran"))
        SampleLog(folders).add(reading(NOW + days * DAY))
    kept = [usage_folder.day_name(NOW + days * DAY) for days in (-3, -2, 999)]
    for kind in ("runs", "samples"):
        assert [path.stem.split("-")[1] for path in files(folders, f"usage/{kind}-*.json")] == kept


def test_0_1_0_prunes_its_ledger_and_the_report_keeps_the_year(machine, released):
    machine.record(ML1, 3600, ago=300 * DAY)
    assert machine.gpulock("report", uid=ML1).returncode == 0
    assert machine.call(released, "run", "--", "true", uid=ML1).returncode == 0
    assert len(machine.events()) == 1
    (user,) = json.loads(machine.gpulock("report", "--since", "1y", "--json").stdout)["users"]
    assert user["runs"] == 2 and user["gpu_hours"] == pytest.approx(1, abs=0.01)


def test_the_stored_forms_load_and_a_wrong_value_costs_only_its_row():
    good = [1.5, "ran", "k3", 0, "0,1", 60, 2, False, 50.5, 1, 900, "a later release's"]
    wrong = [[*good[:at], bad, *good[at + 1 :]] for at in (0, 3, 4, 5, 6, 8, 9, 10) for bad in ([], -9, float("nan"))]
    content = json.dumps({"gpulock": 1, "titles": ["a\x1b"], "runs": [*wrong, 5, None, [], {}, good]}).encode()
    assert decode_runs(content, 7, "ml1") == [
        (7, "ml1", 1.5, "ran", "k3", "a\ufffd", ("0", "1"), 60, 2, False, 50.5, 1, 900)
    ]
    lines = b'{"gpulock":1,"at":86420,"gpus":{"a":["0","busy",[7,null,[],-5]],"b":[1],"c":["0",{},[]]}}\n{"gpul'
    series = {("a", "0", "busy"): 4, ("a", "0", 7): 4, ("a", "0", -1): 4}
    assert series_by_day(lines) == {1: series} and decode_day(encode_day(series)) == series
    assert decode_day(b'{"gpulock":1,"series":[["a","0","busy"],[[],1,2]],"bits":"eJxjAQAABQAF"}') == {
        ("a", "0", "busy"): 4
    }
    for bits in ('"AAAA"', '"é"', "5"):
        assert decode_day(b'{"gpulock":1,"series":[["a","0","busy"]],"bits":%s}' % bits.encode()) == {}


def reading(at, util=0, *processes):
    return Snapshot(at, "node7", 0, gpus=(Gpu(0, "a", used_mib=0, util=util, processes=processes),))


def test_samples_come_back_whole_across_midnight_however_often_they_are_passed_on(folders, monkeypatch):
    monkeypatch.setattr(sample_log, "FULL_BYTES", 500)
    logs = SampleLog(folders), SampleLog(folders)
    for second in range(-300, 300, 2):
        outside = [GpuProcess(1, 5000, uid=7)] * (-50 <= second < 100)
        logs[second % 4 // 2].add(reading(NOW + second, 90 * (second >= 200), *outside))
    assert len(files(folders, "usage/samples-*.json")) == 2

    def summed(since, until):
        sums = sum_samples(sampled_days(folders, since, until), {"a": "3"}, since, until)
        return sums.machine, sums.activities["3", "busy"], sums.activities["3", "idle"], sums.outside[7]

    assert summed(NOW - DAY, NOW + DAY) == (600, 100, 500, 150)
    assert summed(NOW - 13, NOW + 204.5) == (217.5, 4.5, 213, 113)
    assert summed(NOW + 1, NOW + 3) == (2, 0, 2, 2) and summed(NOW - 5, NOW) == (5, 0, 5, 5)


_SLOT = st.none() | st.tuples(st.sampled_from(["busy", "idle"]), st.sets(st.sampled_from([-1, 1, 2, 3])))


@given(st.lists(st.lists(_SLOT, min_size=6, max_size=6), max_size=4))
def test_a_slot_counts_once_however_many_recorded_it_and_outsiders_have_equal_parts(recorders):
    recorded = [{} for _ in recorders]
    busy, sampled, outside = 0, 0, dict.fromkeys([-1, 1, 2, 3], 0)
    for slot in range(6):
        seen = [(series, slots[slot]) for series, slots in zip(recorded, recorders, strict=True) if slots[slot]]
        for series, (activity, uids) in seen:
            for what in (activity, *uids):
                series["a", "0", what] = series.get(("a", "0", what), 0) | 1 << slot
        sampled += 10 * bool(seen)
        busy += 10 * (bool(seen) and seen[0][1][0] == "busy")
        users = {uid for _, (_, uids) in seen for uid in uids}
        for uid in (users := users - {-1} or users):
            outside[uid] += 10 / len(users)
    sums = sum_samples([(0, recorded)], {}, 0, DAY)
    assert (sums.machine, sums.activities["0", "busy"]) == (sampled, busy)
    assert {uid: sums.outside[uid] for uid in outside} == pytest.approx(outside)


@pytest.mark.parametrize(
    ("processes", "used_mib", "util", "is_held", "uids"),
    [
        ([GpuProcess(1, 9000, uid=7), GpuProcess(2, 400, uid=8)], 9400, 0, False, [7]),
        ([GpuProcess(1, 9000, uid=7, job="j"), GpuProcess(2, 2000, uid=8)], 11000, 90, True, [8]),
        ([GpuProcess(1, 9000, uid=7, job="j"), GpuProcess(2, 400, uid=8)], 9400, 90, True, []),
        ([GpuProcess(1, 400, uid=7)], 400, 0, False, []),
        ([GpuProcess(1, 400, uid=7)], 400, 90, False, [7]),
        ([GpuProcess(1, 3000, compute=False, uid=7)], 3000, 20, False, []),
        ([GpuProcess(1, None, uid=7)], 9000, 0, False, [7]),
        ([], 9000, 90, False, [None]),
        ([], 9000, 90, True, []),
    ],
)
def test_who_counts_as_outside_the_lock(processes, used_mib, util, is_held, uids):
    gpu = Gpu(0, "a", used_mib=used_mib, util=util, processes=tuple(processes))
    assert outside_uids(gpu, [Job("j", gpus=("a",))] * is_held) == uids
