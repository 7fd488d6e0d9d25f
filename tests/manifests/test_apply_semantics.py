"""Nulls, namespaces, generateName and quantities without digits, as `kubectl apply` and the API server treat them."""

import json
import subprocess

import pytest

import berth
from berth.analysis.inputs import Inputs, read_inputs
from berth.api.codec import to_document
from berth.api.defaulting.documents import with_template_defaults
from berth.api.types.workloads import Deployment
from berth.simulator.kubectl.apply import apply_manifests
from reference.control_plane import ControlPlane


def build_deployment(resources=None, metadata=None, **pod_fields):
    spec = {"containers": [{"name": "main", "image": "idle", "resources": resources or {}}], **pod_fields}
    template = {"metadata": {"labels": {"app": "web"}}, "spec": spec}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": metadata or {"name": "web"},
        "spec": {"replicas": 2, "selector": {"matchLabels": {"app": "web"}}, "template": template},
    }


def apply_documents(documents):
    """Return the pod template after applying `documents` in order, or None if one is rejected."""
    try:
        inputs = read_inputs(Inputs(files=documents, nodes="count=1"))
        cluster = inputs.build_cluster()
        apply_manifests(cluster, inputs.manifests)
    except berth.InputError:
        return None
    [deployment] = cluster.store.get_all(Deployment).values()
    return with_template_defaults(to_document(deployment)["spec"]["template"])


REQUESTS = {"requests": {"cpu": "1"}}
PREVIOUS = build_deployment(REQUESTS | {"limits": {"cpu": "2"}}, nodeSelector={"disk": "ssd"})
NULL_LIMIT = build_deployment(REQUESTS | {"limits": {"cpu": None}})
NULL_IN_LIST = build_deployment(tolerations=[{"operator": "Exists", "unknown": None}])
WITHOUT_NULL_IN_LIST = build_deployment(tolerations=[{"operator": "Exists"}])
# Each case has the documents to apply, and a document with the expected template or None for a rejection.
CASES = {
    "create with a null limit": ([NULL_LIMIT], build_deployment(REQUESTS)),
    "update with a null limit": ([PREVIOUS, NULL_LIMIT], build_deployment(REQUESTS)),
    "create with a null unknown field": ([build_deployment(extraVolumes=None)], build_deployment()),
    "update with a null unknown field": ([PREVIOUS, build_deployment(extraVolumes=None)], build_deployment()),
    "create with a null map value": ([build_deployment(nodeSelector={"disk": None})], build_deployment()),
    "update with a null map value": ([PREVIOUS, build_deployment(nodeSelector={"disk": None})], build_deployment()),
    "create with a null in a list": ([NULL_IN_LIST], WITHOUT_NULL_IN_LIST),
    "update with a null in a new list": ([PREVIOUS, NULL_IN_LIST], WITHOUT_NULL_IN_LIST),
    "update with a null in a replaced list": ([WITHOUT_NULL_IN_LIST, NULL_IN_LIST], None),
    "an unknown field that holds a null": ([build_deployment(unknown={"a": None})], None),
    "a null list item": ([build_deployment(tolerations=[None])], None),
    "generateName": ([build_deployment(metadata={"generateName": "web-"})], None),
    **{
        f"the quantity {text!r}": (
            [build_deployment({"requests": {"memory": text}})],
            build_deployment({"requests": {"memory": "0"}}) if is_zero else None,
        )
        for is_zero, texts in ((True, ["m", "Mi", "Ti", "-", ".", "e3", "e-9"]), (False, ["", "Pi", "Ei", "e-10"]))
        for text in texts
    },
}


@pytest.mark.parametrize(("documents", "expected"), CASES.values(), ids=CASES)
def test_apply_stores_the_expected_template(documents, expected):
    assert apply_documents(documents) == (expected and with_template_defaults(expected["spec"]["template"]))


