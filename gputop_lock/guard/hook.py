"""Answers one call from a coding agent. It runs before every command, so it loads little until it meets a GPU job."""

from collections.abc import Sequence

from gputop_lock.base.folders import Folders
from gputop_lock.config import load_settings
from gputop_lock.errors import GpulockError
from gputop_lock.guard import protocol
from gputop_lock.guard.verdict import classify
from gputop_lock.records.switch import is_enabled


def answer(call: protocol.Call, gpulock: Sequence[str]) -> protocol.Reply | None:
    """None lets the call pass in silence. `gpulock` is the command that starts this program."""
    if call.command is None and call.event != protocol.SESSION_START:
        return None
    folders = Folders.locate()
    if not is_enabled(folders):
        return None
    try:
        settings = load_settings()
    except GpulockError as error:
        return protocol.notice(str(error), call.event) if call.command is None or classify(call.command).gpu else None
    if call.command is None:
        from gputop_lock.guard.turn import brief

        return brief(settings, folders)
    verdict = classify(call.command, settings.guard.extra_patterns, settings.guard.skip_patterns, folders.state.path)
    if verdict.gpu:
        from gputop_lock.guard.turn import take_turn

        return take_turn(call, call.command, verdict, gpulock, settings, folders)
    return None if verdict.complete else protocol.notice(f"the line is {verdict.why}")
