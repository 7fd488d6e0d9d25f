"""Finds pods on two nodes that share a ReadWriteOnce claim. Both are scheduled, but the second never starts."""

from berth.api.types.pods import Pod
from berth.simulator.cluster import Cluster
from berth.simulator.controllers.volumes.attach_detach import AttachConflict, AttachDetachController


def find_sibling_conflict(cluster: Cluster, pods: list[Pod]) -> tuple[Pod, Pod, AttachConflict] | None:
    """Return the first of `pods` that is blocked by a volume of another of `pods`, that other pod, and the conflict."""
    by_key, find_conflict = {pod.key: pod for pod in pods}, cluster.get_controller(AttachDetachController).find_conflict
    for pod in pods:
        if (conflict := find_conflict(pod)) and conflict.user and conflict.user.key in by_key:
            return pod, conflict.user, conflict
    return None
