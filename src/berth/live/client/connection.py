"""One HTTP/1.1 connection, with one request at a time, optionally through a CONNECT proxy."""

import asyncio
import base64
import socket
import ssl
from collections.abc import AsyncIterator
from urllib.parse import SplitResult, unquote, urlsplit

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

from berth.api.errors import InputError
from berth.live.auth.credentials import ClientConfig
from berth.live.client.proxies import DEFAULT_PORTS, find_proxy, get_port

_READ_BUFFER_BYTES = 1 << 20


class ProtocolError(ConnectionError):
    """The response is not valid HTTP, or is truncated."""


class Response:
    """A response as far as it has been received. The `on_` methods are httptools' callbacks."""

    def __init__(self) -> None:
        self.status = 0  # until the final headers are complete
        self.headers: dict[bytes, bytes] = {}  # by lower-case name
        self.chunks: list[bytes] = []  # the part of the body that has not been consumed
        self.is_complete = self.keep_alive = False
        self._parser: HttpResponseParser | None = HttpResponseParser(self)

    def feed_data(self, data: bytes) -> None:
        """Parse `data`, which is empty at the end of the stream. Raises ProtocolError."""
        assert self._parser is not None
        if data:
            try:
                self._parser.feed_data(data)
            except HttpParserError, HttpParserUpgrade:
                raise ProtocolError("the response is not valid HTTP") from None
        elif not self.status:
            raise ProtocolError("the connection closed before a response")
        elif b"content-length" in self.headers or b"transfer-encoding" in self.headers:
            raise ProtocolError("the response is truncated")
        else:
            self.is_complete = True
        if self.is_complete:
            self._parser = None  # breaks the reference cycle

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        assert self._parser is not None
        if (status := self._parser.get_status_code()) >= 200:  # 1xx responses are skipped
            self.status, self.keep_alive = status, self._parser.should_keep_alive()

    def on_body(self, chunk: bytes) -> None:
        self.chunks.append(chunk)

    def on_message_complete(self) -> None:
        self.is_complete = self.status != 0


# Not aiohttp: a Binding over loopback TLS costs it 290 µs of CPU, against 90 µs here, and each pod takes two requests.
class Connection:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, tls: ssl.SSLContext) -> None:
        self._reader, self._writer, self.tls = reader, writer, tls

    @classmethod
    async def open(cls, config: ClientConfig) -> Connection:
        server = parse_url(config.server)
        proxy_url = find_proxy(server, config.proxy)
        proxy = parse_url(proxy_url) if proxy_url else None
        peer = proxy or server
        reader, writer = await asyncio.open_connection(
            peer.hostname, get_port(peer), ssl=(proxy and proxy.scheme == "https") or None, limit=_READ_BUFFER_BYTES
        )
        connection = cls(reader, writer, config.tls)
        try:
            writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            if proxy:
                await connection._open_tunnel(proxy, server)
            if server.scheme == "https":
                await writer.start_tls(config.tls, server_hostname=config.server_name or server.hostname)
        except BaseException:
            connection.close()
            raise
        return connection

    @property
    def is_open(self) -> bool:
        return not (self._reader.at_eof() or self._writer.is_closing())

    def close(self) -> None:
        self._writer.transport.abort()

    async def send_request(self, request: bytes) -> Response:
        """Write the serialized `request`, and return the response once its headers have arrived."""
        self._writer.write(request)
        response = Response()
        while not response.status:
            response.feed_data(await self._reader.read(_READ_BUFFER_BYTES))
        return response

    async def read_body(self, response: Response) -> bytes:
        while not response.is_complete:
            response.feed_data(await self._reader.read(_READ_BUFFER_BYTES))
        return b"".join(response.chunks)

    async def stream_body(self, response: Response) -> AsyncIterator[bytes]:
        while True:
            chunks, response.chunks = response.chunks, []
            yield b"".join(chunks)
            if response.is_complete:
                return
            response.feed_data(await self._reader.read(_READ_BUFFER_BYTES))

    async def _open_tunnel(self, proxy: SplitResult, server: SplitResult) -> None:
        target = server.netloc if server.port else f"{server.netloc}:{get_port(server)}"
        lines = [f"CONNECT {target} HTTP/1.1", f"Host: {target}"]
        if proxy.username:
            user_pass = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}"
            lines.append(f"Proxy-Authorization: Basic {base64.b64encode(user_pass.encode()).decode()}")
        response = await self.send_request("\r\n".join([*lines, "\r\n"]).encode())
        if response.status != 200:
            raise ProtocolError(f"the proxy {proxy.hostname} returned status {response.status}")


def parse_url(url: str) -> SplitResult:
    """Raise InputError unless `url` is an http:// or https:// URL with a host and a valid port."""
    try:
        address = urlsplit(url)
        if address.scheme in DEFAULT_PORTS and address.hostname and get_port(address):
            return address
    except ValueError:
        pass
    raise InputError(f"{url.rpartition('@')[2]!r} is not an http:// or https:// address")
