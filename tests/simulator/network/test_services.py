"""Service addresses, Endpoints and EndpointSlices."""

import random
from collections import Counter

import pytest
from msgspec.structs import replace

from berth.api.errors import InputError
from berth.simulator.apiserver import operations
from tests.simulator.cluster_builders import (
    build_containers_with_ports,
    build_endpoints,
    build_running_status,
    build_service,
    fail_nodes,
)
from tests.simulator.workload_builders import ClusterHarness, build_deployment, build_node, build_pod, build_three_nodes

WEB_LABELS = {"app": "web"}


def list_endpoints(harness):
    return [
        endpoint
        for endpoint_slice in harness.list_objects("EndpointSlice")
        for endpoint in endpoint_slice.endpoints or ()
    ]


def create_cluster_with_service(replicas):
    return ClusterHarness(build_node("n1", pods="5000"), build_deployment(replicas), build_service())


def test_addresses_are_unique_and_preserved_by_an_apply():
    harness = ClusterHarness(
        build_node("n1"), build_service("listed", clusterIP="10.96.1.1"), build_service("bare")
    ).apply(build_service(type="NodePort"))
    before = harness.get("Service", "web").spec
    assert [service.spec.cluster_ip for service in harness.list_objects("Service")] == [
        "10.96.1.2",
        "10.96.1.1",
        "10.96.1.3",
    ]
    after = (
        harness.apply(build_service(type="LoadBalancer", ports=[{"port": 80, "targetPort": 81}]))
        .get("Service", "web")
        .spec
    )
    assert (after.cluster_ip, after.ports[0].node_port) == (before.cluster_ip, before.ports[0].node_port)
    assert 30000 <= after.ports[0].node_port < 32768
    assert (
        harness.apply(build_service(type="ExternalName", externalName="a.example"))
        .get("Service", "web")
        .spec.cluster_ip
        == ""
    )


@pytest.mark.parametrize(
    ("spec", "expected_message"),
    [
        ({"clusterIP": "10.96.0.7"}, "provided IP is already allocated"),
        ({"type": "NodePort", "ports": [{"port": 80, "nodePort": 30007}]}, "provided port is already allocated"),
        ({"type": "NodePort", "ports": [{"port": 80, "nodePort": 8080}]}, "not in the valid range"),
    ],
)
def test_an_unavailable_ip_or_node_port_is_rejected(spec, expected_message):
    existing = build_service("holder", type="NodePort", clusterIP="10.96.0.7", ports=[{"port": 80, "nodePort": 30007}])
    with pytest.raises(InputError, match=expected_message):
        ClusterHarness(build_node("n1"), existing).apply(build_service(**spec))


def test_a_dual_stack_service_gives_running_pods_a_second_address():
    harness = ClusterHarness(build_node("n1"), build_deployment(2)).apply(
        build_service(ipFamilyPolicy="RequireDualStack")
    )
    assert harness.get("Service", "web").spec.cluster_ips == ("10.96.1.1", "fd00:10:96::101")
    assert Counter(
        endpoint_slice.address_type
        for endpoint_slice in harness.list_objects("EndpointSlice")
        for _ in endpoint_slice.endpoints
    ) == {
        "IPv4": 2,
        "IPv6": 2,
    }


def test_pods_of_a_failed_node_become_not_ready_addresses():
    tolerate_all = [{"operator": "Exists"}]
    harness = ClusterHarness(
        *build_three_nodes(),
        build_service(),
        *(build_pod(name, WEB_LABELS, nodeName=name, tolerations=tolerate_all) for name in ("n1", "n2")),
    )
    [subset] = harness.run_action(fail_nodes, "n1").get("Endpoints", "web").subsets
    assert [
        [address.node_name for address in addresses] for addresses in (subset.addresses, subset.not_ready_addresses)
    ] == [
        ["n2"],
        ["n1"],
    ]


