"""Manifests and specs on a test machine, with tasks that run until they are told to end."""

import json

from tests.support import PATIENCE, wait_for

# Notes its start and its GPUs, and stays until its gate, or the gate for all, is opened.
GATED = (
    'echo "$GPULOCK_TASK $CUDA_VISIBLE_DEVICES" >>"$WORK/starts"; '
    'until [ -e "$WORK/$GPULOCK_TASK.go" -o -e "$WORK/all.go" ]; do sleep 0.05; done'
)
NOTED = 'echo "$GPULOCK_TASK $CUDA_VISIBLE_DEVICES" >>"$WORK/starts"'


def gated(name, **keys):
    return {"id": name, "cmd": GATED} | keys


def noted(name, **keys):
    return {"id": name, "cmd": NOTED} | keys


class Runs:
    def __init__(self, machine, prefix=()):
        """`prefix` goes before each gpulock, to put it in a namespace."""
        self.machine, self.work, self._prefix = machine, machine.work, prefix
        machine.env["WORK"] = str(machine.work)

    def manifest(self, *tasks):
        (self.work / "tasks.jsonl").write_text("".join(f"{json.dumps(task)}\n" for task in tasks))
        self._command = "batch", "tasks.jsonl"
        return self

    def spec(self, text):
        (self.work / "sweep.toml").write_text(text)
        self._command = "sweep", "sweep.toml"
        return self

    @property
    def state(self):
        return self.work / f"{self._command[1]}.gpulock"

    def start(self, *arguments, **options):
        return self.machine.spawn(*self._prefix, "gpulock", *self._command, "--json", *arguments, **options)

    def end(self, process, status=0):
        """The report."""
        stdout, self.stderr = process.communicate(timeout=3 * PATIENCE)
        assert process.returncode == status, self.stderr + stdout
        return json.loads(stdout) if stdout else None

    def run(self, *arguments, status=0, **options):
        return self.end(self.start(*arguments, **options), status)

    @property
    def starts(self):
        """Each start's task and CUDA_VISIBLE_DEVICES."""
        path = self.work / "starts"
        return [line.partition(" ")[::2] for line in path.read_text().splitlines()] if path.exists() else []

    @property
    def started(self):
        return [name for name, _ in self.starts]

    def await_starts(self, count):
        wait_for(lambda: len(self.starts) >= count, lambda: f"{count} starts, not {self.starts}")

    def let_go(self, *names):
        for name in names or ["all"]:
            (self.work / f"{name}.go").touch()

    def await_line(self, process, words):
        while words not in (line := process.stderr.readline()):
            assert line, f"it ended without saying {words!r}"


def states(report):
    return {task["id"]: task["state"] for task in report["tasks"]}


def reasons(report):
    return {task["id"]: task["reason"] for task in report["tasks"] if task["reason"]}
