"""A manifest's run, or dry run, as JSON. Keys may be added, and never renamed or removed."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from gputop_lock.base.masking import mask_line
from gputop_lock.base.text import clean
from gputop_lock.batch.manifest.schedule import Row
from gputop_lock.batch.tasks import Batch, Needs, Outcome

VERSION = 1
_NOT_RUN = Outcome("stopped")


def batch_report(
    rows: Iterable[Row], batches: Sequence[Batch], runtime: dict[str, Any], folder: str, dry_run: bool
) -> dict[str, Any]:
    tasks = [_task(row) for row in sorted(rows, key=lambda row: row.entry.line)]
    states = Counter(task["state"] for task in tasks)
    return {
        "version": VERSION,
        "dry_run": dry_run,
        "task_count": len(tasks),
        "batch_count": len(batches),
        "ready_count": len(tasks) - states["blocked"] - states["skipped"],
        "blocked_count": states["blocked"],
        "skipped_count": states["skipped"],
        "executed_count": states["done"] + states["failed"],
        "failed_count": states["failed"],
        "state_dir": folder,
        "runtime": runtime,
        "batches": [
            {"number": number, **_needs(each.needs), "job": each.job, "devices": each.devices, "tasks": each.tasks}
            for number, each in enumerate(batches, 1)
        ],
        "tasks": tasks,
    }


def _needs(needs: Needs) -> dict[str, Any]:
    return {"gpus": needs.gpus, "mem_mib": needs.mem_mib, "share": needs.share}


def _task(row: Row) -> dict[str, Any]:
    task, outcome = row.entry.task, row.outcome or _NOT_RUN
    return {
        "id": task.id,
        "line": row.entry.line,
        "cmd": clean(mask_line(task.cmd)),
        **_needs(task.needs),
        "state": row.state,
        "reason": row.reason or None,
        "attempts": row.attempts,
        "exit_status": outcome.exit_status,
        "started": outcome.started,
        "seconds": outcome.seconds,
        "loss": outcome.loss,
        "log": task.log if row.outcome else None,
    }
