"""The HTTP client, against a loopback server that sends fixed responses."""

import asyncio
import gzip
import ssl

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from berth.api.kinds import find_preferred_kind
from berth.live.auth.credentials import ClientConfig
from berth.live.client.rest import ApiError, Client

OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"
GZIPPED = gzip.compress(b"hello")
EVENTS = b"".join(b'{"type":"ADDED","object":{"n":%d}}\n' % index for index in range(5))
TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


class FixedCredentials:
    def __init__(self, config):
        self.server, self._config = config.server, config

    async def get_client_config(self, *, rejected=False):
        return self._config


def run_with_server(responses, action, through_proxy=False):
    """Call `action` with a client whose server sends `responses`, then closes. Return its result and the requests."""
    requests = []

    async def handle_connection(reader, writer):
        for response in responses:
            requests.append(await reader.readuntil(b"\r\n\r\n"))
            writer.write(response)
        writer.close()

    async def run_action():
        async with await asyncio.start_server(handle_connection, "127.0.0.1", 0) as server:
            address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
            proxy = f"http://me:pass@{address}" if through_proxy else None
            client = Client(FixedCredentials(ClientConfig(f"http://{address}/prefix", TLS, (), proxy=proxy)))
            try:
                return await action(client)
            finally:
                client.close()

    return asyncio.run(run_action()), requests


def send_get(client):
    return client.send_request("GET", "/api")


async def collect_events(client):
    events = []
    await client.watch_kind(find_preferred_kind("Pod"), {}, "1", events.append, lambda: None)
    return [bytes(event.object) for event in events]


def encode_chunked(*chunks):
    return CHUNKED + b"".join(b"%x\r\n%b\r\n" % (len(chunk), chunk) for chunk in chunks if chunk) + b"0\r\n\r\n"


@pytest.mark.parametrize(
    "response",
    [
        pytest.param(OK + b"content-LENGTH:5\r\n\r\nhello", id="Content-Length"),
        pytest.param(CHUNKED + b"2;x=y\r\nhe\r\n3\r\nllo\r\n0\r\nTrailer: 1\r\n\r\n", id="chunked"),
        pytest.param(b"HTTP/1.0 200 OK\r\n\r\nhello", id="delimited by EOF"),
        pytest.param(b"HTTP/1.1 103 Hints\r\n\r\n" + encode_chunked(b"hello"), id="after a 1xx response"),
        pytest.param(encode_chunked(GZIPPED).replace(OK, OK + b"Content-Encoding: gzip\r\n"), id="compressed"),
    ],
)
def test_every_framing_yields_the_body(response):
    body, [request] = run_with_server([response], send_get)
    assert body == b"hello"
    assert request.startswith(b"GET /prefix/api HTTP/1.1\r\n")


def test_a_proxy_gets_a_connect_request():
    body, [tunnel, _] = run_with_server([OK + b"\r\n", encode_chunked(b"hello")], send_get, through_proxy=True)
    assert (body, tunnel[:18]) == (b"hello", b"CONNECT 127.0.0.1:")
    assert b"Proxy-Authorization: Basic bWU6cGFzcw==" in tunnel


@pytest.mark.parametrize(
    ("response", "code", "retry_after"),
    [
        pytest.param(b"", 0, 0, id="no response"),
        pytest.param(b"SSH-2.0\r\n\r\n", 0, 0, id="not HTTP"),
        pytest.param(OK + b"Content-Length: 9\r\n\r\nhello", 0, 0, id="truncated"),
        pytest.param(CHUNKED + b"5\r\nhello\r\n", 0, 0, id="no last chunk"),
        pytest.param(b"HTTP/1.1 429 \r\nRetry-After: 7\r\n\r\nslow down", 429, 7, id="Retry-After"),
        pytest.param(b'HTTP/1.1 429 \r\n\r\n{"details":{"retryAfterSeconds":3}}', 429, 3, id="retryAfterSeconds"),
        pytest.param(b"HTTP/1.1 302 \r\nLocation: /login\r\n\r\n", 302, 0, id="a redirect is not followed"),
    ],
)
def test_a_bad_response_is_an_api_error(response, code, retry_after):
    with pytest.raises(ApiError) as failure:
        run_with_server([response], send_get)
    assert (failure.value.code, failure.value.retry_after) == (code, retry_after)


@settings(max_examples=40)
@given(st.lists(st.integers(0, len(EVENTS)), max_size=8).map(sorted))
def test_watch_events_do_not_depend_on_chunk_boundaries(offsets):
    chunks = [EVENTS[start:end] for start, end in zip([0, *offsets], [*offsets, None], strict=True)]
    assert run_with_server([encode_chunked(*chunks)], collect_events)[0] == [b'{"n":%d}' % index for index in range(5)]


@settings(max_examples=150)
@given(
    st.sampled_from([send_get, collect_events]),
    st.integers(0, len(encode_chunked(EVENTS))),
    st.binary(max_size=3),
    st.integers(0, 3),
)
def test_a_corrupt_response_is_parsed_or_rejected_without_hanging(action, offset, inserted, deleted_count):
    valid = encode_chunked(EVENTS)
    try:
        result, _ = run_with_server([valid[:offset] + inserted + valid[offset + deleted_count :]], action)
    except ApiError as error:
        assert str(error)
    else:
        assert isinstance(result, bytes | list)
