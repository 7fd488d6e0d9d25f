"""What the plugins prepare once for all the pods with the same spec, labels and owner, and a cache of that."""

from collections.abc import Callable, Sequence

import numpy as np
from msgspec.structs import replace

from berth.api.meta.label_index import LabelIndex
from berth.api.meta.selectors import Selector
from berth.api.types.pods import Pod
from berth.scheduler.cache.arrays import Scores
from berth.scheduler.cache.pod_deltas import PodDelta
from berth.scheduler.cache.pod_index import Counts, PodFilter, PodIndex
from berth.scheduler.cache.topology import Topology
from berth.scheduler.framework.feasible_nodes import FeasibleNodes
from berth.scheduler.framework.results import FilterResult, PreFilterFailure, Reservation

type PreFilter = Callable[[Pod], PreFilterFailure | None]
type Filter = Callable[[Pod, PodDelta | None], Sequence[FilterResult]]
type Scorer = Callable[[Pod, FeasibleNodes], Scores | int]  # weighted and read only; an int holds for every node
type Reserver = Callable[[Pod, int], Reservation | None]  # takes the chosen row
_MAX_CACHED_STATES = 1 << 15


class CycleState:
    """Each plugin that applies to the pod adds its functions, so an unused extension point costs nothing.

    Filters and scorers hold live counts, so they remain valid as pods are added and removed. Any change that could
    invalidate them evicts the state from the `CycleStateCache`.
    """

    __slots__ = (
        *("_pod_index", "affinity_filters", "constant_scores", "filters", "is_reusable", "pod", "pre_filters"),
        *("reservers", "scorers", "static_feasible", "static_results"),
    )

    def __init__(self, pod: Pod, pod_index: PodIndex) -> None:
        self.pod = pod
        self.pre_filters: tuple[PreFilter, ...] = ()
        self.static_results: list[FilterResult] = []  # those that depend on node labels and taints alone
        self.static_feasible: FeasibleNodes | None = None  # the nodes that `static_results` leave
        self.filters: list[Filter] = []
        self.affinity_filters: tuple[Filter, ...] = ()  # those of `filters` that an added pod can satisfy
        self.scorers: dict[str, Scorer] = {}
        self.constant_scores: dict[str, int] = {}  # weighted scores that are equal on every node
        self.reservers: tuple[Reserver, ...] = ()
        self.is_reusable = True
        self._pod_index = pod_index

    def applies_to(self, pod: Pod) -> bool:
        """Return whether this state also serves `pod`, which has the same spec."""
        prepared_metadata, other_metadata = self.pod.metadata, pod.metadata
        return (
            (prepared_metadata.labels is other_metadata.labels or prepared_metadata.labels == other_metadata.labels)
            and prepared_metadata.namespace == other_metadata.namespace
            and prepared_metadata.owner_references == other_metadata.owner_references
            and self.pod.status.nominated_node_name == pod.status.nominated_node_name
        )

    def may_match_pods(self, namespace: str, selector: Selector) -> bool:
        """Return False only if no assigned pod matches, which lets a plugin skip its arithmetic for this pod."""
        if self._pod_index.by_label.find_groups(namespace, selector):
            return True
        self.is_reusable = False
        return False

    def count_pods(
        self, namespace: str, selector: Selector, topology: Topology, pod_filter: PodFilter
    ) -> Counts | None:
        """Return the matching assigned pods by domain, as `PodIndex.count_pods` does, or None if there are none."""
        pod_index = self._pod_index
        groups = pod_index.by_label.find_groups(namespace, selector)
        if selector.expressions:
            pod_filter = replace(pod_filter, requirements=selector.expressions)
            if any(requirement.operator == "In" for requirement in selector.expressions):
                self.is_reusable = False  # a sum over groups is not live
        if not groups:
            self.is_reusable = False
            return None
        total = pod_index.count_pods(groups[0], topology, pod_filter)
        for group in groups[1:]:
            total = total + pod_index.count_pods(group, topology, pod_filter).astype(np.int32)
        return total


class CycleStateCache:
    """The cycle states of one profile that are valid in the pod index's current generation."""

    def __init__(self, pod_index: PodIndex) -> None:
        self._pod_index = pod_index
        self._generation = pod_index.generation
        self._term_groups_seen = 0
        self._states: dict[int, CycleState] = {}  # by the id of a spec
        self._pods: LabelIndex[Pod] = LabelIndex()
        self._stored_count = 0
        self._spec_ids_seen: set[int] = set()

    def get_state(self, pod: Pod) -> CycleState | None:
        pod_index = self._pod_index
        if self._generation != pod_index.generation:
            self._generation = pod_index.generation
            self._term_groups_seen = len(pod_index.new_term_groups)
            self._drop_states()
        elif self._term_groups_seen != len(pod_index.new_term_groups):
            for group in pod_index.new_term_groups[self._term_groups_seen :] if self._states else ():
                for matched_pod in self._pods.find_matching(group.namespace, group.term.selector):
                    self._states.pop(id(matched_pod.spec), None)
            self._term_groups_seen = len(pod_index.new_term_groups)
        state = self._states.get(id(pod.spec))
        return state if state is not None and state.applies_to(pod) else None

    def offer_state(self, state: CycleState) -> None:
        """Store `state` on the second use of its spec: DaemonSet pod specs are unique, and states hold masks."""
        spec_id = id(state.pod.spec)
        if spec_id not in self._spec_ids_seen:
            if len(self._spec_ids_seen) >= _MAX_CACHED_STATES:
                self._spec_ids_seen.clear()
            self._spec_ids_seen.add(spec_id)
        elif state.is_reusable:
            if self._stored_count >= _MAX_CACHED_STATES:
                self._drop_states()
            self._stored_count += 1
            self._states[spec_id] = state
            self._pods.add(replace(state.pod, key=str(self._stored_count)))

    def _drop_states(self) -> None:
        if self._stored_count:
            self._states, self._pods, self._stored_count = {}, LabelIndex(), 0
