"""Injects the faults of a drill's steps into a cluster, and advances its clock between them."""

from collections.abc import Sequence

from berth.analysis.drill.availability import AvailabilityTracker
from berth.analysis.drill.results import BlockedEviction, TimelineEvent
from berth.analysis.drill.steps import Step, StepVerb
from berth.analysis.lookup import find_pod
from berth.analysis.taints import has_control_plane_role
from berth.api.meta.quantities import format_resource_amount
from berth.api.types.nodes import Node
from berth.api.well_known import NOT_READY_TAINT, UNREACHABLE_TAINT
from berth.simulator import faults
from berth.simulator.cluster import Cluster
from berth.simulator.kubectl.drain import drain_nodes
from berth.simulator.kubelet.node_liveness import is_node_down

# Consecutive steps with the same one of these verbs are simultaneous.
_SIMULTANEOUS_VERBS = (StepVerb.FAIL, StepVerb.RECOVER, StepVerb.TAINT, StepVerb.USE)
_DRAIN_ASSUMPTION = "A drain is run with --ignore-daemonsets --delete-emptydir-data --force."
_CONTROL_PLANE_ASSUMPTION = (
    "The control plane is assumed to outlive the control-plane nodes that fail. If it loses its etcd quorum or its "
    "last API server, nothing is evicted or replaced."
)
_CONDITION_TAINT_ASSUMPTION = (
    "Kubernetes removes a not-ready or unreachable taint from a node that is Ready. To test one, use --fail."
)


class StepExecutor:
    """Executes the steps of one scenario. `namespace` is the default for the pod name of a `use` step."""

    def __init__(self, cluster: Cluster, tracker: AvailabilityTracker, namespace: str | None) -> None:
        self.step_events: list[TimelineEvent] = []
        self.blocked_evictions: list[BlockedEviction] = []
        self._cluster, self._tracker, self._namespace = cluster, tracker, namespace
        self._start_time = cluster.now
        self._drained_nodes: set[str] = set()

    def execute_steps(self, steps: Sequence[Step]) -> None:
        """Run the cluster until idle after each of `steps`, unless the next one is simultaneous or is a `wait`."""
        cluster = self._cluster
        for step, next_step in zip(steps, (*steps[1:], None), strict=True):
            if step.verb is StepVerb.WAIT:
                cluster.run_until_idle(until=cluster.now + step.get_seconds())
                continue
            self._inject_fault(step)
            if next_step is None or not (next_step.verb is StepVerb.WAIT or _are_simultaneous(step, next_step)):
                cluster.run_until_idle()
            elif step.verb is StepVerb.TAINT:  # each taint is observed separately, so the first one sets the deadline
                cluster.run_until_idle(until=cluster.now)
        cluster.run_until_idle()

    def _inject_fault(self, step: Step) -> None:
        if step.verb is StepVerb.USE:
            self._set_memory_usage(step)
            return
        nodes = faults.find_nodes(self._cluster, step.target)
        if len(nodes) == 1:
            subject, verb_suffix = nodes[0].key, "s"
        else:
            subject, verb_suffix = f"{len(nodes):,} nodes ({step.target})", ""
        match step.verb:
            case StepVerb.DRAIN:
                self._record_step(f"the drain of {subject} begins")
                self._drain_nodes(nodes)
            case StepVerb.TAINT:
                self._record_step(f"{subject} get{verb_suffix} the taint {step.get_taint()}")
                self._taint_nodes(nodes, step)
            case StepVerb.FAIL:
                self._record_step(f"{subject} die{verb_suffix}")
                self._fail_nodes(nodes)
            case StepVerb.RECOVER:
                self._record_step(f"{subject} recover{verb_suffix}")
                self._recover_nodes(nodes)

    def _set_memory_usage(self, step: Step) -> None:
        pod, usage_bytes = find_pod(self._cluster.store, step.target, self._namespace), step.get_memory_bytes()
        self._record_step(f"{pod.key} uses {format_resource_amount('memory', usage_bytes)} of memory on {pod.node}")
        faults.set_memory_usage(self._cluster, pod, usage_bytes)

    def _drain_nodes(self, nodes: Sequence[Node]) -> None:
        names = [node.key for node in nodes]
        self._cluster.record_assumption(_DRAIN_ASSUMPTION)
        self._drained_nodes.update(names)
        for pod, reason in drain_nodes(self._cluster, names):
            self.blocked_evictions.append(BlockedEviction(pod.metadata.namespace, pod.metadata.name, pod.node, reason))

    def _taint_nodes(self, nodes: Sequence[Node], step: Step) -> None:
        taint = step.get_taint()
        for node in nodes:
            faults.taint_node(self._cluster, node.key, taint)
        if taint.key in (NOT_READY_TAINT, UNREACHABLE_TAINT):
            self._cluster.record_assumption(_CONDITION_TAINT_ASSUMPTION)

    def _fail_nodes(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            faults.fail_node(self._cluster, node.key)
            self._tracker.observe_node(node.key, is_down=True)
        if any(map(has_control_plane_role, nodes)):
            self._cluster.record_assumption(_CONTROL_PLANE_ASSUMPTION)

    def _recover_nodes(self, nodes: Sequence[Node]) -> None:
        """A node that was cordoned before it failed stays cordoned, unless this scenario drained it."""
        for node in nodes:
            if node.key in self._drained_nodes or not is_node_down(self._cluster, node.key):
                faults.uncordon_node(self._cluster, node.key)
            faults.recover_node(self._cluster, node.key)
            self._tracker.observe_node(node.key, is_down=False)

    def _record_step(self, text: str) -> None:
        self.step_events.append(TimelineEvent(round(self._cluster.now - self._start_time, 3), "step", text))


def _are_simultaneous(step: Step, next_step: Step) -> bool:
    """Two `use` steps for the same pod are sequential, because a pod has one memory usage at a time."""
    if step.verb is not next_step.verb or step.verb not in _SIMULTANEOUS_VERBS:
        return False
    return step.verb is not StepVerb.USE or step.target != next_step.target
