"""Compares each of gpulock's readings with nvidia-smi's."""

from collections.abc import Mapping
from typing import NamedTuple

_ATTEMPTS = 4


class Reference(NamedTuple):
    field: str  # of nvidia-smi --query-gpu
    tolerance: float = 0
    words: Mapping = {}  # nvidia-smi's, to ours


_SWITCH = {"Enabled": True, "Disabled": False}
_MODES = {"Default": "default", "Prohibited": "prohibited", "Exclusive_Process": "exclusive"}
_RECOVERIES = {"None": None, "Reset": "reset", "Reboot": "reboot", "Drain P2P": "drain", "Drain and Reset": "reset"}
# By gpulock's key. nvidia-smi rounds memory up where gpulock rounds it down, and gives power to within 5 W.
REFERENCES = {
    "index": Reference("index"),
    "uuid": Reference("uuid"),
    "name": Reference("name"),
    "driver": Reference("driver_version"),
    "total_mib": Reference("memory.total", 1),
    "used_mib": Reference("memory.used", 2),
    "free_mib": Reference("memory.free", 2),
    "util": Reference("utilization.gpu", 5),
    "temp_c": Reference("temperature.gpu", 1),
    "power_w": Reference("power.draw", 5),
    "power_limit_w": Reference("enforced.power.limit", 0.01),
    "clock_reasons": Reference("clocks_throttle_reasons.active"),  # drivers before 535 know only this name
    "ecc_errors": Reference("ecc.errors.uncorrected.volatile.total"),
    "mig_enabled": Reference("mig.mode.current", words=_SWITCH | {None: False}),
    "compute_mode": Reference("compute_mode", words=_MODES),
    "persistence": Reference("persistence_mode", words=_SWITCH),
    "recovery": Reference("gpu_recovery_action", words=_RECOVERIES),
    "fan_percent": Reference("fan.speed", 2),
    "core_mhz": Reference("clocks.sm", 30),
    "core_max_mhz": Reference("clocks.max.sm"),
    "memory_mhz": Reference("clocks.mem"),
    "memory_max_mhz": Reference("clocks.max.mem"),
}
_TOLERANCES = {key: each.tolerance for key, each in REFERENCES.items()} | {"minor": 0, "slowdown_c": 2}


def agrees(ours, before, after, tolerance):
    """Readings move, so ours is taken between two of nvidia-smi's. A tolerance of 0 allows nothing in between."""
    if tolerance and all(isinstance(each, int | float) for each in (ours, before, after)):
        return min(before, after) - tolerance <= ours <= max(before, after) + tolerance
    return ours in (before, after)


def _ours(rig):
    status, details = rig.status(), rig.details()
    computing = [each for each in details.get("processes", ()) if each.get("compute", True)]
    return {
        **details,
        **rig.own(status),
        "driver": status["driver"]["version"],
        "processes": {each["pid"]: each.get("used_mib") for each in computing},
    }


def _theirs(rig, idle):
    row = rig.smi.gpus([each.field for each in REFERENCES.values()], rig.card.uuid)[0]
    known = {key: each for key, each in REFERENCES.items() if each.field in row}
    found = {key: each.words.get(row[each.field], row[each.field]) for key, each in known.items()}
    # Under load the T.Limit reading may follow the memory's temperature, and then gives no slowdown point.
    return found | (rig.smi.constants(rig.card.uuid) if idle else {})


def _same_processes(ours, theirs):
    return ours.keys() == theirs.keys() and all(agrees(ours[pid], mib, mib, 2) for pid, mib in theirs.items())


def compare(rig, table, idle):
    """A reading that differs is taken again, since a spike can fall between nvidia-smi's two."""
    results = {}
    for _ in range(_ATTEMPTS):
        before, ours, after = _theirs(rig, idle), _ours(rig), _theirs(rig, idle)
        latest = {}
        for key in before:
            theirs = before[key] if before[key] == after[key] else f"{before[key]} then {after[key]}"
            same = agrees(ours.get(key), before[key], after[key], _TOLERANCES[key])
            latest[key] = same, f"{ours.get(key)}; nvidia-smi {theirs}"
        listed = rig.smi.processes(rig.card.uuid)
        latest["processes"] = _same_processes(ours["processes"], listed), f"{ours['processes']}; nvidia-smi {listed}"
        results = latest | {key: result for key, result in results.items() if result[0]}
        if all(same for same, _ in results.values()):
            break
    for key, (same, seen) in results.items():
        table.check(key, same, seen)
    for key in REFERENCES.keys() - results.keys():
        table.skip(key, f"this nvidia-smi has no {REFERENCES[key].field}")
