"""What the samples say of a period: how long each GPU was busy, and who used GPUs outside the lock. Pure."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice

from gputop_lock.records.sample_days import DAY, NOBODY_KNOWN, Series
from gputop_lock.records.usage_folder import SLOT_SECONDS

_MOST_USERS = 100  # of one GPU on one day; sharing it out takes the square of that


@dataclass
class Sampled:
    """In seconds."""

    machine: float = 0.0  # for which any GPU has a sample
    first_at: float | None = None
    activities: defaultdict[tuple[str, str], float] = field(default_factory=lambda: defaultdict(float))  # by label
    outside: defaultdict[int, float] = field(default_factory=lambda: defaultdict(float))  # by uid


def sum_samples(
    days: Iterable[tuple[int, list[Series]]], labels: Mapping[str, str], since: float, until: float
) -> Sampled:
    """`labels` gives today's label by UUID. A slot counts once, however many users have recorded it."""
    sums = Sampled()
    for day, recorded in days:
        slots = _Slots(since - day * DAY, until - day * DAY)
        seen: defaultdict[str, int] = defaultdict(int)
        activities: defaultdict[tuple[str, str], int] = defaultdict(int)
        outside: defaultdict[str, defaultdict[int, int]] = defaultdict(lambda: defaultdict(int))
        for series in recorded:
            for (uuid, label, what), bits in series.items():
                label = labels.get(uuid, label)
                if isinstance(what, int):
                    outside[label][what] |= bits
                else:
                    # One sample speaks for a slot. If any could make it busy, more recorders would mean more work.
                    before = seen[label]
                    seen[label] = after = before | bits
                    activities[label, what] |= after ^ before
        for key, bits in activities.items():
            sums.activities[key] += slots.seconds(bits)
        for users in outside.values():
            for uid, seconds in _equal_parts(users, slots):
                sums.outside[uid] += seconds
        sums.machine += slots.seconds(any_gpu := _union(seen.values()))
        if sums.first_at is None and any_gpu:
            sums.first_at = day * DAY + ((any_gpu & -any_gpu).bit_length() - 1) * SLOT_SECONDS
    return sums


class _Slots:
    """The slots of a day that lie between two times, which count from its start."""

    def __init__(self, since: float, until: float) -> None:
        since, until = max(0, since), min(DAY, until)
        self._first, self._last = int(since // SLOT_SECONDS), int(until // SLOT_SECONDS)
        self._mask = (2 << self._last) - (1 << self._first)
        self._before, self._after = since % SLOT_SECONDS, SLOT_SECONDS - until % SLOT_SECONDS

    def seconds(self, bits: int) -> float:
        cut_off = (bits >> self._first & 1) * self._before + (bits >> self._last & 1) * self._after
        return max(0.0, (bits & self._mask).bit_count() * SLOT_SECONDS - cut_off)


def _union(series: Iterable[int]) -> int:
    union = 0
    for bits in series:
        union |= bits
    return union


def _equal_parts(users: Mapping[int, int], slots: _Slots) -> Iterator[tuple[int, float]]:
    """Shares out one GPU's slots among those who were on it."""
    named = {uid: bits for uid, bits in islice(users.items(), _MOST_USERS) if uid != NOBODY_KNOWN}
    # A process whose owner is hidden from one recorder is no second process where another could name it.
    yield NOBODY_KNOWN, slots.seconds(users.get(NOBODY_KNOWN, 0) & ~_union(named.values()))
    crowds = [-1]  # the slots with at least 0, 1, 2, … users
    for bits in named.values():
        crowds = [
            -1,
            *filter(None, (more | fewer & bits for fewer, more in zip(crowds, [*crowds[1:], 0], strict=True))),
        ]
    for count, (these, more) in enumerate(zip(crowds[1:], [*crowds[2:], 0], strict=False), 1):
        if exactly := these ^ more:
            yield from ((uid, slots.seconds(bits & exactly) / count) for uid, bits in named.items())
