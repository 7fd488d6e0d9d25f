"""The devices of `devices=` copy the attributes and capacity of the input's devices."""

import pytest

import berth
from berth.api.codec import from_document, to_document
from berth.manifests.node_spec import make_device_objects, make_nodes, parse_node_group
from tests.analysis.device_clusters import DEVICE_TAINTS, build_device_node, build_selectors
from tests.analysis.manifests import build_deployment
from tests.simulator.device_builders import (
    DRIVER,
    FROM_TEMPLATE,
    build_claim_template,
    build_resource,
    build_resource_slice,
)

A100_CLASS = build_resource("DeviceClass", DRIVER, {"selectors": build_selectors("model == 'a100'")})
CLUSTER = [A100_CLASS, *build_device_node("n1", 2)]
FILES = [build_claim_template(), build_deployment("web", 6, **FROM_TEMPLATE)]


def build_device(name, model, memory="40Gi", **attributes):
    attributes = {"model": {"string": model}, **attributes}
    return {"name": name, "attributes": attributes, "capacity": {"memory": {"value": memory}}}


def generate_devices(device_count, *slices):
    group = parse_node_group(f"devices={DRIVER}:{device_count}")
    (generated,) = make_device_objects(group, make_nodes([group]), [DRIVER], list(map(from_document, slices)))
    return to_document(generated)["spec"]["devices"]


@pytest.mark.parametrize(("files", "cluster"), [(FILES, CLUSTER), (CLUSTER + FILES, [])])
def test_fit_adds_devices_that_match_the_class_selector(files, cluster):
    assert berth.fit(files, cluster=cluster, add=f"devices={DRIVER}:4").nodes_needed == 1


@pytest.mark.parametrize(("files", "cluster"), [(FILES, CLUSTER), (CLUSTER + FILES, [])])
def test_nodes_option_adds_devices_that_match_the_class_selector(files, cluster):
    (capacity,) = berth.fit(files, cluster=cluster, nodes=f"devices={DRIVER}:5").workloads
    assert capacity.max_replicas == 7


def test_the_most_common_kind_is_copied_despite_per_device_attributes():
    slices = [
        build_resource_slice(node, [build_device(f"d{i}", model, uuid={"string": f"{node}{i}"}) for i in range(2)])
        for node, model in (("a", "t4"), ("b", "a100"), ("c", "a100"))
    ]
    other_driver = build_resource_slice("d", [{"name": f"d{index}"} for index in range(9)], driver="nic.example.com")
    assert generate_devices(2, *slices, other_driver) == [
        build_device(f"gpu-{index}", "a100", uuid={"string": f"b{index}"}) for index in range(2)
    ]


def test_partitions_counters_and_taints_are_not_copied():
    devices = [
        build_device(name, model, memory)
        | {"consumesCounters": [{"counterSet": "gpu", "counters": {"memory": {"value": memory}}}]}
        | {"taints": DEVICE_TAINTS}
        for name, model, memory in (("a", "mig", "20Gi"), ("b", "mig", "20Gi"), ("c", "a100", "40Gi"))
    ]
    assert generate_devices(1, build_resource_slice(devices=devices)) == [build_device("gpu-0", "a100")]


@pytest.mark.parametrize("devices", [[], [{"name": "a", "attributes": {"index": {"int": 7}}}]])
def test_the_index_attribute_is_sequential(devices):
    assert generate_devices(2, build_resource_slice(devices=devices)) == [
        {"name": f"gpu-{index}", "attributes": {"index": {"int": index}}} for index in range(2)
    ]


@pytest.mark.parametrize("expression", ["device.drivr == 'x'", "device.driver"])
def test_an_ill_typed_selector_is_reported_as_a_cel_error(expression):
    files = [build_claim_template(selectors=[{"cel": {"expression": expression}}]), FILES[1]]
    assert "CEL" in repr(berth.plan(files, nodes=f"devices={DRIVER}:1"))
