"""Tells from a value's name whether it is a training loss, and of which sort."""

import re
from enum import IntEnum
from functools import lru_cache


class Role(IntEnum):
    """In order of the claim to be the run's loss."""

    OWN = 0  # reported through the API, or matched by the user's pattern
    TOTAL = 1
    PART = 2  # one term of the total, or an error measure that stands in for it
    RIVAL = 3  # of a GAN or of reinforcement learning: it may rise in a good run


EVALUATION = "val|valid|validation|validate|validating|eval|evaluation|evaluate|evaluating|test|testing|dev|holdout"
STAND_INS = "cost|nll|rmse|mse|l2|xent|cross[-_ ]?entropy|objective"

_NOT_TRAINING = (
    f"{EVALUATION}|v|vloss|best|min|max|lowest|target|prev|previous|initial|init|baseline|expected|std|var|delta|diff"
    "|scale|scaler|scaling|weight|weights|coef|coeff|coefficient|factor|lambda|alpha|beta|gamma|ratio|margin|eps"
    "|threshold|tol|patience|window|every|freq|interval|type|fn|func|function|time|ms|count|num|tokens|ppl|norm|grad"
    "|use|log|packet|stop|smoothing|multiplier|improvement|change|py"
)
_RIVALS = (
    "d|g|dis|disc|discriminator|gen|generator|adv|adversarial|gan|real|fake|critic|actor|policy|pg|value|vf|q|qf|td"
    "|surrogate|kl"
)
_PLAIN = (
    "loss|losses|train|training|trn|tr|total|tot|overall|avg|avr|average|mean|running|smoothed|ema|step|batch|iter"
    "|epoch|lm|reduced|global|current|cur|final|metrics"
)


@lru_cache(maxsize=512)
def role_of(name: str) -> Role | None:
    """None for a validation loss, a setting such as `loss_scale`, or a word such as "glossary"."""
    words = set(re.findall(r"[a-z]+", name.replace("log_loss", "logloss")))
    if any(re.search(r"(?:^|[bf])[gb]loss|floss|loss(?:less|y|om|ary)|^(?:colossal|gloss)", word) for word in words):
        return None
    words = {part for word in words for part in re.split(r"(loss(?:es)?)", word) if part} if "logloss" not in words else words
    if words.intersection(_NOT_TRAINING.split("|")):
        return None
    if words.intersection(_RIVALS.split("|")) or ("entropy" in words and "cross" not in words):
        return Role.RIVAL
    return Role.TOTAL if words.issubset(_PLAIN.split("|")) else Role.PART


@lru_cache(maxsize=512)
def qualifies(word: str) -> bool:
    """Whether a word that stands before "loss" belongs to the name, as in "best loss" but not in "INFO loss"."""
    return word in f"{_NOT_TRAINING}|{_RIVALS}|{_PLAIN}|aux|reg|cls|box|recon|reconstruction".split("|") and word not in (
        *("step", "iter", "epoch", "ms", "time", "tokens", "py", "log"),
    )
