"""Changes for topology spread constraints, pod affinity and pod anti-affinity."""

from collections.abc import Iterator

from msgspec.structs import replace

from berth.analysis.fixes.changes import Change, ChangeKind, Cost, ParameterRange
from berth.analysis.fixes.commands import build_delete_action
from berth.analysis.fixes.edits import APPEND, REMOVE, Edit, EditPath
from berth.analysis.fixes.generators.capacity import propose_new_nodes
from berth.analysis.fixes.generators.node_affinity import find_node_key_correction
from berth.analysis.fixes.targets import FixTarget
from berth.analysis.typos import find_label_correction
from berth.api.meta.label_index import ALL_NAMESPACES
from berth.api.meta.selectors import LabelSelector, compile_selector
from berth.api.types.affinity import PREFERRED, REQUIRED, AffinityTerm, PodAffinityTerm, SpreadConstraint
from berth.api.types.nodes import Node
from berth.api.types.pods import Pod
from berth.api.types.workloads import Deployment
from berth.api.well_known import POD_TEMPLATE_HASH_LABEL
from berth.scheduler.framework.reasons import AntiAffinityConflict

_MAX_SKEW_INCREASE = 32
_MAX_DELETED_PODS = 3
# InterPodAffinity requeues a pod for a new node only if the pod has affinity terms of its own.
_RETRY_DELAY_NOTE = " kube-scheduler may take five minutes to try the pod again."


def propose_skew_changes(target: FixTarget, node: Node, violated: SpreadConstraint) -> Iterator[Change]:
    yield from propose_new_nodes(target, node)
    for path, constraint in _find_constraints(target, violated):
        key, owner = constraint.topology_key, target.owner
        yield _build_spread_relaxation(target, path, constraint)
        if constraint.node_taints_policy != "Honor":
            yield Change(
                ChangeKind.HONOR_NODE_TAINTS,
                f"set nodeTaintsPolicy: Honor on the spread by {key}",
                "Nodes that the pod cannot tolerate, failed ones too, no longer count towards the skew.",
                Cost.PERMISSION,
                (target.build_spec_edit((*path, "nodeTaintsPolicy"), "Honor"),),
            )
        if constraint.node_affinity_policy != "Honor":
            yield Change(
                ChangeKind.HONOR_NODE_AFFINITY,
                f"set nodeAffinityPolicy: Honor on the spread by {key}",
                "Nodes that the pod does not select no longer count towards the skew.",
                Cost.PERMISSION,
                (target.build_spec_edit((*path, "nodeAffinityPolicy"), "Honor"),),
            )
        if isinstance(owner, Deployment) and 0 < owner.status.updated_replicas < owner.status.replicas:
            yield from _propose_match_label_keys(target, path, constraint)
        if constraint.min_domains is not None:
            yield Change(
                ChangeKind.REMOVE_MIN_DOMAINS,
                f"drop minDomains: {constraint.min_domains} from the spread by {key}",
                "The pods may be in fewer domains.",
                Cost.RELAXATION - 1,
                (target.build_spec_edit((*path, "minDomains"), REMOVE),),
            )
        yield _build_max_skew_range(target, path, constraint).build_change(0)


def propose_spread_per_revision(target: FixTarget) -> Iterator[Change]:
    """Yield, for each spread constraint, the change that makes it count only the pods of one revision."""
    for index, constraint in enumerate(target.spec.topology_spread_constraints):
        yield from _propose_match_label_keys(target, ("topologySpreadConstraints", index), constraint)


def propose_spread_key_changes(target: FixTarget, node: Node, violated: SpreadConstraint) -> Iterator[Change]:
    """Yield changes for a `node` that lacks the topology key of `violated`."""
    for path, constraint in _find_constraints(target, violated):
        yield from _propose_topology_key_correction(target, node, path, constraint.topology_key)
        yield _build_spread_relaxation(target, path, constraint)


def propose_affinity_changes(target: FixTarget, node: Node, violated: AffinityTerm) -> Iterator[Change]:
    for path, term in _find_terms(target, "podAffinity", violated):
        yield from _propose_topology_key_correction(target, node, path, term.topology_key)
        yield from _propose_selector_corrections(target, path, term)
        yield Change(
            ChangeKind.PREFER_POD_AFFINITY,
            f"make the affinity to {_describe_term(term)} a preference",
            "The pod may run in a topology domain that has no matching pod.",
            Cost.RELAXATION,
            _build_preference_edits(target, path, term),
        )


def propose_anti_affinity_changes(target: FixTarget, node: Node, violated: AffinityTerm) -> Iterator[Change]:
    if _is_per_node(target, violated.topology_key):
        yield from propose_new_nodes(target, node)
    for path, term in _find_terms(target, "podAntiAffinity", violated):
        yield Change(
            ChangeKind.PREFER_POD_ANTI_AFFINITY,
            f"make the anti-affinity to {_describe_term(term)} a preference",
            f"When no other node fits, the pod shares a {term.topology_key} with matching pods.",
            Cost.RELAXATION,
            _build_preference_edits(target, path, term),
        )


