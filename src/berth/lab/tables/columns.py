"""Table columns, and the cell formatters that several kinds share."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import msgspec

from berth.api.meta.objects import Json
from berth.api.meta.selectors import LabelSelector, compile_selector
from berth.api.meta.timestamps import parse_timestamp
from berth.lab.resources.conversion import get_nested_value

NONE = "<none>"
MINUTE, HOUR, DAY, YEAR = 60, 3600, 86400, 365 * 86400
_UNITS = {1: "s", MINUTE: "m", HOUR: "h", DAY: "d", YEAR: "y"}
# (exclusive upper limit, major unit, minor unit or 0), in seconds
_AGE_UNITS = (
    (2 * MINUTE, 1, 0),
    (10 * MINUTE, MINUTE, 1),
    (3 * HOUR, MINUTE, 0),
    (8 * HOUR, HOUR, MINUTE),
    (2 * DAY, HOUR, 0),
    (8 * DAY, DAY, HOUR),
    (2 * YEAR, DAY, 0),
    (8 * YEAR, YEAR, DAY),
)


class Column(NamedTuple):
    name: str
    compute_cell: Callable[[Json, float], Any]  # (document, now) to the cell's value
    wide: bool = False
    type: str = "string"

    def build_definition(self) -> Json:
        column_format = "name" if self.name == "Name" else ""
        return {
            "name": self.name,
            "type": self.type,
            "format": column_format,
            "description": "",
            "priority": int(self.wide),
        }


def build_field_column(name: str, path: str, default: Any = "", *, wide: bool = False) -> Column:
    column_type = {bool: "boolean", int: "integer"}.get(type(default), "string")
    return Column(name, lambda document, _: get_nested_value(document, path) or default, wide, column_type)


def build_computed_column(name: str, compute_cell: Callable[[Json], Any], *, wide: bool = False) -> Column:
    return Column(name, lambda document, _: compute_cell(document), wide)


def build_count_column(name: str, *paths: str) -> Column:
    return Column(
        name, lambda document, _: sum(len(get_nested_value(document, path, ())) for path in paths), type="integer"
    )


def build_age_column(name: str, *paths: str, default: str = "<unknown>", wide: bool = False) -> Column:
    """Return a column with the time since the first timestamp in `paths` that is set."""

    def compute_cell(document: Json, now: float) -> str:
        timestamp = next(filter(None, (get_nested_value(document, path) for path in paths)), None)
        return format_age(timestamp, now) if timestamp else default

    return Column(name, compute_cell, wide)


def format_age(timestamp: str, now: float) -> str:
    return format_duration(now - parse_timestamp(timestamp))


def format_duration(elapsed_seconds: float) -> str:
    """Format `elapsed_seconds` in at most two units, as kubectl formats ages."""
    seconds = max(0, int(elapsed_seconds))
    major_unit, minor_unit = next(
        ((major_unit, minor_unit) for limit, major_unit, minor_unit in _AGE_UNITS if seconds < limit), (YEAR, 0)
    )
    minor_count = seconds % major_unit // minor_unit if minor_unit else 0
    return f"{seconds // major_unit}{_UNITS[major_unit]}" + (
        f"{minor_count}{_UNITS[minor_unit]}" if minor_count else ""
    )


def join_values(values: Iterable[Any], empty: str = NONE) -> str:
    return ",".join(map(str, values)) or empty


def join_truncated(values: list[str], empty: str) -> str:
    return join_values(values[:3], empty) + (f" + {len(values) - 3} more..." if len(values) > 3 else "")


def format_labels(labels: Json) -> str:
    return join_values(f"{key}={value}" for key, value in sorted(labels.items()))


def format_selector(document: Json) -> str:
    return str(compile_selector(msgspec.convert(document, LabelSelector))) or NONE


def get_condition_status(document: Json, condition_type: str) -> str | None:
    return next(
        (
            condition.get("status")
            for condition in get_nested_value(document, "status.conditions", ())
            if condition.get("type") == condition_type
        ),
        None,
    )


NAME = build_field_column("Name", "metadata.name")
AGE = build_age_column("Age", "metadata.creationTimestamp")
