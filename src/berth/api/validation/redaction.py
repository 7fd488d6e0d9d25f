"""The values that a validation message must not show."""

import re
from collections.abc import Iterable
from typing import Any

_SENSITIVE_FIELDS = frozenset({
    "annotations", "args", "binaryData", "command", "data", "env", "envFrom", "httpGet", "mountOptions", "parameters",
    "stringData", "workingDir",
    # Volume sources
    "awsElasticBlockStore", "azureDisk", "azureFile", "cephfs", "cinder", "configMap", "csi", "fc", "flexVolume",
    "flocker", "gcePersistentDisk", "gitRepo", "glusterfs", "hostPath", "iscsi", "local", "nfs", "photonPersistentDisk",
    "portworxVolume", "projected", "quobyte", "rbd", "scaleIO", "secret", "storageos", "vsphereVolume",
})  # fmt: skip


def is_sensitive(path: Iterable[str | int], value: Any) -> bool:
    """Return whether `value`, at `path`, is inside a sensitive field, or contains one or a container list."""
    segments = list(path)
    if segments and segments[-1] in ("labels", "matchLabels", "nodeSelector"):  # a label key is not a field name
        return False
    if isinstance(value, dict) and ("containers" in value or any(is_sensitive((key,), value[key]) for key in value)):
        return True
    if isinstance(value, list) and any(is_sensitive((), item) for item in value):
        return True
    return bool(value) and segments[-2:] != ["httpGet", "port"] and not _SENSITIVE_FIELDS.isdisjoint(segments)


def redact_key(key: str) -> str:
    """Truncate `key` after a separator: YAML parses `{password:text}` and `{PASSWORD=text}` as one key."""
    return re.sub(r"([:=]).+", r"\1...", key, count=1, flags=re.DOTALL)
