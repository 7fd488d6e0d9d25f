"""Aliases that the writer and the reader of a snapshot both compute, for values that may also occur in a manifest."""

import hashlib
import re
from collections.abc import Iterator
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import Any

from berth.api.meta.objects import Json, Labels
from berth.api.well_known import CONTROLLER_HASH_LABEL, POD_TEMPLATE_HASH_LABEL, REVISION_HASH_LABEL

TEMPLATE_HASH_LABELS = (POD_TEMPLATE_HASH_LABEL, REVISION_HASH_LABEL, CONTROLLER_HASH_LABEL)
_HASH_KEY = re.compile(r"hash(?!i)|checksum|digest", re.IGNORECASE)
_LONG_HEX = re.compile(r"[0-9a-fA-F]{32,}")
# A token with a digit, or without vowels as in generated names. Dictionary words do not match.
_HASH = "(?=[a-zA-Z]*+[0-9]|[b-df-hj-np-tv-z]++(?![a-zA-Z]))[0-9a-zA-Z]{5,}+"
HASH_IN_TEXT = re.compile(_HASH)
HASH_IN_JSON = re.compile(f'(?<=[-_."]){_HASH}(?=[-_."\\\\])'.encode())
ALIAS_LETTERS = "ghjklmnpqrstvwxz"  # none occurs in a real template hash

# Values with special semantics, such as the default Ceph pool, and names in the cluster's DNS zone.
_RESERVED_VALUE = re.compile(r"|None|rbd|\.|0\.0\.0\.0|127\.0\.0\.1|::1?|(([\w-]+\.){0,3}svc\.)?cluster\.local\.?")
_IPV4_ALIAS_NETWORK, _IPV4_ALIAS_COUNT = IPv4Address("240.0.0.0"), 2**27
_IPV6_ALIAS_NETWORK = IPv6Address("2001:db8:1::")
_LABEL_MAPS = ("labels", "matchLabels", "nodeSelector", "selector")
_KINDS_WITHOUT_CHECKSUMS = ("Node", "Namespace", "PersistentVolume", "PersistentVolumeClaim")


def get_ip_version(value: str) -> int | None:
    try:
        return ip_address(value).version
    except ValueError:
        return None


def compute_identity_alias(value: str) -> str:
    """Return the alias of `value`: a reserved address of the same family for an IP address, else a DNS name."""
    if _RESERVED_VALUE.fullmatch(value):
        return value
    digest = hashlib.shake_128(value.encode()).digest(10)
    match get_ip_version(value):
        case 4:
            return str(_IPV4_ALIAS_NETWORK + int.from_bytes(digest) % _IPV4_ALIAS_COUNT)
        case 6:
            return str(_IPV6_ALIAS_NETWORK + int.from_bytes(digest))
    return f"alias-{digest.hex()}.invalid"


def compute_hash_alias(value: str) -> str:
    """Return the alias of the hash `value`. Its prefix is not in ALIAS_LETTERS, unlike a UID-derived alias's."""
    return "y" + derive_alias_letters(value, len(value) - 1)


def derive_alias_letters(seed: str, length: int) -> str:
    """Return `length` characters of ALIAS_LETTERS that depend only on `seed`."""
    return "".join(ALIAS_LETTERS[byte % len(ALIAS_LETTERS)] for byte in hashlib.shake_128(seed.encode()).digest(length))


def find_label_hashes(labels: Labels) -> list[str]:
    """Return the hash-like tokens in the values of `labels`, except those of Kubernetes' template hash labels."""
    return [
        token
        for key, value in labels.items()
        if key not in TEMPLATE_HASH_LABELS and (_HASH_KEY.search(key) or _LONG_HEX.fullmatch(value))
        for token in HASH_IN_TEXT.findall(value)
    ]


def find_comparable_hashes(document: Json) -> Iterator[str]:
    """Yield the hashes in `document`'s labels and selectors, except workload checksums, which may hash secrets."""
    for path, key, value in _find_labels(document, ()):
        is_workload_label = (
            path[-1] == "labels"
            and "volumeClaimTemplates" not in path
            and document["kind"] not in _KINDS_WITHOUT_CHECKSUMS
        )
        if not (is_workload_label and _HASH_KEY.search(key)):
            yield from find_label_hashes({key: value})


def find_hashes(document: Json) -> Iterator[str]:
    """Yield the hashes in all labels and selectors of `document`."""
    for _, key, value in _find_labels(document, ()):
        yield from find_label_hashes({key: value})


def _find_labels(node: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], str, str]]:
    """Yield the path, key and value of each label and each selector requirement value below `node`."""
    if isinstance(node, list):
        for item in node:
            yield from _find_labels(item, path)
    elif isinstance(node, dict):
        if isinstance(node.get("key"), str) and isinstance(node.get("values"), list):
            yield from ((path, node["key"], value) for value in node["values"] if isinstance(value, str))
        for key, value in node.items():
            if isinstance(value, dict | list):
                if key not in ("containers", "initContainers", "status"):
                    yield from _find_labels(value, (*path, key))
            elif isinstance(value, str) and path and path[-1] in _LABEL_MAPS:
                yield path, key, value
