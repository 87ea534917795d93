from datetime import UTC, datetime, timedelta

import pytest

from gateway.core.errors import SetupError
from gateway.inspector.times import span_of

AGO = {"now": 0, "15m": 900, "15 min": 900, "2 hours ago": 7200, "1h30m": 5400, "-1.5H": 5400, "1 week": 604800}
# In Tokyo, each with its start in UTC and its seconds.
SPANS = {
    "2026-12-25": ("2026-12-24T15:00", 86400),
    "2026/12/25 9:05": ("2026-12-25T00:05", 60),
    "2026-12-25 2pm": ("2026-12-25T05:00", 60),
    "2026-12-25 12:30 AM": ("2026-12-24T15:30", 60),
    "2026-12-25 14:30:07 UTC": ("2026-12-25T14:30:07", 1),
    "2026-12-25T14:30:07.294588Z": ("2026-12-25T14:30:07.294588", 0),
    "2026-12-25 14:30:07,250": ("2026-12-25T05:30:07.250", 0.001),
    "2026-12-25T14:30-05:00": ("2026-12-25T19:30", 60),
}


@pytest.mark.parametrize("typed", AGO)
def test_a_time_ago(typed):
    before, (first, last), after = datetime.now().timestamp(), span_of(typed), datetime.now().timestamp()
    assert first == last and before - 1 < first + AGO[typed] < after + 1


@pytest.mark.parametrize("typed", SPANS)
def test_a_time_lasts_as_long_as_its_last_unit(typed):
    start, seconds = SPANS[typed]
    first, last = span_of(typed, "Asia/Tokyo")
    assert (datetime.fromtimestamp(first, UTC), round(last - first, 4)) == (
        datetime.fromisoformat(f"{start}Z"),
        seconds,
    )


def test_days_by_name_are_local_if_the_zone_is_unknown():
    before, yesterday, after = (
        datetime.fromtimestamp(span_of(*typed)[0]) for typed in (["9:15"], ["Yesterday 9:15", "No/Where"], ["9:15"])
    )
    assert yesterday + timedelta(1) in (before, after)  # midnight may lie between


@pytest.mark.parametrize("typed", ["15", "3 months", "25:00", "2026-13-01", "12/25/2026", "utc", " ", "14:30 PST"])
def test_what_could_be_misread_is_refused(typed):
    with pytest.raises(SetupError, match="is not a time"):
        span_of(typed)
