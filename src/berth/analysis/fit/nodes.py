"""Searches for the minimum number of new nodes with which the scheduler's own placement lets every pod start."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import islice
from typing import NamedTuple

from berth.analysis.fit.devices import DeviceSource
from berth.analysis.fit.results import Shortfall
from berth.analysis.results import Finding, FindingCause, StageResult, Workload
from berth.analysis.stages import Stage, simulate_apply_with_service_check
from berth.analysis.workloads import iter_applied_objects
from berth.api.limits import MAX_NODES
from berth.api.meta.objects import make_key
from berth.api.types.nodes import Node
from berth.api.types.pods import Pod
from berth.api.well_known import ZONE
from berth.manifests.loader import Manifest
from berth.manifests.node_spec import NodeGroupSpec, make_nodes
from berth.manifests.sources import Progress
from berth.simulator import faults
from berth.simulator.apiserver import operations
from berth.simulator.cluster import ASSUMPTIONS, Cluster
from berth.simulator.kubectl.apply import apply_manifests
from berth.simulator.kubelet.node_liveness import is_node_down

type NodeCounts = tuple[int, ...]  # the number of new nodes in each group
type _NodesByGroup = list[list[Node]]

_MAX_LINEAR_SEARCH_WRITES = 30_000  # after this many simulated writes, the search becomes exponential and then binary
# The causes of pods that have a node but cannot start on it.
_START_FAILURE_CAUSES = (FindingCause.REPLACEMENT_LOOP, FindingCause.MISSING_NODE, FindingCause.MULTI_ATTACH)
_FORCE_DELETE_ASSUMPTION = (
    "A StatefulSet's pods on a failed node count as force-deleted, so that there is room for them; "
    "those whose volumes are in a failed zone are left out."
)


class _Rejection(NamedTuple):
    """The reason that a node count is insufficient."""

    shortfall: Shortfall
    is_final: bool  # whether every larger count is insufficient too


class NodeSearch:
    """Simulates candidate node counts on `cluster`, which must be in steady state, and rolls each one back."""

    def __init__(
        self,
        cluster: Cluster,
        manifests: Sequence[Manifest],
        groups: Sequence[NodeGroupSpec],
        survive: str | None,
        progress: Progress | None,
    ) -> None:
        self._device_sources = [DeviceSource(cluster, group, manifests) for group in groups]
        self.assumptions = {text: None for source in self._device_sources for text in source.list_assumptions()}
        self._cluster, self._manifests, self._groups = cluster, manifests, groups
        self._survive, self._progress = survive, progress
        existing_objects = [obj for _, obj in iter_applied_objects(cluster, manifests)]
        workloads = {Workload(obj.metadata.namespace, obj.metadata.name, obj.kind) for obj in existing_objects}
        self._stage = Stage(cluster, is_initial=not manifests, included_workloads=workloads)
        self._evaluate_counts = cache(self._simulate_counts)
        self._last_failed_domain = ""  # it is the most likely to fail again, so it is simulated first
        self._write_count = 0

    @property
    def adds_devices(self) -> bool:
        return any(source.has_devices for source in self._device_sources)

    def find_min_counts(self) -> tuple[NodeCounts | None, Shortfall | None]:
        """Return the counts, or None if none suffice, and the shortfall with one node fewer.

        Greedy scheduling is not monotonic in the node count, so small totals are all tried.
        """
        max_total = MAX_NODES - len(self._cluster.store.get_all(Node))
        total, insufficient_total = 0, -1
        while (rejection := self._evaluate_counts(self._distribute_total(total))) is not None:
            if rejection.is_final or total >= max_total:
                return None, rejection.shortfall
            next_total = total + 1 if self._write_count < _MAX_LINEAR_SEARCH_WRITES else 2 * total + 1
            insufficient_total, total = total, min(next_total, max_total)
        counts = self._bisect_counts(self._distribute_total, insufficient_total, total)
        while len(counts) > 1 and (reduced_counts := self._reduce_counts(counts)) is not None:
            counts = reduced_counts
        smaller_counts = (_replace_count(counts, index, count - 1) for index, count in enumerate(counts) if count)
        rejections = filter(None, map(self._evaluate_counts, smaller_counts))
        return counts, next((rejection.shortfall for rejection in rejections), None)

    def simulate_plan(self, counts: NodeCounts) -> StageResult:
        """Return what `plan` reports for the cluster with `counts` new nodes."""
        with self._cluster.rollback_scope():
            self._add_nodes(counts)
            if self._manifests:
                return simulate_apply_with_service_check(self._cluster, self._manifests, explain=False)
            return self._stage.get_result(explain=False)

    def build_nodes(self, counts: NodeCounts) -> _NodesByGroup:
        groups = map(NodeGroupSpec.with_count, self._groups, counts, strict=False)
        nodes = iter(make_nodes(groups, self._cluster.store.get_all(Node), self._cluster.release))
        return [list(islice(nodes, count)) for count in counts]

    def _distribute_total(self, total: int) -> NodeCounts:
        quotient, remainder = divmod(total, len(self._groups))
        return tuple(quotient + (index < remainder) for index in range(len(self._groups)))

    def _reduce_counts(self, counts: NodeCounts) -> NodeCounts | None:
        """Return sufficient counts with a smaller total: fewer nodes in one group, or one group alone."""
        for base_counts in (counts, (0,) * len(counts)):
            for index in range(len(counts)):
                build_counts = partial(_replace_count, base_counts, index)
                max_count = (counts[index] if base_counts is counts else sum(counts)) - 1
                if max_count >= 0 and self._evaluate_counts(build_counts(max_count)) is None:
                    return self._bisect_counts(build_counts, -1, max_count)
        return None

    def _bisect_counts(
        self, build_counts: Callable[[int], NodeCounts], insufficient: int, sufficient: int
    ) -> NodeCounts:
        while sufficient - insufficient > 1:
            middle = (sufficient + insufficient) // 2
            if self._evaluate_counts(build_counts(middle)) is None:
                sufficient = middle
            else:
                insufficient = middle
        return build_counts(sufficient)

    def _add_nodes(self, counts: NodeCounts) -> _NodesByGroup:
        new_nodes = self.build_nodes(counts)
        for source, nodes in zip(self._device_sources, new_nodes, strict=True):
            stored_nodes = [operations.create_object(self._cluster, node) for node in nodes]
            for device_object in source.build_objects(stored_nodes):
                operations.create_object(self._cluster, device_object)
        self._cluster.run_until_idle()
        return new_nodes

    def _simulate_counts(self, counts: NodeCounts) -> _Rejection | None:
        """Return None if `counts` are sufficient."""
        cluster, start_revision = self._cluster, self._cluster.store.revision
        with cluster.rollback_scope():
            self._report_progress(f"Trying {sum(counts):,} more nodes")
            new_nodes = self._add_nodes(counts)
            apply_manifests(cluster, self._manifests)
            cluster.run_until_idle()
            self._write_count += cluster.store.revision - start_revision + len(cluster.store.get_all(Node))
            self.assumptions |= cluster.state[ASSUMPTIONS]
            return self._check_stage(self._stage, new_nodes, None) or self._simulate_failures(new_nodes)

    def _simulate_failures(self, new_nodes: _NodesByGroup) -> _Rejection | None:
        """Fail each node or zone in turn, and return the first rejection."""
        cluster, stage, new_count = self._cluster, Stage(self._cluster), _count_nodes(new_nodes)
        domains = sorted(self._iter_failure_domains(), key=lambda entry: entry[0] != self._last_failed_domain)
        ready_nodes = {name for name, node in cluster.store.get_all(Node).items() if node.ready}
        for position, (domain, node_names) in enumerate(domains, 1):
            self._report_progress(f"Trying {new_count:,} more nodes: failure {position:,} of {len(domains):,}")
            if ready_nodes.issubset(node_names):  # Kubernetes then evicts nothing, so no pod would become Pending
                is_final = self._survive == "zone" and self._covers_every_zone(new_nodes)
                advice = f"label={ZONE}=NAME" if self._groups[0].topologies else "zones=2"
                reason = "no node is left" + f": the new ones are in the same zone, so give them {advice}" * is_final
                return _Rejection(Shortfall(nodes=new_count, failure=domain, reason=reason), is_final)
            start_revision = cluster.store.revision
            with cluster.rollback_scope():
                self._fail_nodes(node_names)
                self._write_count += cluster.store.revision - start_revision
                self.assumptions |= cluster.state[ASSUMPTIONS]
                if (rejection := self._check_stage(stage, new_nodes, domain)) is not None:
                    self._last_failed_domain = domain
                    return rejection
        return None

    def _iter_failure_domains(self) -> Iterator[tuple[str, list[str]]]:
        """Yield the name and the nodes of each failure domain that has a pod to reschedule."""
        domains: defaultdict[str, list[str]] = defaultdict(list)
        for name, node in sorted(self._cluster.store.get_all(Node).items()) if self._survive else ():
            if domain := (node.zone if self._survive == "zone" else name):
                domains[domain].append(name)
        return ((domain, names) for domain, names in domains.items() if not all(map(self._is_empty_node, names)))

    def _fail_nodes(self, node_names: list[str]) -> None:
        cluster = self._cluster
        for name in node_names:
            faults.fail_node(cluster, name)
        cluster.run_until_idle()
        for pod in [pod for name in node_names for pod in cluster.store.list_node_pods(name) if pod.terminating]:
            if _get_owner_kind(pod) == "StatefulSet":
                self.assumptions[_FORCE_DELETE_ASSUMPTION] = None
                if self._survive == "node" or not any(volume.persistent_volume_claim for volume in pod.spec.volumes):
                    operations.delete_object(cluster, pod, grace_seconds=0)
        cluster.run_until_idle()

    def _check_stage(self, stage: Stage, new_nodes: _NodesByGroup, failed_domain: str | None) -> _Rejection | None:
        """Return None if every pod of `stage` can start. After the loss of `failed_domain`, it only needs a node."""
        result, new_count = stage.get_result(explain=False), _count_nodes(new_nodes)
        if unevaluated := result.not_judged:
            # Pods with claims are not evaluated until some node has devices.
            is_final = not any(
                group.devices and not nodes for group, nodes in zip(self._groups, new_nodes, strict=True)
            )
            reason = f"Pod {unevaluated[0].key} is {unevaluated[0].reason}"
            shortfall = Shortfall(nodes=new_count, failure=failed_domain, reason=reason, not_judged=unevaluated)
            return _Rejection(shortfall, is_final)
        for finding in result.stuck if failed_domain is None else ():
            if finding.cause is FindingCause.REFUSED:
                return _Rejection(_build_stuck_shortfall(finding, new_count), is_final=True)
            if finding.cause in _START_FAILURE_CAUSES and not result.waiting:
                return _Rejection(_build_stuck_shortfall(finding, new_count), self._has_spare_nodes(new_nodes, result))
        if not result.waiting:
            return None
        group = result.waiting[0]
        reason = f"{group.workload} has {len(group.pods):,} Pending: {group.message}"
        shortfall = Shortfall(nodes=new_count, failure=failed_domain, reason=reason, waiting=stage.get_result().waiting)
        return _Rejection(shortfall, self._has_spare_nodes(new_nodes, result))

    def _has_spare_nodes(self, new_nodes: _NodesByGroup, result: StageResult) -> bool:
        """Return whether every group has an empty new node in every zone, so that further nodes would stay empty."""
        cluster, names_by_group_and_zone = self._cluster, defaultdict(list)
        for group_index, nodes in enumerate(new_nodes):
            for node in nodes:
                names_by_group_and_zone[group_index, node.zone].append(node.key)
        pods = cluster.store.get_all(Pod)
        pending_pods = [pods[make_key(group.workload.namespace, group.pods[0])] for group in result.waiting]
        constraints = (constraint for pod in pending_pods for constraint in pod.spec.topology_spread_constraints)
        min_domains = max((constraint.min_domains or 1 for constraint in constraints), default=1)
        if not self._covers_every_zone(new_nodes) or min(map(len, new_nodes)) < min_domains:
            return False
        live_names = (
            [name for name in names if not is_node_down(cluster, name)] for names in names_by_group_and_zone.values()
        )
        return all(any(map(self._is_empty_node, names)) if names else self._survive == "zone" for names in live_names)

    def _covers_every_zone(self, new_nodes: _NodesByGroup) -> bool:
        return all(len(nodes) >= group.zone_count for group, nodes in zip(self._groups, new_nodes, strict=True))

    def _is_empty_node(self, name: str) -> bool:
        """Return whether node `name` has only finished, DaemonSet and static pods."""
        pods = self._cluster.store.list_node_pods(name)
        return all(pod.finished or _get_owner_kind(pod) in ("DaemonSet", "Node") for pod in pods)

    def _report_progress(self, text: str) -> None:
        if self._progress is not None:
            self._progress(text)


def _build_stuck_shortfall(finding: Finding, node_count: int) -> Shortfall:
    return Shortfall(nodes=node_count, reason=f"{finding.kind} {finding.key}: {finding.reason}")


def _get_owner_kind(pod: Pod) -> str:
    return owner.kind if (owner := pod.metadata.controller) else ""


def _count_nodes(nodes_by_group: _NodesByGroup) -> int:
    return sum(map(len, nodes_by_group))


def _replace_count(counts: NodeCounts, index: int, count: int) -> NodeCounts:
    return *counts[:index], count, *counts[index + 1 :]
