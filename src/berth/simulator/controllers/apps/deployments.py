"""The Deployment controller: one ReplicaSet per pod template, and rollouts from the old ones to the new one."""

from collections.abc import Mapping
from typing import Any

from msgspec import Raw
from msgspec.structs import replace

from berth.api.codec import decode_template
from berth.api.meta.objects import Labels, Object, ObjectMeta, make_key
from berth.api.meta.selectors import LabelSelector
from berth.api.types.pods import Pod
from berth.api.types.workloads import Deployment, ReplicaSet, ReplicaSetSpec
from berth.api.well_known import (
    DESIRED_REPLICAS_ANNOTATION,
    LAST_APPLIED_ANNOTATION,
    MAX_REPLICAS_ANNOTATION,
    POD_TEMPLATE_HASH_LABEL,
    REVISION_ANNOTATION,
)
from berth.simulator.apiserver import operations
from berth.simulator.cluster import Cluster
from berth.simulator.controller import Observer
from berth.simulator.controllers.apps import rollout
from berth.simulator.controllers.apps.deployment_status import build_status, get_progress_deadline
from berth.simulator.controllers.apps.replica_set_status import ReplicaSetStatusController
from berth.simulator.controllers.pod_control import WorkloadController, is_controlled_by
from berth.simulator.controllers.replacement_backoff import CreateFailure
from berth.simulator.controllers.templates import (
    add_template_labels,
    build_controller_reference,
    compute_hash,
    find_equivalent_template,
)
from berth.simulator.store import Change, Store

_SKIPPED_ANNOTATION_PREFIXES = ("deployment.kubernetes.io/", LAST_APPLIED_ANNOTATION)
_MAX_NAME_LENGTH = 253


def list_replica_sets(store: Store, deployment: Deployment) -> list[ReplicaSet]:
    """Return the ReplicaSets that `deployment` controls, oldest first."""
    uid = deployment.metadata.uid
    replica_sets = [
        replica_set for replica_set in store.list_owned(ReplicaSet, uid) if is_controlled_by(replica_set, uid)
    ]
    return sorted(
        replica_sets,
        key=lambda replica_set: (
            replica_set.metadata.creation_timestamp or "",
            _get_revision(replica_set),
            replica_set.key,
        ),
    )


def find_new_replica_set(deployment: Deployment, replica_sets: list[ReplicaSet]) -> ReplicaSet | None:
    """Return the ReplicaSet with the template of `deployment`, or None.

    Redaction can make several templates equal; the one with the highest revision is then returned.
    """
    newest_first = sorted(
        replica_sets, key=lambda replica_set: (-_get_revision(replica_set), -replica_set.spec.replicas)
    )
    templates = [replica_set.spec.template for replica_set in newest_first]
    index = find_equivalent_template(deployment.spec.template, templates)
    return None if index is None else newest_first[index]


def build_replica_set(deployment: Deployment, name: str, suffix: str, template: Raw, replicas: int) -> ReplicaSet:
    hash_label, selector = {POD_TEMPLATE_HASH_LABEL: suffix}, deployment.spec.selector or LabelSelector()
    template = add_template_labels(template, hash_label)
    labels, owners = decode_template(template).metadata.labels, (build_controller_reference(deployment),)
    selector = replace(selector, match_labels=selector.match_labels | hash_label)
    return ReplicaSet(
        metadata=ObjectMeta(name, deployment.metadata.namespace, labels=labels, owner_references=owners),
        api_version=ReplicaSet.group_version,
        spec=ReplicaSetSpec(replicas, selector, template, deployment.spec.min_ready_seconds),
    )


