"""Each fix for a pod with resource claims is offered, and its command or patch makes the pod schedulable."""

import subprocess

import pytest
import yaml

import berth
from berth.analysis.inputs import Inputs
from berth.analysis.plan.simulation import run_plan as run_plan_in_context
from berth.manifests.node_spec import VIRTUAL_OS_IMAGE
from tests.analysis.builders import (
    build_anti_affinity,
    build_claim_volume,
    build_job,
    build_node,
    build_object,
    build_quota,
    build_stateful_set,
)
from tests.analysis.device_clusters import (
    DEVICE_CLASS,
    DEVICE_TAINTS,
    NUMA_CONSTRAINT,
    build_device_node,
    build_selectors,
    with_device_fields,
)
from tests.analysis.manifests import build_deployment, build_pod
from tests.analysis.shell import apply_shell_command
from tests.simulator.device_builders import (
    DRIVER,
    FROM_CLAIM,
    FROM_TEMPLATE,
    build_claim_template,
    build_resource_claim,
)

CLUSTER = [DEVICE_CLASS, build_node("cpu-only"), *build_device_node("n1")]
TAINTED_CLUSTER = [DEVICE_CLASS, *build_device_node("n1", taints=DEVICE_TAINTS)]
POD, DEPLOYMENT = build_pod("p", **FROM_TEMPLATE), build_deployment("web", **FROM_TEMPLATE)
ALTERNATIVES = [{"name": "gpu", "firstAvailable": [{"name": "large", "deviceClassName": DRIVER, "count": 4}]}]
POD_WITH_REFERENCE = build_pod("p", **FROM_CLAIM)
POD_WITH_REFERENCE["spec"]["containers"][0]["resources"]["claims"] = [{"name": "gpu"}]

CLAIM_EDIT_CASES = {
    "pod": ([build_claim_template(count=5), POD], CLUSTER, "Lower the device count of the request gpu from 5 to 2"),
    "Job": ([build_claim_template(count=3), build_job("j", **FROM_TEMPLATE)], CLUSTER, "from 3 to 2"),
    "StatefulSet": ([build_claim_template(count=3), build_stateful_set("s", **FROM_TEMPLATE)], CLUSTER, "from 3 to 2"),
    "named claim": ([build_resource_claim(count=3), POD_WITH_REFERENCE], CLUSTER, "to 2 (ResourceClaim shared)"),
    "alternative": (
        [with_device_fields(build_claim_template(), requests=ALTERNATIVES), DEPLOYMENT],
        CLUSTER,
        "the request gpu/large from 4 to 2",
    ),
    "all devices": (
        [build_claim_template(allocationMode="All"), build_deployment("web", 2, **FROM_TEMPLATE)],
        CLUSTER,
        "from all to 1",
    ),
    "two of three selectors": (
        [build_claim_template(selectors=build_selectors("model == 'h100'", "numa == 0", "numa > 5")), DEPLOYMENT],
        CLUSTER,
        f"(ResourceClaimTemplate gpu), and drop the selector (device.attributes['{DRIVER}'].numa > 5)",
    ),
    "selector error": (
        [build_claim_template(selectors=build_selectors("size == 1")), POD],
        CLUSTER,
        "Drop the selector",
    ),
    "capacity": (
        [build_claim_template(capacity={"requests": {"memory": "80Gi"}}), DEPLOYMENT],
        CLUSTER,
        "Lower the memory capacity from 80Gi to 40Gi",
    ),
    "taint": ([build_claim_template(), DEPLOYMENT], TAINTED_CLUSTER, "Tolerate the device taint example.com/unhealthy"),
    "constraint": (
        [with_device_fields(build_claim_template(count=2), constraints=[NUMA_CONSTRAINT]), DEPLOYMENT],
        CLUSTER,
        f"Drop the constraint matchAttribute: {DRIVER}/numa",
    ),
    "class typo": ([build_claim_template(deviceClassName="gpu.exmple.com"), POD], CLUSTER, f"class {DRIVER} instead"),
    "template typo": (
        [build_claim_template("gpus"), POD],
        CLUSTER,
        "Use the ResourceClaimTemplate gpus instead of gpu",
    ),
    "claim typo": ([build_resource_claim("shard"), POD_WITH_REFERENCE], CLUSTER, "Use the ResourceClaim shard"),
    "wrong field": ([build_claim_template("shared"), POD_WITH_REFERENCE], CLUSTER, "to resourceClaimTemplateName"),
    "no claim": ([POD_WITH_REFERENCE], CLUSTER, "Drop gpu from resourceClaims"),
    "incomplete pool": (
        [build_claim_template(), POD],
        [DEVICE_CLASS, *build_device_node("n1", slice_count=2)],
        "Drop gpu from resourceClaims",
    ),
}