def test_slices_are_limited_to_100_endpoints_and_endpoints_to_1000():
    harness = create_cluster_with_service(1050)
    assert (
        sorted(len(endpoint_slice.endpoints) for endpoint_slice in harness.list_objects("EndpointSlice"))
        == [50] + [100] * 10
    )
    assert len(harness.get("Endpoints", "web").subsets[0].addresses) == 1000
    assert harness.get("Endpoints", "web").metadata.annotations == {
        "endpoints.kubernetes.io/over-capacity": "truncated"
    }


def test_a_change_to_one_pod_rewrites_only_the_slices_that_it_touches():
    harness = create_cluster_with_service(450)
    revision = harness.store.revision
    harness.delete("Pod", harness.list_names()[0])
    assert sum(endpoint_slice.version > revision for endpoint_slice in harness.list_objects("EndpointSlice")) <= 2
    assert len(list_endpoints(harness)) == 450


def test_input_slices_are_unchanged():
    before = create_cluster_with_service(150)
    after = ClusterHarness(*before.dump_documents())
    assert [
        (endpoint_slice.key, endpoint_slice.endpoints) for endpoint_slice in after.list_objects("EndpointSlice")
    ] == [(endpoint_slice.key, endpoint_slice.endpoints) for endpoint_slice in before.list_objects("EndpointSlice")]


@pytest.mark.parametrize("kind", ["Endpoints", "EndpointSlice"])
def test_a_deleted_object_is_recreated_until_its_service_is_deleted(kind):
    harness = create_cluster_with_service(2)
    assert len(harness.delete(kind, harness.list_names(kind)[0]).list_objects(kind)) == 1
    assert len(list_endpoints(harness)) == 2
    assert harness.delete("Service", "web").list_objects(kind) == []


def test_hand_written_endpoints_are_mirrored_until_they_are_deleted():
    harness = ClusterHarness(
        build_node("n1"), build_service("db", None), build_endpoints("db", "192.0.2.7", unready=["192.0.2.8"])
    )
    assert {endpoint.addresses[0]: endpoint.conditions.ready for endpoint in list_endpoints(harness)} == {
        "192.0.2.7": True,
        "192.0.2.8": False,
    }
    assert harness.delete("Endpoints", "db").list_objects("EndpointSlice") == []


@pytest.mark.parametrize("seed", range(6))
def test_incrementally_updated_slices_list_each_selected_pod_once(seed, monkeypatch):
    monkeypatch.setattr("berth.simulator.network.endpoint_slices.MAX_ENDPOINTS_PER_SLICE", 3)
    rng, named_ports = random.Random(seed), [{"port": 80, "targetPort": "http"}]
    harness = ClusterHarness(
        build_node("n1"),
        build_service(ports=named_ports),
        build_pod("listed", WEB_LABELS, nodeName="n1", status=build_running_status()),
    )

    def run_random_change():
        name, app = f"p{rng.randrange(14)}", rng.choice(["web", "web", "other"])
        if rng.random() < 0.1:
            harness.apply(build_service(selector={"app": app}, ports=named_ports))
        elif (pod := harness.get("Pod", name)) is None:
            harness.apply(
                build_pod(name, {"app": app}, containers=build_containers_with_ports(http=rng.choice([80, 81])))
            )
        elif rng.random() < 0.5:
            harness.delete("Pod", name)
        else:
            harness.run_action(
                operations.update_object, replace(pod, metadata=replace(pod.metadata, labels={"app": app}))
            )

    for _ in range(60):
        with harness.cluster.rollback_scope():
            run_random_change()
        run_random_change()
        selected = [
            pod
            for pod in harness.list_objects("Pod")
            if pod.metadata.labels == harness.get("Service", "web").spec.selector
        ]
        slices = harness.list_objects("EndpointSlice")
        published = [
            (endpoint.target_ref.name, [port.port for port in endpoint_slice.ports])
            for endpoint_slice in slices
            for endpoint in endpoint_slice.endpoints
        ]
        assert sorted(published) == [
            (pod.metadata.name, [port.container_port for port in pod.spec.containers[0].ports]) for pod in selected
        ]
        assert len(slices) == 1 or all(0 < len(endpoint_slice.endpoints) <= 3 for endpoint_slice in slices)
