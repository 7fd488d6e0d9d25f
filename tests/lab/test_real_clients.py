"""The lab with kubectl, Helm and the official Python client, and compared with a real API server."""

import json
import random
import re
import shutil
import sys
import time
from email.utils import parsedate_to_datetime
from pathlib import Path

import pytest
lazy from kubernetes import client, config, watch

from berth.lab.resources import protobuf
from reference.control_plane import ControlPlane, ensure_conda_packages
from tests.api.mutations import load_rich_documents
from tests.lab.apiserver import random_patches
from tests.lab.apiserver.random_patches import MEDIA_TYPES, generate_cases
from tests.lab.harness import (
    APPLY_PATCH,
    DEPLOYMENTS,
    PODS,
    Lab,
    build_definition,
    build_deployment,
    build_pod,
    get_collection_path,
)

pytestmark = pytest.mark.kubernetes


@pytest.fixture(scope="module")
def control_plane(kubernetes_bin):
    with ControlPlane() as running_control_plane:
        yield running_control_plane


@pytest.fixture
def kubectl(lab, kubernetes_bin):
    return lambda command, **options: lab.run_command(kubernetes_bin / "kubectl", *command.split(), **options)


def request_control_plane(
    control_plane, method, path, body=None, media_type="application/json", accept="application/json"
):
    connection = control_plane.connect()
    headers = {"Authorization": f"Bearer {control_plane.token}", "Content-Type": media_type, "Accept": accept}
    connection.request(method, path, body and json.dumps(body), headers)
    response = connection.getresponse()
    reply = response.read()
    connection.close()
    return response.status, json.loads(reply) if accept == "application/json" else reply


def get_comparable_fields(code, document):
    """Return the fields to compare. Controller-written fields are excluded, and so is the status code of an error."""
    if code >= 400:
        return "rejected"
    return document["spec"], [document["metadata"].get(key) for key in ("labels", "finalizers")]


