"""Send a plugin's ObjectWrite, and wait until the watch shows its outcome.

Only then may the write stop being assumed: earlier, the scheduler would see a free device or volume that is taken.
"""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import reduce
from operator import getitem

from msgspec.structs import replace

from berth.api.codec import to_document
from berth.api.meta.objects import ApiStruct, Json, Object, ObjectMeta
from berth.api.meta.timestamps import format_timestamp
from berth.live.client.informer import get_model_kind
from berth.live.client.rest import (
    JSON,
    MERGE_PATCH,
    ApiError,
    Client,
    build_path,
    decode_response,
    generate_backoff_delays,
)
from berth.live.metrics import Metrics
from berth.live.scheduler.cluster_view import ClusterView
from berth.scheduler.framework.results import ObjectWrite, PreBindError

_MAX_SERVER_ERRORS = 6
_MAX_CONFLICTS = 32
_WATCH_TIMEOUT_SECONDS = 10.0


class _ObjectHeader(ApiStruct):
    metadata: ObjectMeta


class ObjectWriter:
    def __init__(self, client: Client, view: ClusterView, metrics: Metrics, worker_count: int) -> None:
        self._client, self._view, self._metrics = client, view, metrics
        self._slots = asyncio.Semaphore(worker_count)
        self._unfinished_count = 0
        self._idle = asyncio.Event()

    @asynccontextmanager
    async def acquire_slot(self) -> AsyncIterator[None]:
        """Hold one of `worker_count` slots, which `send_write` requires. They are granted in FIFO order."""
        self._unfinished_count += 1
        try:
            async with self._slots:
                yield
        finally:
            self._unfinished_count -= 1
            if not self._unfinished_count:
                self._idle.set()

    async def drain_writes(self) -> None:
        while self._unfinished_count:
            self._idle.clear()
            await self._idle.wait()

    async def send_write(self, write: ObjectWrite) -> None:
        """Send `write` after the writes of the same object that were assumed earlier. Raises ApiError, PreBindError."""
        view, obj = self._view, write.updated
        await view.wait_until(lambda: not view.has_earlier_assumption(obj), obj)
        if write.is_new and self._get_version(obj) is None:
            await self._create_object(obj)
        for remaining_attempts in reversed(range(_MAX_CONFLICTS if write.generate_patches else 1)):
            try:
                await self._patch_object(write)
                return
            except ApiError as error:
                if error.code != 409 or not remaining_attempts:
                    raise

    async def _create_object(self, obj: Object) -> None:
        document = to_document(replace(obj, api_version=obj.group_version))
        document.pop("status", None)
        try:
            await self._send_request("POST", build_path(get_model_kind(type(obj)), obj.metadata.namespace), document)
        except ApiError as error:
            if error.code != 409:  # an earlier attempt may have created it
                raise
        if not await self._wait_for_change(obj, {None}, _WATCH_TIMEOUT_SECONDS):
            raise PreBindError(f"the new {obj.kind} {obj.key} was not observed within {_WATCH_TIMEOUT_SECONDS:g} s")

    async def _patch_object(self, write: ObjectWrite) -> None:
        obj = write.updated
        latest = self._view.get_observed(type(obj), obj.key)
        if latest is None or obj.metadata.uid not in ("", latest.metadata.uid):
            raise PreBindError(f"the {obj.kind} {obj.key} was deleted")
        version = (latest if write.generate_patches else obj).metadata.resource_version
        path = build_path(get_model_kind(type(obj)), obj.metadata.namespace, obj.metadata.name)
        # Each patch is conditional on the version before it, so any other observed version includes its outcome.
        superseded_versions: set[str | None] = set()
        patches = list(write.generate_patches(latest)) if write.generate_patches else write.patches
        for body, subresource, timestamp_path in patches:
            if timestamp_path:
                reduce(getitem, timestamp_path[:-1], body)[timestamp_path[-1]] = format_timestamp(int(time.time()))
            preconditions = {"uid": latest.metadata.uid, "resourceVersion": version}
            patch = body | {"metadata": body.get("metadata", {}) | preconditions}
            superseded_versions.add(version)
            try:
                version = await self._send_request("PATCH", f"{path}/{subresource}".rstrip("/"), patch)
            except _IndeterminateError as error:
                await self._wait_for_change(
                    obj, superseded_versions, None if error.code == 409 else _WATCH_TIMEOUT_SECONDS
                )
                raise
            except ApiError as error:
                if error.code == 409 and not await self._wait_for_change(
                    obj, superseded_versions, _WATCH_TIMEOUT_SECONDS
                ):
                    raise PreBindError(str(error)) from None  # a retry would send the same precondition
                raise
        await self._wait_for_change(obj, superseded_versions - {version}, None)  # a no-op patch keeps its version

    async def _send_request(self, method: str, path: str, body: Json) -> str:
        """Return the new resource version. A request that timed out may still be executed, so it is always retried."""
        delays, server_error_count, may_be_executed = generate_backoff_delays(), 0, False
        while True:
            try:
                content = await self._client.send_request(
                    method, path, body, MERGE_PATCH if method == "PATCH" else JSON
                )
                return decode_response(content, _ObjectHeader).metadata.resource_version
            except ApiError as error:
                self._metrics.write_failures.labels(error.code).inc()
                may_be_executed |= error.is_indeterminate
                server_error_count += error.code not in (0, 429, 504)
                if not error.is_transient or server_error_count >= _MAX_SERVER_ERRORS:
                    raise (_IndeterminateError if may_be_executed else ApiError)(error.code, str(error)) from None
                await asyncio.sleep(max(next(delays), error.retry_after))

    async def _wait_for_change(self, obj: Object, versions: set[str | None], timeout: float | None) -> bool:
        """Return whether the observed version of `obj` has left `versions` within `timeout` seconds."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await self._view.wait_until(lambda: self._get_version(obj) not in versions, obj)
                return True
        return False

    def _get_version(self, obj: Object) -> str | None:
        observed = self._view.get_observed(type(obj), obj.key)
        return observed.metadata.resource_version if observed else None


class _IndeterminateError(ApiError):
    """The last error of a request of which an earlier attempt may have been executed."""
