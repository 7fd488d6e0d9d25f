"""Deterministic uids, generated names and template hashes, in upstream's formats."""

from zlib import crc32

from berth.simulator.cluster import Cluster
from berth.simulator.state_tables import StateTable

UID_COUNTER = StateTable[str, int]("uid_counter")  # one entry, with the key ""
NAME_COUNTERS = StateTable[str, int]("generated_name_counters")  # by "scope/prefix"
UID_MARKER = "-be27-4000-8000-"
FIRST_SERIAL = 10**11  # so that every serial number has twelve digits
_ALPHABET = "bcdfghjklmnpqrstvwxz2456789"  # upstream's alphabet, which has no vowels
_MAX_PREFIX_LENGTH = 58
_STRIDE = 8_868_103  # coprime with 27, so a prefix uses every suffix before it repeats one


def generate_uid(cluster: Cluster) -> str:
    return generate_uids(cluster, 1)[0]


def generate_uids(cluster: Cluster, uid_count: int) -> list[str]:
    prefix, last_serial = (
        f"{int(cluster.now) % 2**32:08x}{UID_MARKER}",
        FIRST_SERIAL + cluster.state.increment_counter(UID_COUNTER, amount=uid_count),
    )
    return [f"{prefix}{serial}" for serial in range(last_serial - uid_count + 1, last_serial + 1)]


def generate_name(cluster: Cluster, prefix: str, scope: str) -> str:
    """Return `prefix` with the next suffix of its sequence in `scope`.

    Each prefix has its own sequence, so one workload's names do not depend on another's size. A dump of a lab contains
    names from the same sequence; they are skipped even after their pods are deleted.
    """
    prefix = prefix[:_MAX_PREFIX_LENGTH]
    seed = f"{scope}/{prefix}"
    while True:
        suffix = _encode_suffix(
            crc32(seed.encode()) + cluster.state.increment_counter(NAME_COUNTERS, seed) * _STRIDE, 5
        )
        if seed + suffix not in cluster.input_pod_keys:  # a pod's scope is its namespace, so this is its key
            return prefix + suffix


def derive_name(prefix: str, seed: str) -> str:
    """Return `prefix` with a suffix that depends only on `seed`, for a prefix that is used too rarely for a counter."""
    return prefix + _encode_suffix(crc32(seed.encode()), 5)


def compute_template_hash(text: bytes, collision_count: int = 0) -> str:
    return "".join(_ALPHABET[ord(digit) % len(_ALPHABET)] for digit in str(crc32(text, collision_count)))


def _encode_suffix(number: int, length: int) -> str:
    encoded = ""
    for _ in range(length):
        number, index = divmod(number, len(_ALPHABET))
        encoded += _ALPHABET[index]
    return encoded
