"""What 0.2.0 stored opens whole."""

import fcntl
import json
import os
import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest

from gputop_lock.jobs.bridge import bridges
from gputop_lock.records.bookings import BookingReader
from gputop_lock.records.pasts import PastReader
from gputop_lock.records.recorded_runs import runs_since
from gputop_lock.records.sample_days import sampled_days
from gputop_lock.stored.place import queue_folder
from tests.stored_queue.steps import jobs
from tests.support.driver import uuid

SAMPLES = Path(__file__).parent / "0.2.0"
WRITTEN_AT = json.loads(next(SAMPLES.glob("state/jobs/*.json")).read_text())["since"] + 20


@pytest.fixture
def stored(machine):
    shutil.copytree(SAMPLES / "state", machine.dir)
    (machine.dir / "records/0").rename(mine := machine.dir / "records" / str(os.geteuid()))
    mine.chmod(0o755)
    return machine


def test_tickets_with_their_amendment_bridge_index_policy_and_drain(stored):
    with ExitStack() as files:
        for pattern in ("jobs/*.json", "jobs/*.bridge", "waiting/*.json"):
            fcntl.flock(files.enter_context(next(stored.dir.glob(pattern)).open()), fcntl.LOCK_EX)
        status = stored.status()
        assert [(each.job.name, each.job.preemptible) for each in bridges(stored.folders)] == [("llama", True)]
        assert stored.board().live_claims()[0].job.progress.fraction == 0.3
    [running] = status["running"]
    assert [running[key] for key in ("name", "time_limit", "loss")] == ["llama", 10800, 1.3]
    assert {job["name"]: job["priority"] for job in status["waiting"]} == {"wide": 4, "next": 2, "held": 0}
    assert status["gpus"][2]["drain_reason"] == "fan"
    assert stored.gpulock("run", "--time", "4d", "--", "true").returncode == 2


def test_a_booking(stored):
    [booking] = BookingReader(stored.folders).stored(WRITTEN_AT)
    assert (booking.name, booking.time_limit, booking.gpus) == ("demo", 10800, (uuid(1),))


def test_a_running_total(stored):
    [saved] = stored.dir.glob("records/*/past-0.json")
    saved.rename(saved.with_name(f"past-{os.geteuid()}.json"))
    total = json.loads(next(stored.dir.glob("records/*/past-*.json")).read_text())
    [ledger] = stored.dir.glob("records/*/events-*")
    ledger.write_text(ledger.read_text().replace('"seconds"', '"skipped"', 1))  # so that it can't be worked out anew
    assert PastReader(stored.folders).past_of(os.geteuid(), total["halfLife"], WRITTEN_AT).used == total["used"] > 0


@pytest.mark.parametrize("removed", ["records/*/events-*", "records/*/usage/runs-*"])
def test_the_ledger_and_its_roll_up(stored, removed):
    next(stored.dir.glob(removed)).unlink()
    assert [run.kind for run in runs_since(stored.folders, WRITTEN_AT - 3600, WRITTEN_AT)] == ["retried", "failed"]


def test_the_samples_as_lines_and_as_bits(stored):
    [(_, (bits, lines))] = sampled_days(stored.folders, WRITTEN_AT - 60, WRITTEN_AT)
    for series in ((uuid(1), "1", "busy"), (uuid(1), "1", 0)):
        assert bits[series] & lines[series] == bits[series] > 0


def test_stored_jobs_resume_and_run_again(machine, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", machine.env["XDG_STATE_HOME"])
    shutil.copytree(SAMPLES / "logs", machine.work / "state/gpulock/logs")
    queue = Path(shutil.copytree(SAMPLES / "queue", queue_folder(machine.folders)))
    (queue / "drafts").mkdir()
    for path in queue.glob("*/*"):
        _move_here(path, machine)
    listed = {job["name"]: job for job in jobs(machine, "--since", "3000d").values()}
    states = {name: job["state"] for name, job in listed.items()}
    assert states == {"prep": "failed", "llama": "lost", "next": "queued", "held": "held"}
    assert (listed["prep"]["attempts"], machine.gpulock("wait", listed["prep"]["id"]).returncode) == (2, 3)
    assert machine.gpulock("wait", "next").returncode == 0
    assert machine.gpulock("logs", "next").stdout.endswith("stored input\n")
    assert machine.gpulock("wait", machine.gpulock("rerun", listed["prep"]["id"]).stdout.strip()).returncode == 3


def _move_here(path, machine):
    """Gives a job this test's folders in place of the sample's."""
    facts, recipe, *changes = path.read_text().splitlines()
    recipe = json.loads(recipe)
    recipe["spec"] |= {"folder": str(machine.work), "environment": list(machine.env.items())}
    facts = json.loads(facts) | {"recipe_bytes": len(json.dumps(recipe)) + 1}
    path.write_text("\n".join([json.dumps(facts), json.dumps(recipe), *changes, ""]))
