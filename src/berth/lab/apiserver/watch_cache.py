"""The recent changes of each kind, which watches replay and follow.

A watcher holds only a revision and has no queue, so a stalled one costs no memory. When its revision has been
compacted, it gets a 410.
"""

import asyncio
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from berth.api.meta.objects import Object
from berth.simulator.apiserver.errors import StatusError
from berth.simulator.cluster import Cluster
from berth.simulator.controller import Controller, Observer
from berth.simulator.store import Change

MAX_LOG_BYTES = 32 * 2**20  # for all kinds together
_BYTES_PER_ENTRY = 512  # overhead, excluding the source document, which replicas share


class LogEntry(NamedTuple):
    revision: int
    old: Object | None
    new: Object | None
    byte_count: int


class ChangeLog:
    def __init__(self, revision: int) -> None:
        self.entries: list[LogEntry] = []
        self.compacted_revision = revision
        self.watchers: set[asyncio.Event] = set()
        self.byte_count = 0
        self._last_source: object = None

    def get_entries_after(self, revision: int, limit: int) -> list[LogEntry]:
        if revision < self.compacted_revision:
            raise StatusError(410, f"too old resource version: {revision} ({self.compacted_revision})")
        start = bisect_right(self.entries, revision, key=lambda entry: entry.revision)
        return self.entries[start : start + limit]

    def extend(self, changes: list[Change[Any]], revision: int) -> None:
        """Append `changes` and notify the watchers. `revision` is the latest that a client may have read earlier."""
        revision = max(revision, self.entries[-1].revision) if self.entries else revision
        for old, new in changes:
            # The store does not record a deletion's revision, so use the earliest possible one.
            revision = revision + 1 if new is None else new.version
            source = (old if new is None else new).source  # type: ignore[union-attr]
            byte_count = _BYTES_PER_ENTRY + (0 if source is self._last_source else len(source))
            self._last_source = source
            self.byte_count += byte_count
            self.entries.append(LogEntry(revision, old, new, byte_count))
        for watcher in self.watchers:
            watcher.set()

    def drop_oldest_quarter(self) -> None:
        count, max_bytes = 0, self.byte_count * 3 // 4
        while self.byte_count > max_bytes:
            self.byte_count -= self.entries[count].byte_count
            count += 1
        self.compacted_revision = self.entries[count - 1].revision
        del self.entries[:count]


class WatchCache(Controller):
    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        cluster.dispatch_changes()
        self._logs: dict[str, ChangeLog] = {}
        self._unpublished: list[list[Change[Any]]] = []
        self._initial_revision = self._published_revision = cluster.store.revision

    def get_watches(self) -> Mapping[type[Object], Observer]:
        return {Object: self._observe}

    def get_log(self, table: str) -> ChangeLog:
        if table not in self._logs:
            self._logs[table] = ChangeLog(self._initial_revision)
        return self._logs[table]

    def publish_changes(self) -> None:
        """Append the pending changes to the logs. It must run after a write before any client reads the store."""
        self.cluster.dispatch_changes()
        for changes in self._unpublished:
            first_object: Any = changes[0][0] or changes[0][1]
            self.get_log(first_object.table).extend(changes, self._published_revision)
        while self._unpublished and sum(log.byte_count for log in self._logs.values()) > MAX_LOG_BYTES:
            max(self._logs.values(), key=lambda log: log.byte_count).drop_oldest_quarter()
        self._unpublished.clear()
        self._published_revision = self.store.revision

    @contextmanager
    def discard_on_error(self) -> Iterator[None]:
        """Enclose a transaction, so that watchers see neither its changes nor their rollback if it fails."""
        self.cluster.dispatch_changes()
        batch_count = len(self._unpublished)
        try:
            yield
        except BaseException:
            del self._unpublished[batch_count:]
            raise

    def _observe(self, changes: list[Change[Any]]) -> None:
        if not self.cluster.in_rollback_scope:
            self._unpublished.append(changes)
