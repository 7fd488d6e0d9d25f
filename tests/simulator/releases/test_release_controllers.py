"""The differences between releases in the workload controllers."""

import pytest

from berth.api.releases import LATEST_RELEASE
from berth.simulator import faults
from berth.simulator.apiserver import operations
from berth.simulator.history import Event
from tests.simulator.releases.release_builders import build_harness, parametrize_gate
from tests.simulator.workload_builders import (
    UNSATISFIABLE_SELECTOR,
    build_deployment,
    build_job,
    build_node,
    build_stateful_set,
    build_workload,
)


def build_rolling_set(policy, rolling_update, **template):
    strategy = {"type": "RollingUpdate", "rollingUpdate": rolling_update}
    return build_stateful_set(5, {"podManagementPolicy": policy, "updateStrategy": strategy}, **template)


def list_deletion_batches(harness):
    """Return the ordinals of the pods that the last action deleted, grouped by time."""
    batches = {}
    for record in harness.get_records(Event):
        if record.reason == "SuccessfulDelete":
            batches.setdefault(record.time, []).append(int(record.message.split()[2].removeprefix("db-")))
    return list(batches.values())


@parametrize_gate("1.37")
@pytest.mark.parametrize("policy", ["OrderedReady", "Parallel"])
@pytest.mark.parametrize(
    ("rolling_update", "expected"),
    [
        ({"maxUnavailable": 2}, [[4, 3], [2, 1], [0]]),
        ({"maxUnavailable": "79%"}, [[4, 3, 2], [1, 0]]),
        ({"maxUnavailable": "1%"}, [[4], [3], [2], [1], [0]]),
        ({"maxUnavailable": 2, "partition": 2}, [[4, 3], [2]]),
        ({"partition": 3}, [[4], [3]]),
    ],
)
def test_stateful_set_max_unavailable(release, is_enabled, policy, rolling_update, expected):
    harness = build_harness(release, build_node("n1")).apply(build_rolling_set(policy, rolling_update, ready_after=5))
    harness.apply(build_rolling_set(policy, rolling_update, image="app:2", ready_after=5))
    one_by_one = [[ordinal] for batch in expected for ordinal in batch]
    assert list_deletion_batches(harness) == (expected if is_enabled else one_by_one)


def test_a_parallel_set_replaces_all_unavailable_outdated_pods_at_once():
    harness = build_harness(LATEST_RELEASE, build_node("n1"))
    harness.apply(build_rolling_set("Parallel", {}, **UNSATISFIABLE_SELECTOR))
    harness.apply(build_rolling_set("Parallel", {}, ready_after=5))
    assert list_deletion_batches(harness) == [[4, 3, 2, 1, 0]]


@parametrize_gate("1.37")
def test_an_unavailable_pod_below_the_partition_halts_a_parallel_update(release, is_enabled):
    harness = build_harness(release, build_node("n1"))
    harness.apply(build_rolling_set("Parallel", {"partition": 4})).run_action(faults.cordon_node, "n1")
    harness.delete("Pod", "db-0").apply(build_rolling_set("Parallel", {"partition": 4}, image="app:2"))
    assert list_deletion_batches(harness) == ([] if is_enabled else [[4]])


@parametrize_gate("1.37")
def test_the_current_revision_under_on_delete(release, is_enabled):
    spec = {"updateStrategy": {"type": "OnDelete"}}
    harness = build_harness(release, build_node("n1")).apply(build_stateful_set(1, spec))
    status = harness.apply(build_stateful_set(1, spec, image="app:2")).get("StatefulSet", "db").status
    assert status.current_revision != status.update_revision
    status = harness.delete("Pod", "db-0").get("StatefulSet", "db").status
    assert (status.current_revision == status.update_revision) == is_enabled


@parametrize_gate("1.35")
def test_terminating_replicas(release, is_enabled):
    def list_counts():
        return [harness.list_objects(kind)[0].status.terminating_replicas for kind in ("Deployment", "ReplicaSet")]

    harness = build_harness(release, build_node("n1")).apply(build_deployment(2))
    operations.delete_object(harness.cluster, harness.list_objects("Pod")[0])
    harness.advance_clock(0)
    assert list_counts() == [1 if is_enabled else None] * 2
    harness.advance_clock(60)
    assert list_counts() == [0 if is_enabled else None] * 2


def test_a_replication_controller_has_no_terminating_replicas():
    manifest = build_workload("ReplicationController", spec={"selector": {"app": "web"}})
    harness = build_harness(LATEST_RELEASE, build_node("n1")).apply(manifest)
    status = harness.get("ReplicationController", "web").status
    assert (status.ready_replicas, status.terminating_replicas) == (1, None)


@parametrize_gate("1.36")
def test_suspension_clears_the_start_time_of_a_job(release, is_enabled):
    harness = build_harness(release).apply(build_job()).apply(build_job({"suspend": True}))
    assert (harness.get("Job", "batch").status.start_time is None) == is_enabled
    harness.advance_clock(60).apply(build_job({"suspend": False}))
    assert harness.get("Job", "batch").status.start_time == harness.cluster.timestamp
