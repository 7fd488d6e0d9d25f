"""Changes that keep a workload available during a disruption: replicas, spread constraints and disruption budgets."""

from collections.abc import Iterator

from berth.analysis.fixes.changes import Change, ChangeKind, Cost, ParameterRange
from berth.analysis.fixes.commands import build_create_action
from berth.analysis.fixes.edits import APPEND, REMOVE, Edit
from berth.analysis.fixes.targets import FixTarget
from berth.analysis.workloads import list_active_pods
from berth.api.meta.objects import Json
from berth.api.registry import SCALABLE_TYPES
from berth.api.types.policy import PodDisruptionBudget
from berth.api.types.workloads import Deployment, StatefulSet
from berth.api.well_known import POD_TEMPLATE_HASH_LABEL
from berth.simulator.controllers.lifecycle.disruption import DisruptionController

_MAX_ADDED_REPLICAS = 3


def propose_scale_up(target: FixTarget) -> Iterator[Change]:
    if not isinstance(target.owner, SCALABLE_TYPES):
        return
    current_replicas = target.owner.spec.replicas

    def build_variant(level: int) -> Change:
        replicas = current_replicas + 1 + level
        trade_off = f"Capacity for {level + 1} more pod{'s' * bool(level)}."
        if current_replicas == 1:
            trade_off += " The application must be able to run as several replicas."
        summary = f"scale from {current_replicas:,} to {replicas:,}"
        edit = target.build_owner_edit(("spec", "replicas"), replicas)
        return Change(ChangeKind.SCALE_UP, summary, trade_off, Cost.ADDITION, (edit,))

    yield ParameterRange("scale up", _MAX_ADDED_REPLICAS, build_variant).build_change(0)


def propose_spread_constraint(target: FixTarget, topology_key: str) -> Iterator[Change]:
    if not isinstance(target.owner, Deployment | StatefulSet):
        return
    constraint: Json = {
        "topologyKey": topology_key,
        "maxSkew": 1,
        "whenUnsatisfiable": "DoNotSchedule",
        "nodeTaintsPolicy": "Honor",
        "labelSelector": target.owner.spec.selector,
    }
    if isinstance(target.owner, Deployment):
        constraint["matchLabelKeys"] = [POD_TEMPLATE_HASH_LABEL]
    edit = target.build_spec_edit(("topologySpreadConstraints", APPEND), constraint)
    summary, trade_off = f"spread the pods by {topology_key}", "A pod stays Pending rather than exceed maxSkew."
    yield Change(ChangeKind.ADD_SPREAD_CONSTRAINT, summary, trade_off, Cost.PERMISSION, (edit,))


def propose_budget(target: FixTarget) -> Iterator[Change]:
    """Yield the creation of a PodDisruptionBudget, unless one already matches the pods of `target`."""
    if not isinstance(target.owner, Deployment | StatefulSet) or _list_matching_budgets(target):
        return
    action = build_create_action(
        {
            "apiVersion": PodDisruptionBudget.group_version,
            "kind": PodDisruptionBudget.kind,
            "metadata": {"name": target.workload.name, "namespace": target.namespace},
            "spec": {"maxUnavailable": 1, "selector": target.owner.spec.selector},
        }
    )
    summary, trade_off = "create a budget with maxUnavailable: 1", "Drains take longer: one pod at a time."
    yield Change(ChangeKind.ADD_BUDGET, summary, trade_off, Cost.PERMISSION, actions=(action,))


def propose_budget_relaxations(target: FixTarget) -> Iterator[Change]:
    has_one_pod = target.pod_count == 1
    for budget in _list_matching_budgets(target):
        budget_id, name = (budget.kind, budget.key), budget.metadata.name
        yield Change(
            ChangeKind.RELAX_BUDGET,
            f"set maxUnavailable: 1 on the budget {name}",
            "A drain may evict its only pod." if has_one_pod else "A drain may evict one pod at a time.",
            Cost.RELAXATION if has_one_pod else Cost.PERMISSION,
            (Edit(budget_id, ("spec", "minAvailable"), REMOVE), Edit(budget_id, ("spec", "maxUnavailable"), 1)),
        )
        yield Change(
            ChangeKind.ALLOW_UNHEALTHY_EVICTION,
            f"set unhealthyPodEvictionPolicy: AlwaysAllow on the budget {name}",
            "Pods that are not Ready lose its protection.",
            Cost.PERMISSION,
            (Edit(budget_id, ("spec", "unhealthyPodEvictionPolicy"), "AlwaysAllow"),),
        )


def _list_matching_budgets(target: FixTarget) -> list[PodDisruptionBudget]:
    pods = list_active_pods(target.cluster, target.owner)
    return target.cluster.get_controller(DisruptionController).list_matching_budgets(pods[0]) if pods else []
