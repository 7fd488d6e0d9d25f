"""The lab's DNS server, over UDP and TCP."""

import random
import socket

import dns.flags
import dns.message
import dns.query
import dns.rcode
import pytest

from tests.lab.harness import DEPLOYMENTS, build_deployment, wait_until


def send_query(lab, name, record_type="A", send=dns.query.udp):
    return send(dns.message.make_query(name, record_type), "127.0.0.1", port=lab.dns_port, timeout=30)


def get_answer_values(reply):
    return [str(record) for rrset in reply.answer for record in rrset]


@pytest.mark.parametrize("send", [dns.query.udp, dns.query.tcp])
@pytest.mark.parametrize(
    ("name", "record_type", "rcode", "answers"),
    [
        ("Kube-DNS.kube-system.svc.cluster.local", "A", "NOERROR", ["10.96.0.10"]),
        ("kube-dns.kube-system.svc.cluster.local", "AAAA", "NOERROR", []),
        ("1.0.96.10.in-addr.arpa", "PTR", "NOERROR", ["kubernetes.default.svc.cluster.local."]),
        ("absent.default.svc.cluster.local", "A", "NXDOMAIN", []),
        ("outside.example", "A", "REFUSED", []),
    ],
)
def test_response_code_and_records(lab, send, name, record_type, rcode, answers):
    reply = send_query(lab, name, record_type, send)
    assert (dns.rcode.to_text(reply.rcode()), get_answer_values(reply)) == (rcode, answers)
    assert bool(reply.authority) == (not answers and rcode != "REFUSED")


def test_large_answer_is_truncated_over_udp_and_complete_over_tcp(lab):
    name = "many.default.svc.cluster.local"
    service = {"metadata": {"name": "many"}, "spec": {"clusterIP": "None", "selector": {"app": "many"}}}
    lab.request_ok("POST", "/api/v1/namespaces/default/services", service)
    lab.request_ok("POST", DEPLOYMENTS, build_deployment("many", 100))
    wait_until(lambda: len(get_answer_values(send_query(lab, name, send=dns.query.tcp))), 100)
    assert send_query(lab, name).flags & dns.flags.TC


def test_server_keeps_answering_after_malformed_queries(lab):
    rng, query = random.Random(0), dns.message.make_query("kubernetes.default.svc.cluster.local", "SRV", use_edns=0)
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        for _ in range(20):
            for _ in range(25):
                wire = bytearray(query.to_wire())
                wire[rng.randrange(len(wire))] = rng.randrange(256)
                sender.sendto(wire[: rng.choice([rng.randrange(len(wire)), None, None])], ("127.0.0.1", lab.dns_port))
            assert get_answer_values(send_query(lab, "kubernetes.default.svc.cluster.local")) == ["10.96.0.1"]
    assert "Traceback" not in lab.read_stderr()
