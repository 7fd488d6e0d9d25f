"""Changes for an unmatched `nodeSelector` or node affinity."""

from collections.abc import Iterator
from functools import partial

from berth.analysis.fixes.changes import Change, ChangeKind, Cost
from berth.analysis.fixes.commands import Action, build_arguments
from berth.analysis.fixes.edits import APPEND, REMOVE, Edit, EditPath
from berth.analysis.fixes.patches import build_edit_actions
from berth.analysis.fixes.targets import FixTarget
from berth.analysis.typos import find_key_correction
from berth.api.meta.selectors import Requirement
from berth.api.suggestions import find_typo_correction
from berth.api.types.affinity import PREFERRED, REQUIRED
from berth.api.types.nodes import Node
from berth.scheduler.cache.node_table import get_node_constraints
from berth.scheduler.framework.reasons import RequiredLabel, UnmetNodeTerm
from berth.simulator.cluster import Cluster

_AFFINITY_PATH: EditPath = ("affinity", "nodeAffinity")
_TERMS_PATH: EditPath = (*_AFFINITY_PATH, REQUIRED, "nodeSelectorTerms")


def propose_selector_changes(target: FixTarget, node: Node, label: RequiredLabel) -> Iterator[Change]:
    key, value = label
    if (target.spec.node_selector or {}).get(key) != value:
        return
    removal = target.build_spec_edit(("nodeSelector", key), REMOVE)
    if (new_value := _find_node_value_correction(target, node, key, value)) is not None:
        edit = target.build_spec_edit(("nodeSelector", key), new_value)
        yield _build_correction(f"change nodeSelector {key}={value} to {key}={new_value}", edit)
    elif (new_key := find_node_key_correction(target, node, key)) and node.metadata.labels[new_key] == value:
        edit = target.build_spec_edit(("nodeSelector", new_key), value)
        yield _build_correction(f"change nodeSelector {key}={value} to {new_key}={value}", removal, edit)
    summary, trade_off = f"drop {key}={value} from nodeSelector", f"The pod may run on nodes without {key}={value}."
    yield Change(ChangeKind.REMOVE_NODE_CONSTRAINT, summary, trade_off, Cost.RELAXATION, (removal,))
    yield from _propose_node_label(node, key, value)


def propose_affinity_changes(target: FixTarget, node: Node, unmet_term: UnmetNodeTerm) -> Iterator[Change]:
    _, required_affinity = get_node_constraints(target.spec)
    if required_affinity is None:
        return
    terms = required_affinity.node_selector_terms
    preference_edits = [
        target.build_spec_edit((*_AFFINITY_PATH, PREFERRED, APPEND), {"weight": 100, "preference": term})
        for term in terms
        if all(requirement.is_valid for requirement in term.match_expressions + term.match_fields)
    ]
    yield Change(
        ChangeKind.PREFER_NODE_AFFINITY,
        "make the required node affinity a preference",
        "The pod may run on any node if no node that matches the affinity is feasible.",
        Cost.RELAXATION + 0.5,
        (target.build_spec_edit((*_AFFINITY_PATH, REQUIRED), REMOVE), *preference_edits),
    )
    term_index, requirement = unmet_term
    if requirement is not None and term_index < len(terms) and requirement in terms[term_index].match_expressions:
        path = (*_TERMS_PATH, term_index, "matchExpressions", terms[term_index].match_expressions.index(requirement))
        yield from _propose_requirement_changes(target, node, requirement, path)


def propose_preference_removals(target: FixTarget) -> Iterator[Change]:
    """Yield the removal of each preferred term, since a malformed one fails scoring. The search keeps valid terms."""
    affinity = target.spec.affinity.node_affinity if target.spec.affinity else None
    for index, term in enumerate(affinity.preferred if affinity else ()):
        requirements = ",".join(map(str, term.preference.match_expressions + term.preference.match_fields))
        edit = target.build_spec_edit((*_AFFINITY_PATH, PREFERRED, index), REMOVE)
        yield _build_correction(f"drop the malformed preference {requirements}", edit)


def find_node_key_correction(target: FixTarget, node: Node, key: str) -> str | None:
    """Return the label key of `node` of which `key` is a typo. A `key` that any node has is not a typo."""
    if target.scheduler.cache.update_node_table().get_topology(key).domain_count:
        return None
    return find_key_correction(key, node.metadata.labels)


def _propose_requirement_changes(
    target: FixTarget, node: Node, requirement: Requirement, path: EditPath
) -> Iterator[Change]:
    key, labels = requirement.key, node.metadata.labels
    if requirement.operator == "In" and (node_value := labels.get(key)) is not None:
        for index, value in enumerate(requirement.values):
            if _find_node_value_correction(target, node, key, value):
                edit = target.build_spec_edit((*path, "values", index), node_value)
                yield _build_correction(f"change {key}={value} to {key}={node_value} in the node affinity", edit)
        yield Change(
            ChangeKind.ALLOW_NODE_LABEL_VALUE,
            f"allow {key}={node_value} in the node affinity",
            f"The pod may also run where {key}={node_value}.",
            Cost.RELAXATION - 1,
            (target.build_spec_edit((*path, "values", APPEND), node_value),),
        )
    elif (new_key := find_node_key_correction(target, node, key)) and requirement.matches_value(labels[new_key]):
        edit = target.build_spec_edit((*path, "key"), new_key)
        yield _build_correction(f"change {key} to {new_key} in the node affinity", edit)
    yield Change(
        ChangeKind.REMOVE_NODE_CONSTRAINT,
        f"drop {requirement} from the node affinity",
        f"The pod may run on nodes that do not match {requirement}.",
        Cost.RELAXATION + 0.6,
        (target.build_spec_edit(path, REMOVE),),
    )
    if requirement.operator == "In" and requirement.values:
        yield from _propose_node_label(node, key, requirement.values[0])


def _find_node_value_correction(target: FixTarget, node: Node, key: str, value: str) -> str | None:
    """Return `node`'s value for `key` if no node has `value` and that value is its closest correction on any node."""
    known_values = target.scheduler.cache.update_node_table().get_topology(key).id_by_value
    node_value = node.metadata.labels.get(key)
    if not node_value or value in known_values or not find_typo_correction(value, [node_value]):
        return None
    return node_value if find_typo_correction(value, known_values) == node_value else None


def _build_correction(summary: str, *edits: Edit) -> Change:
    return Change(ChangeKind.CORRECT_NODE_CONSTRAINT, summary, "", Cost.CORRECTION, edits)


def _propose_node_label(node: Node, key: str, value: str) -> Iterator[Change]:
    """Yield the change that labels `node`, unless it has `key` or Kubernetes reserves the prefix of `key`."""
    if key in node.metadata.labels or key.partition("/")[0].endswith(("kubernetes.io", "k8s.io")):
        return
    edit = Edit((Node.kind, node.key), ("metadata", "labels", key), value)
    yield Change(
        ChangeKind.LABEL_NODE,
        f"label {node.key} with {key}={value}",
        f"Do this only if the label describes {node.key}: every pod that selects the label may be scheduled there.",
        Cost.FEATURE_LOSS,
        actions=(Action((build_arguments(node, "label", f"{key}={value}"),), partial(_simulate_edit, edit=edit)),),
    )


def _simulate_edit(cluster: Cluster, edit: Edit) -> None:
    for action in list(build_edit_actions(cluster, [edit])):
        action.simulate(cluster)
