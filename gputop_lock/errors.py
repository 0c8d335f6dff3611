"""Failures that a user can act on, each with the exit status that it maps to."""

EXIT_USAGE = 2
EXIT_BUSY = 75
EXIT_STOPPED = 123
EXIT_TIME_LIMIT = 124
EXIT_FAILED = 125
EXIT_NOT_EXECUTABLE = 126
EXIT_NOT_FOUND = 127


class GpulockError(Exception):
    """gpulock itself could not do its work, as with an unusable state folder."""

    exit_status = EXIT_FAILED


class UsageError(GpulockError, ValueError):
    """A wrong argument or setting, or a request that this machine can never meet."""

    exit_status = EXIT_USAGE


class BusyError(GpulockError):
    """The GPUs did not come free in time, or the wait was cancelled."""

    exit_status = EXIT_BUSY


def shell_status(status: int) -> int:
    """As a shell gives a status that is negative for a signal."""
    return 128 - status if status < 0 else status
