"""Names the colours of the charts. Where not all fit, those that cover the most are named."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from gputop_lock.base.titles import nickname
from gputop_lock.base.units import format_size
from gputop_lock.render.dashboard.measures import MEMORY, Measure
from gputop_lock.render.dashboard.plot import Plot
from gputop_lock.render.dashboard.rows import Row, gap, row_width
from gputop_lock.render.dashboard.scene import Scene
from gputop_lock.render.dashboard.style import MUTED, PLAIN

_LEAST_UNOWNED_MIB = 256
_MOST_SWATCHES = 3
_SIZE_WIDTH = 7


class Entry(NamedTuple):
    """All jobs of one name and owner."""

    label: Row
    brief: Row  # the name in its colour, where that can stand for the swatch
    live: list[str | None]  # those that hold memory now; None is memory that no job owns


def legend(scene: Scene, measure: Measure, charts: Sequence[Plot], width: int) -> Row:
    sizes: defaultdict[str | None, int] = defaultdict(int)
    for gpu in scene.usable:
        for job, mib in scene.shares(gpu).items():
            sizes[job] += mib
    if (unowned := sum(gpu.used_mib or 0 for gpu in scene.usable) - sum(sizes.values())) >= _LEAST_UNOWNED_MIB:
        sizes[None] = unowned
    live = [job for job, mib in sizes.items() if mib]
    inputs = [(chart.jobs, chart.areas) for chart in charts], live, width, scene.roster
    entries, between, with_sizes, hidden = scene.memo.get(
        (measure.pane, "legend"), inputs, lambda: _fitting(_entries(scene, charts, live), width)
    )
    row: Row = []
    for entry in entries:
        row += [gap(between), *entry.label] if row else entry.label
        if entry.live and with_sizes and measure is MEMORY:
            row.append((f" {format_size(sum(sizes[job] for job in entry.live))}", MUTED))
    return [*row, gap(between), (f"+{hidden}", MUTED)] if row and hidden else row


def _entries(scene: Scene, charts: Sequence[Plot], live: list[str | None]) -> list[Entry]:
    """Largest area first, but a running job leads, however new."""
    samples = scene.past.samples if scene.past else ()
    labels = {job: label for sample in samples for job, label in sample.jobs.items()}
    names = {job: (nickname("", label.title, 16), label.user) for job, label in labels.items()}
    ended = (each for each in scene.snapshot.events if each.job in labels and each.kind != "alert")
    names |= {each.job: (nickname(each.name, each.cmd, 16), each.user) for each in ended}
    names |= {job.id: (nickname(job.name, job.cmd, 16), job.user) for job in scene.snapshot.running}
    jobs = dict.fromkeys([*live, *(job for chart in charts for job in chart.jobs)])
    areas = {job: sum(chart.areas.get(job, 0) for chart in charts) for job in jobs}
    by_name: defaultdict[tuple[str, str], list[str | None]] = defaultdict(list)
    for job in sorted(jobs, key=lambda job: (job not in live, -areas[job])):
        if job is None:
            by_name["other", ""].append(job)
        elif (areas[job] or job in live) and job in names:
            by_name[names[job]].append(job)
    entries, owners = [], Counter(name for name, _ in by_name)
    for (name, user), alike in sorted(by_name.items(), key=lambda each: -sum(areas[job] for job in each[1])):
        if owners[name] > 1 and user:
            name = f"{'you' if user == scene.login else scene.person(None, user)[0]} {name}"
        swatches = [*dict.fromkeys(scene.swatch(job, "■") for job in alike)][:_MOST_SWATCHES]
        holding = [job for job in alike if job in live]
        label = [*swatches, (f" {name}", PLAIN if holding else MUTED)]
        is_told_by_colour = scene.view.colour and len(swatches) == 1
        brief = [(name, swatches[0][1]._replace(dim=not holding))]
        entries.append(Entry(label, brief if is_told_by_colour else label, holding))
    lead = next((entry for entry in entries if entry.live), None)
    return sorted(entries, key=lambda entry: entry is not lead)


def _fitting(entries: list[Entry], width: int) -> tuple[list[Entry], int, bool, int]:
    """Those to show, with the running first; the gap between them; whether sizes fit too; how many are left out."""
    briefly = [entry._replace(label=entry.brief) for entry in entries]
    forms = (
        (each, between, _count(each, between, width)) for each, between in ((entries, 2), (briefly, 2), (briefly, 1))
    )
    chosen, between, count = max(forms, key=lambda form: form[2])
    in_full = sum(row_width(entry.label) + 2 + _SIZE_WIDTH * bool(entry.live) for entry in entries) - 2
    return sorted(chosen[:count], key=lambda entry: not entry.live), between, in_full <= width, len(entries) - count


def _count(entries: list[Entry], between: int, width: int) -> int:
    """How many fit, beside the number of the rest."""
    widths, count = [row_width(entry.label) + between for entry in entries], len(entries)
    while (
        count and sum(widths[:count]) + (len(f"+{len(entries) - count}") if count < len(entries) else -between) > width
    ):
        count -= 1
    return count
