"""The tasks of the viewer's own batch or sweep, from the end of its journal."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress

import psutil

from gputop_lock.base.fields import Fields
from gputop_lock.base.masking import mask_line
from gputop_lock.base.text import clean
from gputop_lock.batch.journal import RUNNER_LOCK, Journal, worker_in
from gputop_lock.monitor.details import BatchWish, Details, TaskFacts
from gputop_lock.tui.output import own_tail, shown_output

_TAIL_BYTES = 1 << 19
_GENERATIONS = 4  # from a task's command up to its runner


class BatchTasks:
    """Reads a batch's tasks, on one thread. It remembers the last one's folder, so they stay when it has ended."""

    def __init__(self) -> None:
        self._found = "", ""  # a batch, and its folder
        self._journal: list[bytes] = []
        self._tasks: dict[str, TaskFacts] = {}

    def read(self, wish: BatchWish) -> Details:
        if self._found[0] != wish.batch:
            if (folder := _folder_locked_by(_possible_runners(wish))) is None:
                return Details()
            self._found = wish.batch, folder
        if (journal := own_tail(Journal(self._found[1]).path, _TAIL_BYTES)) is None:
            return Details()
        if journal != self._journal:
            self._journal, self._tasks = journal, _tasks_in(map(Fields.parse, journal))
        chosen = self._tasks.get(wish.task)
        return Details(
            folder=clean(self._found[1], 1000),
            output=shown_output(chosen.log) if chosen else None,
            tasks=tuple(reversed(self._tasks.values())),
            output_of=wish.task,
        )


def _possible_runners(wish: BatchWish) -> Iterator[psutil.Process]:
    """Nearest first, since a task may run a batch of its own."""
    for pid in wish.workers:
        with suppress(psutil.Error):
            yield from psutil.Process(pid).parents()[:_GENERATIONS]
    if wish.front:
        with suppress(psutil.Error):
            yield from psutil.Process(wish.front).children(recursive=True)


def _folder_locked_by(processes: Iterable[psutil.Process]) -> str | None:
    for process in processes:
        with suppress(psutil.Error):
            for file in process.open_files() if process.uids().real == os.geteuid() else ():
                if os.path.basename(file.path) == RUNNER_LOCK:
                    return os.path.dirname(file.path)
    return None


def _tasks_in(records: Iterable[Fields]) -> dict[str, TaskFacts]:
    """By name, in the order of their last start or end."""
    tasks: dict[str, TaskFacts] = {}
    trials: dict[str, Fields] = {}
    for record in records:
        event, name = record.text("event"), record.text("task")
        if event == "trial":
            trials[f"trial-{record.whole('number')}"] = record
        elif event == "start" and name:
            tasks.pop(name, None)
            log = record.raw.get("log")
            state = "running" if worker_in(record) else "lost"
            tasks[name] = TaskFacts(name, state, log if isinstance(log, str) else "", record.text("cmd"))
        elif event == "end" and name:
            started, ended = record.number("started"), record.number("ended")
            tasks[name] = tasks.pop(name, TaskFacts(name))._replace(
                state=record.text("state", 12),
                seconds=None if started is None or ended is None else max(0.0, ended - started),
                cause=mask_line(record.text("cause")),
                loss=record.signed("loss"),
            )
    return tasks | {name: _as_trial(tasks[name], trial) for name, trial in trials.items() if name in tasks}


def _as_trial(task: TaskFacts, trial: Fields) -> TaskFacts:
    """A trial whose command succeeded can still fail, for lack of a value."""
    params = trial.table("params").raw.items()
    words = " ".join(f"{name}={value:.3g}" if type(value) is float else f"{name}={value}" for name, value in params)
    if trial.text("state") == "failed":
        task = task._replace(state="failed", cause=mask_line(trial.text("reason")))
    return task._replace(parameters=clean(mask_line(words)), value=trial.signed("value"))
