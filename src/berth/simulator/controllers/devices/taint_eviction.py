"""Deletes the pods that use a device with a NoExecute taint which their request does not, or no longer, tolerate."""

from collections.abc import Iterable, Iterator
from math import inf

from berth.api.disruption_reasons import DELETION_BY_DEVICE_TAINT_MANAGER
from berth.api.meta.objects import Object, make_key
from berth.api.meta.timestamps import parse_timestamp
from berth.api.releases import Feature
from berth.api.types.devices import DeviceResult, DeviceTaintRule, ResourceClaim, ResourceSlice
from berth.api.types.nodes import NO_EXECUTE, Taint
from berth.api.types.pods import Pod
from berth.simulator.apiserver import operations
from berth.simulator.cluster import Cluster
from berth.simulator.controllers.lifecycle.taint_eviction import MAX_TOLERATION_SECONDS

_MESSAGE = "Device Taint manager: deleting due to NoExecute taint"


def evict_consumers(
    cluster: Cluster, claim: ResourceClaim, sources: Iterable[ResourceSlice | DeviceTaintRule]
) -> float | None:
    """Evict the pods of `claim` if a taint in `sources` requires it by now, or else return when one will."""
    deadline, detail = min(
        (
            _compute_deadline(result, taint, source)
            for source in sources
            for result in claim.results
            for taint in _list_taints(cluster, source, result)
            if taint.effect == NO_EXECUTE
        ),
        default=(inf, ""),
    )
    if deadline > cluster.now:
        return deadline if deadline <= cluster.now + MAX_TOLERATION_SECONDS else None
    for consumer in claim.status.reserved_for:
        pod = cluster.store.get(Pod, make_key(claim.metadata.namespace, consumer.name))
        if pod and pod.metadata.uid == consumer.uid and pod.node and pod.is_active:
            operations.disrupt_pod(cluster, pod, DELETION_BY_DEVICE_TAINT_MANAGER, _MESSAGE, detail)
    return None


def _list_taints(cluster: Cluster, source: ResourceSlice | DeviceTaintRule, result: DeviceResult) -> Iterator[Taint]:
    if isinstance(source, ResourceSlice):
        if source.spec.pool.name == result.pool and source.spec.driver == result.driver:
            yield from (taint for item in source.spec.devices if item.name == result.device for taint in item.taints)
    elif Feature.DEVICE_TAINT_RULES in cluster.release and source.spec.selects_device(
        result.driver, result.pool, result.device
    ):
        yield source.spec.taint


def _compute_deadline(result: DeviceResult, taint: Taint, source: Object) -> tuple[float, str]:
    """Return when `taint` evicts the consumers of `result`, and why. Only tolerations that name NoExecute count."""
    durations = [
        inf if toleration.toleration_seconds is None else max(toleration.toleration_seconds, 0)
        for toleration in result.tolerations
        if toleration.effect == NO_EXECUTE and toleration.tolerates(taint)
    ]
    seconds = inf if inf in durations else min(durations, default=0)
    verb = f"tolerates for {seconds:.0f} s" if durations else "does not tolerate"
    detail = f"its device {result.driver}/{result.pool}/{result.device} has the taint {taint}, which its request {verb}"
    return parse_timestamp(taint.time_added or source.metadata.creation_timestamp or "") + seconds, detail
