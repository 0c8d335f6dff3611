"""Optuna's part: what to try next, and what to give up. It lives in memory, and is rebuilt from the journal."""

import random
import warnings
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import optuna
from optuna.trial import TrialState

from gputop_lock.batch.sweep.expressions import Value
from gputop_lock.batch.sweep.points import Point, all_points, continuous_parameter, nearest, picks_at, point_of
from gputop_lock.batch.sweep.spec import Spec
from gputop_lock.errors import UsageError

State = Literal["complete", "pruned", "failed", "unfinished"]
_TRIALS_BEFORE_PRUNING = 5
_VALUES_BEFORE_PRUNING = 3  # the first ones say more about the random start than about the parameters
# Of the sampler, for one trial. TPE would only insist, and the points beside its pick are the next best.
_MOST_PROPOSALS = {"tpe": 1, "random": 10}


@dataclass
class Trial:
    number: int
    handle: optuna.Trial
    params: dict[str, Value] = field(default_factory=dict)
    derived: dict[str, Value] = field(default_factory=dict)
    state: State = "unfinished"
    value: float | None = None  # of a pruned one, the last that it showed
    reason: str = ""
    started: float | None = None
    ended: float | None = None
    curve: dict[int, float] = field(default_factory=dict)


class Study:
    def __init__(self, spec: Spec, tried: int) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        warnings.filterwarnings("ignore", module="optuna|gputop_lock.batch.sweep")  # as for a high that is off the step
        # With the seed unchanged, a resumed sweep would propose its first trials again.
        seed = None if spec.seed is None else (spec.seed + tried) % 2**32
        pruner = optuna.pruners.MedianPruner(n_startup_trials=_TRIALS_BEFORE_PRUNING)
        direction: Any = spec.direction
        self._study = optuna.create_study(direction=direction, sampler=_sampler(spec, seed), pruner=pruner)
        self._space, self._search, self._chance = spec.space, spec.search, random.Random(seed)
        self._is_countable = continuous_parameter(spec.space) is None
        self._tries: Counter[Point] = Counter()  # running trials included
        self._round = 1  # a point is open until it has had this many tries
        # Optuna's own grid takes no divisors, and knows no restored trial.
        self._grid = list(all_points(spec.space)) if spec.search == "grid" else []
        random.Random(spec.seed or 0).shuffle(self._grid)  # or the first trials would all share one bad value
        self._grid_ahead = iter(self._grid)
        self._last_step = 0  # of the longest complete trial

    def ask(self, number: int, picks: Mapping[str, Any] | None = None) -> Trial:
        """`picks` are an earlier `trial.handle.params`. Where an expression fails, the trial has a reason."""
        if not self._is_countable:
            return self._trial(number, picks)
        trial = self._trial(number, picks) if picks else self._open_trial(number)
        self._tries[point_of(self._space, trial.handle.params)] += 1
        return trial

    def _open_trial(self, number: int) -> Trial:
        """Gives a trial at a point that has been tried no more often than any other."""
        proposed: Point = ()
        for _ in range(_MOST_PROPOSALS.get(self._search, 0)):
            trial = self._trial(number, None)
            if self._is_open(proposed := point_of(self._space, trial.handle.params)):
                return trial
            self._study.tell(trial.handle, state=TrialState.FAIL)  # which the sampler takes no notice of
        while (point := self._open_point(proposed)) is None:
            self._round, self._grid_ahead = self._round + 1, iter(self._grid)
        return self._trial(number, picks_at(self._space, point))

    def _open_point(self, proposed: Point) -> Point | None:
        if self._grid:
            return next(filter(self._is_open, self._grid_ahead), None)
        return nearest(self._space, proposed, self._is_open, self._chance)

    def _is_open(self, point: Point) -> bool:
        return self._tries[point] < self._round

    def _trial(self, number: int, picks: Mapping[str, Any] | None) -> Trial:
        if picks:
            self._study.enqueue_trial(dict(picks))
        trial = Trial(number, self._study.ask())
        try:
            trial.derived = self._space.pick(trial.handle, trial.params)
        except UsageError as error:
            trial.reason = str(error)
        return trial

    def report(self, trial: Trial, curve: Mapping[int, float]) -> bool:
        """Whether there was anything new."""
        news = {step: value for step, value in curve.items() if step not in trial.curve}
        for step, value in news.items():
            trial.handle.report(value, step)
        trial.curve |= news
        return bool(news)

    def is_poor(self, trial: Trial) -> bool:
        """Never one that has come as far as any: stopping it would save nothing, and lose its result."""
        midway = len(trial.curve) >= _VALUES_BEFORE_PRUNING and max(trial.curve) < self._last_step
        return midway and trial.handle.should_prune()

    def tell(self, trial: Trial) -> None:
        if trial.state == "complete":
            self._study.tell(trial.handle, trial.value)
            self._last_step = max([self._last_step, *trial.curve])
        else:  # the sampler steers clear of pruned trials, whereas it would never hear of a failed one
            self._study.tell(trial.handle, state=TrialState.PRUNED)


def _sampler(spec: Spec, seed: int | None) -> optuna.samplers.BaseSampler:
    if spec.search == "tpe":
        return optuna.samplers.TPESampler(seed=seed, n_startup_trials=min(10, max(3, spec.trials // 3)))
    return optuna.samplers.RandomSampler(seed)
