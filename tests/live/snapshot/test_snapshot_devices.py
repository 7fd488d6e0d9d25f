"""Snapshots of a cluster that uses dynamic resource allocation."""

import json
import re

import pytest

from berth.api.kinds import find_preferred_kind
from berth.live.snapshot.redactor import Redactor
from tests.live.devices import DRIVER, build_allocated_status, build_claim, build_class, build_device_pod, build_slice
from tests.live.harness import DEVICE_API, build_node, build_object, build_pod, run_berth

SECRET = "hunter2"
CONFIG = {"opaque": {"driver": DRIVER, "parameters": {"password": SECRET}}}
DUMPED_KINDS = "namespaces,nodes,pods,deviceclasses,resourceslices,resourceclaims,resourceclaimtemplates"


def build_private_claim(pod_uid):
    status = build_allocated_status("a") | {"reservedFor": [{"resource": "pods", "name": "running", "uid": pod_uid}]}
    status["allocation"]["devices"]["config"] = [CONFIG | {"source": "FromClaim"}]
    private_fields = {"data": {"token": SECRET}, "networkData": {"interfaceName": SECRET}}
    status["devices"] = [{"driver": DRIVER, "pool": "a", "device": "gpu-0", **private_fields}]
    return build_claim("running", config=[CONFIG]) | {"status": status}


def build_large_gpu_template():
    spec = build_claim("large", config=[CONFIG])["spec"]
    expression = f'device.attributes["{DRIVER}"].model == "large"'
    spec["devices"]["requests"][0]["exactly"]["selectors"] = [{"cel": {"expression": expression}}]
    template = {"metadata": {"annotations": {"note": SECRET}}, "spec": spec}
    return build_object(DEVICE_API, "ResourceClaimTemplate", "large", spec=template)


@pytest.mark.kubernetes
def test_a_snapshot_has_no_driver_data_and_plans_like_the_full_dump(cluster, tmp_path, no_explicit_version):
    [running] = cluster.create_objects(build_device_pod("running", nodeName="a"))
    applied = [build_class(config=[CONFIG]), build_large_gpu_template()]
    cluster.run_kubectl("apply", "-f", "-", documents=applied)
    cluster.create_objects(
        *map(build_node, "abc"),
        *(build_slice(name, 2, attributes={"model": {"string": "large"}}) for name in "ab"),
        build_slice("c", 2, attributes={"model": {"string": "small"}}),
        build_private_claim(running["metadata"]["uid"]),
    )
    kubeconfig = cluster.write_kubeconfig({"token": cluster.plane.token})
    snapshot, dump, manifest = (tmp_path / f"{name}.json" for name in ("snapshot", "dump", "manifest"))
    snapshot.write_text(run_berth(kubeconfig, "snapshot").stdout)
    dump.write_text(cluster.run_kubectl("get", DUMPED_KINDS, "-A", "-o", "json"))
    assert "missing" not in snapshot.read_text().splitlines()[0]  # although 1.34 has no DeviceTaintRule
    assert (SECRET in snapshot.read_text(), SECRET in dump.read_text()) == (False, True)

    spec = {"schedulerName": "default-scheduler"}
    claims = [{"name": "gpu", "resourceClaimTemplateName": "large"}]
    pods = [build_pod(f"p{index}", resourceClaims=claims, **spec) for index in range(4)]
    items = [*applied, build_claim("running", config=[CONFIG]), *pods, build_device_pod("sharer", "running", **spec)]
    manifest.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
    plans, version = [], cluster.plane.request("GET", "/version")["gitVersion"]  # a dump does not record it
    for source in (["-c", dump, "--kubernetes-version", version], ["-c", snapshot], ["--live"]):
        completed = run_berth(kubeconfig, "plan", "-o", "json", "-f", manifest, *source)
        assert completed.stdout, completed.stderr
        plan = json.loads(re.sub(r'-gpu-\w{5}"', '-gpu"', completed.stdout))  # without the claims' random suffixes
        plans.append([plan[key] for key in ("placements", "pending")])
    assert plans[0] == plans[1] == plans[2]
    assert (sorted(placement["node"] for placement in plans[0][0]), len(plans[0][1])) == (["a", "a", "b", "b"], 1)


@pytest.mark.parametrize(
    ("kind", "fields"),
    [
        ("Node", {"status": {"declaredFeatures": ["RestartAllContainersOnContainerExits"]}}),
        ("CSIDriver", {"spec": {"preventPodSchedulingIfMissing": True}}),
        ("Pod", {"spec": {"volumes": [{"name": "model", "image": {"reference": "model:1"}}]}}),
        ("Pod", {"spec": {"containers": [{"restartPolicyRules": [{"action": "RestartAllContainers"}]}]}}),
        ("Pod", {"spec": {"schedulingGroup": {"podGroupName": "gang"}}}),
        ("Pod", {"status": {"resources": {"requests": {"cpu": "1"}}, "allocatedResources": {"cpu": "2"}}}),
        ("Pod", {"status": {"resourceClaimStatuses": [{"name": "gpu", "resourceClaimName": "p-gpu-x7k2p"}]}}),
        ("Pod", {"status": {"extendedResourceClaimStatus": {"resourceClaimName": "p-extended-resources-x7k2p"}}}),
        ("DeviceTaintRule", {"spec": {"deviceSelector": {"pool": "a"}, "taint": {"key": "k", "effect": "NoSchedule"}}}),
    ],
)
def test_a_field_that_placement_reads_is_kept(kind, fields):
    _, text = Redactor().redact_object(find_preferred_kind(kind), json.dumps({"metadata": {"name": "a"}} | fields))
    assert fields.items() <= json.loads(text).items()
