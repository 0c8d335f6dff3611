import argparse
import shutil
import threading

from gputop_lock.base.files import describe
from gputop_lock.base.folders import Folders
from gputop_lock.base.text import clean, cut
from gputop_lock.base.units import format_span, parse_duration
from gputop_lock.cli.parser import Parser, checked
from gputop_lock.cli.terminal import shows_colour
from gputop_lock.config import load_settings
from gputop_lock.errors import GpulockError, UsageError
from gputop_lock.jobs.notices import say
from gputop_lock.model import Gpu, Snapshot
from gputop_lock.monitor.monitor import Monitor
from gputop_lock.monitor.sampler import Sampler
from gputop_lock.records.archive import LONGEST_SPAN, Past, read_archive
from gputop_lock.records.history import SPAN_SECONDS, STEP_SECONDS
from gputop_lock.scheduling.request import find_gpu, parse_devices

_SHORTEST_SPAN = 10.0
_DEFAULT_SPAN = 3600.0


def configure(parser: Parser) -> None:
    parser.add_argument("--since", type=checked(_span), metavar="D", help="how far back, up to 31d (default 1h)")
    parser.add_argument(
        "--devices", "--gpu", type=checked(parse_devices), metavar="0,2", help="only these GPUs, by index or UUID"
    )
    parser.add_argument("--record", action="store_true", help="plot nothing, and keep sampling until stopped")
    parser.examples("gpulock history --since 7d --devices 0", "nohup gpulock history --record &")


def _span(spelled: str) -> float:
    if not _SHORTEST_SPAN <= (seconds := parse_duration(spelled)) <= LONGEST_SPAN:
        raise UsageError(f"must be from {format_span(_SHORTEST_SPAN)} to {format_span(LONGEST_SPAN)}")
    return seconds


def main(args: argparse.Namespace) -> int:
    monitor = Monitor(load_settings(), Folders.locate())
    if args.record:
        if args.since or args.devices:
            raise UsageError("--record samples every GPU and plots nothing: leave out --since and --devices")
        return _record(monitor)
    snapshot, span = monitor.snapshot(events=False), args.since or _DEFAULT_SPAN
    for problem in snapshot.problems:
        say(problem)
    past = Past.recent(snapshot, span)
    if span > SPAN_SECONDS or not snapshot.gpus or not past.samples:
        past = read_archive(monitor.folders, span, snapshot.at, {gpu.uuid: gpu.label for gpu in snapshot.gpus})
    # With no driver to ask, the archive still knows what the GPUs were called.
    recorded = sorted({label for sample in past.samples for label in sample.gpus}, key=lambda each: (len(each), each))
    gpus = list(snapshot.gpus) or [gpu for label in recorded if (gpu := _called(label))]
    if args.devices and gpus:
        gpus = list(dict.fromkeys(find_gpu(name, gpus) for name in args.devices))
    if any(gpu.label in recorded for gpu in gpus):
        _print(snapshot, past, gpus)
    else:
        print(f"Nothing was recorded in the last {format_span(span)}.")
        print("Samples are taken while a job, a dashboard or `gpulock history --record` runs.")
    return 0


def _called(label: str) -> Gpu | None:
    index, _, instance = label.partition(":")
    return Gpu(int(index), "", instance=int(instance) if instance.isdecimal() else None) if index.isdecimal() else None


def _print(snapshot: Snapshot, past: Past, gpus: list[Gpu]) -> None:
    from gputop_lock.render.history_plot import history_plot  # a recorder does without plotext

    width, lines = shutil.get_terminal_size((100, 30))
    width = min(width, 400)
    least = 9 if width >= 150 else 16
    height = max(least, min(48, (lines - 2) // len(gpus) - 2))
    colour = shows_colour()
    for number, gpu in enumerate(gpus):
        parts = f"GPU {gpu.label}", gpu.name.removeprefix("NVIDIA "), snapshot.host, f"last {format_span(past.span)}"
        heading = cut(" · ".join(filter(None, parts)), width)
        plots = history_plot(past, gpu, snapshot.at, width, height, colour)
        print("\n" * (number > 0) + (f"\x1b[1m{heading}\x1b[0m" if colour else heading))
        print("\n".join(line.rstrip() for line in plots.splitlines()).rstrip("\n"))


def _record(monitor: Monitor) -> int:
    monitor.folders.prepare()
    try:
        folder = monitor.folders.my_records()
    except OSError as error:
        raise GpulockError(clean(f"can't record: {describe(error)}. `gpulock doctor` says how to mend it")) from None
    said: set[str] = set()

    def tell_troubles(snapshot: Snapshot) -> None:
        nonlocal said
        driver = snapshot.driver
        troubles = {*snapshot.problems, *([] if driver.state == "ok" else [f"no readings: {driver.message}"])}
        new, said = troubles - said, troubles
        for trouble in sorted(new):
            say(trouble)

    say(f"recording into {clean(folder.path)} until stopped")
    Sampler(monitor, STEP_SECONDS, tell_troubles).start()
    threading.Event().wait()  # until a signal ends it
    return 0
