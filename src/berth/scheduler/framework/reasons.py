"""Why a node rejects a pod, as typed values. No logic may parse `FailureReason.text`."""

from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct

from berth.api.formatting import format_truncated_list
from berth.api.meta.selectors import Requirement
from berth.api.types.affinity import AffinityTerm, SpreadConstraint
from berth.api.types.containers import ContainerPort
from berth.api.types.devices import ResourceClaim
from berth.api.types.nodes import Taint
from berth.api.types.pods import Pod
from berth.api.types.storage import PersistentVolumeClaim, Volume

_MAX_PODS_NAMED = 3


class FailureCause(StrEnum):
    """The values appear in JSON output. The comments give the type of `FailureReason.subject`."""

    CORDON = "cordon"
    TAINT = "taint"  # Taint
    NODE_SELECTOR = "node selector"  # RequiredLabel
    NODE_AFFINITY = "node affinity"  # UnmetNodeTerm
    SCHEDULER_AFFINITY = "scheduler affinity"
    HOST_PORT = "host port"  # ContainerPort
    INSUFFICIENT_RESOURCE = "resource"  # InsufficientResource
    MAX_SKEW = "spread"  # SpreadConstraint
    MISSING_SPREAD_LABEL = "spread label"  # SpreadConstraint
    POD_AFFINITY = "pod affinity"  # Term
    POD_ANTI_AFFINITY = "pod anti-affinity"  # Term
    EXISTING_ANTI_AFFINITY = "repelled"  # AntiAffinityConflict
    MISSING_CLAIM = "missing claim"  # the key of the claim
    UNBOUND_CLAIM = "unbound claim"  # this and the next seven: PersistentVolumeClaim
    UNUSABLE_CLAIM = "unusable claim"
    CLAIM_IN_USE = "claim in use"
    MISSING_VOLUME = "missing volume"
    VOLUME_AFFINITY = "volume affinity"
    VOLUME_ZONE = "volume zone"
    NO_VOLUME = "no volume"
    NO_CAPACITY = "no capacity"
    DISK_CONFLICT = "disk"  # Volume
    ATTACH_LIMIT = "attach limit"  # the name of the CSI driver
    MISSING_CSI_DRIVER = "missing driver"  # its name
    NODE_FEATURE = "node feature"  # its name
    MISSING_RESOURCE_CLAIM = "missing resource claim"  # the name of the entry in `spec.resourceClaims`
    RESOURCE_CLAIM_UNAVAILABLE = "resource claim unavailable"  # the key of the claim
    DEVICE_POOL = "device pool"  # "driver/pool"
    MISSING_DEVICE_CLASS = "missing device class"  # this and the next six: InsufficientDevices
    NO_DEVICES = "no devices"
    DEVICE_SELECTOR = "device selector"
    DEVICE_CAPACITY = "device capacity"
    DEVICE_TAINT = "device taint"
    DEVICES_IN_USE = "devices in use"
    DEVICE_CONSTRAINT = "device constraint"
    OTHER = "other"  # for a plugin that has no fix generator


class RequiredLabel(NamedTuple):
    key: str
    value: str


class UnmetNodeTerm(NamedTuple):
    term_index: int
    requirement: Requirement | None  # None if the term as a whole matches no node


class InsufficientResource(NamedTuple):
    resource: str
    requested: int
    free: int  # negative on an overcommitted node
    allocatable: int


class AntiAffinityConflict(NamedTuple):
    term: AffinityTerm
    pods: tuple[Pod, ...]  # those that have the term


class InsufficientDevices(NamedTuple):
    claim: ResourceClaim
    request_name: str  # "request" or "request/alternative"; empty if the requests fail only together
    needed_count: int
    available_count: int
    selector_index: int | None = None  # among the request's own selectors
    taint: Taint | None = None
    holders: tuple[ResourceClaim, ...] = ()


type FailureSubject = (
    Taint
    | InsufficientDevices
    | RequiredLabel
    | UnmetNodeTerm
    | ContainerPort
    | InsufficientResource
    | SpreadConstraint
    | AffinityTerm
    | AntiAffinityConflict
    | PersistentVolumeClaim
    | Volume
    | str
    | None
)


class FailureReason(Struct, frozen=True):
    """One reason why one node rejects a pod."""

    plugin: str
    text: str  # for people, with names and figures
    cause: FailureCause = FailureCause.OTHER
    subject: FailureSubject = None


def format_pod_list(pods: Iterable[Pod]) -> str:
    """Return `pod a/x`, or `pods a/x, a/y, a/z and 4 more`."""
    keys = sorted(pod.key for pod in pods)
    return f"pod{'s' * (len(keys) != 1)} {format_truncated_list(keys, _MAX_PODS_NAMED)}"
