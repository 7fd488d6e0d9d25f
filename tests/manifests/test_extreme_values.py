"""Extreme timestamps and quantities, and arguments of the wrong type, are read or rejected with an InputError."""

import json

import pytest

import berth
from berth.analysis.inputs import Inputs, read_inputs
from berth.api.meta.timestamps import format_timestamp, parse_timestamp
from tests.lab.harness import Lab
from tests.manifests.test_apply_semantics import build_deployment

pytestmark = pytest.mark.filterwarnings("error")


def build_node(**resources):
    allocatable = {"cpu": 4, "memory": "8Gi", "pods": 10} | resources
    return {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n1"}, "status": {"allocatable": allocatable}}


def build_pod(requests, name="p", **spec_fields):
    spec = {"containers": [{"name": "main", "image": "idle", "resources": {"requests": requests}}], **spec_fields}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}


@pytest.mark.parametrize(
    "timestamp", ["9999-12-31T23:59:59Z", "9999-12-31T23:59:59-23:00", "0001-01-01T00:00:00+23:00"]
)
def test_an_extreme_timestamp_does_not_set_the_clock(timestamp):
    pod = build_pod({}, nodeName="n1") | {"status": {"phase": "Running", "startTime": timestamp}}
    cluster = [build_node(), pod]
    assert read_inputs(Inputs(cluster=cluster)).build_cluster().timestamp == "2026-01-01T00:00:00Z"
    actual = berth.drill("fail n1", cluster=cluster)
    del pod["status"]["startTime"]
    assert actual == berth.drill("fail n1", cluster=cluster)


def test_a_negative_limit_range_default_makes_pods_invalid():
    limits = [{"type": "Container", "default": {"cpu": "-1"}}, {"type": "Pod", "max": {"cpu": "1"}}]
    limit_range = {"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "l"}, "spec": {"limits": limits}}
    result = berth.plan([limit_range, build_deployment()], nodes="count=1")
    assert not result.placements
    assert 'limits[cpu]: Invalid value: "-1": must be greater than or equal to 0' in result.stuck[0].reason


def test_the_lab_skips_time_after_loading_a_far_future_timestamp(tmp_path):
    pod = build_pod({}, nodeName="n1") | {"status": {"phase": "Running", "startTime": "9999-12-31T23:59:59Z"}}
    (tmp_path / "cluster.json").write_text(json.dumps(build_node()) + json.dumps(pod))
    with Lab("-c", str(tmp_path / "cluster.json")) as lab:
        assert "The lab's clock now reads 2" in str(lab.request_ok("POST", "/berth/skip", {"duration": "30d"}))


def test_a_timestamp_is_clamped_to_the_calendar():
    assert (
        format_timestamp(parse_timestamp("9999-12-31T23:59:59Z") + 1)
        == format_timestamp(2.0**64)
        == "9999-12-31T23:59:59Z"
    )
    assert format_timestamp(-(2.0**64)) == "0001-01-01T00:00:00Z"


@pytest.mark.parametrize("resource", ["cpu", "memory", "example.com/gpu"])
@pytest.mark.parametrize("quantity", [-1, "-8Ei", -(2**63), "-1e999"])
@pytest.mark.parametrize("padding_count", [0, 200])
def test_a_negative_quantity_is_rejected(resource, quantity, padding_count):
    requests = {resource: quantity}
    padding = [{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": f"n{i}"}} for i in range(padding_count)]
    for document in (build_pod(requests), build_deployment({"requests": requests}), build_node(**requests)):
        with pytest.raises(berth.InputError, match="must be greater than or equal to 0") as error:
            berth.plan(cluster={"apiVersion": "v1", "kind": "List", "items": [document, *padding]})
        assert padding or str(error.value).startswith("<object 1>.items[0]: ")


@pytest.mark.parametrize("resource", ["cpu", "memory", "ephemeral-storage"])
@pytest.mark.parametrize("quantity", ["8Ei", 2**63, "1e999"])
def test_a_huge_quantity_is_read(resource, quantity):
    requests = {resource: quantity}
    assert berth.plan(build_pod(requests), cluster=build_node()).pending
    assert berth.plan(build_pod({resource: 1}), cluster=build_node(**requests)).placements


@pytest.mark.parametrize("value", [1, [1], 1.5, [None], b"a.yaml"])
@pytest.mark.parametrize("parameter", ["files", "cluster", "nodes", "namespace", "scheduler_config"])
def test_an_argument_of_the_wrong_type_is_rejected(parameter, value):
    with pytest.raises(berth.InputError, match=f"{parameter}: expected a"):
        berth.plan(**{parameter: value})


def test_a_suffix_without_digits_is_rejected_in_options():
    with pytest.raises(berth.InputError, match="must be a quantity"):
        berth.plan(nodes="memory=Gi")
    with pytest.raises(berth.InputError, match="is not a quantity"):
        berth.drill("use p memory=Gi", cluster=[build_node(), build_pod({}, nodeName="n1")])
