"""Infers the objects and state that a partial snapshot omits, so that a steady state is preserved."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from msgspec.structs import replace

from berth.api.codec import decode_template
from berth.api.meta.objects import OwnerReference, find_condition, make_key
from berth.api.meta.selectors import compile_selector
from berth.api.types.pods import Pod
from berth.api.types.policy import LimitRange, ResourceQuota
from berth.api.types.workloads import CronJob, DaemonSet, Deployment, ReplicaSet, StatefulSet
from berth.api.well_known import POD_TEMPLATE_HASH_LABEL, REVISION_ANNOTATION, REVISION_HASH_LABEL
from berth.simulator.admission.resource_quota import ResourceQuotaController
from berth.simulator.apiserver.names import generate_uid
from berth.simulator.cluster import Cluster
from berth.simulator.controllers import revisions
from berth.simulator.controllers.apps.deployments import build_replica_set, find_new_replica_set, list_replica_sets
from berth.simulator.controllers.batch.cron_jobs import STARTED_CRON_JOBS
from berth.simulator.controllers.missing_owners import MISSING_OWNERS
from berth.simulator.controllers.pod_control import INPUT_CREATE_FAILURES
from berth.simulator.controllers.templates import compute_hash, infer_template
from berth.simulator.controllers.volumes.binder import record_unprovisioned_claims
from berth.simulator.loading.inferred_volumes import restore_volumes

type OwnerName = tuple[str, str, str]  # namespace, kind and name


def infer_missing_state(cluster: Cluster, missing_owners: Mapping[OwnerName, str], input_uids: set[str]) -> None:
    """Complete a freshly loaded `cluster`. `missing_owners` has the uids of the owners not in the input."""
    for name, uid in missing_owners.items():
        cluster.state.set(MISSING_OWNERS, name, uid)
    for deployment in cluster.store.get_all(Deployment).values():
        _insert_replica_set_reference(cluster, deployment)
    restore_replica_sets(cluster, up_to_date=True)
    revision_owners: list[revisions.RevisionOwner] = [
        *cluster.store.get_all(StatefulSet).values(),
        *cluster.store.get_all(DaemonSet).values(),
    ]
    for owner in revision_owners:
        _restore_revision(cluster, owner)
    for cron_job in cluster.store.get_all(CronJob).values():
        if cron_job.metadata.uid in input_uids or cron_job.status.last_schedule_time:
            cluster.state.set(STARTED_CRON_JOBS, cron_job.key, True)
    _record_input_create_failures(cluster)
    restore_volumes(cluster)
    record_unprovisioned_claims(cluster)
    _record_external_usage(cluster)


def restore_replica_sets(cluster: Cluster, *, up_to_date: bool) -> None:
    """Create the missing ReplicaSets between Deployments and their pods.

    `up_to_date` means that the Deployments are in the input with the pods, so their templates probably created them.
    """
    store = cluster.store
    groups_by_deployment: defaultdict[str, list[list[Pod]]] = defaultdict(list)
    for (namespace, kind, name), uid in list(cluster.state[MISSING_OWNERS].items()):
        key = make_key(namespace, name.rpartition("-")[0])
        parent = store.get(Deployment, key) if kind == ReplicaSet.kind else None
        pods = store.list_owned(Pod, uid) if parent else []
        if parent and pods and compile_selector(parent.spec.selector).matches(pods[0].metadata.labels):
            cluster.state.delete(MISSING_OWNERS, (namespace, kind, name))
            groups_by_deployment[key].append(pods)
    for key, pod_groups in groups_by_deployment.items():
        deployment = store.get_all(Deployment)[key]
        current_pods = _infer_current_pods(cluster, deployment, pod_groups) if up_to_date else None
        for pods in pod_groups:
            _restore_replica_set(cluster, deployment, pods, current=pods is current_pods)
        if not up_to_date:
            cluster.record_assumption(
                f"Deployment {key} is not listed, but pods of it are: they are assumed to be out of date."
            )
        elif current_pods is not None:
            cluster.record_assumption(
                "Some Deployments are listed without their ReplicaSets: their pods are assumed to be up to date."
            )


def _insert_replica_set_reference(cluster: Cluster, deployment: Deployment) -> None:
    """Insert a ReplicaSet reference between `deployment` and hand-written pods that name it as their owner."""
    if pods := cluster.store.list_owned(Pod, deployment.metadata.uid):
        name = f"{deployment.metadata.name}-{compute_hash(deployment.spec.template)}"
        owner = OwnerReference(ReplicaSet.group_version, ReplicaSet.kind, name, generate_uid(cluster), True, True)
        cluster.state.set(MISSING_OWNERS, (deployment.metadata.namespace, owner.kind, name), owner.uid)
        for pod in pods:
            cluster.store.put(replace(pod, metadata=replace(pod.metadata, owner_references=(owner,))))


def _infer_current_pods(cluster: Cluster, deployment: Deployment, pod_groups: list[list[Pod]]) -> list[Pod] | None:
    """Return the group in `pod_groups` that most likely has the current template of `deployment`, or None."""
    status = deployment.status
    if find_new_replica_set(deployment, list_replica_sets(cluster.store, deployment)) or (
        status.replicas and not status.updated_replicas
    ):
        return None
    images = {container.image for container in decode_template(deployment.spec.template).spec.containers}
    progress = find_condition(status.conditions, "Progressing")

    def get_likelihood(pods: list[Pod]) -> tuple[bool, bool, str]:
        return (
            progress is not None and f'"{pods[0].metadata.owner_references[0].name}"' in progress.message,
            images <= {container.image for container in pods[0].spec.containers},
            max(pod.metadata.creation_timestamp or "" for pod in pods),
        )

    return max(pod_groups, key=get_likelihood)


def _restore_replica_set(cluster: Cluster, deployment: Deployment, pods: list[Pod], *, current: bool) -> None:
    oldest_pod = min(pods, key=lambda pod: pod.metadata.creation_timestamp or "")
    owner = next(reference for reference in oldest_pod.metadata.owner_references if reference.kind == ReplicaSet.kind)
    suffix = oldest_pod.metadata.labels.get(POD_TEMPLATE_HASH_LABEL) or owner.name.rpartition("-")[2]
    template = deployment.spec.template if current else infer_template(oldest_pod)
    restored_set = build_replica_set(deployment, owner.name, suffix, template, sum(pod.is_active for pod in pods))
    meta = restored_set.metadata
    meta.uid, meta.creation_timestamp = owner.uid, oldest_pod.metadata.creation_timestamp
    if current and REVISION_ANNOTATION in deployment.metadata.annotations:
        meta.annotations = {REVISION_ANNOTATION: deployment.metadata.annotations[REVISION_ANNOTATION]}
    cluster.store.put(restored_set)


def _restore_revision(cluster: Cluster, owner: revisions.RevisionOwner) -> None:
    """Infer the ControllerRevision of `owner` from its pods and status, as upstream's hashes are not reproducible."""
    pods = cluster.store.list_owned(Pod, owner.metadata.uid)
    history = revisions.list_revisions(cluster, owner)
    if pods and not history:
        label = _infer_revision_label(owner, pods)
        name = label if isinstance(owner, StatefulSet) else ""
        suffix = label.rpartition("-")[2] if name else label or compute_hash(owner.spec.template)
        history = [cluster.store.put(revisions.build_revision(cluster, owner, suffix, 1, name))]
    if unlabelled_pods := [pod for pod in pods if REVISION_HASH_LABEL not in pod.metadata.labels]:
        hash_label = {
            REVISION_HASH_LABEL: revisions.get_hash_label(
                owner, revisions.find_matching_revision(owner, history) or history[0]
            )
        }
        for pod in unlabelled_pods:
            cluster.store.put(replace(pod, metadata=replace(pod.metadata, labels=pod.metadata.labels | hash_label)))


