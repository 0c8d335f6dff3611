"""Runs gpulock and CUDA programs on one GPU, with private folders and against a deadline."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from functools import cached_property
from pathlib import Path

import psutil

from tests.gpu.smi import Smi

CAP_PERCENT = 75
# Whatever the checks depend on, in case /etc/gpulock.toml says otherwise.
_SETTINGS = f"""
mode = "exclusive"
max_memory_percent = {CAP_PERCENT}
min_free = "1g"
busy_memory = "1g"
notify_command = ""
"""
_WORKLOAD = (sys.executable, "-m", "tests.gpu.workload")


class GaveUpError(Exception):
    pass


class Workload:
    """A run of workload.py, inside the lock or outside it."""

    def __init__(self, rig, name, process, stem):
        self._rig, self.name, self.process, self._stem = rig, name, process, stem

    @property
    def facts(self):
        lines = self._stem.with_suffix(".facts").read_text().split("\n")[:-1]
        return {key: value for line in lines for key, value in json.loads(line).items()}

    @property
    def output(self):
        return self._stem.with_suffix(".out").read_text(errors="replace")

    def _has_ended(self):
        return self.process.poll() is not None

    def outcome(self):
        """Its facts, once it has its memory and has run a kernel, or has failed to."""
        self._rig.wait_for(lambda: self._has_ended() or self.facts.keys() & {"ready", "error"}, f"{self.name} to run")
        return self.facts

    def ready(self):
        if "ready" not in (facts := self.outcome()):
            raise GaveUpError(f"{self.name} failed: {facts.get('error') or self.output.strip()[-300:]}")
        return self

    def entry(self, *lists):
        """What these lists of `status --json` say of it."""
        status = self._rig.status()
        return next((job for name in lists for job in status[name] if job["name"] == self.name), None)

    @cached_property
    def id(self):
        if entry := self.entry("running", "waiting"):
            return entry["id"]
        raise GaveUpError(f"gpulock status does not list {self.name}")

    def reason(self):
        """Why it waits, once it has looked at the GPU and said so; None if it ran instead."""
        self._rig.wait_for(lambda: "is waiting" in self.output or self.facts or self._has_ended(), "an answer")
        entry = self.entry("waiting")
        return entry["reason"] if entry and not self.facts else None

    def finish(self):
        """Its exit status."""
        self.process.stdin.close()
        self._rig.wait_for(self._has_ended, f"{self.name} to end")
        return self.process.returncode

    def kill_command(self):
        os.kill(self.facts["pid"], signal.SIGKILL)

    def kill(self):
        """Sends KILL to all its processes, gpulock's first."""
        with contextlib.suppress(psutil.NoSuchProcess):
            if not self._has_ended():
                front = psutil.Process(self.process.pid)
                for process in (front, *front.children(recursive=True)):
                    with contextlib.suppress(psutil.NoSuchProcess):
                        process.kill()
        self.process.stdin.close()


