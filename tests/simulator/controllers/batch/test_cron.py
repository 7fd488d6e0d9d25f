"""The expected values agree with robfig/cron v3, the parser that Kubernetes uses."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from berth.api.errors import InputError
from berth.api.meta.timestamps import format_timestamp, parse_timestamp
from berth.simulator.controllers.batch.cron import get_next_schedule_time


def list_run_times(schedule, time_zone, start, count):
    times = [parse_timestamp(start)]
    for _ in range(count):
        times.append(get_next_schedule_time(schedule, time_zone, times[-1]))
    return [format_timestamp(time)[:16] for time in times[1:]]


@pytest.mark.parametrize(("schedule", "expected"), [
    ("* * * * *", ["2026-01-01T00:01", "2026-01-01T00:02"]),
    ("10/30 3-5 * * ?", ["2026-01-01T03:10", "2026-01-01T03:40", "2026-01-01T04:10"]),
    ("0 9 * * MON-wed", ["2026-01-05T09:00", "2026-01-06T09:00"]),
    ("0 0 29 feb *", ["2028-02-29T00:00"]),
    ("0 0 15 Jul ?", ["2026-07-15T00:00"]),
    pytest.param("0 0 3 * fri", ["2026-01-02T00:00", "2026-01-03T00:00"], id="day of month or day of week"),
    pytest.param("0 0 */10 * sun", ["2026-01-04T00:00", "2026-01-11T00:00"], id="a step is not a wildcard"),
    pytest.param("0 0 2 * */3", ["2026-01-02T00:00", "2026-01-03T00:00"], id="a weekday step is not a wildcard"),
    pytest.param("0 0 */1 * sun", ["2026-01-04T00:00"], id="a step of 1 is a wildcard"),
    pytest.param("0 0 2,* * sun", ["2026-01-04T00:00"], id="a wildcard in a list"),
    pytest.param("0 0 * * mon/2", ["2026-01-02T00:00", "2026-01-05T00:00"], id="an open range ends on Saturday"),
    pytest.param("0 0 30 2 mon", ["2026-02-02T00:00"], id="only the weekday exists"),
    ("@hourly", ["2026-01-01T01:00"]),
    ("@midnight", ["2026-01-02T00:00"]),
    ("@weekly", ["2026-01-04T00:00"]),
    ("@monthly", ["2026-02-01T00:00"]),
    ("@annually", ["2027-01-01T00:00"]),
    ("@every 1h30m", ["2026-01-01T01:30", "2026-01-01T03:00"]),
])  # fmt: skip
def test_run_times(schedule, expected):
    assert list_run_times(schedule, None, "2026-01-01T00:00:00Z", len(expected)) == expected


@pytest.mark.parametrize(("schedule", "start", "expected"), [
    pytest.param("@daily", "2026-01-01T00:00:00Z", ["2026-01-01T05:00"], id="offset"),
    pytest.param("30 2 * * *", "2026-03-08T00:00:00Z", ["2026-03-09T06:30"], id="a skipped local time does not run"),
    pytest.param(
        "30 1 * * *", "2026-11-01T00:00:00Z", ["2026-11-01T05:30", "2026-11-01T06:30"],
        id="a repeated local time runs twice",
    ),
])  # fmt: skip
def test_run_times_in_a_time_zone(schedule, start, expected):
    assert list_run_times(schedule, "America/New_York", start, len(expected)) == expected


@pytest.mark.parametrize("schedule", ["0 0 30 2 *", "0 0 31 apr,jun ?"])
def test_nonexistent_date_never_runs(schedule):
    assert get_next_schedule_time(schedule, None, 1000.0) is None


def test_no_run_follows_the_last_timestamp():
    assert get_next_schedule_time("@daily", None, parse_timestamp("9999-12-31T23:59:59Z")) is None


@pytest.mark.parametrize("schedule", [
    "* * * *", "0 * * * * *", "60 * * * *", "* * 32 * *", "*/0 * * * *", "5-1 * * * *", "0* * * * *", "jan * * * *",
    "* * L * *", "* * * * 5L", "* * * * 1#2", "* * * * 7", "* * * * 1-7", "@reboot", "@every 1d", "@every 5",
])  # fmt: skip
def test_invalid_schedule_is_rejected(schedule):
    with pytest.raises(InputError, match="unparseable"):
        get_next_schedule_time(schedule, None, 1000.0)


def test_unknown_time_zone_is_rejected():
    with pytest.raises(InputError, match="Mars/Olympus"):
        get_next_schedule_time("@daily", "Mars/Olympus", 1000.0)


@given(st.lists(st.text("0123456789*/,-?janmo@", min_size=1, max_size=5), min_size=4, max_size=6).map(" ".join))
def test_any_schedule_is_followed_or_rejected(schedule):
    try:
        assert (get_next_schedule_time(schedule, None, 1000.0) or 1001) > 1000
    except InputError as error:
        assert "unparseable" in str(error)
