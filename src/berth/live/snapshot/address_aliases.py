"""Replace addresses, storage identities, and the hashes of hidden values in labels and names.

Kubernetes hashes a whole pod template, environment included, into `pod-template-hash` and `controller-revision-hash`,
and builds names on the result. Anyone with the rest of the template could test password guesses against the hash.
"""

from ipaddress import ip_address

from berth.api.aliases import (
    HASH_IN_JSON,
    HASH_IN_TEXT,
    TEMPLATE_HASH_LABELS,
    compute_hash_alias,
    compute_identity_alias,
    derive_alias_letters,
    find_comparable_hashes,
    find_label_hashes,
    get_ip_version,
)
from berth.api.allow_list import Alias
from berth.api.meta.objects import Json, Labels

_MAX_GENERATE_NAME_LENGTH = 58
_FIRST_SERIAL_ADDRESS = {4: ip_address("248.0.0.1"), 6: ip_address("2001:db8::1")}


class AddressAliases:
    """Aliases for the fields that the allow-list marks with an `Alias` member."""

    def __init__(self) -> None:
        self._serial_aliases: dict[str, str] = {}

    def get_alias(self, method: Alias, value: str) -> str:
        if method is Alias.DIGEST or not value:
            return compute_identity_alias(value)
        if value not in self._serial_aliases:
            serial, version = len(self._serial_aliases), get_ip_version(value)
            alias = str(_FIRST_SERIAL_ADDRESS[version] + serial) if version else f"host-{serial}.invalid"
            self._serial_aliases[value] = alias
        return self._serial_aliases[value]


class HashAliases:
    """An alias is derived from a UID, so it reveals nothing about the hash and is stable across snapshots.

    The exception is a hash that a manifest may select, whose alias must be computable from the manifest.
    """

    def __init__(self) -> None:
        self._seeds: dict[str, tuple[bool, str]] = {}  # by hash: the minimum UID of its objects, pods last
        self._unredacted_hashes: set[str] = set()  # hashes of templates with no redacted field
        self._comparable_hashes: set[str] = set()
        self._truncated_names: list[tuple[str, str]] = []
        self._replacements: dict[bytes, bytes] = {}

    def collect_hashes(self, document: Json, template_labels: Labels, is_unredacted: bool) -> None:
        """Record the hashes in `document`. `is_unredacted` means that it has a template, and no redacted field."""
        metadata = document["metadata"]
        labels = metadata.get("labels") or {}
        hashes = [labels[key].rpartition("-")[2] for key in TEMPLATE_HASH_LABELS if key in labels]
        if is_unredacted:
            self._unredacted_hashes.update(hashes)
        status = document.get("status") or {}
        hashes += [status[key].rpartition("-")[2] for key in ("currentRevision", "updateRevision") if key in status]
        seed = (document["kind"] == "Pod", metadata.get("uid", ""))
        for value in (*hashes, *find_label_hashes(labels), *find_label_hashes(template_labels)):
            self._seeds[value] = min(seed, self._seeds.get(value, seed))
        is_replica = document["kind"] == "Pod" and "ownerReferences" in metadata  # its spec repeats a template
        scanned_document = {"kind": "Pod", "labels": labels} if is_replica else document
        self._comparable_hashes.update(find_comparable_hashes(scanned_document))
        if hashes and len(prefix := metadata.get("generateName", "")) > _MAX_GENERATE_NAME_LENGTH:
            self._truncated_names.append((prefix, metadata["name"]))

    def assign_aliases(self) -> int:
        """Assign the aliases, after `collect_hashes` has processed every object, and return their number."""
        used_aliases: set[str] = set()
        for value in self._comparable_hashes:
            used_aliases.add(alias := compute_hash_alias(value))
            self._replacements[value.encode()] = alias.encode()
        for value, (_, seed) in self._seeds.items():
            if (
                value not in self._unredacted_hashes
                and value not in self._comparable_hashes
                and HASH_IN_TEXT.fullmatch(value)
            ):
                while (alias := derive_alias_letters(seed, len(value))) in used_aliases:
                    seed += "+"
                used_aliases.add(alias)
                self._replacements[value.encode()] = alias.encode()
        for prefix, name in self._truncated_names:  # generateName was truncated inside the hash
            aliased_prefix = self.replace_hashes(f'"{prefix}"'.encode())[1 : 1 + _MAX_GENERATE_NAME_LENGTH]
            suffix = (aliased_prefix + name[_MAX_GENERATE_NAME_LENGTH:].encode()).rpartition(b"-")[2]
            self._replacements[name.rpartition("-")[2].encode()] = suffix
        return len(used_aliases)

    def replace_hashes(self, text: bytes) -> bytes:
        """Return the JSON `text` with every hash replaced: in names, selectors, owner references and statuses."""
        if not self._replacements:
            return text
        return HASH_IN_JSON.sub(lambda match: self._replacements.get(match[0], match[0]), text)
