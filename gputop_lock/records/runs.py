"""What the report needs of a job's end, and a ledger file's worth of that as one compact roll-up. Pure."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from gputop_lock.base.fields import Fields, compact
from gputop_lock.base.text import clean
from gputop_lock.model import Event

FORMAT = 1
_LATEST, _LARGEST = 2**33, 1e15


class Run(NamedTuple):
    """One attempt of a job, or a request that never started."""

    uid: int | None
    user: str
    ended: float
    kind: str  # an event's, "running" or "waiting"
    job: str
    title: str
    gpus: tuple[str, ...] = ()  # the labels of those that it held
    seconds: float | None = None  # None if it never started
    waited: float = 0.0
    unlocked: bool = False
    mean_util: float | None = None
    idle_seconds: float | None = None
    peak_mib: int | None = None


def runs_of(events: Iterable[Event]) -> Iterator[Run]:
    for each in events:
        if each.kind != "alert":
            held = () if each.unlocked else tuple(dict.fromkeys(each.gpus))
            yield Run(
                *(each.uid, each.user, each.at, each.kind, each.job, each.title, held, each.seconds),
                *(each.waited or 0, each.unlocked, each.mean_util, each.idle_seconds, each.peak_mib),
            )


def encode_runs(runs: Iterable[Run]) -> bytes:
    titles: dict[str, int] = {}
    rows = [
        [run.ended, run.kind, run.job, titles.setdefault(run.title, len(titles)), ",".join(run.gpus), *run[7:]]
        for run in runs
    ]
    return compact({"gpulock": FORMAT, "titles": list(titles), "runs": rows})


def decode_runs(content: bytes, uid: int, user: str) -> list[Run] | None:
    """None for anything but a roll-up. A row with a wrong value costs only itself."""
    fields = Fields.parse(content)
    if fields.whole("gpulock") != FORMAT:
        return None
    titles = [clean(each, 200) if type(each) is str else "" for each in fields.items("titles", len(content))]
    runs = []
    for row in fields.items("runs", len(content)):
        # Checked by comparing, which raises for what is no number: `Fields` would take most of a report's time.
        try:
            ended, kind, job, title, gpus, seconds, waited, unlocked, util, idle, peak = row[:11]
            if (
                0 <= ended <= _LATEST
                and 0 <= waited < _LARGEST
                and (seconds is None or 0 <= seconds < _LARGEST)
                and (util is None or 0 <= util < _LARGEST)
                and (idle is None or 0 <= idle < _LARGEST)
                and (peak is None or (type(peak) is int and 0 <= peak < _LARGEST))
                and type(kind) is type(job) is type(gpus) is str
            ):
                held, off = _labels(gpus), unlocked is True
                runs.append(
                    Run(uid, user, ended, kind, job, titles[title], held, seconds, waited, off, util, idle, peak)
                )
        except (TypeError, ValueError, LookupError):
            continue
    return runs


@lru_cache(maxsize=1024)
def _labels(joined: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(clean(label, 8) for label in joined.split(",")[:1024] if label))
