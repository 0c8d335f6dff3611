"""One named loss over a whole run, in constant memory."""

from gputop_lock.autopilot.training.fields import Counter
from gputop_lock.autopilot.training.names import Role
from gputop_lock.autopilot.training.trend import Trend

CURVE_POINTS = 120
_SPARSE_STEPS = 10
_WEIGHTS = {Role.TOTAL: 20, Role.POLICY: 2}


class Series:
    def __init__(self, role: Role, counted: bool) -> None:
        self.role = role
        self.counted = counted or role is Role.OWN  # settings and prose carry no counter
        self.lines = 0  # that told something new
        self.step: int | None = None
        self.first: float | None = None
        self.last: float | None = None
        self.trend = Trend()
        self._latest = ""
        self._epoch = 0
        self._trend_step: int | None = None
        self._means: list[float] = []
        self._span = 1  # values behind each mean
        self._filled = 1  # values behind the last mean so far

    def is_news(self, step: int | None, value: float, bar: bool) -> bool:
        """Moves to the step. A bar shows each value again when its counter moves and when its clock does."""
        moved, self.step = step != self.step, step
        repeated, self._latest = repr(value) == self._latest, repr(value)
        news = not (bar and repeated) or (moved and value != self.last)
        self.lines += news
        return news

    def enter(self, epoch: int) -> None:
        """Epochs that start again are another training, such as a fold or a client's round, with a loss of its own."""
        if epoch < self._epoch - 1:  # another rank may be one behind
            self.trend = Trend()
        self._epoch = epoch

    def add(self, value: float, counter: Counter) -> None:
        """Takes a finite value. Of several ranks' values for one step, only the first goes to the trend."""
        if self.first is None:
            self.first = value
        self.last = value
        moved = counter.value is not None and counter.value != self._trend_step
        if moved or counter.value is None or counter.unit == "epoch":
            far = self._trend_step is None or abs((counter.value or 0) - self._trend_step) >= _SPARSE_STEPS
            self.trend.add(value, sparse=moved and (far or counter.unit == "epoch"))
        self._trend_step = counter.value
        if self._filled == self._span and len(self._means) == CURVE_POINTS:
            self._means = [
                left / 2 + right / 2 for left, right in zip(self._means[::2], self._means[1::2], strict=True)
            ]
            self._filled = self._span = self._span * 2
        if self._filled == self._span:
            self._means.append(value)
            self._filled = 1
        else:
            self._filled += 1
            self._means[-1] += value / self._filled - self._means[-1] / self._filled

    @property
    def curve(self) -> tuple[float, ...]:
        return tuple(self._means)

    @property
    def claim(self) -> float:
        """How strongly this series claims to be the run's loss: by its name, then by how often it is printed."""
        if self.role is Role.OWN:
            return 1e18 + self.lines
        if self.role is not Role.TOTAL and not self.counted and self.lines < 3:
            return 0  # so far it looks like a setting
        return self.lines * _WEIGHTS.get(self.role, 1) * (1.6 if self.counted else 1)
