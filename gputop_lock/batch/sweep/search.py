"""A sweep as work for the runner. Parameters are picked only once a GPU is there, when the most is known."""

import os
import time
from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any

from gputop_lock.batch.engine.work import Count
from gputop_lock.batch.engine.worker import Site
from gputop_lock.batch.journal import Journal
from gputop_lock.batch.manifest.reader import Entry
from gputop_lock.batch.manifest.schedule import Schedule
from gputop_lock.batch.state import LOGS, TRIALS
from gputop_lock.batch.sweep.expressions import Value
from gputop_lock.batch.sweep.false_start import shared_failure
from gputop_lock.batch.sweep.folder import LOG, last_line, leave_record, prepare_folder, set_log_aside
from gputop_lock.batch.sweep.objective import Objective
from gputop_lock.batch.sweep.placeholders import fill_command, fill_template
from gputop_lock.batch.sweep.records import best_of, false_start_of, restore, trial_json, write_trial
from gputop_lock.batch.sweep.spec import Spec
from gputop_lock.batch.sweep.study import State, Trial
from gputop_lock.batch.tasks import NO_GPU, Needs, Outcome, Task, digest_of
from gputop_lock.render.sweep_report import trial_line

_WATCH_SECONDS = 0.2
_FAILURES_REMEMBERED = 8