class DeploymentController(WorkloadController[Deployment]):
    """Each sync makes one rollout step. The resulting ReplicaSet changes requeue the Deployment for the next."""

    model = Deployment

    def __init__(self, cluster: Cluster, status_controller: ReplicaSetStatusController) -> None:
        super().__init__(cluster)
        self._status_controller = status_controller

    def get_watches(self) -> Mapping[type[Object], Observer]:
        return {**super().get_watches(), ReplicaSet: self._observe_replica_sets, Pod: self._observe_pods}

    def _observe_replica_sets(self, changes: list[Change[Any]]) -> None:
        for change in changes if self.owners_by_key else ():
            for replica_set in change:
                if replica_set is not None:
                    self._enqueue_owner(replica_set)

    def _observe_pods(self, changes: list[Change[Any]]) -> None:
        """Requeue Deployments whose old pods terminate: Recreate waits for that, and no ReplicaSet status shows it."""
        for old, _ in changes if self.owners_by_key else ():
            if old is not None and old.metadata.deletion_timestamp and (owner := old.metadata.controller):
                replica_set = self.store.get(ReplicaSet, make_key(old.metadata.namespace, owner.name))
                if replica_set is not None and not replica_set.spec.replicas:
                    self._enqueue_owner(replica_set)

    def _enqueue_owner(self, replica_set: ReplicaSet) -> None:
        if (owner := replica_set.metadata.controller) and owner.kind == Deployment.kind:
            self.dirty_keys[make_key(replica_set.metadata.namespace, owner.name)] = None

    def sync_owner(self, owner: Deployment) -> None:
        replica_sets = list_replica_sets(self.store, owner)
        new_set = find_new_replica_set(owner, replica_sets)
        if not owner.metadata.deletion_timestamp and self._run_rollout_step(owner, replica_sets, new_set):
            return
        status = build_status(owner, replica_sets, new_set, self._status_controller)
        self.requeue_at(owner.key, get_progress_deadline(owner, status), background=True)
        meta = owner.metadata
        if (
            new_set
            and (revision := new_set.metadata.annotations.get(REVISION_ANNOTATION))
            and revision != meta.annotations.get(REVISION_ANNOTATION)
        ):
            meta = replace(meta, annotations=meta.annotations | {REVISION_ANNOTATION: revision})
        if status != owner.status or meta is not owner.metadata:
            self.store.put(replace(owner, metadata=meta, status=status))

    def _run_rollout_step(
        self, deployment: Deployment, replica_sets: list[ReplicaSet], new_set: ReplicaSet | None
    ) -> bool:
        """Make the next rollout or scaling step, and return whether anything was written."""
        spec, old_sets = deployment.spec, [replica_set for replica_set in replica_sets if replica_set is not new_set]
        if new_set and self._update_new_set(deployment, new_set, old_sets):
            return True
        active_sets = [replica_set for replica_set in replica_sets if replica_set.spec.replicas > 0]
        if spec.paused or not all(_was_sized_for(replica_set, spec.replicas) for replica_set in active_sets):
            sets_to_scale = active_sets or ([new_set] if new_set else replica_sets[-1:])
            if self._scale_to_desired(deployment, sets_to_scale, new_set):
                return True
            if spec.paused:
                return False
        active_old_sets = [replica_set for replica_set in active_sets if replica_set is not new_set]
        if spec.strategy.type == "Recreate":
            if active_old_sets:
                return self._scale_replica_sets(deployment, active_old_sets, [0] * len(active_old_sets))
            if any(self._has_pods(replica_set) for replica_set in old_sets):
                return False
        was_scaled = self._scale_for_rollout(deployment, new_set, old_sets, active_old_sets)
        return was_scaled or self._prune_history(deployment, old_sets)

    def _scale_for_rollout(
        self,
        deployment: Deployment,
        new_set: ReplicaSet | None,
        old_sets: list[ReplicaSet],
        active_old_sets: list[ReplicaSet],
    ) -> bool:
        bounds, count_available = rollout.get_rollout_bounds(deployment.spec), self._status_controller.count_available
        old_size = sum(replica_set.spec.replicas for replica_set in active_old_sets)
        size = rollout.compute_new_size(bounds, new_set.spec.replicas if new_set else 0, old_size)
        if new_set is None:
            return self._create_replica_set(deployment, size, old_sets)
        if size != new_set.spec.replicas:
            return self._scale_replica_set(deployment, new_set, size)
        sizes = [
            (replica_set.spec.replicas, min(count_available(replica_set), replica_set.spec.replicas))
            for replica_set in active_old_sets
        ]
        return self._scale_replica_sets(
            deployment, active_old_sets, rollout.compute_old_sizes(bounds, min(count_available(new_set), size), sizes)
        )

    def _scale_to_desired(
        self, deployment: Deployment, replica_sets: list[ReplicaSet], new_set: ReplicaSet | None
    ) -> bool:
        bounds = rollout.get_rollout_bounds(deployment.spec)
        if len(replica_sets) < 2:
            sizes = [bounds.replicas for _ in replica_sets]
        elif new_set and self._is_saturated(new_set, bounds.replicas):
            sizes = [bounds.replicas if replica_set is new_set else 0 for replica_set in replica_sets]
        elif deployment.spec.strategy.type == "Recreate":
            return False
        else:
            total = sum(replica_set.spec.replicas for replica_set in replica_sets)
            old_sizes = [
                (replica_set.spec.replicas, _get_int_annotation(replica_set, MAX_REPLICAS_ANNOTATION) or total)
                for replica_set in replica_sets
            ]
            sizes = rollout.scale_proportionally(bounds, old_sizes)
        return self._scale_replica_sets(deployment, replica_sets, sizes)

    def _is_saturated(self, replica_set: ReplicaSet, replicas: int) -> bool:
        """Return whether `replica_set` has all `replicas` of its Deployment, and all are available."""
        available_count = self._status_controller.count_available(replica_set)
        desired_count = _get_int_annotation(replica_set, DESIRED_REPLICAS_ANNOTATION)
        return replica_set.spec.replicas == available_count == desired_count == replicas

    def _create_replica_set(self, deployment: Deployment, size: int, old_sets: list[ReplicaSet]) -> bool:
        """Create the new ReplicaSet with `size` replicas, and return whether that succeeded."""
        meta, template = deployment.metadata, deployment.spec.template
        collision_count, name = deployment.status.collision_count or 0, ""
        while not name or self.store.get(ReplicaSet, make_key(meta.namespace, name)):
            suffix = compute_hash(template, collision_count)
            name, collision_count = f"{meta.name[: _MAX_NAME_LENGTH - len(suffix) - 1]}-{suffix}", collision_count + 1
        new_set = build_replica_set(deployment, name, suffix, template, size)
        new_set.metadata.annotations = (
            _get_inherited_annotations(deployment)
            | _build_replica_annotations(deployment)
            | {REVISION_ANNOTATION: str(_get_max_revision(old_sets) + 1)}
        )
        try:
            operations.create_object(self.cluster, new_set)
        except operations.StatusError as error:
            message = f'Failed to create new replica set "{name}": {error.message}'
            self.record_event(deployment, "ReplicaSetCreateError", message, warning=True)
            return self.record_create_failure(deployment, CreateFailure.from_error(error))
        if size:
            self.record_event(deployment, "ScalingReplicaSet", f"Scaled up replica set {name} from 0 to {size}")
        return True

    def _update_new_set(self, deployment: Deployment, new_set: ReplicaSet, old_sets: list[ReplicaSet]) -> bool:
        """Assign `new_set` the highest revision, also after a rollback, and the annotations of `deployment`.

        Returns whether `new_set` was updated.
        """
        meta, min_ready_seconds = new_set.metadata, deployment.spec.min_ready_seconds
        revision = max(_get_revision(new_set), _get_max_revision(old_sets) + 1)
        annotations = meta.annotations | _get_inherited_annotations(deployment) | {REVISION_ANNOTATION: str(revision)}
        if annotations == meta.annotations and new_set.spec.min_ready_seconds == min_ready_seconds:
            return False
        spec = replace(new_set.spec, min_ready_seconds=min_ready_seconds)
        operations.update_object(
            self.cluster, replace(new_set, metadata=replace(meta, annotations=annotations), spec=spec)
        )
        return True

    def _scale_replica_sets(self, deployment: Deployment, replica_sets: list[ReplicaSet], sizes: list[int]) -> bool:
        was_scaled = [
            self._scale_replica_set(deployment, replica_set, size)
            for replica_set, size in zip(replica_sets, sizes, strict=True)
        ]
        return any(was_scaled)

    def _scale_replica_set(self, deployment: Deployment, replica_set: ReplicaSet, size: int) -> bool:
        meta, old_size = replica_set.metadata, replica_set.spec.replicas
        if size == old_size and _was_sized_for(replica_set, deployment.spec.replicas):
            return False
        meta = replace(meta, annotations=meta.annotations | _build_replica_annotations(deployment))
        operations.update_object(
            self.cluster, replace(replica_set, metadata=meta, spec=replace(replica_set.spec, replicas=size))
        )
        if size != old_size:
            message = f"Scaled {'up' if size > old_size else 'down'} replica set {meta.name} from {old_size} to {size}"
            self.record_event(deployment, "ScalingReplicaSet", message)
        return True

    def _prune_history(self, deployment: Deployment, old_sets: list[ReplicaSet]) -> bool:
        """Delete ReplicaSets beyond revisionHistoryLimit once no old one has pods. Return whether any was deleted."""
        live_sets = [replica_set for replica_set in old_sets if not replica_set.metadata.deletion_timestamp]
        excess_count = len(live_sets) - max(deployment.spec.revision_history_limit, 0)
        if excess_count <= 0 or any(
            replica_set.spec.replicas or self._status_controller.get_counts(replica_set).active
            for replica_set in old_sets
        ):
            return False
        for replica_set in sorted(live_sets, key=_get_revision)[:excess_count]:
            operations.delete_object(self.cluster, replica_set)
        return True

    def _has_pods(self, replica_set: ReplicaSet) -> bool:
        return replica_set.metadata.uid in self._status_controller.counts_by_uid


