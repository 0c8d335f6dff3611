"""Times how long a killed job's lock, and its memory, outlast it."""

import contextlib
import fcntl
import threading
import time

import pynvml


class Release:
    """Make it just before the kill. It watches on threads, since the driver can block while it cleans up."""

    def __init__(self, claim, uuid, mib):
        self._times, self._stopped = {}, threading.Event()
        threading.Thread(target=self._watch_lock, args=(claim.open(),), daemon=True).start()
        threading.Thread(target=self._watch_memory, args=(uuid, mib, begun := threading.Event()), daemon=True).start()
        begun.wait(10)

    def _watch_lock(self, claim):
        with claim:  # a claim is alive while it is flocked
            fcntl.flock(claim, fcntl.LOCK_SH)
            self._times["lock"] = time.monotonic()

    def _watch_memory(self, uuid, mib, begun):
        with contextlib.suppress(pynvml.NVMLError):
            pynvml.nvmlInit()
            card = pynvml.nvmlDeviceGetHandleByUUID(uuid)
            freed = pynvml.nvmlDeviceGetMemoryInfo(card).used - (mib << 20)
            begun.set()
            while not self._stopped.wait(0.005):
                if pynvml.nvmlDeviceGetMemoryInfo(card).used <= freed:
                    self._times["memory"] = time.monotonic()
                    break
        begun.set()

    def stop(self):
        """When each of "lock" and "memory" came free, if it was seen to."""
        self._stopped.set()
        return dict(self._times)