def propose_conflict_changes(target: FixTarget, node: Node, conflict: AntiAffinityConflict) -> Iterator[Change]:
    """Yield changes for a pod that matches the anti-affinity term of existing pods."""
    if _is_per_node(target, conflict.term.topology_key):
        note = "" if target.spec.affinity_terms or not target.is_pod else _RETRY_DELAY_NOTE
        yield from (replace(change, trade_off=change.trade_off + note) for change in propose_new_nodes(target, node))
    if not target.is_pod and all(map(target.owns_pod, conflict.pods)):
        yield from propose_anti_affinity_changes(target, node, conflict.term)
    else:
        yield from _propose_label_removals(target, conflict.term)
        yield from propose_pod_deletion(conflict.pods)


def propose_pod_deletion(pods: tuple[Pod, ...]) -> Iterator[Change]:
    """Yield the deletion of `pods`, if they are few and no controller would recreate them."""
    if 0 < len(pods) <= _MAX_DELETED_PODS and not any(pod.metadata.owner_references for pod in pods):
        yield Change(
            ChangeKind.DELETE_PODS,
            f"delete the pod{'s' * (len(pods) > 1)} {', '.join(pod.key for pod in pods)}",
            "A deleted pod stops, and no controller recreates it.",
            Cost.UNSAFE,
            actions=tuple(map(build_delete_action, pods)),
        )


def _is_per_node(target: FixTarget, topology_key: str) -> bool:
    return target.scheduler.cache.update_node_table().get_topology(topology_key).is_per_node


def _propose_label_removals(target: FixTarget, term: AffinityTerm) -> Iterator[Change]:
    """Yield the removal of each label that `term` requires; for bare pods only, since an owner selects by label."""
    if not target.is_pod or target.owner.metadata.owner_references:
        return
    for key in (requirement.key for requirement in term.selector.requirements if not requirement.matches_value(None)):
        yield Change(
            ChangeKind.REMOVE_POD_LABEL,
            f"remove the label {key}={target.labels.get(key)} from the pod",
            "Selectors that use the label no longer match the pod: a Service's, and other pods' anti-affinity.",
            Cost.SERVICE_REDUCTION,
            (target.build_owner_edit(("metadata", "labels", key), REMOVE),),
        )


def _find_constraints(target: FixTarget, violated: SpreadConstraint) -> Iterator[tuple[EditPath, SpreadConstraint]]:
    """Yield the constraints in `target.spec` that correspond to a pod's constraint `violated`, with their paths."""
    identity = violated.topology_key, violated.when_unsatisfiable
    for index, constraint in enumerate(target.spec.topology_spread_constraints):
        if (constraint.topology_key, constraint.when_unsatisfiable) == identity:
            yield ("topologySpreadConstraints", index), constraint


def _find_terms(target: FixTarget, field: str, violated: AffinityTerm) -> list[tuple[EditPath, PodAffinityTerm]]:
    """Return the required terms under `field` in `target.spec` that correspond to `violated`, with their paths.

    If no selector is equal, as when `matchLabelKeys` has added a revision hash, the topology key alone decides.
    """
    affinity = target.spec.affinity
    terms = affinity and (affinity.pod_affinity if field == "podAffinity" else affinity.pod_anti_affinity)
    key_matches: list[tuple[EditPath, PodAffinityTerm]] = [
        (("affinity", field, REQUIRED, index), term)
        for index, term in enumerate(terms.required if terms else ())
        if term.topology_key == violated.topology_key
    ]
    exact_matches = [
        (path, term) for path, term in key_matches if compile_selector(term.label_selector) == violated.selector
    ]
    return exact_matches or key_matches


def _build_spread_relaxation(target: FixTarget, path: EditPath, constraint: SpreadConstraint) -> Change:
    key = constraint.topology_key
    edits: tuple[Edit, ...]
    if sum(other.topology_key == key for other in target.spec.topology_spread_constraints) > 1:
        # A ScheduleAnyway constraint for this key exists, and the API server rejects a duplicate.
        summary, edits = f"drop the DoNotSchedule spread by {key}", (target.build_spec_edit(path, REMOVE),)
    else:
        summary = f"set ScheduleAnyway on the spread by {key}"
        edits = (
            target.build_spec_edit((*path, "whenUnsatisfiable"), "ScheduleAnyway"),
            target.build_spec_edit((*path, "minDomains"), REMOVE),
        )
    trade_off = "An even spread is preferred, no longer guaranteed."
    return Change(ChangeKind.RELAX_SPREAD_CONSTRAINT, summary, trade_off, Cost.RELAXATION, edits)


