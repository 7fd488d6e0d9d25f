"""The kubelet's sysctl allowlist, and what input pods show about it."""

import pytest

from berth.api.well_known import HOSTNAME_LABEL
from tests.simulator.cluster_builders import build_running_status
from tests.simulator.workload_builders import ClusterHarness, build_deployment, build_node, build_pod

UNSAFE_SYSCTL = "net.core.somaxconn"


def build_security_context(*names):
    return {"securityContext": {"sysctls": [{"name": name, "value": "1"} for name in names]}}


def create_pod(harness, *names):
    harness.apply(build_pod("new", nodeSelector={HOSTNAME_LABEL: "n1"}, **build_security_context(*names)))
    return harness.get("Pod", "new").status


@pytest.mark.parametrize("name", ["net.ipv4.tcp_syncookies", "net/ipv4/ip_local_port_range", "kernel.shm_rmid_forced"])
def test_safe_sysctls_are_allowed(name):
    harness = ClusterHarness(build_node("n1"))
    assert (create_pod(harness, name).phase, harness.get_assumptions()) == ("Running", "")


def test_an_unsafe_sysctl_is_rejected_by_default():
    harness = ClusterHarness(build_node("n1")).apply(
        build_deployment(1, **build_security_context("net.ipv4.tcp_syncookies", UNSAFE_SYSCTL))
    )
    assert (
        f'SysctlForbidden: Pod was rejected: forbidden sysctl: "{UNSAFE_SYSCTL}" not allowlisted'
        in harness.get_stuck_reasons()["web"]
    )
    assert "Add it to the kubelet's allowedUnsafeSysctls" in harness.get_assumptions()
    assert f"No listed pod runs with the unsafe sysctl {UNSAFE_SYSCTL}" in harness.get_assumptions()


@pytest.mark.parametrize(("node_name", "is_assumed"), [("n1", False), ("n2", True)])
def test_an_input_running_pod_shows_that_its_sysctl_is_allowed(node_name, is_assumed):
    harness = ClusterHarness(
        build_node("n1"),
        build_node("n2"),
        build_pod("old", nodeName=node_name, status=build_running_status(), **build_security_context(UNSAFE_SYSCTL)),
    )
    assert create_pod(harness.delete("Pod", "old"), UNSAFE_SYSCTL).phase == "Running"
    assert ("other kubelets are assumed to allow it" in harness.get_assumptions()) == is_assumed


def test_evidence_for_one_sysctl_does_not_allow_another():
    harness = ClusterHarness(build_node("n1"), build_pod("old", nodeName="n1", **build_security_context(UNSAFE_SYSCTL)))
    assert '"kernel.msgmax" not allowlisted' in create_pod(harness, UNSAFE_SYSCTL, "kernel.msgmax").message


def test_an_input_rejection_on_the_node_overrides_evidence_from_other_nodes():
    rejected = {"phase": "Failed", "reason": "SysctlForbidden"}
    input_pods = [
        build_pod("rejected", nodeName="n1", status=rejected, **build_security_context(UNSAFE_SYSCTL)),
        build_pod("running", nodeName="n2", status=build_running_status(), **build_security_context(UNSAFE_SYSCTL)),
    ]
    assert (
        create_pod(ClusterHarness(build_node("n1"), build_node("n2"), *input_pods), UNSAFE_SYSCTL).reason
        == "SysctlForbidden"
    )
