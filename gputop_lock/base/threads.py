"""Background threads that neither delay the exit nor take signals away from the main thread."""

import importlib  # noqa: F401  (if one thread first imports it while another imports a part of it, it breaks for good)
import os
import signal
import threading
from collections.abc import Callable
from queue import SimpleQueue

# What a job's keeper waits for with sigwait, which works only if no other thread accepts them.
RELAYED = frozenset(
    {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM}
)
WAKE = signal.SIGRTMIN + 1  # a driver library written in Go unblocks SIGRTMIN itself, which would then kill us
AWAITED = RELAYED | {signal.SIGCHLD, signal.SIGWINCH, signal.SIGCONT, WAKE}


def start_daemon(name: str, work: Callable[[], object]) -> threading.Thread:
    thread = threading.Thread(target=work, name=name, daemon=True)
    before = signal.pthread_sigmask(signal.SIG_BLOCK, AWAITED)
    try:
        thread.start()  # inherits the mask
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
    return thread


_idle: list[SimpleQueue[Callable[[], object]]] = []
os.register_at_fork(after_in_child=_idle.clear)


def hand_off(work: Callable[[], object]) -> None:
    """Runs the work on an idle daemon thread, or else a new one: starting one costs as much as reading a GPU."""
    try:
        orders = _idle.pop()
    except IndexError:
        orders = SimpleQueue()
        start_daemon("worker", lambda: _serve(orders))
    orders.put(work)


def _serve(orders: SimpleQueue[Callable[[], object]]) -> None:
    while True:
        orders.get()()
        _idle.append(orders)
