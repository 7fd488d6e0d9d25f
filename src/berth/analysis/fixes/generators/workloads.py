"""Changes to a workload's gates, rollout strategy and replica count, and changes that let its pods pass admission."""

from collections.abc import Iterator

from berth.analysis.fixes.changes import Change, ChangeKind, Cost, ParameterRange
from berth.analysis.fixes.edits import REMOVE, Edit
from berth.analysis.fixes.generators.capacity import propose_missing_resources, propose_resource_cap
from berth.analysis.fixes.patches import build_pending_pod_deletion
from berth.analysis.fixes.targets import FixTarget
from berth.analysis.lint.shared_claims import find_sibling_conflict
from berth.analysis.workloads import list_active_pods
from berth.api.meta.objects import Object
from berth.api.meta.quantities import format_quantity, parse_milli
from berth.api.registry import SCALABLE_TYPES
from berth.api.suggestions import find_typo_correction
from berth.api.types.pods import Pod
from berth.api.types.policy import PriorityClass, ResourceQuota, RuntimeClass
from berth.api.types.workloads import Deployment, RollingUpdate, StatefulSet
from berth.api.well_known import REVISION_HASH_LABEL
from berth.simulator.apiserver.denials import Denial, DenialCause
from berth.simulator.controllers.pod_control import resolve_int_or_percent


def propose_gate_removal(target: FixTarget) -> Iterator[Change]:
    if gates := target.spec.scheduling_gates:
        yield Change(
            ChangeKind.REMOVE_SCHEDULING_GATES,
            f"remove the scheduling gate{'s' * (len(gates) > 1)} {', '.join(gate.name for gate in gates)}",
            "The pod no longer waits for the condition that the gate represents.",
            Cost.PERMISSION,
            (target.build_spec_edit(("schedulingGates",), REMOVE),),
        )


def propose_outdated_pod_deletion(target: FixTarget, pod: Pod) -> Iterator[Change]:
    """Yield the deletion of a Pending `pod` of an old revision: a StatefulSet would wait for it to become Ready."""
    owner = target.owner
    if isinstance(owner, StatefulSet) and pod.metadata.labels.get(REVISION_HASH_LABEL) != owner.status.update_revision:
        summary = "delete the Pending pod, so that it is recreated from the current template"
        action = build_pending_pod_deletion(owner)
        yield Change(ChangeKind.DELETE_OUTDATED_POD, summary, "", Cost.CORRECTION / 2, actions=(action,))


def propose_rollout_changes(target: FixTarget, current_owner: Object | None) -> Iterator[Change]:
    """Yield changes for an incomplete rolling update. `current_owner` includes the changes under evaluation."""
    if not isinstance(current_owner, Deployment) or current_owner.spec.strategy.type == "Recreate":
        return
    if current_owner.status.updated_replicas >= current_owner.status.replicas:
        return
    if find_sibling_conflict(target.cluster, list_active_pods(target.cluster, current_owner)):
        yield _build_recreate_change(target)
    replicas, rolling_update = target.owner.spec.replicas, target.owner.spec.strategy.rolling_update or RollingUpdate()
    old_max_unavailable = resolve_int_or_percent(rolling_update.max_unavailable, replicas, "25%", round_up=False)

    def build_variant(level: int) -> Change:
        max_unavailable = old_max_unavailable + 1 + level
        trade_off = f"During a rollout only {replicas - max_unavailable:,} of {replicas:,} pods may be serving."
        if max_unavailable == replicas:
            trade_off = "Every rollout has a moment with no pod serving."
        return Change(
            ChangeKind.RAISE_MAX_UNAVAILABLE,
            f"set maxUnavailable: {max_unavailable}",
            trade_off,
            Cost.PERMISSION - 0.5 + 2 * max_unavailable / replicas,
            (target.build_owner_edit(("spec", "strategy", "rollingUpdate", "maxUnavailable"), max_unavailable),),
        )

    if old_max_unavailable < replicas:
        yield ParameterRange("raise maxUnavailable", replicas - old_max_unavailable, build_variant).build_change(0)


