"""`gpulock run --host`."""

import argparse
import os
import re
import signal
import sys
import time
from contextlib import suppress
from typing import Any

from gputop_lock.base.times import parse_time
from gputop_lock.config import load_settings
from gputop_lock.errors import UsageError
from gputop_lock.hosts.choosing import ask_for_offers
from gputop_lock.hosts.environment import taken_along
from gputop_lock.hosts.following import Follower, cancel, goes_on
from gputop_lock.hosts.server import Server
from gputop_lock.hosts.submitting import Submitter
from gputop_lock.jobs.commands.command import Command
from gputop_lock.jobs.notices import say
from gputop_lock.jobs.run.front import Interrupted, interruptible
from gputop_lock.monitor.offline import host_name
from gputop_lock.monitor.remote.names import ALL, host_and_id, host_names
from gputop_lock.stored.inputs import names_stdin


def run_elsewhere(args: argparse.Namespace, command: Command) -> int:
    if ALL in (name.strip() for name in ",".join(args.host).split(",")):
        raise UsageError("a job runs on one host: write --host any for the one where it starts first")
    if names_stdin(command.argv) or any(re.search(r"/dev/fd/([3-9]|[0-9]{2})", word) for word in command.argv):
        raise UsageError("a job on another host has no stdin or pipes from here: put its input in a file there")
    names, job = _hosts_for(args), _job_for(args)
    servers = [Server(name, load_settings().remote_command) for name in names]
    if args.dry_run or len(servers) > 1:
        offers = ask_for_offers(servers, job)
        if args.dry_run:
            print("\n".join(f"{server.name}: " + "\n".join(offer.lines) for server, offer in offers.items()))
            return 0
        servers = list(offers)
    return _submit_and_follow(Submitter(job), servers, args.detach)


def _hosts_for(args: argparse.Namespace) -> list[str]:
    """A job that it comes after, or runs inside, decides the host."""
    names, words = host_names(args.host), [*args.after, *args.after_any, *filter(None, [args.inside])]
    theirs = list(dict.fromkeys(parts[0] for parts in map(host_and_id, words) if parts))
    if len(theirs) > 1 or not set(theirs) <= set(names):
        raise UsageError(f"--after and --in take jobs of the same host only, and name {' and '.join(theirs)}")
    if words and not theirs and len(names) > 1:
        raise UsageError("with several hosts, write the ids in --after and --in as H:ID")
    return theirs or names


def _job_for(args: argparse.Namespace) -> dict[str, Any]:
    """The far end parses the same words, and then takes `options` in place of what they say."""

    def bare(word: str) -> str:
        return parts[1] if (parts := host_and_id(word)) else word

    os.umask(umask := os.umask(0o077))
    options = {"after": list(map(bare, args.after)), "after_any": list(map(bare, args.after_any)), "at": None}
    return {
        "argv": sys.argv[1:],
        "options": options | {"inside": args.inside and bare(args.inside), "session": args.session or host_name()},
        "at": None if args.at is None else parse_time(args.at, time.time()),  # here, for the user's own time zone
        "umask": umask,
        "folders": _names_of_this_folder(),
        "environment": taken_along(os.environ),
    }


def _names_of_this_folder() -> list[str]:
    """The shell's first, since a shared folder may be mounted elsewhere there, behind the same link."""
    try:
        names = [os.getcwd()]
    except OSError:
        raise UsageError("this folder has been deleted, so the job can't run in it there") from None
    with suppress(OSError):
        if os.path.isabs(typed := os.environ.get("PWD", "")) and os.path.samefile(typed, "."):
            names.insert(0, typed)
    return names


def _submit_and_follow(submitter: Submitter, servers: list[Server], detach: bool) -> int:
    follower = None
    try:
        with interruptible():
            job = submitter.submit(servers)
            if detach:
                print(job, flush=True)
                return 0
            say(f"queued as {job}")
            return (follower := Follower(job)).follow()
    except BrokenPipeError:
        if submitter.offered:
            say(goes_on(submitter.offered))
        raise
    except Interrupted as interruption:
        if offered := submitter.offered:
            # A terminal that has closed is a lost connection, which a job outlasts.
            if detach or interruption.number == signal.SIGHUP:
                say(goes_on(offered) if follower else offered.where_to_look)
                raise
            say(f"cancelling {offered}; if this is interrupted, `gpulock cancel {offered}` does it")
            if not cancel(offered) and not follower:
                say(offered.where_to_look)
            elif follower:
                follower.follow()
        raise
