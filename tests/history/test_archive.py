import os
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gputop_lock.base.folders import Folders
from gputop_lock.model import Driver, Gpu, GpuProcess, GpuSample, Job, JobLabel, Snapshot
from gputop_lock.records import archive
from gputop_lock.records.archive import TIERS, Archive, Tier, read_archive
from tests.history.week import DAY
from tests.support import need_root
from tests.support.machine import ML1

NOW = 1_800_000_000  # on the half hour
SPANS = {3600: 15, DAY: 180, 7 * DAY: 1800}
FORMAT_1 = (
    b'{"gpulock":1,"at":1799999985,"gpus":{"GPU-a":["0",900,81559,97,71,612,{"k3f2":800}]},'
    b'"jobs":{"k3f2":["llama-sft","ml1"]}}'
)


@pytest.fixture
def folders(tmp_path):
    folders = Folders(str(tmp_path / "lock"), str(tmp_path / "records"))
    folders.prepare()
    return folders


def reading(at, used=100, job="k3f2", **readings):
    gpu = Gpu(0, "GPU-a", used_mib=used, total_mib=1000, processes=(GpuProcess(1, used, job=job),), **readings)
    return Snapshot(at, "node7", 0, gpus=(gpu,), running=(Job(job, user="ml1", name=f"name of {job}"),))


def read(folders, span=3600, now=NOW, labels=None):
    return read_archive(folders, span, now, {"GPU-a": "0"} if labels is None else labels).samples


def write(folders, *lines):
    with open(f"{folders.my_records().path}/peaks-15s.jsonl", "ab") as file:
        file.write(b"\n".join(lines))


