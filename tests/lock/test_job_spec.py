"""A job's specification as a value."""

import json
import os
import sys

from gputop_lock.jobs.commands.command import Command
from gputop_lock.jobs.spec import JobSpec, Labels, Limits, decode_spec, encode_spec
from gputop_lock.scheduling.request import Request

RUN_STORED = """
import sys
from gputop_lock.base.folders import Folders
from gputop_lock.config import Settings
from gputop_lock.console import Console
from gputop_lock.jobs.lifecycle import Lifecycle
from gputop_lock.jobs.run.front import launch
from gputop_lock.jobs.spec import decode_spec
from gputop_lock.monitor.monitor import Monitor
sys.exit(launch(Lifecycle(decode_spec(input()), Monitor(Settings(), Folders.locate()), Console())))
"""
NO_TEXT = os.fsdecode(b"\xff")
SPEC = JobSpec(
    Command.of_argv(["sh", "-c", 'echo "$PWD $(umask) $CUDA_VISIBLE_DEVICES ${#ODD}"'], stop_on=["nan"]),
    Request(gpus=1, mem_mib=2048, share=True),
    Limits(wait=30, time=60),
    Labels("stored"),
    folder="/usr",
    environment=(("PATH", os.defpath), ("ODD", NO_TEXT), ("CUDA_VISIBLE_DEVICES", "2,3")),
    umask=0o027,
)


def test_it_is_frozen_and_comes_back_whole():
    assert {decode_spec(encode_spec(SPEC))} == {SPEC}


def test_keys_of_a_later_release_are_passed_over():
    stored = json.loads(encode_spec(SPEC))
    stored["colour"], stored["limits"]["energy"] = 3, 2
    assert decode_spec(json.dumps(stored)) == SPEC


def test_another_process_runs_it_as_it_was_given(machine):
    done = machine.call(sys.executable, "-c", RUN_STORED, input=encode_spec(SPEC) + "\n")
    assert (done.returncode, done.stdout) == (0, "/usr 0027 2 1\n")
    assert [(event.name, event.need_mib) for event in machine.events()] == [("stored", 2048)]
