"""The process that waits for one stored job and runs it: an ordinary `run`, whose output goes to the job's log.

Until the job starts, this process can be killed or dismissed at no cost, because the job stays stored.
"""

import faulthandler
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress

from gputop_lock.base import procfs
from gputop_lock.base.failures import log_failure, surviving
from gputop_lock.base.files import closing, describe
from gputop_lock.base.folders import FolderError, Folders
from gputop_lock.base.text import clean
from gputop_lock.config import load_settings
from gputop_lock.console import Console
from gputop_lock.errors import EXIT_FAILED, GpulockError, UsageError, shell_status
from gputop_lock.jobs import logs, process_tree
from gputop_lock.jobs.lease import resolved
from gputop_lock.jobs.lifecycle import Lifecycle
from gputop_lock.jobs.notices import say
from gputop_lock.jobs.run.front import Caller, Interrupted, enter_folder, launch
from gputop_lock.jobs.spec import JobSpec, Limits
from gputop_lock.jobs.stopping import Stopping
from gputop_lock.locks import amendments
from gputop_lock.locks.queue import CancelledError
from gputop_lock.monitor.monitor import Monitor
from gputop_lock.records import ledger
from gputop_lock.stored import link, provenance
from gputop_lock.stored.endings import LOST, record_unstarted
from gputop_lock.stored.entry import Entry, Outcome, outcome_of
from gputop_lock.stored.recipe import Recipe, decode_recipe
from gputop_lock.stored.roots_orders import is_cancelled_by_root
from gputop_lock.stored.store import Store


class _TroubleError(GpulockError):
    """Something beside the job keeps it from queueing, and would fail every other job in the same way."""


