"""Builds a cluster with all of its controllers."""

from collections.abc import Mapping

from berth.scheduler.framework.profile import Profile
from berth.simulator.admission.chain import AdmissionChain
from berth.simulator.admission.policy_index import PolicyIndex
from berth.simulator.admission.resource_quota import ResourceQuotaController
from berth.simulator.apiserver.service_allocator import ServiceAllocator
from berth.simulator.cluster import Cluster, Settings
from berth.simulator.controllers.adoption import AdoptionController
from berth.simulator.controllers.apps.daemon_sets import DaemonSetController
from berth.simulator.controllers.apps.deployments import DeploymentController
from berth.simulator.controllers.apps.replica_set_status import ReplicaSetStatusController
from berth.simulator.controllers.apps.replica_sets import ReplicaSetController, ReplicationManager
from berth.simulator.controllers.apps.stateful_sets import StatefulSetController
from berth.simulator.controllers.batch.cron_jobs import CronJobController
from berth.simulator.controllers.batch.jobs import JobController
from berth.simulator.controllers.devices.controller import ResourceClaimController
from berth.simulator.controllers.lifecycle.disruption import DisruptionController
from berth.simulator.controllers.lifecycle.garbage_collector import GarbageCollector
from berth.simulator.controllers.lifecycle.node_lifecycle import NodeLifecycleController
from berth.simulator.controllers.lifecycle.pod_gc import PodGCController
from berth.simulator.controllers.lifecycle.taint_eviction import TaintEvictionController
from berth.simulator.controllers.missing_owners import MissingOwnerController
from berth.simulator.controllers.pod_informer import PodInformer
from berth.simulator.controllers.pod_observer import PodObserver
from berth.simulator.controllers.replacement_backoff import ReplacementBackoffController
from berth.simulator.controllers.unavailable_workloads import UnavailableWorkloadIndex
from berth.simulator.controllers.volumes.attach_detach import AttachDetachController
from berth.simulator.controllers.volumes.binder import PersistentVolumeController
from berth.simulator.controllers.volumes.claim_templates import EphemeralVolumeController
from berth.simulator.kubelet.eviction_manager import EvictionManager
from berth.simulator.kubelet.kubelet import Kubelet
from berth.simulator.kubelet.resize import ResizeManager
from berth.simulator.network.endpoints import EndpointsController
from berth.simulator.scheduling import SchedulerController


def create_cluster(now: float, settings: Settings, profiles: Mapping[str, Profile] | None = None) -> Cluster:
    """Return an empty cluster. Workload controllers precede the scheduler, so that it gets pods in batches."""
    cluster = Cluster(now, settings)
    cluster.add_controller(PodInformer(cluster))
    status_controller = ReplicaSetStatusController(cluster)
    for base_controller in (
        PolicyIndex,
        AdmissionChain,
        ResourceQuotaController,
        ServiceAllocator,
        ReplacementBackoffController,
        UnavailableWorkloadIndex,
        GarbageCollector,
        AdoptionController,
    ):
        cluster.add_controller(base_controller(cluster))
    # Node conditions and taints are updated before workload controllers and the scheduler run. A DaemonSet also deletes
    # a pod under a NoExecute taint, but that deletion would not be recorded as an eviction.
    for node_controller in (PodObserver, Kubelet, ResizeManager, NodeLifecycleController, TaintEvictionController):
        cluster.add_controller(node_controller(cluster))
    cluster.add_controller(AttachDetachController(cluster, cluster.get_controller(Kubelet).requeue_pods))
    # A ReplicaSet reconciles each scaling step before its Deployment takes the next.
    for replica_controller in (ReplicaSetController, ReplicationManager, DeploymentController):
        cluster.add_controller(replica_controller(cluster, status_controller))
    for workload_controller in (
        StatefulSetController,
        DaemonSetController,
        CronJobController,
        JobController,
        MissingOwnerController,
        EphemeralVolumeController,
        PersistentVolumeController,
        DisruptionController,
    ):
        cluster.add_controller(workload_controller(cluster))
    claim_controller = ResourceClaimController(cluster, cluster.get_controller(Kubelet).requeue_pods)
    cluster.add_controller(claim_controller)
    scheduler = cluster.add_controller(SchedulerController(cluster, profiles)).scheduler
    scheduler.get_missing_input_reason = claim_controller.get_missing_input_reason
    for late_controller in (EvictionManager, PodGCController, EndpointsController):
        cluster.add_controller(late_controller(cluster))
    cluster.add_controller(status_controller)
    return cluster