def test_the_walkthroughs_pass(kubernetes_bin):
    with Lab("--empty") as lab:
        suite = Path(__file__).with_name("walkthroughs.py")
        command = (sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--noconftest", suite)
        assert "43 passed" in lab.run_command(*command, timeout=900, KUBECTL=str(kubernetes_bin / "kubectl"))


def test_random_patches_give_the_same_object_as_on_a_real_server(control_plane):
    accepted_count = 0
    with Lab("--empty") as lab:
        for document, patches in generate_cases(60):
            assert get_comparable_fields(*lab.request_json("POST", DEPLOYMENTS, document)) == get_comparable_fields(
                *request_control_plane(control_plane, "POST", DEPLOYMENTS, document)
            )
            for patch_type, patch in patches:
                request = ("PATCH", f"{DEPLOYMENTS}/{document['metadata']['name']}", patch, MEDIA_TYPES[patch_type])
                expected = get_comparable_fields(*request_control_plane(control_plane, *request))
                assert get_comparable_fields(*lab.request_json(*request)) == expected, (patch_type, json.dumps(patch))
                accepted_count += expected != "rejected"
    assert accepted_count > 200


def test_server_side_apply_gives_the_same_object_as_on_a_real_server(control_plane):
    rng, outcomes = random.Random(0), set()
    with Lab("--empty") as lab:
        for index in range(150):
            document = random_patches.generate_deployment(rng, name := f"applied-{index // 5}")
            query = f"fieldManager={rng.choice('aab')}&force={rng.choice(['true', 'false'])}"
            request = ("PATCH", f"{DEPLOYMENTS}/{name}?{query}", document, APPLY_PATCH)
            (code, actual), (real_code, expected) = (
                lab.request_json(*request),
                request_control_plane(control_plane, *request),
            )
            assert (code, get_comparable_fields(code, actual)) == (
                real_code,
                get_comparable_fields(real_code, expected),
            ), (index, expected.get("message"))
            outcomes.add(code)
    assert outcomes >= {200, 201, 409}


def test_decoded_protobuf_equals_the_real_servers_json(control_plane):
    for document in [*load_rich_documents(), build_definition()]:
        code, stored = request_control_plane(
            control_plane, "POST", path := f"{get_collection_path(document)}?dryRun=All", document
        )
        assert code == 201, stored
        decoded = protobuf.decode_object(
            request_control_plane(control_plane, "POST", path, document, accept=protobuf.MEDIA_TYPE)[1]
        )
        ignored_fields = dict.fromkeys(("metadata", "status"))
        for claim in stored.get("spec", {}).get("volumeClaimTemplates", ()):
            del claim["apiVersion"], claim["kind"]  # protobuf does not encode nested TypeMeta
        if document["kind"] not in ("Job", "Service"):  # each is given a new uid or port
            assert decoded | ignored_fields == stored | ignored_fields


@pytest.mark.parametrize(
    "generator",
    [
        "deployment a --image=idle --replicas=0 --port=80",
        "cronjob a --image=idle --schedule=@daily -- echo hello",
        "secret generic a --from-literal=key=value",
        "pdb a --selector=app=a --max-unavailable=0",
        "ingress a --rule=a.example/*=web:80,tls",
        "role a --verb=get --resource=pods",
    ],
)
def test_kubectl_create_stores_the_same_object_from_protobuf_and_json(kubectl, generator):
    kind, _, rest = generator.partition(" a ")
    as_json = kubectl(f"create {kind} a --dry-run=client -o json {rest}")
    expected = json.loads(kubectl("create --dry-run=server -o json -f -", stdin=as_json))
    assert json.loads(kubectl(f"create {kind} a -o json {rest}")) | {"metadata": 0} == expected | {"metadata": 0}


def test_a_bundle_applies_and_then_is_unchanged(kubectl):
    widget = {"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "w"}, "spec": {"colour": "red"}}
    kubectl("apply -f -", stdin=json.dumps(build_definition()))
    kubectl("wait --for=condition=Established crd/widgets.example.com")
    bundle = json.dumps({"apiVersion": "v1", "kind": "List", "items": [build_deployment("bundled"), widget]})
    assert kubectl("apply -f -", stdin=bundle).count(" created") == 2
    assert kubectl("apply -f -", stdin=bundle).count(" unchanged") == 2
    assert "colour\t<string> -required-" in kubectl("explain widget.spec")
    assert "worker-1" in kubectl("top nodes")


def test_kubectl_can_move_from_client_side_to_server_side_apply(kubectl):
    kubectl("apply -f -", stdin=json.dumps(build_deployment("moved", 1, nodeSelector={"disk": "ssd"})))
    kubectl("label deployment moved by=hand")
    kubectl("apply --server-side -f -", stdin=json.dumps(build_deployment("moved", 2)))
    after = json.loads(kubectl("get deployment moved -o json"))
    assert (after["spec"]["replicas"], after["metadata"]["labels"]) == (2, {"by": "hand"})
    assert "nodeSelector" not in after["spec"]["template"]["spec"]


def test_the_official_python_client_lists_and_watches(lab):
    with config.new_client_from_config(str(lab.kubeconfig)) as connection:
        core, apps = client.CoreV1Api(connection), client.AppsV1Api(connection)
        pods = core.list_pod_for_all_namespaces()
        assert len(core.list_node().items) == 7
        apps.create_namespaced_deployment("default", build_deployment("watched"))
        watch_options = {"resource_version": pods.metadata.resource_version, "timeout_seconds": 30}
        events = watch.Watch().stream(
            core.list_namespaced_pod, "default", label_selector="app=watched", **watch_options
        )
        assert next(event["type"] for event in events if event["object"].status.phase == "Running") == "MODIFIED"
        for api in (core, apps, client.DiscoveryV1Api(connection)):
            for name in dir(api):
                if name.startswith("list_") and name.endswith("_for_all_namespaces"):
                    assert getattr(api, name)().metadata.resource_version


def test_helm_installs_upgrades_rolls_back_and_uninstalls(lab, tmp_path):
    program = shutil.which("helm") or ensure_conda_packages("helm", "helm", ["kubernetes-helm=4.2"]) / "helm"
    helm_environment = {f"HELM_{purpose}_HOME": str(tmp_path) for purpose in ("CACHE", "CONFIG", "DATA")}
    chart = tmp_path / "shop"
    lab.run_command(program, "create", chart, **helm_environment)
    for command, ready_count in [
        (("install", "shop", chart), 1),
        (("upgrade", "shop", chart, "--set=replicaCount=3"), 3),
        (("rollback", "shop", 1), 1),
    ]:
        lab.run_command(program, *command, "--wait", "--timeout=60s", **helm_environment)
        assert lab.get_json(f"{DEPLOYMENTS}/shop")["status"]["readyReplicas"] == ready_count
    lab.run_command(program, "uninstall", "shop", **helm_environment)
    assert "shop" not in lab.list_names(DEPLOYMENTS)


def test_kubectl_shows_events_in_order_and_with_their_ages_after_a_skip(lab, kubectl):
    lab.request_ok("POST", "/berth/skip", {"duration": "1h"})
    kubectl("create deployment aged --image=idle")
    for replicas in (2, 3, 4, 5):
        kubectl(f"scale deployment aged --replicas={replicas}")
    kubectl("rollout status deployment aged")
    lab.request_ok("POST", "/berth/skip", {"duration": "1210s"})
    for command in ("describe deployment aged", "events --for=deployment/aged", "get events"):
        lines = [line.split() for line in kubectl(command).splitlines() if "replica set aged" in line]
        assert [(words[-1], "20m" in words) for words in lines] == [(size, True) for size in "12345"], command


def test_describe_shows_true_ages_after_a_skip(kubernetes_bin):
    with Lab("--nodes", "count=1") as lab:
        lab.request_ok("POST", "/berth/skip", {"duration": "1d"})
        lab.request_ok("POST", PODS, build_pod("young"))
        lab.request_ok("POST", "/berth/skip", {"duration": "1210s"})
        node_description = lab.run_command(kubernetes_bin / "kubectl", "describe", "node", "node-1")
        assert re.search(r"young .* (\S+)\n", node_description)[1] == "20m"
        lab.request_ok("POST", "/berth/fail", {"target": "node-1"})
        lab.request_ok("DELETE", f"{PODS}/young?gracePeriodSeconds=1")
        lab.request_ok("POST", "/berth/skip", {"duration": "1830s"})
        pod_description = lab.run_command(kubernetes_bin / "kubectl", "describe", "pod", "young", TZ="UTC")
        assert "Terminating (lasts 30m)" in pod_description
        started = parsedate_to_datetime(re.search(r"Started: +(.*)", pod_description)[1])
        assert (time.time() - started.timestamp()) // 60 == 50
