"""A node, with the pods assigned to it and the sums of their requests."""

from berth.api.types.nodes import Node, Taint
from berth.api.types.pod_resources import PodRequests
from berth.api.types.pods import Pod
from berth.api.well_known import UNSCHEDULABLE_TAINT

# A cordon acts as this taint would, but another plugin reports it. No real taint has this effect.
CORDON = Taint(UNSCHEDULABLE_TAINT, effect="cordon")


class NodeInfo:
    """Outlives its Node while pods still name it. `row` is its index in the node table, or -1."""

    __slots__ = ("cpu", "memory", "name", "node", "non_zero_cpu", "non_zero_memory", "other_resources", "pods", "row")

    def __init__(self, name: str) -> None:
        self.name = name
        self.node: Node | None = None
        self.row = -1
        self.pods: dict[str, Pod] = {}
        self.cpu = self.memory = self.non_zero_cpu = self.non_zero_memory = 0
        self.other_resources: dict[str, int] = {}

    def add_requests(self, requests: PodRequests, sign: int) -> None:
        """Add `requests` to the sums if `sign` is 1, or subtract them if it is -1."""
        non_zero_cpu, non_zero_memory = requests.non_zero_assigned
        self.cpu += sign * requests.cpu
        self.memory += sign * requests.memory
        self.non_zero_cpu += sign * non_zero_cpu
        self.non_zero_memory += sign * non_zero_memory
        for resource, amount in requests.other_resources:
            self.other_resources[resource] = self.other_resources.get(resource, 0) + sign * amount

    def get_requested(self, resource: str) -> int:
        if resource in ("cpu", "memory"):
            return self.cpu if resource == "cpu" else self.memory
        return len(self.pods) if resource == "pods" else self.other_resources.get(resource, 0)

    def get_non_zero_requested(self, resource: str) -> int:
        """Return the sum that scoring uses, in which a missing cpu or memory request counts as a default."""
        if resource in ("cpu", "memory"):
            return self.non_zero_cpu if resource == "cpu" else self.non_zero_memory
        return self.get_requested(resource)


def get_taints(node: Node | None) -> list[Taint]:
    """Return the taints of `node` without `timeAdded`, and `CORDON` if it is unschedulable."""
    if node is None:
        return []
    taints = [Taint(taint.key, taint.value, taint.effect) for taint in node.spec.taints]
    return [*taints, CORDON] if node.spec.unschedulable else taints
