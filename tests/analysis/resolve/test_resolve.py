"""Cluster DNS, the resolver's search, and `berth resolve`."""

import json
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

import berth
from berth.cli.group import run_cli
from berth.report.drawing import draw
from berth.simulator.network import dns
from tests.simulator.cluster_builders import (
    build_containers_with_ports,
    build_endpoints,
    build_running_status,
    build_service,
)
from tests.simulator.workload_builders import (
    UNSATISFIABLE_SELECTOR,
    ClusterHarness,
    build_node,
    build_pod,
    wrap_in_list,
)

DOMAIN = "default.svc.cluster.local"
HTTP_PORTS = [{"name": "http", "port": 80, "targetPort": "http"}]


def build_backend_pod(name, app, host_number, ready=True, **spec):
    expected_status = build_running_status(ready, f"10.1.0.{host_number}")
    return build_pod(
        name,
        {"app": app},
        nodeName="n1",
        status=expected_status,
        containers=build_containers_with_ports(http=8080),
        **spec,
    )


CLUSTER = [
    build_node("n1"),
    build_service(clusterIP="10.96.0.5", ports=HTTP_PORTS),
    build_backend_pod("web-a", "web", 1),
    build_service("db", clusterIP="None", ports=HTTP_PORTS),
    build_backend_pod("db-0", "db", 2, hostname="db-0", subdomain="db"),
    build_backend_pod("db-1", "db", 3, ready=False, hostname="db-1", subdomain="db"),
    build_backend_pod("plain", "db", 4),
    build_service("empty", clusterIP="10.96.0.6"),
    build_service("nobody", clusterIP="None"),
    build_service("early", {"app": "db"}, clusterIP="None", publishNotReadyAddresses=True),
    build_service("pay", None, [], type="ExternalName", externalName="pay.example"),
    build_service("alias", None, [], type="ExternalName", externalName=f"web.{DOMAIN}"),
    build_service("loop", None, [], type="ExternalName", externalName=f"loop.{DOMAIN}"),
    build_service("by-address", None, [], type="ExternalName", externalName="192.0.2.7"),
    build_service("dangling", None, [], type="ExternalName", externalName=f"gone.{DOMAIN}"),
    build_service("outside", None, clusterIP="None"),
    build_endpoints("outside", "192.0.2.7"),
]


@pytest.fixture(scope="module")
def cluster():
    return ClusterHarness(*CLUSTER).cluster


def resolve_name(name, *extra_objects, **options):
    return berth.resolve(name, cluster=wrap_in_list([*CLUSTER, *extra_objects]), **options)


