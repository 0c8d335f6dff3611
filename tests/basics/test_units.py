import pytest
from hypothesis import given
from hypothesis import strategies as st

from gputop_lock.base.text import clean, cut, pad, width
from gputop_lock.base.units import format_duration, format_span, parse_duration, parse_size
from gputop_lock.errors import UsageError


@pytest.mark.parametrize(
    ("size", "mib"),
    [("8g", 8192), ("8G", 8192), ("8 GiB", 8192), ("1.5gb", 1536), ("512m", 512), ("700", 700), (700, 700)],
)
def test_sizes(size, mib):
    assert parse_size(size) == mib


@pytest.mark.parametrize(
    ("duration", "seconds"),
    [("90", 90), ("90s", 90), ("10m", 600), ("1h30m", 5400), ("2d", 172800), ("1H 5 min", 3900), (0, 0)],
)
def test_durations(duration, seconds):
    assert parse_duration(duration) == seconds


@pytest.mark.parametrize(
    ("duration", "hours"),
    [("01:30:00", 1.5), ("2-12:00:00", 60), ("2-12", 60), ("0-1:30", 1.5), ("100:00:00", 100), ("0:00:36", 0.01)],
)
def test_slurms_durations(duration, hours):
    assert parse_duration(duration) == hours * 3600


def test_two_numbers_around_a_colon_could_be_hours_or_minutes():
    with pytest.raises(UsageError, match="ambiguous: write 10h30m, or 10m30s as Slurm"):
        parse_duration("10:30")


@pytest.mark.parametrize(
    "text", ["", "2-", "1:2:3:4", "-1", "nan", "inf", "1,5g", "1e3", "8x", "1h30", "1:30", "9" * 14, True]
)
@pytest.mark.parametrize("parse", [parse_size, parse_duration])
def test_anything_else_is_refused(parse, text):
    with pytest.raises(UsageError):
        parse(text)


def test_durations_are_shown_in_their_two_largest_units():
    assert [format_duration(each) for each in (-3, 12, 363, 4320, 187200)] == ["0s", "12s", "6m03s", "1h12m", "2d04h"]
    assert [format_span(each) for each in (0.5, 600, 5400, 86400)] == ["0.5s", "10m", "1h30m", "1d"]


@given(st.text(st.characters(), max_size=40), st.integers(0, 30))
def test_cleaned_text_is_one_encodable_line_that_fits_where_it_is_put(text, cells):
    cleaned = clean(text)
    assert len(cleaned.splitlines()) <= 1 and b"\x1b" not in cleaned.encode()
    assert width(cut(cleaned, cells)) <= cells == width(pad(cleaned, cells))
