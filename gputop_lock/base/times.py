"""Moments, as people type them and as they are echoed back. All are local unless they name an offset."""

import re
import time
from datetime import date, datetime, timedelta, timezone

from gputop_lock.base.text import clean
from gputop_lock.base.units import parse_duration
from gputop_lock.errors import UsageError

_EXAMPLES = "write 18:00, 'tomorrow 9:00', 'mon 9am', +2h or '2027-01-04 09:00'"
_WEEKDAYS = "monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"
_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_CLOCK = (
    r"(?:^| )(?:at )?(?P<hour>[0-9]{1,2})(?=:| ?[ap]m)(?::(?P<minute>[0-9]{2})(?::(?P<second>[0-9]{2}))?)?"
    r"(?: ?(?P<half>[ap]m))?(?: ?(?P<zone>[+-][0-9]{2}(?::?[0-9]{2})?|{zones}))?(?: |$)"
)
_LATE_SECONDS = 60  # the minute that is still on the clock is not the past


def in_full(at: float) -> str:
    """Formats a moment with its date and zone, as `parse_time` reads it back."""
    return time.strftime("%a %Y-%m-%d %H:%M:%S %Z", time.localtime(at))


def parse_time(text: str, now: float) -> float:
    """Epoch seconds, not before this second. A time of day, a weekday or a date without a year is the next such."""
    spelled = " ".join(text[:200].lower().replace(",", " ").split())
    if spelled == "now":
        return int(now)
    if ahead := re.fullmatch(r"(?:(?:now ?)?\+|in ) ?(.+)", spelled):
        return int(now + parse_duration(ahead[1]))
    try:
        return max(int(now), _moment(spelled, now))
    except UsageError as error:
        raise UsageError(f"'{clean(text, 60)}' {error}") from None


def day_and_clock(spelled: str) -> tuple[str, re.Match[str] | None]:
    """Parts the words for the day from the time of day. Raises UsageError for what could be read in two ways."""
    if re.search(r"(?<![0-9/.-])[0-9]{1,2}(/[0-9]{1,2}|[.-][0-9]{1,2}[.-])", spelled):
        raise UsageError("is ambiguous, as day and month come in either order: write '2027-03-04 09:00' or '4 mar 9am'")
    spelled = re.sub(r"(?<=[0-9])t(?=[0-9])", " ", re.sub(r"\bnoon\b", "12:00", spelled))
    spelled = "0:00" if spelled == "midnight" else spelled  # of a named day, it could be either end
    zones = "|".join(re.escape(name.lower()) for name in (*time.tzname, "utc", "z"))
    if re.search(r":[0-9]{2}-[0-9]{1,2}(:[0-9]{2})?$", spelled) and not re.match("[0-9]{4}-.*:.*:.*-", spelled):
        raise UsageError("looks like a range: give only its start, or put a space before an offset from UTC")
    clock = re.search(_CLOCK.replace("{zones}", zones), spelled)
    day = f"{spelled[: clock.start()]} {spelled[clock.end() :]}".strip() if clock else spelled
    return day, clock


def moment_on(day: date, clock: re.Match[str]) -> int:
    wall = datetime(day.year, day.month, day.day, *_time_of_day(clock))
    return _the_only(_moments_at(wall, clock["zone"]), wall)


def _moment(spelled: str, now: float) -> int:
    day, clock = day_and_clock(spelled)
    days = _days(day, date.fromtimestamp(now))
    if clock is None:
        raise UsageError(f"needs a time of day, such as '{day} 9:00'" if day else f"is not a time: {_EXAMPLES}")
    for each in days:
        wall = datetime(each.year, each.month, each.day, *_time_of_day(clock))
        moments = _moments_at(wall, clock["zone"])
        if max(moments, default=wall.timestamp()) > now - _LATE_SECONDS:
            return _the_only(moments, wall)
    raise UsageError(f"is in the past: it is {in_full(now)}")


def _time_of_day(clock: re.Match[str]) -> tuple[int, int, int]:
    hour, minute, second = (int(clock[part] or 0) for part in ("hour", "minute", "second"))
    if minute > 59 or second > 59 or hour not in (range(1, 13) if clock["half"] else range(24)):
        raise UsageError("is not a time of day: write 0:00 to 23:59, or 12am to 11:59pm")
    return hour % 12 + 12 * (clock["half"] == "pm") if clock["half"] else hour, minute, second


