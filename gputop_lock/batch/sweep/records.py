"""A trial in the journal and in the report. Keys may be added, and never renamed or removed."""

import math
from collections.abc import Collection, Iterable, Sequence
from typing import Any, get_args

from gputop_lock.base.fields import Fields
from gputop_lock.base.text import clean
from gputop_lock.batch.journal import Journal
from gputop_lock.batch.sweep.false_start import shared_failure
from gputop_lock.batch.sweep.spec import Spec
from gputop_lock.batch.sweep.study import State, Study, Trial
from gputop_lock.errors import UsageError

VERSION = 1


def trial_json(trial: Trial) -> dict[str, Any]:
    seconds = None if trial.started is None or trial.ended is None else round(trial.ended - trial.started, 3)
    keys = ("number", "params", "derived", "value", "state", "started", "ended")
    return {key: getattr(trial, key) for key in keys} | {"seconds": seconds, "reason": trial.reason or None}


def write_trial(journal: Journal, digest: str, trial: Trial) -> None:
    """Each line tells all about its trial, so that no line depends on another."""
    journal.write("trial", spec=digest, picks=trial.handle.params, curve=list(trial.curve.items()), **trial_json(trial))


def restore(journal: Journal, spec: Spec) -> tuple[Study, list[Trial]]:
    """Rebuilds the sweep from its journal. One whose trials all failed in one way begins again, as it may be mended."""
    records = _latest_records(journal)
    if _is_false_start(records.values(), spec):
        journal.write("restart")
        records = {}
    digest = spec.digest
    if any(record.text("spec") != digest for record in records.values()):
        raise UsageError(
            clean(f"the spec has changed since the trials in {journal.path} ran: undo that, or start over with --fresh")
        )
    study, trials = Study(spec, len(records)), []
    for number, record in records.items():
        state, value = record.raw.get("state"), _finite(record.raw.get("value"))
        if number is None or state not in get_args(State) or (state == "complete" and value is None):
            continue
        trials.append(trial := study.ask(number, record.table("picks").raw))
        if state != "unfinished":
            trial.state, trial.value, trial.reason = record.raw["state"], value, record.text("reason")
            trial.started, trial.ended = record.number("started"), record.number("ended")
            points = [point for point in record.items("curve", 10_000) if isinstance(point, list) and len(point) == 2]
            study.report(trial, {step: y for step, y in points if type(step) is int and _finite(y) is not None})
            study.tell(trial)
    return study, trials


def _latest_records(journal: Journal) -> dict[int | None, Fields]:
    records: dict[int | None, Fields] = {}
    for record in journal.read():
        if record.raw.get("event") == "restart":
            records.clear()
        elif record.raw.get("event") == "trial":
            records[record.whole("number")] = record
    return records


def _is_false_start(records: Collection[Fields], spec: Spec) -> bool:
    if any(record.raw.get("state") != "failed" for record in records):
        return False
    if any(record.text("spec") != spec.digest for record in records):  # there is no result to mix the new ones with
        return True
    trials = [
        {"state": "failed", "reason": record.text("reason"), "started": record.number("started")}
        | {key: record.table(key).raw for key in ("params", "derived")}
        for record in records
    ]
    return shared_failure(trials, min(spec.give_up_after, spec.trials)) is not None


def best_of(trials: Iterable[Trial], direction: str) -> Trial | None:
    sign = 1 if direction == "minimize" else -1
    complete = (trial for trial in trials if trial.state == "complete")
    return min(complete, key=lambda trial: sign * (trial.value or 0), default=None)


def false_start_of(trials: Sequence[Trial], spec: Spec) -> str | None:
    """Gives the reason with which the sweep's first trials have all failed, if they have."""
    if any(trial.state in ("complete", "pruned") for trial in trials):
        return None
    return shared_failure([trial_json(trial) for trial in trials], min(spec.give_up_after, spec.trials))


def sweep_report(spec: Spec, trials: list[Trial], runtime: dict[str, Any], folder: str) -> dict[str, Any]:
    best = best_of(trials, spec.direction)
    return {
        "version": VERSION,
        "direction": spec.direction,
        "trial_count": max(spec.trials, len(trials)),
        "best_value": best and best.value,
        "best_params": best and best.params,
        "best_trial": best and best.number,
        "shared_failure": false_start_of(trials, spec),
        "state_dir": folder,
        "runtime": runtime,
        "trials": [trial_json(trial) for trial in sorted(trials, key=lambda trial: trial.number)],
    }


def _finite(value: object) -> float | None:
    return value if isinstance(value, float) and math.isfinite(value) else None
