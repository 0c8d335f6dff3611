"""Plots with axes, as panes. plotext is slow, so it is loaded and run only by the Scene's plotter."""

from collections.abc import Callable, Hashable

from gputop_lock.model import Gpu, Job
from gputop_lock.render.dashboard.pane import Pane, listing, remark
from gputop_lock.render.dashboard.rows import Row, runs
from gputop_lock.render.dashboard.scene import Scene
from gputop_lock.render.dashboard.style import ACCENT, FAINT, MUTED, PLAIN, CellStyle, badge
from gputop_lock.render.dashboard.view import SPANS
from gputop_lock.render.wording import loss_figure

_BRAILLE = range(0x2800, 0x2900)


def history_pane(scene: Scene, title: str, gpu: Gpu, width: int, lines: int) -> Pane:
    past, end, view = scene.past, scene.snapshot.at, scene.view

    def paint() -> list[Row]:
        from rich.text import Text

        from gputop_lock.render.history_plot import history_plot

        assert past is not None
        rows = []
        for line in Text.from_ansi(history_plot(past, gpu, end, width, lines, colour=True)).split():
            styles = [PLAIN] * len(line)
            for start, stop, found in line.spans:
                if not isinstance(found, str):
                    styles[start:stop] = [CellStyle(found.color and found.color.number, bold=bool(found.bold))] * (
                        stop - start
                    )
            rows.append(runs(list(zip(line.plain, styles, strict=True))))
        return rows

    if past is None:
        pane = remark("plot", title, "Reading the history…", width)
    elif not any(gpu.label in sample.gpus for sample in past.samples):
        nothing = f"Nothing was recorded in the last {SPANS[view.span]}. Samples are taken while a job, a dashboard"
        pane = remark("plot", title, f"{nothing} or gpulock history --record runs.", width)
    else:
        # Drawn anew when it has moved by half a column, or a long history has been read again.
        stamp = end // (view.span / width / 2), scene.extras.past, len(past.samples) < 8 and past
        pane = _plotted(scene, title, (gpu.uuid, view.span, width, lines), stamp, paint)
    tabs: Row = []
    for span, name in SPANS.items():
        style = badge(ACCENT) if span == view.span else MUTED
        tabs.append((f" {name} ", style._replace(click=f"span {span}")))
    return pane._replace(note=tabs, inert=True)


def loss_pane(scene: Scene, job: Job, width: int, lines: int) -> Pane:
    progress, style = job.progress, scene.style(job.id)

    def paint() -> list[Row]:
        from gputop_lock.render.value_plots import loss_plot

        heading, *plot = loss_plot(progress.curve, width, lines + 1, False, progress.curve_ends_at).split("\n")
        rows = [runs([(glyph, _style_of(glyph, style)) for glyph in line]) for line in plot]
        if "log" in heading and width >= 30:
            rows[0] = [(plot[0][:-13], FAINT), (" log scale ", MUTED), (plot[0][-2:], FAINT)]
        return rows or [[("No room for the curve", MUTED)]]

    pane = _plotted(scene, "Loss", (job.id, width, lines, style), (progress.curve, progress.curve_ends_at), paint)
    ends = [loss_figure(loss) for loss in (progress.first_loss, progress.loss) if loss is not None]
    return pane._replace(note=[(" → ".join(ends), PLAIN)], inert=True)


def _style_of(glyph: str, curve: CellStyle) -> CellStyle:
    return curve if ord(glyph) in _BRAILLE else MUTED if glyph.isascii() else FAINT


def _plotted(scene: Scene, title: str, subject: Hashable, stamp: object, paint: Callable[[], list[Row]]) -> Pane:
    rows = scene.extras.plotter((scene.view.host, subject), stamp, paint)
    return listing("plot", title, rows or [[("Drawing…", MUTED)]])
