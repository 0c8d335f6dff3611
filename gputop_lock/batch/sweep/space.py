"""A sweep's parameters, and the values that follow from one pick of them."""

import math
from collections.abc import Collection, Mapping
from fractions import Fraction
from functools import lru_cache
from typing import Any, NamedTuple

from optuna import Trial

from gputop_lock.base import checks
from gputop_lock.batch import values
from gputop_lock.batch.sweep.expressions import Value, check_expression, evaluate, scalar
from gputop_lock.errors import UsageError

_LARGEST_DIVIDEND = 10**12


class Range(NamedTuple):
    """Of whole numbers, if every number in it is one."""

    low: float
    high: float
    step: float | None
    log: bool

    @property
    def is_whole(self) -> bool:
        return isinstance(self.low, int) and isinstance(self.high, int) and not isinstance(self.step, float)

    @property
    def is_continuous(self) -> bool:
        return not self.is_whole and self.step is None and self.low < self.high

    def size(self, known: Mapping[str, Value]) -> int:
        return (_exact(self.high) - _exact(self.low)) // _exact(self.step or 1) + 1

    def at(self, place: int, known: Mapping[str, Value]) -> Value:
        value = _exact(self.low) + place * _exact(self.step or 1)
        return int(value) if self.is_whole else float(value)

    def place_of(self, value: float) -> int:
        return round(Fraction(_exact(value) - _exact(self.low), _exact(self.step or 1)))

    def pick(self, name: str, trial: Trial, known: Mapping[str, Value]) -> Value:
        if self.is_whole:
            return trial.suggest_int(name, int(self.low), int(self.high), step=int(self.step or 1), log=self.log)
        value = trial.suggest_float(name, self.low, self.high, step=self.step, log=self.log)
        return self.at(self.place_of(value), known) if self.step else value  # 0.3, not 0.30000000000000004


class Choices(NamedTuple):
    among: tuple[Value, ...]

    def size(self, known: Mapping[str, Value]) -> int:
        return len(self.among)

    def at(self, place: int, known: Mapping[str, Value]) -> Value:
        return self.among[place]

    def pick(self, name: str, trial: Trial, known: Mapping[str, Value]) -> Value:
        return self.among[trial.suggest_categorical(name, range(len(self.among)))]  # by place: to Optuna, true is 1


class Divisors(NamedTuple):
    of: str

    def size(self, known: Mapping[str, Value]) -> int:
        return len(self.given(known))

    def at(self, place: int, known: Mapping[str, Value]) -> Value:
        return self.given(known)[place]

    def pick(self, name: str, trial: Trial, known: Mapping[str, Value]) -> Value:
        """By place, because Optuna lets a range change from trial to trial, but not a set of choices."""
        divisors = self.given(known)
        return divisors[trial.suggest_int(name, 0, len(divisors) - 1)]

    def given(self, known: Mapping[str, Value]) -> tuple[int, ...]:
        return _divisors(checks.whole(1, _LARGEST_DIVIDEND)(evaluate(self.of, known)))


@lru_cache(maxsize=1024)
def _divisors(number: int) -> tuple[int, ...]:
    small = [each for each in range(1, math.isqrt(number) + 1) if number % each == 0]
    return tuple(sorted({*small, *(number // each for each in small)}))


@lru_cache(maxsize=1024, typed=True)
def _exact(number: float) -> int | Fraction:
    """Gives the number as it was written, so that three steps of 0.1 reach 0.3."""
    return number if isinstance(number, int) else Fraction(str(number))


Parameter = Range | Choices | Divisors


class Space(NamedTuple):
    constants: dict[str, Value]
    parameters: dict[str, Parameter]
    derived: dict[str, str]

    def pick(self, trial: Trial, params: dict[str, Value]) -> dict[str, Value]:
        """Fills in `params`, and returns the derived values. Raises UsageError where an expression fails."""
        for name, parameter in self.parameters.items():
            with values.under(name):
                params[name] = parameter.pick(name, trial, self.constants | params)
        derived: dict[str, Value] = {}
        for name, expression in self.derived.items():
            with values.under(name):
                derived[name] = evaluate(expression, self.constants | params | derived)
        return derived


def parse_parameter(table: Any, constants: Mapping[str, Value], earlier: Collection[str]) -> Parameter:
    if isinstance(table, list):
        return Choices(_choices(table))
    if not isinstance(table, dict):
        raise checks.wrong(table, "a table, such as { low = 1, high = 8 }; a fixed value goes under [constants]")
    keys = values.read_keys(table.items(), _KEYS)
    if keys.keys() == {"choices"}:
        return Choices(keys["choices"])
    if keys.keys() == {"divisors_of"}:
        divisors = Divisors(keys["divisors_of"])
        with values.under("divisors_of"):
            if check_expression(divisors.of, [*constants, *earlier]).isdisjoint(earlier):
                divisors.given(constants)
        return divisors
    if {"low", "high"} <= keys.keys() <= {"low", "high", "step", "log"}:
        return _checked(Range(keys["low"], keys["high"], keys.get("step"), keys.get("log", False)))
    raise UsageError("give low and high (with step or log if you like), or choices, or divisors_of")


def _checked(span: Range) -> Range:
    if span.low > span.high or not math.isfinite(span.high - span.low):
        raise UsageError(f"low ({span.low}) and high ({span.high}) make no range")
    if span.step is not None and span.step <= 0:
        raise UsageError("step must be more than 0")
    if span.log and (span.step is not None or span.low <= 0):
        raise UsageError("log = true needs a low above 0, and no step")
    return span


def _number(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise checks.wrong(value, "a number, without quotes")
    scalar(value)
    return value


def _choices(value: Any) -> tuple[Value, ...]:
    if not isinstance(value, list) or not value:
        raise checks.wrong(value, 'a list, such as ["row", "column"]')
    return tuple(map(scalar, value))


_KEYS: values.Parsers = {
    "low": _number,
    "high": _number,
    "step": _number,
    "log": values.flag,
    "choices": _choices,
    "divisors_of": lambda value: str(scalar(value)),
}
