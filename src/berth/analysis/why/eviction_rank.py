"""A bound pod's QoS class, and its rank for kubelet eviction and for the kernel's OOM killer."""

from berth.analysis.why.results import EvictionRank, MemoryRank, OomRank
from berth.api.types.nodes import Node
from berth.api.types.pods import Pod
from berth.simulator.cluster import Cluster
from berth.simulator.kubelet import memory_usage


def compute_memory_rank(cluster: Cluster, pod: Pod) -> MemoryRank | None:
    """Return None unless `pod` is running on a node of `cluster`. Tied candidates have the same rank."""
    node = cluster.store.get(Node, pod.node)
    if node is None or not memory_usage.uses_memory(pod):
        return None
    cgroup_limit = max(memory_usage.get_pods_cgroup_limit(node), 1)
    rank_by_sort_key: dict[object, int] = {}
    eviction_order = [
        EvictionRank(
            candidate.pod.metadata.namespace,
            candidate.pod.metadata.name,
            place=rank_by_sort_key.setdefault(candidate.rank, position),
            qos_class=candidate.pod.get_qos_class(cluster.release),
            priority=candidate.pod.priority,
            use=candidate.usage,
            request=candidate.request,
        )
        for position, candidate in enumerate(memory_usage.rank_eviction_candidates(cluster, node), 1)
    ]
    oom_order = [
        OomRank(
            candidate.pod.metadata.namespace,
            candidate.pod.metadata.name,
            place=rank_by_sort_key.setdefault(score := 1000 * candidate.badness // cgroup_limit, position),
            container=candidate.container,
            use=candidate.usage,
            oom_score_adj=candidate.oom_score_adj,
            score=score,
        )
        for position, candidate in enumerate(memory_usage.rank_oom_candidates(cluster, node), 1)
    ]
    oom_rank = next((rank for rank in oom_order if rank.key == pod.key), None)
    return MemoryRank(
        qos_class=pod.get_qos_class(cluster.release),
        oom_score_adj=oom_rank.oom_score_adj if oom_rank else None,
        eviction_place=next((rank.place for rank in eviction_order if rank.key == pod.key), None),
        oom_place=oom_rank.place if oom_rank else None,
        eviction_order=eviction_order,
        oom_order=oom_order,
    )
