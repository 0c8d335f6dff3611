"""Tells from a value's name whether it is a training loss, and of which sort."""

import re
from enum import IntEnum
from functools import lru_cache


class Role(IntEnum):
    """In order of the claim to be the run's loss."""

    OWN = 0  # reported through the API, or matched by the user's pattern
    TOTAL = 1
    PART = 2  # one term of the total, or an error measure that stands in for it
    POLICY = 3  # of reinforcement learning: it is shown, but may rise in a good run
    RIVAL = 4  # of a GAN, or a critic's: it may rise too, and says nothing by itself


EVALUATION = (
    "val|valid|validation|validate|validated|validating|eval|evaluation|evaluate|evaluated|evaluating"
    "|test|tested|testing|dev|holdout"
)
STAND_INS = "cost|nll|rmse|mse|l2|l_pix|l_total|xent|ce|cross[-_ ]?entropy|learn"

_RECORDS = "best|min|max|lowest|target|old|prev|previous|initial|init|baseline|expected|nan|packet|stop"
_SETTINGS = (
    "scale|scaler|scaling|weight|weights|coef|coeff|coefficient|factor|lambda|alpha|beta|gamma|ratio|margin|eps|clip"
    "|threshold|tol|patience|window|every|freq|interval|type|fn|func|function|use|smoothing|multiplier"
)
_STATISTICS = "std|var|delta|improvement|change|time|ms|count|num|tokens|ppl|norm|grad"
_RIVALS = (
    "d|g|dis|disc|discriminator|gen|generator|adv|adversarial|gan|real|fake|critic|actor|policy|pg|value|vf|q|qf|td"
    "|surrogate"
)
_TERMS = "aux|reg|cls|box|kl|recon|reconstruction"
_AVERAGES = "train|training|trn|tr|total|tot|overall|avg|avr|average|mean|running|smoothed|ema|lm|current|cur|final"

_NOT_TRAINING = frozenset(f"{EVALUATION}|v|py|{_RECORDS}|{_SETTINGS}|{_STATISTICS}".split("|"))
_RIVAL = frozenset(_RIVALS.split("|"))
_POLICY = frozenset(("actor", "policy", "pg", "surrogate"))
_PLAIN = frozenset(f"{_AVERAGES}|loss|losses|step|batch|iter|epoch|reduced|global|metrics|main".split("|"))
# Words that belong to the name when they stand before it, as in "best loss" but not in "INFO loss".
QUALIFIERS = frozenset(f"{EVALUATION}|{_RECORDS}|{_RIVALS}|{_TERMS}|{_AVERAGES}".split("|"))


@lru_cache(maxsize=512)
def role_of(name: str) -> Role | None:
    """None for a validation loss, a setting such as `loss_scale`, or a word such as "glossary"."""
    if re.search(r"(?<![a-z])(?:gloss|floss|blossom|coloss)|loss(?:less|y)", name):
        return None
    words = set(re.findall(r"[a-z]+", re.sub(r"(loss(?:es)?)(?:[_ ]value)?", r" \1 ", name)))
    if words & _NOT_TRAINING:
        return None
    if words & _POLICY and words <= _POLICY | _PLAIN | {"gradient"}:
        return Role.POLICY
    if words & _RIVAL or ("entropy" in words and "cross" not in words):
        return Role.RIVAL
    return Role.TOTAL if words <= _PLAIN else Role.PART


def is_generators(name: str) -> bool:
    return bool({"g", "gen", "generator"} & set(re.findall(r"[a-z]+", name)))