@pytest.mark.parametrize(
    ("name", "record_type", "expected"),
    [
        (f"WEB.{DOMAIN}", "A", ["10.96.0.5"]),
        (f"empty.{DOMAIN}", "A", ["10.96.0.6"]),
        (f"web.{DOMAIN}", "AAAA", []),
        (f"_http._tcp.web.{DOMAIN}", "SRV", [f"0 100 80 web.{DOMAIN}."]),
        (f"_http._udp.web.{DOMAIN}", "SRV", "NXDOMAIN"),
        (f"_._tcp.empty.{DOMAIN}", "SRV", "NXDOMAIN"),
        (f"10-1-0-1.web.{DOMAIN}", "A", ["10.1.0.1"]),
        (f"db.{DOMAIN}", "A", ["10.1.0.2", "10.1.0.4"]),
        (f"early.{DOMAIN}", "A", ["10.1.0.2", "10.1.0.3", "10.1.0.4"]),
        (f"db-0.db.{DOMAIN}", "A", ["10.1.0.2"]),
        (f"db-1.db.{DOMAIN}", "A", "NXDOMAIN"),
        (f"plain.db.{DOMAIN}", "A", "NXDOMAIN"),
        (f"_http._tcp.db.{DOMAIN}", "SRV", [f"0 50 8080 db-0.db.{DOMAIN}.", f"0 50 8080 10-1-0-4.db.{DOMAIN}."]),
        (f"nobody.{DOMAIN}", "A", "NXDOMAIN"),
        (f"outside.{DOMAIN}", "A", ["192.0.2.7"]),
        (f"pay.{DOMAIN}", "A", ["pay.example."]),
        (f"alias.{DOMAIN}", "A", [f"web.{DOMAIN}.", "10.96.0.5"]),
        (f"loop.{DOMAIN}", "A", []),
        (f"alias.{DOMAIN}", "AAAA", []),
        (f"alias.{DOMAIN}", "SRV", [f"0 100 0 web.{DOMAIN}."]),
        (f"by-address.{DOMAIN}", "A", "NXDOMAIN"),
        (f"by-address.{DOMAIN}", "CNAME", "NXDOMAIN"),
        (f"dangling.{DOMAIN}", "A", []),
        (f"dangling.{DOMAIN}", "CNAME", [f"gone.{DOMAIN}."]),
        ("5.0.96.10.in-addr.arpa", "PTR", [f"web.{DOMAIN}."]),
        ("2.0.1.10.in-addr.arpa", "PTR", [f"10-1-0-2.early.{DOMAIN}.", f"db-0.db.{DOMAIN}."]),
        ("1.0.1.10.in-addr.arpa", "PTR", [f"10-1-0-1.web.{DOMAIN}."]),
        ("9.9.9.9.in-addr.arpa", "PTR", None),
        ("9-9-9-9.default.pod.cluster.local", "A", ["9.9.9.9"]),
        ("fd00--1.default.pod.cluster.local", "AAAA", ["fd00::1"]),
        ("9-9-9-9.nowhere.pod.cluster.local", "A", "NXDOMAIN"),
        ("dns-version.cluster.local", "TXT", ["1.1.0"]),
        (DOMAIN, "A", []),
        ("svc.cluster.local", "A", []),
        ("nowhere.svc.cluster.local", "A", "NXDOMAIN"),
        ("example.com", "A", None),
    ],
)
def test_dns_records(cluster, name, record_type, expected):
    reply = dns.resolve_query(cluster, name, record_type)
    assert (
        reply and ([answer.value for answer in reply.answers] if reply.rcode == "NOERROR" else reply.rcode)
    ) == expected


LABELS = ["", "web", "db", "db-0", "loop", "default", "svc", "pod", "_http", "_tcp", "1", "f", "1-2-3-4", "--", "\\000"]


@given(
    st.lists(st.sampled_from(LABELS), max_size=6),
    st.sampled_from(["cluster.local", DOMAIN, "in-addr.arpa", "ip6.arpa"]),
    st.sampled_from(["A", "AAAA", "SRV", "PTR", "CNAME", "ANY"]),
)
def test_any_name_gets_a_consistent_reply(cluster, labels, zone, record_type):
    reply = dns.resolve_query(cluster, ".".join([*labels, zone]), record_type)
    assert reply is not None or zone.endswith("arpa")
    assert reply is None or all(
        answer.type in (record_type, "CNAME") and reply.rcode == "NOERROR" for answer in reply.answers
    )


@pytest.mark.parametrize(
    ("name", "spec", "expected_names", "expected_rcode"),
    [
        ("web", {}, [f"web.{DOMAIN}"], "NOERROR"),
        ("web.default", {}, [f"web.default.{DOMAIN}", f"web.{DOMAIN}"], "NOERROR"),
        (f"web.{DOMAIN}.", {}, [f"web.{DOMAIN}"], "NOERROR"),
        (f"db-0.db.{DOMAIN}", {}, [f"db-0.db.{DOMAIN}"], "NOERROR"),
        ("a.b", {}, [f"a.b.{DOMAIN}", "a.b.svc.cluster.local", "a.b.cluster.local", "a.b"], "NXDOMAIN"),
        (f"web.{DOMAIN}", {"dnsConfig": {"options": [{"name": "ndots", "value": "2"}]}}, [f"web.{DOMAIN}"], "NOERROR"),
        ("web", {"hostNetwork": True}, ["web"], "FORWARDED"),
        ("web", {"hostNetwork": True, "dnsPolicy": "ClusterFirstWithHostNet"}, [f"web.{DOMAIN}"], "NOERROR"),
        (
            "web",
            {"dnsPolicy": "None", "dnsConfig": {"nameservers": ["10.96.0.10"], "searches": [DOMAIN]}},
            [f"web.{DOMAIN}"],
            "NOERROR",
        ),
    ],
)
def test_search_list(name, spec, expected_names, expected_rcode):
    result = resolve_name(name, build_pod("client", **spec), client="default/client")
    assert (result.tried, result.rcode, result.ok) == (expected_names, expected_rcode, expected_rcode == "NOERROR")


