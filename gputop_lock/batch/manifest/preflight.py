"""What a task would miss if it started now."""

import os
import re
import shutil

from gputop_lock.base.text import clean
from gputop_lock.batch.manifest.reader import Entry
from gputop_lock.jobs.commands.shell_lines import function_called, split_line

# Only a plain first word is judged. Quotes, expansions and definitions are left to the shell.
_PROGRAM = re.compile(r"\s*(?:(?!PATH=)\w+=[\w./:,@%+-]*[ \t]+)*([\w./+-]+)(?=[ \t]+[^\s(]|\s*$|[;&|\n])")
_OF_THE_SHELL = frozenset(
    """. alias bind break builtin caller case cd command compgen complete continue coproc declare dirs disown echo
    enable eval exec exit export false for function getopts hash help if jobs kill let local mapfile popd printf pushd
    pwd read readarray readonly return select set shift shopt source test time times trap true type typeset ulimit umask
    unalias unset until wait while""".split()  # noqa: SIM905
)


class Preflight:
    def __init__(self, programs_are_here: bool) -> None:
        """A cluster's nodes may have programs that its login node lacks."""
        self._checks_programs = programs_are_here and "BASH_ENV" not in os.environ
        self._path = os.environ.get("PATH", os.defpath)
        self._found: set[tuple[str, str, str]] = set()

    def missing(self, entry: Entry) -> str:
        task = entry.task
        if not os.path.isdir(task.cwd):
            return clean(f"missing folder: {task.cwd}")
        for name in entry.inputs:
            if not os.path.exists(os.path.join(task.cwd, os.path.expanduser(name))):
                return clean(f"missing input: {name}")
        found = _PROGRAM.match(task.cmd) if self._checks_programs else None
        if found and not self._can_run(found[1], task.cwd, task.env.get("PATH", self._path)):
            if any(map(function_called, split_line(task.cmd[found.start(1) :])[:1])):
                return ""  # such as `module load`: the task's shell is given that function
            there = "/" in found[1] and os.path.exists(os.path.join(task.cwd, found[1]))
            return clean(f"{'not executable' if there else 'missing program'}: {found[1]}")
        return ""

    def _can_run(self, program: str, cwd: str, path: str) -> bool:
        if (program, cwd, path) in self._found or program in _OF_THE_SHELL or f"BASH_FUNC_{program}%%" in os.environ:
            return True
        folders = os.pathsep.join(os.path.join(cwd, each) for each in path.split(os.pathsep))
        if shutil.which(os.path.join(cwd, program) if "/" in program else program, path=folders):
            self._found.add((program, cwd, path))
            return True
        return False
