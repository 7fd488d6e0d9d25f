"""Leader election on a Lease, compatible with kube-scheduler's, so that the two can contend for the same Lease."""

import asyncio
import logging
import socket
import time
import uuid
from contextlib import suppress
from datetime import UTC, datetime

from berth.api.errors import InputError
from berth.api.meta.objects import Json
from berth.api.types.pods import DEFAULT_SCHEDULER
from berth.live.client.rest import ApiError, Client, decode_response

_RESERVED_LEASE_NAMES = ("kube-scheduler", "kube-controller-manager", "cloud-controller-manager")

log = logging.getLogger("berth")


class LeadershipLostError(Exception):
    """This process no longer holds the Lease, so another one may be scheduling."""


def get_lease_name(scheduler_name: str) -> str:
    if scheduler_name in _RESERVED_LEASE_NAMES:
        raise InputError(
            f"a scheduler named {scheduler_name} would take that component's Lease\n"
            f"  to replace kube-scheduler, use --scheduler-name {DEFAULT_SCHEDULER}"
        )
    return "kube-scheduler" if scheduler_name == DEFAULT_SCHEDULER else scheduler_name


class LeaderElector:
    """The leader stops writing 2/3 of `lease_seconds` after its last renewal; candidates wait for all of it."""

    def __init__(self, client: Client, namespace: str, name: str, lease_seconds: int) -> None:
        self._client, self._name, self._lease_seconds = client, name, lease_seconds
        self._key = f"{namespace}/{name}"
        self._collection_path = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
        self._retry_period, self._renew_deadline = lease_seconds * 2 / 15, lease_seconds * 2 / 3
        self._identity = f"{socket.gethostname()}_{uuid.uuid4()}"
        self._lease: Json = {}
        self._observed_time = 0.0  # of the last change, by the local clock; the Lease's times are by the holder's
        self._monotonic_expiry = self._wall_clock_expiry = 0.0
        self._had_previous_holder = False  # whether the Lease was acquired by expiry, not after a release
        self.is_reachable = False

    def check_leadership(self) -> None:
        """Raise LeadershipLostError once the renew deadline has passed by either clock.

        The monotonic clock stops while a machine is suspended, and the wall clock can be set back.
        """
        if time.monotonic() >= self._monotonic_expiry or time.time() >= self._wall_clock_expiry:
            raise LeadershipLostError

    async def acquire_lease(self) -> None:
        logged_holder = None
        while True:
            try:
                if await self._try_acquire_or_renew():
                    break
                if logged_holder != self._holder:
                    logged_holder = self._holder
                    log.info("standing by: %s holds the Lease %s", logged_holder, self._key)
            except ApiError as error:
                if error.code in (403, 404):
                    raise InputError(f"cannot acquire the Lease {self._key}: {error}") from None
                await self._handle_error(error)
            await asyncio.sleep(self._retry_period)
        if self._had_previous_holder:  # its writes may still be in flight
            await asyncio.sleep(self._retry_period / 2)
        log.info("leading: acquired the Lease %s", self._key)

    async def run_renew_loop(self) -> None:
        """Renew the Lease. Raises LeadershipLostError when the renew deadline passes or another process holds it."""
        is_renewed = True  # after a renewal the cached Lease is current, unless the next write conflicts
        while self._holder == self._identity:
            delay = self._retry_period if is_renewed else self._retry_period / 8
            await asyncio.sleep(min(delay, self._remaining_seconds))
            self.check_leadership()
            read_first, is_renewed = not is_renewed, False
            with suppress(TimeoutError):
                async with asyncio.timeout(min(self._renew_deadline / 2, self._remaining_seconds)):
                    try:
                        is_renewed = await self._try_acquire_or_renew(read_first=read_first)
                    except ApiError as error:
                        await self._handle_error(error)
        self._monotonic_expiry = 0.0
        raise LeadershipLostError

    async def release_lease(self) -> None:
        """Clear the holder, so that a standby need not wait for expiry. No write may be in flight."""
        self._monotonic_expiry = 0.0
        with suppress(ApiError, TimeoutError):
            async with asyncio.timeout(self._retry_period):
                await self._read_lease()
                if self._holder == self._identity:
                    await self._write_lease({"holderIdentity": "", "leaseDurationSeconds": 1})

    @property
    def _remaining_seconds(self) -> float:
        return self._monotonic_expiry - time.monotonic()

    @property
    def _holder(self) -> str:
        return self._lease.get("spec", {}).get("holderIdentity") or ""

    async def _try_acquire_or_renew(self, *, read_first: bool = True) -> bool:
        """Return False if another process holds an unexpired Lease, or the write conflicts."""
        monotonic_start, wall_clock_start = time.monotonic(), time.time()
        if read_first:
            await self._read_lease()
        spec = self._lease.get("spec", {})
        holder_expiry = self._observed_time + (spec.get("leaseDurationSeconds") or self._lease_seconds)
        if self._holder not in ("", self._identity) and time.monotonic() < holder_expiry:
            return False
        self._had_previous_holder = bool(self._holder)
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        fields: Json = {"holderIdentity": self._identity, "leaseDurationSeconds": self._lease_seconds, "renewTime": now}
        if self._holder != self._identity:
            fields |= {"acquireTime": now, "leaseTransitions": spec.get("leaseTransitions", 0) + bool(self._lease)}
        try:
            await self._write_lease(fields)
        except ApiError as error:
            if error.code != 409:
                raise
            return False
        self._monotonic_expiry = monotonic_start + self._renew_deadline
        self._wall_clock_expiry = wall_clock_start + self._renew_deadline
        return True

    async def _read_lease(self) -> None:
        try:
            lease = await self._client.get(f"{self._collection_path}/{self._name}", Json)
        except ApiError as error:
            if error.code != 404:
                raise
            lease = {}
        if lease.get("spec") != self._lease.get("spec"):
            self._observed_time = time.monotonic()
        self._lease, self.is_reachable = lease, True

    async def _write_lease(self, spec_fields: Json) -> None:
        """Set `spec_fields`. The cached resourceVersion makes this fail with 409 after another process's write."""
        empty_lease = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": self._name}}
        lease = empty_lease | self._lease | {"spec": self._lease.get("spec", {}) | spec_fields}
        path = f"{self._collection_path}/{self._name}" if self._lease else self._collection_path
        content = await self._client.send_request("PUT" if self._lease else "POST", path, lease, skip_write_check=True)
        self._lease = decode_response(content, Json)

    async def _handle_error(self, error: ApiError) -> None:
        if self.is_reachable or not self._lease:
            log.warning("cannot reach the Lease %s: %s", self._key, error)
        self.is_reachable = False
        await asyncio.sleep(error.retry_after)
