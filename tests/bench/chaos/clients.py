"""The ways of holding a GPU. A client is one command of one user, with all the processes that come of it."""

import json
import shlex
import shutil
import sys
from dataclasses import dataclass, field
from pathlib import Path
from subprocess import STDOUT, Popen

from tests.bench.chaos.census import MARK
from tests.bench.chaos.records import JOB, Ask
from tests.support.machine import ML1, open_python

USERS = 4
_BEATS_TO_BE_PREEMPTED = 30  # a job looks for a waiter to give way to once a second
# Reserves for as long as this shell lives, then becomes the work.
_RESERVE = r"""
said=$(gpulock reserve --pid $$ {options} 2>&1) || {{ echo "$said"; exit 1; }}
[[ $said =~ reserved\ GPU\ ([0-9,]+) ]] || exit 1
CUDA_VISIBLE_DEVICES=${{BASH_REMATCH[1]}} GPULOCK_JOB=${{said##*$'\n'}} exec {work}
"""


@dataclass(eq=False)
class Client:
    kind: str
    folder: Path
    uid: int | None
    owed: dict = field(default_factory=dict)  # by ask: how many pieces of work have to reach their end
    process: Popen | None = None
    killed: set = field(default_factory=set)  # pids
    history: list = field(default_factory=list)  # what was done to it

    def __str__(self):
        output = (self.folder / "output").read_text(errors="replace").splitlines()
        logs = [line for log in self.folder.glob("*.gpulock/**/*.log") for line in log.read_text().splitlines()]
        head = f"{self.kind} of user {self.uid or 0}, asks {list(self.owed)}, exit status {self.process.poll()}"
        return "\n".join([head, *self.history, *output[-12:], *logs[-12:]])


