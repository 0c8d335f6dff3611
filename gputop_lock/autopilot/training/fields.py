"""Finds the counter and the training losses on one line of lower-case text."""

import math
import re
from itertools import islice
from typing import NamedTuple

from gputop_lock.autopilot.training.names import EVALUATION, QUALIFIERS, STAND_INS, Role, role_of
from gputop_lock.autopilot.training.patterns import NUMBER, Pattern, to_float


class Loss(NamedTuple):
    name: str
    role: Role
    value: float
    after_word: bool = False  # a plain "loss" behind a word that may be its name, or a logger's


class Counter(NamedTuple):
    unit: str = ""  # "step", "iter", "fraction", "epoch"..., or "" on a line with no counter
    value: int | None = None
    total: int | None = None


class Reading(NamedTuple):
    """What one line says of the training."""

    counter: Counter = Counter()
    losses: tuple[Loss, ...] = ()
    epoch: int | None = None
    bar: bool = False  # a frame of a progress bar, which repeats its values
    aside: bool = False  # counts evaluation or loading, which shows life but is no training step
    rewarded: bool = False  # reinforcement learning
    gradient: float | None = None  # the norm
    doubtful: bool = False  # a NaN on this line may be a placeholder, or a batch that the script skips
    epochs: int = 0  # the total beside the epoch
    part_of_epoch: bool = False  # the epoch has decimals


