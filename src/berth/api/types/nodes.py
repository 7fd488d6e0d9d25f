"""Nodes, their taints, and the selectors and tolerations that refer to them."""

from collections.abc import Iterable

from msgspec import field

from berth.api.meta.objects import ApiStruct, Condition, FrozenApiStruct, Object, find_condition
from berth.api.meta.quantities import Quantity
from berth.api.meta.selectors import Requirement
from berth.api.well_known import BETA_ZONE, ZONE

NO_SCHEDULE, PREFER_NO_SCHEDULE, NO_EXECUTE = "NoSchedule", "PreferNoSchedule", "NoExecute"


class Taint(FrozenApiStruct, frozen=True):
    key: str = ""
    value: str = ""
    effect: str = ""
    time_added: str | None = None

    def __str__(self) -> str:
        return f"{self.key}={self.value}:{self.effect}" if self.value else f"{self.key}:{self.effect}"


class Toleration(FrozenApiStruct, frozen=True):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""
    toleration_seconds: int | None = None

    def tolerates(self, taint: Taint) -> bool:
        if (self.effect and self.effect != taint.effect) or (self.key and self.key != taint.key):
            return False
        return self.operator == "Exists" or (self.operator in ("", "Equal") and self.value == taint.value)


def find_toleration(taint: Taint, tolerations: Iterable[Toleration]) -> Toleration | None:
    """Return the first of `tolerations` that tolerates `taint`; its `tolerationSeconds` applies."""
    return next((toleration for toleration in tolerations if toleration.tolerates(taint)), None)


class NodeSelectorTerm(FrozenApiStruct, frozen=True):
    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()


class NodeSelector(FrozenApiStruct, frozen=True):
    node_selector_terms: tuple[NodeSelectorTerm, ...] = ()


class NodeSpec(ApiStruct):
    taints: tuple[Taint, ...] = ()
    unschedulable: bool = False


class Image(FrozenApiStruct, frozen=True):
    names: tuple[str, ...] | None = None
    size_bytes: int = 0


class NodeAddress(FrozenApiStruct, frozen=True):
    type: str = ""
    address: str = ""


class NodeSystemInfo(ApiStruct):
    kubelet_version: str = ""
    operating_system: str = ""


class NodeStatus(ApiStruct):
    capacity: dict[str, Quantity] = {}
    allocatable: dict[str, Quantity] | None = None
    conditions: tuple[Condition, ...] = ()
    images: tuple[Image, ...] = ()
    addresses: tuple[NodeAddress, ...] = ()
    node_info: NodeSystemInfo | None = None
    declared_features: tuple[str, ...] = ()


class Node(Object):
    namespaced = False

    spec: NodeSpec = field(default_factory=NodeSpec)
    status: NodeStatus = field(default_factory=NodeStatus)

    @property
    def allocatable(self) -> dict[str, Quantity]:
        return self.status.capacity if self.status.allocatable is None else self.status.allocatable

    @property
    def zone(self) -> str:
        return self.metadata.labels.get(ZONE) or self.metadata.labels.get(BETA_ZONE, "")

    @property
    def ready(self) -> bool:
        """Whether the Ready condition is True. A node without that condition is assumed to be ready."""
        ready_condition = find_condition(self.status.conditions, "Ready")
        return ready_condition is None or ready_condition.status == "True"
