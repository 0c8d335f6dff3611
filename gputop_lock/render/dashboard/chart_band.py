"""The part of the screen that shows memory, utilisation or the timeline: one of them, or two where there is room."""

from typing import NamedTuple

from gputop_lock.render.dashboard.charts import charts_pane, lines_used, wanted_lines
from gputop_lock.render.dashboard.measures import MEMORY, UTILISATION
from gputop_lock.render.dashboard.pane import Chrome, Pane, PaneRow
from gputop_lock.render.dashboard.scene import Scene
from gputop_lock.render.dashboard.timeline import timeline_pane
from gputop_lock.render.dashboard.view import CHARTS, PaneName

_WIDE_ENOUGH_FOR_TWO = 116


class Band(NamedTuple):
    panes: tuple[tuple[PaneName, int], ...]  # each with its width
    count: int  # type: ignore[assignment]  # of GPUs
    chrome: Chrome
    stacked: bool = False

    @property
    def wants(self) -> tuple[int, int, int, int]:
        """Lines with which it is just legible, fair, good, and as large as is of use."""
        each = [self._wants(name, width) for name, width in self.panes]
        least, fair, good, most = (
            sum(lines) + self.chrome if self.stacked else max(lines) for lines in zip(*each, strict=True)
        )
        return fair if self.stacked else least, fair, good, most

    def _wants(self, name: PaneName, width: int) -> tuple[int, int, int, int]:
        if name == "timeline":
            keyed = self.count + (self.chrome is not Chrome.BOX)
            return self.count, self.count, keyed, keyed
        least, fair, good, most = wanted_lines(self.count, self.chrome.inner(width))
        if not self.stacked and self.panes[-1][0] == "timeline":
            return least, fair, fair, fair
        return least, fair, good, max(good, most * 3 // 4) if self.stacked else most

    def _used(self, name: PaneName, width: int, offer: int) -> int:
        if name == "timeline":
            return min(offer, self._wants(name, width)[-1])
        return lines_used(self.count, self.chrome.inner(width), offer, self.chrome)

    def shares(self, lines: int) -> list[int]:
        """The lines of each pane. Tiles come in whole rows, so together they may leave some over."""
        if not self.stacked:
            return [max(self._used(*pane, lines) for pane in self.panes)] * len(self.panes)
        upper, lower = self.panes
        lines -= self.chrome
        fair = self._wants(*upper)[1]
        below = self._used(*lower, max(1, lines - fair if lower[0] == "timeline" else lines // 2))
        return [self._used(*upper, max(1, lines - below)), below]

    def lines_used(self, offer: int) -> int:
        shares = self.shares(offer)
        return min(offer, sum(shares) + self.chrome if self.stacked else shares[0])

    def rows(self, scene: Scene, lines: int) -> list[PaneRow]:
        """They fill exactly so many lines."""
        heights = [lines] * len(self.panes)
        if self.stacked:
            below = self.shares(lines)[1]
            heights = [lines - self.chrome - below, below]
        panes = [
            (chart_pane(scene, name, self.chrome.inner(width), height, self.chrome), width)
            for (name, width), height in zip(self.panes, heights, strict=True)
        ]
        return (
            [([pane], height) for pane, height in zip(panes, heights, strict=True)]
            if self.stacked
            else [(panes, lines)]
        )


def band_for(chosen: PaneName, count: int, width: int, chrome: Chrome, spare: int, cramped: int) -> Band:
    """`spare` lines are left by all other panes, and `cramped` if a long queue is cut short."""
    two = [name for name in CHARTS if name in (chosen, CHARTS[CHARTS.index(chosen) - 1])]
    stacked = Band(tuple((name, width) for name in two), count, chrome, stacked=True)
    wide = width >= _WIDE_ENOUGH_FOR_TWO
    if stacked.wants[1] + chrome <= (spare if wide else cramped):
        return stacked
    left = width * 2 // 5 if "timeline" in two else width // 2
    beside = Band(((two[0], left), (two[1], width - left)), count, chrome)
    return beside if wide and beside.wants[1] + chrome <= cramped + 3 else Band(((chosen, width),), count, chrome)


def chart_pane(scene: Scene, name: PaneName, width: int, lines: int, chrome: Chrome) -> Pane:
    if name == "timeline":
        return timeline_pane(scene, width, lines, chrome)
    return charts_pane(scene, UTILISATION if name == "utilisation" else MEMORY, width, lines, chrome)
