"""Lets how a command fared under the lock overrule what its words and files suggest."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from gputop_lock.guard import tables
from gputop_lock.guard.classify.decision import Context, Decision
from gputop_lock.guard.classify.hints import hides_every_gpu, read_hints, read_options
from gputop_lock.guard.tables import VISIBLE

if TYPE_CHECKING:
    from gputop_lock.guard.project.lessons import Lesson

USED_A_GPU = "it used a GPU when it last ran here"
USED_NONE = "it used no GPU when it last ran here"


def with_lesson(decision: Decision, argv: Sequence[str], context: Context) -> Decision:
    project, folder = context.project, context.folder
    if not project or not folder:
        return decision
    lesson = project.lessons.about_words(argv, lambda: project.real_path(folder))
    return _weighed(decision, lesson, argv, context, project.changed_at) if lesson else decision


def _weighed(decision: Decision, lesson: Lesson, argv: Sequence[str], context: Context, changed_at: float) -> Decision:
    """The ledger holds no environment, so what the line's variables say of devices stands."""
    visible = context.environment.get(VISIBLE)
    devices = [context.environment[key].lower() for key in tables.CPU_VARIABLES if key in context.environment]
    hints = decision.hints
    if not lesson.peak_mib:
        works_out_of_sight = hints and (hints.detached or hints.blind or (decision.file and hints.devices))
        if visible is not None or devices or works_out_of_sight or changed_at > lesson.started_at:
            return decision
        return Decision(USED_NONE, settled=True)
    if hides_every_gpu(visible if visible is not None else "0") or "cpu" in devices:
        return decision
    if not hints:
        decision = Decision(USED_A_GPU)
        hints = read_hints(read_options(argv[1:]))._replace(visible=visible)
    if lesson.gpu_count > 1 and not (hints.wanted or hints.ordinals or hints.ranks):
        hints = hints._replace(wanted=str(lesson.gpu_count))
    return decision._replace(hints=hints, peak_mib=lesson.peak_mib)
