import re
import sys

import pytest

from gputop_lock.autopilot.training.patterns import without_possessives


@pytest.mark.parametrize(
    ("source", "text", "matched"),
    [
        (r"\d++\d", "123", None),
        (r"[a\]]*+b", "a]b", "a]b"),
        (r"\d{1,2}+\d", "12", None),
        (r"\d{1,2}+\d", "123", "123"),
        (r"a?+a", "a", None),
        (r"\++[*+]+", "+++", "+++"),
        (r"\x41++A", "AA", None),
    ],
)
def test_a_pattern_means_the_same_without_possessive_quantifiers(source, text, matched):
    for pattern in [without_possessives(source), *[source] * (sys.version_info >= (3, 11))]:
        found = re.match(pattern, text)
        assert (found and found[0]) == matched
