"""Summarizes a drill's history in a few lines, by merging events of one type that are close in time."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec import Struct

from berth.analysis.drill.results import Impact, TimelineEvent
from berth.api.disruption_reasons import (
    DELETION_BY_DEVICE_TAINT_MANAGER,
    DELETION_BY_TAINT_MANAGER,
    EVICTION_BY_EVICTION_API,
    PREEMPTION_BY_SCHEDULER,
    TERMINATION_BY_KUBELET,
)
from berth.api.types.nodes import Node
from berth.api.types.pods import Pod
from berth.simulator.history import Event, HistoryRecord, PodBound, PodEvicted

_MIN_MERGE_GAP_SECONDS = 10  # the interval between the NoExecute taints of a zone's nodes
_MAX_LINES = 18  # the merge gap is widened until the timeline has at most this many lines
_KIND_ORDER = ("step", "node", "eviction", "down", "placement", "up")  # at equal times, causes precede effects
_NODE_EVENT_DESCRIPTIONS = {
    "NodeNotReady": "marked unreachable, and no longer sent traffic",
    "NodeReady": "Ready again",
    "NodeHasInsufficientMemory": "under memory pressure, and tainted",
    "NodeHasSufficientMemory": "no longer under memory pressure",
}
_EVICTION_DESCRIPTIONS = {
    PREEMPTION_BY_SCHEDULER: "preempted",
    DELETION_BY_DEVICE_TAINT_MANAGER: "evicted by a device taint",
    DELETION_BY_TAINT_MANAGER: "evicted by a NoExecute taint",
    EVICTION_BY_EVICTION_API: "evicted by the drain",
    TERMINATION_BY_KUBELET: "evicted by the kubelet",
    "OOMKilled": "OOMKilled",
}


class _EventType(NamedTuple):
    kind: str  # one of _KIND_ORDER
    noun: str
    description: str


class _Occurrence(Struct, gc=False):
    time: float
    name: str
    node: str = ""
    uid: str = ""  # distinguishes successive pods that have the same name


def build_timeline(
    step_events: list[TimelineEvent], records: Iterable[HistoryRecord], start_time: float, services: list[Impact]
) -> list[TimelineEvent]:
    """Return `step_events` and the merged events of `records` and of the outages of `services`, sorted by time."""
    series = _collect_occurrences(records, start_time, services)
    max_gap_seconds = _MIN_MERGE_GAP_SECONDS
    while len(events := _merge_occurrences(series, max_gap_seconds)) > max(_MAX_LINES, len(series)):
        max_gap_seconds *= 3
    merged_events = [
        TimelineEvent(group[0].time, event_type.kind, _format_group(event_type, group), group[-1].time - group[0].time)
        for event_type, group in events
    ]
    return sorted(step_events + merged_events, key=lambda event: (event.at, _KIND_ORDER.index(event.kind)))


def _collect_occurrences(
    records: Iterable[HistoryRecord], start_time: float, services: list[Impact]
) -> dict[_EventType, list[_Occurrence]]:
    """Return the occurrences of each event type, sorted by time."""
    series: defaultdict[tuple[str, str, str], list[_Occurrence]] = defaultdict(list)
    for record in records:
        elapsed_seconds = round(record.time - start_time, 3)
        if type(record) is PodBound:
            series["placement", "pod", "placed"].append(_build_pod_occurrence(elapsed_seconds, record.pod))
        elif type(record) is PodEvicted:
            description = _EVICTION_DESCRIPTIONS.get(record.reason, "deleted")
            series["eviction", "pod", description].append(_build_pod_occurrence(elapsed_seconds, record.pod))
        elif type(record) is Event and record.reason == "FailedAttachVolume":
            description = "blocked by a volume that is attached to another node"
            series["placement", "pod", description].append(_Occurrence(elapsed_seconds, record.involved_object.key))
        elif (
            type(record) is Event and record.reason in _NODE_EVENT_DESCRIPTIONS and type(record.involved_object) is Node
        ):
            description = _NODE_EVENT_DESCRIPTIONS[record.reason]
            series["node", "node", description].append(_Occurrence(elapsed_seconds, record.involved_object.key))
    for service in services:
        for outage in service.outages:
            series["down", "Service", "down"].append(_Occurrence(outage.start, service.key))
            if outage.end is not None:
                description = "back at the latest" if outage.upper_bound else "back"
                series["up", "Service", description].append(_Occurrence(outage.end, service.key))
    return {
        _EventType(*key): sorted(occurrences, key=lambda occurrence: occurrence.time)
        for key, occurrences in series.items()
    }


def _build_pod_occurrence(time: float, pod: Pod) -> _Occurrence:
    return _Occurrence(time, pod.key, pod.node, pod.metadata.uid)


def _merge_occurrences(
    series: dict[_EventType, list[_Occurrence]], max_gap_seconds: int
) -> list[tuple[_EventType, list[_Occurrence]]]:
    return [
        (event_type, group)
        for event_type, occurrences in series.items()
        for group in _split_at_gaps(occurrences, max_gap_seconds)
    ]


def _split_at_gaps(occurrences: list[_Occurrence], max_gap_seconds: int) -> Iterator[list[_Occurrence]]:
    start = 0
    for end in range(1, len(occurrences) + 1):
        if end == len(occurrences) or occurrences[end].time - occurrences[end - 1].time > max_gap_seconds:
            yield occurrences[start:end]
            start = end


def _format_group(event_type: _EventType, group: list[_Occurrence]) -> str:
    names = [name for name, _ in dict.fromkeys((occurrence.name, occurrence.uid) for occurrence in group)]
    text = f"{_format_names(names, event_type.noun)} {event_type.description}"
    if group[0].node:
        text += f" on {_format_names(dict.fromkeys(occurrence.node for occurrence in group), 'node')}"
    return text


def _format_names(names: Iterable[str], noun: str) -> str:
    """Return one or two distinct `names` joined by "and", or else their count followed by `noun`."""
    first_name, *other_names = names
    if len(other_names) > 1 or first_name in other_names:
        return f"{len(other_names) + 1:,} {noun}s"
    joined_names = " and ".join((first_name, *other_names))
    return f"{noun}{'s' * len(other_names)} {joined_names}" if noun == "Service" else joined_names
