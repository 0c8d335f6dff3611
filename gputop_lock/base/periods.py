"""A stretch of the past, from what people type for its two ends. All dates are local."""

import re
from datetime import date, datetime, timedelta
from typing import NamedTuple

from gputop_lock.base.text import clean
from gputop_lock.base.times import calendar_day, date_parts, day_and_clock, in_full, moment_on, month_of, weekday_of
from gputop_lock.base.units import parse_duration
from gputop_lock.errors import UsageError

DEFAULT_SECONDS = 7 * 86400.0
_EXAMPLES = "write 2026-11-01, 2026-11, 'last month', '2026-11-01 09:00' or a time ago such as 30d"
_FIRST_YEAR = 1971


class Period(NamedTuple):
    since: float
    until: float
    recent: bool = False  # it was asked for as a length of time up to now


class _Named(NamedTuple):
    """A day, a month or a year; or a moment, which ends as it begins."""

    start: float
    end: float
    ago: bool = False


def parse_period(since: str | None, until: str | None, now: float) -> Period:
    """From the start of what `since` names to the end of what `until` names, or to now if that is sooner."""
    end = now if until is None else min(now, _parse("--until", until, now).end)
    first = _Named(end - DEFAULT_SECONDS, end, ago=True) if since is None else _parse("--since", since, now)
    if first.start > now:
        raise UsageError(f"--since: {in_full(first.start)} is in the future")
    if end - first.start < 1:
        raise UsageError(f"--since must be at least 1s before the end: {in_full(first.start)} to {in_full(end)}")
    return Period(first.start, end, first.ago and end == now)


def _parse(option: str, text: str, now: float) -> _Named:
    spelled = " ".join(text[:200].lower().replace(",", " ").split())
    try:
        return _named(spelled, now)
    except UsageError as error:
        raise UsageError(f"{option}: '{clean(text, 60)}' {error}") from None


def _named(spelled: str, now: float) -> _Named:
    today = date.fromtimestamp(now)
    if spelled == "now":
        return _Named(now, now)
    if re.fullmatch(r"[0-9]{1,2}-[0-9]{1,2}|[0-9]{2}\.[0-9]{2}", spelled):  # which would pass for durations
        spelled = re.sub("[-.]", "/", spelled)
    if days := _week_month_or_year(spelled, today):
        return _Named(_midnight(days[0]), _midnight(days[1]))
    if (day := _day(spelled, today)) is None and (seconds := _ago(spelled.removesuffix(" ago"), now)) is not None:
        return _Named(now - seconds, now - seconds, ago=True)
    words, clock = day_and_clock(spelled)
    if clock and (day := _day(words or "today", today)):
        return _Named(at := moment_on(day, clock), at)
    if day is None:
        raise UsageError(f"is not a date or a duration: {_EXAMPLES}")
    return _Named(_midnight(day), _midnight(day + timedelta(1)))


def _ago(spelled: str, now: float) -> float | None:
    """The seconds in a duration, which here may also count calendar months or years."""
    if long := re.fullmatch(r"([0-9]{1,3}) ?(?:(y|yrs?|years?)|mo|months?)", spelled):
        then, months = datetime.fromtimestamp(now), int(long[1]) * (12 if long[2] else 1)
        first = _month(then.year, then.month - months)
        day = min(first + timedelta(then.day - 1), _month(first.year, first.month + 1) - timedelta(1))
        return now - datetime.combine(day, then.time()).timestamp()
    try:
        return parse_duration(spelled)
    except UsageError:
        return None


def _week_month_or_year(spelled: str, today: date) -> tuple[date, date] | None:
    """Its first day, and the first day after it. A month without a year is the latest such."""
    if near := re.fullmatch("(this|last)[ -](week|month|year)", spelled):
        back = near[1] == "last"
        if near[2] == "week":
            monday = today - timedelta(today.weekday() + 7 * back)
            return monday, monday + timedelta(7)
        year, month, months = (today.year, today.month - back, 1) if near[2] == "month" else (today.year - back, 1, 12)
        return _month(year, month), _month(year, month + months)
    if whole := re.fullmatch("year ([0-9]{4})", spelled):  # a bare number counts seconds, as in every duration
        return _month(int(whole[1]), 1), _month(int(whole[1]), 13)
    forms = r"(?P<year>[0-9]{4})[-/](?P<month>[0-9]{1,2})", r"(?P<month>[a-z]+)(?: (?P<year>[0-9]{4}))?"
    found = next(filter(None, (re.fullmatch(form, spelled) for form in forms)), None)
    if found is None or (named := month_of(found["month"])) is None:
        return None
    if not 1 <= named <= 12:
        raise UsageError("names a month that the calendar does not have")
    year = int(found["year"] or today.year - (named > today.month))
    return _month(year, named), _month(year, named + 1)


def _day(words: str, today: date) -> date | None:
    """A weekday, or a date without a year, is the latest such."""
    if words in ("today", "yesterday"):
        return today - timedelta(words == "yesterday")
    if (weekday := weekday_of(words)) is not None:
        return today - timedelta((today.weekday() - weekday) % 7)
    if (parts := date_parts(re.sub(r"^(20[0-9]{2})([0-9]{2})([0-9]{2})$", r"\1-\2-\3", words))) is None:
        return None
    year, month, day = parts
    return calendar_day(
        _checked(today.year - ((month, day) > (today.month, today.day)) if year is None else year), month, day
    )


def _month(year: int, month: int) -> date:
    """Its first day. A month outside 1 to 12 lies in another year."""
    return date(_checked(year + (month - 1) // 12), (month - 1) % 12 + 1, 1)


def _checked(year: int) -> int:
    if not _FIRST_YEAR <= year <= 9000:
        raise UsageError("is too long ago" if year < _FIRST_YEAR else "is too far ahead")
    return year


def _midnight(day: date) -> float:
    return datetime(day.year, day.month, day.day).timestamp()
