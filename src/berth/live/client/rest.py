"""Requests to the API server: single requests, paginated lists and watches."""

import asyncio
import gzip
import random
import ssl
import zlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from importlib.metadata import version
from itertools import count, islice
from time import monotonic
from typing import Any
from urllib.parse import urlencode

import msgspec
from msgspec import Raw

from berth.api.backoff import compute_backoff
from berth.api.kinds import Kind
from berth.api.meta.objects import ApiStruct
from berth.live.auth.credentials import ClientConfig, Credentials
from berth.live.auth.renewal import CredentialCache
from berth.live.client.connection import Connection, ProtocolError, Response, parse_url

JSON = "application/json"
MERGE_PATCH, STRATEGIC_MERGE_PATCH = "application/merge-patch+json", "application/strategic-merge-patch+json"
_PAGE_SIZE = 500
_MAX_PAGE_ATTEMPTS = 5
_REQUEST_TIMEOUT_SECONDS = 30.0
# Watches are short, because only a timely end shows that an idle watch was still connected.
_WATCH_SECONDS_RANGE, _WATCH_GRACE_SECONDS = (20, 30), 10
_MAX_IDLE_SECONDS = 30.0  # well below the idle timeouts of API servers and load balancers
_INITIAL_BACKOFF_SECONDS, _MAX_BACKOFF_SECONDS = 0.1, 5.0
_MAX_RETRY_AFTER_SECONDS = 60
_SERVER_STARTUP_SECONDS = 30.0  # a restarted server returns 403 for up to this long, until it has loaded RBAC
_USER_AGENT = f"berth/{version('berth-scheduler')}"


