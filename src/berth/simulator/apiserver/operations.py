"""The API server's writes, on valid, defaulted, typed objects. Each may raise StatusError.

For a dry run, write in `cluster.rollback_scope()`. Controllers write statuses directly to the store.
"""

from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from berth.api.codec import to_document
from berth.api.meta.objects import Condition, Namespace, Object, Unstructured, make_key, with_condition
from berth.api.meta.timestamps import format_timestamp, parse_timestamp
from berth.api.releases import Feature
from berth.api.types.pods import Pod, PodStatus, build_disruption_target
from berth.api.types.workloads import Deployment
from berth.api.well_known import LAST_APPLIED_ANNOTATION
from berth.simulator.admission.chain import admit_object
from berth.simulator.admission.topology_labels import with_topology_labels
from berth.simulator.apiserver.denials import Denial, DenialCause
from berth.simulator.apiserver.errors import StatusError as StatusError
from berth.simulator.apiserver.errors import (
    build_conflict_error,
    build_denial_error,
    build_not_found_error,
    get_resource_name,
)
from berth.simulator.apiserver.names import generate_name, generate_uid
from berth.simulator.cluster import Cluster
from berth.simulator.history import PodBound, PodEvicted, PreboundPodCreated
lazy from berth.api.defaulting.documents import with_defaults

FOREGROUND_FINALIZER, ORPHAN_FINALIZER = "foregroundDeletion", "orphan"
_FINALIZER_BY_PROPAGATION = {"Foreground": FOREGROUND_FINALIZER, "Orphan": ORPHAN_FINALIZER}
_UNDELETABLE_NAMESPACES = ("default", "kube-system", "kube-public")
_MAX_DELETION_TIME = 2.0**37  # a grace period may exceed the range of timestamps
_KINDS_WITH_GENERATION = frozenset({
    "Pod", "Deployment", "ReplicaSet", "ReplicationController", "StatefulSet", "DaemonSet", "Job", "CronJob",
    "PodDisruptionBudget", "PriorityClass", "EndpointSlice",
})  # fmt: skip


def create_object[Kind: Object](cluster: Cluster, obj: Kind, uid: str = "") -> Kind:
    """Name, admit and store `obj`. Pass `uid` for an owner whose dependents already refer to that uid."""
    meta, table = obj.metadata, cluster.store.tables[obj.table]
    name = meta.name
    while not name or (not meta.name and make_key(meta.namespace, name) in table):
        name = generate_name(cluster, meta.generate_name, meta.namespace)
    meta = replace(
        meta,
        name=name,
        uid=uid or generate_uid(cluster),
        generation=int(_has_generation(obj)),
        creation_timestamp=cluster.timestamp,
        deletion_timestamp=None,
        deletion_grace_period_seconds=None,
    )
    obj = replace(obj, metadata=meta, key=make_key(meta.namespace, name))
    _check_namespace(cluster, obj)
    if obj.key in table:
        raise StatusError(409, f'{get_resource_name(obj)} "{name}" already exists', reason="AlreadyExists")
    obj = cluster.store.put(admit_object(cluster, obj, None))
    if isinstance(obj, Pod) and obj.node:
        cluster.history.append(PreboundPodCreated(cluster.now, obj))
    return obj


def update_object[Kind: Object](cluster: Cluster, obj: Kind) -> Kind:
    """Replace the stored value of `obj`, including its status. Remove a terminating object that has no finalizer."""
    old = _get_stored(cluster, obj)
    old_meta = old.metadata
    meta = replace(
        obj.metadata,
        uid=old_meta.uid,
        generation=old_meta.generation,
        creation_timestamp=old_meta.creation_timestamp,
        deletion_timestamp=old_meta.deletion_timestamp,
        deletion_grace_period_seconds=old_meta.deletion_grace_period_seconds,
    )
    obj = admit_object(cluster, replace(obj, metadata=old_meta if meta == old_meta else meta, key=old.key), old)
    if _has_generation(obj) and _has_spec_changed(old, obj):
        obj = replace(obj, metadata=replace(obj.metadata, generation=old_meta.generation + 1))
    return _store_or_remove(cluster, obj)


def delete_object[Kind: Object](
    cluster: Cluster, obj: Kind, grace_seconds: int | None = None, propagation: str = "Background"
) -> Kind:
    """Delete `obj` or mark it as terminating, and return its last value.

    A bound pod only starts to terminate. Its kubelet completes the deletion with `grace_seconds=0`.
    """
    old = _get_stored(cluster, obj)
    if type(old) is Namespace and old.key in _UNDELETABLE_NAMESPACES:
        raise build_denial_error(old, Denial("this namespace may not be deleted"))
    meta, period = old.metadata, _get_grace_period(old, grace_seconds)
    finalizers = meta.finalizers
    if (finalizer := _FINALIZER_BY_PROPAGATION.get(propagation)) and finalizer not in finalizers:
        finalizers = (*(name for name in finalizers if name not in (FOREGROUND_FINALIZER, ORPHAN_FINALIZER)), finalizer)
    if not (period or finalizers or type(old) is Namespace):
        cluster.store.remove(old)
        return old
    start_time = cluster.now
    if meta.deletion_timestamp is None and meta.generation:
        meta = replace(meta, generation=meta.generation + 1)
    if meta.deletion_timestamp is not None:  # a second deletion can only shorten the grace period
        old_period = meta.deletion_grace_period_seconds or 0
        if period >= old_period and finalizers is meta.finalizers:
            return old
        start_time, period = parse_timestamp(meta.deletion_timestamp) - old_period, min(period, old_period)
    deletion_timestamp = format_timestamp(max(0.0, min(start_time + period, _MAX_DELETION_TIME)))
    meta = replace(
        meta, deletion_timestamp=deletion_timestamp, deletion_grace_period_seconds=period, finalizers=finalizers
    )
    return cluster.store.put(admit_object(cluster, replace(old, metadata=meta), old))


