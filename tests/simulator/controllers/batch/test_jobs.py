from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from berth.api.meta.timestamps import parse_timestamp
from berth.simulator import faults
from berth.simulator.apiserver import operations
from berth.simulator.controllers.batch import job_policies
from berth.simulator.history import PodBound
from tests.simulator.workload_builders import (
    LAB_SETTINGS,
    UNSATISFIABLE_SELECTOR,
    ClusterHarness,
    build_document,
    build_job,
    build_node,
    build_pod,
    build_three_nodes,
)


def get_batch_sizes(harness):
    return list(Counter(record.time for record in harness.get_records(PodBound)).values())


def get_final_reasons(harness):
    return [condition.reason for condition in harness.get("Job", "batch").status.conditions][-1:]


@pytest.mark.parametrize(("spec", "expected"), [
    pytest.param({}, [1], id="one pod by default"),
    pytest.param({"completions": 5, "parallelism": 2}, [2, 2, 1], id="no more than are still needed"),
    pytest.param({"parallelism": 3}, [3], id="a work queue starts none after a success"),
    pytest.param({"completions": 3, "parallelism": 2, "completionMode": "Indexed"}, [2, 1], id="indexed"),
])  # fmt: skip
def test_a_job_runs_to_completion(spec, expected):
    harness = ClusterHarness(*build_three_nodes()).apply(build_job(spec))
    assert (get_batch_sizes(harness), get_final_reasons(harness), harness.get_stuck_reasons()) == (
        expected,
        ["CompletionsReached"],
        {},
    )
    assert harness.get("Job", "batch").status.succeeded == sum(expected)


def test_retries_back_off_until_the_limit():
    harness = ClusterHarness(build_node("n1"))
    start_time = harness.cluster.now
    harness.apply(build_job({"backoffLimit": 5}, nodeName="n1", cpu="9"))
    assert sorted(
        parse_timestamp(pod.metadata.creation_timestamp) - start_time for pod in harness.list_objects("Pod")
    ) == [
        0,
        10,
        30,
        70,
        150,
        310,
    ]
    assert "backoff limit" in harness.get_stuck_reasons()["batch"]
    assert "enough resource: cpu" in harness.get_stuck_reasons()["batch"]


def test_simulation_ends_with_an_unlimited_backoff_limit():
    assert (
        "4 consecutive pods failed"
        in ClusterHarness(build_node("n1"))
        .apply(build_job({"backoffLimit": 2**31 - 1}, nodeName="n1", cpu="9"))
        .get_stuck_reasons()["batch"]
    )


def build_disruption_policy(action):
    return {"podFailurePolicy": {"rules": [{"action": action, "onPodConditions": [{"type": "DisruptionTarget"}]}]}}


@pytest.mark.parametrize(("spec", "failed", "reason"), [
    ({}, 1, "CompletionsReached"),
    ({"backoffLimit": 0}, 1, "BackoffLimitExceeded"),
    ({"backoffLimit": 0} | build_disruption_policy("Ignore"), 0, "CompletionsReached"),
    (build_disruption_policy("FailJob"), 1, "PodFailurePolicy"),
])  # fmt: skip
def test_eviction_is_counted_according_to_the_failure_policy(spec, failed, reason):
    harness = ClusterHarness(
        build_node("n1"),
        build_job(spec),
        build_pod("old", owner=("Job", "batch"), nodeName="n1", status={"phase": "Running"}),
    )
    assert harness.get_pod_changes() == []
    harness.run_action(operations.disrupt_pod, harness.get("Pod", "old"), "EvictionByEvictionAPI", "", "")
    assert (harness.get("Job", "batch").status.failed, get_final_reasons(harness)) == (failed, [reason])


def test_suspension_deletes_pods_without_failing_them():
    harness = (
        ClusterHarness(build_node("n1"))
        .apply(build_job(**UNSATISFIABLE_SELECTOR))
        .apply(build_job({"suspend": True}, **UNSATISFIABLE_SELECTOR))
    )
    assert (harness.list_names(), harness.get("Job", "batch").status.failed, harness.get_stuck_reasons()) == ([], 0, {})
    assert len(harness.apply(build_job({"suspend": False}, **UNSATISFIABLE_SELECTOR)).list_names()) == 1


def test_a_deadline_fails_a_job():
    harness = ClusterHarness(build_node("n1")).apply(
        build_job({"activeDeadlineSeconds": 100}, **UNSATISFIABLE_SELECTOR)
    )
    assert "cannot finish" in harness.get_stuck_reasons()["batch"]
    assert (get_final_reasons(harness.advance_clock(100)), harness.list_names()) == (["DeadlineExceeded"], [])


def test_in_the_lab_a_finished_job_expires():
    harness = ClusterHarness(build_node("n1"), settings=LAB_SETTINGS).apply(build_job({"ttlSecondsAfterFinished": 60}))
    assert [len(harness.advance_clock(seconds).list_names("Job") + harness.list_names()) for seconds in (59, 1)] == [
        2,
        0,
    ]


