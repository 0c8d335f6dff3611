"""Without O_TMPFILE, files are published through drafts, and release 0.1.0 can't tell the difference."""

import ctypes
import fcntl
import os
import signal
import sys
import time

import pytest

from gputop_lock.base import files, procfs
from gputop_lock.base.files import Folder, closing, try_lock
from tests.support import wait_for
from tests.support.machine import ML1

# A kernel that does not know the flag sees only its O_DIRECTORY bit.
NO_TMPFILE = "import os\nos.O_TMPFILE = os.O_DIRECTORY\n"
KILLED_BEFORE_NAMING = (
    "from gputop_lock.base import files\nfiles._rename_without_replacing = lambda *_: os.kill(os.getpid(), 9)\n"
)


def gpulock_with(machine, preamble):
    script = machine.root / f"gpulock-{len(preamble)}"
    script.write_text(f"#!{sys.executable}\n{preamble}from gputop_lock.cli.main import main\nmain()\n")
    script.chmod(0o755)
    return script


@pytest.fixture(params=["O_TMPFILE", "renameat2", "link"])
def folder(request, tmp_path, monkeypatch):
    if request.param != "O_TMPFILE":
        monkeypatch.setattr(os, "O_TMPFILE", os.O_DIRECTORY)
    if request.param == "link":
        monkeypatch.setattr(ctypes, "CDLL", lambda *_, **__: None)
    return Folder(str(tmp_path))


def test_a_published_file_is_whole_locked_and_has_one_name(folder):
    with closing(folder.publish("a.json", b"{}", 0o1666, locked=True)) as fd:
        content, found = folder.read("a.json", 100)
        assert (content, found.st_mode & 0o7777, found.st_nlink, folder.names()) == (b"{}", 0o1666, 1, ["a.json"])
        with closing(folder.open("a.json", os.O_RDWR)) as other:
            assert folder.still_names("a.json", fd) and not try_lock(other, fcntl.LOCK_SH)


def test_a_name_that_is_taken_stays_as_it_is_and_nothing_leaks(folder):
    os.symlink("elsewhere", f"{folder.path}/lock")
    descriptors = procfs.listing("self/fd")
    with pytest.raises(FileExistsError, match=f"{folder.path}/lock"):
        folder.publish("lock", b"", 0o644)
    assert folder.names() == ["lock"] and os.readlink(f"{folder.path}/lock") == "elsewhere"
    assert set(procfs.listing("self/fd")) <= set(descriptors)


def test_a_draft_that_was_swept_while_its_maker_was_stopped_is_made_again(tmp_path, monkeypatch):
    def swept_once(*_):
        monkeypatch.setattr(files, "fill", fill)
        next(tmp_path.iterdir()).unlink()

    fill = files.fill
    monkeypatch.setattr(os, "O_TMPFILE", os.O_DIRECTORY)
    monkeypatch.setattr(files, "fill", swept_once)
    os.close(Folder(str(tmp_path)).publish("a.json", b"{}", 0o644))
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("a.json", "{}")]


def test_drafts_left_by_kills_harm_nobody_and_are_swept(one_gpu, released):
    assert one_gpu.is_free()
    doomed = gpulock_with(one_gpu, NO_TMPFILE + KILLED_BEFORE_NAMING)
    for _ in range(2):
        assert one_gpu.call(doomed, "run", "--", "true").returncode == -signal.SIGKILL
    old, new = one_gpu.dir.rglob("*.draft")
    assert one_gpu.call(released, "run", "--wait", "0", "--", "true").returncode == 0
    os.utime(old, (time.time() - 100,) * 2)
    assert one_gpu.call(gpulock_with(one_gpu, NO_TMPFILE), "run", "--", "true").returncode == 0
    assert list(one_gpu.dir.rglob("*.draft")) == [new]


@pytest.mark.parametrize("uid", [None, ML1], ids=["same user", "a colleague"])
def test_it_shares_one_queue_with_the_release(one_gpu, released, uid):
    present = gpulock_with(one_gpu, NO_TMPFILE)
    first = one_gpu.hold(program=present).running()
    second = one_gpu.hold(program=released, uid=uid).queued()
    third = one_gpu.hold(program=present).queued()
    shown = one_gpu.call(released, "status", uid=uid).stdout
    assert all(job.name in shown for job in (first, second, third))
    wait_for((one_gpu.dir / "history.jsonl").exists)
    assert "problem" not in one_gpu.call(released, "doctor", uid=uid).stdout  # it opens each shared file to write
    assert first.finish() == 0 and second.running() and not third.started
    assert second.finish() == 0 and third.finish() == 0


def test_the_release_never_takes_a_new_ticket_for_dead(machine, released, monkeypatch):
    job = machine.hold().running()
    job_id, content = job.id.encode(), (machine.dir / f"jobs/{job.id}.json").read_bytes()
    reader = (
        "from gputop_lock.folders import Folders; from gputop_lock.locks.board import Board\n"
        "board = Board(Folders.locate()); print(__import__('gputop_lock').__file__, flush=True)\n"
        "while True: board.claims()"
    )
    python = released.read_text().splitlines()[0].removeprefix("#!")
    assert str(released.parent) in machine.spawn(python, "-c", reader, cwd=released.parent).stdout.readline()
    monkeypatch.setattr(os, "O_TMPFILE", os.O_DIRECTORY)
    jobs = machine.folders.jobs
    for number in range(3000):
        name = f"{number:06}.json"
        with closing(jobs.publish(name, content.replace(job_id, name[:6].encode()), 0o644, locked=True)) as fd:
            assert jobs.still_names(name, fd)
            jobs.remove(name)
