"""Device classes, resource slices and claims, with the devices that each claim has been allocated."""

from typing import Any

import numpy as np

from berth.api.meta.objects import Object
from berth.api.releases import Feature
from berth.api.types.devices import (
    CLASS_RESOURCE_PREFIX,
    EXTENDED_CLAIM_ANNOTATION,
    Device,
    DeviceClass,
    DeviceResult,
    DeviceTaintRule,
    NodeScope,
    ResourceClaim,
    ResourceSlice,
)
from berth.scheduler.cache.arrays import Mask
from berth.scheduler.cache.cache import SchedulerCache
from berth.scheduler.framework.lister import Lister, RequeueEvent
from berth.scheduler.framework.queueing_hints import ClusterEvent
lazy from berth.scheduler.plugins.devices.pools import PoolDevice, PoolId, PoolView, list_scopes
lazy from berth.scheduler.plugins.devices.selectors import SelectorInput

_MAX_CHANGE_LOG_LENGTH = 1 << 16


class DeviceLister(Lister):
    """Within one `generation`, `change_log` lists each pool whose usage changed and each node whose pools changed."""

    kinds = (DeviceClass, ResourceSlice, DeviceTaintRule, ResourceClaim)

    def __init__(self, cache: SchedulerCache) -> None:
        super().__init__(cache)
        self.classes: dict[str, DeviceClass] = {}
        self.claims: dict[str, ResourceClaim] = {}
        self.extended_claims: dict[str, ResourceClaim] = {}  # by the UID of the pod that owns each
        self.extended_classes: dict[str, DeviceClass] = {}  # by the extended resource that each serves
        self.usage: dict[PoolId, dict[str, dict[str, list[DeviceResult]]]] = {}  # then by device name and claim key
        self.revision = 0  # increases with every object change
        self.generation = 0
        self.change_log: list[PoolId | str] = []
        self._slices: dict[str, ResourceSlice] = {}
        self._taint_rules: dict[str, DeviceTaintRule] = {}
        self._slices_by_pool: dict[PoolId, dict[str, ResourceSlice]] = {}
        self._stale_pools: set[PoolId] = set()
        # A local pool names its nodes. Any other is shared, and its views depend on node labels.
        self._local_views: dict[PoolId, dict[str, PoolView]] = {}
        self._views_by_node: dict[str, dict[PoolId, PoolView]] = {}
        self._shared_views: dict[PoolId, list[tuple[PoolView, Mask]]] = {}
        self._unusable_counter_views: dict[PoolId, PoolView] = {}  # for the nodes that have no other view of the pool
        cache.nodes.add_resize_callback(self._handle_resize)

    def update_object(self, changed: Object, *, is_deleted: bool) -> RequeueEvent:
        self.revision += 1
        if isinstance(changed, ResourceClaim):
            return self._update_claim(changed, is_deleted=is_deleted)
        if isinstance(changed, ResourceSlice):
            self._update_slice(changed, is_deleted=is_deleted)
        elif isinstance(changed, DeviceClass):
            _update_table(self.classes, changed, is_deleted=is_deleted)
            self._index_extended_resources()
            self._increment_generation()
            self.cache.invalidate_cycle_states()
        else:
            _update_table(self._taint_rules, changed, is_deleted=is_deleted)
            self._stale_pools.update(self._slices_by_pool)
        self.cache.mark_all_nodes_changed()
        return RequeueEvent(ClusterEvent.DEVICES_CHANGED)

    def refresh_pools(self) -> None:
        """Rebuild the views of the pools whose slices have changed. Call this before reading any view or the log."""
        while self._stale_pools:
            pool = self._stale_pools.pop()
            for node_name in self._local_views.pop(pool, ()):
                del self._views_by_node[node_name][pool]
                if not self._views_by_node[node_name]:
                    del self._views_by_node[node_name]
                self._log_change(node_name)
            if self._shared_views.pop(pool, None) is not None:
                self._increment_generation()
            slices = list(self._slices_by_pool.get(pool, {}).values())
            scopes = [scope for resource_slice in slices for scope in list_scopes(resource_slice)]
            if all(scope.node_name for scope in scopes):
                self._build_local_views(pool, slices, scopes)
            else:
                self._build_shared_views(pool, slices, scopes)
            if Feature.NODE_SCOPED_COUNTER_SLICES not in self.cache.release:
                self._update_counter_view(pool, slices)

    def list_node_views(self, row: int) -> list[PoolView]:
        """Return the pools of the node in `row`, in the order in which they are searched."""
        views = list(self._views_by_node.get(self.cache.nodes.names[row], {}).values())
        views += [view for shared in self._shared_views.values() for view, mask in shared if mask[row]]
        if self._unusable_counter_views:
            pools = {view.pool for view in views}
            views += [view for pool, view in self._unusable_counter_views.items() if pool not in pools]
        return sorted(views, key=lambda view: view.sort_key) if len(views) > 1 else views

    def list_pool_views(self, pool: PoolId) -> list[tuple[PoolView, str | Mask]]:
        """Return each view of `pool`, with the name or the mask of the nodes that have it."""
        local_views = self._local_views.get(pool, {})
        return [*((view, node_name) for node_name, view in local_views.items()), *self._shared_views.get(pool, ())]

    def _update_claim(self, claim: ResourceClaim, *, is_deleted: bool) -> RequeueEvent:
        old = _update_table(self.claims, claim, is_deleted=is_deleted)
        if EXTENDED_CLAIM_ANNOTATION in claim.metadata.annotations and (owner := claim.metadata.controller):
            self.extended_claims.pop(owner.uid, None)
            if not is_deleted:
                self.extended_claims[owner.uid] = claim
        old_results, new_results = old.results if old else (), () if is_deleted else claim.results
        if old_results != new_results:
            self._release_devices(claim.key, old_results)
            self._occupy_devices(claim.key, new_results)
            self.cache.mark_all_nodes_changed()
            if old_results:
                return RequeueEvent(ClusterEvent.DEVICES_CHANGED)
        return RequeueEvent(ClusterEvent.RESOURCE_CLAIM_CHANGED, subjects=[claim.key])

    def _occupy_devices(self, claim_key: str, results: tuple[DeviceResult, ...]) -> None:
        for result in results:
            if not result.admin_access:
                pool = PoolId(result.driver, result.pool)
                self.usage.setdefault(pool, {}).setdefault(result.device, {}).setdefault(claim_key, []).append(result)
                self._log_change(pool)

    def _release_devices(self, claim_key: str, results: tuple[DeviceResult, ...]) -> None:
        for result in results:
            pool = PoolId(result.driver, result.pool)
            if (holders := self.usage.get(pool, {}).get(result.device, {})).pop(claim_key, None):
                if not holders:
                    del self.usage[pool][result.device]
                if not self.usage[pool]:
                    del self.usage[pool]
                self._log_change(pool)

    def _update_slice(self, resource_slice: ResourceSlice, *, is_deleted: bool) -> None:
        if old := _update_table(self._slices, resource_slice, is_deleted=is_deleted):
            pool = PoolId(old.spec.driver, old.spec.pool.name)
            del self._slices_by_pool[pool][old.key]
            if not self._slices_by_pool[pool]:
                del self._slices_by_pool[pool]
            self._stale_pools.add(pool)
        if not is_deleted:
            pool = PoolId(resource_slice.spec.driver, resource_slice.spec.pool.name)
            self._slices_by_pool.setdefault(pool, {})[resource_slice.key] = resource_slice
            self._stale_pools.add(pool)

    def _index_extended_resources(self) -> None:
        """Where classes name one resource, the newest serves it, and of those the first by name."""
        self.extended_classes = {}
        if Feature.DEVICE_EXTENDED_RESOURCES in self.cache.release:
            by_name = [self.classes[name] for name in sorted(self.classes, reverse=True)]
            for device_class in sorted(by_name, key=lambda item: item.metadata.creation_timestamp or ""):
                self.extended_classes[f"{CLASS_RESOURCE_PREFIX}{device_class.key}"] = device_class
                if device_class.spec.extended_resource_name:
                    self.extended_classes[device_class.spec.extended_resource_name] = device_class

    def _build_local_views(self, pool: PoolId, slices: list[ResourceSlice], scopes: list[NodeScope]) -> None:
        accessible_by_node: dict[str, set[int]] = {}
        for scope in scopes:
            accessible_by_node.setdefault(scope.node_name, set()).add(id(scope))
        for node_name, accessible in accessible_by_node.items():
            if not (view := self._build_view(pool, slices, accessible)).is_obsolete:
                self._local_views.setdefault(pool, {})[node_name] = view
                self._views_by_node.setdefault(node_name, {})[pool] = view
                self._log_change(node_name)

    def _build_shared_views(self, pool: PoolId, slices: list[ResourceSlice], scopes: list[NodeScope]) -> None:
        """Nodes that are in the same scopes share a view."""
        patterns, pattern_ids = np.unique(np.array(list(map(self._match_scope, scopes))).T, axis=0, return_inverse=True)
        self._shared_views[pool] = []
        for pattern_id, pattern in enumerate(patterns):
            accessible = {id(scopes[index]) for index in pattern.nonzero()[0]}
            if accessible and not (view := self._build_view(pool, slices, accessible)).is_obsolete:
                self._shared_views[pool].append((view, pattern_ids == pattern_id))
        self._increment_generation()

    def _update_counter_view(self, pool: PoolId, slices: list[ResourceSlice]) -> None:
        """Every node sees a slice with shared counters. That matters only if its pool is incomplete or invalid."""
        old = self._unusable_counter_views.pop(pool, None)
        if accessible := {id(item.spec) for item in slices if item.spec.shared_counters}:
            view = self._build_view(pool, slices, accessible)
            if (view.is_incomplete or view.invalid_reason) and not view.is_obsolete:
                self._unusable_counter_views[pool] = view
        if old or pool in self._unusable_counter_views:
            self._increment_generation()

    def _match_scope(self, scope: NodeScope) -> Mask:
        nodes = self.cache.nodes
        if scope.node_name or (scope.node_selector is None and not scope.all_nodes):
            return nodes.match_names([scope.node_name])
        return nodes.match_selector(scope.node_selector)

    def _build_view(self, pool: PoolId, slices: list[ResourceSlice], accessible: set[int]) -> PoolView:
        counts_all_slices = Feature.SKIP_UNUSABLE_POOLS in self.cache.release
        return PoolView(pool, slices, accessible, self._build_device, counts_all_slices=counts_all_slices)

    def _build_device(self, pool: PoolId, device: Device, scope: NodeScope) -> PoolDevice:
        rules = [rule.spec for rule in self._taint_rules.values() if rule.spec.selects_device(*pool, device.name)]
        return PoolDevice(
            pool, device, scope, (*device.taints, *(rule.taint for rule in rules)), SelectorInput(pool.driver, device)
        )

    def _handle_resize(self) -> None:
        self._stale_pools.update(self._shared_views)
        self._increment_generation()

    def _log_change(self, change: PoolId | str) -> None:
        if len(self.change_log) >= _MAX_CHANGE_LOG_LENGTH:
            self._increment_generation()
        self.change_log.append(change)

    def _increment_generation(self) -> None:
        self.generation += 1
        self.change_log = []


def _update_table[Kind: Object](table: dict[str, Kind], changed: Any, *, is_deleted: bool) -> Kind | None:
    """Store or delete `changed`, and return the value that it replaces."""
    old = table.pop(changed.key, None)
    if not is_deleted:
        table[changed.key] = changed
    return old