@settings(max_examples=20)
@given(st.lists(st.tuples(st.sampled_from([2, 2, 2, 14, 100, 1700, 20000]), st.integers(0, 100)), min_size=1))
def test_every_step_has_exactly_its_peak_however_the_writers_come_and_go(tmp_path_factory, steps):
    folders, at, written = Folders(str(tmp_path_factory.mktemp("lock"))), NOW, {}
    for pause, value in steps:
        at += pause
        written[at] = value
        Archive(folders).add(reading(at, value, util=100 - value))
    for span, step in SPANS.items():
        expected = {}
        for when, value in written.items():
            if when // step >= (at - span) // step:
                expected.setdefault(when // step * step, []).append(value)
        found = {each.at: (each.gpus["0"].used_mib, each.gpus["0"].util) for each in read(folders, span, at)}
        assert found == {when: (max(values), 100 - min(values)) for when, values in expected.items()}


def test_the_jobs_are_those_of_the_fullest_moment_and_outlast_a_reboot(folders):
    for second, (used, job) in enumerate([(10, "a"), (900, "b"), (20, "c")]):
        Archive(folders).add(reading(NOW - DAY + 2 * second, used, job))
    Archive(folders).add(reading(NOW))
    shutil.rmtree(folders.state.path)
    old = read(folders, 7 * DAY)[0]
    assert (old.gpus["0"].jobs, old.jobs) == ({"b": 900}, {"b": JobLabel("name of b", "ml1")})


def test_users_who_take_turns_make_one_history(folders):
    need_root()
    Archive(folders).add(reading(NOW, 700, temp_c=40))
    theirs = f"{folders.records.path}/{ML1}"
    os.rename(folders.my_records().path, theirs)
    os.chown(theirs, ML1, ML1)
    Archive(folders).add(reading(NOW + 2, 300, temp_c=80))
    (sample,) = read(folders, now=NOW + 5)
    assert (sample.gpus["0"].used_mib, sample.gpus["0"].temp_c) == (700, 80)


def test_a_gpu_keeps_its_past_when_its_index_changes(folders):
    Archive(folders).add(reading(NOW))
    assert list(read(folders, labels={"GPU-a": "3", "GPU-b": "0"})[0].gpus) == ["3"]
    assert read(folders, labels={"GPU-b": "0"}) == ()
    assert list(read(folders, labels={})[0].gpus) == ["0"]


def test_old_or_missing_readings_are_not_recorded(folders):
    Archive(folders).add(reading(NOW)._replace(driver=Driver("stale")))
    Archive(folders).add(reading(NOW, None))
    assert read(folders) == ()


def test_format_1_loads_and_additions_to_it_are_ignored(folders):
    later = FORMAT_1.replace(b"985", b"970").replace(b"800}]}", b'800},"more"]},"new":1')
    write(folders, later, FORMAT_1, FORMAT_1.replace(b'"gpulock":1', b'"gpulock":2').replace(b"900", b"999"))
    samples = read(folders)
    assert [each.gpus for each in samples] == [{"0": GpuSample(900, 81559, {"k3f2": 800}, 97, 71, 612)}] * 2
    assert samples[0].jobs == {"k3f2": JobLabel("llama-sft", "ml1")}


@pytest.mark.parametrize("tier", TIERS, ids=lambda tier: tier.name)
def test_a_torn_line_costs_only_itself(folders, tier):
    times = [NOW - 1800 * ago for ago in range(9, -1, -1)]
    for at in times:
        Archive(folders).add(reading(at))
        if at == times[5]:
            with open(f"{folders.my_records().path}/{tier.name}", "ab") as file:
                file.write(b'{"gpulock":1,"at":%d,"gpus":{"GPU-a":["0",9' % (at + 9000))
    assert [each.at for each in read(folders, 7 * DAY)] == times


def test_a_colleagues_files_may_hold_anything(folders):
    start = b'{"gpulock":1,"at":%d,' % NOW
    write(
        folders,
        b"\0\xff" * 50,
        start + b'"gpus":' + b"[" * 100_000,
        start + b'"gpus":{"GPU-a":[1,2,3,4,5,6,7],"x":null},"jobs":4}',
        start + b'"gpus":{"GPU-a":["0",-1,0,NaN,"hot",1e400,{"\\u001b":5,"b":[],"c":6}]},'
        b'"jobs":{"\\u001b":["\\u001b[2J","a\\nb"],"c":[1,2]}}',
        FORMAT_1.replace(b"1799999985", b"1900000000"),
    )
    os.mkfifo(f"{folders.my_records().path}/peaks-1s.jsonl")
    Archive(folders).add(reading(NOW))
    (sample,) = read(folders)
    assert sample.gpus == {"0": GpuSample(None, None, {"\ufffd": 5, "c": 6})}
    assert sample.jobs == {"\ufffd": JobLabel("\ufffd[2J", "a b"), "c": JobLabel("?", "?")}


def test_adding_never_raises(tmp_path):
    (tmp_path / "file").touch()
    folders = Folders(str(tmp_path / "file"))
    Archive(folders).add(reading(NOW))
    assert read(folders) == ()


@pytest.mark.parametrize(("limit", "most_bytes"), [(8, 1 << 20), (1000, 1500)])
def test_files_are_bounded_in_lines_and_bytes_and_keep_the_newest(folders, monkeypatch, limit, most_bytes):
    monkeypatch.setattr(archive, "TIERS", tuple(Tier(tier.step, limit) for tier in TIERS))
    monkeypatch.setattr(archive, "MAX_FILE_BYTES", most_bytes)
    times = [NOW - 1800 * ago for ago in range(60, -1, -1)]
    for at in times:
        Archive(folders).add(reading(at))
        for name in folders.my_records().names():
            assert folders.my_records().read(name, most_bytes)[0].count(b"\n") <= 1.25 * limit
    assert [each.at for each in read(folders, 30 * DAY)][-8:] == times[-8:]


def test_a_jump_of_the_clock_deletes_nothing(folders):
    for at in (NOW - 4000, NOW - 2000, *(NOW + 900 * DAY + 1800 * each for each in range(5)), NOW):
        Archive(folders).add(reading(at))
    assert len(read(folders, 7 * DAY)) == 3
