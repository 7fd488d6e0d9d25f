"""Cluster DNS on one loopback port, over UDP and TCP."""

import asyncio
import errno
import itertools
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from functools import partial
from typing import Any

from berth.lab.credentials import LOOPBACK
from berth.simulator.cluster import Cluster
lazy from berth.lab.dns.messages import build_reply  # dnspython is slow to import, and many labs get no query

_IDLE_TIMEOUT_SECONDS = 10
_MAX_BIND_ATTEMPTS = 20


@asynccontextmanager
async def serve_dns(cluster: Cluster) -> AsyncIterator[int]:
    """Serve DNS for `cluster` and yield the port. If a free TCP port is in use for UDP, try another."""
    loop = asyncio.get_running_loop()
    for attempt in itertools.count(1):
        with closing(await asyncio.start_server(partial(_handle_tcp_connection, cluster), LOOPBACK, 0)) as tcp_server:
            port = tcp_server.sockets[0].getsockname()[1]
            try:
                udp_transport, _ = await loop.create_datagram_endpoint(lambda: _UdpProtocol(cluster), (LOOPBACK, port))
            except OSError as error:
                if error.errno == errno.EADDRINUSE and attempt < _MAX_BIND_ATTEMPTS:
                    continue
                raise
            with closing(udp_transport):
                yield port
            return


class _UdpProtocol(asyncio.DatagramProtocol):
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    def connection_made(self, transport: Any) -> None:
        self._transport: asyncio.DatagramTransport = transport

    def datagram_received(self, data: bytes, addr: tuple[str, int]) -> None:
        if reply := build_reply(self._cluster, data, over_tcp=False):
            self._transport.sendto(reply, addr)


async def _handle_tcp_connection(cluster: Cluster, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Answer the length-prefixed queries of one TCP connection."""
    with closing(writer), suppress(EOFError, OSError, asyncio.CancelledError):
        while True:
            async with asyncio.timeout(_IDLE_TIMEOUT_SECONDS):
                query = await reader.readexactly(int.from_bytes(await reader.readexactly(2)))
                if not (reply := build_reply(cluster, query, over_tcp=True)):
                    return
                writer.write(len(reply).to_bytes(2) + reply)
                await writer.drain()
