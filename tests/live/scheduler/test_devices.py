"""`berth run` allocates resource claims on a real API server, under the RBAC rules of deploy/."""

import json
import signal

import pytest

from reference.control_plane import ControlPlane
from tests.live.devices import (
    DRIVER,
    build_allocated_status,
    build_claim,
    build_class,
    build_device_pod,
    build_slice,
    list_devices,
)
from tests.live.harness import CLAIMS, PODS, LiveCluster, build_node, build_pod, wait_until
from tests.live.proxy import DROP_RESPONSE

pytestmark = [pytest.mark.kubernetes, pytest.mark.usefixtures("no_explicit_version")]

FINALIZER = "resource.kubernetes.io/delete-protection"
EXTENDED_RESOURCE = "example.com/gpu"
# These are on by default from Kubernetes 1.36.
FEATURE_GATES = "--feature-gates=DRAExtendedResource=true,DRADeviceBindingConditions=true"


@pytest.fixture(scope="module")
def shared_cluster(kubernetes_bin, tmp_path_factory):
    class GatedControlPlane(ControlPlane):
        def start(self, name, command):
            super().start(name, [*command, FEATURE_GATES] if name == "apiserver" else command)

    with GatedControlPlane() as plane:
        yield LiveCluster(plane, tmp_path_factory)


def is_allocation(request):
    return "/resourceclaims/" in request.path and request.path.endswith("/status")


def list_allocated_claims(cluster):
    return [claim for claim in cluster.list_objects(CLAIMS) if list_devices(claim.get("status", {}))]


def assert_valid_allocations(cluster, expected_device_count):
    """No device is allocated twice, and each allocated claim is protected and reserved for pods on its node."""
    claims, pods = list_allocated_claims(cluster), {pod["metadata"]["uid"]: pod for pod in cluster.list_objects(PODS)}
    devices = [device for claim in claims for device in list_devices(claim["status"])]
    assert len(set(devices)) == len(devices) == expected_device_count
    for claim in claims:
        node_names = {pods[consumer["uid"]]["spec"].get("nodeName") for consumer in claim["status"]["reservedFor"]}
        assert node_names == {pool for pool, _ in list_devices(claim["status"])}
        assert claim["metadata"]["finalizers"] == [FINALIZER]


def build_extended_pod(name, count):
    pod = build_pod(name)
    pod["spec"]["containers"][0]["resources"]["limits"] = {EXTENDED_RESOURCE: count}
    return pod


def test_no_device_is_allocated_twice_across_a_crash(cluster, proxy):
    node_names, pod_names = [f"n{index}" for index in range(25)], [f"p{index}" for index in range(210)]
    cluster.create_objects(
        build_class(),
        *map(build_node, node_names),
        *(build_slice(name, 8) for name in node_names),
        *map(build_claim, pod_names),
        *map(build_device_pod, pod_names),
    )

    def kill_during_allocation(request):
        if is_allocation(request) and sum(map(is_allocation, proxy.requests)) == 100:
            process.popen.send_signal(signal.SIGKILL)

    proxy.select_fault = kill_during_allocation
    process = cluster.start_berth("--lease-seconds=5", proxy=proxy)
    wait_until(process.popen.poll, -signal.SIGKILL)
    assert 0 < len(list_allocated_claims(cluster)) < 200
    cluster.start_berth()
    wait_until(lambda: len(cluster.get_bindings()), 200)
    assert_valid_allocations(cluster, 200)
    assert {claim["metadata"]["name"] for claim in list_allocated_claims(cluster)} == set(cluster.get_bindings())


def test_a_device_stays_taken_between_the_finalizer_and_the_allocation(cluster, proxy):
    cluster.create_objects(build_node("a"), build_class(), build_slice("a"), *map(build_claim, ["first", "second"]))
    proxy.select_fault = lambda request: 429 if request.path.endswith("resourceclaims/first/status") else None
    cluster.start_berth(proxy=proxy)
    cluster.create_objects(build_device_pod("first"))
    wait_until(lambda: sum(map(is_allocation, proxy.requests)) > 1)
    cluster.create_objects(build_device_pod("second"))
    wait_until(lambda: "cannot allocate all claims" in cluster.get_pod_condition("second").get("message", ""))
    cluster.plane.request("PATCH", f"{CLAIMS}/first", {"metadata": {"labels": {"causes": "conflict"}}})
    proxy.select_fault = lambda request: None
    wait_until(cluster.get_bindings, {"first": "a"})
    assert_valid_allocations(cluster, 1)


