"""The ResourceQuota controller, which tracks usage and writes each quota's status, and its admission plugin."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from msgspec.structs import replace

from berth.api.meta.objects import Object
from berth.api.meta.quantities import Quantity, parse_resource_list
from berth.api.meta.timestamps import parse_timestamp
from berth.api.types.devices import DeviceClass, ResourceClaim
from berth.api.types.pod_resources import MilliAmounts
from berth.api.types.pods import Pod
from berth.api.types.policy import ResourceQuota, ResourceQuotaStatus
from berth.simulator.admission.interface import AdmissionRequest, ValidatingPlugin
from berth.simulator.admission.quota_usage import (
    check_required_resources,
    compute_device_usage,
    compute_usage,
    format_usage,
    is_in_scope,
)
from berth.simulator.apiserver.denials import Denial, DenialCause
from berth.simulator.cluster import Cluster
from berth.simulator.controller import Controller, Observer
from berth.simulator.state_tables import StateTable

# By quota uid, then resource name.
_EXTERNAL_USAGE = StateTable[str, dict[str, int]]("unlisted_quota_usage", get_owner_uid=lambda uid, _: uid)
# Missing objects under these names may be applied again, and would then be counted twice.
_OBJECT_COUNT_PREFIXES = ("count/", "secrets", "configmaps", "services", "resourcequotas")

type _ObjectId = tuple[str, str]  # table and key


class _QuotaUsage:
    """The running total of one quota's usage. `now` is the time at which terminating pods were last evaluated."""

    def __init__(
        self, quota: ResourceQuota, objects: Iterable[Object], cluster: Cluster, external_usage: MilliAmounts
    ) -> None:
        self.quota, self.hard, self.now = quota, parse_resource_list(quota.spec.hard), cluster.now
        self._release, self._device_classes = cluster.release, cluster.store.get_all(DeviceClass)
        self.used: Counter[str] = Counter(external_usage)
        self.terminating_pods: dict[_ObjectId, tuple[float, Pod]] = {}  # with the time at which each stops counting
        self._charges: dict[_ObjectId, MilliAmounts] = {}
        for obj in objects:
            self.update_charge((obj.table, obj.key), obj)

    def compute_charge(self, obj: Object | None, *, overdue: bool = False) -> MilliAmounts:
        if obj is None or not is_in_scope(obj, self.quota, self._release):
            return {}
        usage = compute_usage(obj, self._release, overdue=overdue)
        if isinstance(obj, ResourceClaim):
            usage |= compute_device_usage(obj, self._release, self._device_classes)
        return {name: milli for name, milli in usage.items() if name in self.hard}

    def update_charge(self, object_id: _ObjectId, obj: Object | None) -> None:
        """Replace the usage recorded for `object_id` by that of `obj`, which is None if it was deleted."""
        self.used.subtract(self._charges.pop(object_id, {}))
        self.terminating_pods.pop(object_id, None)
        overdue = False
        if isinstance(obj, Pod) and (meta := obj.metadata).deletion_timestamp:
            # Upstream adds the grace period to a timestamp that already includes it.
            expiry_time = parse_timestamp(meta.deletion_timestamp) + (meta.deletion_grace_period_seconds or 0) + 1
            self.terminating_pods[object_id], overdue = (expiry_time, obj), self.now >= expiry_time
        if amounts := self.compute_charge(obj, overdue=overdue):
            self._charges[object_id] = amounts
            self.used.update(amounts)

    def set_time(self, now: float) -> None:
        if now != self.now:
            previous_time, self.now = self.now, now
            for object_id, (expiry_time, pod) in list(self.terminating_pods.items()):
                if (previous_time >= expiry_time) != (now >= expiry_time):
                    self.update_charge(object_id, pod)


