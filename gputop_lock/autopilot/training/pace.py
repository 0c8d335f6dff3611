"""Tells when a run will end, from the times at which its fraction grew."""

import math
from bisect import bisect_right

from gputop_lock.autopilot.training.standing import Standing

_MAX_SAMPLES = 512
_LEAST_SECONDS, _LEAST_SHARE = 5.0, 0.015  # of evidence for a rate: either will do
_RECENT_SHARE = 0.4  # of the run; what lies further back says little about today's speed
_LEAP = 0.05  # of the run
_SLACK_SECONDS = 2.0
_LEAST_PATIENCE, _MOST_PATIENCE = 15.0, 900.0


class Pace:
    """It is told the time, and reads no clock."""

    def __init__(self) -> None:
        self._forget()

    def _forget(self) -> None:
        self._times: list[float] = []
        self._fractions: list[float] = []
        self._standing = Standing()
        self._moved_at = 0.0
        self._longest_pause = 0.0
        self._end: float | None = None

    def observe(self, standing: Standing, at: float) -> None:
        """`at` is when the job printed it."""
        fraction, known = standing.fraction, self._standing
        if standing == known or (fraction is not None and fraction == known.fraction):
            return
        if fraction is not None and self._fractions:
            lost = self._fractions[-1] - fraction
            if lost > max(standing.epoch_share, _LEAP / 5) or standing.basis != known.basis or at < self._moved_at:
                self._forget()
            elif lost >= 0:
                return
        if self._moved_at:
            self._longest_pause = max(self._longest_pause, at - self._moved_at)
        self._standing, self._moved_at = standing, at
        if fraction is None:
            self._times, self._fractions = [], []
        else:
            self._add(fraction, at)
        left = self._seconds_left()
        self._end = None if left is None or standing.repeated else at + left

    def ends_at(self, now: float) -> float | None:
        """Changes only when the run moves, and at each doubling of a delay."""
        if self._end is None:
            return None
        pause = self._longest_pause
        if self._standing.fraction == 1:  # a last validation may follow, but anything longer is other work
            return self._end if now <= self._end + pause + _SLACK_SECONDS else None
        delay = max(now - self._moved_at - pause, now - self._end)
        if delay <= _SLACK_SECONDS:
            return self._end
        length = self._end - (self._times[0] if self._times else self._moved_at)
        if delay > max(2 * pause, min(max(_LEAST_PATIENCE, length / 10), _MOST_PATIENCE)):
            return None
        return self._end + 2.0 ** math.ceil(math.log2(delay))

    def _add(self, fraction: float, at: float) -> None:
        if len(self._times) == _MAX_SAMPLES:  # the older half is thinned
            for samples in (self._times, self._fractions):
                del samples[2 : _MAX_SAMPLES // 2 : 2]
        self._times.append(at)
        self._fractions.append(fraction)

    def _seconds_left(self) -> float | None:
        fraction, times, fractions = self._standing.fraction, self._times, self._fractions
        if fraction == 1:
            return 0.0
        epoch = self._standing.epoch_share
        # The first stretch holds the warm-up, or a resumed run's leap to its checkpoint.
        first = int(len(times) > 2 or (len(times) == 2 and not fractions[0] and fractions[1] > max(epoch, _LEAP)))
        if fraction is None or len(times) < first + 2 or not self._is_evidence(first):
            return self._standing.seconds_left if self._standing.time_is_settled else None
        span = min(fraction - fractions[first], max(_RECENT_SHARE, epoch, fraction - fractions[-2]))
        if epoch and fraction - fractions[0] >= epoch:  # whole epochs, so that each brings its validation
            span = max(1, math.floor(span / epoch + 1e-9)) * epoch
        return (times[-1] - self._time_at(fraction - span)) / span * (1 - fraction)

    def _is_evidence(self, first: int) -> bool:
        seconds, gained = self._times[-1] - self._times[first], self._fractions[-1] - self._fractions[first]
        return seconds >= _LEAST_SECONDS or (seconds >= 0.5 and gained >= _LEAST_SHARE)

    def _time_at(self, fraction: float) -> float:
        times, fractions = self._times, self._fractions
        after = min(max(1, bisect_right(fractions, fraction)), len(times) - 1)
        part = (fraction - fractions[after - 1]) / (fractions[after] - fractions[after - 1])
        return times[after - 1] + part * (times[after] - times[after - 1])
