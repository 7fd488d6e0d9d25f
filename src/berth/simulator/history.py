"""The records of a cluster's history. Results, timelines and the lab's Events are derived from them."""

from msgspec import Struct

from berth.api.meta.objects import Object
from berth.api.types.devices import ResourceClaim
from berth.api.types.pods import Pod


class HistoryRecord(Struct, frozen=True, gc=False):
    time: float  # the cluster's clock


class PodBound(HistoryRecord, frozen=True):
    """The scheduler or a client bound `pod` to `pod.node`."""

    pod: Pod


class ClaimsReserved(HistoryRecord, frozen=True):
    """The scheduler reserved the allocated `claims` for the pod `pod_uid`."""

    pod_uid: str
    claims: tuple[ResourceClaim, ...]


class PreboundPodCreated(HistoryRecord, frozen=True):
    """`pod` was created with a `nodeName`, which bypasses the scheduler."""

    pod: Pod


class PodEvicted(HistoryRecord, frozen=True):
    """A component other than its owner began to terminate `pod`, or killed one of its containers."""

    pod: Pod
    reason: str  # upstream's name, such as PreemptionByScheduler
    detail: str  # berth's explanation


class Event(HistoryRecord, frozen=True):
    """A Kubernetes Event."""

    involved_object: Object
    reason: str
    message: str
    source: str
    is_warning: bool = False


class PodRejected(Event, frozen=True):
    """Kubelet admission rejected the pod in `involved_object`."""


class Assumption(HistoryRecord, frozen=True):
    """An assumption about something that the input does not specify."""

    text: str
