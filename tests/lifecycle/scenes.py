"""Work that runs until it is told to go, and the ways of holding a GPU for it, all as a user would write them."""

import contextlib
import json
import signal
import subprocess
import sys
from pathlib import Path

import psutil

from tests.support import wait_for
from tests.support.machine import is_alive

# `./stay NAME` notes its pid, and ends at NAME.go. With `gpu` it takes up a GPU at once, with `later` at NAME.gpu.
STAY = """#!/bin/sh
umask 022
take() { echo "gpu=${CUDA_VISIBLE_DEVICES-0} mem=2000 util=90" >"$NVML_SIM/procs/$$"; }
[ "$2" = gpu ] && take
echo "$$ $GPULOCK_JOB" >>"$1.started"
until [ -e "$1.go" ]; do
    [ "$2" = later -a -e "$1.gpu" ] && take && set -- "$1"
    sleep 0.1
done
"""


def write(machine, name, text):
    path = machine.work / name
    path.write_text(text)
    path.chmod(0o755)
    return path


def read(machine, name):
    path = machine.work / name
    return path.read_text() if path.exists() else ""


def touch(machine, name):
    (machine.work / name).touch()


def started(machine, name):
    """The pid of `./stay NAME`, once it runs."""
    return int(wait_for(lambda: read(machine, f"{name}.started"), f"{name} to start").split()[0])


def job_of(machine, name):
    started(machine, name)
    return read(machine, f"{name}.started").split()[1]


def python(machine, code, *prefix, **options):
    script = write(machine, "script.py", f"import os, signal, subprocess, sys, time\nimport gputop_lock\n{code}\n")
    return machine.spawn(*prefix, sys.executable, "-u", script, **{"stdin": subprocess.PIPE} | options)


def launch(machine, way, line, limit=None, prefix=(), **options):
    """Starts a bash line on one GPU. Returns the process that the user has started."""
    timed = ("--time", str(limit)) if limit else ()
    if way == "acquire":
        code = f"with gputop_lock.acquire(time={limit}):\n    subprocess.run(['bash', '-c', {line!r}])"
        return python(machine, code, *prefix, **options)
    if way == "batch":
        task = {"id": "task", "cmd": line} | ({"time": f"{limit}s"} if limit else {})
        write(machine, "tasks.jsonl", json.dumps(task))
        arguments = "batch", "tasks.jsonl"
    elif way == "sweep":
        spec = f"command = '''cd {{spec_dir}}; {line}'''\ntrials = 1\nparameters.x = {{ low = 1, high = 9 }}\n"
        write(machine, "sweep.toml", spec + "metric.pattern = 'score (\\d+)'\n")
        arguments = "sweep", "sweep.toml"
    else:
        flags = {"run": (), "detach": ("--detach",), "detach unwatched": ("--detach", "--no-watch")}[way]
        arguments = "run", *flags, *timed, "-c", line
    return machine.spawn(*prefix, "gpulock", *arguments, **options)


def is_held(machine, seconds=0):
    """Whether the lock itself keeps a newcomer out for that long, whatever is running on the GPU."""
    done = machine.gpulock("run", "--ignore-busy", "--wait", str(seconds), "--", "true")
    assert done.returncode in (0, 75), done.stderr
    return done.returncode == 75


def comes_free(machine):
    return not is_held(machine, 15)


def await_end(*pids):
    wait_for(lambda: not any(map(is_alive, pids)), f"the end of {pids}", patience=15)


def send(processes, number):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def kill_together(processes):
    """So that none of them gets to act on another's death."""
    send(processes, signal.SIGSTOP)
    send(processes, signal.SIGKILL)
    await_end(*(each.pid for each in processes))


def all_but(machine, pid):
    """The machine's processes other than this one and its children: whatever gpulock runs beside a command."""
    found = machine.processes()
    spared = {pid}
    for process in found:
        with contextlib.suppress(psutil.NoSuchProcess):
            if process.ppid() == pid:
                spared.add(process.pid)
    return [process for process in found if process.pid not in spared]


def sabotage(machine, code):
    """The environment in which every Python first runs `code`."""
    (machine.work / "site").mkdir()
    write(machine, "site/sitecustomize.py", code)
    return {"PYTHONPATH": str(machine.work / "site")}


def add_saver(machine):
    """Puts `saver.py` into the working folder."""
    write(machine, "saver.py", Path(__file__).with_name("saver.py").read_text())
