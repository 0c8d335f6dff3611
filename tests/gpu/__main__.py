"""Checks gputop-lock on one idle NVIDIA GPU.

Exits with 0 if nothing differs, 1 if something does, and 2 if there is no GPU to use.
"""

import argparse
import json
import os
import platform
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

from tests.gpu.choice import NoGpuError, choose, is_idle_again
from tests.gpu.dashboard import Dashboard
from tests.gpu.rig import GaveUpError, Rig
from tests.gpu.scenes import Scenes
from tests.gpu.smi import SmiError
from tests.gpu.table import DIFFERS, PASS, SKIPPED, Table

_SECONDS = 390  # leaves 90 of 8 minutes for installing and clearing up
_FILES = ("report.txt", "result.json", "log.txt", "dashboard.png", "idle.nvml", "busy.nvml")


def parse_arguments():
    parser = argparse.ArgumentParser(prog="sh tests/gpu/run WHEELS", description=__doc__)
    parser.add_argument("out", type=Path, nargs="?", default=Path("build/gpu-check"), help="default %(default)s")
    parser.add_argument("--only", action="append", choices=Scenes.ORDER, help="run this scene; repeatable")
    parser.add_argument("--patience", type=float, default=40, metavar="S", help="for each wait; default %(default)s")
    return parser.parse_args()


def play(rig, table, scenes, names):
    for position, name in enumerate(names):
        try:
            if rig.seconds_left <= 0:
                raise GaveUpError("the time is up")
            rig.wait_for(lambda: is_idle_again(rig.smi, rig.card), "the GPU to be idle; is someone else on it?")
        except (GaveUpError, SmiError) as error:
            table.begin("Stopped")
            table.check(f"not run: {', '.join(names[position:])}", False, str(error))
            return
        try:
            getattr(scenes, name)()
        except Exception as error:  # a strange machine is what this is for, and the other scenes may yet tell more
            rig.log(name, traceback.format_exc())
            table.check(f"the rest of {name}", False, str(error) if isinstance(error, GaveUpError) else repr(error))
        finally:
            rig.clear()


def check(rig, table, out, names):
    began, simulated = time.monotonic(), "NVML_SIM" in os.environ
    rig.use(card := choose(rig.smi, rig.cuda_uuids))
    label = f"{'SIMULATED ' * simulated}{card.name}, driver {card.driver}"
    software = f"{rig.output_of('gpulock', '--version').strip()}, Python {platform.python_version()}"
    software += f", Linux {platform.release()} {platform.machine()}, {'root' if os.geteuid() == 0 else 'not root'}"
    table.say(f"GPU {card.index}: {label}\n{software}")
    dashboard = Dashboard(rig)  # first, as it keeps the driver awake on a machine without persistence mode
    scenes = Scenes(rig, table, dashboard, out, label)
    try:
        play(rig, table, scenes, names)
    finally:
        dashboard.kill()
    seconds, counts = round(time.monotonic() - began), table.counts
    result = {"simulated": simulated, "card": card._asdict(), "software": software, "seconds": seconds}
    (out / "result.json").write_text(json.dumps(result | {"rows": table.rows, "recorded": scenes.recorded}, indent=1))
    table.say(f"\n{label}: {counts[PASS]} pass, {counts[DIFFERS]} differ, {counts[SKIPPED]} skipped, in {seconds} s")
    print(f"The result is in {out}")
    return 1 if counts[DIFFERS] else 0


def main():
    args = parse_arguments()
    out = args.out.resolve()
    out.mkdir(parents=True, exist_ok=True)
    for name in _FILES:
        (out / name).unlink(missing_ok=True)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    table = Table(out / "report.txt")
    with tempfile.TemporaryDirectory(prefix="gpu-check-", ignore_cleanup_errors=True) as folder:
        rig = Rig(Path(folder), out / "log.txt", _SECONDS, args.patience)
        try:
            return check(rig, table, out, [name for name in Scenes.ORDER if name in (args.only or Scenes.ORDER)])
        except (NoGpuError, SmiError, GaveUpError, FileNotFoundError) as error:
            table.say(f"Nothing was checked: {error}")
            return 2


sys.exit(main())
