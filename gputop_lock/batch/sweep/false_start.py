"""Tells a sweep that is broken from one that has only met some bad parameters."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

_NUMBER = re.compile(r"(?<!status )(?<!signal )(?<![0-9])-?[0-9]+(?:\.[0-9]+)?(?:e[-+]?[0-9]+)?")
_DIVERGED = re.compile(r"\b(?:nan|inf|infinite|infinity)\b", re.IGNORECASE)


def shared_failure(trials: Sequence[Mapping[str, Any]], enough: int) -> str | None:
    """Gives the reason, if the first `enough` trials have failed in one way and no other has ended otherwise.

    The trials are as in the report, in order. Those that end first are no sample, because a crash is quick.
    """
    ran = [trial for trial in trials if not _failed_in_an_expression(trial)]
    if not 0 < enough <= len(ran) or any(trial["state"] != "failed" for trial in ran[:enough]):
        return None
    ended = [trial for trial in ran if trial["state"] != "unfinished"]
    if any(trial["state"] != "failed" or _DIVERGED.search(trial["reason"]) for trial in ended):
        return None
    # A parameter's value may also be a plain word of the message, so each form is compared alone.
    forms = [trial["reason"] for trial in ended], [_without_parameters(trial) for trial in ended]
    return str(ended[0]["reason"]) if any(map(_are_alike, forms)) else None


def _are_alike(reasons: Sequence[str]) -> bool:
    plain = [_NUMBER.sub("0", reason) for reason in reasons]
    # A long reason was cut, at a place that moves with the numbers in it, and perhaps inside a word or a number.
    length = min((max(0, each.rfind(" ")) for each in plain if each.endswith("…")), default=None)
    return len({each[:length] for each in plain}) == 1


def _failed_in_an_expression(trial: Mapping[str, Any]) -> bool:
    """Whether the spec itself ruled the point out, which has cost no time on a GPU."""
    return bool(re.match(r"\w+: ", trial["reason"] or "")) and trial["started"] is None


def _without_parameters(trial: Mapping[str, Any]) -> str:
    reason: str = trial["reason"]
    for value in (*trial["params"].values(), *trial["derived"].values()):
        if isinstance(value, str | bool) and value != "":
            reason = re.sub(rf"(?i)(?<![^\W_]){re.escape(str(value))}(?![^\W_])", "0", reason)
    return reason
