"""Picks the verb, and turns whatever comes of it into an exit status."""

import gc
import os
import signal
import sys
from contextlib import suppress

from gputop_lock import __version__
from gputop_lock.base.files import fill_standard_descriptors
from gputop_lock.cli.verbs import GROUPS, OTHER_NAMES, VERBS
from gputop_lock.errors import EXIT_FAILED, EXIT_USAGE, GpulockError, UsageError, shell_status


def main() -> None:
    fill_standard_descriptors()
    for name, fd, mode in (("stdin", 0, "r"), ("stdout", 1, "w"), ("stderr", 2, "w")):
        setattr(sys, name, getattr(sys, name) or open(fd, mode, closefd=False))  # noqa: SIM115
    gc.set_threshold(60_000)  # importing makes many objects and no garbage
    arguments = sys.argv[1:]
    status = _guarded(arguments)
    if arguments[:1] == ["hook"] and status == EXIT_USAGE:
        status = 1  # 2 would block the agent's command
    _leave(status)


def _guarded(arguments: list[str]) -> int:
    try:
        for stream in (sys.stdout, sys.stderr):
            stream.reconfigure(errors="replace")  # type: ignore[union-attr]
        try:
            return _dispatch(arguments)
        except SystemExit as leaving:  # after --help
            return int(leaving.code or 0)
        finally:
            sys.stdout.flush()
    except GpulockError as error:
        message, status = str(error), error.exit_status
    except KeyboardInterrupt as interruption:
        return -getattr(interruption, "number", signal.SIGINT)
    except BrokenPipeError:
        return -signal.SIGPIPE
    except Exception as error:
        if os.environ.get("GPULOCK_DEBUG"):
            raise
        message, status = f"failed unexpectedly: {error!r} (GPULOCK_DEBUG=1 shows where)", EXIT_FAILED
    with suppress(OSError):
        os.write(2, f"gpulock: {message}\n".encode(errors="replace"))
    if "GPULOCK_REPORTS" in os.environ:  # as for a detached batch, so that `jobs` says why it failed
        from gputop_lock.jobs.reports import send_complaint

        send_complaint(message)
    return status


def _dispatch(arguments: list[str]) -> int:
    first = arguments[0] if arguments else "status"
    if first in ("-h", "--help", "help"):
        if arguments[1:2] and arguments[1] in VERBS:
            return _dispatch([arguments[1], "--help"])
        print(_overview())
        return 0
    if first in ("-V", "--version"):
        print(f"gpulock {__version__}")
        return 0
    if first.startswith("-") and "--" in arguments[1:-1]:
        raise UsageError("the command comes before its options: write `gpulock run [OPTIONS] -- PROGRAM`")
    verb, rest = ("status", arguments) if first.startswith("-") and first != "--" else (first, arguments[1:])
    if verb not in VERBS:
        raise UsageError(_unknown(verb))

    from gputop_lock.cli.parser import parse_command

    verbs_main, args = parse_command(verb, rest)
    ids = args.ids if "ids" in args else [args.id or ""] if verb == "logs" else []
    if any(":" in word and not (verb == "logs" and os.path.isfile(word)) for word in ids):
        from gputop_lock.cli.ids_elsewhere import on_their_hosts

        return on_their_hosts(verb, args, verbs_main)
    return verbs_main(args)


def _unknown(verb: str) -> str:
    from gputop_lock.base.checks import guess
    from gputop_lock.base.text import clean

    listing = "to run a program, write `gpulock run -- PROGRAM`; the commands are"
    hint = guess(verb, VERBS, listing, "`gpulock {}`")
    if instead := next((ours for ours, others in OTHER_NAMES.items() if verb in others), None):
        hint = f"did you mean `{instead}`?"
    return f"unknown command '{clean(verb, 40)}'; {hint}"


def _overview() -> str:
    verbs = "\n\n".join(
        "\n".join([f"{title}:", *(f"  {verb:<12}{summary}" for verb, summary in group.items())])
        for title, group in GROUPS.items()
    )
    return (
        "usage: gpulock [COMMAND] [OPTIONS]\n\nA fair lock for shared NVIDIA GPUs. `gpulock-tui` is its dashboard.\n\n"
        f"example:\n  gpulock run -- python train.py\n\n{verbs}\n\n"
        "`gpulock COMMAND --help` gives a command's options; with no command, it shows the status."
    )


def _leave(status: int) -> None:
    """By the job's own signal, or a shell loop would run on after Ctrl-C. A driver could hang the exit handlers."""
    if status < 0:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # ours would overwrite the job's
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [-status])
        signal.raise_signal(-status)
    os._exit(shell_status(status))
