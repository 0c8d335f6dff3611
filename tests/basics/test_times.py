import time
from contextlib import suppress
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gputop_lock.base.times import in_full, parse_time
from gputop_lock.errors import UsageError

NOW = datetime.fromisoformat("2026-12-29T14:20:30+01:00").timestamp()  # a Tuesday


@pytest.fixture(autouse=True, scope="module")
def in_central_europe():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("now", "2026-12-29 14:20:30 CET"),
        ("14:20", "2026-12-29 14:20:30 CET"),
        ("+2h", "2026-12-29 16:20:30 CET"),
        ("in 90 min", "2026-12-29 15:50:30 CET"),
        ("18:00", "2026-12-29 18:00:00 CET"),
        ("9:00", "2026-12-30 09:00:00 CET"),
        ("12am", "2026-12-30 00:00:00 CET"),
        ("midnight", "2026-12-30 00:00:00 CET"),
        ("tomorrow 9:00", "2026-12-30 09:00:00 CET"),
        ("Tomorrow at noon", "2026-12-30 12:00:00 CET"),
        ("9:30 PM tomorrow", "2026-12-30 21:30:00 CET"),
        ("mon 9am", "2027-01-04 09:00:00 CET"),
        ("tue 9am", "2027-01-05 09:00:00 CET"),
        ("tuesday 3pm", "2026-12-29 15:00:00 CET"),
        ("4 jan 9:00", "2027-01-04 09:00:00 CET"),
        ("July 4th, 2027 12pm", "2027-07-04 12:00:00 CEST"),
        ("2027-01-04 09:00:30", "2027-01-04 09:00:30 CET"),
        ("2027/01/04 9am", "2027-01-04 09:00:00 CET"),
        ("2027-01-04T09:00Z", "2027-01-04 10:00:00 CET"),
        ("2027-01-04T09:00:00-05:00", "2027-01-04 15:00:00 CET"),
        ("2027-10-31 02:30 +0200", "2027-10-31 02:30:00 CEST"),
        ("2027-10-31 02:30 +0100", "2027-10-31 02:30:00 CET"),
    ],
)
def test_times(text, meant):
    assert in_full(parse_time(text, NOW))[4:] == meant


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        *((each, "ambiguous") for each in ("03/04", "03/04 9:00", "3.4.2027 9:00", "03-04-2027 9am")),
        *((each, "in the past") for each in ("today 9:00", "2026-12-28 18:00", "0001-01-01 9:00")),
        *((each, "not a time") for each in ("", "9", "soon", "tomorrow 9", "25:00", "9:75", "13pm", "fri midnight")),
        ("tomorrow", "needs a time of day"),
        ("tomorrow 9:00-12:00", "range"),
        ("2027-02-30 9:00", "calendar"),
        ("fri 2027-01-04 9:00", "is a Monday"),
        ("2027-07-04 9:00 CET", "it is CEST here"),
        ("2027-03-28 02:30", "does not exist"),
        ("2027-10-31 02:30", r"twice.*'2027-10-31 02:30 \+0200', or '2027-10-31 02:30 \+0100'"),
        ("+soon", "not a duration"),
    ],
)
def test_what_is_refused_says_why(text, cause):
    with pytest.raises(UsageError, match=cause):
        parse_time(text, NOW)


def test_tomorrow_goes_by_the_calendar_when_the_clocks_change():
    eve = parse_time("2027-03-27 9:00", NOW)
    assert parse_time("tomorrow 9:00", eve) - eve == 23 * 3600


@given(st.integers(0, 400 * 86400) | st.integers(305 * 86400, 306 * 86400))
def test_what_is_echoed_can_be_typed_back(ahead):
    assert parse_time(in_full(NOW + ahead), NOW) == NOW + ahead


@given(st.lists(st.sampled_from([*"0129:-+/ t", "2027", "9999", "31", "feb", "mon", "pm", "utc", "9:00", "²"])))
def test_anything_else_is_a_time_to_come_or_a_usage_error(parts):
    with suppress(UsageError):
        assert parse_time("".join(parts), NOW) >= NOW
