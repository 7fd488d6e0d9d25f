"""The success criteria of a fix, for a single pod and for a workload."""

from berth.analysis.fixes.candidates import build_candidates
from berth.analysis.fixes.changes import ChangeSet
from berth.analysis.fixes.generators import pod_topology, workloads
from berth.analysis.fixes.search import Evaluation, FixGoal
from berth.analysis.fixes.targets import FixTarget
from berth.analysis.isolation import run_controllers
from berth.analysis.plan.skew import find_skewed_workloads
from berth.analysis.results import Finding, FindingCause
from berth.analysis.workload_diagnosis import find_stuck_workloads
from berth.api.meta.objects import Object
from berth.api.registry import SCALABLE_TYPES
from berth.api.types.pods import Pod
from berth.simulator.controllers.apps.daemon_sets import DaemonSetController
from berth.simulator.controllers.devices.controller import ResourceClaimController
from berth.simulator.controllers.lifecycle.garbage_collector import GarbageCollector
from berth.simulator.controllers.volumes.binder import PersistentVolumeController
from berth.simulator.controllers.volumes.claim_templates import EphemeralVolumeController
from berth.simulator.history import PodBound, PodEvicted
from berth.simulator.scheduling import SchedulerController

# A snapshot can contain workloads that are stuck for these causes. They are unrelated to scheduling.
_IGNORED_CAUSES = (FindingCause.UNREADY, FindingCause.TERMINATING, FindingCause.UNKNOWN)


class PodGoal(FixGoal):
    """Met when the pod fits a node without preemption, after DaemonSet pods are scheduled on any new node."""

    def __init__(self, target: FixTarget) -> None:
        self.cluster, self._target = target.cluster, target

    def build_initial_candidates(self) -> list[ChangeSet]:
        return build_candidates(self._target, self._target.owner)

    def evaluate_cluster(self, *, with_candidates: bool) -> Evaluation:
        cluster, target = self.cluster, self._target
        run_controllers(
            cluster, GarbageCollector, DaemonSetController, EphemeralVolumeController, PersistentVolumeController
        )
        run_controllers(cluster, ResourceClaimController)
        target.scheduler.queue.remove(target.owner.key)
        run_controllers(cluster, SchedulerController)
        if (pod := cluster.store.get(Pod, target.owner.key)) is None:
            return Evaluation()
        if (node_name := target.scheduler.schedule_pod(pod).node) and not pod.spec.scheduling_gates:
            return Evaluation(
                f"The pod then goes to {node_name}.", uses_reserved_node=target.is_reserved_node(node_name)
            )
        return Evaluation(candidates=build_candidates(target, pod) if with_candidates else [])


class WorkloadGoal(FixGoal):
    """Met when, in the idle cluster, all its pods are bound, its rollout is complete and no pod has been evicted."""

    def __init__(self, target: FixTarget) -> None:
        self.cluster, self._target = target.cluster, target
        self.first_record_index = len(self.cluster.history)

    def build_initial_candidates(self) -> list[ChangeSet]:
        target, pending_pods = self._target, self._target.list_pending_pods()
        changes = [*workloads.propose_outdated_pod_deletion(target, pending_pods[0])] if pending_pods else []
        if (unready_count := target.pod_count - getattr(target.owner.status, "ready_replicas", 0)) > 0:
            changes += workloads.propose_scale_down(target, unready_count)
        return [*((change,) for change in changes), *self._build_candidates(pending_pods, self._get_finding())]

    def evaluate_cluster(self, *, with_candidates: bool) -> Evaluation:
        cluster, target = self.cluster, self._target
        cluster.run_until_idle()
        records = cluster.history[self.first_record_index :]
        pending_pods, finding = target.list_pending_pods(), self._get_finding()
        if pending_pods or (finding is not None and finding.cause not in _IGNORED_CAUSES):
            return Evaluation(candidates=self._build_candidates(pending_pods, finding) if with_candidates else [])
        if any(type(record) is PodEvicted for record in records):
            return Evaluation()
        owner = self._get_current_owner()
        if isinstance(owner, SCALABLE_TYPES) and finding is None:
            replicas = owner.spec.replicas
            message = {1: "Its pod then runs.", 2: "Both pods then run."}.get(
                replicas, f"All {replicas:,} pods then run."
            )
        elif any(type(record) is PodBound and target.owns_pod(record.pod) for record in records):
            message = "Its pods are then placed."
        else:
            return Evaluation()
        return Evaluation(message, uses_reserved_node=target.uses_reserved_node(records))

    def _build_candidates(self, pending_pods: list[Pod], finding: Finding | None) -> list[ChangeSet]:
        target = self._target
        changes = [*workloads.propose_rollout_changes(target, self._get_current_owner())]
        if finding is not None and finding.cause is FindingCause.REFUSED:
            changes += workloads.propose_admission_changes(target, finding.details.denial)
        scheduling_candidates = build_candidates(target, pending_pods[-1]) if pending_pods else []
        return [*((change,) for change in changes), *scheduling_candidates]

    def _get_current_owner(self) -> Object | None:
        """Return the stored workload, which includes the changes under evaluation."""
        owner = self._target.owner
        return self.cluster.store.tables[owner.kind].get(owner.key)

    def _get_finding(self) -> Finding | None:
        return next(filter(self._concerns_target, find_stuck_workloads(self.cluster)), None)

    def _concerns_target(self, finding: Finding) -> bool:
        return finding.subject == self._target.workload


class SpreadGoal(WorkloadGoal):
    """Met when, in addition, the rollout ends within the maxSkew of each spread constraint."""

    def build_initial_candidates(self) -> list[ChangeSet]:
        return [tuple(pod_topology.propose_spread_per_revision(self._target))]

    def evaluate_cluster(self, *, with_candidates: bool) -> Evaluation:
        evaluation = super().evaluate_cluster(with_candidates=with_candidates)
        if not evaluation.success_message:
            return evaluation
        is_skewed = any(map(self._concerns_target, find_skewed_workloads(self.cluster, self.first_record_index)))
        return Evaluation() if is_skewed else Evaluation("Its rollout then ends evenly spread.")
