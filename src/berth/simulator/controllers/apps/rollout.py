"""Rollout arithmetic: computes the next sizes of a Deployment's ReplicaSets from their current sizes."""

from typing import NamedTuple

from berth.api.types.workloads import DeploymentSpec, RollingUpdate
from berth.simulator.controllers.pod_control import resolve_int_or_percent


class RolloutBounds(NamedTuple):
    replicas: int
    surge: int
    unavailable: int

    @property
    def max_replicas(self) -> int:
        return self.replicas + self.surge

    @property
    def min_available(self) -> int:
        return self.replicas - self.unavailable


def get_rollout_bounds(spec: DeploymentSpec) -> RolloutBounds:
    replicas = max(spec.replicas, 0)
    if spec.strategy.type == "Recreate":
        return RolloutBounds(replicas, 0, 0)
    rolling_update = spec.strategy.rolling_update or RollingUpdate()
    surge = resolve_int_or_percent(rolling_update.max_surge, replicas, "25%", round_up=True)
    unavailable = resolve_int_or_percent(rolling_update.max_unavailable, replicas, "25%", round_up=False)
    return RolloutBounds(replicas, surge, min(unavailable if unavailable or surge else 1, replicas))


def compute_new_size(bounds: RolloutBounds, new_size: int, old_size: int) -> int:
    return min(bounds.replicas, new_size + max(bounds.max_replicas - new_size - old_size, 0))


def compute_old_sizes(bounds: RolloutBounds, new_available: int, old_sets: list[tuple[int, int]]) -> list[int]:
    """Return the next size of each old ReplicaSet. `old_sets` holds (size, available count), oldest first."""
    sizes = [size for size, _ in old_sets]
    # Remove unavailable replicas, then available ones, without going below `min_available`.
    removable_count = sum(sizes) + new_available - bounds.min_available
    if removable_count <= 0:
        return sizes
    for index, (size, available_count) in enumerate(old_sets):
        removed_count = max(min(removable_count, size - available_count), 0)
        sizes[index], removable_count = size - removed_count, removable_count - removed_count
    removable_count = new_available + sum(available_count for _, available_count in old_sets) - bounds.min_available
    for index, size in enumerate(sizes):
        removed_count = max(min(removable_count, size), 0)
        sizes[index], removable_count = size - removed_count, removable_count - removed_count
    return sizes


def scale_proportionally(bounds: RolloutBounds, replica_sets: list[tuple[int, int]]) -> list[int]:
    """Return the sizes after `bounds.replicas` changed during a rollout.

    `replica_sets` holds (size, max-replicas annotation) for each ReplicaSet, oldest first.
    """
    allowed_size = bounds.max_replicas if bounds.replicas else 0
    sizes = [size for size, _ in replica_sets]
    delta = remaining_delta = allowed_size - sum(sizes)
    order = sorted(range(len(replica_sets)), key=lambda index: (-sizes[index], -index if delta > 0 else index))
    for index in order:
        size, old_max_replicas = replica_sets[index]
        share = (2 * size * allowed_size + old_max_replicas) // (2 * old_max_replicas) - size
        share = min(share, remaining_delta) if delta > 0 else max(share, remaining_delta)
        if remaining_delta:
            sizes[index], remaining_delta = size + share, remaining_delta - share
    sizes[order[0]] = max(sizes[order[0]] + remaining_delta, 0)
    return sizes