def run_plan(files, cluster):
    return berth.plan(files, cluster=cluster, runs=0, kubernetes_version="1.37")


def find_fix(files, cluster, summary_part):
    fixes = run_plan(files, cluster).waiting[0].fixes
    matches = [fix for fix in fixes if summary_part in fix.summary]
    assert matches, [fix.summary for fix in fixes]
    return matches[0]


def apply_command(command, documents):
    """Return `documents` after `command`, with the fields that the API server adds and that commands rely on."""
    stored = []
    for document in documents:
        if document["kind"] == "Deployment":
            strategy = {"rollingUpdate": {"maxUnavailable": "25%"}}
            document = document | {"spec": document["spec"] | {"strategy": strategy}}
        stored.append(document | {"status": {}} if document["kind"] == "ResourceClaim" else document)
    return apply_shell_command(command, stored)


@pytest.mark.parametrize("name", [name for name in CLAIM_EDIT_CASES if name != "Job"])
def test_the_command_fixes_the_plan(name):
    files, cluster, summary_part = CLAIM_EDIT_CASES[name]
    assert run_plan(apply_command(find_fix(files, cluster, summary_part).command, files), cluster).ok


@pytest.mark.parametrize("name", CLAIM_EDIT_CASES)
def test_the_patch_fixes_the_plan(tmp_path, monkeypatch, name):
    files, cluster, summary_part = CLAIM_EDIT_CASES[name]
    monkeypatch.chdir(tmp_path)
    (tmp_path / "app.yaml").write_text(yaml.safe_dump_all(files))
    patch = find_fix("app.yaml", cluster, summary_part).patch
    subprocess.run(["git", "apply", "-p0", "--unidiff-zero"], input=patch, text=True, check=True)
    assert run_plan("app.yaml", cluster).ok


def test_a_template_is_copied_under_an_unused_name_and_never_changed():
    templates = [build_claim_template(count=3), build_claim_template("gpu-v2", count=4)]
    fix = find_fix([*templates, POD], CLUSTER, "from 3 to 2")
    *unchanged_templates, pod, copy = apply_command(fix.command, [*templates, POD])
    assert unchanged_templates == templates
    assert pod["spec"]["resourceClaims"][0]["resourceClaimTemplateName"] == copy["metadata"]["name"] == "gpu-v3"


def test_a_template_that_is_already_in_the_cluster_gets_no_patch(tmp_path):
    template = build_claim_template(count=3)
    (path := tmp_path / "app.yaml").write_text(yaml.safe_dump_all([template, DEPLOYMENT]))
    assert find_fix(path, [*CLUSTER, template], "from 3 to 2").patch == ""


def test_a_shared_claim_on_another_node_is_replaced_with_a_template():
    files = [build_resource_claim(), build_deployment("web", 2, **FROM_CLAIM, **build_anti_affinity("web"))]
    cluster = CLUSTER + build_device_node("n2")
    fix = find_fix(files, cluster, "Use a ResourceClaimTemplate instead of the shared claim shared")
    assert run_plan(apply_command(fix.command, files), cluster).ok


def test_added_nodes_get_the_devices_of_their_model():
    node, resource_slice = build_device_node("n1")
    node["metadata"]["resourceVersion"] = "1"
    node["status"]["nodeInfo"] = {"osImage": VIRTUAL_OS_IMAGE}
    cluster = [DEVICE_CLASS, build_node("cpu-only"), node, resource_slice]
    files = [
        build_claim_template(selectors=build_selectors("model == 'a100'")),
        build_deployment("web", 5, **FROM_TEMPLATE),
    ]
    plan = run_plan_in_context(Inputs(files=files, cluster=cluster, context="lab"))
    fix = plan.waiting[0].fixes[0]
    assert fix.summary == f"Add 2 nodes like n1 (cpu 4, memory 16Gi, devices {DRIVER}:2)"
    assert run_plan(files, apply_shell_command(fix.command, cluster)).ok


