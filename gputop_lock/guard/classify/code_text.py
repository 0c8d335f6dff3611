"""Looks for GPU work in code without parsing it: in the line itself, or in a file that can't be parsed."""

import re

from gputop_lock.guard import tables
from gputop_lock.guard.classify.hints import GpuHints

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
_IMPORTS_GPU_FRAMEWORK = r"(?m)^(?:import|from) +(?:tensorflow|keras|theano|caffe|jax|cupy|pycuda|vllm)\b"
_ORDINAL = r"(?i)(?:(?:cuda|gpu):|\.cuda\(|set_device\(|<cuda>, ?|\bdevice ?= ?)([0-9]{1,4})[>),]"
_SETS_VISIBLE = r"""environ(?:\[|\.setdefault\()["']CUDA_VISIBLE_DEVICES["'](?:\] ?=|,) ?["']([0-9,]+)["']"""


def _keep_devices(found: re.Match[str]) -> str:
    content = found[0].strip("\"'")
    return f"<{content}>" if re.fullmatch(_DEVICE_STRING, content) else "<>"


def code_sign(code: str) -> tuple[str, GpuHints] | None:
    """What uses a GPU in inline code, and the devices that it names. Text in strings and comments is only data."""
    bare = re.sub(_STRING_OR_COMMENT, _keep_devices, code[:MAX_CODE])
    visible, count = re.search(_SETS_VISIBLE, code[:MAX_CODE]), re.search(r"parallel_size ?= ?([1-9][0-9]?)\b", bare)
    hints = GpuHints(visible and visible[1], tuple(dict.fromkeys(re.findall(_ORDINAL, bare))), count and count[1])
    if re.search(_GPU_CODE, bare):
        return "inline code that computes on a GPU", hints
    if _only_looks_up(bare) or re.search(r"(?i)platform\w{0,6}\W{1,8}cpu", code):
        return None
    for listed in re.findall(r"\b(?:import|from) +([\w., ]+)", bare):
        for module in listed.split(","):
            if (package := module.strip().partition(" ")[0].partition(".")[0]) in tables.GPU_PACKAGES:
                return f"inline code that uses {package}", hints
    return None


def line_with_gpu_code(code: str) -> int | None:
    """The number of the first row that computes on a GPU, in code that can't be parsed."""
    bare = re.sub(_STRING_OR_COMMENT, lambda text: _keep_devices(text) + "\n" * text[0].count("\n"), code)
    found = re.search(_GPU_CODE, bare) or re.search(_IMPORTS_GPU_FRAMEWORK, bare)
    return bare.count("\n", 0, found.start()) + 1 if found else None


def is_query(code: str) -> bool:
    """Whether the code does no more than print versions and the like."""
    return bool(code) and _only_looks_up(code[:MAX_CODE])


def _only_looks_up(code: str) -> bool:
    return set(re.findall(r"\b(\w+)\(", code)) <= tables.QUERY_CALLS
