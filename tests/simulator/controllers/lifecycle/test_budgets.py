"""Disruption budgets and the eviction API."""

import pytest

from berth.api.releases import LATEST_RELEASE
from berth.simulator.apiserver.errors import StatusError
from berth.simulator.apiserver.eviction import DisruptionBudgetError, evict_pod
from berth.simulator.cluster import Settings
from tests.simulator.cluster_builders import (
    build_broker,
    build_broker_definition,
    build_disruption_budget,
    build_running_status,
)
from tests.simulator.workload_builders import (
    UNSATISFIABLE_SELECTOR,
    ClusterHarness,
    build_daemon_set,
    build_deployment,
    build_pod,
    build_three_nodes,
)

WEB_LABELS = {"app": "web"}


def build_running_pod(name, ready=True, **options):
    return build_pod(name, WEB_LABELS, nodeName="n1", status=build_running_status(ready), **options)


def get_budget_counts(harness):
    status = harness.get("PodDisruptionBudget", "web").status
    return status.expected_pods, status.desired_healthy, status.current_healthy, status.disruptions_allowed


@pytest.mark.parametrize(
    ("workloads", "spec", "expected"),
    [
        pytest.param([build_deployment(5)], {"minAvailable": 3}, (5, 3, 5, 2), id="integer"),
        pytest.param([build_deployment(5)], {"minAvailable": "50%"}, (5, 3, 5, 2), id="minAvailable rounds up"),
        pytest.param([build_deployment(5)], {"maxUnavailable": "30%"}, (5, 3, 5, 2), id="maxUnavailable rounds up"),
        pytest.param(
            [build_deployment(2, **UNSATISFIABLE_SELECTOR)],
            {"maxUnavailable": 1},
            (2, 1, 0, 0),
            id="Pending pods are unhealthy",
        ),
        pytest.param([build_running_pod("p")], {"maxUnavailable": 1}, (0, 0, 1, 0), id="a bare pod adds nothing"),
        pytest.param(
            [build_daemon_set(name="web")], {"maxUnavailable": 1}, (0, 0, 0, 0), id="a DaemonSet has no scale"
        ),
        pytest.param(
            [build_running_pod(name, owner=("Rollout", "x")) for name in "ab"],
            {"maxUnavailable": 1},
            (2, 1, 2, 1),
            id="a missing owner expects its current pods",
        ),
    ],
)
def test_budget_status(workloads, spec, expected):
    assert (
        get_budget_counts(ClusterHarness(*build_three_nodes(), *workloads, build_disruption_budget(**spec))) == expected
    )


def test_input_status_is_kept_until_a_pod_changes():
    input_budget = build_disruption_budget(minAvailable=1) | {
        "status": {"expectedPods": 9, "currentHealthy": 9, "disruptionsAllowed": 8}
    }
    harness = ClusterHarness(
        *build_three_nodes(), build_pod("a", WEB_LABELS, nodeName="n1"), build_running_pod("b"), input_budget
    )
    assert get_budget_counts(harness) == (9, 0, 9, 8)
    assert get_budget_counts(harness.delete("Pod", "b")) == (1, 1, 1, 0)


