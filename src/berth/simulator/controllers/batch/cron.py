"""CronJob schedules. cronsim follows Debian cron, so each schedule is first translated from Kubernetes' dialect."""

import re
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from berth.api.errors import InputError
from berth.api.meta.timestamps import MAX_CLOCK_START, parse_duration

_DESCRIPTORS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_INTERVAL = re.compile(r"@every ([0-9hms]+)")
# Kubernetes accepts less than cronsim: no L, LW or N#M, and no 7 for Sunday.
_TERM = r"(\*|({0}|[A-Z]{{3}})(-({0}|[A-Z]{{3}}))?)(/[0-9]+)?"
_FIELD, _WEEKDAY_FIELD = (f"{term}(,{term})*" for term in map(_TERM.format, ("[0-9]+", "0*[0-6]")))
_SCHEDULE = re.compile(rf"({_FIELD} ){{4}}{_WEEKDAY_FIELD}")
_WILDCARDS = frozenset({"*", "*/1"})


def get_next_schedule_time(schedule: str, time_zone: str | None, after: float) -> float | None:
    """Return the first time of `schedule` later than `after`, or None if there is none, as for 30 February.

    Raises InputError if `schedule` or `time_zone` is invalid.
    """
    if after > MAX_CLOCK_START:  # the search could pass the year 9999
        return None
    try:
        if interval := _INTERVAL.fullmatch(schedule):
            return after + max(parse_duration(interval[1]), 1)
        start = datetime.fromtimestamp(after, ZoneInfo(time_zone) if time_zone else UTC)
        expression = _translate_schedule(schedule)
        # cronsim also raises for a date that does not exist, but only if a day field has a wildcard.
        CronSim(expression.replace("*", "1"), start)
    except CronSimError, InputError, ValueError, LookupError, OSError:
        raise InputError(f"unparseable schedule or time zone: {schedule!r} {time_zone or ''}".strip()) from None
    try:
        return next(CronSim(expression, start)).timestamp()
    except CronSimError, StopIteration:
        return None


def _translate_schedule(schedule: str) -> str:
    """Return the cronsim expression for `schedule`. Raises ValueError if it is not a five-field Kubernetes schedule.

    The added seconds field turns off Debian's daylight saving rules: Kubernetes skips a local time that does not
    exist, and runs twice at one that repeats.
    """
    fields = _DESCRIPTORS.get(schedule, schedule).upper().replace("?", "*").split()
    if not _SCHEDULE.fullmatch(" ".join(fields)):
        raise ValueError(schedule)
    minute, hour, day, month, weekday = fields
    weekday = re.sub(r"(^|,)(\w+)/", r"\1\2-6/", weekday)  # in cronsim, an open range would end at 7, Sunday
    return f"0 {minute} {hour} {_translate_day_field(day, '1-31')} {month} {_translate_day_field(weekday, '0-6')}"


def _translate_day_field(field: str, full_range: str) -> str:
    """Return `field` so that it starts with `*` exactly if it contains a wildcard with no step above 1.

    If neither day field does, a date matches when either of them matches.
    """
    explicit_field = field.replace("*", full_range)
    return explicit_field if _WILDCARDS.isdisjoint(field.split(",")) else f"*,{explicit_field}"
