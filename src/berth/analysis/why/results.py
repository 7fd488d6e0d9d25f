"""The values that `why` returns. Their fields are the keys of `-o json`."""

from msgspec import Struct

from berth.analysis.results import FailureGroup, Finding, Fix, Reference, Workload


class Preemption(Struct):
    node: str
    victims: list[str]  # namespace/name


class ClaimReference(Struct):
    """An entry of a pod's `spec.resourceClaims`, which names either a `claim` or a `template`."""

    name: str
    claim: str | None
    template: str | None


class EvictionRank(Reference, kw_only=True):
    place: int  # the rank, from 1
    qos_class: str
    priority: int
    use: int  # memory usage in bytes
    request: int


class OomRank(Reference, kw_only=True):
    place: int  # the rank, from 1
    container: str
    use: int  # memory usage in bytes
    oom_score_adj: int
    score: int  # the usage in thousandths of the node's memory, plus `oom_score_adj`


class MemoryRank(Struct, kw_only=True):
    """A pod's rank for eviction and for the OOM killer under memory pressure. Rank 1 is the first victim."""

    qos_class: str
    oom_score_adj: int | None  # of the container that the kernel would kill first; None if none is running
    eviction_place: int | None  # None for a critical pod, which the kubelet never evicts
    oom_place: int | None
    eviction_order: list[EvictionRank]  # the node's pods
    oom_order: list[OomRank]  # the node's containers


class PodExplanation(Reference, kw_only=True, gc=True):
    """The scheduler's evaluation of one pod."""

    workload: Workload
    node: str | None = None  # set for a bound pod, which is evaluated as if it were unbound
    failure: str | None = None  # the reason that it failed on that node, if it did
    requests: dict[str, str] = {}
    claims: list[ClaimReference] = []
    feasible: list[str] = []
    best: list[str] = []  # the nodes with the highest score
    scores: dict[str, dict[str, int]] = {}  # weighted, by node and then by plugin
    message: str | None = None  # kube-scheduler's own text; None if the pod fits
    preemption: Preemption | None = None
    blockers: dict[str, list[str]] = {}  # failure reasons by node, the closest to feasible first
    obstacles: list[FailureGroup] = []  # the same reasons by cause, the most frequent first
    fixes: list[Fix] = []
    gates: list[str] = []  # scheduling gates, which keep it Pending whether or not it fits
    memory: MemoryRank | None = None  # only for a bound pod
    judged: bool = True  # False if it was not evaluated; `message` then has the reason

    @property
    def ok(self) -> bool:
        if not self.judged:
            return False
        return self.failure is None if self.node is not None else bool(self.feasible and not self.gates)


class WhyResult(Struct, kw_only=True):
    pods: list[PodExplanation]
    stuck: list[Finding] = []  # stuck workloads that have no unbound pod to explain
    left_out: int = 0  # the number of unbound pods omitted because of the limit
    kubernetes_version: str  # the modelled release, such as "1.37"
    assumptions: list[str] = []
    notes: list[str] = []

    @property
    def ok(self) -> bool:
        return not self.stuck and all(pod.ok for pod in self.pods)
