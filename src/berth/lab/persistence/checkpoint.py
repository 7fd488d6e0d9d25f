"""Saving and loading a cluster's objects, state tables, clock, release and scheduler configuration.

| Entry name | JSON content |
| `cluster` | `_ClusterEntry` |
| `scheduler_config` | The KubeSchedulerConfiguration, if there is one |
| `object TABLE KEY` | The resource version and the document |
| `state TABLE KEY` | `table`, `key`, and either `value` or, for a Kubernetes object, `object` |

State entries use the standard library's JSON, which preserves infinite floats.
"""

import json
import time
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
from msgspec import field

from berth.api.codec import from_document, to_document
from berth.api.errors import InputError
from berth.api.meta.objects import Json, Object
from berth.lab.persistence.migration import migrate_format_1
from berth.lab.persistence.state_file import StateFile
from berth.simulator.cluster import Cluster
from berth.simulator.controller import Controller, Observer
from berth.simulator.state_tables import ABSENT_VALUE, StateTable
from berth.simulator.store import Change

_OBJECT, _STATE, _CLUSTER, _SCHEDULER_CONFIG = "object", "state", "cluster", "scheduler_config"
type StateEntry = tuple[StateTable[Any, Any], Any, Any]  # table, key and value


class _ClusterEntry(msgspec.Struct):
    revision: int = field(name="revision")
    clock_offset: float = field(name="clock_offset")  # seconds that the cluster's clock is ahead of the real one
    kubernetes_version: str = field(name="kubernetes_version", default="1.34")  # older files have no version


class Checkpoint(msgspec.Struct):
    objects: list[Object]  # each with its `version`
    state_entries: list[StateEntry]
    revision: int
    now: float
    scheduler_config: Json | None
    kubernetes_version: str


class _UnknownEntryError(Exception):
    """The argument describes the table or entry that this version does not declare."""


class CheckpointWriter(Controller):
    """Tracks changes and writes only those. The first flush replaces the whole file, in the current format."""

    def __init__(self, cluster: Cluster, file: StateFile, scheduler_config: Json | None) -> None:
        super().__init__(cluster)
        self._file, self._scheduler_config = file, scheduler_config
        self._saved_entry: _ClusterEntry | None = None
        self._dirty_object_keys = {(obj.table, obj.key): None for obj in self.store}
        # The journal lists what was set since the last flush. A rollback removes its own entries.
        tables = cluster.state.tables
        self._journal = [(table, key, ABSENT_VALUE) for table, entries in tables.items() for key in entries]
        cluster.state.journal = self._journal

    def get_watches(self) -> Mapping[type[Object], Observer]:
        return {Object: self._observe}

    def flush(self, clock_offset: float) -> None:
        entry, state = (
            _ClusterEntry(self.store.revision, clock_offset, self.cluster.release.version),
            self.cluster.state,
        )
        changed_keys = {
            (table, key): None for table, key, old in self._journal if state[table].get(key, ABSENT_VALUE) != old
        }
        if entry != self._saved_entry or changed_keys:
            is_first_flush = self._saved_entry is None
            entries = [*self._encode_objects(), (_CLUSTER, msgspec.json.encode(entry))]
            entries += [
                encode_state_entry(table, key, state[table].get(key, ABSENT_VALUE)) for table, key in changed_keys
            ]
            if is_first_flush and self._scheduler_config is not None:
                entries.append((_SCHEDULER_CONFIG, msgspec.json.encode(self._scheduler_config)))
            self._file.write_entries(entries, replace=is_first_flush)
            self._saved_entry = entry
            self._dirty_object_keys.clear()
        self._journal.clear()

    def _observe(self, changes: list[Change[Any]]) -> None:
        if not self.cluster.in_rollback_scope:
            self._dirty_object_keys.update({(obj.table, obj.key): None for change in changes for obj in change if obj})

    def _encode_objects(self) -> Iterator[tuple[str, bytes | None]]:
        for table, key in self._dirty_object_keys:
            obj = self.store.tables[table].get(key)
            yield f"{_OBJECT} {table} {key}", obj and msgspec.json.encode([obj.version, to_document(obj)])


def read_checkpoint(file: StateFile) -> Checkpoint | None:
    """Return the checkpoint in `file`, or None if the file has no entries."""
    if not (entries := file.read_entries()):
        return None
    try:
        return _decode_entries(migrate_format_1(entries) if file.get_format_version() == 1 else entries)
    except _UnknownEntryError as error:
        raise file.build_error(f"has the {error}, which this version of berth does not support") from None
    except KeyError, TypeError, ValueError, msgspec.DecodeError, InputError:
        raise file.build_error("is corrupt (an entry cannot be decoded)") from None


def _decode_entries(entries: dict[str, bytes]) -> Checkpoint:
    cluster_entry = msgspec.json.decode(entries.pop(_CLUSTER), type=_ClusterEntry)
    scheduler_config = msgspec.json.decode(entries.pop(_SCHEDULER_CONFIG, b"null"), type=Json | None)
    checkpoint = Checkpoint(
        [],
        [],
        cluster_entry.revision,
        time.time() + cluster_entry.clock_offset,
        scheduler_config,
        cluster_entry.kubernetes_version,
    )
    for name, content in entries.items():
        if name.startswith(f"{_OBJECT} "):
            checkpoint.objects.append(_decode_object(content))
        elif name.startswith(f"{_STATE} "):
            checkpoint.state_entries.append(decode_state_entry(content))
        else:
            raise _UnknownEntryError(f"entry {name!r}")
    return checkpoint


def _decode_object(content: bytes) -> Object:
    version, document = msgspec.json.decode(content, type=tuple[int, dict[str, Any]])
    obj = from_document(document)
    obj.version = version
    return obj


def encode_state_entry(table: StateTable[Any, Any], key: Any, value: Any) -> tuple[str, bytes | None]:
    """Return the entry's name and content. The content is None if `value` is `ABSENT_VALUE`."""
    entry = {"table": table.storage_name, "key": msgspec.to_builtins(key)}
    name = f"{_STATE} {table.storage_name} {json.dumps(entry['key'])}"
    if value is ABSENT_VALUE:
        return name, None
    entry |= {"object": to_document(value)} if isinstance(value, Object) else {"value": msgspec.to_builtins(value)}
    return name, json.dumps(entry).encode()


def decode_state_entry(content: bytes) -> StateEntry:
    entry = json.loads(content)
    if (table := StateTable.by_storage_name.get(entry["table"])) is None:
        raise _UnknownEntryError(f"state table {entry['table']!r}")
    key_type, value_type = table.get_types()
    value = from_document(entry["object"]) if "object" in entry else msgspec.convert(entry["value"], value_type)
    return table, msgspec.convert(entry["key"], key_type), value