_MAX_LOSSES = 6  # of one line; detectors print dozens of terms, and the total last
_IS = (
    # A few words may say which loss it is, as in "loss after batch 7: 0.3" or "loss on this batch is 0.3".
    r"(?: (?:at|after|for|in|on|of|over|per|this|so|until|@)(?: ++[a-z-]{1,12}+){0,3}?"
    r"(?: ++#?\d{1,12}+(?:/\d{1,12}+)?(?: [a-z]{1,10}+(?=:))?)?(?= *+(?:[:=]|is\b)| ++\d++\.))?"
    r"""(?:", "value)?\\?["']?[ \t]*+(?:(?:[:=|│]|is\b(?: ?:)?|->|\.{3,80}+)[ \t]*+)?"""
)
_WRAPPER = r"""\\?["'\[(]{0,2}(?:(?:[a-z]{2,5}\.)?(?:tensor|array|devicearray|float\d\d)\(\[{0,2})? *+"""
_NAME_END = r"[\w/.@-]{0,40}+"
_LOSS = Pattern(
    rf"loss{_NAME_END}(?: (?:value|avg|mean|train|[dg]\b))?(?: ?[(\[][a-z][\w /]{{0,20}}+[)\]])?"
    rf"(?P<rest>{_IS}{_WRAPPER}(?P<value>{NUMBER}))"
)
# Reads backwards from "loss": the name's beginning, and the word before it unless that is the time in "3 min".
_NAME_START = Pattern(r"([\w/.@-]*+)(?: (?!nim \d)([a-z]++)(?![\w=:/]))?")
_STAND_IN = Pattern(
    rf"(?<![a-z0-9])(?:{STAND_INS})(?P<rest>{_IS}{_WRAPPER}(?=-?\d*+[.ni])(?P<value>{NUMBER}))"
    r"(?! ?(?:m?s|secs?|seconds|min|usd)\b)"
)
# A row of Lightning's model summary, whose "DiceLoss | 0" is a class and its number of parameters.
_MODULE_ROW = Pattern(r"[ |│]*+\d++ *+[|│] [\w.]++ *+[|│] \w++ *+[|│] *+(?:\d++|[\d.]++ [kmbt]) *+(?:[|│]|$)")
_RIVAL_PAIRS = "gen/dis ", "gen/disc ", "dis/gen ", "disc/gen ", "g/d ", "d/g "
_VALUE_FIRST = Pattern(rf"^ *(\d{{1,12}}): ({NUMBER}), {NUMBER} avg")  # Darknet
_PHASE = Pattern(
    rf"(?<![\w/.-])(?:(train(?:ing)?)|{EVALUATION}|sanity)(?![\w/=-]|\.\w)"
    r"(?! ?(?:acc|err|f1|auc|score|ppl|perp|top|wer|bleu|mae|iou|dice)|[:=]? ?\d++\.\d)"
)
_COUNT = (
    r"(\d{1,3}(?:,\d{3}){1,3}(?![\d.])|\d(?:\.\d{1,6}+)?e\+0\d|\d{1,15}+)(?:\.0++)?(?![\w%]|\.\d)"
    r"(?: ?(?:/|of|out of) *+(\d{1,3}(?:,\d{3}){1,3}(?![\d.])|\d{1,15}+))?"
)
_LEAD = r"""\\?["']?[ \t]*+(?:[:=#|]|\. )?[ \t]*+["'\[(]? *+"""
_STEP = Pattern(
    r"(?<![\w/-])(?:(?:train|trainer|training)[_/]|mini-)?"
    r"(global[_ ]?steps?|num_updates|total_timesteps|steps?|iterations?|iters?|itr|it|updates?|up(?=\.)|(?:mini)?batch)"
    rf"(?:_(?:num|idx|id)|\(train\))?{_LEAD}{_COUNT}"
)
_EPOCH = Pattern(
    rf"(?<![\w-])(?:epoch|episode|round|ep)(?:\(train\))?{_LEAD}(\d{{1,9}}+)(?!%)(\.\d*[1-9])?"
    r"(?: ?(?:/|of|out of) *+(\d{1,9}+))?"
)
_FRACTION = Pattern(r"(?<![\w/.:-])(\d{1,12}+) ?/ *+(\d{1,12}+|\?)(?![\w/]|\.\d)")
_INDEX = Pattern(r"^ *+(?:\[(?:\d++, *+)?(\d{1,12})\]|(?:#|\d++ )?(\d{1,12})(?::\s|\s++[a-z|]))")
_UNIT_LAST = Pattern(r"(?<![\w.])(\d{1,12}+)(?:it(?: \[|/\d)|batch:)|\] \[(\d{1,12}+)\] \w++=")
_BAR = Pattern(r"%\||it/s|s/it|s/step|━|\beta: [\d:]++s? -")
CHORE = Pattern(
    rf"\b(?:{EVALUATION}|sanity|predict\w*|(?:down|up)?load\w*|fetch\w*|map|filter|tokeni\w*"
    r"|sav\w*|writ\w*|extract\w*|generating|scanning|caching)\b|b/s"
)
_GRADIENT = Pattern(rf"(?:grad(?:ient)?[_ ]?|\bg)norm{_IS}{_WRAPPER}({NUMBER})")
_NAN_COUNT = Pattern(r"nan iterations: *+[1-9]")
_REWARD = Pattern(r"\breward\b|_rew|reward_|episod|(?:policy|value|actor|critic)[_ /]loss")
# "inf -> 0.4" tells of a record's first value, and "loss is nan: false" answers a question.
_RETRACTED = Pattern(r" *+(?:-{1,2}>|=>|→) *+(?:\d|$)|[:=?] *+(?:false\b|no\b|$)")
_NOT_TRAINING = Pattern(rf"\b(?:{EVALUATION}|held-out)\b")
_DOUBT = Pattern(r"\bskip(?:ping|ped)?\b(?! it| *+[:=])|\bignor|v_num|\bresum|\brestor|\bloaded")
# A NaN after these words sits in a sentence of advice or a condition, not in a report.
_SUPPOSED = Pattern(r"\b(?:if|when|whether|unless|case|until)\b[^.:;|]*$")


