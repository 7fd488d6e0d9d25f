"""The StatefulSet controller: one pod and its claims per ordinal, created and updated in order."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Mapping
from itertools import islice

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from berth.api.codec import decode_template
from berth.api.meta.objects import Object, make_key
from berth.api.releases import Feature
from berth.api.types.pods import Pod, PodTemplateSpec
from berth.api.types.storage import ClaimSource, PersistentVolumeClaim
from berth.api.types.workloads import ClaimRetention, ControllerRevision, StatefulSet, StatefulSetStatus
from berth.api.well_known import POD_INDEX_LABEL, POD_NAME_LABEL, REVISION_HASH_LABEL
from berth.simulator.apiserver import operations
from berth.simulator.controller import Observer
from berth.simulator.controllers import revisions
from berth.simulator.controllers.owned_pods import IndexedWorkloadController, OwnedPodIndex, set_membership
from berth.simulator.controllers.pod_control import get_ready_time, resolve_int_or_percent
from berth.simulator.controllers.replacement_backoff import CreateFailure
from berth.simulator.controllers.templates import build_controller_reference, build_pod, encode_document
from berth.simulator.controllers.volumes.claim_templates import build_claim, get_claim_template_name
from berth.simulator.store import Change, Store


def get_ordinal(pod: Pod, set_name: str) -> int | None:
    prefix, _, digits = pod.metadata.name.rpartition("-")
    return int(digits) if prefix == set_name and digits.isdecimal() and digits == str(int(digits[:10])) else None


def get_partition(owner: StatefulSet) -> int:
    rolling_update = owner.spec.update_strategy.rolling_update
    return max(rolling_update.partition, 0) if rolling_update else 0


class StatefulSetPods(OwnedPodIndex):
    """The pods of a StatefulSet, by ordinal. Each `*_ordinals` list is sorted."""

    def __init__(self, owner: StatefulSet, store: Store, revision: ControllerRevision) -> None:
        super().__init__(owner, store)
        self.spec, self.name, self.revision = owner.spec, owner.metadata.name, revision
        start = owner.spec.ordinals.start if owner.spec.ordinals else 0
        self.desired_ordinals = range(start, start + owner.spec.replicas)
        self.by_ordinal: dict[int, Pod] = {}
        self.missing_ordinals = list(self.desired_ordinals)  # absent, or finished and not yet deleted
        self.unready_ordinals = list(self.desired_ordinals)  # absent, terminating or not Ready
        self.outdated_ordinals: list[int] = []
        self.condemned_ordinals: list[int] = []
        self.ready_times: list[tuple[float, int]] = []  # (ready time, ordinal); sorted
        self.count_by_revision: Counter[str] = Counter()
        self.templates: dict[str, PodTemplateSpec] = {}  # by revision
        self.deleted_claim_ordinals: set[int] = set()  # may include extra ordinals after a rollback

    def on_pod_change(self, old: Pod | None, new: Pod | None) -> None:
        changed_pod = new or old
        if changed_pod is None or (ordinal := get_ordinal(changed_pod, self.name)) is None:
            return
        ready_time = None
        for pod, delta in ((old, -1), (new, 1)):
            ready_time = get_ready_time(pod) if pod and pod.status.phase == "Running" else None
            if ready_time is not None:
                set_membership(self.ready_times, (ready_time, ordinal), delta > 0)
            if pod and not pod.terminating:
                self.count_by_revision[pod.metadata.labels.get(REVISION_HASH_LABEL, "")] += delta
        if new is None:
            del self.by_ordinal[ordinal]
        else:
            self.by_ordinal[ordinal] = new
        if ordinal not in self.desired_ordinals:
            set_membership(self.condemned_ordinals, ordinal, new is not None)
            return
        set_membership(self.missing_ordinals, ordinal, new is None or (new.finished and not new.terminating))
        set_membership(self.unready_ordinals, ordinal, new is None or new.terminating or ready_time is None)
        set_membership(self.outdated_ordinals, ordinal, self.is_outdated(ordinal))

    def is_outdated(self, ordinal: int) -> bool:
        pod = self.by_ordinal.get(ordinal)
        return pod is not None and pod.metadata.labels.get(REVISION_HASH_LABEL) != self.revision.metadata.name

    def list_ready_not_available(self, now: float) -> list[tuple[float, int]]:
        """Return (ready time, ordinal) of the pods that have been Ready for less than minReadySeconds at `now`."""
        if not self.spec.min_ready_seconds:
            return []
        start = bisect_right(self.ready_times, now - self.spec.min_ready_seconds, key=lambda entry: entry[0])
        return self.ready_times[start:]


class StatefulSetController(IndexedWorkloadController[StatefulSet, StatefulSetPods]):
    model = StatefulSet

    def get_watches(self) -> Mapping[type[Object], Observer]:
        return {**super().get_watches(), PersistentVolumeClaim: self._observe_claims}

    def _observe_claims(self, changes: list[Change[PersistentVolumeClaim]]) -> None:
        """Record deleted claims. A claim that was never in the input may still exist in the real cluster."""
        self.retry_failed_creates(changes)
        for old, new in changes:
            if old is None or new is not None:
                continue
            *parts, digits = old.metadata.name.split("-")  # TEMPLATE-SET-ORDINAL; both names may contain dashes
            for start in range(1, len(parts)) if digits.isdecimal() and len(digits) < 11 else ():
                owner = self.owners_by_key.get(make_key(old.metadata.namespace, "-".join(parts[start:])))
                if owner and (pod_index := self.pod_indexes.get(owner.metadata.uid)):
                    pod_index.deleted_claim_ordinals.add(int(digits))
                    self.dirty_keys[owner.key] = None

    def sync_owner(self, owner: StatefulSet) -> None:
        if owner.metadata.deletion_timestamp:
            return
        pod_index = self._get_pod_index(owner)
        ready_not_available = pod_index.list_ready_not_available(self.cluster.now)
        self.requeue_at(
            owner.key, ready_not_available[0][0] + owner.spec.min_ready_seconds if ready_not_available else None
        )
        waiting_ordinals = [ordinal for _, ordinal in ready_not_available if ordinal in pod_index.desired_ordinals]
        unavailable = waiting_ordinals + pod_index.unready_ordinals[:1] + pod_index.unready_ordinals[-1:]
        self._recreate_claims(owner, pod_index, min(unavailable, default=-1))
        if owner.spec.pod_management_policy == "Parallel":
            self._scale_in_parallel(owner, pod_index)
            self._update_pods(owner, pod_index, waiting_ordinals)
        elif unavailable:
            if pod_index.missing_ordinals and pod_index.missing_ordinals[0] == min(unavailable):
                self._ensure_pod(owner, pod_index, pod_index.missing_ordinals[0])
        elif pod_index.condemned_ordinals:
            self._delete_next_condemned(owner, pod_index)
        else:
            self._update_pods(owner, pod_index, [])
        self._write_status(owner, pod_index, len(ready_not_available))

    def format_event_message(self, verb: str, pod: Pod, owner: Object) -> str:
        return f"{verb.lower()[:-1]} Pod {pod.metadata.name} in StatefulSet {owner.metadata.name} successful"

    def _get_pod_index(self, owner: StatefulSet) -> StatefulSetPods:
        pod_index = self.pod_indexes.get(owner.metadata.uid)
        if pod_index and pod_index.spec is owner.spec and self.store.get(ControllerRevision, pod_index.revision.key):
            pod_index.refresh()
            return pod_index
        previous = pod_index
        pod_index = StatefulSetPods(owner, self.store, revisions.ensure_current_revision(self.cluster, owner))
        if previous:
            pod_index.deleted_claim_ordinals = previous.deleted_claim_ordinals
        self.pod_indexes[owner.metadata.uid] = pod_index
        pod_index.refresh()
        for pod in pod_index.by_ordinal.values() if owner.spec.volume_claim_templates else ():
            self._set_claim_owner(owner, pod, owner if _get_retention_policy(owner).when_deleted == "Delete" else None)
        return pod_index

    def _recreate_claims(self, owner: StatefulSet, pod_index: StatefulSetPods, first_unavailable: int) -> None:
        """Create the missing claims of Pending pods. With OrderedReady, only those of `first_unavailable`."""
        is_parallel = owner.spec.pod_management_policy == "Parallel"
        for ordinal in sorted(pod_index.deleted_claim_ordinals):
            pod = pod_index.by_ordinal.get(ordinal)
            needs_claims = (
                pod and ordinal in pod_index.desired_ordinals and pod.status.phase == "Pending" and not pod.terminating
            )
            is_reached = is_parallel or ordinal == first_unavailable
            if not needs_claims or (is_reached and self._create_claims(owner, f"{pod_index.name}-{ordinal}")):
                pod_index.deleted_claim_ordinals.remove(ordinal)

    def _scale_in_parallel(self, owner: StatefulSet, pod_index: StatefulSetPods) -> None:
        for ordinal in pod_index.missing_ordinals:
            if (
                not self._ensure_pod(owner, pod_index, ordinal)
                and not self.create_failures[owner.key].is_replacement_failure
            ):
                break
        for ordinal in reversed(pod_index.condemned_ordinals):
            self._delete_condemned(owner, pod_index.by_ordinal[ordinal])

    def _delete_next_condemned(self, owner: StatefulSet, pod_index: StatefulSetPods) -> None:
        """Delete the highest condemned pod if it is Ready, or if it is the only condemned pod that is not."""
        last_pod = pod_index.by_ordinal[pod_index.condemned_ordinals[-1]]
        if last_pod.ready or all(pod_index.by_ordinal[ordinal].ready for ordinal in pod_index.condemned_ordinals[:-1]):
            self._delete_condemned(owner, last_pod)

    def _delete_condemned(self, owner: StatefulSet, pod: Pod) -> None:
        if not pod.terminating:
            if _get_retention_policy(owner).when_scaled == "Delete":
                self._set_claim_owner(owner, pod, pod)
            self.delete_pod(owner, pod)

    def _update_pods(self, owner: StatefulSet, pod_index: StatefulSetPods, waiting_ordinals: list[int]) -> None:
        """Delete the next outdated pods. Those of `waiting_ordinals` are Ready but not yet available."""
        outdated, first_ordinal = pod_index.outdated_ordinals, pod_index.desired_ordinals.start + get_partition(owner)
        if owner.spec.update_strategy.type == "OnDelete" or not outdated or outdated[-1] < first_ordinal:
            return
        if Feature.STATEFUL_SET_MAX_UNAVAILABLE in self.cluster.release:
            ordinals = _select_update_batch(owner, pod_index, {*waiting_ordinals, *pod_index.unready_ordinals})
        else:
            last_unavailable = max(waiting_ordinals + pod_index.unready_ordinals[-1:], default=-1)
            ordinals = outdated[-1:] if outdated[-1] >= last_unavailable else []
        for ordinal in ordinals:
            pod = pod_index.by_ordinal[ordinal]
            if ordinal >= first_ordinal and pod.is_active:
                self.delete_pod(owner, pod)

    def _ensure_pod(self, owner: StatefulSet, pod_index: StatefulSetPods, ordinal: int) -> bool:
        """Create the pod for `ordinal`, or delete its finished pod first. Return False if a create failed."""
        if ordinal in pod_index.by_ordinal:
            self.delete_pod(owner, pod_index.by_ordinal[ordinal])
            return True
        name, revision = f"{owner.metadata.name}-{ordinal}", self._select_revision(owner, pod_index, ordinal)
        if revision not in pod_index.templates:
            stored_revision = self.store.get(ControllerRevision, make_key(owner.metadata.namespace, revision))
            pod_index.templates[revision] = _add_claim_volumes(
                owner, revisions.extract_template(stored_revision or pod_index.revision)
            )
        template = pod_index.templates[revision]
        claim_count = len(owner.spec.volume_claim_templates)
        volumes = template.spec.volumes
        claim_volumes = (
            replace(volume, persistent_volume_claim=ClaimSource(f"{volume.name}-{name}"))
            for volume in volumes[:claim_count]
        )
        spec = replace(
            template.spec,
            hostname=name,
            subdomain=owner.spec.service_name,
            volumes=(*claim_volumes, *volumes[claim_count:]),
        )
        labels = {
            POD_NAME_LABEL: name,
            POD_INDEX_LABEL: str(ordinal),
            REVISION_HASH_LABEL: revision,
        }
        pod = build_pod(template, owner, name=name, labels=labels, spec=spec)
        return self._create_claims(owner, name) and self.create_pods(owner, [pod], replica_identity=name)

    def _select_revision(self, owner: StatefulSet, pod_index: StatefulSetPods, ordinal: int) -> str:
        strategy, index = owner.spec.update_strategy, ordinal - pod_index.desired_ordinals.start
        is_below_partition = strategy.type == "RollingUpdate" and index < get_partition(owner)
        return (is_below_partition and owner.status.current_revision) or pod_index.revision.metadata.name

    def _create_claims(self, owner: StatefulSet, pod_name: str) -> bool:
        namespace, selector = owner.metadata.namespace, owner.spec.selector
        owners = (build_controller_reference(owner),) if _get_retention_policy(owner).when_deleted == "Delete" else ()
        for template in owner.spec.volume_claim_templates:
            name = f"{get_claim_template_name(template)}-{pod_name}"
            if (existing_claim := self.store.get(PersistentVolumeClaim, make_key(namespace, name))) is None:
                labels = selector.match_labels if selector else {}
                try:
                    operations.create_object(self.cluster, build_claim(template, namespace, name, labels, owners))
                except operations.StatusError as error:
                    self.record_event(
                        owner, "FailedCreate", f"create Claim {name} failed: {error.message}", warning=True
                    )
                    return self.record_create_failure(owner, CreateFailure.from_error(error))
            elif existing_claim.metadata.deletion_timestamp:
                return self.record_create_failure(owner, CreateFailure(f"pvc {name} is being deleted"))
        return True

    def _set_claim_owner(self, owner: StatefulSet, pod: Pod, claim_owner: Object | None) -> None:
        """Make `claim_owner` own the claims of `pod` instead of `owner`, so that they are garbage-collected with it."""
        for template in owner.spec.volume_claim_templates:
            key = make_key(owner.metadata.namespace, f"{get_claim_template_name(template)}-{pod.metadata.name}")
            if claim := self.store.get(PersistentVolumeClaim, key):
                old_owners = claim.metadata.owner_references
                owners = (
                    *(reference for reference in old_owners if reference.uid != owner.metadata.uid),
                    *([build_controller_reference(claim_owner)] if claim_owner else ()),
                )
                if {reference.uid for reference in owners} != {reference.uid for reference in old_owners}:
                    self.store.put(replace(claim, metadata=replace(claim.metadata, owner_references=owners)))

    def _write_status(self, owner: StatefulSet, pod_index: StatefulSetPods, ready_not_available_count: int) -> None:
        update_revision = pod_index.revision.metadata.name
        updated_count, ready_count = pod_index.count_by_revision[update_revision], len(pod_index.ready_times)
        is_complete = updated_count == ready_count == len(pod_index.by_ordinal) == owner.spec.replicas and (
            owner.spec.update_strategy.type != "OnDelete" or Feature.ON_DELETE_CURRENT_REVISION in self.cluster.release
        )
        current_revision = update_revision if is_complete else owner.status.current_revision or update_revision
        status = StatefulSetStatus(
            replicas=len(pod_index.by_ordinal),
            ready_replicas=ready_count,
            available_replicas=ready_count - ready_not_available_count,
            current_replicas=pod_index.count_by_revision[current_revision],
            updated_replicas=updated_count,
            current_revision=current_revision,
            update_revision=update_revision,
            observed_generation=owner.metadata.generation,
        )
        if current_revision != owner.status.current_revision:
            revisions.prune_history(
                self.cluster, owner, {current_revision, update_revision, *+pod_index.count_by_revision}
            )
        if status != owner.status:
            self.store.put(replace(owner, status=status))


def _select_update_batch(owner: StatefulSet, pod_index: StatefulSetPods, unavailable: set[int]) -> list[int]:
    """Return every outdated ordinal in `unavailable`, then the highest available ones that maxUnavailable allows."""
    rolling_update = owner.spec.update_strategy.rolling_update
    int_or_percent = rolling_update.max_unavailable if rolling_update else None
    max_unavailable = max(resolve_int_or_percent(int_or_percent, owner.spec.replicas, 1, round_up=False), 1)
    available = (ordinal for ordinal in reversed(pod_index.outdated_ordinals) if ordinal not in unavailable)
    return [
        *filter(pod_index.is_outdated, sorted(unavailable, reverse=True)),
        *islice(available, max(max_unavailable - len(unavailable), 0)),
    ]


def _get_retention_policy(owner: StatefulSet) -> ClaimRetention:
    return owner.spec.persistent_volume_claim_retention_policy or ClaimRetention()


def _add_claim_volumes(owner: StatefulSet, template: Raw) -> PodTemplateSpec:
    """Return `template` with one volume per claim template prepended, replacing volumes of the same name."""
    names = list(map(get_claim_template_name, owner.spec.volume_claim_templates))
    if not names:
        return decode_template(template)
    document = msgspec.json.decode(template)
    spec = document.get("spec") or {}
    volumes = [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in names]
    volumes += [volume for volume in spec.get("volumes") or () if volume and volume.get("name") not in names]
    return decode_template(encode_document(document | {"spec": spec | {"volumes": volumes}}))
