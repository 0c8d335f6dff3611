"""The state of a training run: which of its losses counts, how far it is, and what is wrong with it."""

import math
from collections.abc import Iterator, Sequence
from itertools import repeat

from gputop_lock.autopilot.training.fields import Counter, Loss, Reading
from gputop_lock.autopilot.training.names import Role, is_generators
from gputop_lock.autopilot.training.series import Series
from gputop_lock.autopilot.training.stretches import Column
from gputop_lock.model import Finding, Progress

_MAX_SERIES = 24
REPORTED = "reported"  # the name and unit of values from the Python API
RECOVERY = 5  # good steps that show a run going on after a failure
_DOUBTFUL_NANS = 20  # in a row, before placeholders or skipped batches count
_BAD_GRADIENTS = 40  # in a row; a loss scaler needs up to 32 steps to come down
_LEAD = 1.5  # of a claim over the main series', to replace it; near ties would flicker
_PLACED = ", in "
_SIZES = ("steps", "iterations", "iters", "batch", "index")  # alone on a line, these are settings and list items
_WITHIN_EPOCH = ("batch", "minibatch", "fraction", REPORTED)  # units that may start again with each epoch
_TOTAL_NAMES = "total loss", "total_loss"
_KINDS = ("nan", "oom", "crash", "diverging")  # the first one in force is the verdict


