"""Runs a stretch of a trace with real processes, a uid for each user, and compares the waits with its replay.

    python -m tests.bench.live_slice TRACE.csv --gpus N [--first 0] [--jobs 100] [--seconds 300]

Needs root. Time is squeezed so that the stretch's work would fill the server for `--seconds`, and its submissions take
half of that. No job is shorter than a second, or longer than a third of the whole.
"""

import argparse
import json
import random
import shutil
import statistics
import subprocess
import time
from functools import cache

from tests.bench.replay import Replay, read_trace
from tests.support import driver
from tests.support.machine import ML1, Machine, install_for_everyone, open_folder

JOB = 'echo "$1 $EPOCHREALTIME" >>starts; sleep "$2"'
LOOK_SECONDS = 3  # as often as real waiters look
APART = 0.4  # between submissions, so that a command's start-up does not reorder them


def squeezed(rows, gpus, seconds):
    longest = sorted(row.duration_s for row in rows)[int(0.9 * len(rows))]
    scale = gpus * seconds / sum(row.gpus * min(row.duration_s, longest) for row in rows)
    span, first = max(1, rows[-1].submit_s - rows[0].submit_s), rows[0].submit_s
    return [
        row._replace(
            submit_s=APART * number + (row.submit_s - first) / span * max(0, seconds / 2 - APART * len(rows)),
            duration_s=round(min(seconds / 3, max(1, scale * min(row.duration_s, longest))), 2),
            forecast_s=None,
        )
        for number, row in enumerate(rows)
    ]


def live_starts(rows, machine):
    uids = {user: uid for uid, user in enumerate(sorted({row.user for row in rows}), ML1)}
    (starts := machine.work / "starts").touch()
    starts.chmod(0o666)
    machine.folders.prepare()
    machine.gpulock("run", "--", "true", uid=ML1 - 1)
    began, jobs = time.time(), []
    for number, row in enumerate(rows):
        time.sleep(max(0, began + row.submit_s - time.time()))
        command = "bash", "-c", JOB, "job", str(number), str(row.duration_s)
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "uid": uids[row.user]}
        jobs.append(machine.start("run", "--gpus", str(row.gpus), "--", *command, **quiet))
    assert all(job.wait() == 0 for job in jobs)
    found = {int(number): float(at) - began for number, at in map(str.split, starts.read_text().splitlines())}
    return [found[number] for number in range(len(rows))]


def jittered(rows, seed):
    """Each job comes and ends up to 0.3 s late, as real ones do. One changed decision changes all later ones."""
    late = random.Random(seed).random
    return [
        row._replace(submit_s=row.submit_s + 0.3 * late(), duration_s=row.duration_s + 0.3 * late()) for row in rows
    ]


def figures(rows, starts):
    waits = [start - row.submit_s for row, start in zip(rows, starts, strict=True)]
    end = max(start + row.duration_s for row, start in zip(rows, starts, strict=True))
    return {"mean_wait": round(statistics.fmean(waits), 1), "worst": round(max(waits), 1), "end": round(end, 1)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("trace")
    parser.add_argument("--gpus", type=int, required=True)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=100)
    parser.add_argument("--seconds", type=float, default=300)
    args = parser.parse_args()
    rows = squeezed(read_trace(args.trace)[args.first :][: args.jobs], args.gpus, args.seconds)
    folder = open_folder()
    machine = Machine(driver.build(folder), cache(lambda: install_for_everyone(folder)), args.gpus)
    try:
        live, replayed = live_starts(rows, machine), Replay(rows, args.gpus, LOOK_SECONDS).run()
    finally:
        machine.close()
        shutil.rmtree(folder)
    spread = [figures(rows, Replay(jittered(rows, seed), args.gpus, LOOK_SECONDS).run()) for seed in range(30)]
    ranges = {key: [min(each[key] for each in spread), max(each[key] for each in spread)] for key in spread[0]}
    print(json.dumps({"replays_with_jitter": ranges}))
    apart = [abs(one - other) for one, other in zip(live, replayed, strict=True)]
    print(
        json.dumps(
            {"jobs": len(rows), "users": len({row.user for row in rows}), "wide": sum(row.gpus > 1 for row in rows)}
        )
    )
    print(json.dumps({"live": figures(rows, live), "replay": figures(rows, replayed)}))
    print(
        json.dumps(
            {
                "median_seconds_apart": round(statistics.median(apart), 1),
                "correlation": round(statistics.correlation(live, replayed), 3),
            }
        )
    )
