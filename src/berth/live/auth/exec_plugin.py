"""Run a kubeconfig's exec plugin, by client-go's ExecCredential protocol."""

import asyncio
import base64
import math
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import closing, suppress
from datetime import datetime
from typing import Annotated

import msgspec

from berth.api.errors import InputError
from berth.api.meta.objects import Json
from berth.live.auth.identity import Identity
from berth.live.client.kubeconfig import parse_document
from berth.live.client.tls import read_pem

_V1, _V1BETA1 = "client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1"
_CLUSTER_EXTENSION = "client.authentication.k8s.io/exec"
_CLUSTER_FIELDS = ("server", "tls-server-name", "insecure-skip-tls-verify", "proxy-url", "disable-compression")
_INTERACTIVE_MODES = ("Never", "IfAvailable", "Always")
_RENEWAL_TIMEOUT = 300.0  # seconds; the first run, which may be a login, has none
_TERMINATION_TIMEOUT = 1.0  # seconds between SIGTERM and SIGKILL
_MAX_OUTPUT_BYTES = 1 << 20


class _EnvVar(msgspec.Struct):
    name: str
    value: str = ""


class _ExecConfig(msgspec.Struct, rename="camel"):
    command: str = ""
    api_version: str = ""
    args: list[str] | None = None
    env: list[_EnvVar] | None = None
    install_hint: str | None = None
    interactive_mode: str | None = None
    provide_cluster_info: bool | None = None


class _ExecCredentialStatus(msgspec.Struct, rename="camel"):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: Annotated[datetime, msgspec.Meta(tz=True)] | None = None


class _ExecCredential(msgspec.Struct, rename="camel"):
    api_version: str = ""
    kind: str = ""
    status: _ExecCredentialStatus | None = None


class ExecPlugin:
    """Caches the plugin's identity until it expires or is rejected. Errors never quote the plugin's output."""

    def __init__(self, config: Json, cluster: Json) -> None:
        try:
            self._config = msgspec.convert(config, _ExecConfig)
        except msgspec.ValidationError as error:
            raise InputError(f"exec is not valid: {error}") from None
        self._cluster = cluster
        self._name = f"the exec plugin {self._config.command!r}"
        self._identity: Identity | None = None
        if not self._config.command:
            raise InputError("exec.command is required")
        if self._config.api_version not in (_V1, _V1BETA1):
            raise InputError(f"exec.apiVersion is {self._config.api_version!r}; expected {_V1} or {_V1BETA1}")
        self._mode = self._config.interactive_mode or ("IfAvailable" if self._config.api_version == _V1BETA1 else "")
        if self._mode not in _INTERACTIVE_MODES:
            raise InputError(f"exec.interactiveMode is {self._mode!r}; expected one of {', '.join(_INTERACTIVE_MODES)}")

    async def get_identity(self, *, rejected: bool) -> Identity:
        if self._identity is None or rejected or time.time() >= self._identity.expires_at:
            try:
                async with asyncio.timeout(_RENEWAL_TIMEOUT if self._identity else None):
                    self._identity = self._parse_output(await self._run_plugin())
            except TimeoutError:
                raise InputError(f"{self._name} did not finish within {_RENEWAL_TIMEOUT:g} s") from None
        return self._identity

    async def _run_plugin(self) -> bytes:
        interactive = self._mode != "Never" and os.isatty(0)
        if self._mode == "Always" and not interactive:
            raise InputError(f"{self._name} has interactiveMode Always, but standard input is not a terminal")
        spec: Json = {"interactive": interactive}
        if self._config.provide_cluster_info:
            spec["cluster"] = _build_cluster_info(self._cluster)
        request = {"kind": "ExecCredential", "apiVersion": self._config.api_version, "spec": spec}
        environment = os.environ | {variable.name: variable.value for variable in self._config.env or ()}
        environment["KUBERNETES_EXEC_INFO"] = msgspec.json.encode(request).decode()
        executable = shutil.which(self._config.command) or self._config.command  # berth's PATH, not that of exec.env
        try:
            status, output = await _run_process([executable, *(self._config.args or ())], environment, interactive)
        except FileNotFoundError:
            hint = f"\n  {self._config.install_hint}" if self._config.install_hint else ""
            raise InputError(f"{self._name} is not installed{hint}") from None
        except (OSError, ValueError) as error:
            raise InputError(f"cannot run {self._name}: {error}") from None
        if len(output) > _MAX_OUTPUT_BYTES:
            raise InputError(f"{self._name} printed more than {_MAX_OUTPUT_BYTES} bytes")
        if status:
            raise InputError(f"{self._name} failed with exit status {status}")
        return output

    def _parse_output(self, output: bytes) -> Identity:
        try:
            credential = msgspec.convert(parse_document(output), _ExecCredential)
        except msgspec.DecodeError as error:
            raise InputError(f"{self._name} did not print an ExecCredential: {error}") from None
        if (credential.api_version, credential.kind) != (self._config.api_version, "ExecCredential"):
            raise InputError(f"{self._name} did not print an ExecCredential of apiVersion {self._config.api_version}")
        status = credential.status or _ExecCredentialStatus()
        certificate, key = status.client_certificate_data or "", status.client_key_data or ""
        if bool(certificate) != bool(key):
            raise InputError(f"{self._name} returned only one of clientCertificateData and clientKeyData")
        if not status.token and not certificate:
            raise InputError(f"{self._name} returned neither a token nor a client certificate")
        expires_at = status.expiration_timestamp.timestamp() if status.expiration_timestamp else math.inf
        authorization = f"Bearer {status.token}" if status.token else ""
        return Identity(authorization, certificate.encode(), key.encode(), expires_at)


