"""The cluster queries that lint checks share. Each result is computed on first use and cached."""

from collections.abc import Iterator
from functools import cached_property
from itertools import chain, islice

from berth.analysis.custom_resources import list_custom_resources
from berth.analysis.owners import list_unbound_pods
from berth.analysis.taints import find_near_miss_toleration, is_condition_taint
from berth.analysis.typos import find_label_correction
from berth.api.codec import get_pod_template
from berth.api.meta.label_index import LabelIndex
from berth.api.meta.objects import Labels, ObjectMeta
from berth.api.meta.selectors import EVERYTHING, Selector, build_selector, matches_requirements
from berth.api.registry import WORKLOAD_TYPES
from berth.api.types.nodes import NO_EXECUTE, NO_SCHEDULE, PREFER_NO_SCHEDULE, Node, Taint, Toleration, find_toleration
from berth.api.types.pods import Pod
from berth.api.well_known import POD_INDEX_LABEL, POD_NAME_LABEL
from berth.simulator.cluster import Cluster
from berth.simulator.scheduling import SchedulerController

_MAX_COMPARISONS = 500  # the taints or pods among which a typo is searched
_MAX_SUGGESTIONS = 100
_TAINT_EFFECTS = (NO_SCHEDULE, PREFER_NO_SCHEDULE, NO_EXECUTE)
# A controller adds these to each pod, so a template does not have them.
_PER_POD_LABELS = (POD_NAME_LABEL, POD_INDEX_LABEL)


class LintContext:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        cache = cluster.get_controller(SchedulerController).scheduler.cache
        self.nodes, self._assigned_pods = cache.update_node_table(), cache.pod_index.by_label
        self._taint_index = cache.taints
        self._near_misses: dict[tuple[Toleration, ...], list[tuple[Taint, Toleration]]] = {}
        self._suggestion_count = 0

    @cached_property
    def node_label_keys(self) -> set[str]:
        return {key for node in self.cluster.store.get_all(Node).values() for key in node.metadata.labels}

    @cached_property
    def operator_namespaces(self) -> set[str]:
        """The namespaces with a custom resource, whose operator may create pods that are not simulated."""
        return {finding.namespace or "default" for finding in list_custom_resources(self.cluster)}

    def find_near_misses(self, tolerations: tuple[Toleration, ...]) -> list[tuple[Taint, Toleration]]:
        """Return each untolerated taint with the unused one of `tolerations` that almost matches it."""
        if tolerations not in self._near_misses:
            unused_tolerations = [
                toleration
                for toleration in tolerations
                if not is_condition_taint(Taint(toleration.key))
                and not self._taint_index.find_tolerated((toleration,), *_TAINT_EFFECTS)
            ]
            self._near_misses[tolerations] = [
                (taint, near_miss)
                for taint in (self._distinct_taints if unused_tolerations else ())
                if not find_toleration(taint, tolerations)
                and (near_miss := find_near_miss_toleration(taint, unused_tolerations)) is not None
            ]
        return self._near_misses[tolerations]

    def matches_no_pod(self, namespace: str, selector: Selector) -> bool:
        """Return whether `selector` matches neither a pod nor a workload's pod template in `namespace`."""
        if _has_match(self._assigned_pods, namespace, selector):
            return False
        requirements = tuple(
            requirement for requirement in selector.requirements if requirement.key not in _PER_POD_LABELS
        )
        return not _has_match(self._potential_pods, namespace, build_selector({}, requirements))

    def suggest_label_correction(self, namespace: str, match_labels: Labels) -> str:
        """Return "; did you mean KEY=VALUE?" for a typo in `match_labels`; "" if none, or after _MAX_SUGGESTIONS."""
        self._suggestion_count += 1
        if self._suggestion_count > _MAX_SUGGESTIONS:
            return ""
        pods = chain.from_iterable(
            _iter_indexed_pods(index, namespace, EVERYTHING) for index in (self._potential_pods, self._assigned_pods)
        )
        correction = find_label_correction(
            match_labels, (pod.metadata.labels for pod in islice(pods, _MAX_COMPARISONS))
        )
        return f"; did you mean {'='.join(correction[1])}?" if correction else ""

    @cached_property
    def _distinct_taints(self) -> list[Taint]:
        taints = dict.fromkeys(
            Taint(taint.key, taint.value, taint.effect)
            for node in self.cluster.store.get_all(Node).values()
            for taint in node.spec.taints
            if not is_condition_taint(taint)
        )
        return list(taints)[:_MAX_COMPARISONS]

    @cached_property
    def _potential_pods(self) -> LabelIndex[Pod]:
        """The unbound pods, and one placeholder pod for the template of each top-level workload."""
        index: LabelIndex[Pod] = LabelIndex()
        store = self.cluster.store
        for pod in list_unbound_pods(store):
            index.add(pod)
        for workload_type in WORKLOAD_TYPES:
            for owner in store.tables[workload_type.kind].values():
                if owner.metadata.controller is None:
                    labels = get_pod_template(owner).metadata.labels
                    metadata = ObjectMeta(namespace=owner.metadata.namespace, labels=labels)
                    index.add(Pod(metadata=metadata, key=f"{workload_type.kind} {owner.key}"))
        return index


def _has_match(index: LabelIndex[Pod], namespace: str, selector: Selector) -> bool:
    pods = _iter_indexed_pods(index, namespace, selector)
    return any(matches_requirements(pod.metadata.labels, selector.expressions) for pod in pods)


def _iter_indexed_pods(index: LabelIndex[Pod], namespace: str, selector: Selector) -> Iterator[Pod]:
    """Yield the pods that `index` finds for `selector`, without checking `selector.expressions`."""
    return (pod for group in index.find_groups(namespace, selector) for pod in group.values())
