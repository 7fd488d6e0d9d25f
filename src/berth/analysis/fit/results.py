"""The values that `fit` returns. Their fields are the keys of `-o json`."""

from msgspec import Struct

from berth.analysis.results import FailureGroup, Finding, PendingGroup, Reference


class ReplicaCapacity(Reference, kw_only=True, gc=True):
    """The capacity for one workload, with the other workloads at their specified replicas."""

    kind: str
    replicas: int  # as specified
    max_replicas: int | None  # the pods that can start; None if they were not evaluated
    limit: str  # the reason that one more replica cannot run
    obstacles: list[FailureGroup] = []
    preempted: int = 0  # the lower-priority pods that are preempted to reach `max_replicas`

    @property
    def ok(self) -> bool:
        return self.max_replicas is not None and self.max_replicas >= self.replicas


class FitResult(Struct, kw_only=True):
    workloads: list[ReplicaCapacity]
    skipped: list[Finding] = []  # as in a plan; the resources that these need are not counted
    stuck: list[Finding] = []  # the findings of the plan that no count in this result shows
    kubernetes_version: str  # the modelled release, such as "1.37"
    assumptions: list[str] = []
    notes: list[str] = []

    @property
    def not_judged(self) -> list[Finding]:
        """The pods that were not evaluated."""
        return [finding for finding in self.skipped if finding.kind == "Pod"]

    @property
    def ok(self) -> bool:
        return all(capacity.ok for capacity in self.workloads) and not (self.stuck or self.not_judged)


class Shortfall(Struct, kw_only=True):
    """The failure that occurs with an insufficient number of new nodes."""

    nodes: int  # the number of new nodes
    failure: str | None = None  # the node or zone that is down
    reason: str
    waiting: list[PendingGroup] = []
    not_judged: list[Finding] = []  # pods that were not evaluated, and so make the number of nodes unknown


class NodeAddition(Struct, kw_only=True):
    """The new nodes for one value of --add."""

    add: str
    node_count: int
    zones: dict[str, int]  # node count by zone


class NodeEstimate(FitResult, kw_only=True):
    """The result with --add. `workloads` describes the cluster without new nodes, and `stuck` the one with them."""

    nodes_needed: int | None  # None if no number is sufficient, or if some pods were not evaluated
    add: str  # the node specs, joined by "; "
    additions: list[NodeAddition] = []  # one for each node spec, unless `nodes_needed` is None
    survive: str | None = None
    shortfall: Shortfall | None = None  # with one node fewer; or, if no number is sufficient, with spare nodes

    @property
    def ok(self) -> bool:
        return self.nodes_needed is not None and not self.stuck
