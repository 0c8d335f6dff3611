"""The format of tickets. The camel-case keys and the size limit are the plugin's."""

import os
import re
from typing import Any, NamedTuple, cast

from gputop_lock.base.fields import Fields, compact
from gputop_lock.base.masking import mask_line
from gputop_lock.base.procfs import pid_namespace, start_of, user_name
from gputop_lock.base.text import clean
from gputop_lock.model import Job, JobKind
from gputop_lock.scheduling.turns import Turn

FORMAT = 1
SCHEDULER = 2  # a ticket without it is 0.1.0's, whose owner goes by the order of the names
MAX_TICKET_BYTES = 2000
MAX_READ_BYTES = 1 << 16
COMMAND_LENGTH = 200
HIGHEST_PRIORITY = 1_000_000

_ID_LETTERS, _ID_DIGITS = "abcdefghjkmnpqrstuvwxyz", "23456789"  # no look-alikes
_WAITING_NAME = re.compile(r"([0-9]{19})-r([0-9]{1,15})-([a-z0-9]{1,16})\.json")
OUR_ID = re.compile(r"[a-z0-9]{1,16}")
NEW_ID_SHAPE = "[a-z][0-9][a-z0-9]{4}"


class Pid(NamedTuple):
    pid: int
    started: int | None


class Ticket(NamedTuple):
    """A waiter's place in the queue, or a holder's claim."""

    job: Job
    file: str = ""
    turn: Turn | None = None  # only in our own waiting tickets
    round_users: tuple[int, ...] = ()
    arrival_ns: int = 0  # in a claim: its waiting ticket's
    namespace: int | None = None  # in which its pids count
    roots: tuple[Pid, ...] = ()  # the job is these processes and their descendants
    supervisors: tuple[Pid, ...] = ()  # those of them that watch the job and are no part of its work
    earlier_pids: tuple[int, ...] = ()  # processes that were on its GPUs before the grant
    stop_signal: int | None = None  # None for TERM
    grace: float | None = None  # seconds from that signal to KILL
    deferring: bool = False  # see owned_ticket.is_deferring


def pid_of(pid: int) -> Pid:
    return Pid(pid, start_of(pid) or 0)


def new_id() -> str:
    """Makes a job's id: a letter and a digit first, so that it reads as neither a number nor a word."""
    first, second, *rest = os.urandom(6)
    both = _ID_LETTERS + _ID_DIGITS
    tail = "".join(both[byte % len(both)] for byte in rest)
    return _ID_LETTERS[first % len(_ID_LETTERS)] + _ID_DIGITS[second % len(_ID_DIGITS)] + tail


def waiting_name(turn: Turn, job_id: str) -> str:
    return f"{turn.arrival_ns:019}-r{turn.round}-{job_id}.json"


def parse_waiting_name(name: str) -> tuple[Turn, str] | None:
    found = _WAITING_NAME.fullmatch(name)
    return (Turn(int(found[2]), int(found[1])), found[3]) if found else None


def encode_ticket(ticket: Ticket) -> bytes:
    job = ticket.job
    texts = {"session": job.session, "agent": job.agent, "cmd": job.cmd, "cwd": job.cwd, "why": job.why}
    texts["name"] = job.name
    rest = {
        "needMiB": job.need_mib,
        "pid": job.pid,
        "since": int(job.since),
        "gpulock": FORMAT,
        "id": job.id,
        "kind": job.kind,
        "gpus": job.gpus,
        "count": job.count,
        "shared": job.shared,
        "undeclared": not job.declared,
        "cap": job.cap_percent,
        "time": job.time_limit,
        "backfill": job.backfill,
        "ignoreBusy": job.ignore_busy,
        "uptime": job.uptime,
        "roundUsers": ticket.round_users,
        "arrivalNs": ticket.arrival_ns,
        "namespace": ticket.namespace,
        "roots": ticket.roots,
        "supervisors": ticket.supervisors,
        "earlierPids": ticket.earlier_pids,
        "scheduler": SCHEDULER,
    }
    optional: dict[str, Any] = {
        "signal": ticket.stop_signal,
        "grace": ticket.grace,
        "batch": job.batch,
        "preemptible": job.preemptible,
        "noGpu": not job.count,
        "portion": job.portion < 1 and job.portion,
    }
    optional |= {"strict": job.strict, "passes": job.passes[:4], "waited": job.waited and round(job.waited, 1)}
    optional |= {"lentFor": job.lent_for and round(job.lent_for, 1), "digest": job.digest, "priority": job.priority}
    rest |= {key: value for key, value in optional.items() if value}
    for length in (COMMAND_LENGTH, 120, 60, 30):  # a pool of dozens of MIG instances can exceed the limit all the same
        line = compact({key: clean(text, length) for key, text in texts.items()} | rest) + b"\n"
        if len(line) < MAX_TICKET_BYTES:
            break
    return line