def _get_int_annotation(replica_set: ReplicaSet, annotation: str, default: int = 0) -> int:
    text = replica_set.metadata.annotations.get(annotation, "")
    return int(text) if text.isdecimal() and len(text) < 19 else default


def _get_revision(replica_set: ReplicaSet) -> int:
    return _get_int_annotation(replica_set, REVISION_ANNOTATION)


def _was_sized_for(replica_set: ReplicaSet, replicas: int) -> bool:
    """Return whether `replica_set` was last scaled for a Deployment of `replicas`, or has no record of that."""
    return _get_int_annotation(replica_set, DESIRED_REPLICAS_ANNOTATION, replicas) == replicas


def _get_max_revision(replica_sets: list[ReplicaSet]) -> int:
    return max(map(_get_revision, replica_sets), default=0)


def _build_replica_annotations(deployment: Deployment) -> Labels:
    bounds = rollout.get_rollout_bounds(deployment.spec)
    return {DESIRED_REPLICAS_ANNOTATION: str(bounds.replicas), MAX_REPLICAS_ANNOTATION: str(bounds.max_replicas)}


def _get_inherited_annotations(deployment: Deployment) -> Labels:
    annotations = deployment.metadata.annotations
    return {key: value for key, value in annotations.items() if not key.startswith(_SKIPPED_ANNOTATION_PREFIXES)}
