import argparse
import json
import shutil

from gputop_lock.autopilot.assessment import assess
from gputop_lock.autopilot.training.watcher import LogWatcher
from gputop_lock.base.folders import Folders
from gputop_lock.base.text import clean
from gputop_lock.cli.parser import Parser
from gputop_lock.cli.terminal import shows_colour
from gputop_lock.config import load_settings
from gputop_lock.errors import UsageError
from gputop_lock.model import Progress
from gputop_lock.monitor.monitor import Monitor
from gputop_lock.render import analysis

_PLOT_COLUMNS, _PLOT_ROWS = 100, 16
_NOT_PLAIN_TEXT = {
    b"\x1f\x8b": "is compressed: pipe it in, as in `zcat LOG | gpulock analyze -`",
    b"\xff\xfe": "is UTF-16: pipe it in, as in `iconv -f UTF-16 LOG | gpulock analyze -`",
}


def configure(parser: Parser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON, for programs")
    parser.add_argument(
        "log", nargs="?", metavar="LOG", help="a training log, or - for stdin; without it, the live GPUs"
    )
    parser.examples("gpulock analyze", "gpulock analyze train.log", "gpulock logs --raw k3f | gpulock analyze -")


def main(args: argparse.Namespace) -> int:
    settings = load_settings()
    if args.log is None:
        snapshot = Monitor(settings, Folders.locate()).glance()
        live = snapshot, assess(snapshot, settings.alerts)
        print(json.dumps(analysis.live_json(*live)) if args.json else analysis.live_text(*live))
        return 0
    watcher = _read(args.log, settings.alerts.loss_pattern)
    standing = watcher.standing()
    progress, left = watcher.progress()._replace(fraction=standing.fraction), standing.seconds_left
    print(
        json.dumps(analysis.log_json(progress, left))
        if args.json
        else analysis.log_text(progress, left, _plot(progress))
    )
    return 0


def _read(path: str, loss_pattern: str) -> LogWatcher:
    watcher = LogWatcher(loss_pattern)
    try:
        with open(0 if path == "-" else path, "rb") as log:
            if cause := _NOT_PLAIN_TEXT.get(log.peek(2)[:2]):  # it would pass for a healthy log
                raise UsageError(f"{clean(path)} {cause}")
            while chunk := log.read(1 << 20):
                watcher.feed(chunk)
    except OSError as error:
        raise UsageError(f"{clean(path)}: {error.strerror}") from None
    watcher.finish()
    return watcher


def _plot(progress: Progress) -> str:
    from gputop_lock.render.value_plots import loss_plot  # plotext is slow to import

    colour = shows_colour()
    return loss_plot(
        progress.curve,
        min(_PLOT_COLUMNS, shutil.get_terminal_size().columns),
        _PLOT_ROWS,
        colour,
        progress.curve_ends_at,
    )
