"""Finds how many steps or epochs a run is set to take, in its command line or among the settings that it prints."""

from itertools import islice
from typing import NamedTuple

from gputop_lock.autopilot.training.patterns import Pattern


class Total(NamedTuple):
    value: int = 0  # 0 if unknown
    trust: int = 0


class Totals(NamedTuple):
    steps: Total = Total()
    epochs: Total = Total()
    one_bar: bool = False  # named as transformers does, whose bar spans all epochs

    @property
    def are_named(self) -> bool:
        return max(self.steps.trust, self.epochs.trust) > _BARE

    @property
    def steps_are_a_limit(self) -> bool:
        """Whether their name says so, as `max_steps` does. Plain `steps` may be each epoch's."""
        return self.steps.trust % _COMMANDED >= _NAMED

    def updated(self, later: "Totals") -> "Totals":
        """Of two that are trusted alike the later counts, since overrides are printed after defaults."""
        steps = self.steps if self.steps.trust > later.steps.trust else later.steps
        epochs = self.epochs if self.epochs.trust > later.epochs.trust else later.epochs
        return Totals(steps, epochs, self.one_bar or later.one_bar)


_BARE, _COUNTED, _NAMED, _WORKED_OUT = 1, 2, 3, 4  # "steps", "num_steps", "max_steps", "total optimization steps"
_COMMANDED = 10
_UNIT = r"(?:steps?|iter(?:ation)?s?|updates?|timesteps|epochs?)"
_VALUE = r"(\d{1,3}(?:[,_]\d{3}){1,3}|\d{1,4}(?:\.\d{1,4})?e\+?\d|\d{1,12}+)(?:\.0++)?(k?)(?![\w%/:-]|[.,]\d)"
_SETTING = Pattern(
    rf"{_UNIT}(?P<rest>\\?[\"']?(?: ?: int)?"
    rf"(?P<sign>[ \t]*+(?:[:=|│]|\.{{3,80}}+|-{{3,80}}+)[ \t]*+|[ \t]++)[\"']?{_VALUE})"
)
_WORDS = "max|maximum|total|num|number|of|train|training|optimization|optimizer|the"
# Reads backwards from the unit: the rest of the name, and the plain words before it.
_NAME_START = Pattern(rf"([\w./-]*+)((?: (?:{_WORDS[::-1]})\b){{0,4}})(?: ([a-z-]++))?")
_PREFIX = Pattern(r"(?:(?:max(?:imum)?|total|tot|num(?:ber)?|nb?|of|train(?:ing)?|optimiz(?:ation|er)|the)[_ -]?){0,4}")
_LIMIT = Pattern(r"max|tot|num|^nb?_?$|^train_$")
_OTHERS = Pattern(
    r"warm|eval|val|test|sched|env|sampl|infer|diffus|decay|save|log|check|accum|start|resum|last|best|every|per\b"
    r"|patience|profil|ppo|rollout|generat|freez|after|at\b|from|current|prun|skip|inner"
)
_SENTENCE = Pattern(rf"\b(?:train(?:ing)?|run(?:ning)?|tuning)(?: [a-z]{{1,12}}+)? for {_VALUE} ({_UNIT})\b")


def command_totals(command: str) -> Totals:
    """None of a kind for which the command gives two, as when it runs one training after another."""
    found = _settings(command.lower()[:8192], commanded=True)
    totals = _most_trusted(found)
    for kind in ("steps", "epochs"):
        best = getattr(totals, kind)
        if any(each.trust == best.trust and each != best for each in (getattr(one, kind) for one in found)):
            totals = totals._replace(**{kind: Total()})  # type: ignore[arg-type]
    return totals


def printed_totals(line: str) -> Totals:
    """From one line of lower-case text."""
    found = _settings(line, commanded=False)
    if " for " in line and (said := _SENTENCE.re.search(line)):
        found.append(_totals(said[3], Total(_count(said[1], said[2]), _NAMED)))
    return _most_trusted(found)


def _most_trusted(found: list[Totals]) -> Totals:
    totals = Totals()
    for each in found:
        totals = totals.updated(each)
    return totals


def _settings(text: str, commanded: bool) -> list[Totals]:
    found = []
    for setting in islice(_SETTING.re.finditer(text), 100):
        start = _NAME_START.re.match(text[max(0, setting.start() - 80) : setting.start()][::-1])
        assert start  # every part of the pattern is optional
        name, words, before = ((part or "")[::-1] for part in start.groups())
        flag = name.startswith("-")
        section, _, prefix = name.lstrip("-").replace("/", ".").rpartition(".")
        if not name:
            prefix = words
        unit, count = text[setting.start() : setting.start("rest")], _count(*setting.groups()[-2:])
        if not count or not _PREFIX.re.fullmatch(prefix) or _OTHERS.re.search(section):
            continue
        if not name and _OTHERS.re.match(before):  # as in "warmup steps: 100"
            continue
        trust = _trust(prefix)
        plural, signed = unit.endswith("s"), bool(setting["sign"].strip())
        limits = (_LIMIT.re.search(prefix) and (signed or "max" in prefix or "train" in name)) or (plural and signed)
        if not (flag or (signed if commanded else limits)):
            continue  # a counter, as in "epoch: 3" or "total_steps 1280"
        totals = _totals(unit, Total(count, trust + _COMMANDED * commanded))
        found.append(totals._replace(one_bar="epoch" in unit and prefix.replace("-", "_") == "num_train_"))
    return found


def _trust(prefix: str) -> int:
    if "optimiz" in prefix or prefix.startswith("total "):
        return _WORKED_OUT
    return _NAMED if "max" in prefix or "tot" in prefix or "train" in prefix else _COUNTED if prefix else _BARE


def _totals(unit: str, total: Total) -> Totals:
    return Totals(epochs=total) if "epoch" in unit else Totals(steps=total)


def _count(digits: str, thousands: str) -> int:
    return int(float(digits.replace(",", "").replace("_", "")) * (1000 if thousands else 1))
