"""Which nodes are down, whether or not the control plane has detected it."""

from berth.api.meta.objects import find_condition
from berth.api.types.nodes import Node
from berth.simulator.cluster import Cluster
from berth.simulator.state_tables import StateTable

NODE_FAILURE_TIMES = StateTable[str, float]("node_failure_times")  # node name to the time of its last heartbeat


def is_unreachable(node: Node) -> bool:
    """Return whether the Ready condition of `node` is Unknown."""
    ready_condition = find_condition(node.status.conditions, "Ready")
    return ready_condition is not None and ready_condition.status == "Unknown"


def is_node_down(cluster: Cluster, name: str) -> bool:
    """Return whether the node `name` has failed or is unreachable. A node not in the input is assumed to be up."""
    node = cluster.store.get(Node, name)
    return name in cluster.state[NODE_FAILURE_TIMES] or (node is not None and is_unreachable(node))
