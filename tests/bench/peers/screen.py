"""What a full-screen program costs to open and to keep open."""

import os
import select
import statistics
import termios
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psutil

from tests.bench.peers.load import cpu_seconds
from tests.support import need

OURS, PEER = ("gpulock-tui",), ("nvitop", "--interval", "1")
COLUMNS, ROWS, OPENINGS, SETTLE_SECONDS = 160, 50, 7, 5
FIRST_READING = b"H100"


def read(terminal, seconds, until=None):
    seen, deadline = b"", time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > 0 and not (until is not None and until in seen and seen):
        if select.select([terminal], [], [], left)[0]:
            try:
                seen += os.read(terminal, 1 << 16)
            except OSError as error:
                raise AssertionError(f"the program closed its terminal after {seen[-3000:]!r}") from error
    assert until is None or until in seen, f"never drew {until}"
    return seen


@contextmanager
def opened(machine, command, **env):
    """The process, its terminal, and the seconds to its first frame with readings."""
    terminal, inner = os.openpty()
    termios.tcsetwinsize(inner, (ROWS, COLUMNS))
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), inner)
    began = time.monotonic()
    process = machine.spawn(
        need("setsid"), "--ctty", *command, env={"TERM": "xterm-256color"} | env, start_new_session=False, **streams
    )
    os.close(inner)
    try:
        read(terminal, 20, FIRST_READING)
        yield psutil.Process(process.pid), terminal, time.monotonic() - began
    finally:
        process.kill()
        process.wait()
        os.close(terminal)


def first_frame(machine, command):
    with opened(machine, command) as (_, _, seconds):
        return seconds


def first_key(machine):
    """The first frame is drawn before Textual has loaded, so keys answer later than that."""
    with opened(machine, OURS) as (_, terminal, seconds):
        began = time.monotonic()
        os.write(terminal, b"?")
        read(terminal, 20, b"Keys")
        return seconds + time.monotonic() - began


def steady_costs(machine, seconds):
    """Of both programs at once, because a busy machine slows whatever happens to run then."""

    def cost(process, terminal, _):
        read(terminal, SETTLE_SECONDS)
        before = cpu_seconds(process)
        written = len(read(terminal, seconds))
        return 100 * (cpu_seconds(process) - before) / seconds, process.memory_info().rss / 2**20, written / seconds

    with opened(machine, OURS) as ours, opened(machine, PEER) as peer, ThreadPoolExecutor() as pool:
        return list(pool.map(lambda each: cost(*each), (ours, peer)))


def key_delays(machine):
    """From `?` to the help on the screen."""
    delays = []
    with opened(machine, OURS) as (_, terminal, _):
        read(terminal, SETTLE_SECONDS)
        for _ in range(15):
            read(terminal, 0.3)
            began = time.monotonic()
            os.write(terminal, b"?")
            read(terminal, 5, b"Keys")
            delays.append(1000 * (time.monotonic() - began))
            read(terminal, 0.1)
            os.write(terminal, b"?")
    return delays


def compare(machine, seconds, report):
    openings = [[first_frame(machine, command) for command in (OURS, PEER)] for _ in range(OPENINGS)]
    ours, peer = map(statistics.median, zip(*openings, strict=True))
    report("first frame, s", ours, peer)
    report(
        "first key answered, s, against nvitop's first frame",
        statistics.median(first_key(machine) for _ in openings),
        peer,
    )
    costs = steady_costs(machine, seconds)
    for measure, *values in zip(("dashboard, % of a core", "memory, MiB", "bytes a second"), *costs, strict=True):
        report(measure, *values)
    delays = key_delays(machine)
    report("key to screen, median ms", statistics.median(delays))
    report("key to screen, slowest ms", max(delays))
