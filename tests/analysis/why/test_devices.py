"""`why` names the request, selector, taint, constraint or holder that keeps a pod with claims off each node."""

import html

import msgspec
import pytest

import berth
from berth.analysis.inputs import Inputs, read_inputs
from berth.analysis.stages import simulate_apply
from berth.analysis.why.explanation import explain_pods
from berth.api.types.devices import ResourceClaim
from berth.api.types.pods import Pod
from berth.report.drawing import draw
from tests.analysis.builders import build_node
from tests.analysis.device_clusters import (
    DEVICE_CLASS,
    DEVICE_TAINTS,
    NUMA_CONSTRAINT,
    build_device_node,
    build_selectors,
    with_device_fields,
)
from tests.analysis.manifests import build_pod, build_pod_spec
from tests.simulator.device_builders import (
    DRIVER,
    FROM_CLAIM,
    FROM_TEMPLATE,
    build_claim_template,
    build_resource_claim,
    format_node_spec,
)

POD = build_pod("p", **FROM_TEMPLATE)
CLUSTER = [DEVICE_CLASS, *build_device_node("n1")]


def explain_pod(files, cluster):
    return berth.why("p", files=files, cluster=cluster, kubernetes_version="1.37")


def build_two_requests(count, **fields):
    requests = [{"name": name, "exactly": {"deviceClassName": DRIVER, "count": count}} for name in "ab"]
    return with_device_fields(build_claim_template(), requests=requests, **fields)


@pytest.mark.parametrize(
    ("template", "expected_ending"),
    [
        (build_claim_template(count=3), f"the request gpu needs 3 devices of class {DRIVER}, and the node has 2"),
        (build_claim_template(count=33), "a claim can have at most 32"),
        (build_claim_template(selectors=build_selectors("numa < 9", "numa > 5")), "numa > 5) matches none here"),
        (
            build_claim_template(selectors=build_selectors("size == 1")),
            "n1/gpu-0 (CEL runtime error: no such key: size)",
        ),
        (
            build_claim_template(capacity={"requests": {"memory": "80Gi"}}),
            "none here can give the capacity memory 80Gi",
        ),
        (with_device_fields(build_claim_template(count=2), constraints=[NUMA_CONSTRAINT]), f"on {DRIVER}/numa"),
        (build_two_requests(1, constraints=[NUMA_CONSTRAINT]), f"a, b together meet the constraint on {DRIVER}/numa"),
        (build_two_requests(2), "the device requests a, b can each be met here, but not all together"),
        (build_claim_template(deviceClassName="gpu.exmple.com"), f'does not exist; did you mean "{DRIVER}"?'),
        (build_claim_template("gpus"), 'the resource claim template gpu does not exist; did you mean "gpus"?'),
        (build_claim_template("other"), "the resource claim template gpu does not exist"),
        (build_resource_claim("gpu"), "the resource claim template gpu does not exist; gpu is a ResourceClaim"),
    ],
)
def test_the_reason_names_the_part_of_the_claim(template, expected_ending):
    (reason,) = explain_pod([template, POD], CLUSTER).pods[0].blockers["n1"]
    assert reason.endswith(expected_ending)


def test_a_missing_claim_gets_a_suggestion():
    result = explain_pod([build_resource_claim("shard"), build_pod("p", **FROM_CLAIM)], CLUSTER)
    assert result.pods[0].blockers == {"n1": ['the resource claim shared does not exist; did you mean "shard"?']}


def test_an_error_in_a_class_selector_is_reported():
    device_class = DEVICE_CLASS | {"spec": {"selectors": build_selectors("size == 1")}}
    (reason,) = explain_pod([build_claim_template(), POD], [device_class, *CLUSTER[1:]]).pods[0].blockers["n1"]
    assert "the class selector" in reason
    assert reason.endswith("no such key: size)")


def test_a_selector_with_an_unsupported_function_gives_no_verdict():
    template = build_claim_template(selectors=build_selectors("model.format([]) == 'a100'"))
    (pod,) = explain_pod([template, POD], CLUSTER).pods
    assert (pod.judged, pod.blockers, pod.fixes) == (False, {}, [])
    assert pod.message.endswith("the function format is not supported")


@pytest.fixture(scope="module")
def mixed_result():
    cluster = [*CLUSTER, build_node("cpu-1"), build_node("cpu-2")]
    cluster += build_device_node("tainted", taints=DEVICE_TAINTS) + build_device_node("other", model="t4")
    cluster += build_device_node("partial", slice_count=2)
    template = build_claim_template(count=2, selectors=build_selectors("model == 'a100'"))
    return explain_pod([template, build_pod("holder", **FROM_TEMPLATE), POD], cluster)


