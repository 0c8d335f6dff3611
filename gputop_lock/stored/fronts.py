"""Starts a stored job's front, and hears its answer."""

import os
import signal
from collections.abc import Mapping

from gputop_lock.base.fields import Fields
from gputop_lock.stored.spawning import spawn_module


class StartedFront:
    def __init__(self, job_id: str, log: int, environment: Mapping[str, str], ready_since: float = 0.0) -> None:
        """`log` is locked, and from here on tells that the job has a front. Raises OSError."""
        self.job_id = job_id
        self._answers, inlet = os.pipe()
        try:
            arguments = job_id, inlet, ready_since
            self.process = spawn_module("front", arguments, environment, pass_fds=[inlet], stdout=log, stderr=log)
        except BaseException:
            os.close(self._answers)
            raise
        finally:
            os.close(inlet)

    def fileno(self) -> int:
        return self._answers

    def answer(self) -> Fields:
        """Blocks until the job waits, runs or is refused. Empty if the front has left without a word."""
        with open(self._answers, "rb") as pipe:
            return Fields.parse(pipe.read())

    def death(self) -> str:
        """How it came to give no answer."""
        status = self.process.wait()
        how = f"was killed by signal {-status} ({signal.strsignal(-status)})" if status < 0 else "died"
        return f"the background process {how}; `gpulock logs {self.job_id}` may say more"
