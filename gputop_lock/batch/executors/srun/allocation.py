"""The shape of the Slurm job that gpulock runs inside, and whether Slurm can run its steps side by side. Pure."""

import math
import re
from collections.abc import Mapping
from typing import NamedTuple

from gputop_lock.base.text import plural
from gputop_lock.batch.executors.srun.options import gpus_in

SQUEUE_FORMAT = "--Format=NumNodes,NumTasks,tres-per-job:200,tres-per-node:200,tres-per-task:200,NodeList:200,NumCPUs"
STEPS_FORMAT = "--format=%i %j"
_LISTING = re.compile(r"\s*([1-9]\d*)\s+(\d+)\s+(\S+)\s+(\S+)\s+(\S+)\s+(\S+)\s+(\d+)\s*")
_LAST_PLAIN_STEP = 0xFFFFFFF0  # the shell of `use_interactive_step` has a higher number, and holds nothing


class Allocation(NamedTuple):
    """The counts are for one node, and 0 where unknown."""

    cpus: int = 0
    gpus: int = 0
    nodes: int = 0
    node_list: str = ""
    threads: int = 1  # of a core
    held_by_caller: bool = False  # gpulock runs in a step that has all the GPUs, as under `srun --pty bash`

    @property
    def cores(self) -> int:
        return math.ceil(self.cpus / self.threads)


def allocation_from(listing: str, variables: Mapping[str, str]) -> Allocation:
    """Takes squeue's line in SQUEUE_FORMAT, and the variables that Slurm has set for that job."""
    cpus = min(map(int, re.findall(r"(?:^|,)(\d+)", variables.get("SLURM_JOB_CPUS_PER_NODE", ""))), default=0)
    if not (found := _LISTING.fullmatch(listing)):
        return Allocation(cpus)
    nodes, tasks = int(found[1]), int(found[2])
    in_all, per_node, per_task = (gpus_in(found[group]) for group in (3, 4, 5))
    gpus = per_node or math.ceil((in_all or per_task * tasks) / nodes)
    step, held = variables.get("SLURM_STEP_ID", ""), re.findall(r"\d+", variables.get("SLURM_STEP_GPUS", ""))
    is_held = step.isdecimal() and int(step) <= _LAST_PLAIN_STEP and 0 < gpus <= len(held)
    cpus = cpus or (int(found[7]) if nodes == 1 else 0)  # with --jobid there are no variables
    return Allocation(cpus, gpus, nodes, found[6], held_by_caller=is_held)


def steps_from(listing: str) -> dict[str, str]:
    """Takes squeue's lines in STEPS_FORMAT. Gives names by id, without the steps that hold nothing, as `batch`."""
    return dict(re.findall(r"^ *(\S+\.[0-9]+) (.*)", listing, re.MULTILINE))


class Shortage(NamedTuple):
    """Why Slurm can't give every GPU a step of its own at once, in words for the user."""

    cause: str
    otherwise: str  # what becomes of plain steps
    remedy: str


def shortage_in(inside: Allocation) -> Shortage | None:
    if inside.held_by_caller:
        cause = "the step that gpulock runs in holds this allocation's GPUs"
        return Shortage(cause, "wait until it ends", "allocate with salloc or sbatch instead of srun")
    if 0 < inside.cores < inside.gpus:
        cause = f"this allocation has {plural(inside.cores, 'core')} for {inside.gpus} GPUs"
        cause += " on a node" * (inside.nodes > 1)
        return Shortage(cause, "take turns", f"allocate with --cpus-per-gpu={inside.threads} or more")
    return None
