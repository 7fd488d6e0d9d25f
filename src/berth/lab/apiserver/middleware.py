"""Authentication, Host and Origin checks, and the conversion of exceptions to Status responses, for every route."""

import hmac
from collections.abc import Collection

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from berth.api.errors import InputError
from berth.lab.apiserver.errors import build_failure_status, build_method_not_allowed_error, build_path_not_found_error
from berth.lab.credentials import LOOPBACK
from berth.lab.resources.serialization import MAX_BODY_BYTES, build_response
from berth.simulator.apiserver.errors import StatusError


def build_middleware(tokens: Collection[str]) -> Middleware:
    @web.middleware
    async def handle_request(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            _require_same_origin(request)
            _require_token(request, tokens)
            _require_utf8(request)
            return await handler(request)
        except StatusError as error:
            status_error = error
        except InputError as error:
            status_error = StatusError(400, str(error))
        except web.HTTPRequestEntityTooLarge:
            status_error = StatusError(413, f"Request entity too large: limit is {MAX_BODY_BYTES}")
        except web.HTTPException as error:
            status_error = build_method_not_allowed_error() if error.status == 405 else build_path_not_found_error()
        except RecursionError:
            status_error = StatusError(400, "the object is nested too deeply")
        except web.RequestPayloadError:
            status_error = StatusError(400, "the body of the request could not be read")
        return build_response(build_failure_status(status_error), status_error.code)

    return handle_request


def _require_utf8(request: web.Request) -> None:
    try:
        " ".join((request.raw_path, *request.headers.values())).encode()
    except UnicodeEncodeError:
        raise StatusError(400, "the URL and the headers of a request must be UTF-8") from None


def _require_same_origin(request: web.Request) -> None:
    """Reject cross-origin requests and DNS rebinding, by which a web page could reach a loopback port."""
    _, port = request.get_extra_info("sockname", ("", 0))
    host = request.headers.get("Host", "")
    if host not in (f"{LOOPBACK}:{port}", f"localhost:{port}"):
        raise StatusError(403, f"the Host header must be {LOOPBACK}:{port}")
    if request.headers.get("Origin") not in (None, f"{request.scheme}://{host}"):
        raise StatusError(403, "cross-origin requests are not allowed")


def _require_token(request: web.Request, tokens: Collection[str]) -> None:
    """Require one of `tokens`, as a bearer token or, on the page's routes, in the query, so that a link can hold it.

    Cookies are not used, because browsers send them to every port of a host.
    """
    scheme, _, client_token = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() != "bearer":
        client_token = (
            request.query.get("token", "") if request.path == "/" or request.path.startswith("/berth/") else ""
        )
    if not (client_token.isascii() and any(hmac.compare_digest(client_token, token) for token in tokens)):
        raise StatusError(401, "Unauthorized")
