"""Loads `rich_bars` when a watched job imports Rich's live display, and runs the sitecustomize that this one hides.

Every Python that a job starts runs this file, whatever its version: hence the old syntax, and no slow import.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any  # noqa: F401

_FOLDER = os.path.dirname(os.path.abspath(__file__))


class _RichFinder:
    """Leaves the finding to the other finders, and adds a step to the loading of `rich.live`."""

    searching = False

    def find_spec(self, name, path=None, target=None):
        # type: (str, Any, Any) -> Any
        if name != "rich.live" or self.searching:
            return None
        import importlib.util

        self.searching = True
        try:
            spec = importlib.util.find_spec(name)  # type: Any
            load = spec.loader.exec_module

            def load_and_extend(module):
                # type: (Any) -> None
                load(module)
                if module.__name__ == name:
                    _extend(module)

            spec.loader.exec_module = load_and_extend
            return spec
        except Exception:
            return None
        finally:
            self.searching = False


def _extend(module):
    # type: (Any) -> None
    try:
        import importlib.util

        spec = importlib.util.spec_from_file_location("gpulock_rich_bars", _FOLDER + "/rich_bars.py")  # type: Any
        rich_bars = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(rich_bars)
        rich_bars.extend(module.Live)
    except Exception:  # the job then runs as it would without gpulock
        pass


def _run_the_hidden_one():
    # type: () -> None
    sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != _FOLDER]
    this = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if getattr(error, "name", "sitecustomize") != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", this)


if __name__ == "sitecustomize":
    if sys.version_info >= (3, 7):  # noqa: UP036
        sys.meta_path.insert(0, _RichFinder())
    _run_the_hidden_one()
