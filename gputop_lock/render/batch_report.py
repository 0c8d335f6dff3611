"""A manifest's JSON report as text."""

from collections.abc import Mapping
from typing import Any

from gputop_lock.base.text import clean, cut, plural
from gputop_lock.base.units import format_size
from gputop_lock.render.tables import table

Json = Mapping[str, Any]
_MOST_TROUBLES = 20
_ID_CELLS, _COMMAND_CELLS = 40, 60


def dry_run_text(report: Json) -> str:
    batches = [(str(each["number"]), _needs(each), ", ".join(each["tasks"])) for each in report["batches"]]
    counts = [
        f"{report['ready_count']:,} ready in {plural(report['batch_count'], 'batch')}",
        f"{report['blocked_count']:,} blocked",
        *_earlier(report),
    ]
    return _sections(
        _machine(report["runtime"]),
        table(("BATCH", "NEEDS", "TASKS"), batches),
        _tasks(report["tasks"]),
        [f"Dry run of {plural(report['task_count'], 'task')}: {', '.join(counts)}. Nothing was run."],
    )


def _troubles(report: Json) -> list[Json]:
    return [task for state in ("failed", "blocked") for task in report["tasks"] if task["state"] == state]


def failure_words(report: Json) -> str:
    """Says how many tasks failed or were blocked, and why the first did. Empty if none."""
    if not (troubles := _troubles(report)):
        return ""
    what = " or ".join(dict.fromkeys(task["state"] for task in troubles))
    return f"{len(troubles):,} of {plural(report['task_count'], 'task')} {what}: {troubles[0]['reason']}"


def run_text(report: Json) -> str:
    troubles = _troubles(report)
    doubtful = [task for task in report["tasks"] if task["state"] == "done" and task["reason"]]
    more = len(troubles) + len(doubtful) - _MOST_TROUBLES
    unfinished = report["ready_count"] - report["executed_count"]
    others = (report["failed_count"], "failed"), (report["blocked_count"], "blocked"), (unfinished, "unfinished")
    counts = [
        f"{report['executed_count'] - report['failed_count']:,} done",
        *(f"{count:,} {word}" for count, word in others if count),
        *_earlier(report),
    ]
    closing = [f"{plural(report['task_count'], 'task')}: {', '.join(counts)}. Logs: {clean(report['state_dir'])}/logs"]
    if unfinished or troubles:
        closing.append("The same command runs what is not done yet.")
    return _sections(
        _tasks((troubles + doubtful)[:_MOST_TROUBLES])
        + ([f"and {more:,} more, which --output lists"] if more > 0 else []),
        closing,
    )


def machine_caveats(runtime: Json) -> list[str]:
    """What keeps a run from using the GPUs side by side."""
    if runtime["executor"] != "local":
        return []
    if not runtime["enabled"]:
        return ["the lock is off for you: running unlocked, one at a time unless --parallel says otherwise"]
    if not runtime["gpus"]:
        return [f"{runtime['driver']['message'] or 'there is no GPU'}; the machine counts as one slot"]
    return []


def _sections(*sections: list[str]) -> str:
    return "\n\n".join("\n".join(section) for section in sections if section)


def _earlier(report: Json) -> list[str]:
    return [f"{report['skipped_count']:,} done earlier"] if report["skipped_count"] else []


def _machine(runtime: Json) -> list[str]:
    if runtime["executor"] == "slurm":
        options = clean(" ".join(["srun", *runtime["srun_options"]]))
        return [f"Slurm, through {options} · one job a task · {runtime['parallel']} submitted at a time"]
    head = f"{runtime['host']} · {runtime['waiting_count']} waiting · batches of up to {runtime['max_batch_size']}"
    gpus = [
        (
            gpu["label"],
            gpu["name"] or "–",
            f"{format_size(gpu['free_mib'])} / {format_size(gpu['total_mib'])}",
            gpu["error"] or (f"used by {', '.join(gpu['held_by'])}" if gpu["held_by"] else "free"),
        )
        for gpu in runtime["gpus"]
    ]
    return [head, *machine_caveats(runtime), *table(("GPU", "NAME", "FREE", "STATE"), gpus)]


def _needs(needs: Json) -> str:
    count = needs["gpus"]
    parts = [
        "all GPUs" if count == "all" else plural(count, "GPU") if count else "no GPU",
        "" if needs["mem_mib"] is None else format_size(needs["mem_mib"]),
        "shared" if needs["share"] else "",
    ]
    return ", ".join(filter(None, parts))


def _tasks(tasks: list[Json]) -> list[str]:
    rows = [
        (
            cut(task["id"], _ID_CELLS),
            str(task["line"]),
            "done earlier" if task["state"] == "skipped" else task["state"],
            task["reason"] or cut(task["cmd"], _COMMAND_CELLS),
        )
        for task in tasks
    ]
    return table(("TASK", "LINE", "STATE", ""), rows)