def test_pods_share_a_claim_without_errors_although_responses_are_lost(cluster, proxy):
    pods = [build_device_pod(f"p{index}", "shared") for index in range(20)]
    cluster.create_objects(*map(build_node, "ab"), build_class(), *map(build_slice, "ab"), build_claim("shared"), *pods)
    proxy.select_fault = lambda request: (
        DROP_RESPONSE if is_allocation(request) and sum(map(is_allocation, proxy.requests)) % 8 == 1 else None
    )
    process = cluster.start_berth(proxy=proxy)
    wait_until(lambda: len(cluster.get_bindings()), 20)
    assert_valid_allocations(cluster, 1)
    assert len(cluster.get_claim_status("shared")["reservedFor"]) == 20
    assert process.get_metric('schedule_attempts_total{result="error"}') == 0


def test_a_rejected_binding_releases_its_devices(cluster, proxy):
    cluster.create_objects(build_node("a"), build_class(), build_slice("a"), *map(build_claim, ["first", "second"]))
    cluster.create_objects(build_device_pod("first"), build_device_pod("second"))
    proxy.select_fault = lambda request: 403 if request.path.endswith("first/binding") else None
    cluster.start_berth(proxy=proxy)
    wait_until(cluster.get_bindings, {"second": "a"})
    assert cluster.get_claim_status("first") == {}
    assert_valid_allocations(cluster, 1)


def test_a_pod_is_requeued_by_its_claim_class_and_slice_and_by_a_deallocation(cluster):
    def wait_for_message(name, text):
        wait_until(lambda: text in cluster.get_pod_condition(name).get("message", ""))

    cluster.create_objects(build_node("a"), build_device_pod("first"))
    cluster.start_berth().wait_until_ready()
    cluster.create_objects(build_claim("first"))
    wait_for_message("first", "device class gpu does not exist")
    cluster.create_objects(build_class())
    wait_for_message("first", "cannot allocate all claims")
    cluster.create_objects(build_slice("a"))
    wait_until(cluster.get_bindings, {"first": "a"})
    cluster.create_objects(build_claim("second"), build_device_pod("second"))
    wait_for_message("second", "cannot allocate all claims")
    cluster.plane.request("PATCH", f"{CLAIMS}/first/status", {"status": {"allocation": None, "reservedFor": None}})
    wait_until(cluster.get_bindings, {"first": "a", "second": "a"})


def test_a_failed_deallocation_is_reported_and_retried(cluster, proxy):
    cluster.create_objects(
        build_node("a"),
        build_class(),
        build_slice("a"),
        build_claim("p") | {"status": build_allocated_status("deleted-node")},
        build_device_pod("p"),
    )
    proxy.select_fault = lambda request: 403 if is_allocation(request) else None
    cluster.start_berth(proxy=proxy).wait_for_log("running PostFilter plugins: injected fault")
    proxy.select_fault = lambda request: None
    wait_until(cluster.get_bindings, {"p": "a"})
    assert_valid_allocations(cluster, 1)


def test_without_permission_only_the_pods_with_claims_are_declined(cluster):
    role_path = "/apis/rbac.authorization.k8s.io/v1/clusterroles/berth-read"
    rules = cluster.plane.request("GET", role_path)["rules"]
    other_rules = [rule for rule in rules if rule["apiGroups"] != ["resource.k8s.io"]]
    cluster.plane.request("PATCH", role_path, {"rules": other_rules})
    try:
        cluster.create_objects(
            build_node("a"),
            build_class(),
            build_slice("a"),
            build_claim("p"),
            build_device_pod("p"),
            build_pod("plain"),
        )
        cluster.start_berth().wait_until_ready()
        wait_until(cluster.get_bindings, {"plain": "a"})
        wait_until(lambda: cluster.get_pod_condition("p").get("reason"), "SchedulerError")
        assert "deviceclasses.resource.k8s.io; deploy/rbac.yaml" in cluster.get_pod_condition("p")["message"]
    finally:
        cluster.plane.request("PATCH", role_path, {"rules": rules})
    wait_until(cluster.get_bindings, {"plain": "a", "p": "a"})


def test_without_the_api_group_only_the_pods_with_claims_are_declined(cluster, proxy):
    cluster.create_objects(build_node("a"), build_device_pod("p"), build_pod("plain"))
    proxy.select_fault = lambda request: 404 if "resource.k8s.io" in request.path else None
    cluster.start_berth(proxy=proxy)
    wait_until(cluster.get_bindings, {"plain": "a"})
    wait_until(lambda: "does not serve deviceclasses" in cluster.get_pod_condition("p").get("message", ""))


