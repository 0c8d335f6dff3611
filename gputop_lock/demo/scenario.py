"""The demo's jobs: whose each is, what it asks for, what it does to a GPU, and when it is run again."""

import math
from typing import Literal, NamedTuple

GIB = 1024
PART_VARIABLE = "GPULOCK_DEMO_PART"
VIEWER = "ml1"
PEOPLE = (VIEWER, "ml2", "ml3", "ml4")
PROCESS_RAM_MIB = 2900


class Part(NamedTuple):
    user: str
    command: str  # after `python`
    devices: tuple[int, ...]
    mib: int  # on each GPU, once warmed up
    util: int
    seconds: float
    name: str = ""
    share: bool = False
    steps_per_second: float = 0.0  # 0 for a job that prints no loss
    ending: Literal["well", "nan", "oom"] = "well"
    patient: bool = True
    workers: int = 0  # child processes, as of a DataLoader
    limit: float | None = None
    tasks: int = 0  # of the batch that it is a worker of
    preemptible: bool = False

    @property
    def cmd(self) -> str:
        """The command line, as its job shows it."""
        return f"python {self.command}"

    @property
    def session(self) -> str:
        return f"pts/{PEOPLE.index(self.user)}"

    @property
    def cpu_percent(self) -> float:
        """The CPU of each of its processes. One that loads its data and can't keep up has a core full."""
        return 0 if not self.util else 100 if self.util < 20 else 60 + self.util // 4

    def mib_at(self, age: float) -> int:
        """Its memory at that age: it grows at first, and a long training lets go of some while it evaluates."""
        share = min(1.0, 0.45 + age / (4 + min(self.seconds / 20, 30)) * 0.55)
        if self.ending == "oom":
            share *= 0.55 + 0.45 * min(1.0, age / self.seconds)
        elif self.seconds > 100 and not self.share and age % 130 > 105:
            share *= 0.72
        return int(self.mib * share * (0.985 + 0.015 * math.sin(age / 9)))

    def util_at(self, age: float, index: int) -> float:
        """Its utilisation of that GPU. A long training stalls while it saves a checkpoint."""
        if self.seconds > 100 and not self.share and age % 130 > 118:
            return 4
        return self.util * (0.95 + 0.05 * math.sin(1.7 * age + index) * math.sin(0.31 * age))


class Turn(NamedTuple):
    part: str
    pause: float = 1.0  # after it has ended


class Terminal(NamedTuple):
    """Runs its turns in a loop."""

    turns: tuple[Turn, ...]
    delay: float = 0.0  # after the opening; at 0 its first job is part of the opening
    head_start: float = 0.0  # how long that job is said to have run already


class PastJob(NamedTuple):
    """A job that ended before the demo began."""

    part: str
    ended: float  # seconds ago
    seconds: float
    again: Literal["preempted", "retried"] | None = None  # why it was queued again


PARTS = {
    "sft": Part(
        VIEWER,
        "finetune.py --config sft.yaml",
        (0, 1),
        62 * GIB,
        99,
        640,
        "llama-sft",
        steps_per_second=10,
        workers=3,
        limit=1800,
    ),
    "dpo": Part("ml2", "align.py --beta 0.1", (0, 1), 48 * GIB, 92, 150, "llama-dpo", steps_per_second=4),
    "pretrain": Part("ml2", "pretrain.py --batch 512", (0, 1), 76 * GIB, 97, 110, ending="oom", steps_per_second=2),
    "embed": Part("ml2", "embed.py --workers 0", (2,), 21 * GIB, 15, 1500, "embed", share=True, steps_per_second=1.5),
    "eval": Part("ml4", "eval.py --split test", (2,), 15 * GIB, 11, 100, share=True, preemptible=True),
    "score": Part("ml4", "score.py", (2,), 11 * GIB, 8, 25, share=True),
    "slow": Part("ml3", "train.py --lr 1e-4", (3,), 38 * GIB, 88, 75, "vit-1e-4", steps_per_second=8),
    "fast": Part(VIEWER, "train.py --lr 3e-2", (3,), 46 * GIB, 91, 30, "vit-3e-2", steps_per_second=8, ending="nan"),
    "big": Part("ml3", "train.py --batch 4096", (3,), 76 * GIB, 95, 24, "vit-huge", steps_per_second=2, ending="oom"),
    "grade": Part(VIEWER, "grade.py shard.jsonl", (4,), 17 * GIB, 29, 480, "grading", share=True, tasks=200, limit=540),
    "tests": Part(VIEWER, "test_kernels.py", (2,), 2 * GIB, 30, 5, patient=False),
    # Of someone who holds that GPU, or it would be a trespass for as long as the demo runs.
    "notebook": Part("ml2", "notebook.py", (2,), 3 * GIB, 0, math.inf),
}
OUTSIDE_THE_LOCK = "notebook"
IN_THE_WAY = "embed"  # of the part that is refused
AWAITED = "embed"  # by a stored job
FAILING_EVERY = 46  # of a batch's tasks
DRAINED = {5: "fan broken"}
BOOKER, BOOKED = "ml4", (3, 4)

TERMINALS = (
    Terminal((Turn("sft"),), head_start=395),
    Terminal((Turn("embed"),), head_start=840),
    Terminal((Turn("eval", 15), Turn("score", 10)), head_start=62),
    Terminal((Turn("slow"), Turn("big")), head_start=55),
    *[Terminal((Turn("grade"),), head_start=230)] * 3,
    Terminal((Turn("dpo"),), delay=0.01),
    Terminal((Turn("fast", 45),), delay=0.2),
    Terminal((Turn("tests", 150),), delay=55),
)

PAST = (
    PastJob("dpo", 560, 150),
    PastJob("slow", 470, 105, again="retried"),
    PastJob("pretrain", 425, 110),
    PastJob("eval", 400, 130, again="preempted"),
    PastJob("slow", 260, 160),
    PastJob("tests", 250, 0),
    PastJob("score", 190, 120),
    PastJob("big", 110, 95),
)
