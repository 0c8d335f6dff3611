"""How far the start that a job is told at its submission lies from its real start, in replays of traces.

    python -m tests.bench.start_errors --gpus N TRACE.csv...

Only jobs that have to wait count. It also counts the loans that ran late.
 The traces are those of `tests.bench.replay`.
"""

import argparse
import json
import statistics
from collections import defaultdict

from gputop_lock.scheduling.forecast import MOST_ROUNDS, start_of
from tests.bench.replay import EPOCH, Replay, read_trace


def outcomes(rows, gpus, late_loans):
    """For each job that waits: what its expected start rests on, its expected wait and its real one."""
    told = {}

    def ask(replay, number):
        machine = replay.machine(depth=MOST_ROUNDS)
        job = next((job for job in machine.queue if job.id == str(number)), None)
        told[number] = job and start_of(job, machine)

    starts = (replay := Replay(rows, gpus)).run(ask)
    late_loans += [rows[number].duration_s > seconds for number, seconds in replay.loans.items()]
    for number, (row, start) in enumerate(zip(rows, starts, strict=True)):
        expected = told[number] and told[number].at - EPOCH - row.submit_s
        if start > row.submit_s or expected:
            yield (told[number].basis or "at once") if told[number] else "none", expected, start - row.submit_s


def summary(found):
    by_basis = defaultdict(list)
    for basis, expected, real in found:
        by_basis[basis].append((expected, real))
    for basis, pairs in sorted(by_basis.items()):
        line = {"basis": basis, "share_of_waiters": round(len(pairs) / len(found), 3)}
        if basis != "none":
            errors = [abs(expected - real) / max(real, expected, 60) for expected, real in pairs]
            line["median_error_of_the_wait"] = round(statistics.median(errors), 2)
            line["within_a_factor_of_two"] = round(statistics.fmean(error <= 0.5 for error in errors), 2)
            line["no_later_than_told"] = round(statistics.fmean(real <= 1.1 * told + 60 for told, real in pairs), 2)
        yield line


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("traces", nargs="+")
    parser.add_argument("--gpus", type=int, required=True)
    args = parser.parse_args()
    late = []
    for line in summary([each for path in args.traces for each in outcomes(read_trace(path), args.gpus, late)]):
        print(json.dumps(line))
    print(json.dumps({"loans": len(late), "ran_late": sum(late)}))
