"""`batch --detach` and `sweep --detach`: the same command, stored as a job that needs no GPU of its own."""

import sys
from itertools import takewhile

from gputop_lock.base.folders import Folders
from gputop_lock.base.masking import mask_argv
from gputop_lock.config import Settings
from gputop_lock.jobs.commands.command import Command
from gputop_lock.jobs.spec import JobSpec, Labels
from gputop_lock.jobs.stopping import Stopping
from gputop_lock.monitor.monitor import Monitor
from gputop_lock.scheduling.request import Request
from gputop_lock.stored.entry import Conditions
from gputop_lock.stored.submission import submit

_MAIN = "import sys; del sys.path[0]; from gputop_lock.cli.main import main; main()"
_RECORDING_SECONDS = 30.0  # beyond its tasks' grace, for the runner to write its journal and report


def detach_this_command(name: str, settings: Settings, stopping: Stopping, stdin: bytes = b"") -> int:
    own = list(takewhile(lambda word: word != "--", sys.argv[1:]))
    words = [word for word in own if word != "--detach"] + sys.argv[1 + len(own) :]
    command = Command((sys.executable, "-c", _MAIN, *words), mask_argv(["gpulock", *words]), watch=False)
    grace = stopping.grace_under(settings.kill_grace) + _RECORDING_SECONDS
    spec = JobSpec(command, Request(0, keep_visible=True), labels=Labels(name), stopping=Stopping(grace=grace))
    print(submit(spec.here(), Conditions(), {0: stdin} if stdin else {}, Monitor(settings, Folders.locate())))
    return 0
