"""Answers one call from a coding agent. It runs before every command, so it loads little until it meets a GPU job."""

from collections.abc import Sequence

from gputop_lock.base.folders import Folders
from gputop_lock.config import load_settings
from gputop_lock.errors import GpulockError
from gputop_lock.guard.agents.calls import Answer, Call, notice
from gputop_lock.guard.classify import classify
from gputop_lock.guard.project import Project
from gputop_lock.records.switch import is_enabled


def answer(call: Call, gpulock: Sequence[str]) -> Answer | None:
    """None lets the call pass in silence. `gpulock` is the command that starts this program."""
    line = call.command
    if line is None and not call.starts_session:
        return None
    folders = Folders.locate()
    if not is_enabled(folders):
        return None
    try:
        settings = load_settings()
    except GpulockError as error:
        return notice(str(error)) if line is None or classify(line).gpu else None
    if line is None:
        from gputop_lock.guard.turn import brief

        return brief(settings, folders)
    with Project(call.folder, folders) as project:
        guard = settings.guard
        classified = classify(line, guard.extra_patterns, guard.skip_patterns, folders.state.path, project)
        if classified.gpu:
            from gputop_lock.guard.turn import take_turn

            return take_turn(call, line, classified, gpulock, settings, folders, project)
        if project.hung_on:
            return notice(f"{project.hung_on} could not be read in time")
    return None if classified.complete else notice(f"the line is {classified.why}")
