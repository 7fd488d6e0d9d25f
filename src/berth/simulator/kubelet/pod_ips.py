"""Pod IP allocation."""

import re
from collections.abc import Container, Iterator
from itertools import count

from berth.api.types.nodes import Node
from berth.api.types.pods import Pod

_HOST_OCTETS = [str(host) for host in range(2, 255)]


def generate_pod_ips(first_index: int, reserved_ips: Container[str]) -> Iterator[tuple[int, str]]:
    """Yield (index, IP) from `first_index` on, skipping `reserved_ips`. Index 0 is 10.244.0.2.

    10.128 follows 10.255, so the range never overlaps that of Services.
    """
    first_block, offset = divmod(first_index, len(_HOST_OCTETS))
    for block in count(first_block):
        prefix = f"10.{128 + (116 + block // 256) % 128}.{block % 256}."
        for index, host in enumerate(_HOST_OCTETS[offset:], block * len(_HOST_OCTETS) + offset):
            if (address := prefix + host) not in reserved_ips:
                yield index, address
        offset = 0


def derive_ipv6_address(address: str) -> str:
    """Return the IPv6 address paired with `address` in a dual-stack cluster, or "" if it is outside 10.0.0.0/8."""
    if not (match := re.fullmatch(r"10\.([0-9]{1,3})\.([0-9]{1,3})\.([0-9]{1,3})", address)):
        return ""
    second, third, fourth = match.groups()
    return f"fd00:10:{second}:{int(third) + 1:x}::{int(fourth):x}"


def get_ip_family(address: str) -> str:
    return "IPv6" if ":" in address else "IPv4"


def get_pod_ip(pod: Pod, family: str) -> str:
    """Return the IP of `pod` in `family`, or "" if it has none."""
    status = pod.status
    if get_ip_family(status.pod_ip) == family:
        return status.pod_ip
    return next((pod_ip.ip for pod_ip in status.pod_ips if get_ip_family(pod_ip.ip) == family), "")


def get_internal_ip(node: Node) -> str:
    for address in node.status.addresses:
        if address.type == "InternalIP":
            return address.address
    return ""
