"""A terminal dashboard and a fair lock for shared NVIDIA GPUs."""

from gputop_lock.errors import BusyError, GpulockError, UsageError

__version__ = "0.2.0"
__all__ = ["BusyError", "GpulockError", "Grant", "Snapshot", "UsageError", "acquire", "release", "snapshot"]

TYPE_CHECKING = False  # spares every command the import of `typing`
if TYPE_CHECKING:
    from gputop_lock.api import Grant, acquire, release, snapshot
    from gputop_lock.model import Snapshot
else:

    def __getattr__(name: str) -> object:
        """The API is loaded on first use, because every command imports this package."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from importlib import import_module

        return getattr(import_module("gputop_lock.api"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
