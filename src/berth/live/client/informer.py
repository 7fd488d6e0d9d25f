"""Informers: local stores that list, then watch, and list again when their resource version has expired."""

import asyncio
import logging
from collections.abc import Callable, Collection, Iterable
from time import monotonic
from typing import Any

from msgspec import Raw

from berth.api.errors import InputError
from berth.api.kinds import Kind, find_preferred_kind
from berth.api.meta.objects import EMPTY_JSON, ApiStruct, Object, ObjectMeta
from berth.api.types.nodes import Node
from berth.api.types.pods import Pod, PodSpec
from berth.api.types.workloads import ReplicaSet, ReplicationController, StatefulSet
from berth.live.client.rest import ApiError, Client, WatchEvent, decode_response, generate_backoff_delays
from berth.live.client.undecodable import decode_fully, decode_partially, parse_quantities
from berth.live.metrics import Metrics

type ChangeHandler = Callable[[Any, Any], None]  # takes the old and the new object; None represents an absent one

_NON_TERMINAL_PODS = {"fieldSelector": "status.phase!=Succeeded,status.phase!=Failed"}
_MAX_CACHED_SPECS = 4096
_SYNC_DELAY_SECONDS = 0.1  # for a new watch to deliver the events since its resource version
_UNSERVED_RETRY_SECONDS = 60.0
_RBAC_HINT = "deploy/rbac.yaml has the permissions that berth needs"
_MIN_HEALTHY_WATCH_SECONDS = 5.0  # a watch that lasts longer resets the backoff

log = logging.getLogger("berth")


class _Bookmark(ApiStruct):
    metadata: ObjectMeta


