"""Kubernetes timestamps (RFC 3339, whole seconds) to and from seconds since the epoch."""

import re
from datetime import UTC, datetime
from functools import lru_cache

from berth.api.errors import InputError

MAX_CLOCK_START = 2.0**37  # the year 6325, which leaves millennia of simulated time before _MAX_TIMESTAMP

_MIN_TIMESTAMP = datetime(1, 1, 1, tzinfo=UTC).timestamp()
_MAX_TIMESTAMP = datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC).timestamp()
_SECONDS_PER_UNIT = {"s": 1, "m": 60, "h": 3600, "d": 86400}


@lru_cache(maxsize=1 << 14)
def parse_timestamp(timestamp: str) -> float:
    try:
        parsed_time = datetime.fromisoformat(timestamp)
    except ValueError:
        raise InputError(f"{timestamp!r} is not a time such as 2026-01-31T09:00:00Z") from None
    return parsed_time.replace(tzinfo=parsed_time.tzinfo or UTC).timestamp()


@lru_cache(maxsize=256)
def format_timestamp(epoch_seconds: float) -> str:
    """Format `epoch_seconds`, clamped to the range of RFC 3339: the years 1 to 9999."""
    return datetime.fromtimestamp(int(min(max(epoch_seconds, _MIN_TIMESTAMP), _MAX_TIMESTAMP)), UTC).strftime(
        "%Y-%m-%dT%H:%M:%SZ"
    )


def parse_duration(duration: str) -> int:
    if not re.fullmatch(r"([0-9]{1,9}[smhd]){1,4}", duration):
        raise InputError(f"{duration!r} is not a duration such as 90s, 5m or 1h30m")
    return sum(int(number) * _SECONDS_PER_UNIT[unit] for number, unit in re.findall(r"([0-9]+)(.)", duration))