def is_ours(fields: Fields) -> bool:
    return "gpulock" in fields.raw


def decode_ticket(fields: Fields, file: str, uid: int) -> Ticket | None:
    """Reads a ticket of ours. The owner comes from the file, never from its content."""
    in_name = parse_waiting_name(file)
    job_id = in_name[1] if in_name else file.removesuffix(".json")
    if not OUR_ID.fullmatch(job_id):
        return None
    kind = fields.text("kind")
    job = Job(
        job_id,
        **_described(fields, uid),
        kind=cast(JobKind, kind if kind in ("reserve", "python") else "run"),
        gpus=tuple(dict.fromkeys(fields.texts("gpus"))),
        count=fields.whole("count") or int(not fields.flag("noGpu")),
        declared=not fields.flag("undeclared"),
        shared=fields.flag("shared"),
        cap_percent=min(100, fields.whole("cap") or 100),
        time_limit=fields.number("time"),
        backfill=fields.number("backfill") or 0.0,
        ignore_busy=fields.flag("ignoreBusy"),
        uptime=fields.number("uptime") or 0.0,
        contained=fields.whole("namespace") not in (None, pid_namespace()),
        batch=fields.text("batch", 20),
        digest=fields.text("digest", 8),
        preemptible=fields.flag("preemptible"),
        portion=min(1.0, fields.number("portion") or 1.0),
        legacy="scheduler" not in fields.raw,
        strict=fields.flag("strict"),
        passes=fields.texts("passes", 20),
        lent_for=fields.number("lentFor"),
        waited=fields.number("waited"),
        turn=in_name[0] if in_name else (0, 0),
        priority=known_priority(fields.raw.get("priority")),
    )
    return Ticket(
        job,
        file,
        in_name[0] if in_name else None,
        fields.wholes("roundUsers"),
        arrival if type(arrival := fields.raw.get("arrivalNs")) is int else 0,
        fields.whole("namespace"),
        tuple(filter(None, map(decode_pid, fields.items("roots", 8)))),
        tuple(filter(None, map(decode_pid, fields.items("supervisors", 8)))),
        fields.wholes("earlierPids"),
        stop_signal=fields.whole("signal"),
        grace=fields.number("grace"),
    )


def known_priority(value: object) -> int:
    return value if type(value) is int and abs(value) <= HIGHEST_PRIORITY else 0


def decode_plugin_job(fields: Fields, uid: int, shared: bool) -> Job:
    described = _described(fields, uid)
    described["cmd"] = mask_line(described["cmd"])
    return Job(f"pid{described['pid']}", **described, kind="plugin", shared=shared)


def _described(fields: Fields, uid: int) -> dict[str, Any]:
    texts = {key: fields.text(key, COMMAND_LENGTH) for key in ("session", "agent", "cmd", "cwd", "why", "name")}
    return texts | {
        "uid": uid,
        "user": user_name(uid),
        "pid": fields.whole("pid"),
        "since": min(fields.number("since") or 0.0, 2**33),
        "need_mib": fields.whole("needMiB") or 0,
    }


def decode_pid(value: Any) -> Pid | None:
    valid = type(value) is list and len(value) == 2 and type(value[0]) is type(value[1]) is int and min(value) >= 0
    return Pid(*value) if valid else None
