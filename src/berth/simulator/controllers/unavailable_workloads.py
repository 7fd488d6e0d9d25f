"""An index of the workloads whose status does not meet their spec, so that finding them needs no scan."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from berth.api.meta.objects import Object
from berth.api.types.workloads import DaemonSet, Deployment, Job, ReplicaSet, ReplicationController, StatefulSet
from berth.simulator.cluster import Cluster
from berth.simulator.controller import Controller, Observer
from berth.simulator.controllers.apps.stateful_sets import get_partition
from berth.simulator.controllers.batch.jobs import get_terminal_condition
from berth.simulator.store import Change


class RolloutProgress(NamedTuple):
    desired: int
    available: int
    updated: int
    is_rolling: bool  # whether outdated pods remain that the update should replace


def get_rollout_progress(owner: Any) -> RolloutProgress:
    spec, status = owner.spec, owner.status
    if isinstance(owner, DaemonSet):
        updated_count = status.updated_number_scheduled
        is_rolling = spec.update_strategy.type != "OnDelete" and updated_count < status.current_number_scheduled
        return RolloutProgress(status.desired_number_scheduled, status.number_available, updated_count, is_rolling)
    if isinstance(owner, Deployment):
        updated_count = status.updated_replicas
        return RolloutProgress(
            spec.replicas, status.available_replicas, updated_count, not spec.paused and updated_count < status.replicas
        )
    if isinstance(owner, StatefulSet):
        updated_count, has_new_revision = status.updated_replicas, status.current_revision != status.update_revision
        is_rolling = (
            has_new_revision
            and spec.update_strategy.type != "OnDelete"
            and updated_count < spec.replicas - get_partition(owner)
        )
        return RolloutProgress(spec.replicas, status.available_replicas, updated_count, is_rolling)
    return RolloutProgress(spec.replicas, status.available_replicas, status.replicas, False)


class UnavailableWorkloadIndex(Controller):
    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self.workloads: dict[str, Object] = {}  # by uid

    def get_watches(self) -> Mapping[type[Object], Observer]:
        kinds = (Deployment, ReplicaSet, ReplicationController, StatefulSet, DaemonSet, Job)
        return dict.fromkeys(kinds, self._observe_workloads)

    def _observe_workloads(self, changes: list[Change[Any]]) -> None:
        for old, new in changes:
            if old is not None:
                self.workloads.pop(old.metadata.uid, None)
            if new is not None and not new.metadata.deletion_timestamp and _is_below_spec(new):
                self.workloads[new.metadata.uid] = new


def _is_below_spec(owner: Any) -> bool:
    if type(owner) is ReplicaSet:
        return owner.status.available_replicas < owner.spec.replicas
    if type(owner) is Job:
        return (terminal_condition := get_terminal_condition(owner)) is None or terminal_condition.type == "Failed"
    progress = get_rollout_progress(owner)
    return progress.is_rolling or progress.available < progress.desired
