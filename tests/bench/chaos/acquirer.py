"""A user's script that holds GPUs through `acquire`. It is copied to where every user can run it.

python acquirer.py WAY RECORDS ASK TIMES OPTIONS_AS_JSON [COMMAND...]
"""

import json
import multiprocessing.pool  # its exit handler, which joins the workers, is then older than any grant's
import os
import subprocess
import sys
import time

import gputop_lock


def record(end=""):
    line = f"{ask} {time.time():.6f} {os.environ['CUDA_VISIBLE_DEVICES']} {os.environ['GPULOCK_JOB']} {end}\n"
    with open(records, "a") as file:
        file.write(line)


def work(beats=1):
    for _ in range(beats):
        record()
        time.sleep(0.02)
    record("done")


def fork(beats):
    worker = multiprocessing.get_context("fork").Process(target=work, args=(beats,))
    worker.start()
    return worker


if __name__ == "__main__":
    way, records, ask, times, options, *command = sys.argv[1:]
    if way == "unjoined":
        gputop_lock.acquire(**json.loads(options))
        fork(10)
        sys.exit()
    for _ in range(int(times)):
        with gputop_lock.acquire(**json.loads(options)):
            record()
            if way == "alone":
                work()
            elif way == "fork":
                fork(4).join()
            else:
                subprocess.run(command)
            record()