def _infer_revision_label(owner: revisions.RevisionOwner, pods: list[Pod]) -> str:
    """Return the probable revision label of the current template of `owner`, or "" if none of `pods` has it."""
    if isinstance(owner, StatefulSet) and owner.status.update_revision:
        return owner.status.update_revision
    labelled = [pod.metadata for pod in pods if REVISION_HASH_LABEL in pod.metadata.labels]
    if isinstance(owner, DaemonSet) and (status := owner.status).current_number_scheduled:
        pod_counts = Counter(meta.labels[REVISION_HASH_LABEL] for meta in labelled)
        updated = [
            meta for meta in labelled if pod_counts[meta.labels[REVISION_HASH_LABEL]] == status.updated_number_scheduled
        ]
        if not status.updated_number_scheduled and status.observed_generation:
            return ""
        labelled = updated or labelled
    newest = max(labelled, key=lambda meta: (meta.creation_timestamp or "", meta.name), default=None)
    return newest.labels[REVISION_HASH_LABEL] if newest else ""


def _record_external_usage(cluster: Cluster) -> None:
    """Record each quota's external usage, except in namespaces for which the input has workloads but no pod.

    Those pods are about to be created, and would be counted twice.
    """
    if quotas := cluster.store.get_all(ResourceQuota):
        owner_types = (Deployment, ReplicaSet, StatefulSet, DaemonSet)
        podless_namespaces = {
            obj.metadata.namespace
            for owner_type in owner_types
            for obj in cluster.store.tables[owner_type.kind].values()
        }
        podless_namespaces -= {pod.metadata.namespace for pod in cluster.store.get_all(Pod).values()}
        for quota in quotas.values():
            if quota.metadata.namespace not in podless_namespaces:
                cluster.get_controller(ResourceQuotaController).record_external_usage(quota)


def _record_input_create_failures(cluster: Cluster) -> None:
    """Preserve each FailedCreate condition from the input, unless the simulator can evaluate its cause.

    The condition comes from a real cluster, so its message is the only evidence of the cause.
    """
    store = cluster.store
    for replica_set in [candidate for candidate in store.get_all(ReplicaSet).values() if candidate.status.conditions]:
        failure = find_condition(replica_set.status.conditions, "ReplicaFailure")
        if failure is None or failure.reason != "FailedCreate" or cluster.settings.real_time:
            continue
        policies_by_keyword = {
            " quota": store.get_all(ResourceQuota),
            " per ": store.get_all(LimitRange),
            "Class ": True,
        }
        if not any(
            is_in_input and (keyword in failure.message or not failure.message)
            for keyword, is_in_input in policies_by_keyword.items()
        ):
            cluster.state.set(INPUT_CREATE_FAILURES, replica_set.metadata.uid, failure.message)
