"""The ReplicaSet and ReplicationController controllers: keep the number of active pods at `spec.replicas`."""

from collections.abc import Mapping
from itertools import repeat
from typing import Any, ClassVar

from berth.api.codec import decode_template
from berth.api.meta.objects import Object
from berth.api.types.pods import Pod
from berth.api.types.workloads import ReplicaSet, ReplicationController
from berth.simulator.cluster import Cluster
from berth.simulator.controller import Observer
from berth.simulator.controllers.apps.replica_set_status import AnyReplicaSet, ReplicaSetStatusController
from berth.simulator.controllers.pod_control import WorkloadController
from berth.simulator.controllers.templates import build_pod
from berth.simulator.store import Change
lazy from berth.simulator.controllers.apps.scale_down import ScaleDownQueue

_MAX_UNCACHED_REPLICAS = 64  # up to this size, the pods are sorted again for each scale-down


class ReplicaSetController(WorkloadController[AnyReplicaSet]):
    model: ClassVar[type[Any]] = ReplicaSet

    def __init__(self, cluster: Cluster, status_controller: ReplicaSetStatusController) -> None:
        super().__init__(cluster)
        self._status_controller = status_controller
        status_controller.controllers_by_kind[self.model.kind] = self
        self._scale_down_queues: dict[str, ScaleDownQueue] = {}  # by the uid of each sibling ReplicaSet

    def get_watches(self) -> Mapping[type[Object], Observer]:
        return {**super().get_watches(), Pod: self._observe_pods}

    def _observe_pods(self, changes: list[Change[Any]]) -> None:
        for change in changes if self._scale_down_queues else ():
            for pod, delta in zip(change, (-1, 1), strict=True):
                if pod and (owner := pod.metadata.controller) and (queue := self._scale_down_queues.get(owner.uid)):
                    queue.update_pod(pod, delta)

    def sync_owner(self, owner: AnyReplicaSet) -> None:
        status_controller, meta = self._status_controller, owner.metadata
        status_controller.dirty_keys[owner.key] = None
        counts = status_controller.counts_by_uid.get(meta.uid)
        missing_count = owner.spec.replicas - (counts.active if counts else 0)
        if not missing_count or meta.deletion_timestamp:
            return
        count = min(abs(missing_count), self.cluster.settings.burst_replicas)
        if missing_count > 0:
            if not self.create_pods(owner, repeat(build_pod(decode_template(owner.spec.template), owner), count)):
                return
        elif counts:
            for key in self._get_scale_down_queue(owner, counts.active, count).pop_keys(count):
                self.delete_pod(owner, self.store.get_all(Pod)[key])
        if count < abs(missing_count):
            self.dirty_keys[owner.key] = None

    def _get_scale_down_queue(self, owner: AnyReplicaSet, active_count: int, excess_count: int) -> ScaleDownQueue:
        """Return the cached scale-down queue of `owner` if it is still valid, or else a new one."""
        uid, parent = owner.metadata.uid, owner.metadata.controller
        sibling_sets = self.store.list_owned(self.model, parent.uid) if parent else []
        sibling_uids = frozenset(replica_set.metadata.uid for replica_set in sibling_sets)
        cached_queue = self._scale_down_queues.get(uid)
        is_age_order_valid = cached_queue is not None and cached_queue.popped_count < active_count // 4
        if (
            cached_queue
            and is_age_order_valid
            and cached_queue.uid == uid
            and cached_queue.sibling_uids == sibling_uids
        ):
            return cached_queue
        self.cluster.dispatch_changes()  # otherwise pending changes would be applied to the queue twice
        pods = (pod for replica_set in sibling_sets or [owner] for pod in self.list_pods(replica_set))
        queue = ScaleDownQueue(uid, sibling_uids, pods, self.cluster.now)
        for sibling_uid in sibling_uids | (cached_queue.sibling_uids if cached_queue else set()):
            if (stale_queue := self._scale_down_queues.pop(sibling_uid, None)) is not None:
                stale_queue.uid = ""  # invalid: it no longer receives the changes of all its siblings
        if active_count - excess_count > _MAX_UNCACHED_REPLICAS:
            self._scale_down_queues.update(dict.fromkeys(sibling_uids, queue))
        return queue

    def restore_checkpoint(self, checkpoint: Any) -> None:
        super().restore_checkpoint(checkpoint)
        self._scale_down_queues.clear()


class ReplicationManager(ReplicaSetController):
    model = ReplicationController