def test_backend_has_its_pod_node_and_ports():
    [backend] = resolve_name("alias").service.backends
    assert (backend.pod.name, backend.node, backend.ports[0].port, backend.ports[0].target_port) == (
        "web-a",
        "n1",
        80,
        8080,
    )


@pytest.mark.parametrize(
    ("name", "extra_objects", "expected_text"),
    [
        ("x", [build_service("x", {"app": "webb"})], "The nearest pods have app=web"),
        ("x", [build_service("x"), build_pod("p", {"app": "x"}, **UNSATISFIABLE_SELECTOR)], "it is Pending"),
        ("x", [build_service("x", {"app": "web"}, [{"port": 80, "targetPort": "htp"}])], "no port named htp"),
        ("x", [build_service("x", None)], "no selector"),
        ("db-1.db", [], "it is not Ready"),
        ("plain.db", [], "only if it sets hostname"),
        ("webb", [], "Did you mean web.default?"),
        ("kubernetes.default", [], "is 10.96.0.1"),
    ],
)
def test_missing_backends_are_explained(name, extra_objects, expected_text):
    result = resolve_name(name, *extra_objects)
    assert not (result.service and result.service.backends)
    assert expected_text in " ".join(draw(result).split())


def test_local_traffic_policy_keeps_traffic_on_the_client_node():
    extra_objects = [
        build_node("n2"),
        build_service("x", {"app": "web"}, internalTrafficPolicy="Local"),
        build_pod("far", nodeName="n2"),
    ]
    assert [len(resolve_name("x", *extra_objects, client=client).service.backends) for client in ("plain", "far")] == [
        1,
        0,
    ]


@pytest.mark.parametrize(
    ("arguments", "expected_status", "expected_answers"),
    [
        ("web", 0, [("A", "10.96.0.5")]),
        ("empty", 0, [("A", "10.96.0.6")]),
        ("pay", 0, [("CNAME", "pay.example")]),
        ("10.96.0.5", 0, [("PTR", f"web.{DOMAIN}")]),
        ("web --type aaaa", 1, []),
        ("web -n kube-system", 1, []),
        ("http://web:80", 2, None),
        ("web --type MX", 2, None),
        ("web --from nobody", 2, None),
    ],
)
def test_resolve_command(arguments, expected_status, expected_answers, tmp_path, capsys):
    (path := tmp_path / "cluster.json").write_text(json.dumps(wrap_in_list(CLUSTER)[0]))
    assert run_cli(["resolve", "-c", str(path), "-o", "json", *shlex.split(arguments)]) == expected_status
    stdout = capsys.readouterr().out
    assert (
        [(answer["type"], answer["value"]) for answer in json.loads(stdout)["answers"]] if stdout else None
    ) == expected_answers


@pytest.mark.parametrize(("metadata", "expected_known"), [({"uid": "from-a-cluster"}, False), ({}, True)])
def test_endpoints_omitted_from_a_snapshot_are_unknown(metadata, expected_known):
    spec = {"ports": [{"port": 80}]}
    service = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "db", **metadata}, "spec": spec}
    result = berth.resolve("db", cluster=service)
    assert result.service.known == expected_known
    assert ("nothing would take" in draw(result, "text", width=200)) == expected_known


@pytest.mark.parametrize(
    ("name", "expected_rcode", "expected_hint"),
    [
        ("by-address", "NXDOMAIN", "is the address 192.0.2.7"),
        ("dangling", "NOERROR", f"alias of gone.{DOMAIN}, which has no A record"),
    ],
)
def test_external_name_without_a_valid_target_does_not_resolve(name, expected_rcode, expected_hint):
    result = resolve_name(name)
    assert (result.ok, result.rcode) == (False, expected_rcode)
    assert expected_hint in result.hint
