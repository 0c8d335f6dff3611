"""Asks other hosts for their lists of jobs."""

import time
from collections.abc import Mapping, Sequence

from gputop_lock.hosts.server import Server
from gputop_lock.jobs.notices import say
from gputop_lock.model import JobRecord
from gputop_lock.monitor.remote.ask import ask_each
from gputop_lock.monitor.remote.host import Failure
from gputop_lock.monitor.remote.values import decoder

_PATIENCE_SECONDS = 20.0
_MOST_JOBS = 200_000


def jobs_of_hosts(only: Mapping[str, Sequence[str]], command: str, argv: Sequence[str]) -> dict[str, list[JobRecord]]:
    """What that `jobs` command lists on each host, given the ids in `only` for it. Says why a host is left out.

    The jobs have ids of the form H:ID.
    """
    names = list(only)

    def ask(name: str) -> list[JobRecord] | Failure:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        request = {"do": "jobs", "argv": argv, "options": {"only": only[name]}}
        reply = Server(name, command).ask(request, lambda: time.monotonic() < deadline)
        if reply.failure or reply.status:
            return reply.failure or Failure(reply.error)
        records = filter(None, map(decoder(JobRecord), reply.answer.items("jobs", _MOST_JOBS)))
        return [_with_host(record, name) for record in records]

    by_host = {}
    for name, answer in zip(names, ask_each(names, ask), strict=True):
        if isinstance(answer, Failure):
            say(f"skipped {name}: {answer.cause}")
        else:
            by_host[name] = answer
    return by_host


def _with_host(record: JobRecord, host: str) -> JobRecord:
    after, after_any = (tuple(f"{host}:{each}" for each in ids) for ids in (record.after, record.after_any))
    job = record.job._replace(id=f"{host}:{record.job.id}")
    return record._replace(
        job=job, after=after, after_any=after_any, inside=record.inside and f"{host}:{record.inside}"
    )
