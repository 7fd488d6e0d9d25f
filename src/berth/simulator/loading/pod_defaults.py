"""Applies admission defaults to the hand-written pods of a dump. No pod is denied."""

from collections.abc import Collection

from msgspec.structs import replace

from berth.api.defaulting.pods import with_label_keys_merged, with_late_pod_level_defaults, with_pod_defaults
from berth.api.meta.objects import ObjectMeta
from berth.api.releases import Feature
from berth.api.types.pods import Pod, PodSpec
from berth.api.types.policy import LimitRange, Overhead, PriorityClass, RuntimeClass
from berth.api.well_known import JOB_TRACKING_FINALIZER
from berth.simulator.admission.chain import AdmissionChain
from berth.simulator.admission.default_toleration_seconds import DEFAULT_TOLERATIONS, add_default_tolerations
from berth.simulator.admission.policy_index import INFERRED_CLASSES, PolicyIndex
from berth.simulator.admission.priority import SYSTEM_PRIORITIES
from berth.simulator.cluster import Cluster
lazy from berth.simulator.controllers.apps.daemon_pods import add_daemon_tolerations


def complete_pods(cluster: Cluster, pods: Collection[Pod], input_uids: set[str]) -> None:
    """Apply the defaults to `pods` in place. Replicas that share a spec still share one afterwards."""
    policies = cluster.get_controller(PolicyIndex)
    has_policies = bool(cluster.store.get_all(LimitRange) or policies.get_default_priority_class().key)
    completed_specs: dict[int, PodSpec] = {}  # by the id of the decoded spec, negated for bound pods
    namespaces: dict[int, str] = {}
    merged_specs: dict[int, PodSpec] = {}
    for pod in pods:
        meta, spec_id = pod.metadata, -id(pod.spec) if pod.node else id(pod.spec)
        spec = completed_specs.get(spec_id)
        if spec is None or (has_policies and namespaces[spec_id] != meta.namespace):
            spec = completed_specs[spec_id] = _complete_spec(cluster, pod, has_policies, input_uids)
            namespaces[spec_id] = meta.namespace
        if spec.affinity or spec.topology_spread_constraints:
            merged_spec = with_label_keys_merged(spec, meta.labels)
            if merged_spec is not spec:
                spec = merged_specs[spec_id] = (
                    merged_specs[spec_id] if merged_specs.get(spec_id) == merged_spec else merged_spec
                )
        pod.spec = spec
        if meta.finalizers:  # berth counts a Job's pods without its tracking finalizer
            meta.finalizers = tuple(finalizer for finalizer in meta.finalizers if finalizer != JOB_TRACKING_FINALIZER)
    if cluster.settings.real_time:
        for pod in pods:
            phase = pod.status.phase or ("Running" if pod.node else "Pending")
            pod.status = replace(pod.status, phase=phase, qos_class=pod.get_qos_class(cluster.release))


def _complete_spec(cluster: Cluster, pod: Pod, has_policies: bool, input_uids: set[str]) -> PodSpec:
    spec, owners = pod.spec, pod.metadata.owner_references
    if owners and owners[0].kind == "DaemonSet" and pod.node and spec.priority is None:
        spec = add_daemon_tolerations(spec)
    if has_policies or spec.priority_class_name or spec.runtime_class_name:
        _infer_classes(cluster, spec)
        # A policy does not affect a pod that predates it. Only a real pod has both a priority and a uid.
        if spec.priority is None or pod.metadata.uid not in input_uids:
            spec = cluster.get_controller(AdmissionChain).evaluate_spec(spec, pod.metadata.namespace).spec
            if spec.priority is None:
                cluster.record_assumption(
                    f"PriorityClass {spec.priority_class_name} is not listed: its listed pods get priority 0."
                )
    spec = with_pod_defaults(spec)
    if spec.resources and pod.spec.priority is None and Feature.LATE_POD_LEVEL_DEFAULTS in cluster.release:
        spec = with_late_pod_level_defaults(spec)
    spec.tolerations = add_default_tolerations(spec.tolerations) if spec.tolerations else DEFAULT_TOLERATIONS
    if spec.priority is None:
        spec.priority = 0
    if spec.preemption_policy is None:
        spec.preemption_policy = "PreemptLowerPriority"
    return spec


def _infer_classes(cluster: Cluster, spec: PodSpec) -> None:
    """Record the PriorityClass and RuntimeClass that an admitted `spec` implies, in case the input lacks them."""
    if spec.priority is None:
        return
    if (name := spec.priority_class_name) and name not in SYSTEM_PRIORITIES:
        policy = spec.preemption_policy or "PreemptLowerPriority"
        inferred_class = PriorityClass(metadata=ObjectMeta(name), value=spec.priority, preemption_policy=policy)
        cluster.state.set(INFERRED_CLASSES, (PriorityClass.kind, name), inferred_class)
    if runtime := spec.runtime_class_name:
        overhead = Overhead(spec.overhead) if spec.overhead else None
        cluster.state.set(
            INFERRED_CLASSES,
            (RuntimeClass.kind, runtime),
            RuntimeClass(metadata=ObjectMeta(runtime), overhead=overhead),
        )
