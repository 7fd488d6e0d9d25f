"""Lint checks for a pod spec."""

from berth.analysis.lint.context import LintContext
from berth.analysis.lint.quantities import check_units
from berth.analysis.lint.rules import LintRule, Violations
from berth.analysis.taints import is_control_plane_taint
from berth.analysis.typos import find_key_correction
from berth.api.meta.label_index import ALL_NAMESPACES
from berth.api.meta.objects import Labels
from berth.api.meta.selectors import compile_selector
from berth.api.suggestions import find_typo_correction
from berth.api.types.affinity import PodAffinityTerm
from berth.api.types.nodes import NodeSelectorTerm
from berth.api.types.pods import PodSpec

_NO_EFFECT = "so the rule has no effect"


def check_pod_spec(context: LintContext, namespace: str, labels: Labels, spec: PodSpec) -> Violations:
    """Check `spec`, which belongs to a pod or template in `namespace` with `labels`."""
    for container in spec.init_containers + spec.containers:
        for quantities in (container.resources.requests, container.resources.limits):
            yield from check_units(quantities, f"container {container.name}")
    if spec.tolerations:
        yield from _check_tolerations(context, spec)
    yield from _check_spread_constraints(context, namespace, labels, spec)
    if (affinity := spec.affinity) is None:
        return
    for preferred_term in affinity.node_affinity.preferred if affinity.node_affinity else ():
        yield from _check_node_preference(context, preferred_term.preference)
    for is_anti, terms in ((False, affinity.pod_affinity), (True, affinity.pod_anti_affinity)):
        if terms:
            for term in (*terms.required, *(weighted_term.pod_affinity_term for weighted_term in terms.preferred)):
                yield from _check_affinity_term(context, namespace, labels, term, is_anti=is_anti)


def check_daemon_selector(context: LintContext, spec: PodSpec) -> Violations:
    """Report only a typo in `spec.node_selector`, since a DaemonSet that matches no node is common."""
    for key, value in (spec.node_selector or {}).items():
        if suggestion := _suggest_node_label(context, key, (value,)):
            yield LintRule.SELECTOR, f"nodeSelector {key}={value} matches no node, so there is no pod{suggestion}"


def _check_tolerations(context: LintContext, spec: PodSpec) -> Violations:
    for taint, toleration in context.find_near_misses(spec.tolerations):
        if is_control_plane_taint(taint) and toleration.key == taint.key and toleration.effect != taint.effect:
            continue
        if toleration.key != taint.key:
            field = "key"
        else:
            field = "value" if toleration.effect in ("", taint.effect) else "effect"
        actual = getattr(toleration, field) or "empty"
        message = f"the toleration of {toleration.key} almost matches the taint {taint}, but its {field} is {actual}"
        yield LintRule.TOLERATION, message


def _check_spread_constraints(context: LintContext, namespace: str, labels: Labels, spec: PodSpec) -> Violations:
    for constraint in spec.topology_spread_constraints:
        yield from _check_topology_key(context, constraint.topology_key, "a spread constraint")
        subject = f"the spread by {constraint.topology_key}"
        if constraint.label_selector is None:
            yield LintRule.SELECTOR, f"{subject} has no labelSelector, so it counts no pod and spreads nothing"
            continue
        selector = compile_selector(constraint.label_selector)
        if not selector.matches(labels) and context.matches_no_pod(namespace, selector):
            suggestion = context.suggest_label_correction(namespace, constraint.label_selector.match_labels)
            message = f"{subject} counts pods with {selector}, and there are none, {_NO_EFFECT}{suggestion}"
            yield LintRule.SELECTOR, message


def _check_topology_key(context: LintContext, key: str, subject: str) -> Violations:
    if key not in context.node_label_keys:
        correction = find_key_correction(key, context.node_label_keys)
        suggestion = f"; did you mean {correction}?" if correction else ""
        yield LintRule.TOPOLOGY_KEY, f"{subject} has topologyKey {key}, which no node carries{suggestion}"


def _check_affinity_term(
    context: LintContext, namespace: str, labels: Labels, term: PodAffinityTerm, *, is_anti: bool
) -> Violations:
    subject = "the pod anti-affinity" if is_anti else "the pod affinity"
    yield from _check_topology_key(context, term.topology_key, subject)
    if term.label_selector is None:
        yield LintRule.SELECTOR, f"{subject} has no labelSelector, so it matches no pod"
        return
    selector = compile_selector(term.label_selector)
    namespaces = (ALL_NAMESPACES,) if term.namespace_selector is not None else term.namespaces or (namespace,)
    if all(context.matches_no_pod(term_namespace, selector) for term_namespace in namespaces):
        match_labels = {
            requirement.key: requirement.values[0]
            for requirement in selector.requirements
            if requirement.operator == "In" and requirement.values
        }
        suggestion = context.suggest_label_correction(namespaces[0], match_labels)
        # Anti-affinity to absent pods is a valid precaution, unless it uses the pod's own label keys.
        expects_match = not is_anti or not labels.keys().isdisjoint(match_labels)
        if suggestion or (expects_match and namespace not in context.operator_namespaces):
            yield LintRule.SELECTOR, f"{subject} is to pods with {selector}, and there are none{suggestion}"


def _check_node_preference(context: LintContext, term: NodeSelectorTerm) -> Violations:
    """Report only a typo in `term`, since a preference for nodes that are temporarily absent is common."""
    for requirement in term.match_expressions:
        if requirement.operator != "In":
            continue
        if suggestion := _suggest_node_label(context, requirement.key, requirement.values):
            message = f"the preferred node affinity {requirement} matches no node, {_NO_EFFECT}{suggestion}"
            yield LintRule.SELECTOR, message


def _suggest_node_label(context: LintContext, key: str, values: tuple[str, ...]) -> str:
    """Return "; did you mean ...?" if no node has `key` with one of `values` because of a typo, otherwise ""."""
    known_values = context.nodes.get_topology(key).id_by_value
    if not known_values:
        new_key = find_key_correction(key, context.node_label_keys)
        has_value = new_key and not context.nodes.get_topology(new_key).id_by_value.keys().isdisjoint(values)
        return f"; did you mean {new_key}?" if has_value else ""
    if not known_values.keys().isdisjoint(values) or key.endswith("/arch"):  # arm64 is not a typo of amd64
        return ""
    new_value = next(filter(None, (find_typo_correction(value, known_values) for value in values)), None)
    return f"; did you mean {key}={new_value}?" if new_value else ""
