"""Get, list and watch."""

import asyncio
import secrets
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec
from aiohttp import web

from berth.api.meta.objects import Json, Object
from berth.api.registry import TYPES_BY_KIND
from berth.lab import tables
from berth.lab.apiserver.errors import build_failure_status, build_not_found_error
from berth.lab.apiserver.request_info import (
    ObjectSelector,
    RequestTarget,
    negotiate_representation,
    parse_bool_parameter,
    parse_int_parameter,
)
from berth.lab.apiserver.watch_cache import ChangeLog, LogEntry
from berth.lab.events import EVENT_TABLE
from berth.lab.realtime import RealTimeEngine
from berth.lab.resources.conversion import build_served_document
from berth.lab.resources.registry import get_kind_table
from berth.lab.resources.timestamps import shift_event_timestamps, shift_object_timestamps
from berth.simulator.apiserver.errors import StatusError

_BATCH_SIZE = 100  # documents built before yielding to other requests
_MAX_SNAPSHOTS = 16
_BOOKMARK_INTERVAL_SECONDS = 60


class ResponseFormatter:
    """Formats documents in the representation that a request accepts: whole, metadata only, or Table."""

    def __init__(self, engine: RealTimeEngine, target: RequestTarget, request: web.Request) -> None:
        self.engine, self.kind = engine, target.kind
        self.representation = negotiate_representation(request.headers.get("Accept", ""))
        self._is_event_kind = get_kind_table(self.kind) == EVENT_TABLE
        self._is_kubectl_describe = request.headers.get("Kubectl-Command") == "kubectl describe"
        self.include_object = request.query.get("includeObject", "Metadata")
        printer_columns = engine.registry.get_definition(self.kind).get("additionalPrinterColumns", ())
        self.columns = tables.get_columns(self.kind, printer_columns)

    def format_item(self, document: Json) -> Json:
        if self.representation == "Table":
            return tables.build_row(self.columns, document, self.engine.cluster.now, self.include_object)
        if self.representation:
            return tables.build_partial_metadata(document)
        if self._is_event_kind:
            return shift_event_timestamps(document, self.engine.clock_offset)
        if self._is_kubectl_describe:  # the status of an unmodelled kind is written by clients, with their own clock
            return shift_object_timestamps(
                document, self.engine.clock_offset, with_status=get_kind_table(self.kind) in TYPES_BY_KIND
            )
        return document

    def format_object(self, document: Json) -> Json:
        if self.representation == "Table":
            return self.build_list(
                [self.format_item(document)], {"resourceVersion": document["metadata"].get("resourceVersion")}
            )
        return self.format_item(document)

    async def format_list(self, objects: Iterable[Object], metadata: Json) -> Json:
        items = []
        for count, obj in enumerate(objects, 1):
            items.append(msgspec.Raw(msgspec.json.encode(self.format_item(build_served_document(obj, self.kind)))))
            if count % _BATCH_SIZE == 0:
                await asyncio.sleep(0)
        return self.build_list(items, metadata)

    def build_list(self, items: Sequence[object], metadata: Json) -> Json:
        if self.representation == "Table":
            return tables.build_table(self.columns, items, metadata)
        kind, version = (
            ("PartialObjectMetadata", tables.META_API_VERSION)
            if self.representation
            else (self.kind.kind, self.kind.api_version)
        )
        return {"kind": f"{kind}List", "apiVersion": version, "metadata": metadata, "items": items}


class ListSnapshot(NamedTuple):
    """The objects of a paginated list. Stored objects are immutable, so later pages are consistent with the first."""

    target: RequestTarget
    revision: int
    objects: list[Object]


