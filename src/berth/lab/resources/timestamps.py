"""Timestamp shifts for clients that compute ages with their own clock, which is `clock_offset` behind the lab's."""

from contextlib import suppress
from typing import Any

from berth.api.errors import InputError
from berth.api.meta.objects import Json
from berth.api.meta.timestamps import format_timestamp, parse_timestamp
from berth.lab.events import REPORTING_INSTANCE


def shift_event_timestamps(event: Json, clock_offset: float) -> Json:
    """Return `event` in the client's time. An Event that a client wrote is unchanged."""
    return (
        _shift_timestamps(event, clock_offset, depth=1)
        if event.get("reportingInstance") == REPORTING_INSTANCE
        else event
    )


def shift_object_timestamps(document: Json, clock_offset: float, *, with_status: bool) -> Json:
    """Return `document` in the client's time. Only for `kubectl describe`, which neither caches nor writes it."""
    shifted_document = document | {"metadata": _shift_timestamps(document["metadata"], clock_offset, depth=1)}
    if with_status and "status" in document:
        # Depth 4 includes the container states.
        shifted_document["status"] = _shift_timestamps(document["status"], clock_offset, depth=4)
    return shifted_document


def _shift_timestamps(value: Any, clock_offset: float, depth: int, name: str = "") -> Any:
    if isinstance(value, dict) and depth:
        return {key: _shift_timestamps(member, clock_offset, depth - 1, key) for key, member in value.items()}
    if isinstance(value, list):
        return [_shift_timestamps(member, clock_offset, depth) for member in value]
    if isinstance(value, str) and name.endswith(("Time", "Timestamp", "At")):
        with suppress(InputError, ValueError):
            return format_timestamp(max(0, parse_timestamp(value) - round(clock_offset)))
    return value
