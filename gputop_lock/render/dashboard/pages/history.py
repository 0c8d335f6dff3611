"""The history explorer: the meters, among which the cursor chooses, above that GPU's plots."""

from gputop_lock.render.dashboard.figures import history_pane
from gputop_lock.render.dashboard.meters import meter_columns, meters_pane
from gputop_lock.render.dashboard.pages.layout import Part, chrome_for, ready, stacked
from gputop_lock.render.dashboard.pane import Chrome, PaneRow
from gputop_lock.render.dashboard.scene import Scene
from gputop_lock.render.dashboard.targets import gpu_key


def history_page(scene: Scene, width: int, height: int) -> tuple[Chrome, list[PaneRow]]:
    chrome, gpus = chrome_for(width, height), scene.snapshot.gpus
    inner = chrome.inner(width)
    meters = meters_pane(scene, inner, meter_columns(scene, width, height))
    if not gpus:
        return chrome, stacked([[ready(meters, width, 4)]], chrome, height - 2)
    gpu = next((each for each in gpus if gpu_key(each) == scene.view.cursors.get("gpus")), gpus[0])
    title = f"History of GPU {gpu.label}" if width >= 60 else f"GPU {gpu.label}"
    lines = min(meters.height, max(1, min(height // 4, height - 20)))
    plots = Part(lambda lines: history_pane(scene, title, gpu, inner, lines), width, (1, 1, 1))
    return chrome, stacked([[Part(lambda _: meters, width, (1, lines, lines))], [plots]], chrome, height - 2)