class ReadHandler:
    def __init__(self, engine: RealTimeEngine) -> None:
        self.engine, self.store = engine, engine.cluster.store
        self._snapshots: dict[str, ListSnapshot] = {}

    def find_object(self, target: RequestTarget) -> Object | None:
        return self.store.tables[self._prepare_table(target)].get(target.key)

    def get_object(self, target: RequestTarget) -> Object:
        if (obj := self.find_object(target)) is None:
            raise build_not_found_error(target.kind, target.name)
        return obj

    def build_selector(self, target: RequestTarget, request: web.Request) -> ObjectSelector:
        self._prepare_table(target)
        return ObjectSelector(
            target, request.query, self.engine.registry.get_definition(target.kind).get("selectableFields", ())
        )

    async def list_objects(self, target: RequestTarget, request: web.Request) -> Json:
        formatter, limit = ResponseFormatter(self.engine, target, request), parse_int_parameter(request.query, "limit")
        if token := request.query.get("continue"):
            snapshot_id, start, snapshot = self._parse_continue_token(token, target)
        else:
            self._require_revision(request)
            snapshot_id, start = secrets.token_urlsafe(9), 0
            snapshot = ListSnapshot(
                target, self.store.revision, self.build_selector(target, request).select_objects(self.store)
            )
        page = snapshot.objects[start : start + limit] if limit else snapshot.objects[start:]
        metadata: Json = {"resourceVersion": str(snapshot.revision)}
        if remaining_count := len(snapshot.objects) - start - len(page):
            self._retain_snapshot(snapshot_id, snapshot)
            metadata |= {"continue": f"{snapshot_id}.{start + len(page)}", "remainingItemCount": remaining_count}
        return await formatter.format_list(page, metadata)

    async def watch_objects(self, target: RequestTarget, request: web.Request) -> web.StreamResponse:
        formatter, selector = ResponseFormatter(self.engine, target, request), self.build_selector(target, request)
        revision = parse_int_parameter(request.query, "resourceVersion")
        timeout = parse_int_parameter(request.query, "timeoutSeconds")
        sends_initial_events = parse_bool_parameter(request.query, "sendInitialEvents")
        starts_with_list = sends_initial_events or not (revision or "sendInitialEvents" in request.query)
        initial_objects = selector.select_objects(self.store) if starts_with_list else []
        watch = Watch(formatter, selector, self.store.revision if starts_with_list or not revision else revision)
        await watch.response.prepare(request)
        with suppress(TimeoutError, ConnectionError):
            async with asyncio.timeout(min(timeout, 10**9) or None):
                await watch.send_initial_events(initial_objects, mark_end=sends_initial_events)
                log = self.engine.watch_cache.get_log(get_kind_table(target.kind))
                await watch.stream_changes(
                    log, allow_bookmarks=parse_bool_parameter(request.query, "allowWatchBookmarks")
                )
        return watch.response

    def _prepare_table(self, target: RequestTarget) -> str:
        """Return the store table of `target`, after storing pending Events if it is theirs."""
        if (table := get_kind_table(target.kind)) == EVENT_TABLE:
            self.engine.publish_changes(include_events=True)
        return table

    def _require_revision(self, request: web.Request) -> None:
        requested_revision, current = parse_int_parameter(request.query, "resourceVersion"), self.store.revision
        if requested_revision > current:
            causes = [{"reason": "ResourceVersionTooLarge", "message": "Too large resource version"}]
            raise StatusError(
                504, f"Too large resource version: {requested_revision}, current: {current}", {"causes": causes}
            )
        if request.query.get("resourceVersionMatch") == "Exact" and requested_revision != current:
            raise StatusError(410, "The resourceVersion for the provided list is too old.")

    def _parse_continue_token(self, token: str, target: RequestTarget) -> tuple[str, int, ListSnapshot]:
        """Return the snapshot ID, the start index and the snapshot that the continue `token` refers to."""
        snapshot_id, _, start = token.partition(".")
        if not (start.isascii() and start.isdigit() and len(start) < 10):
            raise StatusError(400, "continue key is not valid")
        snapshot = self._snapshots.get(snapshot_id)
        if snapshot is None or snapshot.target != target or int(start) > len(snapshot.objects):
            raise StatusError(410, "The provided continue parameter is too old to display a consistent list result.")
        return snapshot_id, int(start), snapshot

    def _retain_snapshot(self, snapshot_id: str, snapshot: ListSnapshot) -> None:
        self._snapshots.pop(snapshot_id, None)
        self._snapshots[snapshot_id] = snapshot
        if len(self._snapshots) > _MAX_SNAPSHOTS:
            del self._snapshots[next(iter(self._snapshots))]


class Watch:
    def __init__(self, formatter: ResponseFormatter, selector: ObjectSelector, revision: int) -> None:
        self.formatter, self.selector, self.revision = formatter, selector, revision
        self.response = web.StreamResponse(headers={"Content-Type": "application/json"})

    async def send_initial_events(self, objects: Sequence[Object], *, mark_end: bool) -> None:
        for start in range(0, len(objects), _BATCH_SIZE):
            await self._send_events(self._build_event("ADDED", obj) for obj in objects[start : start + _BATCH_SIZE])
        if mark_end:
            await self._send_events([self._build_bookmark(annotations={"k8s.io/initial-events-end": "true"})])

    async def stream_changes(self, log: ChangeLog, *, allow_bookmarks: bool) -> None:
        change_event = asyncio.Event()
        log.watchers.add(change_event)
        try:
            while True:
                change_event.clear()
                while entries := log.get_entries_after(self.revision, _BATCH_SIZE):
                    self.revision = entries[-1].revision
                    await self._send_events(filter(None, map(self._convert_log_entry, entries)))
                try:
                    async with asyncio.timeout(_BOOKMARK_INTERVAL_SECONDS if allow_bookmarks else None):
                        await change_event.wait()
                except TimeoutError:
                    await self._send_events([self._build_bookmark()])
        except StatusError as error:
            await self._send_events([{"type": "ERROR", "object": build_failure_status(error)}])
        finally:
            log.watchers.discard(change_event)

    def _convert_log_entry(self, entry: LogEntry) -> Json | None:
        """Return the watch event for `entry`, if any. Entering or leaving the selector is ADDED or DELETED."""
        old_matches = self.selector.matches(entry.old)
        if entry.new is not None and self.selector.matches(entry.new):
            return self._build_event("MODIFIED" if old_matches else "ADDED", entry.new)
        return (
            self._build_event("DELETED", entry.old, entry.revision) if entry.old is not None and old_matches else None
        )

    def _build_event(self, event_type: str, obj: Object, revision: int = 0) -> Json:
        return {
            "type": event_type,
            "object": self.formatter.format_object(build_served_document(obj, self.formatter.kind, revision)),
        }

    def _build_bookmark(self, **metadata: object) -> Json:
        kind, metadata["resourceVersion"] = self.formatter.kind, str(self.revision)
        document = {"kind": kind.kind, "apiVersion": kind.api_version, "metadata": metadata}
        bookmark = (
            self.formatter.build_list([], metadata)
            if self.formatter.representation == "Table"
            else self.formatter.format_object(document)
        )
        return {"type": "BOOKMARK", "object": bookmark}

    async def _send_events(self, events: Iterable[Json]) -> None:
        for event in events:
            await self.response.write(msgspec.json.encode(event) + b"\n")  # blocks while the client's buffer is full
        await asyncio.sleep(0)
