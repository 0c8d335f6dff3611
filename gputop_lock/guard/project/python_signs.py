"""Says what one piece of Python code shows about GPUs. Pure. A string counts only where it stands for a device."""

import ast
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gputop_lock.guard.project import libraries
from gputop_lock.guard.project.python_module import Module, is_main_guard, last_name, name_of, targets_of, text_in
from gputop_lock.guard.tables import VISIBLE

_GPU = re.compile(r"(?i)/?(?:device:)?(?:cuda|gpu)(?::(?:(\d{1,4})|[{%].*)?)?|gpu_hist|nccl|(?:cuda|tensorrt)exec\w+")
_HOLDS_DEVICE = re.compile(r"(?i)dev|accelerator|location|provider|backend|tree_method|task_type|^ctx$")
_PLACING_CALLS = frozenset(("to", "device", "to_empty", "to_device", "set_device", "set_default_device"))
_DECLARE_OPTIONS = frozenset(("add_argument", "option", "DEFINE_string"))
_GPU_METHODS = frozenset(("cuda", "to_gpu", "enable_model_cpu_offload", "enable_sequential_cpu_offload"))
_SETTINGS = frozenset(("args", "opt", "opts", "cfg", "config", "conf", "hparams", "params", "FLAGS"))


class Sign(NamedTuple):
    what: str  # completes "FILE:LINE ..."
    ordinal: str | None = None  # as in cuda:1
    is_choice: bool = False  # it names a device, which may be one of several
    is_sure: bool = True  # False for a move to a device that is chosen out of sight


# Only these kinds of node can show anything.
TELLING = {ast.Call, ast.keyword, ast.Assign, ast.AnnAssign, ast.Return, ast.Dict, ast.arguments, ast.ClassDef}


def sign_in(node: ast.AST, module: Module) -> Sign | None:
    """What the node itself shows, apart from the nodes inside it."""
    if isinstance(node, ast.Call) and (sign := _call_sign(node, module)):
        return sign
    if isinstance(node, ast.Attribute) and node.attr.endswith("Tensor") and name_of(node)[:2] == ("torch", "cuda"):
        return Sign(f"uses torch.cuda.{node.attr}")
    for value in device_values(node, module):
        if found := _GPU.fullmatch(value):
            return Sign(f"chooses {value.partition(':')[0] if found[1] is None else value}", found[1], is_choice=True)
    return None


def _call_sign(call: ast.Call, module: Module) -> Sign | None:
    method = call.func.attr if isinstance(call.func, ast.Attribute) else ""
    if method in _GPU_METHODS:
        index = call.args[0].value if call.args and isinstance(call.args[0], ast.Constant) else None
        return Sign(f"calls .{method}", str(index) if type(index) is int else None)
    keywords = {each.arg: each.value for each in call.keywords}
    if text_in(keywords.get("device_map")) in ("auto", "balanced", "sequential"):
        return Sign("sets device_map")
    if "torch.cuda." in (text_in(call.args[0]) or "" if call.args and "type" in method else ""):
        return Sign("uses a torch.cuda tensor type")
    if method == "to" and call.args and not any(device_values(call, module)):
        moved_to = name_of(call.args[0])
        is_chosen = len(moved_to) == 1 or bool(_SETTINGS.intersection(moved_to))  # unlike another tensor's device
        if is_chosen and re.search("(?i)dev|rank|gpu", moved_to[-1]):
            return Sign(f"moves data to {'.'.join(moved_to)}", is_sure=False)
    if _SETTINGS.intersection(passed := name_of(keywords.get("device", call))):
        return Sign(f"passes on {'.'.join(passed)}", is_sure=False)
    return None


def library_sign(call: ast.Call, full_name: str, module: Module) -> Sign | None:
    """For a call to something outside the project."""
    if not libraries.takes_a_gpu(full_name):
        return None
    chosen = [value for each in call.keywords for value in _keyword_values(each)] + list(device_values(call, module))
    return None if chosen and all(value == "cpu" for value in chosen) else Sign(f"calls {full_name}")


