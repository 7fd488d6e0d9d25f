"""`--nodes` creates complete, valid nodes."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from berth.api.codec import to_document
from berth.api.errors import InputError
from berth.api.validation import validate_document
from berth.api.well_known import BETA_ZONE
from berth.manifests.node_spec import make_default_nodes, make_nodes, parse_node_group


def build_nodes(*specs, existing_names=()):
    return make_nodes(map(parse_node_group, specs), existing_names)


def test_every_key_is_applied_to_the_nodes():
    nodes = build_nodes("count=4,zones=3,cpu=8,name=worker,label=disk=ssd,taint=gpu=yes:NoSchedule,example.com/gpu=2")
    assert [(node.key, node.zone, node.metadata.labels[BETA_ZONE]) for node in nodes] == [
        (f"worker-{number}", f"zone-{letter}", f"zone-{letter}") for number, letter in enumerate("abca", 1)
    ]
    node = nodes[0]
    assert node.allocatable.items() >= {"cpu": "8", "memory": "16Gi", "pods": "110", "example.com/gpu": "2"}.items()
    assert node.status.capacity["memory"] == "16484Mi"
    assert (node.metadata.labels["disk"], str(node.spec.taints[0]), node.ready) == ("ssd", "gpu=yes:NoSchedule", True)


def test_names_and_addresses_are_unique():
    nodes = build_nodes("count=2", "count=300,zones=28", existing_names={"node-2"})
    assert [node.key for node in nodes[:3]] == ["node-1", "node-3", "node-4"]
    assert len({node.status.addresses[0].address for node in nodes}) == 302
    assert [node.zone for node in nodes[27:31]] == ["zone-z", "zone-aa", "zone-ab", "zone-a"]


def test_a_label_overrides_the_default_and_its_beta_equivalent():
    [node] = build_nodes("label=topology.kubernetes.io/zone=eu-1a")
    assert node.zone == node.metadata.labels[BETA_ZONE] == "eu-1a"


def test_the_default_cluster_is_a_tainted_control_plane_and_six_workers_in_three_zones():
    control_plane, *workers = make_default_nodes()
    assert str(control_plane.spec.taints[0]) == "node-role.kubernetes.io/control-plane:NoSchedule"
    assert sorted(node.zone for node in workers) == sorted(["zone-a", "zone-b", "zone-c"] * 2)


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("", "expected something like"),
        ("5", "as in count=5"),
        ("cpus=4", 'did you mean "cpu"'),
        ("gpu=1", "unknown key 'gpu'"),
        ("count=-1", "count must be an integer"),
        ("count=1000000000", "limit of 50,000"),
        ("zones=0", "zones must be between 1"),
        ("cpu=1,cpu=2", "cpu is given twice"),
        ("memory=16GB", "memory must be a quantity"),
        ("memory=16", "give it a unit"),
        ("taint=gpu=yes", "KEY.=VALUE.:EFFECT"),
        ("taint=gpu:NoSchedul", 'did you mean "NoSchedule"'),
        ("name=Big", "lowercase"),
    ],
)
def test_an_error_names_its_cause(spec, cause):
    with pytest.raises(InputError, match=cause):
        parse_node_group(spec)


def test_the_node_limit_applies_to_the_sum_of_all_groups():
    with pytest.raises(InputError, match="limit of 50,000 nodes"):
        build_nodes("count=30000", "count=30000")


KEYS = st.sampled_from(["count", "zones", "cpu", "memory", "pods", "name", "label", "taint", "a.b/c", "/", ""])
VALUES = st.sampled_from(["2", "0", "1.5", "8Gi", "1e99", "a", "a=b", "a:NoExecute", "²", "-1"]) | st.text(max_size=2)


@given(st.lists(st.tuples(KEYS, VALUES).map("=".join), max_size=3).map(",".join))
def test_any_spec_gives_valid_nodes_or_an_input_error(spec):
    try:
        nodes = build_nodes(spec)
    except InputError as error:
        assert str(error).startswith("nodes ")
    else:
        assert [field_error for node in nodes for field_error in validate_document(to_document(node))] == []
