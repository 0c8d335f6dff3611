"""argparse, with errors of one line."""

import argparse
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib import import_module
from typing import NoReturn, TypeVar

from gputop_lock.base.text import clean
from gputop_lock.cli.verbs import VERBS
from gputop_lock.errors import UsageError

T = TypeVar("T")


def _formatter(prog: str) -> argparse.HelpFormatter:
    """Given a width, argparse does without importing shutil for every option that is added."""
    columns = 100
    with suppress(OSError):
        columns = min(columns, os.get_terminal_size().columns or columns)
    return argparse.RawDescriptionHelpFormatter(prog, max_help_position=26, width=columns - 2)


class Parser(argparse.ArgumentParser):
    def __init__(self, verb: str, summary: str) -> None:
        description = f"{summary[0].upper()}{summary[1:]}."
        super().__init__(f"gpulock {verb}", description=description, formatter_class=_formatter, allow_abbrev=False)
        self.sections: dict[str, str] = {}  # for a long help: the options under each title; none means all others

    def format_help(self) -> str:
        if not self.sections:
            return super().format_help()
        formatter = _formatter(self.prog)
        formatter.add_usage(self.usage, [], [])
        for text in (self.description, self.epilog):
            formatter.add_text(text)
        left = {action.option_strings[-1]: action for action in self._actions if action.option_strings}
        for title, names in self.sections.items():
            formatter.start_section(title)
            formatter.add_arguments(list(left.values()) if not names else map(left.pop, names.split()))
            formatter.end_section()
        return formatter.format_help()

    def examples(self, *lines: str) -> None:
        self.epilog = "\n  ".join([f"example{'s' * (len(lines) > 1)}:", *lines])

    def options(self) -> list[str]:
        return [name for action in self._actions if action.help != argparse.SUPPRESS for name in action.option_strings]

    def error(self, message: str) -> NoReturn:
        if message.startswith("unrecognized arguments: --"):
            from gputop_lock.base.checks import guess

            message += f"; {guess(message.split()[2].partition('=')[0], self.options(), 'the options are')}"
        raise UsageError(f"{clean(message)} (see `{self.prog} --help`)")


def parse_command(verb: str, words: Sequence[str]) -> tuple[Callable[[argparse.Namespace], int], argparse.Namespace]:
    """The verb's `main`, and what to call it with."""
    module, parser = import_module(f"gputop_lock.cli.{verb}"), Parser(verb, VERBS[verb])
    module.configure(parser)
    args, unknown = parser.parse_known_args(words)
    if unknown and unknown != ["--"]:  # a script's `-- $OPTIONS` may be empty
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    return module.main, args


def checked(parse: Callable[[str], T]) -> Callable[[str], T]:
    """An argument type whose own message reaches the user."""

    def convert(text: str) -> T:
        try:
            return parse(text)
        except UsageError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return convert
