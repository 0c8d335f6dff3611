"""One run of the benchmark: keeps clients going, makes mischief, and gathers the faults."""

import contextlib
import random
import re
import shutil
import subprocess
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import filelock
import psutil

from tests.bench.chaos.census import Census
from tests.bench.chaos.clients import Clients
from tests.bench.chaos.mischief import Mischief
from tests.bench.chaos.records import Records

_PROGRESS_SECONDS = 10
# Takes away what the check is there to watch over: the rule of who fits where, and the GPUs' own locks.
_BROKEN_ADMISSION = """
from unittest.mock import patch
patch("gputop_lock.scheduling.placement.obstacle", lambda *_: None).start()
patch("gputop_lock.locks.start_attempt.lock_files", lambda *_: []).start()
"""


class Plan(NamedTuple):
    grants: int = 2000
    seconds: float = float("inf")  # after which no client is started
    seed: int = 1
    in_flight: int = 14  # clients
    repeats: int = 48  # grants that the cheapest client asks for
    kill_every: float = 40  # grants
    stop_every: float = 60
    wipe_every: float = 200
    stuck_after: float = 60  # seconds without a grant
    break_admission: bool = False


class Chaos:
    def __init__(self, machine, plan, say=lambda line: None):
        self._machine, self._plan, self._say = machine, plan, say
        self._file = machine.work / "records"
        self._file.touch()
        self._file.chmod(0o666)
        chance, self._census = random.Random(plan.seed), Census()
        self._clients = Clients(machine, chance, self._file, plan.repeats, self._environment())
        self._records = Records(self._clients.asks)
        self._mischief = Mischief(machine, chance, self._census, self._records)
        self._live, self._histories, self._faults = [], {}, defaultdict(list)
        self._read_to, self._acts = 0, defaultdict(int)

    def _environment(self):
        modules = self._machine.work / "modules"
        shutil.copytree(Path(filelock.__file__).parent, modules / "filelock")  # for the batches of other users
        if self._plan.break_admission:
            (modules / "sitecustomize.py").write_text(_BROKEN_ADMISSION)
        subprocess.run(["chmod", "-R", "a+rX", modules], check=True)
        return {"PYTHONPATH": f"{modules}:{self._machine.staged()}"}

    def run(self):
        began = last_grant = last_line = time.monotonic()
        granted = 0
        while True:
            self._census.update()
            self._settle()
            self._mischief.resume()
            now = time.monotonic()
            if len(self._records.grants) > granted:
                granted, last_grant = len(self._records.grants), now
            if now - last_grant > self._plan.stuck_after:
                self._note_stuck(f"no grant for {self._plan.stuck_after} s")
                break
            if not (now - began < self._plan.seconds and self._go_on(granted)) and not self._live:
                self._require_a_free_machine()
                break
            if now - last_line > _PROGRESS_SECONDS:
                last_line = now
                self._say(self._progress(now - began))
            time.sleep(0.04)
        self._mischief.resume(everything=True)
        return self._result(time.monotonic() - began)

    def _go_on(self, granted):
        """Starts a client and makes the mischief that is due. False once there has been enough of everything."""
        plan, mischief = self._plan, self._mischief
        acts = {mischief.kill: plan.kill_every, mischief.stop: plan.stop_every, mischief.wipe: plan.wipe_every}
        due = [act for act, every in acts.items() if (self._acts[act] + 0.5) * every < min(granted, plan.grants)]
        for act in due if self._live else ():
            self._acts[act] += act(self._live)
        missing = [kind for kind in self._clients.kinds if not self._records.by_kind[kind]]
        if len(self._live) < plan.in_flight:
            if granted < plan.grants or due:
                self._live.append(self._clients.start())
            elif absent := [kind for kind in missing if all(client.kind != kind for client in self._live)]:
                self._live.append(self._clients.start(absent[0]))
        return granted < plan.grants or bool(due or missing)

    def _settle(self):
        ended = [client for client in self._live if self._census.has_ended(client)]
        with self._file.open("rb") as file:
            file.seek(self._read_to)
            lines, newline, _ = file.read().rpartition(b"\n")
        self._read_to += len(lines + newline)
        self._records.read(lines.decode().splitlines())
        for client in ended:
            self._live.remove(client)
            self._histories |= dict.fromkeys(client.owed, client.history)
            done = {ask: self._records.done[ask] for ask in client.owed}
            # Work that is told to stop in the moment between its last record and its exit is rightly done again.
            is_whole = all(
                done[ask] >= owed if self._clients.asks[ask].is_preemptible else done[ask] == owed
                for ask, owed in client.owed.items()
            )
            if not client.killed and (client.process.returncode or not is_whole):
                self._note("dropped", f"did {done} of {client.owed}, though none of it was killed\n{client}")
            elif not client.killed and not self._records.queued.isdisjoint(client.owed):
                self._note("nested job queued", str(client))
            elif "Traceback" in (client.folder / "output").read_text(errors="replace"):
                self._note("traceback", str(client))
            shutil.rmtree(client.folder)

    def _note(self, fault, details):
        self._faults[fault].append(f"at {time.time():.3f}: {details}")

    def _note_stuck(self, sign):
        lines = [sign, self._machine.gpulock("status").stdout]
        for client in self._live:
            lines.append(str(client))
            for process in self._census.of(client):
                with contextlib.suppress(psutil.Error):
                    lines.append(f"  {process.name()} {process.pid} is {process.status()}")
        self._note("stuck queue", "\n".join(lines))

    def _require_a_free_machine(self):
        last = self._machine.gpulock("run", "--gpus", "all", "--wait", str(self._plan.stuck_after), "--", "true")
        if last.returncode:
            self._note_stuck(f"every client has ended, but: {last.stderr}")

    def _all_faults(self):
        proved = {fault: list(map(self._in_context, cases)) for fault, cases in self._records.faults().items()}
        logs = [log for log in self._machine.work.glob("state*/gpulock/failures.log") if log.stat().st_size]
        swallowed = {"swallowed failure": [f"{log}:\n{log.read_text()}" for log in logs]} if logs else {}
        return {**proved, **self._faults, **swallowed}

    def _in_context(self, case):
        """With what was done to the clients that it names."""
        histories = self._histories | {ask: client.history for client in self._live for ask in client.owed}
        asks = dict.fromkeys(map(int, re.findall(r"\bask (\d+)", case)))
        return "\n".join([case, *(f"ask {ask}, {act}" for ask in asks for act in histories.get(ask, ()))])

    def _progress(self, seconds):
        granted = len(self._records.grants)
        counts = dict(self._mischief.done) | {fault: len(cases) for fault, cases in self._all_faults().items()}
        listed = "".join(f", {name}: {count}" for name, count in counts.items())
        return f"{seconds:.0f} s, grants: {granted} ({granted / seconds:.1f} a second){listed}"

    def _result(self, seconds):
        return {
            "grants": len(self._records.grants),
            "seconds": round(seconds, 1),
            "by_kind": dict(self._records.by_kind.most_common()),
            "nested_jobs": dict(self._records.nested),
            "preemptions": len(self._records.reruns),
            **{act: self._mischief.done[act] for act in ("kills", "stops", "wipes")},
            "wiped_at": self._mischief.wiped_at,
            "faults": self._all_faults(),
        }
