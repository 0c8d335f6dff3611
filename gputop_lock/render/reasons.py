"""Why a job waits, in words."""

import time
from functools import lru_cache

from gputop_lock.base.text import index_ranges, plural
from gputop_lock.base.units import format_size, format_span
from gputop_lock.model import Job, Obstacle, Reason, Snapshot

_WORDS = {
    "kept": "{gpus} kept for #{place}",
    "too_long": "the kept GPUs are lent for only {span}",
    "preempting": "preemptible jobs of {who} are making way for it",
    "drained": "drained ({detail})",
    "for_short": "kept for jobs with a --time of {span} or less",
    "user_limit": "the policy allows a user {gpus} at a time",
    "max_gpus": "the policy now allows a user only {gpus}",
    "max_time": "the policy now allows a --time of only {span}",
    "booked": "booked by {who} until {clock}",
    "booked_soon": "booked by {who} from {clock}: it needs a --time that ends by then, or --preemptible",
    "blocked": "blocked by something outside the lock",
    "held": "held by {who}",
    "shared": "shared by {who}",
    "reserved": "reserved by {who}",
    "unknown_size": "shared by {who}, and its size is unknown",
    "outside": "in use outside the lock by {who} (pid {pid})",
    "unlisted": "in use outside the lock by a process that the driver does not list",
    "settling": "is still freeing the last job's memory",
    "withheld": "{detail}",
    "cap": "has {have} left under the {number}% cap, needs {need}",
    "memory": "has {have} free, needs {need}",
    "nested": "needs {need}, which other jobs inside {detail} have declared",
    "writer": "behind a plain flock of the whole machine (pid {pid})",
    "folder": "the state folder can't be written: {detail}",
    "all_lost": "the GPUs are lost",
    "invisible": "its GPUs are not visible from here",
    "wiped": "the state folder was wiped: running jobs get a moment to claim their GPUs again",
    "stopped": "stopped: passed over until it resumes",
    "plugin": "waits through the gpu-lock plugin",
    "on_hold": "on hold until `gpulock update --unhold`",
    "not_before": "not before {moment}",
    "after": "starts once {detail} has succeeded",
    "after_any": "starts once {detail} has ended",
    "no_gpu": "needs no GPU, and waits for its user's other such jobs",
    "trouble": "can't join the queue, and tries again: {detail}",
    "paused": "paused until its user runs `gpulock resume`",
}
STOPPED = _WORDS["stopped"]


def obstacle_words(obstacle: Obstacle, login: str = "") -> str:
    """Without the GPUs' names, which it follows: "GPU 0 held by ml2". The user `login` is called "you"."""
    users = ["you" if user == login else user for user in obstacle.users]
    who = ", ".join(users[:3]) + "…" * (len(users) > 3)
    match obstacle.kind:
        case "behind" | "share":
            whose = f"a job of {'yours' if obstacle.users == (login,) else who}"
            place = f"#{obstacle.place}" + f", {whose}" * bool(who)
            words = f"behind {place}" if obstacle.place else f"behind {whose} ({obstacle.detail})"
            return (
                words + (", who has" if who else ", whose user has") + " had less GPU time lately"
                if obstacle.kind == "share"
                else words
            )
        case "flock":
            return "locked with plain flock" + f" by {who}" * (who != "?")
        case "one_process":
            return f"{f'held by {who}' if who else 'in use'}, and its compute mode admits one process"
        case "short":
            return f"needs {plural(obstacle.number, 'more GPU')}"
    sizes = {"have": format_size(obstacle.have_mib), "need": format_size(obstacle.need_mib)}
    sizes |= {
        "span": format_span(obstacle.seconds),
        "clock": time.strftime("%a %H:%M", time.localtime(obstacle.seconds)),
        "moment": time.strftime("%a %Y-%m-%d %H:%M", time.localtime(obstacle.seconds)),
    }
    values = obstacle._asdict() | sizes | {"gpus": plural(obstacle.number, "GPU"), "who": who or "an unknown user"}
    return _WORDS[obstacle.kind].format_map(values)


@lru_cache(maxsize=1024)
def in_words(reason: Reason, login: str = "") -> str:
    if not reason:
        return "starting"
    first, rest = reason[0], reason[1:]
    if rest and first.kind in ("behind", "share", "short"):  # what follows explains it
        form = "{}: {}" if first.kind == "short" else "{} ({})"
        return form.format(obstacle_words(first, login), in_words(rest, login))
    return "; ".join(_subject(each) + obstacle_words(each, login) for each in reason)


def _subject(obstacle: Obstacle) -> str:
    if obstacle.gpus:
        return f"GPU {index_ranges(obstacle.gpus)} "
    return "the machine is " if obstacle.kind in ("held", "shared", "reserved", "flock") else ""


def reason_of(waiter: Job, login: str = "") -> str:
    """A host that runs 0.1.0 sends only the words."""
    return in_words(waiter.obstacles, login) if waiter.obstacles or not waiter.reason else waiter.reason


def with_reasons(snapshot: Snapshot) -> Snapshot:
    """Fills in each waiter's `reason`, for other programs."""
    return snapshot._replace(waiting=tuple(job._replace(reason=reason_of(job)) for job in snapshot.waiting))