def _days(words: str, today: date) -> list[date]:
    """The days that the words could mean, soonest first."""
    if (offsets := {"": (0, 1), "today": (0,), "tomorrow": (1,)}.get(words)) is not None:
        return [today + timedelta(offset) for offset in offsets]
    first, _, rest = words.partition(" ")
    if (weekday := weekday_of(first)) is None:
        return _dates(words, today)
    if not rest:
        return [today + timedelta((weekday - today.weekday()) % 7 + week) for week in (0, 7)]
    if (named := _dates(rest, today)[0]).weekday() != weekday:
        raise UsageError(f"contradicts itself: {named} is a {_WEEKDAYS[named.weekday()].title()}")
    return [named]


def _dates(words: str, today: date) -> list[date]:
    if (parts := date_parts(words)) is None:
        raise UsageError(f"is not a time: {_EXAMPLES}")
    year, month, day = parts
    in_year = today.year + ((month, day) < (today.month, today.day)) if year is None else year
    if not 1971 <= in_year <= 9000:
        raise UsageError("is in the past" if in_year < today.year else "is too far ahead")
    return [calendar_day(in_year, month, day)]


def date_parts(words: str) -> tuple[int | None, int, int] | None:
    """The year if there is one, the month and the day."""
    number, year = r"(?P<day>[0-9]{1,2})(?:st|nd|rd|th)?", r"(?: (?P<year>[0-9]{4}))?"
    forms = (
        r"(?P<year>[0-9]{4})[-/](?P<month>[0-9]{1,2})[-/](?P<day>[0-9]{1,2})",
        rf"{number} (?P<month>[a-z]+){year}",
        rf"(?P<month>[a-z]+) {number}{year}",
    )
    found = next(filter(None, (re.fullmatch(form, words) for form in forms)), None)
    if found is None or (month := month_of(found["month"])) is None:
        return None
    return int(found["year"]) if found["year"] else None, month, int(found["day"])


def calendar_day(year: int, month: int, day: int) -> date:
    try:
        return date(year, month, day)
    except ValueError:
        raise UsageError("names a day that the calendar does not have") from None


def month_of(word: str) -> int | None:
    """Reads a month's name or number. January is 1."""
    if word.isdecimal():
        return int(word)
    return None if (place := _place_in(_MONTHS, word)) is None else place + 1


def weekday_of(word: str) -> int | None:
    """Reads a weekday's name. Monday is 0."""
    return _place_in(_WEEKDAYS, word)


def _place_in(names: tuple[str, ...], word: str) -> int | None:
    return next((place for place, name in enumerate(names) if len(word) >= 3 and name.startswith(word)), None)


def _moments_at(wall: datetime, zone: str | None) -> list[int]:
    """When clocks show this: never or twice, around a change of daylight-saving time."""
    if zone in ("z", "utc"):
        return [int(wall.replace(tzinfo=timezone.utc).timestamp())]
    if zone and zone[0] in "+-":
        digits = zone[1:].replace(":", "")
        if int(digits[:2]) > 14 or int(digits[2:] or 0) > 59:
            raise UsageError(f"ends in {zone}, which is no offset from UTC")
        offset = (int(digits[:2]) * 3600 + int(digits[2:] or 0) * 60) * (1 if zone[0] == "+" else -1)
        return [_moments_at(wall, "utc")[0] - offset]
    either = sorted({int(wall.replace(fold=fold).timestamp()) for fold in (0, 1)})
    moments = [at for at in either if datetime.fromtimestamp(at) == wall]
    named = [at for at in moments if zone in (None, time.localtime(at).tm_zone.lower())]
    if moments and not named:
        raise UsageError(f"names the wrong zone: on that day it is {time.localtime(moments[0]).tm_zone} here")
    return named


def _the_only(moments: list[int], wall: datetime) -> int:
    if not moments:
        raise UsageError(f"does not exist: on {wall.date()} the clocks skip it, for daylight-saving time")
    if len(moments) > 1:
        first, second = (time.strftime("'%Y-%m-%d %H:%M %z'", time.localtime(at)) for at in moments)
        raise UsageError(f"comes twice, as daylight-saving time ends: write {first}, or {second} for the later")
    return moments[0]
