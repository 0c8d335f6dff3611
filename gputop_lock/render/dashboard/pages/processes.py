"""Every process on a GPU, in a job or not, below the meters and, where they leave room, above the charts."""

from gputop_lock.render.dashboard.chart_band import Band, chart_pane
from gputop_lock.render.dashboard.meters import meter_columns, meters_pane
from gputop_lock.render.dashboard.pages.layout import Part, chrome_for, stacked
from gputop_lock.render.dashboard.pane import Chrome, PaneRow, remark
from gputop_lock.render.dashboard.process_table import Listed, listed, sorted_pane
from gputop_lock.render.dashboard.scene import Scene


def processes_page(scene: Scene, width: int, height: int) -> tuple[Chrome, list[PaneRow]]:
    chrome = chrome_for(width, height)
    inner, title = chrome.inner(width), scene.titled("Processes")
    if processes := [each for each in listed(scene) if each.uses and _passes(scene, each)]:
        table = sorted_pane(scene, title, processes, inner)
    else:
        narrowed = scene.view.filter or scene.view.mine_only
        table = remark("processes", title, "Nothing matches" if narrowed else "No process uses a GPU", inner)
    meters = meters_pane(scene, inner, meter_columns(scene, width, height))
    lines = meters.height
    spare = height - 2 - (table.length + 1 + chrome) - (lines + chrome)
    above = [Part(lambda _: meters, width, (lines,) * 3)] if spare >= 0 or lines + chrome <= height // 3 else []
    spare -= chrome
    band = Band(((scene.view.chart, width),), len(scene.usable), chrome)
    charted = band.lines_used(spare) if scene.usable and spare >= 8 else 0
    chart = Part(lambda lines: chart_pane(scene, scene.view.chart, inner, lines, chrome), width, (charted,) * 3)
    below = [chart] if charted else []
    return chrome, stacked([above, [Part(lambda _: table, width, (1, 1, 1))], below], chrome, height - 2, stretch=1)


def _passes(scene: Scene, each: Listed) -> bool:
    process, job = each.process, each.job
    about_job = (job.id, job.name) if job else ("no lock",)
    gpus = (f"gpu{gpu.label}" for gpu, _ in each.uses)
    return scene.passes(process.uid, process.pid, process.user, process.cmd, *about_job, *gpus)
