"""Which pods an inter-pod affinity term selects, for the incoming pod's terms and for those of assigned pods."""

from msgspec import Struct

from berth.api.meta.label_index import ALL_NAMESPACES
from berth.api.meta.selectors import EVERYTHING, NOTHING, Selector
from berth.api.releases import Feature
from berth.api.types.affinity import AffinityTerm
from berth.api.types.pods import Pod
from berth.scheduler.cache.cache import SchedulerCache
from berth.scheduler.cache.pod_index import ALL_PODS, Counts, PodFilter, TermGroup
from berth.scheduler.cache.topology import Topology
from berth.scheduler.framework.cycle_state import CycleState
from berth.scheduler.plugins.topology.listers import NamespaceLister

_MAX_NAMESPACES_NAMED = 4


class PodQuery(Struct, frozen=True, gc=False):
    """The pods that one or more terms of the incoming pod select."""

    selector: Selector
    namespaces: frozenset[str] | None  # None means all

    def matches_pod(self, pod: Pod) -> bool:
        is_in_namespace = self.namespaces is None or pod.metadata.namespace in self.namespaces
        return is_in_namespace and self.selector.matches(pod.metadata.labels)

    def count_pods(self, state: CycleState, topology: Topology) -> Counts | None:
        if self.namespaces is None or len(self.namespaces) > 1:
            return state.count_pods(ALL_NAMESPACES, self.selector, topology, PodFilter(namespaces=self.namespaces))
        for namespace in self.namespaces:
            return state.count_pods(namespace, self.selector, topology, ALL_PODS)
        return None

    def __and__(self, other: PodQuery) -> PodQuery:
        scopes = [scope for scope in (self.namespaces, other.namespaces) if scope is not None]
        return PodQuery(self.selector & other.selector, frozenset.intersection(*scopes) if scopes else None)

    def __str__(self) -> str:
        if self.selector == NOTHING:
            return "a term with no labelSelector"
        names = sorted(self.namespaces or ())
        scope = f"namespace {' or '.join(names[:_MAX_NAMESPACES_NAMED]) or '(none selected)'}"
        scope = "any namespace" if self.namespaces is None else scope
        return f"{str(self.selector) or 'any labels'} in {scope}{' or others' * (len(names) > _MAX_NAMESPACES_NAMED)}"


class TermMatcher:
    def __init__(self, cache: SchedulerCache, namespaces: NamespaceLister) -> None:
        self._cache, self._namespaces = cache, namespaces

    def build_query(self, pod: Pod, term: AffinityTerm) -> PodQuery:
        """Return the pods that `term` of the incoming `pod` selects."""
        selector = term.namespace_selector
        if selector is None:
            return PodQuery(term.selector, frozenset(term.namespaces or (pod.metadata.namespace,)))
        # Older releases take every namespace if the selector matches no labels, even those that it should exclude.
        if selector == EVERYTHING or (
            selector.matches({}) and Feature.REAL_NAMESPACE_LABELS not in self._cache.release
        ):
            return PodQuery(term.selector, None)
        selected_namespaces = self._namespaces.select_namespaces(selector)
        return PodQuery(
            term.selector, selected_namespaces.union(term.namespaces) if term.namespaces else selected_namespaces
        )

    def find_term_groups(self, pod: Pod) -> list[TermGroup]:
        """Return the terms of assigned pods that select `pod`."""
        groups = self._cache.pod_index.by_term.find_matching(pod.metadata.namespace, pod.metadata.labels)
        for group in groups:
            if group.namespace == ALL_NAMESPACES:
                return [
                    candidate
                    for candidate in groups
                    if self._selects_namespace(candidate.term, candidate.namespace, pod)
                ]
        return groups

    def find_conflicting_terms(self, existing_pod: Pod, pod: Pod) -> set[AffinityTerm]:
        """Return the required anti-affinity terms of `existing_pod`, assigned or nominated, that exclude `pod`."""
        if existing_pod.spec.affinity is None:
            return set()
        node_name = existing_pod.node or existing_pod.status.nominated_node_name
        node = self._cache.nodes.get_node(self._cache.infos[node_name].row)
        return {
            term
            for term in existing_pod.spec.affinity_terms
            if is_required_anti_affinity(term)
            and term.topology_key in node.metadata.labels
            and self._selects_namespace(term, existing_pod.metadata.namespace, pod)
            and term.selector.matches(pod.metadata.labels)
        }

    def _selects_namespace(self, term: AffinityTerm, owner_namespace: str, pod: Pod) -> bool:
        namespace, selector = pod.metadata.namespace, term.namespace_selector
        if selector is None:
            return namespace in (term.namespaces or (owner_namespace,))
        return namespace in term.namespaces or selector.matches(self._namespaces.get_labels(namespace))


def is_required_anti_affinity(term: AffinityTerm) -> bool:
    return term.required and term.weight < 0