@pytest.mark.kubernetes
def test_kubectl_apply_stores_the_same_templates(kubernetes_bin, tmp_path):
    with ControlPlane() as control_plane:
        kubectl = [kubernetes_bin / "kubectl", "--kubeconfig", control_plane.kubeconfig, "--cache-dir", tmp_path]
        for name, (documents, _) in CASES.items():
            for document in documents:
                command = [*kubectl, "apply", "-f", "-", "-o", "jsonpath={.spec.template}"]
                result = subprocess.run(
                    command, input=json.dumps(document), text=True, capture_output=True, check=False
                )
            expected = None if result.returncode else with_template_defaults(json.loads(result.stdout))
            assert apply_documents(documents) == expected, name
            control_plane.request("DELETE", "/apis/apps/v1/namespaces/default/deployments")


@pytest.mark.parametrize("annotation", ["helm.sh/hook", "argocd.argoproj.io/hook"])
def test_a_hook_may_have_only_generate_name(annotation):
    hook = build_deployment(metadata={"generateName": "migrate-", "annotations": {annotation: "PreSync"}})
    result = berth.plan([hook, hook], nodes="count=1")
    assert len(result.placements) == 4


def test_an_unschedulable_hook_with_generate_name_is_reported(tmp_path):
    metadata = {"generateName": "migrate-", "annotations": {"helm.sh/hook": "pre-install"}}
    hook = build_deployment(metadata=metadata, nodeSelector={"kubernetes.io/os": "linx"})
    (tmp_path / "hook.json").write_text(json.dumps(hook))
    assert berth.plan(tmp_path / "hook.json", nodes="count=1").pending


@pytest.mark.parametrize(
    ("api_version", "kind"),
    [
        ("argoproj.io/v1alpha1", "Workflow"),
        ("example.com/v1", "Job"),
        ("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration"),
    ],
)
def test_a_skipped_kind_may_have_only_generate_name(api_version, kind):
    skipped = {"apiVersion": api_version, "kind": kind, "metadata": {"generateName": "run-"}}
    assert len(berth.plan([build_deployment(), skipped], nodes="count=1").placements) == 2


@pytest.mark.parametrize("kind", ["Pod", "ConfigMap"])
def test_an_applied_object_requires_a_name(kind):
    metadata = {"generateName": "run-", "annotations": {"helm.sh/hook-weight": "1"}}
    with pytest.raises(berth.InputError, match="cannot use generate name with apply"):
        berth.plan({"apiVersion": "v1", "kind": kind, "metadata": metadata})


def test_the_namespace_option_goes_only_to_objects_without_one():
    files = [build_deployment(), build_deployment(metadata={"name": "web", "namespace": "kube-system"})]
    result = berth.plan(files, namespace="shop", nodes="count=2")
    assert sorted(placement.namespace for placement in result.placements) == ["kube-system"] * 2 + ["shop"] * 2


def test_the_namespace_option_applies_to_the_cluster():
    old, new = (build_deployment({"requests": {"cpu": cpu}}) for cpu in ("1500m", "1600m"))
    new["spec"]["strategy"] = {"type": "Recreate"}
    result = berth.plan(new, cluster=old, namespace="shop", nodes="count=2,cpu=2")
    assert not result.pending
    assert [placement.namespace for placement in result.placements] == ["shop", "shop"]


def test_a_reloaded_cluster_keeps_its_namespaces():
    objects = [build_deployment(), build_deployment(metadata={"name": "web", "namespace": "bank"})]
    inputs = read_inputs(Inputs(cluster=objects, namespace="shop"))
    assert list(inputs.build_cluster().store.get_all(Deployment)) == list(
        inputs.rebuild_cluster().store.get_all(Deployment)
    )
    assert list(inputs.rebuild_cluster().store.get_all(Deployment)) == ["shop/web", "bank/web"]


def test_an_invalid_namespace_is_rejected_for_the_cluster():
    with pytest.raises(berth.InputError, match='namespace "A/b"'):
        berth.plan(cluster=build_deployment(), namespace="A/b")
