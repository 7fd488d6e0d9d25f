"""NodeAffinity: `nodeSelector`, node affinity, and the affinity that a profile adds."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from berth.api.meta.selectors import Requirement
from berth.api.types import affinity
from berth.api.types.affinity import PreferredNodeTerm
from berth.api.types.nodes import Node, NodeSelector, NodeSelectorTerm
from berth.api.types.pods import Pod, PodSpec
from berth.scheduler.cache.arrays import BoundedCache
from berth.scheduler.cache.node_table import NodeConstraints, get_node_constraints
from berth.scheduler.framework.cycle_state import CycleState, Scorer
from berth.scheduler.framework.feasible_nodes import FeasibleNodes
from berth.scheduler.framework.plugin import ExtensionPoint, Handle, NormalizedScorer, Plugin, get_plugin_args
from berth.scheduler.framework.profile import PluginArgs
from berth.scheduler.framework.reasons import FailureCause, FailureReason, RequiredLabel, UnmetNodeTerm
from berth.scheduler.framework.results import FilterResult, PluginError, PreFilterFailure, format_pre_filter_rejection
lazy from berth.api.validation.formats import validate_label_value

SELECTOR_MISMATCH = "node(s) didn't match Pod's node affinity/selector"


class NodeAffinityArgs(PluginArgs, frozen=True):
    added_affinity: affinity.NodeAffinity = affinity.NodeAffinity()


class NodeAffinity(Plugin):
    name = "NodeAffinity"
    extension_points = ExtensionPoint.FILTER | ExtensionPoint.SCORE
    default_weight = 2
    args_type = NodeAffinityArgs

    def __init__(self, handle: Handle) -> None:
        super().__init__(handle)
        self._added_affinity = get_plugin_args(handle, self.name, NodeAffinityArgs).added_affinity
        self._results: BoundedCache[NodeConstraints, list[FilterResult]] = self.nodes.create_cache()
        self._scorers: BoundedCache[tuple[PreferredNodeTerm, ...], Scorer] = self.nodes.create_cache()

    def prepare_pod(self, pod: Pod, state: CycleState) -> None:
        spec, terms = pod.spec, self._added_affinity.preferred
        pod_affinity = spec.affinity.node_affinity if spec.affinity else None
        if pod_affinity is not None or spec.node_selector or self._added_affinity.required is not None:
            constraints = get_node_constraints(spec)
            results = self._results.get(constraints)
            if results is None:
                results = self._filter_by_labels(spec)
                if not self.pre_filter_enabled or (names := _get_named_nodes(constraints[1])) is None:
                    self._results.put(constraints, results)
                elif names:  # the nominated node is examined all the same
                    unnamed_nodes = ~self.nodes.match_names((*names, pod.status.nominated_node_name))
                    message = format_pre_filter_rejection(self.name)
                    results.append(FilterResult(self.name, unnamed_nodes, message, lambda _: (), from_pre_filter=True))
                else:
                    state.pre_filters += (self._report_conflicting_names,)
            state.static_results += results
            terms += pod_affinity.preferred if pod_affinity else ()
        if terms and self.weight:
            state.scorers[self.name] = self._scorers.get(terms) or self._scorers.put(terms, self._build_scorer(terms))

    def _report_conflicting_names(self, pod: Pod) -> PreFilterFailure:
        text = "the required node affinity asks for different node names in one term"
        reason = FailureReason(self.name, text, FailureCause.NODE_AFFINITY, UnmetNodeTerm(0, None))
        return PreFilterFailure("pod affinity terms conflict", reason)

    def _filter_by_labels(self, spec: PodSpec) -> list[FilterResult]:
        if not self.filter_enabled:
            return []
        results = []
        if (enforced_affinity := self._added_affinity.required) is not None:
            text = "the scheduler's profile rules this node out"
            reasons = [FailureReason(self.name, text, FailureCause.SCHEDULER_AFFINITY)]
            message = "node(s) didn't match scheduler-enforced node affinity"
            results.append(
                FilterResult(self.name, ~self.nodes.match_selector(enforced_affinity), message, lambda _: reasons)
            )
        rejected_nodes = ~self.nodes.match_pod_spec(spec)
        if np.count_nonzero(rejected_nodes):
            results.append(FilterResult(self.name, rejected_nodes, SELECTOR_MISMATCH, partial(self._explain_row, spec)))
        return results

    def _build_scorer(self, terms: tuple[PreferredNodeTerm, ...]) -> Scorer:
        if error := _format_term_errors(terms[len(self._added_affinity.preferred) :]):
            return partial(_raise_scoring_error, error)
        raw_scores = np.zeros(self.nodes.size, np.int32)
        for term in terms:
            raw_scores += self.nodes.match_term(term.preference) * np.int32(max(term.weight, 0))
        return NormalizedScorer(raw_scores, self.weight)

    def _explain_row(self, spec: PodSpec, row: int) -> Iterator[FailureReason]:
        node, (labels, required_affinity) = self.nodes.get_node(row), get_node_constraints(spec)
        for key, value in labels:
            if node.metadata.labels.get(key) != value:
                text = f"nodeSelector requires {key}={value}, but {_describe_label(node, key)}"
                yield FailureReason(self.name, text, FailureCause.NODE_SELECTOR, RequiredLabel(key, value))
        if required_affinity is None or self.nodes.match_selector(required_affinity)[row]:
            return
        terms = required_affinity.node_selector_terms or (NodeSelectorTerm(),)
        for index, term in enumerate(terms):
            prefix = "node affinity" if len(terms) == 1 else f"node affinity term {index + 1}"
            for requirement, text in _list_unmet_requirements(term, node):
                subject = UnmetNodeTerm(index, requirement)
                yield FailureReason(self.name, f"{prefix} {text}", FailureCause.NODE_AFFINITY, subject)


def _list_unmet_requirements(term: NodeSelectorTerm, node: Node) -> Iterator[tuple[Requirement | None, str]]:
    if not term.match_expressions and not term.match_fields:
        yield None, "is empty, and so matches no node"
    for requirement in term.match_expressions:
        key = requirement.key
        if not requirement.is_valid:
            yield requirement, f"has {requirement}, which is malformed and matches no node"
        elif not requirement.matches_value(node.metadata.labels.get(key)):
            expected = {"Exists": f"a label {key}", "DoesNotExist": f"no label {key}"}.get(requirement.operator)
            yield requirement, f"requires {expected or requirement}, but {_describe_label(node, key)}"
    for requirement in term.match_fields:
        if not requirement.matches_value(node.metadata.name):
            yield requirement, f"requires {requirement}"


def _describe_label(node: Node, key: str) -> str:
    value = node.metadata.labels.get(key)
    return "the node has no such label" if value is None else f"the node has {key}={value}"


def _get_named_nodes(required: NodeSelector | None) -> set[str] | None:
    """Return the only nodes that kube-scheduler examines if every term names some, and otherwise None."""
    if required is None or not required.node_selector_terms:
        return None
    names: set[str] = set()
    for term in required.node_selector_terms:
        name_sets = [
            set(field.values) for field in term.match_fields if field.key == "metadata.name" and field.operator == "In"
        ]
        if not name_sets:
            return None
        names |= set.intersection(*name_sets)
    return names


def _raise_scoring_error(error: str, pod: Pod, feasible: FeasibleNodes) -> int:
    raise PluginError(f'running PreScore plugin "NodeAffinity": {error}')


def _format_term_errors(terms: tuple[PreferredNodeTerm, ...]) -> str:
    """The API server accepts any value in a preferred term, such as `Gt: [abc]`; kube-scheduler then cannot score."""
    errors = [
        f"[{term_index}].matchExpressions[{requirement_index}].{error}"
        for term_index, term in enumerate(terms)
        for requirement_index, requirement in enumerate(term.preference.match_expressions)
        for error in _list_requirement_errors(requirement)
    ]
    return f"[{', '.join(errors)}]" if len(errors) > 1 else "".join(errors)


def _list_requirement_errors(requirement: Requirement) -> Iterator[str]:
    values = requirement.values
    if not requirement.is_valid:
        if requirement.operator in ("Gt", "Lt") and len(values) == 1:
            yield f"values[0]: Invalid value: \"{values[0]}\": for 'Gt', 'Lt' operators, the value must be an integer"
        else:
            yield f"values: {requirement} is malformed"  # no API server accepts this
    for index, value in enumerate(values):
        is_plainly_valid = value.isascii() and value.isalnum() and len(value) < 64  # saves importing the validator
        if not is_plainly_valid and (errors := validate_label_value(value)):
            yield f'values[{index}][{requirement.key}]: Invalid value: "{value}": {"; ".join(errors)}'
