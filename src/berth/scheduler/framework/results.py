"""What plugins return at each extension point, and what the scheduler returns for a pod."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, NamedTuple, Protocol

from msgspec import Struct

from berth.api.meta.objects import Json, Object
from berth.api.types.pods import Pod
from berth.scheduler.cache.arrays import Mask
from berth.scheduler.framework.queueing_hints import QueueingHint
from berth.scheduler.framework.reasons import FailureReason

# The PostFilter messages of DynamicResources.
NO_CLAIMS_TO_DEALLOCATE = "no new claims to deallocate"
STILL_NOT_SCHEDULABLE = "still not schedulable"
CLAIM_DEALLOCATED = "deallocation of ResourceClaim completed"


class PreFilterFailure(Struct, frozen=True):
    """A reason that holds for every node, found before any node is examined."""

    message: str  # kube-scheduler's
    reason: FailureReason
    is_gate: bool = False  # kube-scheduler checks this at PreEnqueue, so the pod gets no condition and no Event


class FilterResult(Struct, eq=False):
    """The nodes that fail one check."""

    plugin: str
    rejected: Mask
    message: str  # kube-scheduler's
    explain_row: Callable[[int], Iterable[FailureReason]]  # called only on demand, for a rejected row
    resolvable: bool | Mask = False  # the rejected nodes that are candidates for preemption
    mask_key: Hashable = None  # if given, results that share it have the same `rejected`
    from_pre_filter: bool = False  # these nodes are never examined, so this is reported ahead of every filter
    # If given, the attempt ends with this error, for a rejected row that passes the earlier filters.
    format_error: Callable[[int], str] | None = None


class PluginError(Exception):
    """A plugin cannot evaluate the pod, which ends the attempt with the reason SchedulerError."""


class PreBindError(Exception):
    """The objects of a reservation will not become ready."""


class Patch(NamedTuple):
    """A JSON merge patch. It must fail if the object has changed since the attempt, or since the patch before."""

    body: Json
    subresource: str = ""
    timestamp_path: tuple[str, ...] = ()  # of a field in `body` that the sender sets to the current time


class ObjectWrite(Struct, frozen=True):
    """A plugin's change to one object. The simulator stores `updated`; `berth run` assumes it and sends patches."""

    updated: Object
    patches: tuple[Patch, ...] = ()  # a conflict fails the write
    # Replaces `patches`, and is called again after a conflict. It takes the latest version, and may raise PreBindError.
    generate_patches: Callable[[Any], Iterable[Patch]] | None = None
    is_new: bool = False  # `updated` must first be created, without its status


class ObjectGetter(Protocol):
    def __call__[Kind: Object](self, model: type[Kind], key: str, /) -> Kind | None: ...


class Reservation(Struct, frozen=True):
    """One plugin's object writes, and the readiness condition that must be true before the pod is bound."""

    plugin: str
    writes: tuple[ObjectWrite, ...]
    awaited: tuple[Object, ...]  # the objects that `is_ready` reads
    is_ready: Callable[[ObjectGetter], bool]  # may raise PreBindError
    error_prefix: str = ""  # upstream's, for any failure of this plugin's PreBind
    generate_rollback: Callable[[], Iterable[ObjectWrite]] = tuple  # the writes to send if the pod stays unbound


class Preemption(Struct, frozen=True):
    node: str
    victims: tuple[Pod, ...]  # highest priority first
    displaced: tuple[Pod, ...] = ()  # lower-priority pods whose nomination to `node` is cleared
    budget_violation_count: int = 0  # victims whose eviction violates a PodDisruptionBudget


class PostFilterResult(Struct, frozen=True):
    message: str = ""  # appended to kube-scheduler's message
    preemption: Preemption | None = None
    clears_nomination: bool = False
    depends_on_all_filters: bool = False  # use the queueing hints of all filters, not only of the failed ones
    writes: tuple[ObjectWrite, ...] = ()


class ScheduleResult(Struct, frozen=True):
    node: str | None = None
    reservations: tuple[Reservation, ...] = ()
    message: str | None = None  # kube-scheduler's, if there is no node
    preemption: Preemption | None = None
    clears_nomination: bool = False
    is_error: bool = False  # the condition's reason is SchedulerError, not Unschedulable
    is_gated: bool = False  # see `PreFilterFailure.is_gate`
    writes: tuple[ObjectWrite, ...] = ()  # of PostFilter
    hints: tuple[QueueingHint, ...] = ()  # the events after which another attempt could succeed


class ScheduleExplanation(Struct, frozen=True):
    """The details behind a result. Nodes are in the order that breaks ties."""

    feasible: list[str] = []
    best: list[str] = []
    scores: dict[str, dict[str, int]] = {}  # by node, then plugin; weighted
    message: str | None = None
    preemption: Preemption | None = None
    reasons: dict[str, list[FailureReason]] = {}  # by node


def format_fit_error(node_count: int, reasons: Mapping[str, int] | str) -> str:
    """Return kube-scheduler's message. `reasons` is one text, or the number of nodes for each text."""
    if not isinstance(reasons, str):
        reasons = ", ".join(sorted(f"{count} {message}" for message, count in reasons.items() if count))
    return f"0/{node_count} nodes are available: {reasons}."


def remove_post_filter_message(message: str) -> str:
    """Return kube-scheduler's `message` for display, without the part that the PostFilter plugins append.

    A PodScheduled condition, which may come from a real cluster, stores both parts as one string.
    """
    for prefix in ("preemption: ", NO_CLAIMS_TO_DEALLOCATE, STILL_NOT_SCHEDULABLE, CLAIM_DEALLOCATED):
        message = message.partition(f" {prefix}")[0]
    return message


def format_pre_filter_rejection(*plugin_names: str) -> str:
    """Return kube-scheduler's message for the nodes that a PreFilter plugin excluded."""
    return f"node(s) didn't satisfy plugin(s) [{' '.join(sorted(set(plugin_names)))}]"
