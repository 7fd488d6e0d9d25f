"""The API server's address, and the TLS settings and headers that authenticate a client to it."""

import base64
import math
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

import msgspec

from berth.api.errors import InputError
from berth.api.meta.objects import Json
from berth.live.auth.identity import Identity, IdentityProvider
from berth.live.client.kubeconfig import Context, find_context, find_service_account_context, get_kubeconfig_paths
from berth.live.client.tls import create_tls_context, read_pem
lazy from berth.live.auth.exec_plugin import ExecPlugin
lazy from berth.live.auth.oidc import OidcProvider

_STATIC_FIELDS = {"token", "tokenFile", "username", "client-certificate", "client-certificate-data"}


class ClientConfig(msgspec.Struct, frozen=True):
    server: str
    tls: ssl.SSLContext
    headers: tuple[tuple[str, str], ...]
    server_name: str | None = None  # the name to verify in the certificate, if not the host of `server`
    proxy: str | None = None
    expires_at: float = math.inf  # Unix time


def find_credentials(context: Context | str | None = None) -> Credentials:
    """Return the credentials of the kubeconfig `context`, or else of the enclosing pod's service account."""
    if not isinstance(context, Context):
        context = find_context(context) or find_service_account_context()
    if context is None:
        searched_paths = ", ".join(map(str, get_kubeconfig_paths()))
        raise InputError(f"no current context in {searched_paths}: set KUBECONFIG, or name a context with --context")
    return Credentials(context)


class Credentials:
    def __init__(self, context: Context) -> None:
        self._context = context
        scheme, _, location = str(context.cluster["server"]).rpartition("://")
        self.server = f"{scheme or 'https'}://{location.rpartition('@')[2]}".rstrip("/")
        self._tls: tuple[tuple[bytes, ...], ssl.SSLContext] | None = None
        with self._prefix_errors():
            # Like kubectl, never send a credential without TLS.
            self._provider = _create_provider(context) if self.server.startswith("https://") else _StaticProvider({})

    async def get_client_config(self, *, rejected: bool = False) -> ClientConfig:
        """Reread the files, and renew an identity that has expired or that the server has `rejected`."""
        cluster = self._context.cluster
        with self._prefix_errors():
            identity = await self._provider.get_identity(rejected=rejected)
            tls = self._get_tls_context(identity)
            headers = _build_headers(identity, self._context.user)
        server_name, proxy = cluster.get("tls-server-name"), cluster.get("proxy-url")
        return ClientConfig(self.server, tls, headers, server_name, proxy, identity.expires_at)

    def _get_tls_context(self, identity: Identity) -> ssl.SSLContext:
        """Return the same object until a certificate changes: the client reconnects when it gets a different one."""
        cluster, user = self._context.cluster, self._context.user
        authority, verify = read_pem(cluster, "certificate-authority"), not cluster.get("insecure-skip-tls-verify")
        if authority and not verify:
            raise InputError("insecure-skip-tls-verify cannot be combined with a certificate-authority")
        certificate = identity.certificate or read_pem(user, "client-certificate")
        key = identity.key or (read_pem(user, "client-key") if certificate else b"")
        if self._tls is None or self._tls[0] != (authority, certificate, key):
            self._tls = (authority, certificate, key), create_tls_context(authority, certificate, key, verify=verify)
        return self._tls[1]

    @contextmanager
    def _prefix_errors(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise InputError(f"cannot get credentials for the context {self._context.name!r}: {error}") from None


class _StaticProvider:
    """A token, a token file or a password."""

    def __init__(self, user: Json) -> None:
        self._user = user

    async def get_identity(self, *, rejected: bool) -> Identity:
        if token := self._read_token_file() or self._user.get("token"):
            return Identity(f"Bearer {token}")
        if username := self._user.get("username"):
            user_pass = f"{username}:{self._user.get('password', '')}"
            return Identity(f"Basic {base64.b64encode(user_pass.encode()).decode()}")
        return Identity()

    def _read_token_file(self) -> str:
        """Return the token, or "" if there is no tokenFile, or if it is unusable and `token` is the fallback."""
        if "tokenFile" not in self._user:
            return ""
        try:
            token, cause = Path(self._user["tokenFile"]).read_text(errors="replace").strip(), "it is empty"
        except OSError as error:
            token, cause = "", str(error.strerror)
        if not token and "token" not in self._user:
            raise InputError(f"cannot read the token file {self._user['tokenFile']}: {cause}")
        return token


def _create_provider(context: Context) -> IdentityProvider:
    """As in kubectl, a static credential takes precedence over a plugin."""
    user = context.user
    if "exec" in user and "auth-provider" in user:
        raise InputError("exec and auth-provider cannot be combined")
    if "exec" in user and not user.keys() & _STATIC_FIELDS:
        return ExecPlugin(user["exec"], context.cluster)
    if provider := user.get("auth-provider"):
        if provider.get("name") != "oidc":
            raise InputError(
                f"it uses the auth provider {provider.get('name')!r}, which kubectl has dropped\n"
                "  get the kubeconfig again from your cloud's tool, so that it names an exec plugin"
            )
        if not user.keys() & {"token", "tokenFile", "username"}:
            return OidcProvider(provider.get("config") or {}, context.user_file, context.user_name)
    return _StaticProvider(user)


def _build_headers(identity: Identity, user: Json) -> tuple[tuple[str, str], ...]:
    headers = [("Impersonate-User", user.get("as")), ("Impersonate-Uid", user.get("as-uid"))]
    headers += [("Impersonate-Group", group) for group in user.get("as-groups", ())]
    for key, values in user.get("as-user-extra", {}).items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    headers.append(("Authorization", identity.authorization))
    set_headers = tuple((name, str(value).strip()) for name, value in headers if value)
    if any(not value.isprintable() for _, value in set_headers):
        raise InputError("the token or user name contains a line break or control character")
    return set_headers