class ResourceQuotaController(Controller):
    """Tracks no object until the cluster has its first quota."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._objects: dict[str, dict[_ObjectId, Object]] | None = None  # by namespace
        self._usages: dict[str, dict[str, _QuotaUsage]] = {}  # by namespace and key

    def get_watches(self) -> Mapping[type[Object], Observer]:
        return {ResourceQuota: self._observe_quotas, Object: self._observe_objects, DeviceClass: self._recharge_claims}

    def _recharge_claims(self, changes: list[tuple[Any, Any]]) -> None:
        """A class's `extendedResourceName` is one of the names under which its devices count."""
        if self._objects is not None:
            self._observe_objects([(claim, claim) for claim in self.store.get_all(ResourceClaim).values()])

    def _observe_quotas(self, changes: list[tuple[Any, Any]]) -> None:
        if self._objects is None:
            self._objects = {}
            for obj in self.store:
                self._objects.setdefault(obj.metadata.namespace, {})[obj.table, obj.key] = obj
        for old, new in changes:
            namespace = (new or old).metadata.namespace
            usages = self._usages.setdefault(namespace, {})
            if new is None:
                del usages[old.key]
            elif old is None or old.spec != new.spec:
                external_usage = self.cluster.state[_EXTERNAL_USAGE].get(new.metadata.uid, {})
                usages[new.key] = _QuotaUsage(
                    new, self._objects.get(namespace, {}).values(), self.cluster, external_usage
                )
            self.dirty_keys[(new or old).key] = None

    def _observe_objects(self, changes: list[tuple[Any, Any]]) -> None:
        if self._objects is None:
            return
        for old, new in changes:
            changed_object: Any = new or old
            object_id, namespace = (changed_object.table, changed_object.key), changed_object.metadata.namespace
            objects = self._objects.setdefault(namespace, {})
            if new is None:
                objects.pop(object_id, None)
            else:
                objects[object_id] = new
            if old and type(new) is Pod and _has_same_usage(old, new):
                continue
            for key, usage in self._usages.get(namespace, {}).items():
                usage.update_charge(object_id, new)
                self.dirty_keys[key] = None

    def reconcile(self, key: str) -> None:
        quota = self.store.get(ResourceQuota, key)
        if quota is None:
            self.requeue_at(key, None)
            return
        usage, now = self._usages[quota.metadata.namespace][key], self.cluster.now
        usage.set_time(now)
        self.requeue_at(
            key,
            min((expiry_time for expiry_time, _ in usage.terminating_pods.values() if expiry_time > now), default=None),
        )
        used: dict[str, Quantity] = {name: format_usage(name, usage.used[name]) for name in quota.spec.hard}
        if (status := ResourceQuotaStatus(quota.spec.hard, used)) != quota.status:
            self.store.put(replace(quota, status=status))

    def record_external_usage(self, quota: ResourceQuota) -> None:
        """Record the usage in the status of `quota` beyond the input objects, and assume that it persists."""
        self.cluster.dispatch_changes()
        usage = self._usages[quota.metadata.namespace][quota.key]
        reported_usage = Counter(
            {
                name: milli
                for name, milli in parse_resource_list(quota.status.used).items()
                if not name.startswith(_OBJECT_COUNT_PREFIXES)
            }
        )
        if external_usage := reported_usage - usage.used:
            self.cluster.state.set(_EXTERNAL_USAGE, quota.metadata.uid, dict(external_usage))
            usage.used.update(external_usage)
            amounts = _format_amounts(external_usage, sorted(external_usage))
            self.cluster.record_assumption(
                f"ResourceQuota {quota.key} shows more in use than is listed: {amounts} stays in use."
            )

    def find_denial(self, obj: Object, old: Object | None) -> Denial | None:
        """Return the denial of the first quota that forbids replacing `old` by `obj`, or None."""
        self.cluster.dispatch_changes()
        usages = [usage for _, usage in sorted(self._usages.get(obj.metadata.namespace, {}).items())]
        if old is None and isinstance(obj, Pod):
            for usage in usages:
                if is_in_scope(obj, usage.quota, self.cluster.release) and (
                    denial := check_required_resources(obj.spec, usage.quota)
                ):
                    return denial
        for usage in usages:
            usage.set_time(self.cluster.now)
            increase, used = Counter(usage.compute_charge(obj)) - Counter(usage.compute_charge(old)), usage.used
            if exceeded_resources := sorted(
                name for name, milli in increase.items() if used[name] + milli > usage.hard[name]
            ):
                detail = (
                    f"exceeded quota: {usage.quota.metadata.name}, "
                    f"requested: {_format_amounts(increase, exceeded_resources)}, "
                    f"used: {_format_amounts(used, exceeded_resources)}, "
                    f"limited: {_format_amounts(usage.hard, exceeded_resources)}"
                )
                requested_amounts = tuple((name, format_usage(name, increase[name])) for name in exceeded_resources)
                return Denial(detail, DenialCause.QUOTA_EXCEEDED, usage.quota.key, requested_amounts)
        return None


class ResourceQuotaPlugin(ValidatingPlugin):
    object_types = (Object,)

    def validate(self, request: AdmissionRequest[Object]) -> None:
        if not self.cluster.store.get_all(ResourceQuota) or request.obj.metadata.deletion_timestamp:
            return
        if denial := self.cluster.get_controller(ResourceQuotaController).find_denial(request.obj, request.old):
            request.deny(denial)


def _format_amounts(amounts: Mapping[str, int], names: list[str]) -> str:
    return ",".join(f"{name}={format_usage(name, amounts[name])}" for name in names)


def _has_same_usage(old: Pod, new: Pod) -> bool:
    return (
        old.spec is new.spec
        and (old.metadata is new.metadata or not (old.terminating or new.terminating))
        and old.finished == new.finished
        and old.status.qos_class == new.status.qos_class
        and (old.status is new.status or not (old.status.container_statuses or old.status.resources))
    )
