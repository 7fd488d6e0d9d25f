"""The result values that the analyses share. Their fields are the keys of `-o json`."""

from collections.abc import Iterable
from enum import StrEnum
from functools import cached_property

from msgspec import Struct

from berth.api.types.devices import ResourceClaim
from berth.simulator.apiserver.denials import Denial

CONTEXT_VARIABLE = "BERTH_CONTEXT"
UNKNOWN_CONTEXT = f'"${{{CONTEXT_VARIABLE}:?}}"'  # in a fix's command: the shell fails unless the variable is set


class Reference(Struct, gc=False):
    namespace: str
    name: str

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


class Workload(Struct, frozen=True, gc=False):
    """A pod's top-level owner, such as a Deployment, or the pod itself if it has no owner."""

    namespace: str
    name: str
    kind: str

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}"


class AllocatedDevice(Struct, frozen=True, gc=False):
    claim: str  # its name, in the pod's namespace
    request: str  # REQUEST/ALTERNATIVE under `firstAvailable`
    driver: str
    pool: str
    device: str


class Placement(Reference):
    node: str
    devices: tuple[AllocatedDevice, ...] = ()


def list_allocated_devices(claims: Iterable[ResourceClaim]) -> tuple[AllocatedDevice, ...]:
    return tuple(
        AllocatedDevice(claim.metadata.name, result.request, result.driver, result.pool, result.device)
        for claim in claims
        for result in claim.results
    )


class PendingPod(Reference):
    message: str  # kube-scheduler's own text


class Eviction(Reference):
    node: str
    reason: str  # upstream's name, such as PreemptionByScheduler
    at: float  # when the deletion starts, in virtual seconds since the start of the stage
    detail: str
    workload: Workload
    uid: str  # a StatefulSet's replacement pod has the same name, but another uid


class Fix(Struct):
    """A minimal change that resolved a finding in simulation."""

    summary: str
    command: str  # for a POSIX shell; empty if there is no kubectl equivalent, as for adding a real node
    gives_up: str = ""  # the trade-off
    effects: list[str] = []  # the side effects observed in simulation
    patch: str = ""  # the same change to the manifest files, as a unified diff
    cures: str = ""  # the pod or workload that it fixes; in a drill, the failure that it prevents


class FindingCause(StrEnum):
    NONE = ""
    UNSCHEDULABLE = "unschedulable"
    REFUSED = "refused"  # by the API server or a kubelet
    MULTI_ATTACH = "multi-attach"
    UNREADY = "unready"
    TERMINATING = "terminating"
    GATED = "gated"
    NOT_EVALUATED = "unjudged"
    REPLACEMENT_LOOP = "relapsing"
    PAUSED = "paused"
    MISSING_NODE = "nodeless"
    FAILED = "failed"
    UNKNOWN = "unknown"
    SKEW = "skew"
    SERVICE_PORT = "port"
    SERVICE_SELECTOR = "selector"


class FindingDetails(Struct, frozen=True):
    """The typed parts of a stuck workload's `Finding.reason`."""

    explanation: str = ""  # the reason without the replica counts
    brief_reason: str = ""  # the reason without kube-scheduler's message
    unavailable_count: int = 0
    is_only_pending: bool = False  # whether the workload's Pending pods are its only problem
    denial: Denial | None = None


class Finding(Reference, gc=True, dict=True):
    """An object that is stuck, or that berth does not model."""

    kind: str
    reason: str
    cause: FindingCause = FindingCause.NONE
    fixes: list[Fix] = []

    @cached_property
    def details(self) -> FindingDetails:
        """Assigned by `workload_diagnosis`. It is not a field, so it is not serialized."""
        return FindingDetails(self.reason, self.reason)

    @property
    def subject(self) -> Workload:
        return Workload(self.namespace, self.name, self.kind)


class LintWarning(Reference):
    """A configuration that the API server accepts, but that is almost certainly unintended."""

    kind: str
    rule: str  # topology-key, selector, port, toleration, unit, budget, one-node, shared-claim or deadline
    text: str
    origin: str  # file:line


class FailureGroup(Struct):
    """The nodes that reject a pod for the same cause."""

    rule: str  # the name of kube-scheduler's plugin
    text: str  # the description for the first of `nodes`
    nodes: list[str]
    uniform: bool  # whether `text` is the same for all of `nodes`


class PendingGroup(Struct):
    """Equivalent pods that are Pending with the same message."""

    workload: Workload
    pods: list[str]  # names, in the workload's namespace
    message: str
    obstacles: list[FailureGroup] = []  # of the first pod; on a large cluster, only the largest groups have them
    fixes: list[Fix] = []


class StageFindings(Struct, kw_only=True):
    """The findings of one stage: the initial reconciliation, the apply, or a drill's steps."""

    pending: list[PendingPod] = []
    waiting: list[PendingGroup] = []  # the pods of `pending` in groups, the largest first
    evictions: list[Eviction] = []
    stuck: list[Finding] = []
    skipped: list[Finding] = []  # objects that berth does not model, and pods that it cannot evaluate
    unserved: list[Finding] = []  # Services that the apply permanently leaves without endpoints

    @property
    def not_judged(self) -> list[Finding]:
        """The pods that were not evaluated."""
        return [finding for finding in self.skipped if finding.kind == "Pod"]

    @property
    def ok(self) -> bool:
        """False gives exit status 1. An eviction counts only through its consequences, such as a Pending pod."""
        return not (self.pending or self.stuck or self.unserved or self.not_judged)


class StageResult(StageFindings, kw_only=True):
    placements: list[Placement] = []  # in scheduling order
    skewed: list[Finding] = []  # workloads that exceed their maxSkew after a rollout or a scale-down
