"""Shell completion. The scripts hand the typed words back to `--words`, so they never go out of date."""

import argparse
from importlib import import_module

from gputop_lock.base.folders import Folders
from gputop_lock.cli.parser import Parser
from gputop_lock.cli.verbs import VERBS
from gputop_lock.errors import UsageError
from gputop_lock.jobs.bookings import own_bookings
from gputop_lock.jobs.commands.command import STOPPABLE_ON
from gputop_lock.locks.board import Board
from gputop_lock.stored.catalog import Catalog

_TUI_OPTIONS = ("--demo", "--help", "--host", "--interval", "--version")
_SCRIPTS = {
    "bash": """\
_gpulock() {
  mapfile -t COMPREPLY < <(
    if [ "$3" = -- ]; then compgen -c -- "$2"
    else gpulock completion --words "${COMP_WORDS[@]:0:COMP_CWORD+1}" 2>/dev/null; fi
  )
}
complete -o default -F _gpulock gpulock gpulock-tui""",
    "zsh": """\
_gpulock() {
  local -a found=(${(f)"$(gpulock completion --words "${(@)words[1,CURRENT]}" 2>/dev/null)"})
  if (( $#found )); then compadd -a found; else _files; fi
}
compdef _gpulock gpulock gpulock-tui""",
    "fish": """\
function __gpulock_words
    set -l last (commandline -ct)
    gpulock completion --words (commandline -opc) "$last" 2>/dev/null
end
complete -c gpulock -a '(__gpulock_words)'
complete -c gpulock -f -n '__fish_use_subcommand; or string match -qr "^(cancel|logs|wait)\\$" -- (commandline -opc)[2]'
complete -c gpulock-tui -f -a '(__gpulock_words)'""",
}


def configure(parser: Parser) -> None:
    parser.add_argument("shell", nargs="?", choices=_SCRIPTS)
    parser.add_argument("--words", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    parser.examples(
        'eval "$(gpulock completion bash)"    # in ~/.bashrc; likewise zsh, after compinit',
        "gpulock completion fish | source     # in config.fish",
    )


def main(args: argparse.Namespace) -> int:
    if args.shell:
        print(_SCRIPTS[args.shell])
    elif args.words is not None and len(args.words) > 1:
        program, *before, last = args.words
        choices = _TUI_OPTIONS if program.endswith("-tui") else _choices(before, last)
        print("".join(f"{choice}\n" for choice in sorted(choices) if choice.startswith(last)), end="")
    elif args.words is None:
        raise UsageError(f"name the shell: {', '.join(_SCRIPTS)}")
    return 0


def _choices(before: list[str], last: str) -> list[str]:
    """Nothing leaves it to the shell, which offers files."""
    if not before:
        return ["--help", "--version"] if last.startswith("-") else list(VERBS)
    verb = before[0]
    if verb not in VERBS or "--" in before:
        return []
    if before[-1] == "--stop-on":
        return list(STOPPABLE_ON)
    if last.startswith("-"):
        parser = Parser(verb, VERBS[verb])
        import_module(f"gputop_lock.cli.{verb}").configure(parser)
        return parser.options()
    if verb in ("cancel", "wait", "update", "logs", "rerun"):
        catalog = Catalog(Board(Folders.locate()))
        live = [job.id for job in catalog.own_live()]
        if verb in ("logs", "rerun"):
            return [job_id for job_id in catalog.logged if verb == "logs" or job_id not in live]
        return live if verb == "wait" else [*live, *(each.id for each in own_bookings(catalog.folders))]
    return list(_SCRIPTS) if verb == "completion" else []
