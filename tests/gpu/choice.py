"""Finds a GPU on which the checks disturb nobody."""

from typing import NamedTuple

_DESKTOP_MIB = 1024  # what a screen may hold without being work
_CONTEXT_MIB = 64  # no CUDA context is smaller
_LEAST_FREE_MIB = 3000
_FIELDS = (
    *("name", "driver_version", "memory.total", "memory.used", "memory.free", "utilization.gpu"),
    *("mig.mode.current", "compute_mode"),
)


class NoGpuError(Exception):
    pass


class Card(NamedTuple):
    """As nvidia-smi showed it while it was idle."""

    index: int
    uuid: str
    name: str
    driver: str
    total_mib: int
    used_mib: int
    free_mib: int
    takes_one_process: bool


def workers(smi, uuid):
    """MiB by pid, without those too small to run CUDA: a desktop's compositor is listed as computing too."""
    return {pid: mib for pid, mib in smi.processes(uuid).items() if mib is None or mib >= _CONTEXT_MIB}


def _objection(smi, row):
    used, util = row["memory.used"], row["utilization.gpu"]
    if row.get("mig.mode.current") == "Enabled":
        return "is in MIG mode"
    if row["compute_mode"] == "Prohibited":
        return "allows no CUDA context"
    if used is None:
        return "gives no memory reading"  # it may share the host's, which the checks must not fill
    if workers(smi, row["uuid"]):
        return "has processes computing on it"
    # In a container others' processes are not listed. A card that has just woken shows load with no memory in use.
    if used >= _DESKTOP_MIB or (used >= _CONTEXT_MIB and (util or 0) > 10):
        return f"is in use: {used} MiB, {util}%"
    if row["memory.free"] < _LEAST_FREE_MIB:
        return f"has under {_LEAST_FREE_MIB} MiB free"
    return None


def choose(smi, allowed):
    """The emptiest idle card among those that `allowed()` gives."""
    rows, objections, uuids = smi.gpus(_FIELDS), {}, None
    for row in sorted(rows, key=lambda row: row["memory.used"] or 0):
        objection = _objection(smi, row)
        if not objection and row["uuid"] not in (uuids := uuids or allowed()):
            objection = "is not visible to CUDA"
        if not objection:
            facts = (row[field] for field in ("index", "uuid", *_FIELDS[:5]))
            return Card(*facts, row["compute_mode"] == "Exclusive_Process")
        objections[row["index"]] = f"GPU {row['index']} {objection}"
    raise NoGpuError("; ".join(objections[index] for index in sorted(objections)) or "nvidia-smi lists no GPU")


def is_idle_again(smi, card):
    slack = _CONTEXT_MIB if card.used_mib < _CONTEXT_MIB else 256  # a desktop's use moves
    return smi.reading("memory.used", card.uuid) < card.used_mib + slack and not workers(smi, card.uuid)
