"""Steps that the tests of the stored queue share."""

import contextlib
import json
import shutil
import signal

import psutil

from tests.support import wait_for
from tests.support.machine import is_alive


def submit(machine, *arguments, **options):
    done = machine.gpulock("run", "--detach", *arguments, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def noting(machine, word, *arguments, **options):
    """Submits a job that adds the word to the file `order`."""
    (machine.work / "order").touch()
    (machine.work / "order").chmod(0o666)
    return submit(machine, "--name", word, *arguments, "-c", f"echo {word} >>order", **options)


def order(machine):
    return (machine.work / "order").read_text().split()


def jobs(machine, *arguments, **options):
    done = machine.gpulock("jobs", "--json", *arguments, **options)
    assert done.returncode == 0, done.stderr
    return {job["id"]: job for job in json.loads(done.stdout)["jobs"]}


def state(machine, job_id, **options):
    return jobs(machine, **options)[job_id]["state"]


def dispatchers(machine):
    return [each for each in machine.processes("gpulock-queue") if is_alive(each.pid)]


def kill(processes):
    """All at once, so that none sees another die."""
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for process in processes:
            with contextlib.suppress(psutil.Error):
                process.send_signal(number)


def reboot(machine):
    """Kills every process, empties the state folder but for the records, and dates the queue to another boot."""
    wait_for(lambda: kill(left := machine.processes()) or not left)
    for path in machine.dir.iterdir():
        if path.name != "records":
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    for path in machine.work.glob("state*/gpulock/queues/*/dispatcher"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"boot": "an earlier one"}))