class Search:
    noun = "trial"

    def __init__(self, spec: Spec, folder: str, loss_pattern: str) -> None:
        self._spec, self._digest, self._folder, self._loss_pattern = spec, spec.digest, folder, loss_pattern
        self._journal = Journal(folder)
        self._study, self.trials = restore(self._journal, spec)
        self._taken = {_id(trial): trial for trial in self.trials if trial.state == "unfinished"}
        self._again: deque[Trial] = deque()
        self._objectives: dict[str, Objective] = {}
        self._given_up: set[str] = set()
        self._failed = sum(trial.state == "failed" for trial in self.trials)
        self._told_failures: deque[dict[str, Any]] = deque(maxlen=_FAILURES_REMEMBERED)
        self._watch_at = 0.0
        self._false_start = false_start_of(self.trials, spec)

    def left_running(self) -> Iterable[Task]:
        for trial in [each for each in self._taken.values() if each.reason]:
            self._close(self._taken.pop(_id(trial)), "failed")
        return [self._task(trial) for trial in self._taken.values()]

    def wanted(self) -> Sequence[Needs]:
        wants_new = len(self.trials) < self._spec.trials and not self._false_start
        return [self._spec.needs] if self._again or wants_new else []

    def take(self, needs: Needs) -> Task | None:
        while self.wanted():
            trial = self._again.popleft() if self._again else self._new_trial()
            if trial.reason:
                self._close(trial, "failed")
                continue
            values = self._values(trial)
            write_trial(self._journal, self._digest, trial)
            files = {name: fill_template(text, values) for name, text in self._spec.templates.items()}
            prepare_folder(self._folder_of(trial), files)
            leave_record(self._folder_of(trial), trial_json(trial))
            self._taken[_id(trial)] = trial
            return self._task(trial)
        return None

    def put_back(self, task: Task) -> None:
        trial = self._taken.pop(task.id)
        self._objectives.pop(task.id, None)
        self._given_up.discard(task.id)
        self._again.append(trial)

    def preempted(self, task: Task) -> None:
        set_log_aside(self._folder_of(self._taken[task.id]))
        self.put_back(task)

    def hopeless(self) -> Iterable[str]:
        if time.monotonic() < self._watch_at or not self._spec.prune:
            return ()
        found = []
        for name, trial in self._taken.items():
            objective = self._objectives[name] = self._objectives.get(name) or self._objective(trial)
            if name in self._given_up or not objective.read():
                continue
            if objective.fault or (self._study.report(trial, objective.curve) and self._study.is_poor(trial)):
                found.append(name)
        self._given_up.update(found)
        self._watch_at = time.monotonic() + _WATCH_SECONDS
        return found

    def finished(self, task: Task, outcome: Outcome) -> str:
        trial, followed = self._taken.pop(task.id), self._objectives.pop(task.id, None)
        # The output only ever grows, but a file may have been written anew.
        objective = followed if followed and not self._spec.metric.file else self._objective(trial)
        objective.read_to_the_end()
        self._study.report(trial, objective.curve)
        trial.started, trial.ended = outcome.started, outcome.ended
        if outcome.state == "pruned" and not objective.fault:
            trial.value = trial.curve[max(trial.curve)] if trial.curve else None
            self._close(trial, "pruned")
        elif outcome.state != "done":
            trial.reason = outcome.cause or objective.fault
            if trial.reason == f"exit status {outcome.exit_status}":  # which alone tells nothing
                trial.reason = ": ".join(filter(None, (trial.reason, last_line(self._folder_of(trial)))))
            self._close(trial, "failed")
        elif isinstance(result := objective.result(outcome.loss), str):
            trial.reason = result
            self._close(trial, "failed")
        else:
            trial.value = result
            self._close(trial, "complete")
        record, is_best = trial_json(trial), best_of(self.trials, self._spec.direction) is trial
        return trial_line(record, is_best, self._failed_like(record))

    def count(self) -> Count:
        over = len(self.trials) - len(self._taken) - len(self._again)
        return Count(max(self._spec.trials, len(self.trials)), over, self._failed)

    def _failed_like(self, trial: dict[str, Any]) -> int | None:
        """The number of a trial whose failure was told in full, and was the same."""
        like = next((told["number"] for told in self._told_failures if shared_failure([told, trial], 2)), None)
        if like is None and trial["state"] == "failed":
            self._told_failures.append(trial)
        return like

    def _new_trial(self) -> Trial:
        self.trials.append(self._study.ask(1 + max((trial.number for trial in self.trials), default=-1)))
        return self.trials[-1]

    def _close(self, trial: Trial, state: State) -> None:
        trial.state = state
        self._failed += state == "failed"
        self._study.tell(trial)
        self._false_start = false_start_of(self.trials, self._spec)
        leave_record(self._folder_of(trial), trial_json(trial))
        write_trial(self._journal, self._digest, trial)

    def _folder_of(self, trial: Trial) -> str:
        return os.path.join(self._folder, TRIALS, f"{trial.number:04}")

    def _values(self, trial: Trial) -> dict[str, Value]:
        own = {"spec_dir": self._spec.folder, "trial_dir": self._folder_of(trial)}
        return self._spec.space.constants | trial.params | trial.derived | own | {"trial": trial.number}

    def _task(self, trial: Trial) -> Task:
        spec, folder = self._spec, self._folder_of(trial)
        command = fill_command(spec.command, self._values(trial))
        cwd = spec.working_folder or folder
        return Task(_id(trial), command, cwd, os.path.join(folder, LOG), self._digest, spec.needs, spec.time_limit)

    def _objective(self, trial: Trial) -> Objective:
        name = fill_template(self._spec.metric.file, self._values(trial)) or LOG
        folder = self._folder_of(trial)
        output = os.path.join(folder, LOG) if self._spec.prune else ""
        return Objective(self._spec.metric, os.path.join(folder, name), self._loss_pattern, output)


def _id(trial: Trial) -> str:
    return f"trial-{trial.number}"


def setup_schedule(spec: Spec, folder: str, site: Site) -> Schedule:
    """The set-up command, as a manifest of one task: it runs once, and again only if it failed or has changed."""
    command = fill_command(spec.setup, spec.space.constants | {"spec_dir": spec.folder})
    task = Task("setup", command, spec.folder, os.path.join(folder, LOGS, "setup.log"), digest_of(command), NO_GPU)
    entries = [Entry(task, 0, (), ())] if spec.setup.strip() else []
    return Schedule(entries, site.journal.latest(), lambda _needs: "", lambda _entry: "", retries=0)