def read_fields(line: str) -> Reading | None:
    if _MODULE_ROW.re.match(line):
        return None
    epoch = _EPOCH.re.search(line) if "ep" in line or "round" in line else None
    counter = _counter(line, epoch)
    losses = _named(line, _LOSS) if "loss" in line else []
    if not losses and (darknet := _VALUE_FIRST.re.match(line)):
        losses = [Loss("loss", Role.TOTAL, to_float(darknet[2]))]
    if not losses and counter.unit:
        losses = _named(line, _STAND_IN)
    if not losses and "nan it" in line and _NAN_COUNT.re.search(line):
        losses = [Loss("", Role.TOTAL, math.nan)]  # Megatron leaves the loss out and counts the bad steps
    gradient = _GRADIENT.re.search(line) if "norm" in line else None
    if not losses and not counter.unit:
        return None
    return Reading(
        counter,
        tuple(losses),
        int(epoch[1]) if epoch else None,
        bar=bool(_BAR.re.search(line)),
        aside=not losses and bool(CHORE.re.search(line)),
        rewarded=bool(losses and _REWARD.re.search(line)),
        gradient=to_float(gradient[1]) if gradient else None,
        doubtful=any(not math.isfinite(loss.value) for loss in losses) and bool(_DOUBT.re.search(line)),
        epochs=int(epoch[3] or 0) if epoch else 0,
        part_of_epoch=bool(epoch and epoch[2]),
    )


def _named(line: str, pattern: Pattern) -> list[Loss]:
    losses: dict[str, Loss] = {}
    phases = None
    for found in islice(pattern.re.finditer(line), 100):
        before = line[max(0, found.start() - 60) : found.start()]
        start = _NAME_START.re.match(before[::-1])
        assert start  # every part of the pattern is optional
        name = start[1][::-1] + line[found.start() : found.start("rest")]
        word = (start[2] or "")[::-1]
        if word in QUALIFIERS or (word == "time" and pattern is _STAND_IN):
            name = f"{word} {name}"
        elif name == "loss" and before.endswith(_RIVAL_PAIRS):
            name = "gan loss"
        role, value = role_of(name), to_float(found["value"])
        if role is None or _NOT_TRAINING.re.search(line, found.start("rest"), found.start("value")):
            continue
        if not math.isfinite(value) and (_SUPPOSED.re.search(before) or _RETRACTED.re.match(line, found.end())):
            continue
        if phases is None:
            phases = [(phase.start(), bool(phase[1])) for phase in _PHASE.re.finditer(line)]
        training = next((trains for at, trains in reversed(phases) if at < found.start("value")), True)
        if (training or "train" in name) and (pattern is _LOSS or "valid_" not in before):
            losses.setdefault(name, Loss(name, role, value, name == "loss" and bool(word)))
    return sorted(losses.values(), key=lambda loss: loss.role)[:_MAX_LOSSES]


def _precedence(unit: str) -> int:
    """A count over the whole run comes first, and last the words that as often give a size, as in "batch 64"."""
    return 0 if unit.startswith(("global", "num", "total")) else 2 if unit in ("batch", "steps") else 1


def _whole(count: str) -> int:
    return round(float(count.replace(",", "")))


def _counter(line: str, epoch: re.Match[str] | None) -> Counter:
    """The finest counter on the line."""
    if steps := _STEP.re.findall(line):
        unit, value, total = min(steps, key=lambda step: _precedence(step[0]))
        return Counter(unit, _whole(value), _whole(total) if total else None)
    if "/" in line:
        for found in _FRACTION.re.finditer(line):
            done, whole = int(found[1]), None if found[2] == "?" else int(found[2])
            if not (epoch and epoch.start() <= found.start() < epoch.end()) and (whole is None or done <= whole):
                return Counter("fraction", done, whole)
    if late := _UNIT_LAST.re.search(line):
        return Counter("iter", int(late[1] or late[2]))
    if epoch:
        # An epoch in a dictionary of metrics, as transformers prints it, is a fraction and counts no steps.
        fractional = epoch[2] or ("{" in line and ("learning_rate" in line or "_runtime" in line))
        return Counter("epoch", None if fractional else int(epoch[1]))
    if index := _INDEX.re.match(line):
        return Counter("index", int(index[1] or index[2]))
    return Counter()
