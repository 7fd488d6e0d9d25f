"""The resource claim controller's work queue. The modules that do the work are imported on first use."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from berth.api.meta.objects import Object, make_key
from berth.api.releases import Feature
from berth.api.types.devices import (
    RESOURCE_API,
    DeviceClass,
    DeviceTaintRule,
    ResourceClaim,
    ResourceClaimTemplate,
    ResourceSlice,
)
from berth.api.types.nodes import NO_EXECUTE
from berth.api.types.pods import Pod
from berth.api.types.policy import ResourceQuota
from berth.simulator.apiserver.denials import Denial
from berth.simulator.cluster import Cluster
from berth.simulator.controller import Controller, Observer
from berth.simulator.controllers.pod_informer import PodInformer
from berth.simulator.controllers.volumes.provisioner import INPUT_KINDS
from berth.simulator.state_tables import StateTable
from berth.simulator.store import Change
lazy from berth.simulator.controllers.devices.pod_claims import is_pod_done, reconcile_pod_claims
lazy from berth.simulator.controllers.devices.release import release_claim
lazy from berth.simulator.controllers.devices.taint_eviction import evict_consumers

# The UIDs of pods that an input's claims are reserved for, but that the input omits. They keep their reservations.
MISSING_CONSUMERS = StateTable[str, None]("unlisted_claim_consumers")
# Set if the input has a running pod with claims. One entry, with the key "".
HAS_RUNNING_CONSUMERS = StateTable[str, None]("has_running_claim_consumers")
# By pod key: the denial of a claim that it needs, or None if it waits for a template or an allocation.
WAITING_PODS = StateTable[str, Denial | None]("pods_waiting_for_claims")
_LEGACY_VERSIONS = ("/v1alpha3", "/v1beta1")  # their devices and requests have other fields than in v1
_CLAIM_PREFIX = "claim:"


class ResourceClaimController(Controller):
    """A key is a pod's key, or a claim's key after `_CLAIM_PREFIX`."""

    def __init__(self, cluster: Cluster, requeue_pods: Callable[[Iterable[str]], None]) -> None:
        """`requeue_pods` tells the kubelet that the claims of bound pods have become usable."""
        super().__init__(cluster)
        self._requeue_pods = requeue_pods
        self._legacy_slice_count = 0
        self._taint_sources: dict[tuple[str, str], ResourceSlice | DeviceTaintRule] = {}  # with a NoExecute taint
        informer = cluster.get_controller(PodInformer)
        informer.add_handlers.append(self._observe_added_pods)
        informer.change_handlers.append(self._observe_pods)

    def get_watches(self) -> Mapping[type[Object], Observer]:
        return {
            ResourceClaim: self._observe_claims,
            ResourceSlice: self._observe_slices,
            DeviceTaintRule: self._observe_taints,
            ResourceClaimTemplate: self._enqueue_waiting_pods,
            ResourceQuota: self._enqueue_waiting_pods,
        }

    def get_missing_input_reason(self, pod: Pod) -> str | None:
        """Return why `pod` cannot be evaluated if the input evidently omits the cluster's devices, or else None."""
        state = self.cluster.state
        if self._legacy_slice_count:
            return f"it has resource claims, and the input's ResourceSlices are in an API version before {RESOURCE_API}"
        if ResourceSlice.kind in state[INPUT_KINDS] or self.cluster.settings.real_time:
            return None
        if self.store.get_all(DeviceClass) and not state[HAS_RUNNING_CONSUMERS]:
            self.cluster.record_assumption("The input lists no ResourceSlice, so no node has devices for claims.")
            return None
        return (
            "it has resource claims, but the input lists no ResourceSlice; "
            "add the cluster's devices with -c, or describe them with --nodes devices=DRIVER:COUNT"
        )

    def is_blocked(self, pod: Pod) -> bool:
        """Return whether the kubelet cannot start the bound `pod`, because one of its claims has no allocation."""
        if not pod.spec.resource_claims or self.get_missing_input_reason(pod):
            return False
        names = map(pod.get_resource_claim_name, pod.spec.resource_claims)
        claims = (self.store.get(ResourceClaim, f"{pod.metadata.namespace}/{name}") for name in names if name != "")
        return any(claim is None or claim.status.allocation is None for claim in claims)

    def reconcile(self, key: str) -> None:
        cluster = self.cluster
        if key.startswith(_CLAIM_PREFIX):
            deadline = None
            if claim := self.store.get(ResourceClaim, key.removeprefix(_CLAIM_PREFIX)):
                release_claim(cluster, claim, cluster.state[MISSING_CONSUMERS])
                if self._taint_sources and claim.status.reserved_for:
                    deadline = evict_consumers(cluster, claim, self._taint_sources.values())
            self.requeue_at(key, deadline)
        elif (pod := self.store.get(Pod, key)) and (denials := reconcile_pod_claims(cluster, pod)):
            cluster.state.set(WAITING_PODS, key, next(filter(None, denials), None))
        elif key in cluster.state[WAITING_PODS]:
            cluster.state.delete(WAITING_PODS, key)
            self._requeue_pods([key])

    def _observe_added_pods(self, pods: list[Pod]) -> None:
        for pod in [pod for pod in pods if pod.spec.resource_claims]:
            self._enqueue_pod(pod)

    def _observe_pods(self, changes: list[Change[Any]]) -> None:
        for old, new in changes:
            pod: Any = new or old
            if not (pod.spec.resource_claims or pod.status.extended_resource_claim_status):
                continue
            if old is not None and (new is None or old.metadata.uid != new.metadata.uid):
                self._enqueue_claims(old)
            self._enqueue_pod(pod)

    def _enqueue_pod(self, pod: Pod) -> None:
        self.dirty_keys[pod.key] = None
        if is_pod_done(pod):
            self._enqueue_claims(pod)

    def _enqueue_claims(self, pod: Pod) -> None:
        for key in pod.list_resource_claim_keys():
            self.dirty_keys[_CLAIM_PREFIX + key] = None

    def _observe_claims(self, changes: list[Change[Any]]) -> None:
        for old, new in changes:
            if new is None:
                owner = old.metadata.controller if old else None
                if old and owner and owner.kind == Pod.kind:  # the pod may need another claim
                    self.dirty_keys[make_key(old.metadata.namespace, owner.name)] = None
            elif new.metadata.deletion_timestamp or (new.status.reserved_for and (old is None or self._taint_sources)):
                self.dirty_keys[_CLAIM_PREFIX + new.key] = None
        if self.cluster.state[WAITING_PODS]:  # a bound pod waits for the allocation of a shared claim
            self._enqueue_waiting_pods([(old, new) for old, new in changes if new and not new.metadata.controller])

    def _observe_slices(self, changes: list[Change[Any]]) -> None:
        if ResourceSlice.kind not in self.cluster.state[INPUT_KINDS]:
            self.cluster.state.set(INPUT_KINDS, ResourceSlice.kind, True)
        for old, new in changes:
            self._legacy_slice_count += bool(new and new.api_version.endswith(_LEGACY_VERSIONS))
            self._legacy_slice_count -= bool(old and old.api_version.endswith(_LEGACY_VERSIONS))
        self._observe_taints(changes)

    def _observe_taints(self, changes: list[Change[Any]]) -> None:
        if Feature.DEVICE_TAINTS not in self.cluster.release:
            return
        has_changed = False
        for old, new in changes:
            source: Any = new or old
            has_changed |= self._taint_sources.pop((source.kind, source.key), None) is not None
            if new is not None and any(taint.effect == NO_EXECUTE for taint in new.list_taints()):
                self._taint_sources[source.kind, source.key], has_changed = new, True
        if has_changed:
            claims = self.store.get_all(ResourceClaim)
            keys = sorted(key for key, claim in claims.items() if claim.status.reserved_for)
            self.dirty_keys.update(dict.fromkeys(_CLAIM_PREFIX + key for key in keys))

    def _enqueue_waiting_pods(self, changes: list[Change[Any]]) -> None:
        if changes:
            self.dirty_keys.update(dict.fromkeys(sorted(self.cluster.state[WAITING_PODS])))
