"""Records the driver's raw answers, and judges what each call cost."""

import json
import statistics
import sys
from collections import defaultdict

import pynvml

# Some twenty calls a card, and the dashboard reads every second.
LIMIT_MS = 50
_START_LIMIT_MS = 10_000  # after which gpulock calls the driver silent
_STARTING = ("nvmlInit", "nvmlDeviceGetHandleByIndex")  # these wake a card that has no persistence mode
_CODES = {code: name[11:] for name, code in vars(pynvml).items() if name.startswith("NVML_ERROR_")}
_CODES[pynvml.NVML_SUCCESS] = "SUCCESS"
# Answers that say "this card or driver has none", "nothing to list" and "ask again with room".
_USUAL = {"SUCCESS", "NOT_SUPPORTED", "FUNCTION_NOT_FOUND", "DEPRECATED", "NOT_FOUND", "INSUFFICIENT_SIZE"}


def readings_of(status):
    """What `status --json` has from the driver alone: nothing on owners or commands."""
    sizes = [[[each["pid"], each["used_mib"]] for each in gpu["processes"]] for gpu in status["gpus"]]
    gpus = [gpu | {"processes": each, "state": None} for gpu, each in zip(status["gpus"], sizes, strict=True)]
    return {"driver": status["driver"], "gpus": gpus}


def record(rig, path, label):
    """Returns the readings that gpulock made of the recorded answers, which a replay has to give again."""
    path.write_text(f"# {label}\n")
    recorder = sys.executable, "-m", "tests.gpu.recorder", str(path)
    status = json.loads(rig.output_of(*recorder, "status", "--json"))
    rig.output_of(*recorder, "stream", "--once")
    rig.output_of(*recorder, "--repeat", rig.card.uuid)
    return readings_of(status)


def judge(table, path):
    times, answers = defaultdict(list), defaultdict(set)
    for line in path.read_text().splitlines()[1:]:
        call, code, microseconds, *_ = line.split()
        times[call].append(int(microseconds) / 1000)
        answers[call].add(_CODES.get(int(code), f"error {code}"))
    for call, each in times.items():
        median, limit = statistics.median(each), _START_LIMIT_MS if call.startswith(_STARTING) else LIMIT_MS
        seen = f"{median:.3f} ms, at most {max(each):.3f} in {len(each)}: {', '.join(sorted(answers[call]))}"
        table.check(call, median <= limit and answers[call] <= _USUAL, seen)