class Clients:
    """Starts them, each kind in its turn from a shuffled deck."""

    def __init__(self, machine, chance, records, repeats, environment):
        """A client that holds GPUs again and again does so up to `repeats` times."""
        self.asks = []
        self._machine, self._chance, self._records, self._environment = machine, chance, records, environment
        self._gpus = len(machine.status()["gpus"])
        self._python = open_python(min(sys.version_info[:2], (3, 11)))
        self._acquirer = shutil.copy(Path(__file__).with_name("acquirer.py"), machine.work)
        Path(self._acquirer).chmod(0o644)
        some, few = max(2, repeats // 4), max(2, repeats // 8)
        # By kind: its cards in the deck, and what makes its command. Those that start a Python for each grant are dear.
        self.kinds = {
            "run": (5, self._run),
            "run --detach": (4, lambda client: self._run(client, "--detach")),
            "run --preemptible": (2, lambda client: self._run(client, "--preemptible")),
            "run --preemptible --detach": (2, lambda client: self._run(client, "--preemptible", "--detach")),
            "run with a nested run": (3, self._run_in_run),
            "reserve": (4, self._reserve),
            "acquire": (3, lambda client: self._acquire(client, "alone", repeats)),
            "acquire with a fork": (1, lambda client: self._acquire(client, "fork", some)),
            "acquire with a subprocess": (1, lambda client: self._acquire(client, "subprocess", some)),
            "acquire with an unjoined fork": (3, lambda client: self._acquire(client, "unjoined", 1)),
            "acquire with a detached run": (3, self._detach_in_acquire),
            "batch of one task": (1, lambda client: self._batch(client, some, size=1)),
            "batch of several": (1, lambda client: self._batch(client, some, size=3)),
            "batch --preemptible": (1, lambda client: self._batch(client, few, "--preemptible", size=2)),
            "sweep": (1, lambda client: self._sweep(client, few)),
        }
        self._deck = list(self.kinds)  # so that even a short run has them all

    def start(self, kind=None):
        if not self._deck:
            self._deck = [kind for kind, (cards, _) in self.kinds.items() for _ in range(cards)]
            self._chance.shuffle(self._deck)
        kind = kind or self._deck.pop()
        uid = None if kind == "sweep" else ML1 + self._chance.randrange(USERS)  # Optuna is not installed for everyone
        client = Client(kind, self._machine.work / f"client-{len(self.asks)}", uid)
        client.folder.mkdir()
        client.folder.chmod(0o777)
        argv = self.kinds[kind][1](client)
        environment = self._environment | {MARK: str(client.folder)}
        with (client.folder / "output").open("a") as output:
            client.process = self._machine.spawn(*argv, uid=uid, env=environment, stdout=output, stderr=STDOUT)
        return client

    def _ask(self, client, pieces=1):
        # A request for many GPUs empties the machine, so a client that comes back again and again makes none.
        count = self._chance.choice([1] * 12 + [2, 2] + [3, self._gpus] * (pieces == 1))
        need_mib = self._chance.choice([4000, 15_000, 25_000, 40_000])
        return self._owe(
            client, Ask(min(count, self._gpus), self._chance.random() < 0.5, need_mib, client.kind), pieces
        )

    def _owe(self, client, ask, pieces):
        self.asks.append(ask)
        client.owed[len(self.asks) - 1] = pieces
        return len(self.asks) - 1

    def _limit(self):
        """One that is never reached, but lets the job borrow GPUs that are kept for a waiter."""
        return "9m" if self._chance.random() < 0.3 else None

    def _options(self, number):
        ask, limit = self.asks[number], self._limit()
        options = ["--gpus", str(ask.count), "--mem", str(ask.need_mib), *["--share"] * ask.shared]
        return options + ["--time", limit] * bool(limit)

    def _keys(self, number):
        ask, limit = self.asks[number], self._limit()
        return {"gpus": ask.count, "mem": ask.need_mib, "share": ask.shared} | ({"time": limit} if limit else {})

    def _work(self, number, most_beats=6):
        beats = self._chance.randint(1, most_beats), _BEATS_TO_BE_PREEMPTED * self.asks[number].is_preemptible
        return ["bash", "-c", JOB, str(self._records), str(number), *map(str, beats)]

    def _run(self, client, *options):
        number = self._ask(client)
        argv = ["gpulock", "run", *options, *self._options(number), "--", *self._work(number)]
        # A stored job may have no process for a while, so something has to stand for it.
        return ["bash", "-c", 'id=$("$@") && exec gpulock wait "$id"', "bash", *argv] if "--detach" in options else argv

    def _nested(self, client, host, kind, *options):
        number = self._owe(client, Ask(1, False, 2000, kind, host), 1)
        return ["gpulock", "run", *options, "--gpus", "1", "--mem", "2000", "--", *self._work(number)]

    def _run_in_run(self, client):
        host = self._ask(client)
        line = " && ".join(map(shlex.join, [self._work(host, 1), self._nested(client, host, "run in run")]))
        return ["gpulock", "run", *self._options(host), "-c", line]

    def _reserve(self, client):
        number = self._ask(client)
        options, work = shlex.join(self._options(number)), shlex.join(self._work(number))
        return ["bash", "-c", _RESERVE.format(options=options, work=work)]

    def _script(self, way, number, times):
        return [
            self._python,
            self._acquirer,
            way,
            self._records,
            str(number),
            str(times),
            json.dumps(self._keys(number)),
        ]

    def _acquire(self, client, way, times):
        number = self._ask(client, times)
        return self._script(way, number, times) + self._work(number, 2) * (way == "subprocess")

    def _detach_in_acquire(self, client):
        host = self._ask(client)
        client.owed[host] = 0
        return self._script("subprocess", host, 1) + self._nested(client, host, "detached in acquire", "--detach")

    def _write(self, client, name, lines):
        (client.folder / name).write_text("".join(f"{line}\n" for line in lines))
        (client.folder / name).chmod(0o644)
        return client.folder / name

    def _batch(self, client, tasks, *options, size):
        number = self._ask(client, tasks)
        lines = [
            json.dumps({"id": f"t{task}", "cmd": self._work(number, 2)} | self._keys(number)) for task in range(tasks)
        ]
        options += "--max-batch-size", str(size), "--parallel", "2"
        return ["gpulock", "batch", self._write(client, "tasks.jsonl", lines), *options]

    def _sweep(self, client, trials):
        number = self._ask(client, trials)
        self._write(client, "trial.sh", [shlex.join(self._work(number, 2)), "echo loss=$1"])
        keys = {"command": "bash -e {spec_dir}/trial.sh {x}", "trials": trials, "parallel": 2, "prune": False}
        lines = [f"{key} = {json.dumps(value)}" for key, value in (keys | self._keys(number)).items()]
        return ["gpulock", "sweep", self._write(client, "sweep.toml", [*lines, "parameters.x = {low=0.1, high=0.9}"])]
