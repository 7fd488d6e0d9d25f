"""The order in which a ReplicaSet deletes its pods when it scales down."""

import heapq
from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Iterable

from berth.api.meta.timestamps import parse_timestamp
from berth.api.types.pods import Pod
from berth.api.well_known import POD_DELETION_COST_ANNOTATION
from berth.simulator.controllers.pod_control import get_ready_time

_PHASE_RANKS = {"Unknown": 1, "Running": 2}

# (criteria before the co-location count, criteria after it, pod key). The lowest rank is deleted first.
type _Rank = tuple[tuple[int, ...], tuple[int | str, ...], str]
type _Tiebreak = tuple[int, int, int]  # negated restarts of containers and of sidecars, then the pod's age
type _Peers = dict[_Tiebreak, dict[_Rank, str]]  # pods with equal primary rank and ready time, and their nodes


class ScaleDownQueue:
    """A priority queue of a ReplicaSet's pods, updated incrementally so that a rollout does not sort at each step.

    All pods on a node have the same number of co-located replicas, so each node has a sorted list, and a heap holds the
    head of each list.

    Between Ready pods of similar age the uid decides, unless their ready times are identical: then restart counts do.
    No sort key expresses that, so the lists are in uid order and `pop_keys` compares each head with its peers.
    """

    def __init__(self, uid: str, sibling_uids: frozenset[str], pods: Iterable[Pod], now: float) -> None:
        """`sibling_uids` are the ReplicaSets whose pods count as co-located: all of one Deployment, or none."""
        self.uid, self.sibling_uids, self.now = uid, sibling_uids, now
        self.popped_count = 0
        self._replicas_by_node: Counter[str] = Counter()
        self._queues: dict[str, list[_Rank]] = {}
        self._heads: list[tuple[tuple[int, ...], int, _Rank, str]] = []  # may hold stale entries
        self._changed_nodes: dict[str, None] = {}
        self._peer_groups: dict[tuple[tuple[int, ...], float], _Peers] = {}
        self._peers_by_key: dict[str, tuple[_Peers, _Tiebreak]] = {}
        for pod in pods:
            self.update_pod(pod, 1)

    def update_pod(self, pod: Pod, delta: int) -> None:
        """Add `pod` if `delta` is 1, or remove it if `delta` is -1."""
        owner = pod.metadata.controller
        if owner is None or not pod.is_active:
            return
        self._changed_nodes[pod.node] = None
        if owner.uid in self.sibling_uids:
            self._replicas_by_node[pod.node] += delta
        if owner.uid == self.uid:
            rank, tiebreak = self._compute_rank(pod)
            if delta < 0:
                self._remove_rank(rank, pod.node)
                return
            insort(self._queues.setdefault(pod.node, []), rank)
            if ready_time := get_ready_time(pod):
                peers = self._peer_groups.setdefault((rank[0], ready_time), {})
                peers.setdefault(tiebreak, {})[rank] = pod.node
                self._peers_by_key[pod.key] = peers, tiebreak

    def pop_keys(self, count: int) -> list[str]:
        """Remove and return the keys of the next `count` pods to delete. Co-location counts stay fixed meanwhile."""
        for node in self._changed_nodes:
            self._push_head(node)
        self._changed_nodes.clear()
        keys: list[str] = []
        while len(keys) < count and self._heads:
            _, negated_replica_count, rank, node = heapq.heappop(self._heads)
            queue = self._queues[node]
            if queue and queue[0] == rank and negated_replica_count == -self._replicas_by_node[node]:
                selected, selected_node = self._select_among_peers(rank, node)
                keys.append(selected[2])
                self._remove_rank(selected, selected_node)
                for changed_node in {node, selected_node}:
                    self._push_head(changed_node)
        self.popped_count += len(keys)
        return keys

    def _select_among_peers(self, rank: _Rank, node: str) -> tuple[_Rank, str]:
        """Return the rank and node of the equally co-located peer with the lowest tiebreak, which may be `rank`."""
        peers, own_tiebreak = self._peers_by_key.get(rank[2], ({}, (0, 0, 0)))
        for tiebreak in sorted(other for other in peers if other < own_tiebreak):
            if candidates := [
                peer
                for peer in peers[tiebreak].items()
                if self._replicas_by_node[peer[1]] == self._replicas_by_node[node]
            ]:
                return min(candidates)
        return rank, node

    def _remove_rank(self, rank: _Rank, node: str) -> None:
        queue = self._queues.get(node, [])
        if (index := bisect_left(queue, rank)) < len(queue) and queue[index] == rank:
            del queue[index]
            if entry := self._peers_by_key.pop(rank[2], None):
                peers, tiebreak = entry
                del peers[tiebreak][rank]

    def _push_head(self, node: str) -> None:
        if queue := self._queues.get(node):
            heapq.heappush(self._heads, (queue[0][0], -self._replicas_by_node[node], queue[0], node))

    def _compute_rank(self, pod: Pod) -> tuple[_Rank, _Tiebreak]:
        meta, status, ready_time = pod.metadata, pod.status, get_ready_time(pod)
        primary_rank = (
            bool(pod.node),
            _PHASE_RANKS.get(status.phase, 0),
            ready_time is not None,
            _get_deletion_cost(pod),
        )
        sidecars = {container.name for container in pod.spec.init_containers if container.is_sidecar}
        restarts = max((container.restart_count for container in status.container_statuses), default=0)
        sidecar_restarts = max(
            (container.restart_count for container in status.init_container_statuses if container.name in sidecars),
            default=0,
        )
        creation_time = parse_timestamp(meta.creation_timestamp) if meta.creation_timestamp else 0.0
        tiebreak = (-restarts, -sidecar_restarts, self._get_age_bucket(creation_time))
        return (
            primary_rank,
            (self._get_age_bucket(ready_time), *(() if ready_time else tiebreak), meta.uid),
            pod.key,
        ), tiebreak

    def _get_age_bucket(self, timestamp: float | None) -> int:
        """Return the log2 bucket of the nanoseconds since `timestamp`, or -1 if it is unset."""
        return int(max(self.now - timestamp, 0) * 1e9).bit_length() if timestamp else -1


def _get_deletion_cost(pod: Pod) -> int:
    text = pod.metadata.annotations.get(POD_DELETION_COST_ANNOTATION, "")
    return int(text) if text.removeprefix("-").isdecimal() and len(text) < 12 else 0
