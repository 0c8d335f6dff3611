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
    entries, with_sizes, hidden = scene.memo.get(
        (measure.pane, "legend"), inputs, lambda: _fitting(_entries(scene, charts, live), width)
    )
    row: Row = []
    for entry in entries:
        row += [gap(2), *entry.label] if row else entry.label
        if entry.live and with_sizes and measure is MEMORY:
            row.append((f" {format_size(sum(sizes[job] for job in entry.live))}", MUTED))
    return [*row, (f"  +{hidden}", MUTED)] if row and hidden else row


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
        entries.append(Entry([*swatches, (f" {name}", PLAIN if holding else MUTED)], holding))
    lead = next((entry for entry in entries if entry.live), None)
    return sorted(entries, key=lambda entry: entry is not lead)


def _fitting(entries: list[Entry], width: int) -> tuple[list[Entry], bool, int]:
    """Those to show, with the running first; whether their sizes fit too; and how many are left out."""
    widths = [row_width(entry.label) + 2 for entry in entries]
    count = len(entries)
    while count and sum(widths[:count]) - 2 + len(f"  +{len(entries)}") * (count < len(entries)) > width:
        count -= 1
    with_sizes = sum(widths) - 2 + sum(_SIZE_WIDTH for entry in entries if entry.live) <= width
    return sorted(entries[:count], key=lambda entry: not entry.live), with_sizes, len(entries) - count
