"""The lifecycle of `berth run`: standby, leader, standby again if the Lease is lost, and graceful shutdown."""

import asyncio
import gc
import logging
import signal
from collections.abc import Callable, Coroutine
from typing import Any, Protocol

from berth.api.errors import InputError
from berth.api.releases import KubernetesRelease
from berth.live.client.lister import fetch_server_release, format_api_error
from berth.live.client.rest import ApiError, Client, generate_backoff_delays
from berth.live.health import serve_health_endpoints
from berth.live.leader_election import LeaderElector, LeadershipLostError
from berth.live.metrics import Metrics

_SHUTDOWN_TIMEOUT_SECONDS = 5.0

log = logging.getLogger("berth")


class Runnable(Protocol):
    @property
    def is_synced(self) -> bool:
        """Whether the initial list is complete and the watches are established."""

    async def run(self) -> None:
        """Run until cancelled."""

    async def drain_writes(self) -> None:
        """Stop starting work, and return when no write is pending. `run` continues meanwhile."""


class SchedulerProcess:
    """Calls `create_runnable` for each leadership term, so no assumed state outlives the Lease."""

    def __init__(
        self,
        client: Client,
        elector: LeaderElector | None,
        create_runnable: Callable[[Metrics, KubernetesRelease], Runnable],
        explicit_release: KubernetesRelease | None = None,
    ) -> None:
        self._client, self._elector, self._create_runnable = client, elector, create_runnable
        self._explicit_release = explicit_release
        self._runnable: Runnable | None = None
        self._metrics = Metrics()
        client.tolerates_restarts = True
        if elector:
            client.before_write = elector.check_leadership

    async def run(self, address: tuple[str, int] | None) -> None:
        """Run until SIGTERM or SIGINT, with health endpoints on `address`. Raises InputError on a permanent failure."""
        stop_requested, loop = asyncio.Event(), asyncio.get_running_loop()
        for signal_number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(signal_number, lambda *_: loop.call_soon_threadsafe(stop_requested.set))
        async with serve_health_endpoints(address, self._metrics, self._get_unready_reason):
            main_task, stop_task = asyncio.create_task(self._run_terms()), asyncio.create_task(stop_requested.wait())
            try:
                await asyncio.wait((main_task, stop_task), return_when=asyncio.FIRST_COMPLETED)
                if main_task.done():
                    main_task.result()
                is_drained = await self._drain_writes()
                main_task.cancel()
                await asyncio.wait((main_task,))
                if self._elector and is_drained:
                    await self._elector.release_lease()
            finally:
                self._client.close()

    def _get_unready_reason(self) -> str:
        """Return "" if ready. A standby is ready too, or a rolling update of the Deployment could never finish."""
        if self._runnable:
            return "" if self._runnable.is_synced else "the informers are not synced"
        return "" if self._elector and self._elector.is_reachable else "the API server has not responded"

    async def _run_terms(self) -> None:
        release = await self._wait_for_server()
        while True:
            self._runnable = None
            self._metrics.reset_gauges()
            if self._elector:
                await self._elector.acquire_lease()
            self._runnable = self._create_runnable(self._metrics, release)
            renewals = [self._elector.run_renew_loop()] if self._elector else []
            try:
                await _run_concurrently(self._runnable.run(), *renewals)
            except LeadershipLostError:
                log.warning("lost the Lease: no write is sent until it is acquired again")
            gc.collect()

    async def _wait_for_server(self) -> KubernetesRelease:
        """Return the release to model, once the API server responds."""
        delays = generate_backoff_delays()
        while True:
            try:
                release, notes = await fetch_server_release(self._client, self._explicit_release)
                break
            except ApiError as error:
                if not error.is_transient:
                    raise InputError(format_api_error(error)) from None
                log.warning("%s; retrying", format_api_error(error))
                await asyncio.sleep(max(next(delays), error.retry_after))
        log.info("connected to %s, modelling Kubernetes %s", self._client.server, release.version)
        for note in notes:
            log.warning("%s", note)
        return release

    async def _drain_writes(self) -> bool:
        """Return False if a write may still be in flight, in which case the Lease must expire, not be released."""
        log.info("stopping")
        try:
            async with asyncio.timeout(_SHUTDOWN_TIMEOUT_SECONDS):
                if self._runnable:
                    await self._runnable.drain_writes()
        except TimeoutError:
            log.warning("pending writes did not finish within %g s", _SHUTDOWN_TIMEOUT_SECONDS)
            return False
        return True


async def _run_concurrently(*coroutines: Coroutine[Any, Any, None]) -> None:
    """Run `coroutines`. The first exception cancels the others, and is raised without an ExceptionGroup."""
    try:
        async with asyncio.TaskGroup() as tasks:
            for coroutine in coroutines:
                tasks.create_task(coroutine)
    except ExceptionGroup as errors:
        first_error: Exception = errors
        while isinstance(first_error, ExceptionGroup):
            first_error = first_error.exceptions[0]
        raise first_error from first_error.__cause__
