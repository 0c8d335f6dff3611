import time
from datetime import datetime

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gputop_lock.base.periods import parse_period
from gputop_lock.errors import UsageError

NOW = "2027-03-31 14:30"  # a Wednesday


@pytest.fixture(autouse=True)
def in_berlin(monkeypatch):
    monkeypatch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
    time.tzset()
    yield
    monkeypatch.undo()
    time.tzset()


def period(since, until=None):
    return parse_period(since, until, datetime.fromisoformat(NOW).timestamp())


def shown(since, until=None):
    return tuple(datetime.fromtimestamp(at).isoformat(" ", "minutes") for at in period(since, until)[:2])


@pytest.mark.parametrize(
    ("words", "first", "after"),
    [
        *((each, "2026-11-01", "2026-12-01") for each in ("2026-11", "2026/11", "nov", "November 2026")),
        *((each, "2026-11-04", "2026-11-05") for each in ("2026-11-04", "20261104", "4 nov", "Nov 4th, 2026")),
        *((each, "2026-01-01", "2027-01-01") for each in ("year 2026", "last year")),
        ("2026-12", "2026-12-01", "2027-01-01"),
        ("last month", "2027-02-01", "2027-03-01"),
        ("last week", "2027-03-22", "2027-03-29"),
        ("yesterday", "2027-03-30", "2027-03-31"),
        ("sun", "2027-03-28", "2027-03-29"),  # of 23 hours
    ],
)
def test_a_day_month_or_year_is_included_whole_at_either_end(words, first, after):
    assert shown(words, words) == (f"{first} 00:00", f"{after} 00:00") and not period(words, words).recent


@pytest.mark.parametrize(
    ("words", "seconds"),
    [
        ("90", 90),
        ("3600", 3600),
        ("1.5h", 5400),
        ("1m", 60),
        ("30d", 30 * 86400),
        ("2026", 2026),
        ("2w ago", 14 * 86400),
        (None, 604800),
    ],
)
def test_a_duration_counts_back_from_now(words, seconds):
    since, until, recent = period(words)
    assert (until - since, recent) == (seconds, True)


def test_times_and_ends_that_are_left_out_or_lie_ahead():
    assert shown("2026-11-01 09:00", "2026-11-01T10:00Z") == ("2026-11-01 09:00", "2026-11-01 11:00")
    assert shown("9am", "1h") == ("2027-03-31 09:00", "2027-03-31 13:30")
    assert shown("this month", "2099-01") == shown("2027-03", "today") == ("2027-03-01 00:00", NOW)
    assert shown(None, "2026-11") == ("2026-11-24 00:00", "2026-12-01 00:00")
    assert shown("1y", "1mo") == ("2026-03-31 14:30", "2027-02-28 14:30")


@pytest.mark.parametrize(
    ("since", "until", "words"),
    [
        *((each, None, "is ambiguous") for each in ("03/04", "03/04/2026", "03-04", "03.04", "3.4.2026")),
        ("1d", "03/04", "--until: '03/04' is ambiguous"),
        ("2026-13", None, "a month that the calendar does not have"),
        ("2026-02-30", None, "a day that the calendar does not have"),
        ("2026-10-25 02:30", None, "comes twice"),
        ("2027-05", None, "in the future"),
        ("2026-12", "2026-11", "before the end"),
        ("0", None, "at least 1s"),
        ("0001-01-01", None, "too long ago"),
        *((each, None, "is not a date or a duration") for each in ("", "soon", "-3d")),
    ],
)
def test_what_is_refused_says_why(since, until, words):
    with pytest.raises(UsageError, match=words):
        period(since, until)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from([*"019-/:. ²y", "2026", "9999", "31", "feb", "last ", "mo", "pm"]), max_size=7))
def test_any_text_gives_a_period_or_a_usage_error(parts):
    try:
        since, until, _ = period("".join(parts))
    except UsageError:
        return
    assert 0 < since < until