def test_a_bare_pod_that_holds_a_shared_device_is_deleted():
    node, resource_slice = build_device_node("n1", 1)
    del resource_slice["spec"]["nodeName"]
    resource_slice["spec"]["allNodes"] = True
    files = [build_claim_template(), build_pod("holder", **FROM_TEMPLATE), POD]
    fixes = run_plan(files, [DEVICE_CLASS, node, resource_slice]).waiting[0].fixes
    assert [fix.summary for fix in fixes] == ["Delete the pod default/holder"]


def test_an_unrelated_incomplete_pool_does_not_hide_a_fix():
    _, other_slice = build_device_node("other", slice_count=2)
    other_slice["spec"] |= {"nodeName": "n1", "driver": "nic.example.com"}
    fixes = run_plan([build_claim_template(count=3), POD], [*CLUSTER, other_slice]).waiting[0].fixes
    assert [fix.summary[:22] for fix in fixes] == ["Lower the device count"]


def test_a_pod_with_claims_targets_the_tainted_node_that_has_devices():
    node, resource_slice = build_device_node("n1")
    node["spec"]["taints"] = [{"key": "accelerator", "effect": "NoSchedule"}]
    files = [build_claim_template(), build_deployment("web", 2, **FROM_TEMPLATE)]
    fixes = run_plan(files, [DEVICE_CLASS, build_node("cpu-only"), node, resource_slice]).waiting[0].fixes
    assert fixes[0].summary == "Tolerate the taint accelerator:NoSchedule"


def test_a_missing_kubelet_feature_has_a_fix_without_a_command():
    pod = build_pod("p", restartPolicy="Never")
    rule = {"action": "RestartAllContainers", "exitCodes": {"operator": "In", "values": [1]}}
    pod["spec"]["containers"][0] |= {"restartPolicy": "Never", "restartPolicyRules": [rule]}
    (fix,) = berth.why(cluster=[build_node("n1"), pod], kubernetes_version="1.37").pods[0].fixes
    assert fix.summary == "Run a kubelet with the feature RestartAllContainersOnContainerExits on n1"
    assert (fix.command, fix.effects) == ("", ["The pod then goes to n1."])


def test_a_missing_csi_driver_has_a_fix_without_a_command():
    storage_api, resources = "storage.k8s.io/v1", {"requests": {"storage": "1Gi"}}
    claim_spec = {"storageClassName": "fast", "accessModes": ["ReadWriteOnce"], "resources": resources}
    cluster = [
        build_node("n1"),
        build_object(storage_api, "CSINode", "n1", spec={"drivers": []}),
        build_object(storage_api, "CSIDriver", "x.io", spec={"preventPodSchedulingIfMissing": True}),
        build_object(storage_api, "StorageClass", "fast", provisioner="x.io", volumeBindingMode="WaitForFirstConsumer"),
    ]
    files = [
        build_object("v1", "PersistentVolumeClaim", "data", spec=claim_spec),
        build_pod("p", **build_claim_volume("data")),
    ]
    fix = find_fix(files, cluster, "Install the CSI driver x.io on n1")
    assert (fix.command, fix.effects) == ("", ["The pod then goes to n1."])


@pytest.mark.parametrize(
    "workloads", [[build_deployment("web", 2, **FROM_TEMPLATE)], [build_pod("first", **FROM_TEMPLATE), POD]]
)
def test_a_quota_that_denies_a_claim_is_raised(workloads):
    resource = f"{DRIVER}.deviceclass.resource.k8s.io/devices"
    files = [build_quota(**{resource: "1"}), build_claim_template(), *workloads]
    fix = find_fix(files, CLUSTER, f"Raise the quota team to {resource}=2")
    assert run_plan(apply_command(fix.command, files), CLUSTER).ok


def test_an_extended_resource_that_a_class_serves_is_lowered():
    resource, pod = f"deviceclass.resource.kubernetes.io/{DRIVER}", build_pod("p")
    pod["spec"]["containers"][0]["resources"] = {"requests": {resource: "5"}, "limits": {resource: "5"}}
    fix = find_fix([pod], CLUSTER, f"Lower the {resource} request from 5 to 2")
    assert run_plan(apply_command(fix.command, [pod]), CLUSTER).ok