class Run:
    def __init__(self) -> None:
        self.readings = 0
        self._series: dict[tuple[str, str], Series] = {}
        self._main: Series | None = None
        self._rewarded = False
        self._counter = Counter()  # the latest on any line
        self._loose = Counter()  # the latest on a line without a loss
        self._loose_step: int | None = None
        self._own_bar: int | None = None  # the length of the bar that the losses are printed beside
        self._epoch: int | None = None
        self._named_epoch = 0  # the latest on any line, but for a look back such as "best epoch 3"
        self._counts_batches = False
        self._failures: dict[str, Finding] = {}
        self._good_steps = 0
        self._doubtful_nans = 0
        self._bad_gradients = 0
        self._announced: set[str] = set()
        self._began_again = False  # since the latest failure

    @property
    def step(self) -> int | None:
        return self._main.step if self._main and self._main.step is not None else self._loose_step

    def take(self, reading: Reading, after_failure: bool = True) -> None:
        """`after_failure` is false for a line that may have been written before the latest failure's."""
        moved = reading.counter.value is not None and reading.counter != self._counter
        if moved:
            self._counter = reading.counter
        self._rewarded |= reading.rewarded
        if reading.epoch is not None and (reading.losses or reading.epoch <= 1 or reading.epoch > self._named_epoch):
            self._named_epoch = reading.epoch
        if reading.losses:
            previous = self._main.step if self._main else None
            news = self._take_losses(reading)
            self._began_again |= bool(previous and self._main and 0 <= (self._main.step or -1) < previous / 2)
            onward = news and (reading.counter.unit in ("", "epoch") or self.step is None or self.step != previous)
        else:
            self._take_counter(reading)
            if moved and reading.gradient is not None:  # Megatron can leave a NaN loss out without counting it
                self._check(reading, [], not math.isfinite(reading.gradient), reading.counter.value)
            news, onward = False, moved and self._main is None and not reading.aside
        self.readings += moved or news
        if onward and after_failure:
            self._good_steps += 1
            if self._good_steps > RECOVERY:
                self._failures.clear()
            elif self._began_again and self._good_steps > 1:
                self._forget_fatal_failures()

    def is_steady(self, columns: list[Column]) -> bool:
        """Whether these lines only add to their series: none can raise or clear a failure, or change the main loss."""
        main = self._main
        if main is None or len(self._series) + sum(len(column.losses) for column in columns) > _MAX_SERIES:
            return False
        fed: list[Series] = []
        for column in columns:
            reading, steps = column.reading, column.steps
            if self._counter_of(reading) != reading.counter or not self._keeps_failures(column):
                return False
            if steps != sorted(steps) or steps[-1] > (reading.counter.total or steps[-1]):
                return False
            line = [series for series, _ in self._series_on(reading)]
            for series in line:
                if self._overtakes(series, line, len(steps)) or series in fed or (series.step or 0) > steps[0]:
                    return False
                fed.append(series)
        return True

    def take_steady(self, columns: list[Column], order: list[int]) -> None:
        """`order` gives each line's column. Whatever only the latest line sets is left to the next one of its kind."""
        lines = {}
        for column in columns:
            reading = column.reading
            unit, first, total = reading.counter
            steps: Sequence[int | None] = [None] * len(column.steps) if first is None else column.steps
            told = [
                series.extend(steps, column.losses[at], unit, reading.bar) for series, at in self._series_on(reading)
            ]
            news = map(any, zip(*told, strict=True)) if told else repeat(False)
            lines[column.place] = zip(zip(repeat(unit), steps, repeat(total)), news, strict=False)
        latest: tuple[str, int | None, int | None] = self._counter
        for counter, is_news in map(next, map(lines.__getitem__, order)):
            if counter[1] is not None and counter != latest:
                latest, is_news = counter, True
            self.readings += is_news
        self._counter = Counter(*latest)

    def announce(self, words: str) -> None:
        """Takes what a run says as it starts. The same words again show another run in the same output."""
        self._began_again |= words in self._announced
        if len(self._announced) < _MAX_SERIES:
            self._announced.add(words)

    def fail(self, failure: Finding) -> None:
        """The first failure of a kind is the cause; launchers add vaguer ones after it."""
        if self._began_again:
            self._forget_fatal_failures()
        self._began_again = False
        if failure.kind == "nan":
            if failure.message and not self._nan_is_placed():
                self._failures.pop("nan", None)
            self._not_finite("loss is NaN", self.step, failure.message)
        elif failure.kind != "crash" or not self._failures:
            self._failures.setdefault(failure.kind, failure)
        self._good_steps = 0

    def fail_anew(self, failure: Finding) -> None:
        """Takes an error that only a new run can meet. It replaces an earlier run's, and alone proves nothing."""
        if "oom" in self._failures or "crash" in self._failures:
            self._began_again = True
            self.fail(failure)

    def findings(self) -> tuple[Finding, ...]:
        found = dict(self._failures)
        main = self._main
        if main and main.trend.diverging and "nan" not in found and not self._may_rise(main):
            found["diverging"] = Finding("diverging", f"loss is diverging, up from {main.trend.rose_from:.3g}")
        return tuple(found[kind] for kind in _KINDS if kind in found)

    def progress(self) -> Progress:
        main = self._main
        if main is None or (main.role is Role.RIVAL and not self._is_lone_generator(main)):
            return Progress(step=self.step, findings=self.findings())
        return Progress(self.step, main.last, main.first, main.curve, self.findings())

    def _is_lone_generator(self, main: Series) -> bool:
        """Image restoration calls its network a generator, even where no discriminator opposes it."""
        rivals = {name for (name, _), series in self._series.items() if series.role is Role.RIVAL}
        return main.lines > 2 and len(rivals) == 1 and is_generators(*rivals)

    def _keeps_failures(self, column: Column) -> bool:
        """Whether all is sound and stays so, or else has long been NaN and stays so."""
        reading = column.reading
        if not math.isfinite(reading.gradient or 0):
            if self._bad_gradients < _BAD_GRADIENTS or not reading.losses:
                return False
        elif self._bad_gradients and (reading.losses or reading.gradient is not None):
            return False
        if not any(math.isfinite(loss.value) for loss in reading.losses):
            return not reading.losses or (self._doubtful_nans >= _DOUBTFUL_NANS and "nan" in self._failures)
        sound = all(math.isfinite(sum(values)) for values in column.losses)
        return sound and not (self._failures or self._doubtful_nans or self._bad_gradients)

    def _forget_fatal_failures(self) -> None:
        for kind in ("oom", "crash"):
            self._failures.pop(kind, None)

    def _nan_is_placed(self) -> bool:
        return "nan" in self._failures and _PLACED in self._failures["nan"].message

    def _may_rise(self, series: Series) -> bool:
        return series.role >= Role.POLICY or (self._rewarded and series.role is not Role.OWN)

    def _take_counter(self, reading: Reading) -> None:
        counter = reading.counter
        if reading.aside or counter.value is None:
            return
        if counter.unit == REPORTED and self._main:
            self._main.step = counter.value
        if counter.unit == "epoch":
            self._epoch = counter.value
        if (counter.unit in _SIZES and not counter.total) or (counter.unit == "fraction" and not reading.bar):
            return
        self._loose = counter
        if self._own_bar in (None, counter.total):
            self._loose_step = counter.value

    def _take_losses(self, reading: Reading) -> bool:
        """Whether the line told anything new."""
        counter = self._counter_of(reading)
        step = counter.value
        hidden = reading.gradient is not None and not math.isfinite(reading.gradient)
        news = False
        values: list[tuple[Series, float]] = []
        for series, at in self._series_on(reading):
            loss = reading.losses[at]
            # transformers leaves NaN out of its mean, and so prints a loss of exactly 0 beside a NaN gradient.
            value = math.nan if hidden and loss.value == 0 else loss.value
            values.append((series, value))
            series.enter(self._named_epoch, None if reading.bar or counter.unit in _WITHIN_EPOCH else step, value)
            if not series.is_news(step, value, reading.bar):
                continue
            news = True
            if math.isfinite(loss.value):
                series.add([step], [loss.value], counter.unit)
            if self._overtakes(series, [each for each, _ in values]):
                self._main = series
            if series is self._main and step is None and self._loose.total:
                self._own_bar, self._loose_step = self._loose.total, self._loose.value
        if news:
            self._check(reading, values, hidden, self.step if step is None else step)
        return news

    def _overtakes(self, series: Series, line: list[Series], more_lines: int = 0) -> bool:
        """Whether a series replaces the main one. `line` holds the series on its line, at least up to itself."""
        main = self._main
        if series is main or series.claim_after(more_lines) <= (_LEAD * main.claim if main else 0):
            return False
        # In a bar, a term that changes more often than the one before it is printed no more often.
        return not (main and main.role is series.role and main.lines > 1 and main in line[: line.index(series)])

    def _check(
        self, reading: Reading, values: list[tuple[Series, float]], bad_gradient: bool, step: int | None
    ) -> None:
        main = self._main
        # One term may be NaN for want of samples while the total is sound.
        bad = [(series, value) for series, value in values if not math.isfinite(value)]
        if main and main.role <= Role.TOTAL:
            sound = any(series is main and math.isfinite(value) for series, value in values)
            bad = [] if sound else [(series, value) for series, value in bad if series.role <= Role.TOTAL]
        if values:
            self._doubtful_nans = self._doubtful_nans + 1 if bad else 0
        self._bad_gradients = self._bad_gradients + 1 if bad_gradient else 0
        if bad:
            series, value = bad[0]
            begun = main is not None and main.first is not None
            # Before the first step, a bar shows a placeholder and a lone line is a setting.
            unproven = not begun and ((reading.bar and not step) or (not series.counted and series.lines < 2))
            doubtful = reading.doubtful and not (reading.bar and begun)
            if not (unproven or doubtful) or self._doubtful_nans >= _DOUBTFUL_NANS:
                self._not_finite("loss is NaN" if math.isnan(value) else "loss is infinite", step)
        elif self._bad_gradients >= _BAD_GRADIENTS:
            self._not_finite("gradients are NaN", step)

    def _not_finite(self, what: str, step: int | None, place: str = "") -> None:
        message = what + ("" if step is None else f" at step {step}") + (f"{_PLACED}{place}" if place else "")
        self._failures.setdefault("nan", Finding("nan", message))
        self._good_steps = 0

    def _has_total(self, reading: Reading) -> bool:
        known = any((name, reading.counter.unit) in self._series for name in _TOTAL_NAMES)
        return known or any(loss.name in _TOTAL_NAMES for loss in reading.losses)

    def _counter_of(self, reading: Reading) -> Counter:
        counter = reading.counter
        if counter.unit == "fraction":
            self._counts_batches |= counter.value != counter.total
            if not self._counts_batches and reading.epoch is None and self._epoch is not None:
                return Counter("epoch", self._epoch)  # one "6/6" line under each "Epoch 3/10"
        return counter

    def _series_on(self, reading: Reading) -> Iterator[tuple[Series, int]]:
        """Each loss's series and place, but for a total's unnamed terms."""
        for at, loss in enumerate(reading.losses):
            if not (loss.after_word and self._has_total(reading)):
                yield self._series_for(loss, reading), at

    def _series_for(self, loss: Loss, reading: Reading) -> Series:
        if not loss.name and self._main:
            return self._main
        # The same name beside another counter is another series, such as an epoch's mean.
        key = loss.name, "" if loss.role is Role.OWN else reading.counter.unit
        if key not in self._series:
            if len(self._series) == _MAX_SERIES:
                del self._series[min(self._series, key=lambda other: self._series[other].claim)]
            self._series[key] = Series(loss.role, counted=bool(reading.counter.unit))
        return self._series[key]
