"""`berth.why`: which pods are evaluated, and against which cluster state."""

import pytest

import berth
from berth.analysis.inputs import Inputs, read_inputs
from berth.analysis.why.explanation import explain_pods, run_why
from berth.report.drawing import draw
from tests.analysis.manifests import build_deployment, build_pod, list_names


def test_each_unbound_pod_is_evaluated_independently():
    result = berth.why(cluster=[build_pod("a", cpu="3"), build_pod("b", cpu="3")], nodes="count=1")
    assert [(pod.name, pod.best, pod.message) for pod in result.pods] == [(name, ["node-1"], None) for name in "ab"]
    assert result.ok


def test_without_manifests_the_cluster_is_unchanged():
    cluster = read_inputs(Inputs(cluster=[build_deployment("web"), build_pod("a")], nodes="count=1")).build_cluster()
    revision = cluster.store.revision
    assert list_names(explain_pods(cluster).pods) == ["a"]
    assert cluster.store.revision == revision


def test_with_manifests_the_plan_is_simulated_first():
    (explanation,) = berth.why(files=[build_pod("a", cpu="3"), build_pod("b", cpu="3")], nodes="count=1").pods
    assert (explanation.name, explanation.feasible, explanation.ok) == ("b", [], False)


def test_every_failure_reason_of_a_node_is_reported():
    pod = build_pod("a", cpu="9", nodeSelector={"disk": "ssd"})
    (explanation,) = berth.why(cluster=pod, nodes="label=disk=hdd,taint=gpu=yes:NoSchedule").pods
    reasons = " ".join(explanation.blockers["node-1"])
    assert len(explanation.blockers["node-1"]) == 3
    assert all(part in reasons for part in ("gpu=yes:NoSchedule", "disk=ssd", "hdd", "cpu is 5 short"))


def test_bound_pod_is_evaluated_as_unbound():
    (explanation,) = berth.why("a", cluster=build_pod("a", cpu="4", nodeName="node-1"), nodes="count=2").pods
    assert (explanation.node, explanation.feasible) == ("node-1", ["node-1", "node-2"])


def test_pod_rejected_by_its_kubelet_is_a_failure():
    result = berth.why("a", files=build_pod("a", cpu="9", nodeName="node-1"), nodes="count=1")
    assert (result.pods[0].failure.partition(":")[0], result.ok) == ("OutOfcpu", False)


def test_pods_with_equal_specs_and_different_labels_are_evaluated_separately():
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "noisy"}}}
    anti_affine_pod = build_pod(
        "shy",
        nodeName="node-1",
        affinity={"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}},
    )
    result = berth.why(
        cluster=[anti_affine_pod, build_pod("a"), build_pod("b", labels={"app": "noisy"})], nodes="count=1"
    )
    assert [pod.feasible for pod in result.pods] == [["node-1"], []]


def test_limit_counts_signatures_and_reports_omitted_pods():
    pods = [build_pod("a1", cpu="1"), build_pod("a2", cpu="1"), build_pod("b", cpu="2"), build_pod("c", cpu="3")]
    result = run_why(Inputs(cluster=pods), None, max_signatures=1)
    assert (list_names(result.pods), result.left_out) == (["a1", "a2"], 2)


def test_limit_does_not_hide_a_finding():
    result = run_why(Inputs(cluster=[build_pod("fits"), build_pod("big", cpu="9")]), None, max_signatures=1)
    assert (list_names(result.pods), result.ok) == (["big"], False)


def test_oversized_result_is_truncated_with_a_note():
    options = {
        "cluster": [*(build_pod(f"p{index}") for index in range(1000)), build_pod("big", cpu="9")],
        "nodes": "count=2000",
    }
    result = berth.why(**options)
    assert (len(result.pods), result.left_out, result.pods[0].name) == (1000, 1, "big")
    assert "Only 1,000 of 1,001" in result.notes[0]
    assert len(berth.why(**options, everything=True).pods) == 1001


MANIFESTS = [
    build_deployment("web", 3, cpu="3", namespace="shop"),
    build_pod("job"),
    build_pod("twin", namespace="a"),
    build_pod("twin", namespace="b"),
]


@pytest.mark.parametrize("query", ["web", "shop/web", "deploy/web", "Deployment/web", "shop/deployments/web"])
def test_workload_name_selects_its_pending_pod(query):
    (explanation,) = berth.why(query, files=MANIFESTS, nodes="count=2").pods
    assert (str(explanation.workload), explanation.node) == ("Deployment shop/web", None)


@pytest.mark.parametrize(
    ("query", "expected_error"),
    [
        ("wbe2", "there is no pod"),
        ("webb", 'did you mean "web"'),
        ("default/web", 'did you mean "shop/web"'),
        ("sts/web", "there is no pod"),
        ("twin", "is in 2 namespaces; specify one, as in a/twin"),
        ("", "there is no pod"),
        ("a/b/c/d", "there is no pod"),
    ],
)
def test_unknown_or_ambiguous_name_is_an_input_error(query, expected_error):
    with pytest.raises(berth.InputError, match=expected_error):
        berth.why(query, files=MANIFESTS, nodes="count=2")


@pytest.mark.parametrize(
    ("pods", "expected_text"),
    [
        ([build_pod("a")], "default/a would go to one of 2 tied nodes"),
        ([build_pod("a", nodeSelector={"kubernetes.io/hostname": "node-2"})], "Only node-2 can take it"),
        ([build_pod("busy", cpu="3", nodeName="node-1"), build_pod("a")], "node-2 wins by"),
        ([build_pod("a", cpu="9")], "default/a fits on no node"),
        ([build_pod("a", schedulerName="volcano")], "default/a is not evaluated"),
        ([build_pod("a", schedulingGates=[{"name": "wait"}])], "until these gates are removed: wait"),
        (
            [*(build_pod(f"p{index}", "4", nodeName=f"node-{index}") for index in (1, 2)), build_pod("a", priority=1)],
            "by preempting 1 pod",
        ),
        ([], "No pod is waiting"),
    ],
)
def test_text_report_states_the_outcome(pods, expected_text):
    assert expected_text in " ".join(draw(berth.why(cluster=pods, nodes="count=2")).split())


ZERO_POD_QUOTA = {
    "apiVersion": "v1",
    "kind": "ResourceQuota",
    "metadata": {"name": "q"},
    "spec": {"hard": {"pods": "0"}},
}


@pytest.mark.parametrize(
    ("input_name", "query"), [("files", None), ("files", "web"), ("cluster", "default/deploy/web")]
)
def test_workload_whose_pods_are_refused_is_explained(input_name, query):
    result = berth.why(query, **{input_name: [ZERO_POD_QUOTA, build_deployment("web")]})
    assert (result.ok, result.pods, [(finding.name, finding.cause) for finding in result.stuck]) == (
        False,
        [],
        [("web", "refused")],
    )
    assert "Raise the quota q to pods=1" in draw(result, "text")


def test_refused_workload_of_the_same_name_in_another_namespace_is_ignored():
    files = [ZERO_POD_QUOTA, build_deployment("web"), build_deployment("web", namespace="shop")]
    assert berth.why("web", files=files).pods[0].namespace == "shop"
    assert berth.why("web", files=files).ok


def test_workload_without_pods_in_the_snapshot_gets_a_hint():
    assert "give manifests with -f" in berth.why(cluster=build_deployment("web")).notes[0]
    with pytest.raises(berth.InputError, match="Deployment default/web has no pod yet"):
        berth.why("web", cluster=build_deployment("web"))
