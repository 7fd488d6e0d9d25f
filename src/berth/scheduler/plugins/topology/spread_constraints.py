"""Which spread constraints apply to a pod, and which pods and nodes each of them counts."""

from collections.abc import Hashable, Sequence

from berth.api.meta.selectors import EVERYTHING, NOTHING, Selector, build_selector, compile_selector
from berth.api.types.affinity import SpreadConstraint
from berth.api.types.pods import Pod
from berth.api.well_known import HOSTNAME_LABEL, ZONE
from berth.scheduler.cache.arrays import BoundedCache, Mask
from berth.scheduler.cache.cache import SchedulerCache
from berth.scheduler.cache.node_table import get_node_constraints
from berth.scheduler.cache.topology import Topology
from berth.scheduler.plugins.topology.listers import DefaultSelectorLister

type Constraints = Sequence[tuple[SpreadConstraint, Selector]]
SYSTEM_DEFAULTS = (SpreadConstraint(HOSTNAME_LABEL, 3, "ScheduleAnyway"), SpreadConstraint(ZONE, 5, "ScheduleAnyway"))
_NO_NODE_CONSTRAINTS = ((), None)


class ConstraintResolver:
    def __init__(
        self, cache: SchedulerCache, lister: DefaultSelectorLister, defaults: tuple[SpreadConstraint, ...]
    ) -> None:
        self._nodes, self._taints, self._lister, self._defaults = cache.nodes, cache.taints, lister, defaults
        self._eligible_by_labels: BoundedCache[Hashable, Topology] = cache.nodes.create_cache()
        self._eligible_by_taints: BoundedCache[Hashable, Topology] = cache.taints.create_cache()

    def get_constraints(self, pod: Pod) -> tuple[Constraints, Constraints]:
        """Return the hard constraints of `pod` and the soft ones, each with its selector."""
        hard, soft = [], []
        explicit = pod.spec.topology_spread_constraints
        default_selector = EVERYTHING if explicit else self._lister.get_default_selector(pod)
        for constraint in explicit or (() if default_selector == EVERYTHING else self._defaults):
            entry = constraint, _build_selector(constraint, pod) if explicit else default_selector
            if constraint.when_unsatisfiable == "DoNotSchedule":
                hard.append(entry)
            else:
                soft.append(entry)
        return hard, soft

    def get_eligible_topology(self, pod: Pod, required_keys_of: Constraints, constraint: SpreadConstraint) -> Topology:
        """Return the domains of `constraint`, over the nodes that pass its policies and have every required key."""
        nodes, spec = self._nodes, pod.spec
        topology, unlabeled = nodes.get_topology(constraint.topology_key), self.find_unlabeled_nodes(required_keys_of)
        topology = topology if required_keys_of else topology.with_empty_value  # the system defaults require no key
        honors_affinity = constraint.node_affinity_policy == "Honor"
        node_constraints = get_node_constraints(spec) if honors_affinity else _NO_NODE_CONSTRAINTS
        tolerations = spec.tolerations if constraint.node_taints_policy == "Honor" else None
        if unlabeled is None and node_constraints == _NO_NODE_CONSTRAINTS and tolerations is None:
            return topology
        cache = self._eligible_by_labels if tolerations is None else self._eligible_by_taints
        key = (topology, node_constraints, tolerations, *[other.topology_key for other, _ in required_keys_of])
        eligible = cache.get(key)
        if eligible is None:
            mask = nodes.all_nodes if node_constraints == _NO_NODE_CONSTRAINTS else nodes.match_pod_spec(spec)
            if unlabeled is not None:
                mask = mask & ~unlabeled
            if tolerations is not None:
                mask = mask & ~self._taints.match_untolerated(tolerations)
            eligible = cache.put(key, topology.restrict_to(mask))
        return eligible

    def find_unlabeled_nodes(self, constraints: Constraints) -> Mask | None:
        """Return the nodes that lack the topology key of one of `constraints`, or None if there are none."""
        unlabeled = None
        for constraint, _ in constraints:
            topology = self._nodes.get_topology(constraint.topology_key)
            if not topology.covers_all_nodes:
                unlabeled = topology.unlabeled if unlabeled is None else unlabeled | topology.unlabeled
        return unlabeled


def _build_selector(constraint: SpreadConstraint, pod: Pod) -> Selector:
    """kube-scheduler adds the pod's current values of `matchLabelKeys`, whatever the API server added before."""
    selector, labels = compile_selector(constraint.label_selector), pod.metadata.labels
    if not constraint.match_label_keys or selector is NOTHING:
        return selector
    return selector & build_selector({key: labels[key] for key in constraint.match_label_keys if key in labels})
