"""Processes as a pane: a sortable table of those on GPUs, or the tree of a job's or a process's family."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from gputop_lock.base.text import index_ranges
from gputop_lock.base.titles import nickname, plain_command, short_command
from gputop_lock.base.units import format_duration, format_size
from gputop_lock.model import Gpu, GpuProcess, Job
from gputop_lock.monitor.details import ProcessFacts
from gputop_lock.render.dashboard.pane import Pane
from gputop_lock.render.dashboard.rows import Row, cells
from gputop_lock.render.dashboard.scene import Scene
from gputop_lock.render.dashboard.style import ACCENT, FAINT, MUTED, PLAIN, WARN
from gputop_lock.render.dashboard.table import Column, Table
from gputop_lock.render.dashboard.targets import process_key, uses_of
from gputop_lock.render.wording import DASH, reading

_USER_CELLS = 10
_DEEPEST = 8


class Listed(NamedTuple):
    """One process: what the driver says of it, what the kernel says, or both."""

    key: str
    process: GpuProcess | ProcessFacts
    uses: Sequence[tuple[Gpu, GpuProcess]]
    facts: ProcessFacts | None
    job: Job | None
    branch: str = ""

    @property
    def used_mib(self) -> int | None:
        sizes = [use.used_mib for _, use in self.uses if use.used_mib is not None]
        return sum(sizes) if sizes else None

    @property
    def util(self) -> int | None:
        return max((use.util for _, use in self.uses if use.util is not None), default=None)


# Each column's value, and whether the highest comes first.
SORTS: Mapping[str, tuple[Callable[[Listed], Any], bool]] = {
    "pid": (lambda each: each.process.pid, False),
    "user": (lambda each: each.process.user, False),
    "GPU": (lambda each: each.uses[0][0].index if each.uses else None, False),
    "memory": (lambda each: each.used_mib, True),
    "util": (lambda each: each.util, True),
    "CPU": (lambda each: each.facts and each.facts.cpu_percent, True),
    "RAM": (lambda each: each.facts and each.facts.ram_mib, True),
    "age": (lambda each: each.facts and -each.facts.began, True),
    "job": (lambda each: each.job and each.job.title, False),
    "command": (lambda each: each.process.cmd and plain_command(each.process.cmd), False),
}


def listed(scene: Scene) -> list[Listed]:
    """Every process that is on a GPU or has been inspected."""
    details = scene.extras.details
    facts = {process_key(each): each for each in (details.processes if details else ())}
    uses, jobs = uses_of(scene.snapshot), {job.id: job for job in scene.snapshot.running}
    on_gpus = [Listed(key, on[0][1], on, facts.get(key), jobs.get(on[0][1].job or "")) for key, on in uses.items()]
    return on_gpus + [Listed(key, each, (), each, None) for key, each in facts.items() if key not in uses]


def sorted_pane(scene: Scene, title: str, processes: list[Listed], width: int) -> Pane:
    view = scene.view
    value, descending = SORTS[view.sort]
    descending ^= view.reverse
    known = sorted((each for each in processes if value(each) is not None), key=value, reverse=descending)
    ordered = known + [each for each in processes if value(each) is None]
    giving_way = [name for name in ("RAM", "age", "job", "CPU", "util", "pid", "user", "GPU") if name != view.sort]
    table = Table(_columns(scene, ordered, 14 if width < 60 else 16), giving_way, width)
    heads: dict[str, Row] = {name: [(name, MUTED._replace(click=f"sort {name}"))] for name in SORTS}
    heads[view.sort] = [(view.sort + ("↓" if descending else "↑"), ACCENT._replace(click=f"sort {view.sort}"))]
    return _pane(scene, title, ordered, table, table.line(heads))


def tree_pane(scene: Scene, processes: list[Listed], width: int) -> Pane:
    ordered = list(_as_tree(processes))
    columns = [column for column in _columns(scene, ordered, 16) if column.name not in ("user", "job")]
    table = Table(columns, ("age", "util", "GPU", "memory", "pid", "RAM"), width)
    return _pane(scene, "Processes", ordered, table, table.head())


def _as_tree(processes: list[Listed]) -> Iterator[Listed]:
    pids = {each.process.pid for each in processes}
    children: dict[int | None, list[Listed]] = {}
    for each in sorted(processes, key=lambda each: (each.process.started or 0, each.process.pid)):
        children.setdefault(each.facts.parent if each.facts and each.facts.parent in pids else None, []).append(each)
    pending = [(each, "", "") for each in reversed(children.get(None, []))]
    while pending:
        each, branch, trunk = pending.pop()
        yield each._replace(branch=branch)
        trunk = trunk[: 2 * _DEEPEST]
        for at, child in enumerate(reversed(children.pop(each.process.pid, []))):
            pending.append((child, trunk + ("├ " if at else "└ "), trunk + ("│ " if at else "  ")))


def _columns(scene: Scene, processes: list[Listed], command: int) -> list[Column]:
    def widest(name: str, texts: Iterator[str], most: int) -> int:
        return min(most, max([len(name) + (name == scene.view.sort), *map(cells, texts)]))

    users = (scene.person(each.process.uid, each.process.user, room=_USER_CELLS)[0] for each in processes)
    return [
        Column("pid", widest("pid", (str(each.process.pid) for each in processes), 7), True),
        Column("user", widest("user", users, _USER_CELLS)),
        Column("GPU", widest("GPU", map(_labels, processes), 8)),
        Column("memory", 7, True),
        Column("util", 5, True),
        Column("CPU", 5, True),
        Column("RAM", 6, True),
        Column("age", 6, True),
        Column("job", widest("job", (_job(scene, each)[0][0] for each in processes), 16)),
        Column("command", command),
    ]


def _labels(each: Listed) -> str:
    return index_ranges([gpu.label for gpu, _ in each.uses])


def _job(scene: Scene, each: Listed) -> Row:
    if job := each.job:
        return [(f"{'◐' if job.shared else '●'} {nickname(job.name, job.cmd or job.kind, 14)}", scene.style(job.id))]
    return [("◇ no lock", WARN) if any(use.compute for _, use in each.uses) else ("graphics", MUTED)]


def _pane(scene: Scene, title: str, processes: list[Listed], table: Table, head: Row) -> Pane:
    def figure(text: str) -> Row:
        return [(text, MUTED if text == DASH else PLAIN)]

    def line(at: int) -> Row:
        each = processes[at]
        process, facts = each.process, each.facts
        whole = plain_command((facts or process).cmd or "not visible")
        command = short_command(whole, table.rest - len(each.branch))
        parts: dict[str, Row] = {
            "pid": [(str(process.pid), MUTED)],
            "user": [scene.person(process.uid, process.user, room=_USER_CELLS)],
            "CPU": figure(reading(facts.cpu_percent if facts else None, "%")),
            "RAM": figure(format_size(facts.ram_mib if facts else None)),
            "age": figure(format_duration(scene.snapshot.at - facts.began) if facts else DASH),
            "job": _job(scene, each),
            "command": [(each.branch, FAINT), (command, PLAIN if process.cmd else MUTED)],
        }
        if each.uses:
            parts["GPU"], parts["memory"] = figure(_labels(each)), figure(format_size(each.used_mib))
            parts["util"] = figure(reading(each.util, "%"))
        return table.line(parts)

    keys = [each.key for each in processes]
    return Pane("processes", title, len(processes), line, keys, head=head, note=[(str(len(processes)), MUTED)])