class InformerSet:
    """One informer for each of `models`. Those of `optional_models` may be forbidden."""

    def __init__(
        self,
        client: Client,
        models: Iterable[type[Object]],
        metrics: Metrics,
        optional_models: Collection[type[Object]] = (),
    ) -> None:
        pods_last = sorted(models, key=lambda model: (model is Pod, model.kind))
        self._informers = {
            model: _Informer(client, model, metrics, is_optional=model in optional_models) for model in pods_last
        }

    def get_store[Stored: Object](self, model: type[Stored]) -> dict[str, Stored]:
        """Return the objects of type `model` by key."""
        store: dict[str, Any] = self._informers[model].store
        return store

    def get_event_version(self, obj: Object) -> str:
        """Return the resource version of the event for `obj` that is being handled, even if it is a deletion."""
        return self._informers[type(obj)].resource_version

    def get_denial_status(self, model: type[Object]) -> int:
        """Return 403 if `model` is forbidden, 404 if it is not served, and otherwise 0."""
        return informer.denial_status if (informer := self._informers.get(model)) else 0

    @property
    def is_synced(self) -> bool:
        """Whether the watches of both pods and nodes are established."""
        return self._informers[Pod].synced.is_set() and self._informers[Node].synced.is_set()

    async def wait_for_sync(self) -> None:
        while not self.is_synced:
            await self._informers[Pod].synced.wait()
            await self._informers[Node].synced.wait()

    async def list_objects(self, handler: ChangeHandler) -> None:
        """List every kind, then call `handler` for each object, pods last. It also gets all later changes."""
        async with asyncio.TaskGroup() as tasks:
            for informer in self._informers.values():
                tasks.create_task(informer.run_initial_list())
        for informer in self._informers.values():
            informer.handler = handler
            for obj in informer.store.values():
                handler(None, obj)

    async def watch_objects(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for informer in self._informers.values():
                tasks.create_task(informer.run_watch_loop())


class _Informer:
    def __init__(self, client: Client, model: type[Object], metrics: Metrics, *, is_optional: bool) -> None:
        self._client, self._metrics, self._is_optional = client, metrics, is_optional
        self._kind = get_model_kind(model)
        self._query = _NON_TERMINAL_PODS if model is Pod else {}
        self._specs_by_owner: dict[str, PodSpec] = {}  # by UID
        self.store: dict[str, Object] = {}
        self.handler: ChangeHandler = lambda old, new: None
        self.resource_version = ""  # empty when a list is required
        self.synced = asyncio.Event()
        self.denial_status = 0  # reset when a watch is established
        self._logged_status: int | None = None  # the last one since a watch was established
        self._sync_timer: asyncio.TimerHandle | None = None

    async def run_initial_list(self) -> None:
        delays = generate_backoff_delays()
        while not self.resource_version:
            try:
                await self._replace_store()
            except ApiError as error:
                if error.code == 404 and self._kind.group:
                    log.warning("the server does not serve %s; continuing without them", self._kind.qualified_plural)
                elif error.code == 403 and self._is_optional:
                    log.warning("may not list %s; continuing without them: %s", self._kind.qualified_plural, _RBAC_HINT)
                elif error.code == 403:
                    raise InputError(f"{error}\n  {_RBAC_HINT}") from None
                else:
                    await self._wait_before_retry(error, next(delays))
                    continue
                self.denial_status = self._logged_status = error.code
                return

    async def run_watch_loop(self) -> None:
        delays = generate_backoff_delays()
        while True:
            start_time, failure = monotonic(), None
            try:
                if not self.resource_version:
                    await self._replace_store()
                await self._client.watch_kind(
                    self._kind, self._query, self.resource_version, self.handle_event, self._start_sync_timer
                )
            except ApiError as error:
                failure = error
                if error.code in (403, 404):
                    self.denial_status = error.code
                if error.code in (410, 504):  # the version has expired, or is too new, as after an etcd restore
                    self.resource_version = ""
            if monotonic() - start_time > _MIN_HEALTHY_WATCH_SECONDS:
                delays = generate_backoff_delays()
                if failure is None:  # timeoutSeconds elapsed
                    continue
            if self._sync_timer:
                self._sync_timer.cancel()
            self.synced.clear()
            self._metrics.watch_restarts.labels(self._kind.kind).inc()
            await self._wait_before_retry(failure, next(delays))

    def handle_event(self, event: WatchEvent) -> None:
        if event.type == "BOOKMARK":
            self.resource_version = decode_response(event.object, _Bookmark).metadata.resource_version
            return
        obj = self._decode_object(event.object)
        self.resource_version = obj.metadata.resource_version
        if event.type != "DELETED":
            self._store_object(obj)
        elif old := self.store.pop(obj.key, None):
            self.handler(old, None)

    def _start_sync_timer(self) -> None:
        self._logged_status, self.denial_status = None, 0
        self._sync_timer = asyncio.get_running_loop().call_later(_SYNC_DELAY_SECONDS, self.synced.set)

    async def _wait_before_retry(self, error: ApiError | None, delay: float) -> None:
        if error and error.code == 404 and self._kind.group:
            delay = _UNSERVED_RETRY_SECONDS
        elif error and error.code != 410 and self._logged_status != error.code:
            self._logged_status = error.code
            log.warning("cannot list or watch %s: %s", self._kind.qualified_plural, error)
        await asyncio.sleep(max(delay, error.retry_after if error else 0))

    async def _replace_store(self) -> None:
        """List the kind, and call the handler for each difference from the store."""
        listed_objects: dict[str, Object] = {}
        async for page in self._client.list_pages(self._kind, self._query):
            for obj in map(self._decode_object, page.items or ()):
                old = self.store.get(obj.key)
                is_unchanged = old is not None and old.metadata.resource_version == obj.metadata.resource_version
                listed_objects[obj.key] = old if old is not None and is_unchanged else obj
        self._metrics.lists.labels(self._kind.kind).inc()
        self.resource_version = page.metadata.resource_version
        for key in [key for key in self.store if key not in listed_objects]:
            self.handler(self.store.pop(key), None)
        for key, obj in listed_objects.items():
            if self.store.get(key) is not obj:
                self._store_object(obj)

    def _store_object(self, obj: Object) -> None:
        old = self.store.get(obj.key)
        if old is not None and old.metadata.uid != obj.metadata.uid:  # deleted and recreated between two lists
            self.handler(self.store.pop(obj.key), None)
            old = None
        self.store[obj.key] = obj
        self.handler(old, obj)

    def _decode_object(self, raw: Raw) -> Object:
        try:
            obj = decode_fully(raw, self._kind)
            self._compact_object(obj)
            parse_quantities(obj)
        except InputError as error:
            return decode_partially(raw, self._kind, error)
        return obj

    def _compact_object(self, obj: Object) -> None:
        """Drop the fields of `obj` that scheduling does not read, and share those that equal stored ones."""
        obj.source = EMPTY_JSON
        if type(obj) is Pod:
            self._intern_spec(obj)
        elif isinstance(obj, ReplicaSet | ReplicationController | StatefulSet):
            obj.spec.template, obj.metadata.annotations = EMPTY_JSON, {}
            old: Any = self.store.get(obj.key)
            if old and old.spec.selector == obj.spec.selector:  # or each status update would invalidate caches
                obj.spec.selector = old.spec.selector

    def _intern_spec(self, pod: Pod) -> None:
        """Reuse an equal spec of the stored `pod` or of its owner's last pod, along with its cached properties."""
        old = self.store.get(pod.key)
        if isinstance(old, Pod) and old.spec == pod.spec:
            pod.spec = old.spec
            return
        owner_uid = pod.metadata.owner_references[0].uid if pod.metadata.owner_references else ""
        if (spec := self._specs_by_owner.get(owner_uid)) == pod.spec:
            pod.spec = spec
            return
        if len(self._specs_by_owner) >= _MAX_CACHED_SPECS:
            self._specs_by_owner.clear()
        self._specs_by_owner[owner_uid] = pod.spec


def get_model_kind(model: type[Object]) -> Kind:
    kind = find_preferred_kind(model.kind)
    assert kind is not None
    return kind