def test_a_nominated_pod_waits_for_binding_conditions_and_moves_after_a_failure(cluster):
    def set_condition(node_name, condition_type):
        wait_until(lambda: list_devices(cluster.get_claim_status("p")), [(node_name, "gpu-0")])
        wait_until(lambda: cluster.get_pod("p")["status"].get("nominatedNodeName"), node_name)
        assert cluster.get_bindings() == {}
        cluster.delete_path("/apis/resource.k8s.io/v1/resourceslices/a")
        condition = {"type": condition_type, "status": "True", "reason": "Test", "message": ""}
        condition["lastTransitionTime"] = "2026-01-01T00:00:00Z"
        devices = [{"driver": DRIVER, "pool": node_name, "device": "gpu-0", "conditions": [condition]}]
        cluster.plane.request("PATCH", f"{CLAIMS}/p/status", {"status": {"devices": devices}})

    conditions = {"bindingConditions": ["Attached"], "bindingFailureConditions": ["Failed"]}
    cluster.create_objects(build_node("a", cpu=64), build_node("b", cpu=1), build_class(), build_claim("p"))
    cluster.create_objects(*(build_slice(name, **conditions) for name in "ab"), build_device_pod("p", cpu_millis=900))
    cluster.start_berth("--kubernetes-version=1.36")
    set_condition("a", "Failed")
    set_condition("b", "Attached")
    wait_until(cluster.get_bindings, {"p": "b"})
    assert "allocationTimestamp" in cluster.get_claim_status("p")["allocation"]


def test_an_extended_resource_gets_one_claim_and_its_status_across_a_crash(cluster, proxy):
    def is_claim_status_write(request):
        return b"extendedResourceClaimStatus" in request.body

    cluster.create_objects(build_node("a"), build_class(extendedResourceName=EXTENDED_RESOURCE), build_slice("a", 3))
    cluster.create_objects(build_extended_pod("first", 2))
    proxy.select_fault = lambda request: 429 if is_claim_status_write(request) else None
    arguments = "--kubernetes-version=1.36", "--no-leader-elect"
    process = cluster.start_berth(*arguments, proxy=proxy)
    wait_until(lambda: any(map(is_claim_status_write, proxy.requests)))
    process.stop(signal.SIGKILL)
    cluster.create_objects(build_extended_pod("second", 1), build_extended_pod("third", 2))
    cluster.start_berth(*arguments)
    wait_until(cluster.get_bindings, {"first": "a", "second": "a"})
    assert_valid_allocations(cluster, 3)
    mapping = {"containerName": "main", "resourceName": EXTENDED_RESOURCE, "requestName": "container-0-request-1"}
    for claim in cluster.list_objects(CLAIMS):
        pod = cluster.get_pod(claim["metadata"]["ownerReferences"][0]["name"])
        expected = {"resourceClaimName": claim["metadata"]["name"], "requestMappings": [mapping]}
        assert pod["status"]["extendedResourceClaimStatus"] == expected


def test_after_a_failed_binding_the_claim_of_an_extended_resource_is_reused(cluster, proxy):
    cluster.create_objects(build_node("a"), build_class(extendedResourceName=EXTENDED_RESOURCE), build_slice("a"))
    cluster.create_objects(build_extended_pod("p", 1))
    proxy.select_fault = lambda request: 403 if request.is_binding and b'"a"' in request.body else None
    process = cluster.start_berth("--kubernetes-version=1.36", proxy=proxy).wait_for_log("injected fault")
    cluster.delete_path("/api/v1/nodes/a")
    cluster.create_objects(build_node("b"), build_slice("b"))
    wait_until(cluster.get_bindings, {"p": "b"})
    assert_valid_allocations(cluster, 1)
    [claim] = cluster.list_objects(CLAIMS)
    assert (
        cluster.get_pod("p")["status"]["extendedResourceClaimStatus"]["resourceClaimName"] == claim["metadata"]["name"]
    )
    assert "cannot release" not in process.log


def test_the_allocation_has_the_configuration_and_preconditions(cluster, proxy):
    config = {"opaque": {"driver": DRIVER, "parameters": {"mode": "shared"}}}
    *_, claim = cluster.create_objects(
        build_node("a"), build_class(config=[config]), build_slice("a"), build_device_pod("p"), build_claim("p")
    )
    cluster.start_berth(proxy=proxy)
    wait_until(cluster.get_bindings, {"p": "a"})
    [actual] = cluster.get_claim_status("p")["allocation"]["devices"]["config"]
    assert (actual["source"], actual["opaque"]) == ("FromClass", config["opaque"])
    finalizer, allocation = (json.loads(write.body)["metadata"] for write in proxy.writes if CLAIMS in write.path)
    assert finalizer["uid"] == allocation["uid"] == claim["metadata"]["uid"]
    assert claim["metadata"]["resourceVersion"] == finalizer["resourceVersion"] != allocation["resourceVersion"]
