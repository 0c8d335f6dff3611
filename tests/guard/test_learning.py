"""The guard learns from the ledger."""

import json
import os
import time

import pytest

from gputop_lock.base.folders import Folders
from gputop_lock.guard.classify import classify
from gputop_lock.guard.project import Project
from gputop_lock.model import Event
from gputop_lock.records import ledger
from tests.guard.agent import ask, payload, send

IDLE = {"mean_util": 0.0, "seconds": 30.0}


class Server:
    def __init__(self, folders, work):
        self.folders, self.work = folders, work
        folders.prepare()

    def ran(self, cmd, **fields):
        event = Event(time.time(), "ran", cmd=cmd, cwd=str(self.work), gpus=("0",), seconds=30.0)
        ledger.record(self.folders, event._replace(**fields))

    def judge(self, line, skip=()):
        with Project(str(self.work), self.folders, cpu_seconds=30, wait_seconds=30) as project:
            return classify(line, skip_patterns=skip, project=project)


@pytest.fixture
def server(tmp_path):
    return Server(Folders(str(tmp_path / "state")), tmp_path)


def test_a_command_that_used_a_gpu_is_a_job_in_that_folder(server):
    server.ran("solver 'a b' --token ***", peak_mib=900, kind="failed")
    verdict = server.judge('nice solver "a b" --token hunter2 > log')
    assert (verdict.gpu, verdict.peak_mib) == (True, 900)
    for line in ("solver other", "cd / && solver 'a b' --token x", "CUDA_VISIBLE_DEVICES= solver 'a b' --token x"):
        assert not server.judge(line).gpu


def test_a_folder_is_the_same_through_a_link(server):
    (server.work / "link").symlink_to(server.work)
    server.ran("solver", peak_mib=900)
    assert server.judge("cd link && solver").gpu


def test_a_whole_line_and_its_number_of_gpus_are_learned(server):
    server.ran("mesh && solver", peak_mib=900)
    server.ran("wide", peak_mib=900, gpus=("0", "1"))
    assert server.judge("mesh && solver").peak_mib == 900
    assert server.judge("wide").jobs[0].decision.hints.wanted == "2"


def test_the_latest_run_counts_and_markers_and_patterns_win(server):
    server.ran("python train.py", peak_mib=900)
    assert not server.judge("python train.py # nogpu").gpu and not server.judge("python train.py", ["train"]).gpu
    server.ran("python train.py", **IDLE)
    assert not server.judge("python train.py").gpu
    assert server.judge("python train.py # gpu").gpu and server.judge("DEVICE=cuda python train.py").gpu


@pytest.mark.parametrize("fields", [{"kind": "failed"}, {"seconds": 0.5}, {"mean_util": None}, {"mean_util": 40.0}])
def test_a_run_that_proves_nothing_clears_nothing(server, fields):
    server.ran("python train.py", **IDLE | fields)
    assert server.judge("python train.py").gpu


def test_an_edit_undoes_a_clearing(server):
    (server.work / "a.py").write_text("net.cuda()")
    server.ran("python a.py", **IDLE)
    assert server.judge("python a.py").gpu
    os.utime(server.work / "a.py", (0, time.time() - 60))
    assert not server.judge("python a.py").gpu


def test_the_hook_declares_the_peak_unless_no_gpu_could_meet_it(machine):
    assert machine.is_free()
    server = Server(Folders(str(machine.dir)), machine.work)
    server.ran("small", peak_mib=900)
    server.ran("large", peak_mib=900_000)
    replies = [send(machine, payload(line, cwd=str(machine.work))) for line in ("small", "large")]
    small, large = (reply["hookSpecificOutput"]["updatedInput"]["command"] for reply in replies)
    assert "--mem 900 " in small and "--mem" not in large
    assert ask(machine, "small") is None
    assert json.loads(machine.gpulock("check", "--json", "small").stdout)["need_mib"] == 900
