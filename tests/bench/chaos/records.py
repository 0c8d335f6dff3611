"""What the jobs write about themselves, and the faults that it proves.

A record is a line `ASK TIME DEVICES JOB[.ATTEMPT] [done]`: work for that request was alive then, on those GPUs, under
that job.
A grant lasts from its first record to its last, whichever of its processes or nested jobs wrote them.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import NamedTuple

CAP_MIB = 81559 * 75 // 100
# bash -c JOB RECORDS ASK BEATS [MORE BEATS IN THE FIRST ATTEMPT]. Told to stop, it works on for a while, as if to save.
JOB = """
record() { echo "$1 $EPOCHREALTIME ${CUDA_VISIBLE_DEVICES:-none} ${GPULOCK_JOB:-none}.$GPULOCK_ATTEMPT $2" >>"$0"; }
work() { for ((beat = 0; beat < $2; beat++)); do record "$1"; sleep 0.05; done; }
trap "work $1 4; exit 0" TERM
work "$1" $(($2 + (GPULOCK_ATTEMPT == 1) * ${3:-0}))
record "$1" done
"""


class Ask(NamedTuple):
    count: int
    shared: bool
    need_mib: int
    kind: str = "run"
    host: int | None = None  # the ask in whose job this one is made

    @property
    def is_preemptible(self):
        return "--preemptible" in self.kind

    def __str__(self):
        return f"{self.kind}, {'shared' if self.shared else 'exclusive'}, {self.count} × {self.need_mib} MiB"


@dataclass(eq=False)
class Grant:
    number: int
    ask: Ask
    job: str
    devices: frozenset
    began: float
    ended: float

    def __str__(self):
        where = ",".join(sorted(self.devices))
        return f"{self.job} (ask {self.number}: {self.ask}) on GPU {where} from {self.began:.3f} to {self.ended:.3f}"


class Records:
    def __init__(self, asks):
        self.asks = asks
        self.grants = {}  # by ask and job id
        self.by_kind, self.nested, self.done = Counter(), Counter(), Counter()
        self.last_seen = {}  # by ask
        self.uncertain_from = {}  # by ask: when its grant may have been given up under its work
        self.queued = set()  # asks that were made inside a job, but got a grant of their own
        self.reruns = set()  # each attempt after a preemption
        self._guests, self._misplaced = set(), {}

    def read(self, lines):
        for line in lines:
            number, at, devices, job, *done = line.split()
            number, at = int(number), float(at)
            self.done[number] += len(done)
            job, _, attempt = job.partition(".")
            if attempt not in ("", "1"):
                self.reruns.add((number, job, attempt))
                if self.asks[number].kind.startswith("run"):  # a new grant under the old id; a task's has a new id
                    job += f".{attempt}"
            if at < self.uncertain_from.get(number, float("inf")):
                self._note(number, at, frozenset(devices.split(",")) - {"none"}, job)

    def _note(self, number, at, devices, job):
        ask = self.asks[number]
        if grant := self.grants.get((ask.host, job)):  # a nested job has its host's id, unless it found the host gone
            self.nested[ask.kind] += number not in self._guests
            self._guests.add(number)
        elif not (grant := self.grants.get((number, job))):
            grant = self.grants[number, job] = Grant(number, ask, job, devices, at, at)
            self.by_kind[ask.kind if ask.host is None else "nested, after its host was killed"] += 1
            if ask.host is not None:
                self.queued.add(number)
        grant.began, grant.ended = min(grant.began, at), max(grant.ended, at)
        self.last_seen[grant.number] = at
        if len(devices) != ask.count or not devices <= grant.devices:
            self._misplaced[number, job] = f"ask {number} ({ask}) had {sorted(devices)} under {grant}"

    def faults(self):
        """For each kind of fault that there is, a description of each case."""
        found = defaultdict(list, {"wrong GPUs": list(self._misplaced.values())} if self._misplaced else {})
        changes = defaultdict(list)
        for grant in self.grants.values():
            for device in grant.devices:
                changes[device] += [(grant.began, False, grant), (grant.ended, True, grant)]
        for device, timeline in changes.items():
            here = []
            for at, leaving, grant in sorted(timeline, key=lambda change: change[:2]):
                here.remove(grant) if leaving else here.append(grant)
                if not leaving and (fault := _fault_of(here)):
                    found[fault].append("\n".join([f"GPU {device} at {at:.3f}", *map(str, here)]))
        return dict(found)


def _fault_of(together):
    if len(together) < 2:
        return None
    if not all(grant.ask.shared for grant in together):
        return "double grant"
    return "cap exceeded" if sum(grant.ask.need_mib for grant in together) > CAP_MIB else None


def violations(asks, lines):
    """The number of grants in these records, and their faults."""
    records = Records(asks)
    records.read(lines)
    return len(records.grants), records.faults()