@pytest.mark.parametrize(
    ("pod", "other_pod_count", "spec", "is_allowed"),
    [
        pytest.param(build_running_pod("p"), 1, {"minAvailable": 1}, True, id="within the budget"),
        pytest.param(build_running_pod("p"), 0, {"minAvailable": 1}, False, id="the last healthy pod"),
        pytest.param(
            build_pod("p", WEB_LABELS, **UNSATISFIABLE_SELECTOR), 0, {"minAvailable": 1}, True, id="a Pending pod"
        ),
        pytest.param(
            build_running_pod("p", False), 1, {"minAvailable": 1}, True, id="an unready pod within the budget"
        ),
        pytest.param(
            build_running_pod("p", False), 0, {"minAvailable": 1}, False, id="an unready pod below the budget"
        ),
        pytest.param(
            build_running_pod("p", False),
            0,
            {"minAvailable": 1, "unhealthyPodEvictionPolicy": "AlwaysAllow"},
            True,
            id="an unready pod with AlwaysAllow",
        ),
    ],
)
def test_eviction_respects_the_budget(pod, other_pod_count, spec, is_allowed):
    harness = ClusterHarness(
        *build_three_nodes(), pod, *[build_running_pod("q")] * other_pod_count, build_disruption_budget(**spec)
    )
    if is_allowed:
        assert "p" not in harness.run_action(evict_pod, harness.get("Pod", "p")).list_names()
    else:
        with pytest.raises(DisruptionBudgetError):
            evict_pod(harness.cluster, harness.get("Pod", "p"))


def test_simultaneous_evictions_share_the_budget():
    harness = ClusterHarness(*build_three_nodes(), build_deployment(3), build_disruption_budget(maxUnavailable=1))
    first, second, _ = harness.list_objects("Pod")
    evict_pod(harness.cluster, first)
    with pytest.raises(DisruptionBudgetError) as error:
        evict_pod(harness.cluster, second)
    assert error.value.cause_message == "The disruption budget web needs 2 healthy pods and has 2 currently"


def test_two_budgets_for_one_pod_are_an_error():
    harness = ClusterHarness(
        *build_three_nodes(),
        build_deployment(3),
        build_disruption_budget(minAvailable=0),
        build_disruption_budget("other", minAvailable=0),
    )
    with pytest.raises(StatusError, match="more than one"):
        evict_pod(harness.cluster, harness.list_objects("Pod")[0])


BROKER_PODS = [build_running_pod(name, owner=("Broker", "main")) for name in "ab"]
SYNC_FAILED = {"status": {"conditions": [{"type": "DisruptionAllowed", "status": "False", "reason": "SyncFailed"}]}}


@pytest.mark.parametrize("spec", [{"maxUnavailable": 1}, {"minAvailable": "50%"}], ids=str)
@pytest.mark.parametrize(
    ("definitions", "status", "expected"),
    [
        ([build_broker_definition(False)], {}, "brokers.example.com does not implement the scale subresource"),
        ([], SYNC_FAILED, "its listed status is SyncFailed"),
    ],
    ids=["from the definition", "from the input status"],
)
def test_a_custom_owner_without_a_scale_subresource_blocks_eviction(spec, definitions, status, expected):
    harness = ClusterHarness(
        *build_three_nodes(),
        *definitions,
        build_broker(2),
        *BROKER_PODS,
        build_disruption_budget(**spec) | status,
        settings=Settings(release=LATEST_RELEASE),
    )
    with pytest.raises(DisruptionBudgetError) as error:
        evict_pod(harness.cluster, harness.get("Pod", "a"))
    assert error.value.cause_message.endswith(f"failed sync: {expected}")


def test_an_integer_min_available_needs_no_scale_subresource():
    input_budget = build_disruption_budget(minAvailable=1) | SYNC_FAILED
    assert get_budget_counts(
        ClusterHarness(*build_three_nodes(), build_broker_definition(False), *BROKER_PODS, input_budget)
    ) == (2, 1, 2, 1)


def test_the_expected_pod_count_of_a_custom_owner_comes_from_its_scale_subresource():
    owner = [build_broker_definition(True), build_broker(3)]
    assert get_budget_counts(
        ClusterHarness(*build_three_nodes(), *owner, *BROKER_PODS, build_disruption_budget(maxUnavailable=1))
    ) == (3, 2, 2, 0)


def test_the_scale_subresource_of_a_missing_definition_is_a_stated_assumption():
    assert (
        "Broker is not listed"
        in ClusterHarness(
            *build_three_nodes(), *BROKER_PODS, build_disruption_budget(maxUnavailable=1)
        ).get_assumptions()
    )