class Rig:
    def __init__(self, folder, log, seconds, patience):
        self.folder, self._log, self.patience = folder, log, patience
        self._deadline = time.monotonic() + seconds
        self._workloads = []
        self.card, self.smi = None, Smi(self.call)
        ours = ("GPULOCK", "CUDA_VISIBLE_DEVICES", "TMUX", "TEXTUAL", "NO_COLOR", "PYTHONSAFE", "COLUMNS", "LINES")
        self.env = {key: value for key, value in os.environ.items() if not key.startswith(ours)} | {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "GPULOCK_DIR": str(folder / "lock"),
            "GPULOCK_CONFIG": str(folder / "settings.toml"),
            "XDG_CONFIG_HOME": str(folder / "config"),
            "XDG_STATE_HOME": str(folder / "state"),
            "CUDA_CACHE_DISABLE": "1",  # or the compiled kernel would stay behind in ~/.nv
            "LC_ALL": "C.UTF-8",
        }
        self.options = {"cwd": Path(__file__).parents[2], "start_new_session": True}

    def use(self, card):
        """From now on gpulock hands out only this one."""
        self.card = card
        (self.folder / "settings.toml").write_text(f'{_SETTINGS}devices = ["{card.uuid}"]\n')

    @property
    def seconds_left(self):
        return self._deadline - time.monotonic()

    def log(self, title, text):
        with self._log.open("a") as file:
            file.write(f"== {title}\n{text.rstrip()}\n\n")

    def wait_for(self, condition, what):
        """The condition's first true value."""
        seconds, began = max(0, min(self.patience, self.seconds_left)), time.monotonic()
        while True:
            late = time.monotonic() - began > seconds  # before the look, which can take long itself
            if value := condition():
                return value
            if late:
                raise GaveUpError(f"waited {seconds:.0f} s for {what}")
            time.sleep(0.05)

    def call(self, *argv, env=None):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = subprocess.Popen(argv, env=self.env | (env or {}), errors="replace", **pipes, **self.options)
        try:
            output = process.communicate(timeout=max(1, min(90, self.seconds_left)))
        except subprocess.TimeoutExpired:
            raise GaveUpError(f"no answer from {' '.join(argv)}") from None
        finally:
            process.kill()  # and no wait: one that is stuck in the driver would never end
        return subprocess.CompletedProcess(argv, process.returncode, *output)

    def output_of(self, *argv, env=None):
        if (done := self.call(*argv, env=env)).returncode:
            last_words = done.stderr.strip().rpartition("\n")[2]
            raise GaveUpError(f"{Path(argv[0]).name} {' '.join(argv[1:3])} ended with {done.returncode}: {last_words}")
        return done.stdout

    def cuda_uuids(self):
        """The GPUs that the caller's own CUDA_VISIBLE_DEVICES allows."""
        inherited = {key: value for key, value in os.environ.items() if key == "CUDA_VISIBLE_DEVICES"}
        return self.output_of(*_WORKLOAD, env=inherited).split()

    def status(self):
        return json.loads(self.output_of("gpulock", "status", "--json"))

    def details(self):
        """The card as the dashboard gets it, with fan, clocks and each process's load. Defaults are left out."""
        return self.own(json.loads(self.output_of("gpulock", "stream", "--once").split(" ", 3)[3])["snapshot"])

    def own(self, snapshot):
        if found := [gpu for gpu in snapshot["gpus"] if gpu["uuid"] == self.card.uuid]:
            return found[0]
        raise GaveUpError(f"gpulock does not list {self.card.uuid}: {snapshot.get('driver')}")

    def ending_of(self, name):
        """The ledger's line on a job's end, if there is one yet."""
        files = (self.folder / "lock/records").glob("*/events-*.jsonl")
        events = (json.loads(line) for path in files for line in path.read_text().split("\n")[:-1])
        return next((event for event in events if event.get("name") == name and event["kind"] != "alert"), None)

    def job(self, name, *options, **use):
        """Under `gpulock run` with these options."""
        return self._start(name, ["gpulock", "run", "--name", name, *map(str, options), "--"], {}, **use)

    def outsider(self, name, **use):
        return self._start(name, [], {"CUDA_VISIBLE_DEVICES": self.card.uuid}, **use)

    def _start(self, name, launcher, env, mib, busy=False, overflow=None):
        stem = self.folder / name
        stem.with_suffix(".facts").write_text("")
        argv = [*launcher, *_WORKLOAD, f"--mib={mib}", *(["--busy"] if busy else [])]
        argv += [f"--overflow={overflow}"] if overflow else []
        argv += [f"--uuid={self.card.uuid}", f"--facts={stem.with_suffix('.facts')}"]
        # Its stdin closes when this process ends, however that happens, so nothing stays behind on the GPU.
        with stem.with_suffix(".out").open("w") as output:
            pipes = {"stdin": subprocess.PIPE, "stdout": output, "stderr": output}
            process = subprocess.Popen(argv, env=self.env | env, **pipes, **self.options)
        self._workloads.append(Workload(self, name, process, stem))
        return self._workloads[-1]

    def clear(self):
        """Ends all workloads, the latest first so that no waiter starts, and logs what they said."""
        while self._workloads:
            (workload := self._workloads.pop()).kill()
            self.log(workload.name, f"{json.dumps(workload.facts)}\n{workload.output}")