def _build_recreate_change(target: FixTarget) -> Change:
    edits = (
        target.build_owner_edit(("spec", "strategy", "type"), "Recreate"),
        target.build_owner_edit(("spec", "strategy", "rollingUpdate"), REMOVE),
    )
    trade_off = "Every rollout stops the old pods before it starts the new ones."
    return Change(ChangeKind.USE_RECREATE_STRATEGY, "set the strategy to Recreate", trade_off, Cost.PERMISSION, edits)


def propose_scale_down(target: FixTarget, unready_count: int) -> Iterator[Change]:
    """Yield the change that removes replicas, starting the search at `unready_count`. At least one replica remains."""
    if not isinstance(target.owner, SCALABLE_TYPES) or unready_count >= (old_replicas := target.pod_count):
        return

    def build_variant(level: int) -> Change:
        replicas = old_replicas - 1 - level
        return Change(
            ChangeKind.SCALE_DOWN,
            f"scale from {old_replicas:,} to {replicas:,}",
            f"It loses {level + 1:,} of its {old_replicas:,} replicas.",
            Cost.SERVICE_REDUCTION,
            (target.build_owner_edit(("spec", "replicas"), replicas),),
        )

    yield ParameterRange("scale down", old_replicas - 1, build_variant).build_change(unready_count - 1)


def propose_admission_changes(target: FixTarget, denial: Denial | None) -> Iterator[Change]:
    """Yield changes for pods that the API server rejects. `denial` is None if only the input reports the rejection."""
    yield from _propose_class_changes(target)
    match denial:
        case Denial(cause=DenialCause.LIMIT_RANGE):
            for resource, maximum in denial.quantities:
                yield from propose_resource_cap(target, resource, maximum)
        case Denial(cause=DenialCause.QUOTA_REQUIRES_RESOURCES):
            yield from propose_missing_resources(target, list(denial.missing_resources))
        case Denial(cause=DenialCause.QUOTA_EXCEEDED):
            yield from propose_quota_increase(target, denial)


def propose_quota_increase(target: FixTarget, denial: Denial) -> Iterator[Change]:
    """Yield the change that raises the quota of `denial`, if it denied a pod or a claim for exceeding one."""
    quota = target.cluster.store.get(ResourceQuota, denial.subject)
    if quota and denial.cause is DenialCause.QUOTA_EXCEEDED:
        max_count = 2 * target.pod_count * max(len(target.spec.resource_claims), 1)
        yield _build_quota_range(quota, dict(denial.quantities), max_count).build_change(0)


def _propose_class_changes(target: FixTarget) -> Iterator[Change]:
    """Yield changes for a `priorityClassName` or `runtimeClassName` that does not exist."""
    for class_type, field, name in (
        (PriorityClass, "priorityClassName", target.spec.priority_class_name),
        (RuntimeClass, "runtimeClassName", target.spec.runtime_class_name),
    ):
        if not name or name in (known_names := target.cluster.store.get_all(class_type)):
            continue
        if new_name := find_typo_correction(name, known_names):
            summary, edit = f"change {field} {name} to {new_name}", target.build_spec_edit((field,), new_name)
            yield Change(ChangeKind.CORRECT_CLASS_NAME, summary, "", Cost.CORRECTION, (edit,))
        yield Change(
            ChangeKind.REMOVE_CLASS_NAME,
            f"drop {field}: {name}",
            f"The pods run without the settings of the {class_type.kind} {name}.",
            Cost.FEATURE_LOSS,
            (target.build_spec_edit((field,), REMOVE),),
        )


def _build_quota_range(quota: ResourceQuota, usage_per_pod: dict[str, str], max_pod_count: int) -> ParameterRange:
    """Return the changes that raise `quota` by 1 to `max_pod_count` times `usage_per_pod`."""

    def build_variant(level: int) -> Change:
        hard = {
            name: format_quantity(
                parse_milli(quota.spec.hard[name]) + (level + 1) * parse_milli(usage), binary=usage.endswith("i")
            )
            for name, usage in usage_per_pod.items()
        }
        return Change(
            ChangeKind.RAISE_QUOTA,
            f"raise the quota {quota.metadata.name} to {', '.join(map('='.join, hard.items()))}",
            "The namespace may use more of the cluster.",
            Cost.RELAXATION,
            tuple(Edit((quota.kind, quota.key), ("spec", "hard", name), limit) for name, limit in hard.items()),
        )

    return ParameterRange(f"raise {','.join(usage_per_pod)} in {quota.key}", max_pod_count, build_variant)
