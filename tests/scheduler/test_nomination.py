"""Preemption from start to finish: victims are deleted, and the preemptor is bound to its nominated node."""

import pytest

import berth
from tests.scheduler.builders import PRIORITY_CLASSES, add_nomination, build_node, build_pod, build_pod_anti_affinity
from tests.scheduler.loading import build_list

LOW_PRIORITY_POD = build_pod("old", "a", "3", priority_class_name="low")
CASES = {
    "the preemptor is bound to its victim's node": (
        [LOW_PRIORITY_POD, build_pod(cpu="3", priority_class_name="high")],
        {"p": "a"},
        ["old"],
        [],
    ),
    "a lower-priority pod cannot use the nominated capacity": (
        [
            LOW_PRIORITY_POD,
            build_pod(cpu="4", priority_class_name="high"),
            build_pod("small", cpu="1", priority_class_name="low"),
        ],
        {"p": "a"},
        ["old"],
        ["small"],
    ),
    "two preemptors go to two nodes": (
        [
            LOW_PRIORITY_POD,
            build_node("b"),
            build_pod("older", "b", "3", priority_class_name="mid"),
            *(build_pod(name, cpu="3", priority_class_name="high") for name in "pq"),
        ],
        {"p": "a", "q": "b"},
        ["old", "older"],
        [],
    ),
    "the victim set is minimal": (
        [
            build_pod("x", "a", "2", priority_class_name="low"),
            build_pod("y", "a", "2", priority_class_name="mid"),
            build_pod(cpu="2", priority_class_name="high"),
        ],
        {"p": "a"},
        ["x"],
        [],
    ),
    "a victim can be chosen for its labels": (
        [
            build_pod("x", "a", app_label="db"),
            build_pod("y", "a"),
            build_pod(priority_class_name="high", affinity=build_pod_anti_affinity("db")),
        ],
        {"p": "a"},
        ["x"],
        [],
    ),
    "a higher-priority pod displaces a nomination": (
        [
            LOW_PRIORITY_POD,
            add_nomination(build_pod("first", cpu="3", priority_class_name="mid"), "a"),
            build_pod(cpu="3", priority_class_name="high"),
        ],
        {"p": "a"},
        ["old"],
        ["first"],
    ),
    "a nominated node is chosen without scoring": (
        [LOW_PRIORITY_POD, build_node("b"), add_nomination(build_pod(), "a")],
        {"p": "a"},
        [],
        [],
    ),
    "pods of equal priority are not preempted": (
        [LOW_PRIORITY_POD, build_pod(cpu="3", priority_class_name="low")],
        {},
        [],
        ["p"],
    ),
}


@pytest.mark.parametrize(
    ("documents", "expected_nodes", "expected_victims", "expected_pending"), CASES.values(), ids=CASES
)
def test_preemption_outcome(documents, expected_nodes, expected_victims, expected_pending):
    plan = berth.plan(cluster=build_list([*PRIORITY_CLASSES, build_node(), *documents]))
    assert {pod.name: pod.node for pod in plan.placements} == expected_nodes
    assert sorted(pod.name for pod in plan.evictions) == expected_victims
    assert [pod.name for pod in plan.pending] == expected_pending
