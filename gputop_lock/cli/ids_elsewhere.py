"""Hands the ids of the form `H:ID` to the same command on their hosts."""

import argparse
import sys
from collections.abc import Callable
from itertools import groupby

from gputop_lock.base.folders import Folders
from gputop_lock.base.text import clean
from gputop_lock.config import load_settings
from gputop_lock.errors import GpulockError
from gputop_lock.hosts.server import Server
from gputop_lock.jobs.bookings import own_bookings
from gputop_lock.jobs.lookup import NoSuchJobError
from gputop_lock.jobs.notices import say
from gputop_lock.locks.board import Board
from gputop_lock.monitor.remote.names import host_and_id
from gputop_lock.stored.catalog import Catalog

_AFTER_A_LOSS = {
    "logs": "the job is not affected",
    "wait": "the job is not affected",
    "rerun": "it may be queued: see `gpulock jobs --host {}` before you ask again",
}


def on_their_hosts(verb: str, args: argparse.Namespace, here: Callable[[argparse.Namespace], int]) -> int:
    """Returns the first status that is not 0. One host's error does not keep the others from their part."""
    catalog, statuses = Catalog(Board(Folders.locate())), []
    places = [located(word, catalog) for word in ([args.id] if verb == "logs" else args.ids)]
    for host, group in groupby(places, key=lambda each: each[0]):
        ids = [job_id for _, job_id in group]
        options = {"id": ids[0]} if verb == "logs" else {"ids": ids}
        try:
            if host:
                statuses.append(_there(Server(host, load_settings().remote_command), verb, options))
            else:
                statuses.append(here(argparse.Namespace(**vars(args) | options)))
        except GpulockError as error:
            say(str(error))
            statuses.append(error.exit_status)
    return next(filter(None, statuses), 0)


def located(word: str, catalog: Catalog) -> tuple[str, str]:
    """The host, which is empty for this one, and the id there. A name here may have a colon too, and wins."""
    if (parts := host_and_id(word)) and all(each.name != word for each in own_bookings(catalog.folders)):
        try:
            catalog.find(word)
        except NoSuchJobError:
            return parts
        except GpulockError:  # the command itself says what is wrong with it
            pass
    return "", word


def _there(server: Server, verb: str, options: dict[str, str] | dict[str, list[str]]) -> int:
    request, printed = {"do": "command", "argv": sys.argv[1:], "options": options}, bytearray()
    if verb == "wait":
        reply = server.insist(lambda: request)
    else:
        reply = server.call(_print if verb == "logs" else printed.extend).make(request)
    for job_id in printed.decode(errors="replace").split():
        print(f"{server.name}:{clean(job_id, 20)}", flush=True)
    if reply.failure and reply.was_sent:
        advice = _AFTER_A_LOSS.get(verb, "it may have been done: see `gpulock jobs --host {}`").format(server.name)
        raise GpulockError(f"{server.error_of(reply)}; {advice}")
    if reply.failure or reply.error:
        raise server.error_of(reply)
    return reply.status


def _print(output: bytes) -> None:
    sys.stdout.buffer.write(output)
    sys.stdout.buffer.flush()
