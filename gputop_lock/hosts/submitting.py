"""Queues a job on another host, never twice.

Its id is chosen here. So the user can be told where to look whatever becomes of the connection, and the request can be
repeated: a host that has the id already takes it for the same job.
"""

from collections.abc import Sequence
from itertools import count
from typing import Any, NamedTuple

from gputop_lock.errors import GpulockError
from gputop_lock.hosts.choosing import none_takes_it
from gputop_lock.hosts.server import Server
from gputop_lock.jobs.notices import say
from gputop_lock.locks.tickets import new_id

_RECONNECTING_SECONDS = 10.0


class FarJob(NamedTuple):
    server: Server
    id: str

    def __str__(self) -> str:
        return f"{self.server.name}:{self.id}"

    @property
    def where_to_look(self) -> str:
        return f"it may be queued as {self}: see `gpulock jobs --host {self.server.name}` before you submit it again"


class Submitter:
    def __init__(self, job: dict[str, Any]) -> None:
        self._job = job
        self.offered: FarJob | None = None  # what a host may have queued by now

    def submit(self, servers: Sequence[Server]) -> FarJob:
        """To the first that takes it. The next is tried only once it is certain that the job is not queued."""
        refusals = []
        for server in servers:
            if (refusal := self._submit_to(server)) is None:
                assert self.offered is not None
                return self.offered
            if len(servers) == 1:
                raise refusal
            refusals.append(refusal)
            say(f"skipped {refusal}")
        raise none_takes_it(refusals)

    def _submit_to(self, server: Server) -> GpulockError | None:
        job = self.offered = FarJob(server, new_id())
        request, tries = {"do": "submit", "id": job.id} | self._job, count()
        reply = server.insist(lambda: request | {"again": next(tries) > 0}, seconds=_RECONNECTING_SECONDS)
        if reply.failure and reply.was_sent:
            raise GpulockError(f"{server.name}: {reply.failure.cause}, while the job was sent; {job.where_to_look}")
        if not (reply.failure or reply.status):
            return None
        self.offered = None
        return self._submit_to(server) if reply.answer.flag("id_is_taken") else server.error_of(reply)