def device_values(node: ast.AST, module: Module) -> Iterator[str]:
    """The strings that the node gives as a device."""
    if isinstance(node, ast.Call):
        last = node.func.attr if isinstance(node.func, ast.Attribute) else "".join(name_of(node.func))
        if last in _PLACING_CALLS or last == "init_process_group" or ("torch" in module.imports and "load" in last):
            for argument in node.args:
                yield from _strings(argument)
        elif last in _DECLARE_OPTIONS and any(_HOLDS_DEVICE.search(text_in(each) or "") for each in node.args[:2]):
            defaults = [each.value for each in node.keywords if each.arg == "default"] or node.args[1:2]
            yield from (value for default in defaults for value in _strings(default))
    elif isinstance(node, ast.keyword):
        yield from _keyword_values(node)
    elif isinstance(node, ast.Assign | ast.AnnAssign):
        if node.value and any(_HOLDS_DEVICE.search(last_name(target)) for target in targets_of(node)):
            yield from _strings(node.value)
    elif isinstance(node, ast.Return):
        if node.value and "torch" in module.imports:
            yield from _strings(node.value)
    elif isinstance(node, ast.Dict):
        for key, value in zip(node.keys, node.values, strict=True):
            if _HOLDS_DEVICE.search(text_in(key) or ""):
                yield from _strings(value)
    elif isinstance(node, ast.arguments):
        for parameter, default in zip(reversed(node.args), reversed(node.defaults), strict=False):
            if _HOLDS_DEVICE.search(parameter.arg):
                yield from _strings(default)


def declares_cpu_option(node: ast.AST, module: Module) -> bool:
    """Whether it declares an option such as --device whose default is the CPU."""
    declares = isinstance(node, ast.Call) and last_name(node.func) in _DECLARE_OPTIONS
    return declares and set(device_values(node, module)) == {"cpu"}


def chooses_cpu(node: ast.AST, module: Module) -> bool:
    """Whether it makes the CPU the device, as opposed to loading a checkpoint there or moving one result."""
    if isinstance(node, ast.Call):
        is_choice = last_name(node.func) in ("device", *_DECLARE_OPTIONS)
    else:
        is_choice = isinstance(node, ast.Assign | ast.AnnAssign)
    return is_choice and "cpu" in device_values(node, module)


def _keyword_values(node: ast.keyword) -> Iterator[str]:
    if _HOLDS_DEVICE.search(node.arg or ""):
        yield from _strings(node.value)


def _strings(node: ast.expr) -> Iterator[str]:
    """Each string that the expression may come to."""
    if (text := text_in(node)) is not None:
        yield text
        return
    choices: Sequence[ast.expr] = ()
    if isinstance(node, ast.IfExp):
        choices = node.body, node.orelse
        if any(name_of(each)[-2:] == ("cuda", "is_available") for each in ast.walk(node.test)):
            yield from () if list(_strings(node.body)) else ["cuda"]  # as in `0 if torch.cuda.is_available() else -1`
    elif isinstance(node, ast.BoolOp):
        choices = node.values
    elif isinstance(node, ast.List | ast.Tuple):
        choices = node.elts
    elif isinstance(node, ast.Call) and last_name(node.func) in ("get", "getenv", "getattr"):
        choices = node.args[1:][-1:]
    for choice in choices:
        yield from _strings(choice)


def only_talks(node: ast.AST) -> bool:
    """Whether nothing inside the node can put work on a GPU, whatever devices it names."""
    if isinstance(node, ast.Call):
        return last_name(node.func) in ("autocast", "GradScaler", "custom_fwd", "custom_bwd", "skipif")
    return isinstance(node, ast.Raise | ast.arg)


def sets_visible(node: ast.AST) -> str | None:
    """The devices that a statement leaves the program, by CUDA_VISIBLE_DEVICES or by a framework's own switch."""
    key, value = "", None
    if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Subscript):
        key, value = last_name(node.targets[0]), text_in(node.value)
    elif isinstance(node, ast.Expr) and isinstance(call := node.value, ast.Call) and len(call.args) == 2:
        key, value = text_in(call.args[0]) or "", text_in(call.args[1])
        if last_name(call.func) == "set_visible_devices" and ast.unparse(call.args[0]) == "[]":
            return ""
        if last_name(call.func) == "setdefault" and key == VISIBLE:  # gpulock will have set it
            return None
    if key.lower() in ("jax_platforms", "jax_platform_name") and value == "cpu":
        return ""
    return value if key == VISIBLE and value is not None and "{" not in value and "%" not in value else None


def unconditional(statements: Sequence[ast.stmt]) -> Iterator[ast.stmt]:
    """The statements that a program is sure to run."""
    for node in statements:
        yield from node.body if isinstance(node, ast.If) and is_main_guard(node) else [node]
