"""Builds claims from templates, and creates the claims of generic ephemeral volumes."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, cast

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from berth.api.codec import from_document
from berth.api.meta.objects import Labels, Object, ObjectMeta, OwnerReference, make_key
from berth.api.types.pods import Pod
from berth.api.types.policy import ResourceQuota
from berth.api.types.storage import PersistentVolumeClaim
from berth.simulator.apiserver import operations
from berth.simulator.cluster import Cluster
from berth.simulator.controller import Controller, Observer
from berth.simulator.controllers.pod_informer import PodInformer
from berth.simulator.controllers.templates import build_controller_reference
from berth.simulator.history import Event
from berth.simulator.state_tables import StateTable

_CREATE_FAILURES = StateTable[str, None]("claim_create_failures")  # by pod key


def get_claim_template_name(template: Raw) -> str:
    return _decode_claim(bytes(template)).metadata.name


def build_claim(
    template: Raw, namespace: str, name: str, labels: Labels, owners: tuple[OwnerReference, ...]
) -> PersistentVolumeClaim:
    claim = _decode_claim(bytes(template))
    meta = ObjectMeta(name, namespace, "", claim.metadata.labels | labels, claim.metadata.annotations, owners)
    return replace(claim, metadata=meta)


@lru_cache(maxsize=1 << 10)
def _decode_claim(template: bytes) -> PersistentVolumeClaim:
    document = msgspec.json.decode(template)
    fields = document if isinstance(document, dict) else {}
    return cast(PersistentVolumeClaim, from_document(fields | {"apiVersion": "v1", "kind": PersistentVolumeClaim.kind}))


class EphemeralVolumeController(Controller):
    """Creates a claim, owned by the pod, for each generic ephemeral volume. Keys are pod keys."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        informer = cluster.get_controller(PodInformer)
        informer.add_handlers.append(self._observe_added_pods)
        informer.change_handlers.append(self._observe_pods)

    def get_watches(self) -> Mapping[type[Object], Observer]:
        return {PersistentVolumeClaim: self._observe_claims, ResourceQuota: self._retry_failed_creates}

    def _observe_added_pods(self, pods: list[Pod]) -> None:
        for pod in [pod for pod in pods if not pod.node and pod.spec.volumes]:
            if any(volume.ephemeral for volume in pod.spec.volumes):
                self.dirty_keys[pod.key] = None

    def _observe_pods(self, changes: list[tuple[Any, Any]]) -> None:
        self._observe_added_pods([new for old, new in changes if new and (old is None or old.spec is not new.spec)])

    def _observe_claims(self, changes: list[tuple[Any, Any]]) -> None:
        """Requeue the owners of deleted claims: a recreated StatefulSet pod waits for its predecessor's claim."""
        for old, new in changes:
            for owner in old.metadata.owner_references if old and new is None else ():
                if owner.kind == Pod.kind:
                    self.dirty_keys[make_key(old.metadata.namespace, owner.name)] = None

    def _retry_failed_creates(self, changes: list[tuple[Any, Any]]) -> None:
        self.dirty_keys.update(dict.fromkeys(sorted(self.cluster.state[_CREATE_FAILURES])))

    def reconcile(self, key: str) -> None:
        self.cluster.state.delete(_CREATE_FAILURES, key)
        pod = self.store.get(Pod, key)
        if pod is None or pod.terminating or pod.node:
            return
        namespace = pod.metadata.namespace
        for volume in pod.spec.volumes:
            name = volume.get_claim_name(pod.metadata.name)
            if volume.ephemeral and not self.store.get(PersistentVolumeClaim, make_key(namespace, name)):
                claim = build_claim(
                    volume.ephemeral.volume_claim_template, namespace, name, {}, (build_controller_reference(pod),)
                )
                try:
                    operations.create_object(self.cluster, claim)
                except operations.StatusError as error:
                    self.cluster.state.set(_CREATE_FAILURES, key, None)
                    message = f"ephemeral volume {volume.name}: {error.message}"
                    self.cluster.history.append(
                        Event(self.cluster.now, pod, "FailedBinding", message, "ephemeral_volume", True)
                    )
