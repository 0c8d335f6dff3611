"""A program to run, not to import: it saves a checkpoint on TERM, for which it needs its workers and its stdout.

Arguments: `stubborn` never ends by itself; `gpu` shows on the GPU; `acquire=SECONDS` takes the GPU from within, with 0
for no limit.
"""

import contextlib
import os
import signal
import socket
import sys
import time


def start_worker():
    """As a DataLoader's, it dies of TERM. It does not notice its parent's end, so somebody has to stop it."""
    ours, theirs = socket.socketpair()
    if pid := os.fork():
        theirs.close()
        return pid, ours
    try:
        while theirs.recv(1):
            theirs.send(b"!")
    finally:
        time.sleep(600)
        os._exit(0)


def answers(line):
    with contextlib.suppress(OSError):
        line.send(b"?")
        return line.recv(1) == b"!"
    return False


def note(name, *words):
    with open(name, "a") as file:
        print(*words, file=file)


def train():
    workers = dict(start_worker() for _ in range(2))
    if "gpu" in sys.argv:
        note(f"{os.environ['NVML_SIM']}/procs/{os.getpid()}", "gpu=0 mem=2000 util=90")
    told = []
    signal.signal(signal.SIGTERM, lambda *_: told.append(True))
    # A byte for each delivery: Python's own handler runs once for several that come together.
    signal.set_wakeup_fd(os.open("signals", os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NONBLOCK))
    note("trainer.started", os.getpid(), os.environ["GPULOCK_JOB"], *workers)
    while not told:
        time.sleep(0.05)
    time.sleep(0.7)  # the rest of the step
    try:
        os.write(1, b"saving\n")
    except BrokenPipeError:
        note("checkpoint", "lost: nobody reads stdout")
    else:
        note("checkpoint", "saved" if all(map(answers, workers.values())) else "lost: a worker has died")
    if "stubborn" in sys.argv:
        time.sleep(600)


def grant():
    for argument in sys.argv:
        if argument.startswith("acquire="):
            import gputop_lock

            return gputop_lock.acquire(time=int(argument.partition("=")[2]) or None)
    return contextlib.nullcontext()


if __name__ == "__main__":
    with grant():
        train()
