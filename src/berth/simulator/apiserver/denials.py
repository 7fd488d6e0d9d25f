"""The typed reason for which the API server denies a write."""

from enum import StrEnum

from msgspec import Struct, field


class DenialCause(StrEnum):
    MISSING_CLASS = "missing-class"  # `subject` is PriorityClass or RuntimeClass
    MISSING_NAMESPACE = "missing-namespace"  # `subject` is its name
    LIMIT_RANGE = "limit-range"  # `quantities` has each exceeded container maximum, by resource
    QUOTA_REQUIRES_RESOURCES = "quota-requires-resources"  # `subject` is the quota's key; see `missing_resources`
    QUOTA_EXCEEDED = "quota-exceeded"  # `subject` is the quota's key; `quantities` has the requests that exceed it
    OTHER = "other"


class Denial(Struct, frozen=True, gc=False, forbid_unknown_fields=True):
    """`detail` is upstream's message, without the prefix that names the object. Stored in the lab's state file."""

    detail: str = field(name="detail")
    cause: DenialCause = field(default=DenialCause.OTHER, name="cause")
    subject: str = field(default="", name="subject")
    quantities: tuple[tuple[str, str], ...] = field(default=(), name="quantities")  # (name, quantity)
    # ("requests" or "limits", resource)
    missing_resources: tuple[tuple[str, str], ...] = field(default=(), name="missing_resources")
    is_invalid: bool = field(default=False, name="is_invalid")  # 422 Invalid, not 403 Forbidden
