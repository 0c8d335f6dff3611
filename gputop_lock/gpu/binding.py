"""Imports pynvml without `ctypes.util`, which it imports and never uses, and which costs as much as pynvml itself."""

import sys
from importlib import import_module
from types import ModuleType

_UNUSED = "ctypes.util"


def _find_library(name: str) -> str | None:
    found: str | None = import_module(_UNUSED).find_library(name)
    return found


# In someone else's program, another thread could come upon the stand-in.
if _UNUSED not in sys.modules and "gputop_lock.cli.main" in sys.modules:
    sys.modules[_UNUSED] = ModuleType(_UNUSED)
    vars(sys.modules[_UNUSED])["find_library"] = _find_library
    try:
        import pynvml
    finally:
        del sys.modules[_UNUSED]
import pynvml  # noqa: E402

__all__ = ["pynvml"]
