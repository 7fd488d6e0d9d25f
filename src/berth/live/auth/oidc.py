"""The `oidc` auth provider: an ID token from the kubeconfig, refreshed at the issuer when it expires."""

import base64
import ssl
import time
from pathlib import Path
from typing import Any
from urllib.parse import quote_plus, urlsplit

import msgspec
lazy import aiohttp

from berth.api.errors import InputError
from berth.api.meta.objects import Json
from berth.live.auth.identity import Identity
from berth.live.auth.kubeconfig_writer import lock_kubeconfig, update_provider_config
from berth.live.client.kubeconfig import read_provider_config
from berth.live.client.proxies import find_proxy
from berth.live.client.tls import create_tls_context, read_pem

_EXPIRY_MARGIN = 10.0  # seconds, for clock skew
_REQUEST_TIMEOUT = 30.0
# RFC 6749, section 5.2. No other part of an error response is shown, because issuers may echo the refresh token.
_ERROR_CODES = (
    *("invalid_request", "invalid_client", "invalid_grant"),
    *("unauthorized_client", "unsupported_grant_type", "invalid_scope"),
)


class _Claims(msgspec.Struct):
    exp: float = 0


class OidcProvider:
    def __init__(self, config: Json, kubeconfig_path: Path, user_name: str) -> None:
        self._config, self._path, self._user_name = config, kubeconfig_path, user_name

    async def get_identity(self, *, rejected: bool) -> Identity:
        if (rejected or self._is_expired()) and self._path.is_file():
            self._reload_config()
        if self._is_expired():
            async with lock_kubeconfig(self._path):
                self._reload_config()
                if self._is_expired():
                    tokens = await _refresh_tokens(self._config)
                    update_provider_config(self._path, self._user_name, tokens)
                    if "id-token" not in tokens:
                        raise InputError("the OIDC issuer returned no id_token; log in again with the openid scope")
                    self._config |= tokens
        token = self._config["id-token"]
        return Identity(f"Bearer {token}", expires_at=_get_expiry(token))

    def _is_expired(self) -> bool:
        token = self._config.get("id-token")
        return not token or time.time() >= _get_expiry(token)

    def _reload_config(self) -> None:
        """Another process may have refreshed the tokens, which invalidates the refresh token in memory."""
        self._config = read_provider_config(self._path, self._user_name)


def _get_expiry(token: str) -> float:
    try:
        _, payload, _ = token.split(".")
        return msgspec.json.decode(base64.urlsafe_b64decode(payload + "=="), type=_Claims).exp - _EXPIRY_MARGIN
    except ValueError, msgspec.DecodeError:
        raise InputError("the OIDC id-token is not a valid JWT") from None


async def _refresh_tokens(config: Json) -> dict[str, str]:
    """Return those of a new `id-token` and `refresh-token` that the issuer sends."""
    for field in ("idp-issuer-url", "client-id", "refresh-token"):
        if not config.get(field):
            raise InputError(f"the OIDC id-token is missing or expired, and auth-provider.config has no {field}")
    tls = create_tls_context(read_pem(config, "idp-certificate-authority"))
    discovery_url = f"{config['idp-issuer-url'].removesuffix('/')}/.well-known/openid-configuration"
    status, metadata = await _request_json("GET", discovery_url, tls)
    if status != 200 or not isinstance(endpoint := metadata.get("token_endpoint"), str):
        raise InputError(f"OIDC discovery at idp-issuer-url returned status {status} and no token_endpoint")
    form = {"grant_type": "refresh_token", "refresh_token": config["refresh-token"]}
    client_fields = {"client_id": config["client-id"], "client_secret": config.get("client-secret") or ""}
    basic_auth = base64.b64encode(":".join(map(quote_plus, client_fields.values())).encode()).decode()
    status, body = await _request_json(
        "POST", endpoint, tls, data=form, headers={"Authorization": f"Basic {basic_auth}"}
    )
    if status != 200:  # some issuers accept client credentials only in the form
        form |= {name: value for name, value in client_fields.items() if value}
        status, body = await _request_json("POST", endpoint, tls, data=form)
    if status != 200:
        code = f" ({body['error']})" if body.get("error") in _ERROR_CODES else ""
        raise InputError(f"the OIDC issuer refused the refresh token with status {status}{code}; log in again")
    tokens = {"id-token": body.get("id_token"), "refresh-token": body.get("refresh_token")}
    return {name: token for name, token in tokens.items() if token and isinstance(token, str)}


async def _request_json(method: str, url: str, tls: ssl.SSLContext, **options: Any) -> tuple[int, Json]:
    """Return the HTTP status and the JSON object in the body, or {} if the body is anything else."""
    try:
        address = urlsplit(url)
        if address.scheme != "https":
            raise InputError("the OIDC idp-issuer-url and its token_endpoint must be https:// URLs")
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(_REQUEST_TIMEOUT)) as session,
            session.request(
                method, url, ssl=tls, proxy=find_proxy(address), allow_redirects=method == "GET", **options
            ) as response,
        ):
            if any(hop.url.scheme != "https" for hop in (*response.history, response)):
                raise InputError("OIDC discovery was redirected to a URL that is not https://")
            status, body = response.status, await response.read()
    except aiohttp.ClientConnectorError as error:
        raise InputError(f"cannot connect to the OIDC issuer: {error}") from None
    except (aiohttp.ClientError, OSError, ValueError) as error:  # their messages may quote a proxy's password
        raise InputError(f"the request to the OIDC issuer failed: {type(error).__name__}") from None
    try:
        return status, msgspec.json.decode(body, type=Json)
    except msgspec.DecodeError, UnicodeDecodeError:
        return status, {}
