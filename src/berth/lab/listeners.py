"""The loopback listeners of a lab: the API server, the web page and DNS."""

import logging
import secrets
import ssl
import tempfile
from collections.abc import AsyncIterator, Collection, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import NamedTuple

from aiohttp import web
from aiohttp.http import HttpProcessingError

from berth.api.errors import InputError
from berth.lab.apiserver.middleware import build_middleware
from berth.lab.apiserver.server import ApiServer
from berth.lab.credentials import LOOPBACK, Credentials
from berth.lab.dns.server import serve_dns
from berth.lab.realtime import RealTimeEngine
from berth.lab.resources.serialization import MAX_BODY_BYTES
from berth.lab.web.routes import build_routes


class Addresses(NamedTuple):
    kubeconfig: Path
    page_url: str
    dns_port: int

    def build_environment(self) -> dict[str, str]:
        return {
            "KUBECONFIG": str(self.kubeconfig),
            "BERTH_DNS": f"{LOOPBACK}:{self.dns_port}",
            "BERTH_PAGE": self.page_url,
        }


@asynccontextmanager
async def open_listeners(engine: RealTimeEngine, port: int = 0) -> AsyncIterator[Addresses]:
    async with AsyncExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="berth-lab-")))
        credentials, page_routes = Credentials(directory), build_routes(engine)
        api_routes = [*page_routes, web.route("*", "/{path:.*}", ApiServer(engine).handle_request)]
        port = await _start_http_server(stack, api_routes, [credentials.token], port, credentials.tls_context)
        credentials.write_kubeconfig(directory / "kubeconfig", port)
        # Browsers warn about a self-signed certificate, so the page also has an HTTP port, with a page-only token.
        page_token = secrets.token_urlsafe(16)
        page_port = await _start_http_server(stack, page_routes, [page_token, credentials.token], 0, None)
        dns_port = await stack.enter_async_context(serve_dns(engine.cluster))
        yield Addresses(directory / "kubeconfig", f"http://{LOOPBACK}:{page_port}/?token={page_token}", dns_port)


async def _start_http_server(
    stack: AsyncExitStack,
    routes: Iterable[web.RouteDef],
    tokens: Collection[str],
    port: int,
    tls_context: ssl.SSLContext | None,
) -> int:
    """Serve `routes` until `stack` closes, and return the bound port."""
    application = web.Application(middlewares=[build_middleware(tokens)], client_max_size=MAX_BODY_BYTES)
    application.add_routes(routes)
    # Without handler_cancellation an idle watch would outlive its client.
    runner = web.AppRunner(
        application, handler_cancellation=True, auto_decompress=False, access_log=None, shutdown_timeout=0.01
    )
    logging.getLogger("aiohttp.server").addFilter(_is_server_error)
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    try:
        await web.TCPSite(runner, LOOPBACK, port, ssl_context=tls_context).start()
    except OSError as error:
        raise InputError(f"cannot listen on port {port}: {error.strerror}") from None
    return int(runner.addresses[0][1])


def _is_server_error(record: logging.LogRecord) -> bool:
    """Return False if `record` reports a client's malformed HTTP or disconnect, which needs no traceback."""
    error = record.exc_info[1] if record.exc_info else None
    return not isinstance(error, HttpProcessingError | web.RequestPayloadError | ConnectionError)
