"""Select a proxy from HTTPS_PROXY, HTTP_PROXY and NO_PROXY by the rules of Go's `httpproxy`, which kubectl uses."""

import ipaddress
import os
import re
from contextlib import suppress
from urllib.parse import SplitResult

DEFAULT_PORTS = {"http": 80, "https": 443}

_HOST_AND_PORT = re.compile(r"\[(.*)\]:([^:]*)|([^:]*):([^:]*)")


def get_port(address: SplitResult) -> int:
    return address.port or DEFAULT_PORTS[address.scheme]


def find_proxy(target: SplitResult, configured_url: str | None = None) -> str | None:
    """Return the proxy URL for `target`: `configured_url`, else the environment's, else None to connect directly."""
    url = configured_url
    if not url and not _bypasses_proxy(target.hostname or "", get_port(target)):
        url = _get_variable(f"{target.scheme}_proxy")
    if not url:
        return None
    return url if "://" in url else f"http://{url}"


def _get_variable(name: str) -> str:
    return os.environ.get(name.upper()) or os.environ.get(name, "")


def _bypasses_proxy(host: str, port: int) -> bool:
    address = _parse_address(host)
    if host == "localhost" or (address and address.is_loopback):
        return True
    return any(_matches_entry(entry.strip(), host, port) for entry in _get_variable("no_proxy").lower().split(","))


def _matches_entry(entry: str, host: str, port: int) -> bool:
    if entry == "*":
        return True
    address = _parse_address(host)
    if "/" in entry:
        try:
            return address is not None and address in ipaddress.ip_network(entry, strict=False)
        except ValueError:
            return False
    if match := _HOST_AND_PORT.fullmatch(entry):
        entry, entry_port = match[1] or match[3] or "", match[2] or match[4]
        if entry_port and entry_port != str(port):
            return False
    if address:
        return address == _parse_address(entry)
    subdomains_only = entry.startswith((".", "*."))
    domain, host = _encode_domain(entry.partition(".")[2] if subdomains_only else entry), _encode_domain(host)
    return bool(entry) and (host.endswith(f".{domain}") or (host == domain and not subdomains_only))


def _parse_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def _encode_domain(domain: str) -> str:
    with suppress(UnicodeError):
        return domain.encode("idna").decode()
    return domain
