"""New nodes go into the cluster's own zones, and every --add counts."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import berth
from berth.api.well_known import REGION, ZONE
from tests.analysis.builders import build_anti_affinity, build_node, build_spread_constraint
from tests.analysis.manifests import build_deployment, build_pod

ZONES = ["us-east-1a", "us-east-1b", "us-east-1c"]
CSI_ZONE = "topology.ebs.csi.aws.com/zone"
CLUSTER = [build_node(f"n-{zone}", zone=zone, **{REGION: "us-east-1", CSI_ZONE: zone}) for zone in ZONES]
ONE_PER_ZONE = build_anti_affinity("web", ZONE)


@pytest.mark.parametrize("node_spec", ["cpu=4", "cpu=4,zones=1", "cpu=4,zones=3", "cpu=4,zones=4"])
def test_new_nodes_use_only_existing_zones(node_spec):
    files = build_deployment("web", 4, **ONE_PER_ZONE)
    result = berth.fit(files, cluster=CLUSTER, add=node_spec)
    assert (result.nodes_needed, result.ok) == (None, False)
    plan = berth.plan(files, cluster=CLUSTER, nodes=f"count=4,{node_spec}", runs=0)
    assert (len(plan.pending), {usage.node.zone for usage in plan.layout.nodes}) == (1, set(ZONES))
    assert not any(fix.summary.startswith("Add") for fix in plan.waiting[0].fixes)
    for notes in (result.notes, plan.notes):
        assert any("exceeds the cluster's zone count" in note for note in notes) == ("zones=4" in node_spec)


def test_snapshot_with_generated_zone_names_gets_no_new_zone():
    cluster = [build_node("n1", zone="zone-a")]
    assert berth.fit(build_deployment("web", 2, **ONE_PER_ZONE), cluster=cluster, add="zones=2").nodes_needed is None


def test_zone_label_creates_a_new_zone():
    result = berth.fit(build_deployment("web", 4, **ONE_PER_ZONE), cluster=CLUSTER, add=f"label={ZONE}=us-east-1d")
    assert result.additions[0].zones == {"us-east-1d": 1}


def test_only_the_zone_that_needs_nodes_gets_them():
    files = build_deployment("web", 2, "6", nodeSelector={CSI_ZONE: "us-east-1c", REGION: "us-east-1"})
    result = berth.fit(files, cluster=CLUSTER, add="cpu=8")
    assert (result.nodes_needed, result.additions[0].zones, result.shortfall.nodes) == (2, {"us-east-1c": 2}, 1)


def test_cluster_without_zones_gets_nodes_without_zones():
    zoneless_node = build_node("n1")
    del zoneless_node["metadata"]["labels"][ZONE]
    assert (
        berth.fit(
            build_deployment("web", **build_spread_constraint("web")), cluster=zoneless_node, add="zones=3"
        ).nodes_needed
        is None
    )
    with pytest.raises(berth.InputError, match="--survive zone needs zones"):
        berth.fit(build_deployment("web"), cluster=zoneless_node, add="cpu=4", survive="zone")


def test_zone_failure_is_survived_within_existing_zones():
    result = berth.fit(build_deployment("web", 3, "3"), cluster=CLUSTER, add="cpu=4", survive="zone")
    assert (result.nodes_needed, result.additions[0].zones) == (2, {"us-east-1a": 1, "us-east-1b": 1})


@pytest.mark.parametrize(
    ("files", "node_specs", "expected_counts"),
    [
        (build_deployment("web", 3, "6", **ONE_PER_ZONE), [f"cpu=8,label={ZONE}={zone}" for zone in ZONES], [1, 1, 1]),
        (build_deployment("web", 112, "1"), ["cpu=2,zones=1", "cpu=16,zones=1"], [0, 7]),
        (
            [build_deployment("web", 7, "4"), build_pod("p", nodeSelector={"disk": "ssd"})],
            ["cpu=1,label=disk=ssd", "cpu=4"],
            [1, 4],
        ),
    ],
)
def test_every_node_spec_is_considered(files, node_specs, expected_counts):
    result = berth.fit(files, cluster=CLUSTER, add=node_specs)
    assert [addition.node_count for addition in result.additions] == expected_counts
    assert result.nodes_needed == sum(expected_counts)


@settings(max_examples=10, derandomize=True)
@given(st.lists(st.tuples(st.integers(1, 5), st.integers(1, 5), st.sampled_from(ZONES)), min_size=1, max_size=3))
def test_plan_agrees_that_the_additions_suffice(workloads):
    files = [
        build_deployment(f"w{index}", replicas, str(cpu), nodeSelector={ZONE: zone})
        for index, (replicas, cpu, zone) in enumerate(workloads)
    ]
    result = berth.fit(files, cluster=CLUSTER, add=["cpu=3", "cpu=6"])
    node_specs = [
        f"{addition.add},count={count},label={ZONE}={zone}"
        for addition in result.additions
        for zone, count in addition.zones.items()
    ]
    assert berth.plan(files, cluster=CLUSTER, nodes=node_specs, runs=0).ok
    assert {zone for addition in result.additions for zone in addition.zones} <= {zone for *_, zone in workloads}


@pytest.mark.parametrize("node_spec", ["label=a=1,label=a=2", "taint=a=1:NoSchedule,taint=a=2:NoSchedule"])
def test_repeated_key_with_another_value_is_an_error(node_spec):
    with pytest.raises(berth.InputError, match="a is given twice"):
        berth.plan(build_pod("p"), nodes=node_spec)
