"""Plots with axes, as panes. plotext is slow, so it is loaded and run only by the Scene's plotter."""

from collections.abc import Callable, Hashable

from gputop_lock.model import Gpu, Job
from gputop_lock.render.dashboard.ink import ACCENT, FAINT, MUTED, PLAIN, Ink, badge
from gputop_lock.render.dashboard.pane import Pane, listing, remark
from gputop_lock.render.dashboard.rows import Row, runs
from gputop_lock.render.dashboard.scene import Scene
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
            inks = [PLAIN] * len(line)
            for start, stop, style in line.spans:
                if not isinstance(style, str):
                    inks[start:stop] = [Ink(style.color and style.color.number, bold=bool(style.bold))] * (stop - start)
            rows.append(runs(list(zip(line.plain, inks, strict=True))))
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
        ink = badge(ACCENT) if span == view.span else MUTED
        tabs.append((f" {name} ", ink._replace(click=f"span {span}")))
    return pane._replace(note=tabs, inert=True)


def loss_pane(scene: Scene, job: Job, width: int, lines: int) -> Pane:
    progress, ink = job.progress, scene.ink(job.id)

    def paint() -> list[Row]:
        from gputop_lock.render.loss_plot import loss_plot

        heading, *plot = loss_plot(progress.curve, width, lines + 1, False, progress.curve_ends_at).split("\n")
        rows = [runs([(glyph, _ink_of(glyph, ink)) for glyph in line]) for line in plot]
        if "log" in heading and width >= 30:
            rows[0] = [(plot[0][:-13], FAINT), (" log scale ", MUTED), (plot[0][-2:], FAINT)]
        return rows or [[("No room for the curve", MUTED)]]

    pane = _plotted(scene, "Loss", (job.id, width, lines, ink), (progress.curve, progress.curve_ends_at), paint)
    ends = [loss_figure(loss) for loss in (progress.first_loss, progress.loss) if loss is not None]
    return pane._replace(note=[(" → ".join(ends), PLAIN)], inert=True)


def _ink_of(glyph: str, curve: Ink) -> Ink:
    return curve if ord(glyph) in _BRAILLE else MUTED if glyph.isascii() else FAINT


def _plotted(scene: Scene, title: str, subject: Hashable, stamp: object, paint: Callable[[], list[Row]]) -> Pane:
    rows = scene.extras.plotter((scene.view.host, subject), stamp, paint)
    return listing("plot", title, rows or [[("Drawing…", MUTED)]])
