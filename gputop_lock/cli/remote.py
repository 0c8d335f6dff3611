"""The far end of `run --host`, `jobs --host` and `H:ID`: carries out one request. See `monitor.remote.calls`."""

import argparse
import fcntl
import json
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from gputop_lock import __version__
from gputop_lock.base.files import closing
from gputop_lock.base.folders import Folders
from gputop_lock.base.text import clean
from gputop_lock.base.threads import start_daemon
from gputop_lock.cli import jobs, run
from gputop_lock.cli.dry_run import dry_run
from gputop_lock.cli.logs import print_log
from gputop_lock.cli.parser import Parser, parse_command
from gputop_lock.cli.queue_options import conditions_from
from gputop_lock.config import load_settings
from gputop_lock.errors import EXIT_FAILED, GpulockError, UsageError
from gputop_lock.hosts.environment import active_folders, merged
from gputop_lock.jobs.logs import log_path
from gputop_lock.jobs.notices import say
from gputop_lock.jobs.spec import JobSpec
from gputop_lock.locks.board import Board
from gputop_lock.locks.tickets import OUR_ID
from gputop_lock.monitor.monitor import Monitor
from gputop_lock.monitor.remote.calls import greeting, last_line
from gputop_lock.monitor.remote.values import encode
from gputop_lock.stored import link
from gputop_lock.stored.catalog import Catalog
from gputop_lock.stored.entry import Conditions
from gputop_lock.stored.store import Store
from gputop_lock.stored.submission import submit
from gputop_lock.stored.waiting import await_end

Request = dict[str, Any]
Answer = dict[str, Any]
_COMMANDS = "logs", "wait", "cancel", "update", "rerun"


def configure(parser: Parser) -> None:
    parser.examples("gpulock run --host node7 -- python train.py    # runs `gpulock remote` there")


def main(_args: argparse.Namespace) -> int:
    if os.isatty(0):
        raise UsageError("`remote` is what `run --host` starts on another host, and is not for typing")
    for fd in (2, 1):
        os.write(fd, greeting(__version__))
    try:
        request = json.loads(sys.stdin.buffer.readline())
        work = _WORK[request["do"]]
    except (ValueError, KeyError, TypeError):
        raise UsageError(f"gpulock {__version__} can't read that request: upgrade gpulock there") from None
    try:
        answer = {"status": 0} | work(request)
    except GpulockError as error:
        answer = {"status": error.exit_status, "error": str(error)}
    except Exception as error:
        answer = {"status": EXIT_FAILED, "error": f"failed unexpectedly: {error!r}"}
    sys.stdout.flush()
    sys.stderr.buffer.write(last_line(answer))
    sys.stderr.flush()
    return 0


def _parsed(request: Request) -> tuple[Callable[[argparse.Namespace], int], argparse.Namespace]:
    verb, *words = request["argv"]
    verbs_main, args = parse_command(verb, words)
    vars(args).update(request.get("options", {}))
    return verbs_main, args


def _leave_with_the_client() -> None:
    def watch() -> None:
        with suppress(OSError):
            while os.read(0, 4096):
                pass
        os._exit(0)

    start_daemon("hang-up", watch)


def _command(request: Request) -> Answer:
    if (verb := request["argv"][0]) not in _COMMANDS:
        raise UsageError(f"`{clean(verb, 40)}` takes no H:ID in gpulock {__version__}")
    if verb in ("logs", "wait"):  # the others finish what they have begun
        _leave_with_the_client()
    verbs_main, args = _parsed(request)
    return {"status": verbs_main(args)}


def _jobs(request: Request) -> Answer:
    return {"jobs": encode(jobs.listed_here(_parsed(request)[1]))}


def _follow(request: Request) -> Answer:
    _leave_with_the_client()
    catalog = Catalog(Board(Folders.locate()))
    job_id, uid = catalog.find(request["id"])
    print_log(catalog, job_id, log_path(job_id), follow=True, raw=True, start=request["from"])
    return {"status": await_end(catalog, job_id, uid)}


def _enter_folder(names: list[str]) -> None:
    for name in names:
        with suppress(OSError):
            os.chdir(name)
            os.environ["PWD"] = name
            return
    raise UsageError(f"the folder {clean(names[0])} is missing there, or closed to you; a job runs in the same folder")


def _missing_environments(request: Request) -> list[str]:
    return [folder for folder in active_folders(request["environment"]) if not os.path.isdir(folder)]


def _job_of(request: Request) -> tuple[JobSpec, Conditions, Monitor]:
    """Makes the job's folder and environment this process's, as if its user had typed the command here."""
    monitor, args = Monitor(load_settings(), Folders.locate()), _parsed(request)[1]
    _enter_folder(request["folders"])
    if _missing_environments(request) != active_folders(request["environment"]):
        os.environ.update(merged(os.environ, request["environment"]))
    spec = run.spec_of(args, run.command_of(args), monitor)
    spec = spec._replace(umask=request.get("umask", spec.umask))
    return spec, conditions_from(args, monitor.board)._replace(at=request["at"]), monitor


def _offer(request: Request) -> Answer:
    spec, conditions, monitor = _job_of(request)
    if spec.command.argv:
        spec.command.require_program()
    offer = dry_run(spec, conditions, monitor, stored=True)
    return {"offer": encode(offer._replace(lacks_environment=bool(_missing_environments(request))))}


def _submit(request: Request) -> Answer:
    if not OUR_ID.fullmatch(job_id := request["id"]):
        raise UsageError(f"'{clean(job_id, 40)}' is no id")
    (folders := Folders.locate()).prepare()
    store = Store(folders)
    # The same request over a lost connection may still be at work.
    with closing(os.open(f"{link.local_folder(store)}/submitting", os.O_RDWR | os.O_CREAT, 0o600)) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if store.stage_of(job_id) and request["again"]:
            link.ring(store, [job_id])
        elif store.stage_of(job_id) or (log_path(job_id).exists() and not request["again"]):
            return {"status": EXIT_FAILED, "id_is_taken": True}
        else:
            spec, conditions, monitor = _job_of(request)
            for missing in _missing_environments(request):
                say(f"warning: your active environment {clean(missing)} is missing there, so the job runs without")
            submit(spec, conditions, {}, monitor, job_id)
    return {}


_WORK: dict[str, Callable[[Request], Answer]] = {
    "offer": _offer,
    "submit": _submit,
    "follow": _follow,
    "command": _command,
    "jobs": _jobs,
}
