"""The format of a job's live file, in which its keeper adds to the claim."""

from functools import lru_cache
from typing import Any, NamedTuple

from gputop_lock.base.fields import Fields, compact
from gputop_lock.base.tuples import replaced
from gputop_lock.locks.tickets import FORMAT, Pid, Ticket, decode_pid
from gputop_lock.model import Finding, Progress

_MOST_SURVIVORS = 64
# Fields of Progress that are stored under their own names, with the highest value of each.
_NUMBERS = {"fraction": 1.0, "ends_at": 2.0**33, "tasks_end_at": 2.0**33}
_COUNTS = "tasks_done", "tasks_failed", "tasks_total"
_MOVING = "step", "loss", "curve", "steppedAt", "outputAt", *_NUMBERS


class SoFar(NamedTuple):
    waited: float | None = None
    peak_mib: int | None = None
    mean_util: float | None = None
    idle_seconds: float | None = None


class Live(NamedTuple):
    """What only the keeper knows."""

    command: Pid | None = None
    keeper: Pid | None = None
    lingering: bool = False
    progress: Progress = Progress()
    so_far: SoFar = SoFar()
    stopped: bool = False
    survivors: tuple[Pid, ...] = ()  # of a job whose first process has gone, and which nobody could adopt
    yielding: bool = False


def joined(claim: Ticket, live: Live) -> Ticket:
    job = claim.job._replace(
        pid=live.command.pid if live.command else claim.job.pid,
        lingering=live.lingering,
        stalled=live.stopped,
        yielding=live.yielding,
        progress=live.progress,
        waited=live.so_far.waited,
        peak_mib=live.so_far.peak_mib,
        mean_util=live.so_far.mean_util,
        idle_seconds=live.so_far.idle_seconds,
    )
    keeper, command = ((each,) if each else () for each in (live.keeper, live.command))
    return claim._replace(
        job=job, roots=claim.roots + keeper + command + live.survivors, supervisors=claim.supervisors + keeper
    )


def encode_live(live: Live) -> bytes:
    progress = live.progress
    return compact(
        {
            "gpulock": FORMAT,
            "command": live.command,
            "keeper": live.keeper,
            "lingering": live.lingering,
            "stopped": live.stopped,
            "survivors": live.survivors[:_MOST_SURVIVORS],
            "step": progress.step,
            "loss": progress.loss,
            "firstLoss": progress.first_loss,
            "curve": list(map(_rounded, progress.curve)),
            "findings": dict(progress.findings),
            "firstStepAt": progress.first_step_at,
            "steppedAt": progress.stepped_at,
            "outputAt": progress.output_at,
            "note": progress.note,
            "soFar": live.so_far._asdict(),
            "yielding": live.yielding,
        }
        | {key: value for key in (*_NUMBERS, *_COUNTS) if (value := getattr(progress, key)) is not None}
    )


@lru_cache(maxsize=256)
def _rounded(loss: float) -> float:
    """All of a curve but its last point is as it was a second ago."""
    return float(f"{loss:.5g}")


class LiveReader:
    """Joins one job's live file to its claim. A running job changes only a few fields from second to second."""

    def __init__(self, claim: Ticket) -> None:
        self.claim = self._steady = self._latest = claim
        self._content: bytes | None = None
        self._steady_fields: object = None

    def read(self, content: bytes) -> Ticket:
        if content != self._content:
            fields = Fields.parse(content)
            moving = _moving(fields)
            for key in _MOVING:
                fields.raw.pop(key, None)
            if fields.raw != self._steady_fields:
                self._steady_fields, self._steady = fields.raw, joined(self.claim, _steady(fields))
            job = replaced(self._steady.job, progress=replaced(self._steady.job.progress, **moving))
            self._content, self._latest = content, replaced(self._steady, job=job)
        return self._latest


def _moving(fields: Fields) -> dict[str, Any]:
    """The fields of Progress that are stored under the keys in _MOVING."""
    moving = {
        "step": fields.whole("step"),
        "loss": fields.signed("loss"),
        "curve": _curve(fields.items("curve", 120)),
        "stepped_at": fields.number("steppedAt"),
        "output_at": fields.number("outputAt"),
    }
    for key, most in _NUMBERS.items():
        if key in fields.raw and (value := fields.number(key)) is not None:
            moving[key] = min(value, most)
    return moving


def _steady(fields: Fields) -> Live:
    findings = fields.table("findings")
    counts: dict[str, Any] = {key: fields.whole(key) for key in _COUNTS}
    progress = Progress(
        first_loss=fields.signed("firstLoss"),
        findings=tuple(
            Finding(kind, findings.text(kind, 200))
            for kind in ("nan", "diverging", "oom", "crash")
            if kind in findings.raw and findings.text(kind)
        ),
        first_step_at=fields.number("firstStepAt"),
        note=fields.text("note", 100),
        **counts,
    )
    use = fields.table("soFar")
    so_far = SoFar(use.number("waited"), use.whole("peak_mib"), use.number("mean_util"), use.number("idle_seconds"))
    command, keeper = decode_pid(fields.raw.get("command")), decode_pid(fields.raw.get("keeper"))
    survivors = tuple(filter(None, map(decode_pid, fields.items("survivors", _MOST_SURVIVORS))))
    lingering, stopped, yielding = map(fields.flag, ("lingering", "stopped", "yielding"))
    return Live(command, keeper, lingering, progress, so_far, stopped, survivors, yielding)


def _curve(values: list[Any]) -> tuple[float, ...]:
    try:
        return tuple(map(float, values)) if sum(map(abs, values)) < 1e300 else ()
    except (TypeError, OverflowError):
        return ()
