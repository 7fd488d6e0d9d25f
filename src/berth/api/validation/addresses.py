"""Validation of the IP address and CIDR fields of every kind."""

import re
from collections.abc import Iterator
lazy from ipaddress import IPv4Interface, IPv6Interface, ip_interface

from berth.api.releases import Feature, KubernetesRelease
from berth.api.suggestions import format_suggestion
from berth.api.validation.field_errors import Field
from berth.api.validation.pods import find_pod_spec

_INVALID_IP = "must be a valid IP address, (e.g. 10.9.8.7 or 2001:db8::ffff)"
_INVALID_CIDR = "must be a valid CIDR value, (e.g. 10.9.8.0/24 or 2001:db8::/64)"
_LEADING_ZEROS = r"(?<![^.:/])0+(?=[0-9]+\.)|(?<=[./])0+(?=[0-9]+(/|$))"  # in an IPv4 octet or a prefix length


def check_addresses(root: Field, release: KubernetesRelease) -> None:
    """Validate the addresses in the document `root`. Older releases accept ambiguous forms, such as leading zeros."""
    is_strict = Feature.STRICT_IP_VALIDATION in release
    for field in _iterate_ip_fields(root):
        for message in _validate_ip(field.value or "", is_strict=is_strict):
            is_cluster_ip = field.path[-1] == "clusterIP"
            field.report_invalid(message, format_suggestion(field.value, ["None"]) if is_cluster_ip else "")
    for field in _iterate_cidr_fields(root):
        field.report_format_errors(_validate_cidr(field.value or "", is_strict=is_strict))


def _iterate_ip_fields(root: Field) -> Iterator[Field]:
    kind, spec = root["kind"].value, root["spec"]
    if (pod_spec := find_pod_spec(root)) is not None:
        yield from pod_spec["dnsConfig"]["nameservers"]
        yield from (alias["ip"] for alias in pod_spec["hostAliases"])
    elif kind == "Service":
        if spec["clusterIP"].value not in (None, "", "None") and spec["type"].value != "ExternalName":
            yield spec["clusterIP"]
        yield from spec["externalIPs"]
    elif kind == "Endpoints":
        for subset in root["subsets"]:
            yield from (address["ip"] for address in (*subset["addresses"], *subset["notReadyAddresses"]))
    elif kind == "EndpointSlice" and root["addressType"].value in ("IPv4", "IPv6"):
        for endpoint in root["endpoints"]:
            yield from endpoint["addresses"]


def _iterate_cidr_fields(root: Field) -> Iterator[Field]:
    kind, spec = root["kind"].value, root["spec"]
    if kind == "Service":
        yield from (entry.with_value((entry.value or "").strip()) for entry in spec["loadBalancerSourceRanges"])
    elif kind == "Node":
        yield from spec["podCIDRs"]
    elif kind == "NetworkPolicy":
        for direction, peers in (("ingress", "from"), ("egress", "to")):
            for block in (peer["ipBlock"] for rule in spec[direction] for peer in rule[peers]):
                if block["cidr"].value:
                    yield block["cidr"]
                yield from block["except"]


def _parse_interface(text: str) -> IPv4Interface | IPv6Interface | None:
    """Parse an address with an optional prefix length, ignoring leading zeros. Return None if it is malformed."""
    if not re.fullmatch("[0-9a-fA-F.:]+(/[0-9]+)?", text):
        return None
    try:
        return ip_interface(re.sub(_LEADING_ZEROS, "", text))
    except ValueError:
        return None


def _validate_ip(text: str, *, is_strict: bool) -> list[str]:
    if "/" in text or (interface := _parse_interface(text)) is None:
        return [_INVALID_IP]
    if is_strict and re.search(_LEADING_ZEROS, text):
        return ["must not have leading 0s"]
    return ["must not be an IPv4-mapped IPv6 address"] if is_strict and _is_ipv4_mapped(interface) else []


def _validate_cidr(text: str, *, is_strict: bool) -> list[str]:
    if "/" not in text or (interface := _parse_interface(text)) is None:
        return [_INVALID_CIDR]
    violations = {
        "must not have leading 0s in IP or prefix length": re.search(_LEADING_ZEROS, text),
        "must not have an IPv4-mapped IPv6 address": _is_ipv4_mapped(interface),
        "must not have bits set beyond the prefix length": interface.ip != interface.network.network_address,
    }
    return [message for message, is_violated in violations.items() if is_strict and is_violated][:1]


def _is_ipv4_mapped(interface: IPv4Interface | IPv6Interface) -> bool:
    return isinstance(interface, IPv6Interface) and interface.ipv4_mapped is not None
