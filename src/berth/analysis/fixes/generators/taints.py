"""Changes for cordoned and tainted nodes."""

from collections.abc import Iterator

from msgspec.structs import replace

from berth.analysis.fixes.changes import Change, ChangeKind, Cost
from berth.analysis.fixes.commands import Action, build_arguments
from berth.analysis.fixes.edits import APPEND
from berth.analysis.fixes.generators.capacity import propose_new_nodes
from berth.analysis.fixes.reserved_nodes import is_intended_for
from berth.analysis.fixes.targets import FixTarget
from berth.analysis.taints import find_near_miss_toleration, is_condition_taint, is_control_plane_taint
from berth.api.meta.objects import Json
from berth.api.types.nodes import Node, Taint
from berth.api.well_known import NOT_READY_TAINT, OUT_OF_SERVICE_TAINT, UNREACHABLE_TAINT, UNSCHEDULABLE_TAINT
from berth.simulator.apiserver import operations
from berth.simulator.cluster import Cluster

# A node with one of these taints cannot run pods, so a toleration is not a fix.
_NODE_DOWN_TAINT_KEYS = (NOT_READY_TAINT, UNREACHABLE_TAINT, OUT_OF_SERVICE_TAINT)


def propose_cordon_changes(target: FixTarget, node: Node) -> Iterator[Change]:
    def uncordon_node(cluster: Cluster) -> None:
        stored_node = cluster.store.get_all(Node)[node.key]
        # The node lifecycle controller would remove this taint.
        taints = tuple(taint for taint in stored_node.spec.taints if taint.key != UNSCHEDULABLE_TAINT)
        spec = replace(stored_node.spec, unschedulable=False, taints=taints)
        operations.update_object(cluster, replace(stored_node, spec=spec))

    action = Action((build_arguments(node, "uncordon"),), uncordon_node)
    trade_off = f"Any pod may be scheduled on {node.key} again, whatever it was cordoned for."
    yield Change(ChangeKind.UNCORDON_NODE, f"uncordon {node.key}", trade_off, Cost.ADDITION, actions=(action,))
    yield from propose_new_nodes(target, node)


def propose_taint_changes(target: FixTarget, node: Node, taint: Taint) -> Iterator[Change]:
    if taint.key == UNSCHEDULABLE_TAINT and node.spec.unschedulable:
        yield from propose_cordon_changes(target, node)
        return
    if is_condition_taint(taint):
        yield from propose_new_nodes(target, node)
    if taint.key in _NODE_DOWN_TAINT_KEYS:
        return
    summary, toleration = f"tolerate the taint {taint}", build_toleration(taint)
    addition = target.build_spec_edit(("tolerations", APPEND), toleration)
    if is_control_plane_taint(taint) or is_condition_taint(taint):
        trade_off = "The pod may run on an unhealthy node."
        if is_control_plane_taint(taint):
            trade_off = "The pod may run beside the control plane, which it could starve."
        yield Change(ChangeKind.TOLERATE_SYSTEM_TAINT, summary, trade_off, Cost.UNSAFE, (addition,))
        return
    tolerations = target.spec.tolerations
    if (near_miss := find_near_miss_toleration(taint, tolerations)) is not None:
        correction = target.build_spec_edit(("tolerations", tolerations.index(near_miss)), toleration)
        correction_summary = f"correct the toleration of {near_miss.key} to {taint}"
        yield Change(ChangeKind.TOLERATE_TAINT, correction_summary, "", Cost.CORRECTION, (correction,))
    trade_off = f"The pod may use capacity on nodes that the taint {taint.key} reserves for other workloads."
    is_targeted = target.claims_devices_of(node.key) or is_intended_for(target.spec, node, taint)
    cost = Cost.PERMISSION + (0 if is_targeted else Cost.RESERVED_NODE)
    yield Change(ChangeKind.TOLERATE_TAINT, summary, trade_off, cost, (addition,))


def build_toleration(taint: Taint) -> Json:
    value_fields = {"value": taint.value} if taint.value else {"operator": "Exists"}
    return {"key": taint.key, **value_fields, "effect": taint.effect}
