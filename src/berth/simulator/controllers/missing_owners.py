"""Replaces the terminated pods of owners that the input does not list or that berth does not model."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from berth.api.codec import get_object_type
from berth.api.meta.objects import Namespace, Object, ObjectMeta, OwnerReference, Unstructured, get_unstructured_table
from berth.api.releases import Feature, KubernetesRelease
from berth.api.types.pods import Pod
from berth.simulator.admission.chain import AdmissionChain
from berth.simulator.admission.topology_labels import omit_topology_labels
from berth.simulator.cluster import Cluster
from berth.simulator.controller import Observer
from berth.simulator.controllers.pod_control import WorkloadController
from berth.simulator.controllers.pod_informer import PodInformer
from berth.simulator.controllers.replacement_backoff import get_replica_identity
from berth.simulator.controllers.templates import infer_template
from berth.simulator.state_tables import StateTable
from berth.simulator.store import Change

# (namespace, kind, name) to the uid that the dependents use.
MISSING_OWNERS = StateTable[tuple[str, str, str], str]("missing_owner_uids")
PENDING_REPLACEMENTS = StateTable[str, Pod]("pending_replacements")  # by key: terminated pods to replace
# By owner uid.
PENDING_REPLACEMENT_COUNTS = StateTable[str, int]("pending_replacement_counts", get_owner_uid=lambda uid, _: uid)
_NODE_BOUND_OWNER_KINDS = ("DaemonSet", "Node")  # their pods are never replaced on another node


class MissingOwnerController(WorkloadController[Pod]):
    """Keys are those of terminated pods. Each pod is the template of its own replacement."""

    model = Pod

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self.owners_by_key = cluster.state[PENDING_REPLACEMENTS]
        cluster.get_controller(PodInformer).change_handlers.append(self._observe_pods)

    def get_watches(self) -> Mapping[type[Object], Observer]:
        return {model: observer for model, observer in super().get_watches().items() if model is not Pod}

    def _observe_pods(self, changes: list[Change[Any]]) -> None:
        for old, new in changes:
            if old is not None and (new is None or new.metadata.deletion_timestamp or new.status.phase == "Failed"):
                if old.is_active and (owner := self._find_missing_owner(old)):
                    self._clear_pending_replacement(old.key)
                    self.cluster.state.set(PENDING_REPLACEMENTS, old.key, old)
                    self.cluster.state.increment_counter(PENDING_REPLACEMENT_COUNTS, owner.uid)
                if old.key in self.owners_by_key:
                    self.dirty_keys[old.key] = None

    def _find_missing_owner(self, pod: Pod) -> OwnerReference | None:
        """Return the controller reference of `pod` if this controller replaces that owner's pods, or else None."""
        owner, namespace = pod.metadata.controller, pod.metadata.namespace
        if owner is None or owner.kind in _NODE_BOUND_OWNER_KINDS:
            return None
        if (namespace, owner.kind, owner.name) in self.cluster.state[MISSING_OWNERS]:
            return owner
        if get_object_type(owner.api_version, owner.kind) is not Unstructured:
            return None
        table = self.store.tables[get_unstructured_table(owner.api_version, owner.kind)]
        input_owner = table.get(f"{namespace}/{owner.name}") or table.get(owner.name)
        return owner if input_owner and not input_owner.metadata.deletion_timestamp else None

    def sync_owner(self, owner: Pod) -> None:
        terminated_pod, meta = owner, owner.metadata
        missing_owner, namespace = self._find_missing_owner(terminated_pod), self.store.get(Namespace, meta.namespace)
        if missing_owner and namespace and not namespace.metadata.deletion_timestamp:
            reuses_name = missing_owner.kind == "StatefulSet"
            if reuses_name and (stored_pod := self.store.get(Pod, terminated_pod.key)):
                if not stored_pod.terminating:
                    self.delete_pod(terminated_pod, stored_pod)
                return
            self.cluster.get_controller(AdmissionChain).mark_admitted(terminated_pod)
            if not self.create_pods(
                terminated_pod,
                [_build_replacement(terminated_pod, missing_owner, reuses_name, self.cluster.release)],
                get_replica_identity(terminated_pod, missing_owner),
                missing_owner.uid,
            ):
                return
            reason = (
                "is not modelled"
                if get_object_type(missing_owner.api_version, missing_owner.kind) is Unstructured
                else "is not listed"
            )
            self.cluster.record_assumption(
                f"Each {missing_owner.kind} that {reason} is assumed to replace a lost pod with an equivalent pod."
            )
        self._clear_pending_replacement(terminated_pod.key)

    def _clear_pending_replacement(self, key: str) -> None:
        if (terminated_pod := self.owners_by_key.get(key)) and (owner := terminated_pod.metadata.controller):
            self.cluster.state.delete(PENDING_REPLACEMENTS, key)
            self.cluster.state.increment_counter(PENDING_REPLACEMENT_COUNTS, owner.uid, -1)


def _build_replacement(pod: Pod, owner: OwnerReference, reuses_name: bool, release: KubernetesRelease) -> Pod:
    if pod.node and Feature.POD_TOPOLOGY_LABELS in release:  # the old node's labels are not part of the template
        pod = replace(pod, metadata=replace(pod.metadata, labels=omit_topology_labels(pod.metadata.labels)))
    old_meta = pod.metadata
    meta = ObjectMeta(
        old_meta.name if reuses_name else "",
        old_meta.namespace,
        "",
        old_meta.labels,
        old_meta.annotations,
        old_meta.owner_references,
    )
    meta = replace(meta, generate_name=old_meta.generate_name or f"{owner.name}-")
    return Pod(metadata=meta, api_version=Pod.group_version, source=infer_template(pod), spec=pod.spec)
