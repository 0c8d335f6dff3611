"""Short forms of names and figures."""

import re
import sys
from collections.abc import Iterable
from functools import lru_cache
from itertools import chain, pairwise

from gputop_lock.base.logins import short_logins
from gputop_lock.base.text import cut, width
from gputop_lock.model import Event, GpuProcess, Job, Snapshot

DASH = "–"
KINDS = {"reserve": "reserved", "flock": "plain flock", "plugin": "gpu-lock plugin"}
EXCLUSIVE_PROCESS = "exclusive process"  # NVML's name for the compute mode
LOGIN_CELLS, _FEWEST_LOGIN_CELLS = 12, 3
EIGHTHS = " ▁▂▃▄▅▆▇█"

_LOGIN_LETTER = r"[\w.$@\\-]"
_BRAND = re.compile(r"\b(NVIDIA|GeForce|Tesla|Quadro|Generation|Edition)\b ?")
_BUILD = re.compile(r"[- ](\d+GB|SXM\d?|PCIe|PCIE|HBM\w*|NVL)\b.*")


@lru_cache(maxsize=64)
def short_model(name: str) -> str:
    """'NVIDIA H100 80GB HBM3' is an H100; a MIG instance goes by its profile."""
    return name.rpartition("MIG ")[2] if "MIG " in name else _BUILD.sub("", _BRAND.sub("", name)).strip()


def _owned(snapshot: Snapshot) -> Iterable[Job | Event | GpuProcess]:
    processes = (process for gpu in snapshot.gpus for process in gpu.processes)
    return chain(snapshot.running, snapshot.waiting, snapshot.events, processes)


def viewer_login(snapshot: Snapshot) -> str:
    """Empty while nothing in the Snapshot is the viewer's."""
    return next((each.user for each in _owned(snapshot) if each.uid == snapshot.viewer_uid and each.user), "")


def logins_in(snapshot: Snapshot) -> frozenset[str]:
    return frozenset({each.user for each in _owned(snapshot) if each.user})


def for_viewer(sentence: str, snapshot: Snapshot) -> str:
    """Puts "you" and short logins into a reason, cause or alert."""
    return with_short_logins(addressed(sentence, viewer_login(snapshot)), logins_in(snapshot))


@lru_cache(maxsize=1024)
def addressed(sentence: str, login: str) -> str:
    """Only where the lock and the autopilot put a login: a job may well be named after its owner."""
    if not login or login not in sentence:
        return sentence
    name, letter = re.escape(login), _LOGIN_LETTER
    sentence = re.sub(
        rf"\b((?:held|shared|reserved|booked|lock) by (?:{letter}+, )*){name}(?!{letter})", r"\1you", sentence
    )
    sentence = re.sub(rf"\b(a job|pid \d+) of {name}(?!{letter})", r"\1 of yours", sentence)
    sentence = re.sub(rf"\b(preempted by|run into|in the way of) {name}'s ", r"\1 your ", sentence)
    return re.sub(rf" \({name}(?=\)|, pid )", " (you", sentence)


@lru_cache(maxsize=1024)
def with_short_logins(sentence: str, logins: frozenset[str], room: int = sys.maxsize) -> str:
    """Shortens the logins in a sentence, and cuts it to `room` cells without leaving a stub that could be anyone's."""
    named = sorted((login for login in logins if login in sentence), key=len, reverse=True)
    if not named:
        return cut(sentence, room)
    pattern = rf"(?<!{_LOGIN_LETTER})({'|'.join(map(re.escape, named))})(?![\w@-]|\.\w)"
    line, *parts = re.split(pattern, sentence)
    for login, after in zip(parts[::2], parts[1::2], strict=True):
        left = min(LOGIN_CELLS, room - width(line) - bool(after))
        if left < min(_FEWEST_LOGIN_CELLS, width(login)):
            return cut(f"{line}…", room)
        line += short_logins(logins, left)[login] + after
    return cut(line, room)


def short_session(session: str) -> str:
    return cut(session, 8) if len(session) <= 8 else cut(session.removeprefix("/dev/").replace("/", ""), 7).rstrip("…")


def gib(mib: int | None, places: int = 1) -> str:
    if mib is None:
        return DASH
    return f"{mib / 1024:.{places if mib < 102_350 else 0}f}"


def reading(value: float | None, unit: str) -> str:
    return DASH if value is None else f"{value:.0f}{unit}"


def ago(seconds: float) -> str:
    """In one unit, so that old lines keep still."""
    for size, unit in ((86400, "d"), (3600, "h"), (60, "m")):
        if seconds >= size:
            return f"{seconds // size:.0f}{unit}"
    return "now"


def loss_figure(loss: float) -> str:
    """In five cells, where that keeps two digits."""
    if not 0.01 <= abs(loss) < 9999:
        return f"{loss:.2g}"
    return next(text for places in (3, 2, 1, 0) if len(text := f"{loss:.{places}f}") <= 5)


def short_count(count: int) -> str:
    """In at most four cells."""
    for size, unit in ((10**9, "G"), (10**6, "M"), (1000, "k")):
        if count >= max(size, 10_000):
            return f"{count // size}{unit}"
    return str(count)


@lru_cache(maxsize=64)
def sparkline(curve: tuple[float, ...], room: int) -> str:
    count = min(room, len(curve))
    if count < 2:
        return ""
    means = [sum(curve[part]) / size for part, size in _parts(len(curve), count)]
    if not sum(map(abs, means)) < 1e302:
        return sparkline(tuple(point for point in curve if abs(point) < 1e299), room)
    low = min(means)
    spread = max(means) - low or 1
    return "".join([EIGHTHS[1 + round(6 * (mean - low) / spread)] for mean in means])


@lru_cache(maxsize=256)
def _parts(length: int, count: int) -> list[tuple[slice, int]]:
    edges = [at * length // count for at in range(count + 1)]
    return [(slice(start, end), end - start) for start, end in pairwise(edges)]


def why_passed_over(waiter: Job) -> str:
    """Says in a word or two why a waiter is not in line for a GPU. Empty if it is."""
    if waiter.delay:
        return {"on_hold": "on hold", "paused": "paused"}.get(waiter.delay.kind, "not ready")
    return "stopped" if waiter.stalled else ""
