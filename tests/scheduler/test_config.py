"""A scheduler configuration that is invalid or unsupported is rejected, with the cause."""

import json

import pytest

import berth
from berth.api.errors import InputError
from berth.scheduler.config import API_VERSION, KIND
from berth.scheduler.plugins.registry import build_default_profile
from tests.scheduler.builders import build_node, build_pod
from tests.scheduler.loading import build_list, build_profiles


def build_plugin_config(extension_point, list_name, plugin):
    return {"profiles": [{"plugins": {extension_point: {list_name: [{"name": plugin}]}}}]}


def build_args_config(plugin, **args):
    return {"profiles": [{"pluginConfig": [{"name": plugin, "args": args}]}]}


def build_ratio_config(*utilizations):
    ratio = {"shape": [{"utilization": utilization, "score": 5} for utilization in utilizations]}
    strategy = {"type": "RequestedToCapacityRatio", "requestedToCapacityRatio": ratio}
    return build_args_config("NodeResourcesFit", scoringStrategy=strategy)


INVALID_CONFIGS = {
    "an old version": ({"apiVersion": "kubescheduler.config.k8s.io/v1beta3"}, f"needs apiVersion: {API_VERSION}"),
    "an unknown field": ({"profile": []}, "unknown field `profile`"),
    "extenders": ({"extenders": [{"filterVerb": "filter"}]}, "extenders"),
    "a duplicate profile name": ({"profiles": [{}, {}]}, "two profiles are named default-scheduler"),
    "a misspelt plugin": (
        build_plugin_config("score", "enabled", "NodeResourceFit"),
        'did you mean "NodeResourcesFit"?',
    ),
    "an out-of-tree plugin": (
        build_plugin_config("multiPoint", "enabled", "Coscheduling"),
        "unknown plugin Coscheduling",
    ),
    "a misspelt extension point": (build_plugin_config("scores", "enabled", "ImageLocality"), 'did you mean "score"?'),
    "a scorer as a filter": (build_plugin_config("filter", "enabled", "ImageLocality"), "cannot be enabled for filter"),
    "a filter without its preFilter": (
        build_plugin_config("preFilter", "disabled", "NodePorts"),
        "its preFilter is disabled",
    ),
    "a scorer without its preScore": (build_plugin_config("preScore", "disabled", "*"), "its preScore is disabled"),
    "an unknown strategy": (build_args_config("NodeResourcesFit", scoringStrategy={"type": "Packed"}), "'Packed'"),
    "a shape with no points": (build_ratio_config(), "shape needs points"),
    "a shape out of order": (build_ratio_config(50, 10), "rising order"),
    "a weight over 100": (build_args_config("InterPodAffinity", hardPodAffinityWeight=101), "hardPodAffinityWeight"),
    "default constraints with System defaulting": (
        build_args_config("PodTopologySpread", defaultConstraints=[{"topologyKey": "rack", "maxSkew": 1}]),
        "needs defaultingType: List",
    ),
}


@pytest.mark.parametrize(("config", "expected_message"), INVALID_CONFIGS.values(), ids=INVALID_CONFIGS)
def test_the_error_names_the_file_and_the_cause(config, expected_message, tmp_path):
    file = tmp_path / "scheduler.json"
    file.write_text(json.dumps({"apiVersion": API_VERSION, "kind": KIND, **config}))
    with pytest.raises(InputError) as raised:
        berth.plan(scheduler_config=file)
    assert "scheduler.json" in str(raised.value)
    assert expected_message in str(raised.value)


def test_settings_that_do_not_affect_placement_are_ignored():
    config = {"leaderElection": {"leaderElect": False}, "percentageOfNodesToScore": 5, "parallelism": 4}
    assert build_profiles(config) == {"default-scheduler": build_default_profile()}


@pytest.mark.parametrize(("strategy", "expected_node"), [("LeastAllocated", "b"), ("MostAllocated", "a")])
def test_the_strategy_decides_between_a_busy_node_and_an_empty_one(strategy, expected_node):
    config = {"apiVersion": API_VERSION, "kind": KIND}
    config |= build_args_config("NodeResourcesFit", scoringStrategy={"type": strategy})
    assigned_pod = build_pod("r", "a", "2", extra_requests={"memory": "4Gi"})
    plan = berth.plan(
        cluster=build_list([build_node(), build_node("b"), assigned_pod, build_pod()]), scheduler_config=config
    )
    assert [placement.node for placement in plan.placements] == [expected_node]
