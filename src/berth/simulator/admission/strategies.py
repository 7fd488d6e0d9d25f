"""The fields that the API server itself sets for each kind. Upstream does this in its registry strategies."""

from functools import lru_cache

from msgspec.structs import replace

from berth.api.codec import decode_template
from berth.api.defaulting.pods import with_container_defaults, with_late_pod_level_defaults, with_pod_defaults
from berth.api.meta.objects import Condition, Namespace
from berth.api.meta.selectors import LabelSelector
from berth.api.releases import Feature
from berth.api.types.network import Service
from berth.api.types.pods import Pod, PodStatus
from berth.api.types.storage import PersistentVolume, PersistentVolumeClaim, PersistentVolumeStatus
from berth.api.types.workloads import Job
from berth.api.well_known import (
    CONTROLLER_UID_LABEL,
    LEGACY_CONTROLLER_UID_LABEL,
    LEGACY_JOB_NAME_LABEL,
    NAMESPACE_NAME_LABEL,
)
from berth.simulator.admission.interface import AdmissionRequest, MutatingPlugin
from berth.simulator.apiserver.service_allocator import ServiceAllocator
from berth.simulator.controllers.templates import add_template_labels

SCHEDULING_GATED_MESSAGE = "Scheduling is blocked due to non-empty scheduling gates"


class PodStrategy(MutatingPlugin):
    """Applies the defaults that a pod gets and a pod template does not."""

    object_types = (Pod,)
    is_cacheable_by_spec = True

    def mutate(self, request: AdmissionRequest[Pod]) -> None:
        if request.old is None or request.obj.spec is not request.old.spec:
            is_deferred = Feature.LATE_POD_LEVEL_DEFAULTS in self.cluster.release
            apply_defaults = with_container_defaults if is_deferred else with_pod_defaults
            request.obj = replace(request.obj, spec=apply_defaults(request.obj.spec))


class PodLevelDefaults(MutatingPlugin):
    """Defaults a pod's `spec.resources` after the other mutating plugins, in the releases that do so."""

    object_types = (Pod,)
    is_cacheable_by_spec = True

    def mutate(self, request: AdmissionRequest[Pod]) -> None:
        pod, old = request.obj, request.old
        resources = pod.spec.resources or (old or pod).spec.resources
        if resources is None or Feature.LATE_POD_LEVEL_DEFAULTS not in self.cluster.release:
            return
        if pod.spec.resources is None:  # an update from a client that does not know the field
            request.obj = replace(pod, spec=replace(pod.spec, resources=resources))
        elif old is None or resources != old.spec.resources:
            request.obj = replace(pod, spec=with_late_pod_level_defaults(pod.spec))


class NamespaceStrategy(MutatingPlugin):
    object_types = (Namespace,)

    def mutate(self, request: AdmissionRequest[Namespace]) -> None:
        request.obj = apply_namespace_defaults(request.obj)


class ServiceStrategy(MutatingPlugin):
    object_types = (Service,)

    def mutate(self, request: AdmissionRequest[Service]) -> None:
        request.obj = self.cluster.get_controller(ServiceAllocator).allocate_service(request.obj, request.old)


class JobStrategy(MutatingPlugin):
    object_types = (Job,)

    def mutate(self, request: AdmissionRequest[Job]) -> None:
        if request.old is None:
            request.obj = add_generated_selector(request.obj)


class StorageStrategy(MutatingPlugin):
    """Resets the status of a new claim or volume."""

    object_types = (PersistentVolumeClaim, PersistentVolume)

    def mutate(self, request: AdmissionRequest[PersistentVolumeClaim | PersistentVolume]) -> None:
        if request.old is not None:
            return
        if isinstance(obj := request.obj, PersistentVolumeClaim):
            request.obj = replace(obj, status=replace(obj.status, phase="Pending"))
        else:
            request.obj = replace(obj, status=PersistentVolumeStatus())


@lru_cache(maxsize=16)
def build_initial_status(qos_class: str, gated_since: str | None) -> PodStatus:
    """Return the status of a new pod. `gated_since` is its creation timestamp if it has scheduling gates."""
    gated_condition = Condition("PodScheduled", "False", "SchedulingGated", SCHEDULING_GATED_MESSAGE, gated_since)
    return PodStatus("Pending", (gated_condition,) if gated_since else (), qos_class=qos_class)


def apply_namespace_defaults(namespace: Namespace) -> Namespace:
    """Return `namespace` with its name label and its phase."""
    meta = namespace.metadata
    return replace(
        namespace,
        metadata=replace(meta, labels=meta.labels | {NAMESPACE_NAME_LABEL: meta.name}),
        status=namespace.status | {"phase": "Terminating" if meta.deletion_timestamp else "Active"},
    )


def add_generated_selector(job: Job) -> Job:
    """Return `job` with a selector and template labels for its uid, unless it sets `manualSelector`."""
    if job.spec.manual_selector:
        return job
    meta = job.metadata
    legacy_labels = {LEGACY_CONTROLLER_UID_LABEL: meta.uid, LEGACY_JOB_NAME_LABEL: meta.name}
    labels = legacy_labels | {f"batch.kubernetes.io/{key}": value for key, value in legacy_labels.items()}
    template = add_template_labels(job.spec.template, labels)
    selector = LabelSelector({CONTROLLER_UID_LABEL: meta.uid})
    return replace(
        job,
        metadata=replace(meta, labels=meta.labels or decode_template(template).metadata.labels),
        spec=replace(job.spec, selector=selector, template=template),
    )
