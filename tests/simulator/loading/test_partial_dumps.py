"""`-c` is not validated, so the controllers must become idle on any input that can be decoded."""

import random

import pytest

from berth.api.errors import InputError
from berth.simulator import faults
from tests.api.mutations import replace_field, walk_fields
from tests.simulator.workload_builders import (
    ClusterHarness,
    build_claim_templates,
    build_daemon_set,
    build_deployment,
    build_document,
    build_job,
    build_node,
    build_quota,
    build_stateful_set,
)

CRON_JOB = build_document("CronJob", "tick", spec={"schedule": "@daily", "jobTemplate": {"spec": build_job()["spec"]}})
LIMITS = build_document(
    "LimitRange",
    "l",
    spec={"limits": [{"type": "Container", "max": {"cpu": "1"}, "maxLimitRequestRatio": {"cpu": "9"}}]},
)
INDEXED_JOB = build_job(
    {"completionMode": "Indexed", "completions": 3, "parallelism": 2, "podFailurePolicy": {"rules": []}}
)
HAND_WRITTEN = [
    build_node("n1"),
    build_node("n2"),
    build_quota(pods="30"),
    LIMITS,
    build_deployment(2, 1, 1),
    build_stateful_set(2, build_claim_templates()),
    build_daemon_set(),
    INDEXED_JOB,
    CRON_JOB,
]
UPDATES = [
    build_deployment(3, image="app:2"),
    build_stateful_set(1, build_claim_templates(), image="app:2"),
    build_daemon_set(image="app:2"),
]
VALUES = [None, "", "invalid", "-1", "7%", "²", -1, 0, 3, True, [], {}, [None], [{}], {"invalid": None}]


def mutate_and_simulate(documents, seed):
    rng, documents = random.Random(seed), list(documents)
    for _ in range(rng.randint(1, 3)):
        index = rng.randrange(len(documents))
        path, value = rng.choice(list(walk_fields(documents[index])))
        well_typed = [other for other in VALUES if other is None or type(other) is type(value)]
        documents[index] = replace_field(
            documents[index], path, rng.choice(well_typed if rng.random() < 0.8 else VALUES)
        )
    harness = ClusterHarness(*(document for document in documents if rng.random() < 0.9))
    harness.get_stuck_reasons()
    harness.apply(*UPDATES)
    if harness.get("Node", "n1"):
        harness.run_action(faults.fail_node, "n1")
    return harness.get_stuck_reasons(), harness.dump_documents()


@pytest.mark.parametrize("is_dumped", [False, True], ids=["hand-written", "dumped"])
def test_a_mutated_dump_is_simulated_or_raises_input_error(is_dumped):
    documents, simulated_count = (
        ClusterHarness(*HAND_WRITTEN).dump_documents("Namespace", "PriorityClass") if is_dumped else HAND_WRITTEN,
        0,
    )
    for seed in range(80):
        try:
            simulated_count += bool(mutate_and_simulate(documents, seed))
        except InputError as error:
            assert str(error)
    assert simulated_count > 10