def _build_cluster_info(cluster: Json) -> Json:
    cluster_info = {field: cluster[field] for field in _CLUSTER_FIELDS if field in cluster}
    if authority := read_pem(cluster, "certificate-authority"):
        cluster_info["certificate-authority-data"] = base64.b64encode(authority).decode()
    extensions = {entry.get("name"): entry.get("extension") for entry in cluster.get("extensions", ())}
    return cluster_info | {"config": extensions.get(_CLUSTER_EXTENSION)}


class _OutputCollector(asyncio.SubprocessProtocol):
    def __init__(self) -> None:
        self.output = bytearray()
        self.exited, self.finished = asyncio.Event(), asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self.output += data
        if len(self.output) > _MAX_OUTPUT_BYTES:
            self.finished.set()

    def process_exited(self) -> None:
        self.exited.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.finished.set()


async def _run_process(command: list[str], environment: dict[str, str], interactive: bool) -> tuple[int | None, bytes]:
    """Return the exit status and standard output. Standard error is inherited. Cancellation kills the process."""
    # In its own process group the plugin's children can be terminated with it, but it could not read a terminal.
    has_own_group = sys.platform != "win32" and not _has_controlling_terminal()
    transport, collector = await asyncio.get_running_loop().subprocess_exec(
        _OutputCollector,
        *command,
        env=environment,
        stdin=None if interactive else subprocess.DEVNULL,
        stderr=None,
        process_group=0 if has_own_group else None,
    )
    with closing(transport):
        try:
            await collector.finished.wait()
        finally:
            if not (collector.exited.is_set() and collector.finished.is_set()):
                await _terminate_process(transport, collector.exited, has_own_group)
        return transport.get_returncode(), bytes(collector.output)


async def _terminate_process(
    transport: asyncio.SubprocessTransport, exited: asyncio.Event, has_own_group: bool
) -> None:
    for force in (False, True):
        with suppress(ProcessLookupError, PermissionError):
            if has_own_group:
                os.killpg(transport.get_pid(), signal.SIGKILL if force else signal.SIGTERM)
            elif force:
                transport.kill()
            else:
                transport.terminate()
        deadline = time.monotonic() + _TERMINATION_TIMEOUT
        while not exited.is_set() and (remaining_seconds := deadline - time.monotonic()) > 0:
            with suppress(TimeoutError, asyncio.CancelledError):  # a second cancellation must not skip SIGKILL
                await asyncio.wait_for(exited.wait(), remaining_seconds)


def _has_controlling_terminal() -> bool:
    try:
        os.close(os.open(os.ctermid(), os.O_RDONLY))
    except OSError:
        return False
    return True
