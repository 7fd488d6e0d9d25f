"""The HTTP endpoints /healthz, /readyz and /metrics."""

import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from aiohttp import web

from berth.api.errors import InputError
from berth.live.metrics import Metrics

_DEFAULT_ADDRESS = ("127.0.0.1", 10251)

log = logging.getLogger("berth")


@asynccontextmanager
async def serve_health_endpoints(
    address: tuple[str, int] | None, metrics: Metrics, get_unready_reason: Callable[[], str]
) -> AsyncIterator[None]:
    """Serve on `address` for the duration of the block. `get_unready_reason` returns "" if the process is ready."""

    async def handle_healthz(_: web.Request) -> web.Response:
        return web.Response(text="ok")  # any response shows that the event loop is responsive

    async def handle_readyz(_: web.Request) -> web.Response:
        reason = get_unready_reason()
        return web.Response(text=reason or "ok", status=503 if reason else 200)

    async def handle_metrics(_: web.Request) -> web.Response:
        return web.Response(body=metrics.render_text(), content_type="text/plain; version=0.0.4", charset="utf-8")

    app = web.Application()
    app.router.add_get("/healthz", handle_healthz)
    app.router.add_get("/readyz", handle_readyz)
    app.router.add_get("/metrics", handle_metrics)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await _start_listener(runner, address)
        host, port = runner.addresses[0][:2]
        log.info("/healthz, /readyz and /metrics are at http://%s:%d", f"[{host}]" if ":" in host else host, port)
        yield
    finally:
        await runner.cleanup()


async def _start_listener(runner: web.AppRunner, address: tuple[str, int] | None) -> None:
    """Without `address`, fall back to an ephemeral port, so that two replicas can run on one host."""
    host, port = address or _DEFAULT_ADDRESS
    try:
        await web.TCPSite(runner, host, port).start()
    except OSError as error:
        if address:
            raise InputError(f"cannot listen on {host}:{port}: {error.strerror}") from None
        await _start_listener(runner, (host, 0))
