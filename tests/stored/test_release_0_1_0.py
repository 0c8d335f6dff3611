"""What 0.1.0 stored opens whole."""

import fcntl
import json
import os
import shutil
from pathlib import Path

import pytest

from gputop_lock.base import procfs
from gputop_lock.config import load_settings
from gputop_lock.monitor.remote.wire import Decoder
from gputop_lock.records.archive import read_archive
from gputop_lock.records.history import HistoryReader
from gputop_lock.records.inventory import read_inventory
from tests.support.driver import uuid

SAMPLES = Path(__file__).parent / "0.1.0"
WRITTEN_AT = 1798195950
LABELS = {uuid(0): "0", uuid(1): "1"}


@pytest.fixture
def stored(machine):
    shutil.copytree(SAMPLES / "state", machine.dir)
    (machine.dir / "records/0").rename(mine := machine.dir / "records" / str(os.geteuid()))
    mine.chmod(0o755)
    shutil.copytree(SAMPLES / "work", machine.work, dirs_exist_ok=True)
    return machine


def test_a_claim_its_live_file_and_a_waiting_ticket(stored):
    [claim], [ticket] = stored.dir.glob("jobs/*.json"), stored.dir.glob("waiting/*.json")
    with claim.open("r+") as held, ticket.open("r+") as waiting:
        for file in (held, waiting):
            fcntl.flock(file, fcntl.LOCK_EX)
        status = stored.status()
        assert not stored.is_free("--devices", "0")
    [running], [waiter] = status["running"], status["waiting"]
    expected = {"name": "llama", "gpus": [0], "need_mib": 20480, "shared": True, "time_limit": 7200, "session": "%3"}
    assert running.items() >= (expected | {"pid": 17123, "step": 3, "loss": 1.25, "cwd": "/home/ml1"}).items()
    assert (waiter["name"], waiter["count"], [alert["kind"] for alert in status["alerts"]]) == ("next", 2, ["nan"])


def test_the_history_and_the_long_history(stored):
    recent = HistoryReader(stored.folders.state).read(WRITTEN_AT, LABELS)
    assert len(recent) == len((stored.dir / "history.jsonl").read_text().splitlines())
    for samples in (recent, read_archive(stored.folders, 3600, WRITTEN_AT, LABELS).samples):
        gpu = samples[-1].gpus["0"]
        assert (gpu.used_mib, gpu.util, gpu.temp_c, gpu.jobs) == (9000, 80, 35, {"k78w3f": 9000})
        assert samples[-1].jobs["k78w3f"].title == "llama"


def test_the_ledger(stored):
    events = [(event.kind, event.title, event.exit_status, event.severity) for event in stored.events(alerts=True)]
    assert events == [
        ("failed", "prep", 3, None),
        ("failed", "tasks.jsonl", 4, None),
        ("alert", "llama", None, 90),
        ("refused", "true", 75, None),
    ]


def test_the_inventory(stored, monkeypatch):
    assert read_inventory(stored.folders) is None, "it is of another boot"
    monkeypatch.setattr(procfs, "boot_id", lambda: "00000000-0000-4000-8000-000000000000")
    gpus = read_inventory(stored.folders).gpus
    assert [(gpu.uuid, gpu.used_mib, gpu.total_mib) for gpu in gpus] == [(uuid(0), 9000, 81559), (uuid(1), 0, 81559)]


def test_the_settings():
    settings = load_settings({"XDG_CONFIG_HOME": str(SAMPLES), "GPULOCK_CONFIG": str(SAMPLES / "settings.toml")})
    assert (settings.mode, settings.devices, settings.alerts.hang_after) == ("shared", ("0", "1", "2", "3"), 120)


def test_a_batch_resumes_from_its_journal(stored):
    report = json.loads(stored.gpulock("batch", "tasks.jsonl", "--json").stdout)
    assert [(task["id"], task["state"]) for task in report["tasks"]] == [("a", "skipped"), ("b", "failed")]


def test_a_sweep_resumes_from_its_journal(stored):
    report = json.loads(stored.gpulock("sweep", "sweep.toml", "--json").stdout)
    assert [(trial["value"], trial["seconds"]) for trial in report["trials"]] == [(4, 0.007), (7, 0.003)]


def test_a_remote_hosts_stream():
    decoder = Decoder()
    _, snapshot = map(decoder.read, (SAMPLES / "stream.txt").read_bytes().splitlines())
    assert (snapshot.host, snapshot.gpus[0].used_mib, snapshot.running[0].progress.loss) == ("node7", 9000, 1.25)
    assert snapshot.waiting[0].name == "next" and snapshot.history and len(snapshot.events) == 4