@given(st.sets(st.integers(0, 20)))
def test_completed_indexes_round_trip(completed):
    ranges = job_policies.parse_indexes(job_policies.format_indexes(job_policies.merge_indexes([], completed)))
    assert list(job_policies.iter_missing_indexes(ranges, 21)) == sorted(set(range(21)) - completed)


def build_cron_job(schedule="*/5 * * * *", spec=None, **template):
    return build_document(
        "CronJob",
        "tick",
        spec={"schedule": schedule, "jobTemplate": {"spec": build_job(**template)["spec"]}} | (spec or {}),
    )


def test_simulation_runs_an_applied_cron_job_once():
    harness = ClusterHarness(build_node("n1")).apply(build_cron_job())
    assert (len(harness.get_bound_pod_names()), len(harness.advance_clock(3600).list_names("Job"))) == (1, 1)
    assert "one run" in harness.get_assumptions()
    assert ClusterHarness(*harness.dump_documents()).get_pod_changes() == []
    assert ClusterHarness(build_node("n1")).apply(build_cron_job(spec={"suspend": True})).get_bound_pod_names() == []


@pytest.mark.parametrize(("spec", "template", "started_count", "retained_count"), [
    pytest.param({}, {}, 6, 3, id="history is pruned"),
    pytest.param({}, UNSATISFIABLE_SELECTOR, 6, 6, id="runs may overlap"),
    pytest.param({"concurrencyPolicy": "Forbid"}, UNSATISFIABLE_SELECTOR, 1, 1, id="Forbid"),
    pytest.param({"concurrencyPolicy": "Replace"}, UNSATISFIABLE_SELECTOR, 6, 1, id="Replace"),
])  # fmt: skip
def test_the_lab_follows_the_schedule(spec, template, started_count, retained_count):
    harness = ClusterHarness(build_node("n1"), settings=LAB_SETTINGS).apply(build_cron_job(spec=spec, **template))
    assert harness.list_names("Job") == []
    events = harness.advance_clock(31 * 60).get_event_messages("SuccessfulCreate")
    assert (sum("job" in message for message in events), len(harness.list_names("Job"))) == (
        started_count,
        retained_count,
    )


def create_cluster_with_running_job(spec, **pod_spec):
    running_pod = build_pod("old", owner=("Job", "batch"), nodeName="n1", status={"phase": "Running"}, **pod_spec)
    return ClusterHarness(*build_three_nodes(), build_job(spec), running_pod)


def get_condition_types(harness):
    return [condition.type for condition in harness.get("Job", "batch").status.conditions]


@pytest.mark.parametrize(
    ("spec", "expected"), [({}, ["SuccessCriteriaMet", "Complete"]), ({"backoffLimit": 0}, ["FailureTarget", "Failed"])]
)
def test_a_job_has_no_terminal_condition_while_a_pod_is_terminating(spec, expected):
    harness = create_cluster_with_running_job(spec).run_action(faults.fail_node, "n1")
    assert get_condition_types(harness) == expected[:1]
    assert "old is still terminating because n1 is down" in harness.get_stuck_reasons()["batch"]
    assert get_condition_types(harness.run_action(faults.recover_node, "n1")) == expected


def build_exit_code_policy(*exit_codes):
    rule = {"action": "Ignore", "onExitCodes": {"operator": "In", "values": list(exit_codes)}}
    return {"backoffLimit": 0, "podFailurePolicy": {"rules": [rule]}}


@pytest.mark.parametrize(("exit_codes", "expected", "is_assumed"), [
    ((137, 143), "CompletionsReached", False),
    ((137,), "CompletionsReached", True),
    ((143,), "BackoffLimitExceeded", True),
    ((42,), "BackoffLimitExceeded", False),
])  # fmt: skip
def test_the_exit_code_of_an_evicted_pod_is_matched(exit_codes, expected, is_assumed):
    harness = create_cluster_with_running_job(build_exit_code_policy(*exit_codes))
    harness.run_action(operations.disrupt_pod, harness.get("Pod", "old"), "EvictionByEvictionAPI", "", "")
    assert (get_final_reasons(harness), "exits with code 137" in harness.get_assumptions()) == ([expected], is_assumed)


@pytest.mark.parametrize(("spec", "expected"), [
    ({"backoffLimit": 0} | build_disruption_policy("Ignore"), "CompletionsReached"),
    (build_exit_code_policy(137, 143), "BackoffLimitExceeded"),
])  # fmt: skip
def test_a_pod_of_a_deleted_node_has_a_disruption_condition_and_no_exit_code(spec, expected):
    assert get_final_reasons(create_cluster_with_running_job(spec).delete("Node", "n1")) == [expected]


def test_the_disruption_condition_of_a_pod_without_a_grace_period_is_matched():
    harness = create_cluster_with_running_job(
        {"backoffLimit": 0} | build_disruption_policy("Ignore"), terminationGracePeriodSeconds=0
    )
    harness.run_action(operations.disrupt_pod, harness.get("Pod", "old"), "EvictionByEvictionAPI", "", "")
    assert get_final_reasons(harness) == ["CompletionsReached"]
