"""Asks hosts when they would start a job."""

import time
from collections.abc import Sequence
from typing import Any

from gputop_lock.errors import GpulockError
from gputop_lock.hosts.offers import Offer, best_first
from gputop_lock.hosts.server import Server
from gputop_lock.jobs.notices import say
from gputop_lock.monitor.remote.ask import ask_each
from gputop_lock.monitor.remote.host import Failure
from gputop_lock.monitor.remote.values import decoder

_PATIENCE_SECONDS = 12.0  # a little over ssh's own for a connection, which names the cause
_GRACE_SECONDS = 2.0  # for the others, once a host can start the job now


def ask_for_offers(servers: Sequence[Server], job: dict[str, Any]) -> dict[Server, Offer]:
    """The best first. Says why a host is skipped. Raises GpulockError if all are."""
    by_name, enough_at = {server.name: server for server in servers}, [float("inf")]

    def ask(name: str) -> Offer | GpulockError:
        deadline, server = time.monotonic() + _PATIENCE_SECONDS, by_name[name]
        reply = server.ask({"do": "offer"} | job, lambda: time.monotonic() < min(deadline, *enough_at))
        if reply.failure or reply.status:
            return server.error_of(reply)
        offer: Offer = decoder(Offer)(reply.answer.table("offer").raw)
        if offer.is_ideal:
            enough_at.append(time.monotonic() + _GRACE_SECONDS)
        return offer

    offers, refusals = {}, []
    for name, answer in zip(by_name, ask_each(list(by_name), ask), strict=True):
        if isinstance(answer, Failure):
            refusals.append(GpulockError(f"{name}: {answer.cause}"))
        elif isinstance(answer, GpulockError):
            refusals.append(answer)
        else:
            offers[name] = answer
    if len(servers) == 1 and refusals:
        raise refusals[0]
    for refusal in refusals:
        say(f"skipped {refusal}")
    if not offers:
        raise none_takes_it(refusals)
    return {by_name[name]: offers[name] for name in best_first(offers)}


def none_takes_it(refusals: Sequence[GpulockError]) -> GpulockError:
    """With the hosts' own exit status, if they agree on one."""
    error = GpulockError("no host takes the job, so it is not queued")
    if len({refusal.exit_status for refusal in refusals}) == 1:
        error.exit_status = refusals[0].exit_status
    return error
