"""Find and merge kubeconfig files as kubectl does."""

import os
from contextlib import suppress
from pathlib import Path

import msgspec
import yaml

from berth.api.errors import InputError
from berth.api.meta.objects import Json

_PATH_FIELDS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
SERVICE_ACCOUNT_DIRECTORY = Path("/var/run/secrets/kubernetes.io/serviceaccount")


class Context(msgspec.Struct, frozen=True):
    """One context, with its cluster and user looked up and their paths made absolute."""

    name: str
    cluster: Json
    user: Json
    namespace: str = ""
    user_name: str = ""
    user_file: Path = Path()  # the kubeconfig that defines the user


class _NamedEntry(msgspec.Struct):
    name: str = ""
    cluster: Json | None = None
    user: Json | None = None
    context: Json | None = None


class _Kubeconfig(msgspec.Struct, rename="kebab"):
    current_context: str | None = None
    clusters: list[_NamedEntry] | None = None
    users: list[_NamedEntry] | None = None
    contexts: list[_NamedEntry] | None = None


class _AuthProvider(msgspec.Struct):
    name: str = ""
    config: dict[str, str | None] | None = None


class _Extension(msgspec.Struct):
    name: str = ""


class _TypedFields(msgspec.Struct, rename="kebab"):
    """The cluster and user fields whose types are validated, because later code relies on them."""

    server: str = ""
    proxy_url: str = ""
    tls_server_name: str = ""
    insecure_skip_tls_verify: bool = False
    as_groups: tuple[str, ...] = ()
    as_user_extra: dict[str, list[str]] = {}
    extensions: list[_Extension] = []
    exec: Json | None = None
    auth_provider: _AuthProvider | None = None


def get_kubeconfig_paths() -> list[Path]:
    paths = [Path(path) for path in os.environ.get("KUBECONFIG", "").split(os.pathsep) if path]
    return paths or [Path.home() / ".kube" / "config"]


def find_context(name: str | None = None) -> Context | None:
    """Return the context `name`, else the current one, else None. The first file that defines an entry wins."""
    clusters: dict[str, Json] = {}
    users: dict[str, tuple[Json, Path]] = {}
    contexts: dict[str, Json] = {}
    for path in filter(Path.exists, get_kubeconfig_paths()):
        file = _read_kubeconfig(path)
        name = name or file.current_context
        for entry in file.clusters or ():
            clusters.setdefault(entry.name, _normalize_section(entry.cluster or {}, path))
        for entry in file.users or ():
            users.setdefault(entry.name, (_normalize_section(entry.user or {}, path), path.absolute()))
        for entry in file.contexts or ():
            contexts.setdefault(entry.name, entry.context or {})
    if not name:
        return None
    if name not in contexts:
        raise InputError(f"the kubeconfig has no context {name!r}; it has {', '.join(sorted(contexts)) or 'none'}")
    cluster = clusters.get(str(contexts[name].get("cluster")), {})
    if not cluster.get("server"):
        raise InputError(f"the kubeconfig has no server for the context {name!r}")
    user_name = str(contexts[name].get("user"))
    user, user_file = users.get(user_name, ({}, Path()))
    try:
        msgspec.convert(cluster | user, _TypedFields)
    except msgspec.ValidationError as error:
        raise InputError(f"the kubeconfig's context {name!r} is not valid: {error}") from None
    return Context(name, cluster, user, str(contexts[name].get("namespace") or ""), user_name, user_file)


def find_service_account_context() -> Context | None:
    """Return the in-cluster configuration, or None outside a pod."""
    host, port = os.environ.get("KUBERNETES_SERVICE_HOST"), os.environ.get("KUBERNETES_SERVICE_PORT")
    if not (host and port):
        return None
    cluster = {
        "server": f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}",
        "certificate-authority": str(SERVICE_ACCOUNT_DIRECTORY / "ca.crt"),
    }
    return Context("in-cluster", cluster, {"tokenFile": str(SERVICE_ACCOUNT_DIRECTORY / "token")})


def read_provider_config(path: Path, user_name: str) -> Json:
    """Return the current `auth-provider.config` of the user `user_name` in the file `path`."""
    user = next((entry.user for entry in _read_kubeconfig(path).users or () if entry.name == user_name), None) or {}
    try:
        return msgspec.convert(user.get("auth-provider"), _AuthProvider).config or {}
    except msgspec.ValidationError:
        raise InputError(f"{path} no longer has a valid auth-provider for the user {user_name!r}") from None


def parse_document(content: bytes) -> object:
    """Parse JSON or YAML that holds secrets. A DecodeError gives only a position; PyYAML's would quote `content`."""
    with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return msgspec.json.decode(content)
    try:
        return yaml.load(content, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        position = f" at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        raise msgspec.DecodeError(f"invalid YAML{position}") from None


def get_default_namespace(context: Context | None) -> str:
    """Return kubectl's namespace without -n: that of `context`, else of the enclosing pod, else `default`."""
    if context and context.namespace:
        return context.namespace
    if os.environ.get("KUBERNETES_SERVICE_HOST") and os.path.isfile(SERVICE_ACCOUNT_DIRECTORY / "token"):
        with suppress(OSError, ValueError):
            namespace = os.environ.get("POD_NAMESPACE") or (SERVICE_ACCOUNT_DIRECTORY / "namespace").read_text()
            return namespace.strip() or "default"
    return "default"


def _read_kubeconfig(path: Path) -> _Kubeconfig:
    try:
        return msgspec.convert(parse_document(path.read_bytes()), _Kubeconfig | None) or _Kubeconfig()
    except OSError as error:
        raise InputError(f"cannot read the kubeconfig {path}: {error.strerror}") from None
    except msgspec.DecodeError as error:
        raise InputError(f"{path} is not a kubeconfig: {error}") from None


def _normalize_section(section: Json, kubeconfig_path: Path) -> Json:
    """Return `section` without empty fields, and with paths resolved against the directory of `kubeconfig_path`."""
    directory = kubeconfig_path.absolute().parent
    section = {key: value for key, value in section.items() if value}
    for key in section.keys() & _PATH_FIELDS:
        section[key] = str(directory / str(section[key]))
    plugin = section.get("exec")
    if isinstance(plugin, dict) and os.path.dirname(command := str(plugin.get("command"))):
        section["exec"] = plugin | {"command": str(directory / command)}
    return section
