"""Kubernetes Events, built on demand from the cluster's history. Only the latest are retained."""

import hashlib
import uuid
from collections import deque
from itertools import islice

import msgspec

from berth.api.codec import from_document
from berth.api.meta.objects import Json, Namespace, get_unstructured_table
from berth.api.meta.timestamps import format_timestamp
from berth.simulator.apiserver.errors import get_kind
from berth.simulator.cluster import Cluster
from berth.simulator.history import Event, PodBound

EVENT_TABLE = get_unstructured_table("v1", "Event")
_MAX_EVENTS_PER_TYPE = (
    2000  # Warning and Normal are queued separately, so that a large rollout cannot displace warnings
)
REPORTING_INSTANCE = "berth-lab"


class EventRecorder:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self._warning_records: deque[Event] = deque(maxlen=_MAX_EVENTS_PER_TYPE)
        self._normal_records: deque[Event | PodBound] = deque(maxlen=_MAX_EVENTS_PER_TYPE)

    def collect_history(self) -> None:
        """Move the cluster's history records to bounded queues, so that the history does not grow indefinitely."""
        for record in self.cluster.history:
            if isinstance(record, Event) and record.is_warning:
                self._warning_records.append(record)
            elif isinstance(record, Event | PodBound):
                self._normal_records.append(record)
        self.cluster.history.clear()

    def store_events(self) -> None:
        """Store the queued records as Event objects, and delete the oldest Events over the limit."""
        store = self.cluster.store
        table = store.tables[EVENT_TABLE]
        records = sorted((*self._warning_records, *self._normal_records), key=lambda record: record.time)
        events_by_uid = {event.metadata.uid: event for event in table.values()} if records else {}
        for record in records:
            document = _build_event_document(
                _build_scheduled_event(record) if isinstance(record, PodBound) else record, store.revision
            )
            metadata = document["metadata"]
            namespace = store.get(Namespace, metadata["namespace"])
            if namespace is None or namespace.metadata.deletion_timestamp:
                continue
            if existing_event := events_by_uid.get(metadata["uid"]):  # a repeated Event increments `count`
                previous = msgspec.json.decode(existing_event.source)
                document = previous | {
                    "count": previous.get("count", 0) + 1,
                    "lastTimestamp": document["lastTimestamp"],
                }
            events_by_uid[metadata["uid"]] = event = from_document(document)
            store.put(event)
        self._warning_records.clear()
        self._normal_records.clear()
        for oldest in list(islice(table.values(), max(0, len(table) - 2 * _MAX_EVENTS_PER_TYPE))):
            store.remove(oldest)


def _build_scheduled_event(binding: PodBound) -> Event:
    message = f"Successfully assigned {binding.pod.key} to {binding.pod.node}"
    return Event(binding.time, binding.pod, "Scheduled", message, binding.pod.spec.scheduler_name)


def _build_event_document(event: Event, revision: int) -> Json:
    """Return the Event document for `event`. Its name includes `revision`, which orders Events within a second."""
    involved_object, meta, timestamp = (
        event.involved_object,
        event.involved_object.metadata,
        format_timestamp(event.time),
    )
    digest = hashlib.blake2b(f"{meta.uid} {event.reason} {event.message}".encode(), digest_size=16).digest()
    return {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {
            "name": f"{meta.name[:236]}.{int(event.time):08x}{revision:08x}",
            "namespace": meta.namespace or "default",
            "uid": str(uuid.UUID(bytes=digest, version=4)),
            "creationTimestamp": timestamp,
        },
        "involvedObject": {
            "apiVersion": involved_object.api_version or involved_object.group_version,
            "kind": get_kind(involved_object),
            "namespace": meta.namespace,
            "name": meta.name,
            "uid": meta.uid,
        },
        "type": "Warning" if event.is_warning else "Normal",
        "reason": event.reason,
        "message": event.message,
        "source": {"component": event.source},
        "reportingComponent": event.source,
        "reportingInstance": REPORTING_INSTANCE,
        "count": 1,
        "firstTimestamp": timestamp,
        "lastTimestamp": timestamp,
    }
