"""Decoding of request bodies and encoding of responses."""

from collections.abc import Iterable
from typing import Any

import msgspec
from aiohttp import web

from berth.api.limits import MAX_NESTING, MIB, TOO_DEEP
from berth.api.meta.objects import Json
from berth.lab.resources import protobuf
from berth.manifests.sources import Source
from berth.simulator.apiserver.errors import StatusError
lazy from berth.manifests.yaml_parser import parse_yaml

MAX_BODY_BYTES = 3 * MIB  # as on a real server
JSON, YAML = "application/json", "application/yaml"
APPLY_PATCH = "application/apply-patch+yaml"
_MAX_WARNINGS = 20


def get_media_type(request: web.Request) -> str:
    """Return the media type of `request`. The default is JSON, because `kubectl create --raw` sends none."""
    return request.headers.get("Content-Type", "").partition(";")[0].strip().lower() or JSON


async def read_object(request: web.Request) -> Json:
    """Return the body of `request` as an object, or {} if it is empty."""
    media_type, data = get_media_type(request), await request.read()
    if data and media_type not in (JSON, YAML, protobuf.MEDIA_TYPE):
        raise build_unsupported_media_error(media_type, (JSON, YAML, protobuf.MEDIA_TYPE))
    value = parse_body(data, media_type) if data else {}
    if not isinstance(value, dict):
        raise StatusError(400, "the body of the request must be an object")
    return value


def build_unsupported_media_error(media_type: str, accepted: Iterable[str]) -> StatusError:
    message = f"the body of the request was in an unknown format ({media_type})"
    return StatusError(415, f"{message} - accepted media types include: {', '.join(accepted)}")


def parse_body(data: bytes, media_type: str) -> Any:
    value: Any
    try:
        if media_type == protobuf.MEDIA_TYPE:
            value = protobuf.decode_object(data)
        elif media_type in (YAML, APPLY_PATCH):
            value = next((document.value for document in parse_yaml(Source("the request body", data))), None)
        else:
            value = msgspec.json.decode(data)
    except protobuf.ProtobufError as error:
        raise StatusError(400, str(error)) from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise StatusError(400, f"couldn't get version/kind; json parse error: {error}") from None
    except RecursionError:
        raise StatusError(400, f"the body of the request is {TOO_DEEP}") from None
    check_nesting_depth(value)
    return value


def check_nesting_depth(value: Any) -> None:
    level = [value]
    for _ in range(MAX_NESTING):
        collections = (
            node.values() if isinstance(node, dict) else node for node in level if isinstance(node, dict | list)
        )
        if not (level := [member for collection in collections for member in collection]):
            return
    raise StatusError(400, f"the body of the request is {TOO_DEEP}")


def build_response(
    document: Any, code: int = 200, warnings: Iterable[str] = (), media_type: str = JSON
) -> web.Response:
    headers = [("Content-Type", media_type)]
    for text in list(warnings)[:_MAX_WARNINGS]:
        printable_text = text[:256].encode("unicode_escape").decode().replace("\\", "\\\\").replace('"', '\\"')
        headers.append(("Warning", f'299 - "{printable_text}"'))
    return web.Response(body=msgspec.json.encode(document), status=code, headers=headers)
