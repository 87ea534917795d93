"""Times as people type them."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from zoneinfo import ZoneInfo

from gateway.core.errors import SetupError

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_AMOUNT = r"(\d{1,6}(?:\.\d+)?) ?(s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:(?:ou)?rs?)?|d(?:ays?)?|w(?:eeks?)?) ?"
_DAYS_AGO = {"today": 0, "yesterday": 1}
_DAY_AND_CLOCK = re.compile(
    r"(?:(?P<day>today|yesterday|\d{4}[-/]\d\d?[-/]\d\d?)(?:[t ]|$))?"
    r"(?:(?P<hour>\d\d?)(?::(?P<minute>\d\d)(?::(?P<second>\d\d)(?P<fraction>[.,]\d+)?)?)? ?(?P<half>[ap]m)?)?"
    r" ?(?P<zone>z|utc|[+-]\d\d(?::?\d\d)?)?"
)


def span_of(typed: str, zone: str | None = None) -> tuple[float, float]:
    """The first and last moment of a time: 14:30 lasts a minute, and a date a day. `zone` replaces the local one."""
    words = " ".join(typed[:100].lower().split())
    if words == "now" or re.fullmatch(f"-?(?:{_AMOUNT})+(?:ago)?", words):
        ago = sum(float(count) * _SECONDS[unit[0]] for count, unit in re.findall(_AMOUNT, words))
        return (moment := datetime.now().timestamp() - ago), moment
    with suppress(ValueError, OverflowError):
        found = _DAY_AND_CLOCK.fullmatch(words)
        if found and (found["day"] or found["minute"] or found["half"]):
            start, length = _start(found, _zone(found["zone"], zone)), _length(found)
            return start.timestamp(), (start + length - timedelta.resolution).timestamp()
    raise SetupError(f"{typed[:100]!r} is not a time; write 15m, 2h, 14:30, yesterday 2pm or 2026-12-25 14:30")


def _start(found: re.Match[str], zone: tzinfo | None) -> datetime:
    named = found["day"] or "today"
    if named in _DAYS_AGO:
        day = datetime.now(zone).date() - timedelta(_DAYS_AGO[named])
    else:
        day = date(*map(int, re.split("[-/]", named)))
    hour, minute, second = (int(found[name] or 0) for name in ("hour", "minute", "second"))
    if found["half"] and hour <= 12:
        hour = hour % 12 + 12 * (found["half"] == "pm")
    microsecond = int(f"{(found['fraction'] or '')[1:7]:0<6}")
    return datetime.combine(day, time(hour, minute, second, microsecond), zone)


def _length(found: re.Match[str]) -> timedelta:
    if found["fraction"]:
        return max(timedelta(seconds=10 ** -len(found["fraction"][1:])), timedelta.resolution)
    return timedelta(seconds=1 if found["second"] else 60 if found["hour"] else _SECONDS["d"])


def _zone(offset: str | None, name: str | None) -> tzinfo | None:
    if offset:
        return UTC if offset.isalpha() else time.fromisoformat(f"00:00{offset}").tzinfo
    with suppress(LookupError, ValueError, OSError):  # a name that this machine does not know
        return ZoneInfo(name) if name else None
    return None
