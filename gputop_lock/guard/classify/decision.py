"""What is decided about a command, and what is known when deciding it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from gputop_lock.guard.classify.hints import GpuHints, combine
from gputop_lock.guard.project import Project

LOCKED = "already under the lock"


class Decision(NamedTuple):
    why: str = ""  # empty if nothing speaks for or against
    hints: GpuHints | None = None  # None: no GPU job
    settled: bool = False  # known to be no GPU job, as opposed to merely showing no sign of one
    file: str | None = None  # with `line`, where the reason stands, unless that is in the line itself
    line: int | None = None
    peak_mib: int | None = None  # when it last ran

    def found_at(self, file: str, line: int) -> Decision:
        """The decision with its place, unless it has one further in."""
        return self if self.file or not self.why else self._replace(file=file, line=line)


class Context(NamedTuple):
    """What the rest of the line has set up for a command."""

    environment: dict[str, str]
    stdin: str | None
    files: dict[str, str | None]  # written earlier in the line, by name; None for a program that nvcc built
    lock_folder: str
    decide_line: Callable[[str, Context], Decision]
    deadline: float  # on the thread's CPU clock
    project: Project | None = None  # None where the command's files are out of sight
    folder: str | None = None  # None after a `cd` to who knows where
    scripts: tuple[str, ...] = ()  # the files that led to this command, outermost first
    text_of: str | None = None  # the file whose whole text is being decided, for its rows to be named
    in_runner: bool = False  # under `uv run` or the like, which knows the project's own commands
    depth: int = 0

    def with_variables(self, variables: dict[str, str]) -> Context:
        return self._replace(environment=self.environment | variables)

    def without(self, name: str) -> Context:
        return self._replace(environment={key: value for key, value in self.environment.items() if key != name})


def highest_peak(jobs: Sequence[Decision]) -> int | None:
    """None unless each of the jobs has run before."""
    peaks = [job.peak_mib or 0 for job in jobs]
    return max(peaks) if all(peaks) else None


def sum_up(decisions: Sequence[Decision]) -> Decision:
    """One decision for all the commands of a line that runs inside another command."""
    if jobs := [decision for decision in decisions if decision.hints]:
        hints = combine([job.hints for job in jobs if job.hints])
        return jobs[0]._replace(hints=hints, peak_mib=highest_peak(jobs))
    first = next((decision for decision in decisions if decision.why), Decision())
    return first._replace(settled=all(decision.settled for decision in decisions))