def remove_finalizer(cluster: Cluster, obj: Object, finalizer: str) -> None:
    if finalizer in obj.metadata.finalizers:
        remaining_finalizers = tuple(name for name in obj.metadata.finalizers if name != finalizer)
        _store_or_remove(cluster, replace(obj, metadata=replace(obj.metadata, finalizers=remaining_finalizers)))


def bind_pod(cluster: Cluster, pod: Pod, node_name: str) -> Pod:
    """Bind `pod`, which must be the stored value, to `node_name`, and return the bound pod."""
    meta, status, now = pod.metadata, pod.status, cluster.now
    if pod.node or pod.spec.scheduling_gates or meta.deletion_timestamp:
        raise _build_binding_conflict(pod)
    scheduled_status = _build_scheduled_status(now, status.qos_class)
    has_claims = status.resource_claim_statuses or status.extended_resource_claim_status
    if status.conditions or status.nominated_node_name or has_claims:
        conditions = with_condition(status.conditions, scheduled_status.conditions[0])
        nominated_node = "" if Feature.BINDING_CLEARS_NOMINATION in cluster.release else status.nominated_node_name
        scheduled_status = replace(status, conditions=conditions, nominated_node_name=nominated_node)
    if Feature.POD_TOPOLOGY_LABELS in cluster.release.features:
        meta = with_topology_labels(meta, cluster.store.tables["Node"].get(node_name))
    pod = cluster.store.put(replace(pod, metadata=meta, node=node_name, status=scheduled_status))
    cluster.history.append(PodBound(now, pod))
    return pod


def disrupt_pod(
    cluster: Cluster, pod: Pod, reason: str, message: str, detail: str, grace_seconds: int | None = None
) -> Pod:
    """Set a DisruptionTarget condition with `reason` and `message` on `pod`, and delete it.

    `detail` is berth's explanation, for the PodEvicted record.
    """
    pod = _get_stored(cluster, pod)
    if pod.is_active:
        target = build_disruption_target(reason, message, cluster.timestamp)
        status = replace(pod.status, conditions=with_condition(pod.status.conditions, target))
        pod = cluster.store.put(replace(pod, status=status))
        cluster.history.append(PodEvicted(cluster.now, pod, reason, detail))
    return delete_object(cluster, pod, grace_seconds)


@lru_cache(maxsize=8)
def _build_scheduled_status(now: float, qos_class: str) -> PodStatus:
    return PodStatus(
        "Pending", (Condition("PodScheduled", "True", "", "", format_timestamp(now)),), qos_class=qos_class
    )


def _build_binding_conflict(pod: Pod) -> StatusError:
    if pod.terminating:
        detail = "is being deleted, cannot be assigned to a host"
    else:
        detail = f'is already assigned to node "{pod.node}"' if pod.node else "has non-empty .spec.schedulingGates"
    name = pod.metadata.name
    return build_conflict_error("pods/binding", name, f"pod {name} {detail}")


def _get_stored[Kind: Object](cluster: Cluster, obj: Kind) -> Kind:
    stored_object: Kind | None = cluster.store.tables[obj.table].get(
        make_key(obj.metadata.namespace, obj.metadata.name)
    )
    if stored_object is None:
        raise build_not_found_error(get_resource_name(obj), obj.metadata.name)
    return stored_object


def _check_namespace(cluster: Cluster, obj: Object) -> None:
    name, namespaces = obj.metadata.namespace, cluster.store.get_all(Namespace)
    if not name or not namespaces:
        return
    if name not in namespaces:
        denial = Denial(f"namespace {name} does not exist", DenialCause.MISSING_NAMESPACE, name)
        raise build_not_found_error("namespaces", name, denial=denial)
    if namespaces[name].metadata.deletion_timestamp:
        detail = f"unable to create new content in namespace {name} because it is being terminated"
        raise build_denial_error(obj, Denial(detail))


def _get_grace_period(obj: Object, requested_seconds: int | None) -> int:
    if not isinstance(obj, Pod) or not obj.node or obj.finished:
        return 0
    period = obj.spec.termination_grace_period_seconds if requested_seconds is None else requested_seconds
    return 1 if period < 0 else period


def _store_or_remove[Kind: Object](cluster: Cluster, obj: Kind) -> Kind:
    meta = obj.metadata
    is_removal_deferred = meta.finalizers or meta.deletion_grace_period_seconds or type(obj) is Namespace
    if meta.deletion_timestamp is None or is_removal_deferred:
        return cluster.store.put(obj)
    cluster.store.remove(obj)
    return obj


def _has_generation(obj: Object) -> bool:
    if isinstance(obj, Unstructured):
        return "/" in obj.api_version and not obj.api_version.startswith(("rbac.", "coordination.", "events."))
    return obj.kind in _KINDS_WITH_GENERATION


def _has_spec_changed(old: Any, new: Any) -> bool:
    masked_annotation = {LAST_APPLIED_ANNOTATION: ""}
    if (
        type(new) is Deployment
        and old.metadata.annotations | masked_annotation != new.metadata.annotations | masked_annotation
    ):
        return True  # its ReplicaSets inherit every annotation except that one
    if old.source is new.source and hasattr(new, "spec"):
        return bool(old.spec != new.spec)
    masked_fields = dict.fromkeys(("apiVersion", "metadata", "status"))
    return with_defaults(to_document(old)) | masked_fields != with_defaults(to_document(new)) | masked_fields
