"""Runs one scenario on a cluster in steady state, and reports its impact on Services and workloads."""

from collections.abc import Sequence

from msgspec.structs import asdict

from berth.analysis.drill.availability import AvailabilityBaseline, AvailabilityTracker
from berth.analysis.drill.executor import StepExecutor
from berth.analysis.drill.out_of_service import OutOfServiceAdvisor
from berth.analysis.drill.results import Impact, RecoveryFailure, Scenario
from berth.analysis.drill.steps import Step
from berth.analysis.drill.timeline import build_timeline
from berth.analysis.drill.unrecovered_pods import explain_unrecovered_pods
from berth.analysis.isolation import suspend_endpoint_publishing
from berth.analysis.owners import get_workload
from berth.analysis.results import Finding, Workload
from berth.analysis.stages import Stage
from berth.api.types.network import Service
from berth.api.types.nodes import Node
from berth.api.types.pods import Pod
from berth.simulator.cluster import Cluster
from berth.simulator.controllers.pod_observer import PodObserver
from berth.simulator.kubelet.eviction_manager import EvictionManager
from berth.simulator.kubelet.node_liveness import is_node_down

MIN_OBSERVATION_SECONDS = 3600  # a permanent outage is counted up to at least this time
_NODE_BOUND_KINDS = (Pod.kind, "DaemonSet")  # losing such a pod with its node is not a finding
_EVICTION_LOOP_REASON = "it never reaches steady state: its pods are killed or evicted for memory repeatedly"


class ScenarioRunner:
    """Takes the baseline of `cluster`, which must be in steady state. Each rollback scope can run one scenario."""

    def __init__(self, cluster: Cluster, namespace: str | None = None) -> None:
        cluster.dispatch_changes()
        self.cluster, self._namespace = cluster, namespace
        self._stage, self._baseline = Stage(cluster), AvailabilityBaseline(cluster)

    def run(self, steps: Sequence[Step], *, explain: bool = True, include_all_services: bool = True) -> Scenario:
        """Execute `steps`. Without `include_all_services`, the result lists only the affected Services."""
        cluster, tracker = self.cluster, AvailabilityTracker(self._baseline)
        executor = StepExecutor(cluster, tracker, self._namespace)
        observer = cluster.get_controller(PodObserver)
        with suspend_endpoint_publishing(cluster), observer.observe_pods(tracker.observe_pods):
            executor.execute_steps(steps)
        start_time = self._stage.start_time
        scenario = Scenario(**asdict(self._stage.get_result(explain=explain)), name=", ".join(map(str, steps)))
        scenario.blocked = executor.blocked_evictions
        scenario.watched_s = max(cluster.now - start_time, MIN_OBSERVATION_SECONDS)
        looping_nodes = cluster.get_controller(EvictionManager).list_eviction_loop_nodes()
        scenario.stuck += [Finding("", name, Node.kind, _EVICTION_LOOP_REASON) for name in looping_nodes]
        self._add_impacts(scenario, tracker)
        records = cluster.history[self._stage.first_record_index :]
        scenario.timeline = build_timeline(executor.step_events, records, start_time, scenario.services)
        if include_all_services:
            affected_subjects = set(map(_get_subject, scenario.services))
            baseline_impacts = self._baseline.unaffected_services
            scenario.services += [
                impact for subject, impact in baseline_impacts.items() if subject not in affected_subjects
            ]
        return scenario

    def _add_impacts(self, scenario: Scenario, tracker: AvailabilityTracker) -> None:
        """A workload that ends with fewer ready pods is also added to `stuck`, even if the input has only its pods."""
        stuck = {finding.subject: finding for finding in scenario.stuck}
        known_failures = self._collect_failures(scenario)
        lost_pod_nodes = {pod.node for pods in tracker.lost_pods.values() for pod in pods.values()}
        advisor = OutOfServiceAdvisor(self.cluster, lost_pod_nodes)
        for impact in tracker.list_impacts(scenario.watched_s):
            subject = _get_subject(impact)
            (scenario.services if impact.kind == Service.kind else scenario.workloads).append(impact)
            if (
                impact.kind == "DaemonSet"
                and subject in stuck
                and self._lacks_only_down_pods(tracker, subject, scenario)
            ):
                scenario.stuck.remove(stuck[subject])
            if impact.ready_after < impact.ready_before:
                lost_pods = tracker.lost_pods[subject].values()
                failure = explain_unrecovered_pods(self.cluster, lost_pods, known_failures, advisor)
                impact.why, impact.failure_summary = str(failure), failure.summary
                if impact.kind not in (Service.kind, *_NODE_BOUND_KINDS) and subject not in stuck:
                    reason = f"{impact.ready_after} of {impact.ready_before} pods are ready: {failure}"
                    scenario.stuck.append(Finding(impact.namespace, impact.name, impact.kind, reason))

    def _collect_failures(self, scenario: Scenario) -> dict[Workload, RecoveryFailure]:
        """Return the failure of each workload that is stuck, or whose replacement is Pending or not evaluated."""
        store = self.cluster.store
        failures = {finding.subject: RecoveryFailure(finding.reason) for finding in scenario.stuck}
        for group in scenario.waiting:
            failures[group.workload] = RecoveryFailure("the replacement stays Pending", group.message)
        for finding in scenario.not_judged:
            if pod := store.get(Pod, finding.key):
                failures[get_workload(pod, store.tables)] = RecoveryFailure(f"the replacement is {finding.reason}")
        return failures

    def _lacks_only_down_pods(self, tracker: AvailabilityTracker, daemon_set: Workload, scenario: Scenario) -> bool:
        """Return whether every missing pod of `daemon_set` is on a failed node, where it is not needed."""
        has_pending_pod = any(group.workload == daemon_set for group in scenario.waiting)
        lost_pods = tracker.lost_pods[daemon_set].values()
        return not has_pending_pod and all(is_node_down(self.cluster, pod.node) for pod in lost_pods)


def _get_subject(impact: Impact) -> Workload:
    return Workload(impact.namespace, impact.name, impact.kind)
