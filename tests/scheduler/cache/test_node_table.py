"""The node table grows and shrinks in place, and always equals one that is built from scratch."""

import random

import pytest
from msgspec.structs import replace

from berth.api.codec import from_document
from berth.api.releases import LATEST_RELEASE
from berth.api.well_known import HOSTNAME_LABEL
from berth.scheduler.cache.pod_index import PodFilter
from berth.scheduler.scheduler import Scheduler
from reference.workloads import ZONE
from tests.scheduler.builders import build_node, build_pod, build_spread_constraints


def build_random_node(rng, name):
    labels = rng.choice([{}, {ZONE: "a"}, {ZONE: "b"}, {ZONE: "c", HOSTNAME_LABEL: f"{name}.internal"}])
    document = build_node(name, cpu=str(rng.randint(1, 64)), labels=labels)
    document["status"]["images"] = [{"names": ["app:1"], "sizeBytes": rng.randint(1, 900) << 20}] * rng.randint(0, 1)
    return from_document(document)


def build_replica(template, index, node_name=""):
    metadata = replace(template.metadata, name=f"p{index}")
    return replace(template, metadata=metadata, key=f"default/p{index}", node=node_name)


@pytest.mark.parametrize("seed", range(8))
def test_results_equal_those_of_a_new_scheduler_after_random_node_changes(seed):
    rng, scheduler, nodes = random.Random(seed), Scheduler(LATEST_RELEASE), {}
    constraints = [
        *build_spread_constraints("web", ZONE, maxSkew=9),
        *build_spread_constraints("web", whenUnsatisfiable="ScheduleAnyway"),
    ]
    template = from_document(build_pod(app_label="web", topologySpreadConstraints=constraints))
    pods = [build_replica(template, index, f"n{rng.randrange(20)}") for index in range(60)]
    for assigned_pod in pods:
        scheduler.observe_change(None, assigned_pod)
    for _ in range(40):
        for name in [f"n{rng.randrange(20)}" for _ in range(rng.choice([1, 1, 4]))]:
            if name in nodes and rng.random() < 0.5:
                scheduler.observe_change(nodes.pop(name), None)
            else:
                nodes[name] = build_random_node(rng, name)
                scheduler.observe_change(None, nodes[name])
            pods.append(build_replica(template, len(pods), name))
            scheduler.observe_change(None, pods[-1])
        rebuilt = Scheduler(LATEST_RELEASE)
        for obj in (*nodes.values(), *pods):
            rebuilt.observe_change(None, obj)
        assert scheduler.explain_pod(template) == rebuilt.explain_pod(template)


def test_adding_a_node_does_not_count_the_assigned_pods_again(monkeypatch):
    scheduler, template = (
        Scheduler(LATEST_RELEASE),
        from_document(build_pod(app_label="web", topologySpreadConstraints=build_spread_constraints("web", ZONE))),
    )
    examined_pods, accepts_pod = [], PodFilter.accepts_pod
    monkeypatch.setattr(PodFilter, "accepts_pod", lambda self, pod: examined_pods.append(pod) or accepts_pod(self, pod))
    for index in range(300):
        if index == 100:
            examined_pods.clear()
        scheduler.observe_change(None, from_document(build_node(f"n{index}", labels={ZONE: "abc"[index % 3]})))
        scheduler.observe_change(None, build_replica(template, index, scheduler.schedule_pod(template).node))
    assert [len(info.pods) for info in scheduler.cache.nodes.infos] == [1] * 300
    assert examined_pods == []