def _build_max_skew_range(target: FixTarget, path: EditPath, constraint: SpreadConstraint) -> ParameterRange:
    key = constraint.topology_key

    def build_variant(level: int) -> Change:
        max_skew = constraint.max_skew + 1 + level
        return Change(
            ChangeKind.RAISE_MAX_SKEW,
            f"raise maxSkew from {constraint.max_skew} to {max_skew} on the spread by {key}",
            f"One domain may have {max_skew} more pods than another.",
            Cost.RELAXATION - 1 + min(level, 4) / 2,
            (target.build_spec_edit((*path, "maxSkew"), max_skew),),
        )

    return ParameterRange(f"raise maxSkew by {key}", _MAX_SKEW_INCREASE, build_variant)


def _propose_match_label_keys(target: FixTarget, path: EditPath, constraint: SpreadConstraint) -> Iterator[Change]:
    if isinstance(target.owner, Deployment) and POD_TEMPLATE_HASH_LABEL not in constraint.match_label_keys:
        yield Change(
            ChangeKind.SPREAD_PER_REVISION,
            f"set matchLabelKeys: [{POD_TEMPLATE_HASH_LABEL}] on the spread by {constraint.topology_key}",
            "During a rollout, the skew of old and new pods is computed separately.",
            Cost.PERMISSION,
            (target.build_spec_edit((*path, "matchLabelKeys", APPEND), POD_TEMPLATE_HASH_LABEL),),
        )


def _propose_topology_key_correction(target: FixTarget, node: Node, path: EditPath, key: str) -> Iterator[Change]:
    if (new_key := find_node_key_correction(target, node, key)) is not None:
        summary, edit = (
            f"change topologyKey {key} to {new_key}",
            target.build_spec_edit((*path, "topologyKey"), new_key),
        )
        yield Change(ChangeKind.CORRECT_TOPOLOGY_KEY, summary, "", Cost.CORRECTION, (edit,))


def _propose_selector_corrections(target: FixTarget, path: EditPath, term: PodAffinityTerm) -> Iterator[Change]:
    """If `term` matches no assigned pod, yield changes to its namespaces or labels after which it does."""
    selector, find_pods = compile_selector(term.label_selector), target.scheduler.cache.pod_index.by_label.find_matching
    namespaces = term.namespaces or (target.namespace,)
    if term.namespace_selector is not None or any(find_pods(namespace, selector) for namespace in namespaces):
        return
    if other_namespaces := {pod.metadata.namespace for pod in find_pods(ALL_NAMESPACES, selector)}:
        added_namespace = min(other_namespaces)
        yield Change(
            ChangeKind.EXTEND_AFFINITY_NAMESPACES,
            f"add namespace {added_namespace} to the pod affinity to {selector}",
            f"Pods in namespace {added_namespace} now affect where it is scheduled.",
            Cost.PERMISSION,
            (target.build_spec_edit((*path, "namespaces"), [*namespaces, added_namespace]),),
        )
    match_labels, match_all = (term.label_selector or LabelSelector()).match_labels, compile_selector(LabelSelector())
    known_labels = (pod.metadata.labels for namespace in namespaces for pod in find_pods(namespace, match_all))
    if (correction := find_label_correction(match_labels, known_labels)) is not None:
        (key, value), (new_key, new_value) = correction
        labels_path: EditPath = (*path, "labelSelector", "matchLabels")
        edits = [target.build_spec_edit((*labels_path, new_key), new_value)]
        if key != new_key:
            edits.append(target.build_spec_edit((*labels_path, key), REMOVE))
        summary = f"change {key}={value} to {new_key}={new_value} in the pod affinity"
        yield Change(ChangeKind.CORRECT_POD_SELECTOR, summary, "", Cost.CORRECTION, tuple(edits))


def _build_preference_edits(target: FixTarget, path: EditPath, term: PodAffinityTerm) -> tuple[Edit, Edit]:
    """Return the edits that move the required `term` at `path` to the preferred terms."""
    preferred_term = {"weight": 100, "podAffinityTerm": _strip_merged_requirements(term)}
    return target.build_spec_edit(path, REMOVE), target.build_spec_edit((*path[:2], PREFERRED, APPEND), preferred_term)


def _strip_merged_requirements(term: PodAffinityTerm) -> PodAffinityTerm:
    """Return `term` without the requirements that the API server derives per pod from `matchLabelKeys`."""
    merged_keys, selector = term.match_label_keys + term.mismatch_label_keys, term.label_selector
    if not merged_keys or not selector:
        return term
    expressions = tuple(requirement for requirement in selector.match_expressions if requirement.key not in merged_keys)
    return replace(term, label_selector=replace(selector, match_expressions=expressions))


def _describe_term(term: PodAffinityTerm) -> str:
    selector = _strip_merged_requirements(term).label_selector
    pods = "no pod" if selector is None else str(compile_selector(selector)) or "all pods"
    namespaces = f" in {', '.join(term.namespaces)}" if term.namespaces else ""
    return f"{pods}{namespaces} by {term.topology_key}"
