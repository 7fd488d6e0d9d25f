"""Compares the scale-down order of Ready pods with a pairwise reference implementation."""

from collections import Counter
from typing import NamedTuple

from hypothesis import example, given
from hypothesis import strategies as st

from berth.api.codec import from_document
from berth.api.meta.timestamps import format_timestamp
from berth.simulator.controllers.apps.scale_down import ScaleDownQueue
from tests.simulator.workload_builders import build_pod

NOW = 1_800_000_000


class Replica(NamedTuple):
    uid: str
    node: str
    ready_seconds: int
    restart_count: int


def build_replica_pod(replica):
    status = {
        "phase": "Running",
        "conditions": [
            {"type": "Ready", "status": "True", "lastTransitionTime": format_timestamp(NOW - replica.ready_seconds)}
        ],
        "containerStatuses": [{"name": "main", "restartCount": replica.restart_count}],
    }
    manifest = build_pod(replica.uid, owner=("ReplicaSet", "web"), nodeName=replica.node, status=status)
    manifest["metadata"] |= {"uid": replica.uid, "namespace": "default"}
    return from_document(manifest)


def is_deleted_before(first, second, pod_counts):
    if pod_counts[first.node] != pod_counts[second.node]:
        return pod_counts[first.node] > pod_counts[second.node]
    if first.ready_seconds == second.ready_seconds:
        return (-first.restart_count, first.uid) < (-second.restart_count, second.uid)
    first_bucket, second_bucket = ((replica.ready_seconds * 10**9).bit_length() for replica in (first, second))
    return (first_bucket, first.uid) < (second_bucket, second.uid)


@given(st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from([10, 100, 101]), st.integers(0, 2)), max_size=7))
@example([("a", 100, 0), ("b", 101, 5)])
@example([("a", 100, 0), ("b", 100, 5)])
def test_a_pod_that_precedes_all_others_is_deleted_next(rows):
    """The pairwise order has cycles, in which case no pod precedes all others and any choice is valid."""
    replicas = {f"default/p{index}": Replica(f"p{index}", *row) for index, row in enumerate(rows)}
    pod_counts = Counter(replica.node for replica in replicas.values())
    queue = ScaleDownQueue("uid-web", frozenset({"uid-web"}), map(build_replica_pod, replicas.values()), NOW)
    for key in queue.pop_keys(len(replicas)):
        expected = [
            name
            for name, first in replicas.items()
            if all(first is other or is_deleted_before(first, other, pod_counts) for other in replicas.values())
        ]
        assert expected in ([], [key])
        del replicas[key]
    assert not replicas
