"""How many jobs a run may have with Slurm after it has been turned away. Pure."""

from typing import NamedTuple

_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 30.0


def longer(pause: float) -> float:
    """The pause that follows this one."""
    return min(max(2 * pause, _FIRST_PAUSE), _LONGEST_PAUSE)


class Pacing(NamedTuple):
    """A run keeps as many jobs as Slurm has let it have, and tries one more after each pause.

    Once the pause is over, each job that is taken makes room for another, so the number soon doubles.
    """

    ceiling: float = float("inf")
    pause: float = 0.0
    pause_ends_at: float = float("-inf")

    def allows(self, submitted: int, now: float) -> bool:
        return submitted < self.ceiling + (now >= self.pause_ends_at)

    def after_refusal(self, submitted: int, now: float) -> "Pacing":
        """`submitted` are the run's other jobs."""
        if now < self.pause_ends_at:  # it was sent with the one that began this pause
            return self._replace(ceiling=submitted)
        pause = longer(self.pause if self.is_recent(now) else 0.0)
        return Pacing(submitted, pause, now + pause)

    def after_acceptance(self, now: float) -> "Pacing":
        return self._replace(ceiling=self.ceiling + (now >= self.pause_ends_at))

    def is_recent(self, now: float) -> bool:
        """Whether a refusal now belongs to the same spell as the last."""
        return now < self.pause_ends_at + 4 * _LONGEST_PAUSE
