"""One process: what it is, its descendants and, if it is the viewer's own, its environment."""

from gputop_lock.base.text import plural
from gputop_lock.base.titles import nickname
from gputop_lock.base.units import format_duration, format_size
from gputop_lock.render.dashboard.pages.layout import chrome_for, ready, stacked
from gputop_lock.render.dashboard.pane import Chrome, Pane, PaneRow, listing, remark
from gputop_lock.render.dashboard.process_table import Listed, listed, tree_pane
from gputop_lock.render.dashboard.rows import Row, gap
from gputop_lock.render.dashboard.scene import Scene
from gputop_lock.render.dashboard.style import MUTED, PLAIN, STRONG, WARN
from gputop_lock.render.dashboard.table import Facts, dotted, fact_rows, wrapped
from gputop_lock.render.wording import reading

# These say the most about a GPU job, so they come first.
_FOREMOST = ("CUDA", "GPULOCK", "NCCL", "NVIDIA", "PYTORCH", "TORCH")


def process_page(scene: Scene, width: int, height: int) -> tuple[Chrome, list[PaneRow]]:
    chrome, everyone = chrome_for(width, height), listed(scene)
    inner = chrome.inner(width)
    this = next((each for each in everyone if each.key == scene.view.page.key), None)
    if this is None:
        pending = scene.extras.details is None and not scene.view.host
        pane = remark("facts", "Process", "Reading…" if pending else "It has ended.", inner)
        return chrome, stacked([[ready(pane, width, 1)]], chrome, height - 2)
    family = [each for each in everyone if each.facts]
    pane_rows = [
        [ready(listing("facts", f"Process {this.process.pid}", fact_rows(_facts(scene, this), inner)), width, 12)],
        [ready(tree_pane(scene, family, inner), width, 5)] if len(family) > 1 else [],
        [ready(_environment(scene, this, inner), width, 8)],
    ]
    return chrome, stacked(pane_rows, chrome, height - 2)


def _facts(scene: Scene, this: Listed) -> Facts:
    process, facts, job, details = this.process, this.facts, this.job, scene.extras.details
    found: Facts = [("Owner", [scene.in_full(process.uid, process.user)])]
    if job:
        found.append(("Job", dotted([(nickname(job.name, job.cmd or job.kind, 40), scene.style(job.id))], job.id)))
    elif this.uses:
        found.append(("Job", [("◇ outside the lock", WARN)]))
    for gpu, use in this.uses:
        share = "" if use.util is None else f"{use.util}% of its time"
        found.append((f"GPU {gpu.label}", dotted(format_size(use.used_mib), share, "" if use.compute else "graphics")))
    if facts:
        age = f"began {format_duration(scene.snapshot.at - facts.began)} ago"
        found.append(("State", dotted(facts.state, age, f"parent {facts.parent}")))
        usage = f"CPU {reading(facts.cpu_percent, '%')}", f"RAM {format_size(facts.ram_mib)}"
        found.append(("Host", dotted(*usage, plural(facts.threads, "thread"))))
    found.append(("Command", (details.command if details else "") or process.cmd or ""))
    return [*found, ("Folder", details.folder if details else "")]


def _environment(scene: Scene, this: Listed, width: int) -> Pane:
    view, details = scene.view, scene.extras.details
    title = f"Environment · /{view.filter}" if view.filter else "Environment"
    if not details or (variables := details.environment) is None:
        why = "Reading…" if details is None else "It can't be read."
        if view.host:
            why = "Not read from other servers."
        elif this.process.uid is None:
            why = "The pid may belong to another container, so nothing is read of it."
        elif not scene.is_mine(this.process.uid):
            why = "Shown only for your own processes."
        return remark("environment", title, why, width)

    def rows() -> list[Row]:
        shown: list[Row] = []
        for name, value in sorted(variables, key=lambda each: not each[0].startswith(_FOREMOST)):
            if view.matches(name, value):
                first, *rest = wrapped(f"{name}={value}", max(2, width - 2))
                shown.append([(first[: len(name)], STRONG), (first[len(name) :], PLAIN)])
                shown += [[gap(2), (line, PLAIN)] for line in rest]
        return shown or [[("Nothing matches" if view.filter else "Empty", MUTED)]]

    pane = listing("environment", title, scene.memo.get("environment", (variables, view.filter, width), rows))
    return pane._replace(note=[("as at its start · secrets masked", MUTED)])
