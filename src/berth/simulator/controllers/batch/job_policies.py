"""Completion indexes and podFailurePolicy evaluation for Jobs."""

from collections.abc import Iterable, Iterator
from typing import Any

from berth.api.meta.objects import Json, find_condition
from berth.api.types.pods import Pod
from berth.api.well_known import JOB_COMPLETION_INDEX

type Ranges = list[range]


def get_completion_index(pod: Pod) -> int | None:
    text = pod.metadata.annotations.get(JOB_COMPLETION_INDEX, "")
    return int(text) if text.isdecimal() and len(text) < 11 else None


def parse_indexes(text: str) -> Ranges:
    """Parse `text` in the format of `status.completedIndexes`, such as `0-3,7`."""
    parts = (part.split("-") for part in text.split(","))
    return [
        range(int(bounds[0]), int(bounds[-1]) + 1)
        for bounds in parts
        if all(bound.isdecimal() and len(bound) < 11 for bound in bounds)
    ]


def format_indexes(ranges: Ranges) -> str:
    return ",".join(
        str(span[0]) if len(span) == 1 else f"{span[0]}{',' if len(span) == 2 else '-'}{span[-1]}" for span in ranges
    )


def merge_indexes(ranges: Ranges, indexes: Iterable[int]) -> Ranges:
    merged_ranges: Ranges = []
    for span in sorted(
        filter(None, (*ranges, *(range(index, index + 1) for index in indexes))), key=lambda span: span.start
    ):
        if merged_ranges and span.start <= merged_ranges[-1].stop:
            merged_ranges[-1] = range(merged_ranges[-1].start, max(merged_ranges[-1].stop, span.stop))
        else:
            merged_ranges.append(span)
    return merged_ranges


def iter_missing_indexes(ranges: Ranges, completions: int) -> Iterator[int]:
    start = 0
    for span in ranges:
        yield from range(start, min(span.start, completions))
        start = span.stop
    yield from range(start, completions)


def get_failure_action(policy: Json | None, pod: Pod) -> str:
    """Return the action of the first rule of `policy` that matches `pod`: Count, Ignore, FailIndex or FailJob."""
    for rule in _list_mappings((policy or {}).get("rules")):
        if _matches_conditions(rule, pod) or _matches_exit_codes(rule.get("onExitCodes"), pod):
            return str(rule.get("action"))
    return "Count"


def _matches_conditions(rule: Json, pod: Pod) -> bool:
    return any(
        (pod_condition := find_condition(pod.status.conditions, pattern.get("type", ""))) is not None
        and pod_condition.status == pattern.get("status", "True")
        for pattern in _list_mappings(rule.get("onPodConditions"))
    )


def _matches_exit_codes(pattern: Any, pod: Pod) -> bool:
    if not isinstance(pattern, dict) or not isinstance(pattern.get("values"), list):
        return False
    return any(
        (code in pattern["values"]) == (pattern.get("operator") == "In")
        for status in pod.status.container_statuses + pod.status.init_container_statuses
        if pattern.get("containerName") in (None, status.name)
        and (code := status.state and status.state.terminated and status.state.terminated.exit_code)
    )


def _list_mappings(value: Any) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []
