"""What `a` and `x` ask about a job, a batch or a process, and the `gpulock` command that an answer stands for."""

from typing import NamedTuple

from gputop_lock.base.text import cut
from gputop_lock.base.titles import plain_command
from gputop_lock.base.units import format_duration, format_span
from gputop_lock.locks.tickets import HIGHEST_PRIORITY
from gputop_lock.model import Event, GpuProcess, Job, Snapshot
from gputop_lock.monitor.details import Details, ProcessFacts
from gputop_lock.render.dashboard.batches import batch_in, is_runner, jobs_of_batch
from gputop_lock.render.dashboard.targets import ending_of, job_of, pid_of, process_key, uses_of
from gputop_lock.render.dashboard.view import Page, Question

SIGNALS = {"i": "INT", "t": "TERM", "K": "KILL"}  # a capital, as k moves the cursor
_NO_TARGET = "Put the cursor on a job or a process of yours."
_JOB_HAS_ENDED = "That job has already ended."
_BATCH_HAS_ENDED = "No job of that batch runs or waits."


class Command(NamedTuple):
    words: tuple[str, ...]  # after `gpulock`
    doing: str
    done: str


def about_ending(target: Page | None, snapshot: Snapshot, details: Details | None) -> Question | str:
    """The question before anything is ended, or why there is none."""
    match target:
        case Page("job"):
            return _cancel_job(target, snapshot)
        case Page("batch"):
            return _cancel_batch(target, snapshot)
        case Page("process"):
            return _signal_process(target, snapshot, details)
    return _NO_TARGET


def about_actions(target: Page | None, snapshot: Snapshot, details: Details | None) -> Question | str:
    """All that can be done with the target, or why nothing can."""
    if target and target.kind == "batch" and not jobs_of_batch(snapshot, target.key):
        target = Page("job", batch_in(target.key))
        if not ending_of(snapshot, target.key):
            return _BATCH_HAS_ENDED
    if target is None or target.kind != "job":
        return about_ending(target, snapshot, details)
    if (job := job_of(snapshot, target.key)) is None:
        return _run_again(target, snapshot)
    if refusal := _refusal(job, snapshot):
        return refusal
    lines, choices = [_described(job)], {}
    if job.legacy:
        lines.append("It was started by gpulock 0.1.0, which takes no new limit, priority or hold.")
    else:
        choices = (_for_a_waiter(job, snapshot) if job in snapshot.waiting else {}) | {"e": "extend or set its limit"}
    if job in snapshot.waiting and job.user in snapshot.more_waiting:
        lines.append("One that is held or put last may drop off this list; `gpulock jobs` has all.")
    return Question(target, f"Job {job.id}", tuple(lines), choices | {"x": "cancel it"})


def _for_a_waiter(job: Job, snapshot: Snapshot) -> dict[str, str]:
    delay = job.delay and job.delay.kind
    choices = {"g": "resume your paused jobs"} if delay == "paused" else {}
    choices |= {"u": "take it off hold"} if delay == "on_hold" else {"h": "hold it"}
    if _other_priorities(job, snapshot):
        choices |= {"f": "put it first of yours", "l": "put it last of yours"}
    return choices | {"p": "set its priority"}


def _other_priorities(job: Job, snapshot: Snapshot) -> list[int]:
    return [each.priority for each in snapshot.waiting if each.uid == job.uid and each.id != job.id]


def answered(question: Question, key: str, snapshot: Snapshot) -> Command | Question | str:
    """What one of its choices leads to, for a job or a batch. Their jobs may have moved on while it was open."""
    target, job_id = question.target, question.target.key
    match key:
        case "x":
            return about_ending(target, snapshot, None)
        case "y":
            ids = _ids_to_cancel(snapshot, target.key) if target.kind == "batch" else [job_id]
            return Command(("cancel", "--", *ids), "Cancelling", "Cancelled") if ids else _BATCH_HAS_ENDED
        case "r":
            return Command(("rerun", "--", job_id), "Queueing", "Queued again")
        case "g":
            return Command(("resume",), "Resuming", "Resumed")
        case "h" | "u":
            return _update(job_id, "--hold" if key == "h" else "--unhold")
        case "enter":
            return _update(job_id, f"{question.option}={question.typed}")
    if (job := job_of(snapshot, job_id)) is None:
        return _JOB_HAS_ENDED
    if key in ("e", "p"):
        return _ask_limit(target, job, snapshot) if key == "e" else _ask_priority(target, job)
    others = _other_priorities(job, snapshot)
    wanted = [job.priority, *(each + (1 if key == "f" else -1) for each in others)]
    priority = min(HIGHEST_PRIORITY, max(wanted)) if key == "f" else max(-HIGHEST_PRIORITY, min(wanted))
    return _update(job_id, f"--priority={priority}")


