import json
import subprocess
from contextlib import closing

import pytest

import berth
from berth.analysis.inputs import Inputs
from berth.api.releases import RELEASES
from berth.lab.persistence.state_file import StateFile
from berth.lab.startup import start_engine
from tests.api.gated_documents import GATED_CASES
from tests.lab.harness import BERTH, PODS, Lab

pytestmark = pytest.mark.usefixtures("no_explicit_version")


def run_berth(lab, *arguments):
    return json.loads(subprocess.run([BERTH, *arguments], env=lab.environment, capture_output=True, check=True).stdout)


@pytest.mark.parametrize(
    ("options", "version", "expected_features"),
    [
        (["--kubernetes-version", "1.34"], "1.34", set()),
        (["--kubernetes-version", "1.35"], "1.35", {"hostnameOverride"}),
        (
            ["--kubernetes-version", "1.36"],
            "1.36",
            {"hostnameOverride", "schedulingGroup", "mutatingadmissionpolicies"},
        ),
        ([], "1.37", {"hostnameOverride", "schedulingGroup", "mutatingadmissionpolicies", "devicetaintrules"}),
    ],
)
def test_the_lab_serves_its_release(options, version, expected_features):
    with Lab("--nodes", "count=1", *options) as lab:
        info, [node] = lab.get_json("/version"), lab.get_json("/api/v1/nodes")["items"]
        assert f"{info['major']}.{info['minor']}" == version
        assert info["gitVersion"] == node["status"]["nodeInfo"]["kubeletVersion"] == RELEASES[version].git_version

        for group, plural in ("admissionregistration", "mutatingadmissionpolicies"), ("resource", "devicetaintrules"):
            root, is_served = f"/apis/{group}.k8s.io/v1", plural in expected_features
            assert (plural in [resource["name"] for resource in lab.get_json(root)["resources"]]) == is_served
            assert lab.request_json("GET", f"{root}/{plural}")[0] == (200 if is_served else 404)

        pod_spec_schema = lab.get_json("/openapi/v3/api/v1")["components"]["schemas"]["io.k8s.api.core.v1.PodSpec"]
        is_known = "schedulingGroup" in expected_features
        assert ("schedulingGroup" in pod_spec_schema["properties"]) == is_known
        dry_run_path = f"{PODS}?dryRun=All&fieldValidation=Strict"
        assert lab.request_json("POST", dry_run_path, GATED_CASES["schedulingGroup"][0])[0] == (
            201 if is_known else 400
        )
        pod = lab.request_ok("POST", dry_run_path, GATED_CASES["hostnameOverride"][0])
        assert ("hostnameOverride" in pod["spec"]) == ("hostnameOverride" in expected_features)


def test_live_and_snapshot_use_the_server_version_before_the_kubelet_version():
    with Lab("--nodes", "count=1", "--kubernetes-version", "1.36") as lab:
        patch = {"status": {"nodeInfo": {"kubeletVersion": "v1.35.1"}}}
        [node_name] = lab.list_names("/api/v1/nodes")
        lab.request_ok("PATCH", f"/api/v1/nodes/{node_name}/status", patch, "application/merge-patch+json")
        assert run_berth(lab, "plan", "--live", "-o", "json")["kubernetes_version"] == "1.36"
        snapshot = run_berth(lab, "snapshot")
        overridden_snapshot = run_berth(lab, "snapshot", "--kubernetes-version", "1.37")
    assert berth.plan(cluster=snapshot).kubernetes_version == "1.36"
    assert berth.plan(cluster=snapshot | {"metadata": {}}).kubernetes_version == "1.35"
    assert berth.plan(cluster=overridden_snapshot).kubernetes_version == "1.37"


def test_a_state_file_keeps_its_version_until_the_option_overrides_it(tmp_path):
    def start_lab(version):
        with closing(StateFile(tmp_path / "lab.db")) as file:
            engine, notes = start_engine(Inputs(kubernetes_version=version), file, lambda _: None)
        return engine.cluster.release.version, [note for note in notes if "Kubernetes" in note]

    assert start_lab("1.35") == ("1.35", [])
    assert start_lab(None) == ("1.35", [])
    assert start_lab("1.36") == ("1.36", ["the cluster runs Kubernetes 1.35; berth models 1.36, as requested"])
    assert start_lab(None) == ("1.36", [])
