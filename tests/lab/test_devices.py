"""Resource claims in the lab, with real kubectl."""

import pytest

from tests.lab.harness import Lab
from tests.paths import ROOT

pytestmark = pytest.mark.kubernetes


def test_kubectl_shows_the_lifecycle_of_claims(kubernetes_bin):
    with Lab("--nodes", "count=1,devices=gpu.example.com:4") as lab:

        def run_kubectl(*arguments):
            return lab.run_command(kubernetes_bin / "kubectl", *arguments)

        def get_rows(resource):
            return [line.split() for line in run_kubectl("get", resource).splitlines()]

        run_kubectl("apply", "-f", ROOT / "examples/devices.yaml")
        run_kubectl("wait", "deployment/trainer", "--for=jsonpath={.status.readyReplicas}=2")
        header, *rows = get_rows("resourceclaims")
        assert header == ["NAME", "STATE", "AGE"]
        assert sorted(row[1] for row in rows) == ["allocated,reserved", "allocated,reserved", "pending"]
        assert [row[1:4] for row in get_rows("resourceslices")] == [
            ["NODE", "DRIVER", "POOL"],
            ["node-1", "gpu.example.com", "node-1"],
        ]
        assert "gpu-3" in run_kubectl("describe", "resourceclaims")
        run_kubectl("delete", "deployment/trainer")
        run_kubectl("delete", "resourceclaims", "--all", "--timeout=60s")  # waits for the finalizers
        assert lab.list_names("/apis/resource.k8s.io/v1/resourceclaims") == []