def test_nodes_with_the_same_cause_form_one_group(mixed_result):
    groups = sorted(group.nodes for group in mixed_result.pods[0].obstacles)
    assert groups == [["cpu-1", "cpu-2", "partial"], ["n1"], ["other"], ["partial"], ["tainted"]]


@pytest.mark.parametrize("output_format", ["text", "markdown", "html", "json"])
def test_each_format_has_the_reason_of_each_node(mixed_result, output_format):
    output = (
        msgspec.json.encode(mixed_result).decode() if output_format == "json" else draw(mixed_result, output_format)
    )
    words = " ".join(html.unescape(output).replace("`", "").split())
    assert "0 of 2 can be allocated: in use by pod default/holder" in words
    assert f"the taint example.com/unhealthy:NoSchedule of {DRIVER}/tainted/gpu-0" in words
    assert "model == 'a100'" in words
    assert f"the pool {DRIVER}/partial is incomplete" in words


def test_a_claim_that_is_not_generated_yet_has_a_hint():
    (reason,) = explain_pod([], [*CLUSTER, build_claim_template(), POD]).pods[0].blockers["n1"]
    assert reason.endswith("so give the pod with -f")


@pytest.mark.parametrize(
    ("files", "expected_node_count"),
    [
        ([build_claim_template(count=2), POD], 2),
        ([build_resource_claim(count=2), build_pod("p", **FROM_CLAIM)], 2),
        ([build_resource_claim(), build_pod("p", **FROM_CLAIM), build_pod("other", **FROM_CLAIM)], 1),
    ],
)
def test_only_the_exclusive_claims_of_a_bound_pod_are_evaluated_as_unallocated(files, expected_node_count):
    (pod,) = explain_pod(files, [*CLUSTER, *build_device_node("n2")]).pods
    assert pod.node in pod.feasible
    assert len(pod.feasible) == expected_node_count


def test_explaining_a_bound_pod_restores_its_allocation():
    files = [build_claim_template(count=2), POD, build_pod("q", **FROM_TEMPLATE)]
    inputs = read_inputs(Inputs(files=files, nodes=format_node_spec(1, 2)), None)
    cluster = inputs.build_cluster()
    simulate_apply(cluster, inputs.manifests, explain=False)
    expected_claims = dict(cluster.store.get_all(ResourceClaim))
    pods = sorted(cluster.store.get_all(Pod).values(), key=lambda pod: not pod.node)
    assert [pod.feasible for pod in explain_pods(cluster, pods).pods] == [["node-1"], []]
    assert dict(cluster.store.get_all(ResourceClaim)) == expected_claims


def test_a_finished_pod_is_evaluated_with_a_regenerated_claim():
    spec = {"template": {"spec": build_pod_spec(restartPolicy="Never", **FROM_TEMPLATE)}}
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "p"}, "spec": spec}
    (pod,) = explain_pod([build_claim_template(), job], [*CLUSTER, build_node("cpu-1")]).pods
    assert (pod.node, pod.feasible, list(pod.blockers)) == ("n1", ["n1"], ["cpu-1"])


@pytest.mark.parametrize(
    ("pod", "expected_text"),
    [
        (POD, "requests cpu 100m, the resource claim gpu (from the template gpu)."),
        (build_pod("p", cpu="0", **FROM_CLAIM), "requests the resource claim shared."),
    ],
)
def test_the_requests_include_the_claims(pod, expected_text):
    result = explain_pod([build_claim_template(), build_resource_claim(), pod], CLUSTER)
    assert expected_text in " ".join(draw(result, "text").split())


@pytest.mark.parametrize("version", ["1.34", "1.35", "1.36"])
def test_plan_omits_the_post_filter_message_only_from_the_report(version):
    result = berth.plan(files=[build_claim_template(count=3), POD], cluster=CLUSTER, kubernetes_version=version)
    output = " ".join(draw(result, "text").split())
    assert "1 cannot allocate all claims." in output
    assert "still not schedulable" not in output
    assert b"still not schedulable" in msgspec.json.encode(result)


def test_the_extended_resource_claim_of_a_bound_pod_does_not_restrict_its_nodes():
    pod = build_pod("p")
    pod["spec"]["containers"][0]["resources"]["limits"] = {f"deviceclass.resource.kubernetes.io/{DRIVER}": 2}
    (explanation,) = explain_pod([pod], [*CLUSTER, *build_device_node("n2")]).pods
    assert explanation.node is not None
    assert sorted(explanation.feasible) == ["n1", "n2"]
