"""Puts an agent's GPU command in line: wraps it, or refuses it where the shared files show that it can't start."""

import os
import re
from collections.abc import Sequence

from gputop_lock.base.folders import Folders
from gputop_lock.base.masking import mask_line
from gputop_lock.base.text import clean
from gputop_lock.config import Settings
from gputop_lock.errors import UsageError
from gputop_lock.guard import notes
from gputop_lock.guard.agents.calls import Answer, Call, notice
from gputop_lock.guard.asks import Ask
from gputop_lock.guard.classify import Classification
from gputop_lock.guard.classify.hints import hides_every_gpu
from gputop_lock.guard.project import Project
from gputop_lock.guard.rewrite import Setting, rewrite
from gputop_lock.guard.tables import VISIBLE
from gputop_lock.model import Event, Job, Snapshot
from gputop_lock.monitor.offline import offline_snapshot
from gputop_lock.records import ledger
from gputop_lock.records.terms import TermsReader
from gputop_lock.render.reasons import in_words
from gputop_lock.render.refusal import refusal
from gputop_lock.scheduling import admission
from gputop_lock.scheduling.forecast import Start, start_of
from gputop_lock.scheduling.machine import Terms, machine_of
from gputop_lock.scheduling.request import Request, parse_count, parse_devices, resolve


def brief(settings: Settings, folders: Folders) -> Answer:
    return Answer("briefing", notes.briefing(offline_snapshot(settings, folders), settings))


def take_turn(
    call: Call,
    line: str,
    verdict: Classification,
    gpulock: Sequence[str],
    settings: Settings,
    folders: Folders,
    project: Project,
) -> Answer | None:
    folders.prepare()  # if this fails, so would `gpulock run`
    snapshot = offline_snapshot(settings, folders)
    if any(job.id == os.environ.get("GPULOCK_JOB") for job in snapshot.running):
        return None  # the agent itself runs under the lock
    verdict = verdict._replace(need_mib=verdict.need_mib or _learned_need(verdict.peak_mib, snapshot, settings))
    session = _label(call.session)
    command = [*gpulock, "run", "--wait", f"{settings.guard.wait:.3f}".rstrip("0").rstrip(".")]
    command += [f"--session={session}"] * bool(session) + [f"--agent={_label(call.agent)}"]
    command += ["--mem", str(verdict.need_mib)] if verdict.need_mib else []
    whole_cards = sum(gpu.instance is None and not gpu.withheld for gpu in snapshot.gpus)
    wrapped = rewrite(line, verdict, Setting(command, os.environ.get(VISIBLE), whole_cards, project))
    if wrapped is None:
        return notice("it looks like a GPU job, but can't be wrapped: put it in a script, under `gpulock run`")
    if all(ask.visible is not None and hides_every_gpu(ask.visible) for ask in wrapped.asks) and _heeds(verdict):
        return None
    heeding = not any(job.decision.hints and job.decision.hints.blind for job in verdict.jobs)
    if heeding and all(_is_reserved(ask, snapshot, settings) for ask in wrapped.asks):
        return None
    for ask in dict.fromkeys(wrapped.asks):
        if settings.guard.wait or not ask.known:
            continue
        try:
            cause, start = _obstacle(ask, verdict.need_mib, snapshot, settings, TermsReader(folders).read())
            told = refusal(snapshot, cause, None, notes.ADVICE, start) if cause else ""
        except UsageError as error:
            cause, told = str(error), f"{error}. Waiting will not help: change the command."
        if cause:
            cmd = clean(mask_line(line), 200)
            event = Event(snapshot.at, "refused", cmd=cmd, session=session, cause=cause, need_mib=verdict.need_mib)
            ledger.record(folders, event)
            return Answer("refused", f"gpulock: {told}")
    return Answer("rewritten", notes.wrapped(verdict, wrapped.asks, snapshot, settings), wrapped.line)


def _learned_need(peak_mib: int | None, snapshot: Snapshot, settings: Settings) -> int | None:
    """The job's last peak, unless that is more than could ever be granted: a mere hint must not have it refused."""
    try:
        return _as_job(Ask("1"), peak_mib, snapshot, settings).need_mib if peak_mib else None
    except UsageError:
        return None


def _heeds(verdict: Classification) -> bool:
    """Whether an inherited CUDA_VISIBLE_DEVICES reaches all of the line's jobs."""
    hints = [job.decision.hints for job in verdict.jobs if job.decision.hints]
    return not any(each.blind or each.detached or not hides_every_gpu(each.visible or "") for each in hints)


def _label(text: str) -> str:
    return re.sub(r"[^\w.:@-]", "_", text[:100], flags=re.ASCII)


def _as_job(ask: Ask, need_mib: int | None, snapshot: Snapshot, settings: Settings) -> Job:
    devices = parse_devices(ask.devices) if ask.devices else ()
    request = Request(parse_count(ask.gpus) if ask.gpus else None, devices, need_mib)
    return resolve(request, snapshot.gpus, settings, ask.visible).of(Job("", snapshot.viewer_uid), settings)


def _is_reserved(ask: Ask, snapshot: Snapshot, settings: Settings) -> bool:
    """Whether it can only land on GPUs that its user has reserved outright. In the queue it would wait for those."""
    mine = [job for job in snapshot.running if job.kind == "reserve" and job.uid == snapshot.viewer_uid]
    reserved = {uuid for job in mine if not job.shared for uuid in job.gpus}
    if not (reserved and ask.known):
        return False
    try:
        unlimited = settings._replace(devices=(), min_free=0)
        return reserved.issuperset(_as_job(ask, None, snapshot, unlimited).gpus)
    except UsageError:
        return False


def _obstacle(
    ask: Ask, need_mib: int | None, snapshot: Snapshot, settings: Settings, terms: Terms
) -> tuple[str, Start | None]:
    """Why the job could not start now, and when it would. Readings are for `gpulock run` to weigh."""
    job = _as_job(ask, need_mib, snapshot, settings)
    terms.policy.require(job, snapshot.gpus)
    admitted = admission.decide(job, machine := machine_of(snapshot, settings.busy_memory, terms))
    if admitted.gpus is not None or admitted.preempts:
        return "", None
    return in_words(admitted.reason), start_of(job, machine)
