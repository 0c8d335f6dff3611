import fcntl
import os
import time
from pathlib import Path

import pytest

from gputop_lock.base.folders import Folders
from gputop_lock.model import Event, Gpu, GpuProcess, Job, Snapshot
from gputop_lock.records import ledger
from gputop_lock.records.history import HistoryReader, HistoryWriter

NOW = int(time.time())
LABELS = {"GPU-a": "0"}


@pytest.fixture
def folders(tmp_path):
    folders = Folders(str(tmp_path / "lock"))
    folders.prepare()
    return folders


def snapshot(at):
    gpu = Gpu(0, "GPU-a", "", 900, 8000, 7100, 55, processes=(GpuProcess(7, 800, job="k3"),))
    return Snapshot(at, "host", 0, gpus=(gpu,), running=(Job("k3", user="ml1", pid=7, cmd="python a.py"),))


def test_samples_are_two_seconds_apart_whoever_writes_them(folders):
    writers = HistoryWriter(folders.state), HistoryWriter(folders.state)
    for tick in range(12):
        writers[tick % 2].append(snapshot(NOW + tick / 2))
    samples = HistoryReader(folders.state).read(NOW + 6, LABELS)
    assert [sample.at - NOW for sample in samples] == [0, 2, 4]
    assert (samples[0].gpus["0"].jobs, samples[0].jobs["k3"]) == ({"k3": 800}, ("python a.py", "ml1"))


def test_the_history_stays_bounded_and_a_reader_follows_it_through_each_cut(folders):
    writers, reader = [HistoryWriter(folders.state) for _ in range(3)], HistoryReader(folders.state)
    path, lengths = Path(folders.state.path, "history.jsonl"), []
    for tick in range(750):
        assert writers[tick % 3].append(snapshot(NOW + 2 * tick))
        lengths.append(path.read_bytes().count(b"\n"))
        samples = reader.read(NOW + 2 * tick, LABELS)
        assert samples[-1].at == NOW + 2 * tick and len(samples) >= min(tick + 1, 300)
    assert (max(lengths), min(lengths[500:])) == (500, 400)
    assert len(samples) < 310 and reader.read(NOW + 1499, LABELS) is samples


def test_a_stopped_holder_of_the_history_lock_does_not_stop_the_history(folders):
    held = folders.state.open_or_make("history.lock")
    fcntl.flock(held, fcntl.LOCK_EX)
    assert HistoryWriter(folders.state).append(snapshot(NOW))
    os.close(held)


def test_a_writer_in_a_container_has_its_gpus_put_in_their_places(folders):
    HistoryWriter(folders.state).append(snapshot(NOW))
    [sample] = HistoryReader(folders.state).read(NOW, {"GPU-other": "0", "GPU-a": "5"})
    assert list(sample.gpus) == ["5"]


def test_an_event_comes_back_whole_and_a_torn_line_costs_only_itself(folders):
    event = Event(
        NOW, "failed", job="k3", cmd="漢 x", gpus=("0",), exit_status=0, seconds=1.5, mean_util=0.0, unlocked=True
    )
    recent = ledger.RecentEvents(folders)
    ledger.record(folders, event)
    assert len(recent.read(NOW)) == 1
    [path] = Path(folders.my_records().path).glob("events-*")
    with path.open("ab") as file:
        file.write(b'{"gpulock":1,"at":17')
    ledger.record(folders, event)
    events = list(ledger.events_since(folders, 0))
    assert [each._replace(uid=None, user="?") for each in events] == [event, event]
    assert list(recent.read(NOW)) == events


def test_the_ledger_keeps_ninety_days_and_one_jump_of_the_clock_does_not_empty_it(folders):
    for days in (100, 89, 0):
        ledger.record(folders, Event(NOW - days * 86400, "ran", job=f"d{days}"))
    ledger.record(folders, Event(NOW + 999 * 86400, "ran", job="jump"))
    assert [event.job for event in ledger.events_since(folders, 0)] == ["d89", "d0", "jump"]