class _Front(Caller):
    has_log = True

    def __init__(self, store: Store, entry: Entry, answers: int, by_submitter: bool) -> None:
        self._store, self._entry, self._id, self._answers = store, entry, entry.job.id, [answers]
        self._by_submitter, self._stage = by_submitter, entry.stage
        self._dismissals = entry.dismissals
        self._recipe: Recipe
        self._life: Lifecycle | None = None

    def run(self, ready_since: float) -> None:
        try:
            launch(self._prepared(ready_since), self)
        except (_TroubleError, FolderError) as error:
            if self._by_submitter and self._answers:
                self._fail(error)
            self._answer(status=error.exit_status, message=str(error), trouble=True)
        except GpulockError as error:
            self._fail(error)
        except BaseException as error:
            import traceback

            log_failure("running a detached job", error)
            say(f"failed unexpectedly:\n{traceback.format_exc()}")
            message = f"failed unexpectedly: {error!r}; `gpulock logs {self._id}` shows where"
            self._answer(status=EXIT_FAILED, message=message)
            self._fail(GpulockError(message))

    def _prepared(self, ready_since: float) -> Lifecycle:
        entry, self._recipe = self._entry, decode_recipe(self._store.recipe(self._id))
        spec = self._spec(ready_since)
        amendments.forget(self._store.folders, self._id)  # the store has all that it says
        if not self._by_submitter and (lacking := self._recipe.context.enter()):
            say(f"warning: it can't be given the {', '.join(lacking)} that it was submitted with")
        try:
            enter_folder(spec.folder)
            self._open_inputs()
            monitor = Monitor(load_settings(), self._store.folders)
        except (UsageError, OSError) as error:
            raise _TroubleError(describe(error) if isinstance(error, OSError) else str(error)) from None
        life = self._life = Lifecycle(spec, monitor, Console(), self._id, entry.attempts + 1)
        life.failures, life.is_stored = entry.failures, self._stage == "waiting"
        life.waited_before = 0.0 if self._by_submitter else max(0.0, time.time() - ready_since)
        life.was_stopped_directly = lambda: logs.was_cancelled(self._id)
        if spec.stopping != Stopping():
            logs.note_stopping(self._id, spec.stopping.signal, life.grace)
        if spec.needs_gpus and not self._by_submitter:
            self._require_the_same_machine(life)
        return life

    def _spec(self, ready_since: float) -> JobSpec:
        entry, spec = self._entry, self._recipe.spec
        wait = None if entry.attempts else entry.wait
        if wait and not self._by_submitter:
            wait = max(0.0, ready_since + wait - time.time())
        spec = spec._replace(limits=Limits(wait, entry.job.time_limit), priority=entry.job.priority)
        # One that starts where it was submitted does so with the variables of the job around it.
        return spec._replace(separate=True) if self._stage == "waiting" else spec.here()._replace(inside=spec.inside)

    def _open_inputs(self) -> None:
        for number, content in self._recipe.inputs.items():
            with tempfile.TemporaryFile(dir=self._store.path) as file:
                file.write(content)
                file.seek(0)
                kept = os.dup(file.fileno())
            if number in self._answers:
                self._answers = [os.dup(number)]
            if kept != number:
                os.dup2(kept, number)
                os.close(kept)
            os.set_inheritable(number, True)

    def _require_the_same_machine(self, life: Lifecycle) -> None:
        """Keeps the job stored while it can't be met: the driver is not up, a card is lost or the policy is new."""
        reading = life.read_gpus()
        if self._entry.job.gpus and not reading.gpus:
            raise _TroubleError(reading.driver.message or "the driver lists no GPU")
        try:
            resolved(life.spec, life.ticket.job, life.monitor, reading.gpus)
        except UsageError as error:
            raise _TroubleError(str(error)) from None

    def _answer(self, **answer: object) -> bool:
        """Answers whoever started this process. False if they have had their answer."""
        if not self._answers:
            return False
        with suppress(OSError), closing(self._answers.pop()) as fd:
            os.write(fd, json.dumps(answer).encode())
        return True

    def accepted(self, warnings: list[str]) -> None:
        self._answer(status=0, warnings=warnings)

    def waits(self, life: Lifecycle) -> None:
        if self._stage == "waiting":
            self._heed(life, "waiting")

    def _heed(self, life: Lifecycle, stage: str) -> Entry:
        """Follows its owner's changes, and leaves the queue unless the job is still to run now."""
        entry = self._store.read(self._id)
        if entry is None or entry.stage != stage or entry.conditions.held:
            raise Interrupted(signal.SIGTERM)
        if is_cancelled_by_root(self._store.folders, self._id):
            raise CancelledError("cancelled")
        if entry.dismissals != self._dismissals and not self._answers:  # a submitter would take silence for a refusal
            raise Interrupted(signal.SIGTERM)
        if (entry.job.time_limit, entry.job.priority) != (self._entry.job.time_limit, self._entry.job.priority):
            with suppress(OSError):
                amendments.amend(self._store.folders, entry.job)
        self._entry = entry
        return entry

    def starts(self, life: Lifecycle) -> None:
        if self._stage == "waiting":
            self._heed(life, "waiting")  # first, or the dispatcher could take it for started and let a later job pass
            if not self._store.move(self._id, "waiting", "started"):
                raise Interrupted(signal.SIGTERM)
            try:
                self._heed(life, "started")  # a hold or a dismissal may have come just before that step
            except BaseException:
                self._store.move(self._id, "started", "waiting")
                raise
        self._stage, life.is_stored = "started", False
        with surviving("noting a job's start"), suppress(OSError):
            changed = [path.removeprefix(f"{life.spec.folder}/") for path in provenance.changed(self._recipe.scripts)]
            for path in changed:
                say(f"warning: {clean(path, 200)} has changed since the job was submitted, and runs as it is now")
            gpus = [gpu.label for gpu in life.lease.gpus]
            self._store.note(self._id, attempts=life.attempt, started_at=time.time(), gpus=gpus, changed=changed)
        link.ring(self._store, [self._id], start=False, patient=False)

    def queues_again(self, life: Lifecycle) -> None:
        self._life = life
        with suppress(OSError):
            self._store.note(self._id, failures=life.failures, queued_at=time.time())
        if life.spec.separate and self._store.move(self._id, "started", "waiting"):
            self._stage, life.is_stored = "waiting", True
            _keep_the_queue_going(self._store, self._id)
            if life.spec.needs_gpus:
                self._require_the_same_machine(life)

    def ended(self, life: Lifecycle, status: int) -> None:
        if self._stage == "waiting":  # by a signal, which ends only this process
            return
        outcome = outcome_of(life.ending) if life.ending else Outcome("failed" if status else "done", time.time())
        outcome = outcome._replace(exit_status=shell_status(status))
        if outcome.state == "failed" and not life.stop and _is_shutting_down():
            outcome = Outcome("lost", outcome.at, None, LOST)
        self._end(outcome)

    def _end(self, outcome: Outcome) -> None:
        with surviving("recording a stored job's end"):
            self._store.end(self._id, "started", outcome)
            logs.save_status(self._id, EXIT_FAILED if outcome.exit_status is None else outcome.exit_status)
            _keep_the_queue_going(self._store, self._id)

    def _fail(self, error: GpulockError) -> None:
        recorded = self._life and self._life.ending
        event = recorded or ledger.event_for(self._entry.job, "failed", clean(str(error)))
        event = event._replace(exit_status=error.exit_status)
        if self._by_submitter and self._answers:  # it is refused, and its id is never printed
            if recorded and self._stage == "waiting":
                ledger.record(self._store.folders, event)
            self._store.remove(self._id)
            self._answer(status=error.exit_status, message=str(error), refused=True)
        elif self._stage == "started":
            say(str(error))
            self._end(outcome_of(event))
        elif record_unstarted(self._store, event):
            say(str(error))
            _keep_the_queue_going(self._store, self._id)
        self._answer(status=error.exit_status, message=str(error))


def _is_shutting_down() -> bool:
    """By systemd's word. Its TERM is what ends a job at an orderly reboot."""
    with suppress(OSError, subprocess.SubprocessError):
        asked = subprocess.run(["systemctl", "is-system-running"], capture_output=True, timeout=2)
        return asked.stdout.strip() == b"stopping"
    return False


def _keep_the_queue_going(store: Store, job_id: str) -> None:
    """Replaces a dispatcher that was killed, unless the machine may be shutting down."""
    last = link.last_dispatcher(store)
    start = last is None or (last.boot == procfs.boot_id() and not last.was_told_to_go)
    link.ring(store, [job_id], start=start, patient=False)


def main(job_id: str, answers: str, ready_since: str) -> None:
    """`ready_since` is 0 where the submitter has started this process, and waits to hear if the job is refused."""
    store = Store(Folders.locate())
    os.set_inheritable(int(answers), False)
    faulthandler.enable(2)  # as for a crash in the driver's library
    entry, by_submitter = store.read(job_id), not float(ready_since)
    if entry and (entry.stage == "waiting" or (by_submitter and entry.stage == "started")):
        process_tree.rename_process(procfs.STORED_JOB_NAME if entry.stage == "waiting" else "gpulock")
        logs.note_front(job_id)
        _Front(store, entry, int(answers), by_submitter).run(float(ready_since))
    sys.stderr.flush()
    os._exit(0)  # a driver could hang the exit handlers