class ApiError(Exception):
    """A failed request. `code` is the HTTP status, or 0 if there was no valid response."""

    def __init__(self, code: int, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.code, self.retry_after = code, retry_after

    @property
    def is_indeterminate(self) -> bool:
        """Whether the server may have executed the request, or may still execute it."""
        return self.code == 0 or self.code >= 500

    @property
    def is_transient(self) -> bool:
        return self.is_indeterminate or self.code == 429


class _ListMeta(ApiStruct):
    resource_version: str = ""
    continue_token: str = msgspec.field(default="", name="continue")


class Page(ApiStruct):
    metadata: _ListMeta
    items: list[Raw] | None = None


class WatchEvent(ApiStruct):
    type: str
    object: Raw


class _StatusDetails(ApiStruct):
    retry_after_seconds: int = 0


class _Status(ApiStruct):
    code: int = 0
    message: str = ""
    details: _StatusDetails | None = None


_decode_watch_event = msgspec.json.Decoder(WatchEvent).decode


def build_path(kind: Kind, namespace: str = "", name: str = "") -> str:
    root = f"/apis/{kind.api_version}" if kind.group else "/api/v1"
    return root + (f"/namespaces/{namespace}" if namespace else "") + f"/{kind.plural}" + (f"/{name}" if name else "")


def generate_backoff_delays() -> Iterator[float]:
    """Yield exponential delays in seconds, with jitter so that clients that failed together retry apart."""
    for failure_count in count(1):
        delay = compute_backoff(failure_count, _INITIAL_BACKOFF_SECONDS, _MAX_BACKOFF_SECONDS)
        yield delay * random.uniform(0.75, 1.25)


async def retry_request[Result](send_request: Callable[[], Awaitable[Result]], *, max_attempts: int) -> Result:
    """Call the idempotent `send_request` up to `max_attempts` times, retrying transient ApiErrors."""
    for delay in islice(generate_backoff_delays(), max_attempts - 1):
        try:
            return await send_request()
        except ApiError as error:
            if not error.is_transient:
                raise
            await asyncio.sleep(max(delay, error.retry_after))
    return await send_request()


class Client:
    def __init__(self, credentials: Credentials) -> None:
        self.before_write: Callable[[], None] = lambda: None  # called just before a write is sent; may raise
        self.tolerates_restarts = False  # whether a 403 shortly after a connection error is transient
        self.timeout: float | None = _REQUEST_TIMEOUT_SECONDS  # does not apply to watches
        self.server = credentials.server
        self._address = parse_url(self.server)
        self._credentials = CredentialCache(credentials)
        self._idle_connections: list[tuple[float, Connection]] = []  # each with its expiry time
        self._startup_deadline = 0.0

    def close(self) -> None:
        self._credentials.close()
        while self._idle_connections:
            self._idle_connections.pop()[1].close()

    async def get[Body](self, path: str, model: type[Body]) -> Body:
        """Send a GET request for `path`, and decode the response as `model`."""
        return decode_response(await self.send_request("GET", path), model)

    async def send_request(
        self,
        method: str,
        path: str,
        body: Any = None,
        content_type: str = JSON,
        accept: str = JSON,
        *,
        skip_write_check: bool = False,
    ) -> bytes:
        """Return the response body, or raise ApiError. With `skip_write_check`, `before_write` is not called."""
        # The first credentials may need a login, which `timeout` does not limit.
        first_config = None if self._credentials.config else await self._credentials.get_config()
        connection = None
        try:
            async with asyncio.timeout(self.timeout):
                config = first_config or await self._credentials.get_config()
                connection = await self._acquire_connection(config)
                if method != "GET" and not skip_write_check:
                    self.before_write()
                request = self._encode_request(config, method, path, body, content_type, accept)
                response = await connection.send_request(request)
                content = await connection.read_body(response)
            if response.keep_alive:
                self._idle_connections.append((monotonic() + _MAX_IDLE_SECONDS, connection))
                connection = None
            if method == "GET" and response.headers.get(b"content-encoding", b"").lower() == b"gzip":
                content = gzip.decompress(content)
        except (OSError, EOFError, zlib.error) as error:
            raise self._handle_connection_error(error) from None
        finally:
            if connection:
                connection.close()
        if response.status >= 300:
            raise self._handle_error_response(config, response, content)
        return content

    async def list_pages(self, kind: Kind, query: dict[str, str]) -> AsyncIterator[Page]:
        """Yield the pages of one consistent list. Raises ApiError 410 if the continue token expires."""
        query = {**query, "limit": str(_PAGE_SIZE)}
        while True:
            page = await retry_request(
                lambda: self.get(f"{build_path(kind)}?{urlencode(query)}", Page), max_attempts=_MAX_PAGE_ATTEMPTS
            )
            yield page
            if not page.metadata.continue_token:
                return
            query["continue"] = page.metadata.continue_token

    async def watch_kind(
        self,
        kind: Kind,
        query: dict[str, str],
        resource_version: str,
        on_event: Callable[[WatchEvent], None],
        on_start: Callable[[], None],
    ) -> None:
        """Call `on_start`, then `on_event` for each event after `resource_version`, until the server ends the watch."""
        seconds = random.randrange(*_WATCH_SECONDS_RANGE)
        query = {**query, "watch": "1", "resourceVersion": resource_version, "allowWatchBookmarks": "true"}
        path, connection = f"{build_path(kind)}?{urlencode(query)}&timeoutSeconds={seconds}", None
        try:
            async with asyncio.timeout(_REQUEST_TIMEOUT_SECONDS) as timeout:
                config = await self._credentials.get_config()
                connection = await self._acquire_connection(config)
                request = self._encode_request(config, "GET", path, None, JSON, JSON, accept_encoding="identity")
                response = await connection.send_request(request)
                if response.status >= 300:
                    raise self._handle_error_response(config, response, await connection.read_body(response))
                timeout.reschedule(asyncio.get_running_loop().time() + seconds + _WATCH_GRACE_SECONDS)
                on_start()
                await _read_watch_events(connection.stream_body(response), on_event)
        except (OSError, msgspec.DecodeError, UnicodeDecodeError) as error:
            raise self._handle_connection_error(error) from None
        finally:
            if connection:
                connection.close()

    async def _acquire_connection(self, config: ClientConfig) -> Connection:
        """Return an idle connection that uses the certificates of `config`, or else a new one."""
        now = monotonic()
        while self._idle_connections:
            expiry, connection = self._idle_connections.pop()
            if now < expiry and connection.is_open and connection.tls is config.tls:
                return connection
            connection.close()
        try:
            return await Connection.open(config)
        except ssl.SSLCertVerificationError:  # the certificate authority's file may have been rotated
            self._credentials.invalidate_config(config, rejected=False)
            raise

    def _encode_request(
        self,
        config: ClientConfig,
        method: str,
        path: str,
        body: Any,
        content_type: str,
        accept: str,
        accept_encoding: str = "gzip",
    ) -> bytes:
        auth_headers = "".join([f"{name}: {value}\r\n" for name, value in config.headers])
        head = (
            f"{method} {self._address.path}{path} HTTP/1.1\r\nHost: {self._address.netloc}\r\n"
            f"User-Agent: {_USER_AGENT}\r\n{auth_headers}Accept: {accept}\r\n"
        )
        if body is None:
            return f"{head}Accept-Encoding: {accept_encoding}\r\n\r\n".encode()
        content = body if isinstance(body, bytes) else msgspec.json.encode(body)
        return f"{head}Content-Type: {content_type}\r\nContent-Length: {len(content)}\r\n\r\n".encode() + content

    def _handle_error_response(self, config: ClientConfig, response: Response, content: bytes) -> ApiError:
        if response.status == 401:
            self._credentials.invalidate_config(config, rejected=True)
        retry_after = response.headers.get(b"retry-after", b"").strip()
        error = _parse_status(content, response.status, int(retry_after) if retry_after.isdigit() else 0)
        if error.code == 403 and monotonic() < self._startup_deadline:
            error.code = 503
        return error

    def _handle_connection_error(self, error: Exception) -> ApiError:
        if isinstance(error, TimeoutError) and self._credentials.is_blocked:
            return ApiError(0, f"timed out waiting for new credentials for {self.server}")
        if self.tolerates_restarts:
            self._startup_deadline = monotonic() + _SERVER_STARTUP_SECONDS
        cause = str(error) or ("timed out" if isinstance(error, TimeoutError) else "the connection was lost")
        return ApiError(0, f"no response from {self.server}: {cause}")


def decode_response[Body](content: bytes | Raw, model: type[Body]) -> Body:
    try:
        return msgspec.json.decode(content, type=model)
    except msgspec.DecodeError as error:
        raise ApiError(0, f"the response is not valid for the Kubernetes API: {error}") from None


async def _read_watch_events(chunks: AsyncIterator[bytes], on_event: Callable[[WatchEvent], None]) -> None:
    partial_line = b""
    async for chunk in chunks:
        *lines, partial_line = (partial_line + chunk).split(b"\n")
        for event in map(_decode_watch_event, filter(None, lines)):
            if event.type == "ERROR":
                raise _parse_status(bytes(event.object), 500, 0)
            on_event(event)
    if partial_line:
        raise ProtocolError("the last watch event is truncated")


def _parse_status(content: bytes, default_code: int, retry_after: int) -> ApiError:
    """Return the error in `content`, which is a Status object or arbitrary text."""
    try:
        status = msgspec.json.decode(content, type=_Status)
    except msgspec.DecodeError, UnicodeDecodeError:
        status = _Status(message=content[:200].decode(errors="replace").strip())
    retry_after = retry_after or (status.details.retry_after_seconds if status.details else 0)
    message = status.message or f"status {default_code}"
    return ApiError(status.code or default_code, message, min(retry_after, _MAX_RETRY_AFTER_SECONDS))
