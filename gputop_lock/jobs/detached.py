"""Queues and runs a job in a background process, whose output goes to a log."""

import faulthandler
import json
import os
import signal
from collections.abc import Callable
from contextlib import suppress

from gputop_lock.base.failures import log_failure
from gputop_lock.base.fields import Fields
from gputop_lock.base.files import closing
from gputop_lock.errors import EXIT_FAILED, GpulockError
from gputop_lock.jobs import logs, process_tree
from gputop_lock.jobs.lifecycle import Lifecycle
from gputop_lock.jobs.notices import say
from gputop_lock.jobs.run.front import Caller, launch
from gputop_lock.jobs.stopping import Stopping
from gputop_lock.locks.tickets import new_id


class _Detached(Caller):
    """Waits only until the job has been accepted or refused."""

    has_log = True

    def __init__(self, job_id: str, answers: int) -> None:
        self._job_id, self._answers = job_id, [answers]

    def answer(self, **answer: object) -> bool:
        """False if it has had its answer."""
        if not self._answers:
            return False
        with suppress(OSError), closing(self._answers.pop()) as fd:
            os.write(fd, json.dumps(answer).encode())
        return True

    def accepted(self, warnings: list[str]) -> None:
        self.answer(status=0, warnings=warnings)

    def ended(self, status: int) -> None:
        logs.save_status(self._job_id, status)


def detach(life_of: Callable[[str], Lifecycle]) -> str:
    """Starts the job that `life_of` makes for an id, and returns that id once the job has been accepted."""
    job_id = new_id()
    log = logs.new_log(job_id)
    answers, answers_inlet = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            os.close(answers)
            _in_background(life_of, job_id, log, _Detached(job_id, answers_inlet))
        finally:
            os._exit(0)
    os.close(answers_inlet)
    os.close(log)
    with open(answers, "rb") as pipe:
        answer = Fields.parse(pipe.read())
    if answer.whole("status") == 0:
        for warning in answer.texts("warnings", 1000):  # while there is time to act on them
            say(f"warning: {warning}")
        return job_id
    if answer.flag("refused"):
        logs.forget(logs.log_path(job_id))
    error = GpulockError(answer.raw.get("message") or _death_of(pid, job_id))
    error.exit_status = answer.whole("status") or EXIT_FAILED
    raise error


def _death_of(pid: int, job_id: str) -> str:
    how = "died"
    with suppress(ChildProcessError):
        if (status := os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])) < 0:
            how = f"was killed by signal {-status} ({signal.strsignal(-status)})"
    return f"the background process {how}; `gpulock logs {job_id}` may say more"


def _in_background(life_of: Callable[[str], Lifecycle], job_id: str, log: int, caller: _Detached) -> None:
    try:
        os.setsid()
        process_tree.close_inherited([0, *process_tree.inherited_descriptors()])
        os.dup2(log, 1)
        os.dup2(log, 2)
        faulthandler.enable(log)  # as for a crash in the driver's library
        logs.note_front(job_id)
        life = life_of(job_id)
        if life.spec.stopping != Stopping():
            logs.note_stopping(job_id, life.spec.stopping.signal, life.grace)
        life.was_stopped_directly = lambda: logs.was_cancelled(job_id)
        launch(life, caller)
    except GpulockError as error:
        if not caller.answer(status=error.exit_status, message=str(error), refused=True):
            say(str(error))
            caller.ended(error.exit_status)
    except BaseException as error:
        import traceback

        log_failure("running a detached job", error)
        say(f"failed unexpectedly:\n{traceback.format_exc()}")
        caller.ended(EXIT_FAILED)
        caller.answer(
            status=EXIT_FAILED, message=f"failed unexpectedly: {error!r}; `gpulock logs {job_id}` shows where"
        )
