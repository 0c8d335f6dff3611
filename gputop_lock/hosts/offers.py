"""What each host expects for a job, and which of them to prefer. Pure."""

from collections.abc import Mapping
from typing import NamedTuple


class Offer(NamedTuple):
    lines: tuple[str, ...] = ()  # as `run --dry-run` puts it there
    wait: float | None = None  # seconds until its start, where that is known; a length, since clocks differ
    is_latest: bool = False  # that start rests on limits, and may well come sooner
    crowding: float = 0.0  # the GPUs that jobs hold or wait for, as a share of those that it has
    lacks_environment: bool = False

    @property
    def is_ideal(self) -> bool:
        return self.wait == 0 and not self.lacks_environment


_LONG_SECONDS = 3600.0


def best_first(offers: Mapping[str, Offer]) -> list[str]:
    """The hosts' names: those that have the job's environment first, and then by its start. Ties keep their order."""
    complete = {name: offer for name, offer in offers.items() if not offer.lacks_environment}
    return _soonest_first(complete) + _soonest_first({name: offers[name] for name in offers if name not in complete})


def _soonest_first(offers: Mapping[str, Offer]) -> list[str]:
    """Hosts that know no start go last, the least crowded first. They pass one that is more crowded, and whose start
    is only a distant limit: people give generous limits."""
    known = sorted((name for name in offers if offers[name].wait is not None), key=lambda name: offers[name].wait or 0)
    unknown = sorted((name for name in offers if name not in known), key=lambda name: offers[name].crowding)
    if known and unknown and (best := offers[known[0]]).is_latest and (best.wait or 0) > _LONG_SECONDS:
        emptier = [name for name in unknown if offers[name].crowding < best.crowding]
        return emptier + known + unknown[len(emptier) :]
    return known + unknown
