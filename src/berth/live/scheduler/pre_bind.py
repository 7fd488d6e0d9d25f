"""PreBind against a real API server: send the writes of a pod's reservations, and wait until they are ready."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager

from berth.api.types.nodes import Node
from berth.api.types.pods import Pod
from berth.live.client.rest import ApiError
from berth.live.scheduler.cluster_view import ClusterView
from berth.live.scheduler.object_writer import ObjectWriter
from berth.scheduler.framework.results import PreBindError, Reservation

_TIMEOUT_SECONDS = 600.0

log = logging.getLogger("berth")


class PreBinder:
    def __init__(self, writer: ObjectWriter, view: ClusterView) -> None:
        self._writer, self._view = writer, view
        self._timeouts: dict[str, asyncio.Timeout] = {}  # by the UID of the pod

    def reserve_objects(self, reservations: tuple[Reservation, ...]) -> None:
        """Assume the writes, so that the next pod cannot select the same objects. The pod is assumed separately."""
        for reservation in reservations:
            for write in reservation.writes:
                if type(write.updated) is not Pod:
                    self._view.assume_object(write.updated)

    def cancel_wait(self, pod: Pod) -> None:
        """Fail the PreBind of `pod`, if it is waiting, to release its node for a pod of higher priority."""
        if (timeout := self._timeouts.get(pod.metadata.uid)) and not timeout.expired():
            timeout.reschedule(0)

    async def run_pre_bind(self, pod: Pod, node: Node, reservations: tuple[Reservation, ...]) -> None:
        """Raise PreBindError, or return early if `pod` or `node` is deleted. No assumed write remains afterwards."""
        await self._send_writes(pod, node, reservations)
        for reservation in reservations:
            with _convert_errors(reservation):
                await self._wait_until_ready(pod, node, reservation)

    async def roll_back(self, pod: Pod, reservations: tuple[Reservation, ...]) -> None:
        """Undo `reservations` while `pod` is unbound. A failure is only logged: the next attempt reuses the rest."""
        async with self._writer.acquire_slot():
            for reservation in reservations:
                for write in reservation.generate_rollback():
                    if (latest := self._view.get_latest_pod(pod)) is None or latest.node:
                        return  # the controllers release the objects of a deleted pod
                    if self._view.get_observed(type(write.updated), write.updated.key) is None:
                        continue
                    try:
                        await self._writer.send_write(write)
                    except (ApiError, PreBindError) as error:
                        log.warning("%s: cannot release %s: %s", pod.key, write.updated.key, error)

    async def _send_writes(self, pod: Pod, node: Node, reservations: tuple[Reservation, ...]) -> None:
        """Neither the timeout nor `cancel_wait` applies here, because a cancelled request may still be executed."""
        try:
            async with self._writer.acquire_slot():
                for reservation in reservations:
                    for write in reservation.writes:
                        if self._is_obsolete(pod, node):
                            return
                        with _convert_errors(reservation):
                            await self._writer.send_write(write)
                        self._view.forget_object(write.updated)
        finally:
            for reservation in reservations:
                for write in reservation.writes:
                    self._view.forget_object(write.updated)

    async def _wait_until_ready(self, pod: Pod, node: Node, reservation: Reservation) -> None:
        def is_finished() -> bool:
            return self._is_obsolete(pod, node) or reservation.is_ready(self._view.get_observed)

        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS) as self._timeouts[pod.metadata.uid]:
                await self._view.wait_until(is_finished, pod, node, *reservation.awaited)
        finally:
            del self._timeouts[pod.metadata.uid]

    def _is_obsolete(self, pod: Pod, node: Node) -> bool:
        latest = self._view.get_latest_pod(pod)
        return latest is None or latest.terminating or node.key not in self._view.nodes


@contextmanager
def _convert_errors(reservation: Reservation) -> Iterator[None]:
    """Raise any failure as a PreBindError with kube-scheduler's prefix."""
    try:
        yield
    except (ApiError, PreBindError, TimeoutError) as error:
        cause = "context deadline exceeded" if isinstance(error, TimeoutError) else error
        raise PreBindError(
            f'running PreBind plugin "{reservation.plugin}": {reservation.error_prefix}{cause}'
        ) from None