def _update(job_id: str, option: str) -> Command:
    return Command(("update", option, "--", job_id), "Changing", "Changed")


def _ask_limit(target: Page, job: Job, snapshot: Snapshot) -> Question:
    present = f"Its limit is {format_span(job.time_limit)}" if job.time_limit else "It has no limit"
    if job not in snapshot.waiting:
        present += f", and it has run for {format_duration(snapshot.at - job.since)}"
    hint = "Type a limit from its start, such as 12h" + ", or +1h for an hour more" * bool(job.time_limit)
    return Question(target, f"Limit of job {job.id}", (f"{present}.", f"{hint}."), {"enter": "set it"}, "--time")


def _ask_priority(target: Page, job: Job) -> Question:
    lines = f"Its priority is {job.priority}.", "The highest of your jobs goes first. It passes no colleague."
    return Question(target, f"Priority of job {job.id}", lines, {"enter": "set it"}, "--priority")


def _described(job: Job | Event) -> str:
    return cut(" · ".join(filter(None, (job.name, job.cmd))) or "It has no command.", 140)


def _refusal(job: Job, snapshot: Snapshot) -> str:
    if job.uid != snapshot.viewer_uid:
        return f"That job belongs to {job.user}; only they can change or cancel it."
    return "That job was not started by gpulock: end its process instead." * (job.kind in ("plugin", "flock"))


def _run_again(target: Page, snapshot: Snapshot) -> Question | str:
    if (event := ending_of(snapshot, target.key)) is None:
        return "That job is no longer listed here; `gpulock jobs` has it."
    if event.uid != snapshot.viewer_uid:
        return f"That job belonged to {event.user}; only they can run it again."
    lines = _described(event), "A detached job can be queued again, with the folder and environment that it had."
    return Question(target, f"Job {target.key} has ended", lines, {"r": "run it again"})


def _cancel_job(target: Page, snapshot: Snapshot) -> Question | str:
    if (job := job_of(snapshot, target.key)) is None:
        return _JOB_HAS_ENDED
    if refusal := _refusal(job, snapshot):
        return refusal
    effect = "It gets TERM, and KILL if it has not ended after a grace period."
    if job in snapshot.waiting:
        effect = "It leaves the queue, or is ended if it starts meanwhile."
    elif job.kind == "reserve":
        effect = "The reservation ends; processes under it keep running."
    if job.batch and not is_runner(job):
        effect = "This worker's task is stopped. The batch's other tasks finish, and no more start."
    return Question(target, f"Cancel job {job.id}?", (_described(job), effect), {"y": "cancel it"})


def _cancel_batch(target: Page, snapshot: Snapshot) -> Question | str:
    if not (jobs := jobs_of_batch(snapshot, target.key)):
        return _BATCH_HAS_ENDED
    lines = _described(jobs[0]), "Its running tasks are stopped, and no more start. The same command resumes it."
    return _refusal(jobs[0], snapshot) or Question(target, "Cancel the whole batch?", lines, {"y": "cancel it"})


def _ids_to_cancel(snapshot: Snapshot, batch: str) -> list[str]:
    """The batch's runner, which stops its own workers, or else all of its jobs."""
    jobs = jobs_of_batch(snapshot, batch)
    return [job.id for job in jobs if is_runner(job)] or [job.id for job in jobs]


def _signal_process(target: Page, snapshot: Snapshot, details: Details | None) -> Question | str:
    known: list[GpuProcess | ProcessFacts] = [use for _, use in uses_of(snapshot).get(target.key, ())]
    known += [each for each in (details.processes if details else ()) if process_key(each) == target.key]
    if pid_of(target.key) is None:
        return "That pid may belong to another container, so it can't be signalled from here."
    if not known:
        return "That process has already ended."
    if known[0].uid != snapshot.viewer_uid:
        return f"That process belongs to {known[0].user}; only they can signal it."
    lines = cut(plain_command(known[0].cmd or "?"), 140), "INT is Ctrl-C, TERM asks it to end, KILL ends it at once."
    return Question(target, f"Signal process {known[0].pid}?", lines, SIGNALS)
