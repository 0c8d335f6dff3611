"""Background threads that neither delay the exit nor take signals away from the main thread."""

import signal
import threading
from collections.abc import Callable

# What a job's keeper waits for with sigwait, which works only if no other thread accepts them.
RELAYED = frozenset(
    {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM}
)
WAKE = signal.SIGRTMIN
AWAITED = RELAYED | {signal.SIGCHLD, signal.SIGWINCH, signal.SIGCONT, WAKE}


def start_daemon(name: str, work: Callable[[], object]) -> threading.Thread:
    thread = threading.Thread(target=work, name=name, daemon=True)
    before = signal.pthread_sigmask(signal.SIG_BLOCK, AWAITED)
    try:
        thread.start()  # inherits the mask
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
    return thread
