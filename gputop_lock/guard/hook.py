"""Answers one call from a coding agent. It runs before every command, so it loads little until it meets a GPU job."""

from collections.abc import Sequence

from gputop_lock.base.folders import Folders
from gputop_lock.config import load_settings
from gputop_lock.errors import GpulockError
from gputop_lock.guard.agents import claude_code
from gputop_lock.guard.classify import classify
from gputop_lock.records.switch import is_enabled


def answer(call: claude_code.Call, gpulock: Sequence[str]) -> claude_code.Reply | None:
    """None lets the call pass in silence. `gpulock` is the command that starts this program."""
    if call.command is None and call.event != claude_code.SESSION_START:
        return None
    folders = Folders.locate()
    if not is_enabled(folders):
        return None
    try:
        settings = load_settings()
    except GpulockError as error:
        return (
            claude_code.notice(str(error), call.event) if call.command is None or classify(call.command).gpu else None
        )
    if call.command is None:
        from gputop_lock.guard.turn import brief

        return brief(settings, folders)
    classified = classify(call.command, settings.guard.extra_patterns, settings.guard.skip_patterns, folders.state.path)
    if classified.gpu:
        from gputop_lock.guard.turn import take_turn

        return take_turn(call, call.command, classified, gpulock, settings, folders)
    return None if classified.complete else claude_code.notice(f"the line is {classified.why}")
