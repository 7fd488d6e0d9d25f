"""A loopback proxy in front of a test's own API server. It records requests and injects faults."""

import asyncio
import json
import math
import ssl
import threading
import time
from dataclasses import dataclass

import aiohttp
from aiohttp import web

DROP_RESPONSE, HANG = "drop response", "hang"


@dataclass
class RecordedRequest:
    time: float
    method: str
    path: str
    query: dict
    body: bytes
    fault: object = None

    @property
    def is_binding(self):
        return self.path.endswith("/binding")


class Proxy:
    """`select_fault(request)` returns None to forward a request, or else an HTTP status, DROP_RESPONSE or HANG."""

    def __init__(self, plane):
        self.plane, self.requests = plane, []
        self.select_fault = lambda request: None
        self.max_concurrent_bindings = self._concurrent_bindings = 0
        self._watch_transports = set()
        self.is_paused, self._remaining_bindings, self._resumed = False, math.inf, asyncio.Event()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start_server(), self._loop).result()
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._stop_server(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def pause_bindings_after(self, binding_count):
        """Forward `binding_count` more bindings, and block the later ones until `resume_bindings`."""
        self._remaining_bindings = binding_count

    def resume_bindings(self):
        self._loop.call_soon_threadsafe(self._resumed.set)

    def abort_watches(self):
        self._loop.call_soon_threadsafe(lambda: [transport.abort() for transport in list(self._watch_transports)])

    @property
    def writes(self):
        return [request for request in self.requests if request.method != "GET"]

    async def _start_server(self):
        certs = self.plane.dir / "certs"
        client_tls = ssl.create_default_context(cafile=certs / "apiserver.crt")
        self._session = aiohttp.ClientSession(
            f"https://127.0.0.1:{self.plane.port}",
            connector=aiohttp.TCPConnector(ssl=client_tls, limit=0),
            timeout=aiohttp.ClientTimeout(),
            auto_decompress=False,
        )
        server_tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        server_tls.load_cert_chain(certs / "apiserver.crt", certs / "apiserver.key")
        server = web.Server(self._handle_request, handler_cancellation=True)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=server_tls).start()
        self.port = self._runner.addresses[0][1]

    async def _stop_server(self):
        await self._runner.cleanup()
        await self._session.close()

    async def _handle_request(self, request):
        query = dict(request.query)
        record = RecordedRequest(time.monotonic(), request.method, request.path, query, await request.read())
        self.requests.append(record)
        record.fault = self.select_fault(record)
        if isinstance(record.fault, int):
            return _build_error_response(record.fault, is_watch="watch" in query)
        if record.fault == HANG:
            await asyncio.Event().wait()
        self._concurrent_bindings += record.is_binding
        self.max_concurrent_bindings = max(self.max_concurrent_bindings, self._concurrent_bindings)
        try:
            self._remaining_bindings -= record.is_binding
            if record.is_binding and self._remaining_bindings < 0:
                self.is_paused = True
                await self._resumed.wait()
            return await self._forward_request(request, record)
        except aiohttp.ClientError, ConnectionError:
            if request.transport:
                request.transport.abort()
            return web.Response()
        finally:
            self._concurrent_bindings -= record.is_binding

    async def _forward_request(self, request, record):
        request_headers = [(name, value) for name, value in request.headers.items() if name != "Host"]
        transport = request.transport
        async with self._session.request(
            record.method, request.rel_url, data=record.body or None, headers=request_headers
        ) as upstream:
            names = [name for name in ("Content-Type", "Content-Encoding") if name in upstream.headers]
            headers = {name: upstream.headers[name] for name in names}
            if "watch" not in record.query:
                body = await upstream.read()
                if record.fault == DROP_RESPONSE:
                    raise ConnectionResetError
                return web.Response(status=upstream.status, body=body, headers=headers)
            response = web.StreamResponse(status=upstream.status, headers=headers)
            await response.prepare(request)
            self._watch_transports.add(transport)
            try:
                async for chunk in upstream.content.iter_any():
                    await response.write(chunk)
            finally:
                self._watch_transports.discard(transport)
            return response


def _build_error_response(code, *, is_watch):
    status = {"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "message": "injected fault"}
    if is_watch and code == 410:  # the API server reports this as a watch event, not as an HTTP status
        return web.Response(text=json.dumps({"type": "ERROR", "object": status}) + "\n")
    return web.json_response(status, status=code, headers={"Retry-After": "1"} if code == 429 else {})
