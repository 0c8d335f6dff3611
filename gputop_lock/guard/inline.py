"""Judges code that is written into the line itself, as in `python -c` or a heredoc."""

import re

from gputop_lock.guard import programs, signs
from gputop_lock.guard.demand import Demand

MAX_CODE = 100_000

_STRING_OR_COMMENT = (
    r"""(?s)#[^\n]*|\"\"\".*?(?:\"\"\"|\Z)|'''.*?(?:'''|\Z)|"(?:\\.|[^"\\\n])*"?|'(?:\\.|[^'\\\n])*'?"""
)
_DEVICE_STRING = r"(?i)/?(?:device:)?(?:cuda|gpu)(?::[\w{}]+|_hist|ExecutionProvider)?|auto"
_GPU_CODE = r"""(?x)
    \.cuda\( | \.to_gpu\( | \bcuda\.(?:jit|to_device|synchronize|Stream|Event|CUDAGraph|FloatTensor)\b
  | \b(?:CuArray|gpuArray|CUDA\.(?:rand|zeros|ones)|index_cpu_to_(?:all_)?gpu) | @cuda\b | \bdevice\ ?=\ ?[0-9]
  | \bdevice_map\ ?=\ ?<auto>
  | (?:\.to\(|device\(|autocast\(|(?:(?i:dev)\w{0,12}|\bd|location|providers|accelerator|method|task_type)\ ?=\ ?\[?)
    \ ?f?</?(?i:device:)?(?i:cuda|gpu)
"""
_ORDINAL = r"(?i)(?:(?:cuda|gpu):|\.cuda\(|set_device\(|<cuda>, ?|\bdevice ?= ?)([0-9]{1,4})[>),]"
_SETS_VISIBLE = r"""environ(?:\[|\.setdefault\()["']CUDA_VISIBLE_DEVICES["'](?:\] ?=|,) ?["']([0-9,]+)["']"""


def _keep_devices(found: re.Match[str]) -> str:
    content = found[0].strip("\"'")
    return f"<{content}>" if re.fullmatch(_DEVICE_STRING, content) else "<>"


def gpu_use(code: str) -> tuple[str, Demand] | None:
    """What in the code uses a GPU, and the devices that it names. Text in strings and comments is only data."""
    bare = re.sub(_STRING_OR_COMMENT, _keep_devices, code[:MAX_CODE])
    visible, count = re.search(_SETS_VISIBLE, code[:MAX_CODE]), re.search(r"parallel_size ?= ?([1-9][0-9]?)\b", bare)
    demand = Demand(visible and visible[1], tuple(dict.fromkeys(re.findall(_ORDINAL, bare))), count and count[1])
    if re.search(_GPU_CODE, bare):
        return "inline code that computes on a GPU", demand
    if set(re.findall(r"\b(\w+)\(", bare)) <= signs.QUERY_CALLS or re.search(r"(?i)platform\w{0,6}\W{1,8}cpu", code):
        return None
    for listed in re.findall(r"\b(?:import|from) +([\w., ]+)", bare):
        for module in listed.split(","):
            if (package := module.strip().partition(" ")[0].partition(".")[0]) in programs.GPU_PACKAGES:
                return f"inline code that uses {package}", demand
    return None


def is_query(code: str) -> bool:
    """Whether the code does no more than print versions and the like."""
    calls = set(re.findall(r"\b(\w+)\(", code[:MAX_CODE]))
    return bool(code) and calls <= signs.QUERY_CALLS
