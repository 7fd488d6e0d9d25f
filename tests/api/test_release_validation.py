"""The differences between releases in the validation of addresses, names and updates."""

import pytest

import berth
from berth.api.releases import RELEASES
from berth.api.validation import validate_document, validate_update
from tests.simulator.cluster_builders import build_endpoints, build_service
from tests.simulator.releases.release_builders import parametrize_gate
from tests.simulator.workload_builders import (
    build_deployment,
    build_document,
    build_host_anti_affinity,
    build_job,
    build_node,
    build_pod,
    build_stateful_set,
    wrap_in_list,
)

SUSPENDED = {"startTime": "2026-01-01T00:00:00Z", "conditions": [{"type": "Suspended", "status": "True"}]}


def list_details(document, release):
    return [error.message.rpartition('": ')[2] for error in validate_document(document, release)]


def build_network_policy(cidr):
    spec = {"podSelector": {}, "egress": [{"to": [{"ipBlock": {"cidr": cidr}}]}]}
    return build_document("NetworkPolicy", "policy", spec=spec) | {"apiVersion": "networking.k8s.io/v1"}


@parametrize_gate("1.36")
@pytest.mark.parametrize(
    ("document", "expected"),
    [
        (build_service(clusterIP="10.96.0.010"), "must not have leading 0s"),
        (build_service(externalIPs=["::ffff:1.2.3.4"]), "must not be an IPv4-mapped IPv6 address"),
        (build_pod("p", dnsConfig={"nameservers": ["010.0.0.1"]}), "must not have leading 0s"),
        (build_deployment(hostAliases=[{"ip": "1.02.3.4"}]), "must not have leading 0s"),
        (build_endpoints("db", "10.0.00.1"), "must not have leading 0s"),
        (
            build_service(type="LoadBalancer", loadBalancerSourceRanges=[" 1.2.3.4/8"]),
            "must not have bits set beyond the prefix length",
        ),
        (build_network_policy("10.0.0.0/08"), "must not have leading 0s in IP or prefix length"),
        (build_network_policy("::ffff:10.0.0.0/104"), "must not have an IPv4-mapped IPv6 address"),
    ],
)
def test_ambiguous_addresses(release, is_enabled, document, expected):
    assert list_details(document, release) == [expected] * is_enabled


@pytest.mark.parametrize("release", RELEASES.values(), ids=RELEASES)
def test_valid_and_malformed_addresses(release):
    for cidr in ("0.0.0.0/0", "10.100.0.0/16", "2001:0db8::/32", "::/0"):
        assert list_details(build_network_policy(cidr), release) == []
    for cidr in ("10.0.0.0", "10.0.0.0/33", "10.0.0.0/255.0.0.0", "x/8"):
        [detail] = list_details(build_network_policy(cidr), release)
        assert detail.startswith("must be a valid CIDR value")
    assert list_details(build_service(externalIPs=["100.0.10.1", "2001:0db8::0001"]), release) == []
    for address in ("1.2.3", "1.2.3.4/32", "fe80::1%eth0", ""):
        [detail] = list_details(build_service(externalIPs=[address]), release)
        assert detail.startswith("must be a valid IP address")


@parametrize_gate("1.36")
def test_a_service_name_that_starts_with_a_digit(release, is_enabled):
    assert (validate_document(build_service("1web"), release) == []) == is_enabled


@parametrize_gate("1.37")
@pytest.mark.parametrize("max_unavailable", [0, "0%", "101%", -1])
def test_an_invalid_max_unavailable_of_a_stateful_set(release, is_enabled, max_unavailable):
    manifest = build_stateful_set(1, {"updateStrategy": {"rollingUpdate": {"maxUnavailable": max_unavailable}}})
    fields = [error.field for error in validate_document(manifest, release)]
    assert fields == ["spec.updateStrategy.rollingUpdate.maxUnavailable"] * is_enabled


@parametrize_gate("1.36")
@pytest.mark.parametrize(
    ("status", "change", "expected"),  # `expected` is whether it is allowed without and with the feature
    [
        ({}, {"nodeSelector": {"disk": "ssd"}}, (True, True)),
        ({}, {"cpu": "1"}, (False, True)),
        (SUSPENDED, {"nodeSelector": {"disk": "ssd"}, "cpu": "1"}, (False, True)),
        (SUSPENDED | {"active": 1}, {"cpu": "1"}, (False, False)),
        ({}, {"image": "app:2"}, (False, False)),
        ({}, build_host_anti_affinity("web"), (False, False)),
    ],
)
def test_updates_of_a_suspended_job(release, is_enabled, status, change, expected):
    old, new = build_job({"suspend": True}) | {"status": status}, build_job({"suspend": True}, **change)
    assert (validate_update(old, new, release) == []) == expected[is_enabled]
    assert validate_update(build_job(), build_job(**change), release)


@pytest.mark.parametrize("kind", ["MutatingAdmissionPolicy", "MutatingAdmissionPolicyBinding"])
def test_a_plan_skips_mutating_admission_policies(kind):
    manifest = build_document(kind, "policy") | {"apiVersion": "admissionregistration.k8s.io/v1"}
    [skipped] = berth.plan(manifest, nodes="count=1", kubernetes_version="1.36").skipped
    assert skipped.reason == "berth does not evaluate admission policies"


def test_a_listed_pod_with_a_scheduling_group_is_not_evaluated():
    pod = build_pod("p", schedulingGroup={"podGroupName": "gang"})
    result = berth.plan(cluster=wrap_in_list([build_node("n1"), pod]))
    assert not result.placements
    assert "berth does not model gang scheduling" in str(result)
