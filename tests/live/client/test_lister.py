"""--live and its credentials, against the real API server."""

import json
import subprocess
import sys

import pytest

from berth.api.errors import InputError
from berth.live.client.lister import list_live_objects
from reference.control_plane import find_free_port
from tests.live.harness import build_node

pytestmark = pytest.mark.kubernetes

PLUGIN = """
import json, sys
status = json.load(open(sys.argv[1]))
print(json.dumps({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status}))
"""


@pytest.fixture
def set_kubeconfig(cluster, monkeypatch):
    def write_config(user=None, **options):
        monkeypatch.setenv(
            "KUBECONFIG", str(cluster.write_kubeconfig(user or {"token": cluster.plane.token}, **options))
        )

    return write_config


def list_node_names():
    return sorted(obj.key for obj in list_live_objects()[0] if obj.kind == "Node")


def build_plugin_user(status_path):
    command = {"command": sys.executable, "args": ["-c", PLUGIN, str(status_path)]}
    return {"exec": {"apiVersion": "client.authentication.k8s.io/v1", "interactiveMode": "Never", **command}}


def test_listing_paginates_retries_and_never_writes(cluster, proxy, set_kubeconfig):
    names = sorted(f"n{index}" for index in range(600))
    cluster.create_objects(*map(build_node, names))
    faults = [429, 410, 500]
    proxy.select_fault = lambda request: faults.pop() if "continue" in request.query and faults else None
    set_kubeconfig(proxy=proxy)
    progress_messages = []
    objects, notes, _ = list_live_objects(progress=progress_messages.append)
    assert sorted(obj.key for obj in objects if obj.kind == "Node") == names
    assert (faults, notes, proxy.writes) == ([], [], [])
    assert {"reading the cluster: 500 nodes", "reading the cluster: 600 nodes"} <= set(progress_messages)
    assert not [request for request in proxy.requests if request.path.endswith(("secrets", "configmaps"))]


def test_a_forbidden_kind_is_noted(cluster, set_kubeconfig):
    set_kubeconfig({"token": cluster.token})
    [note] = list_live_objects()[1]
    assert note.startswith("missing, because you may not list them")
    assert "deployments.apps" in note
    assert "replicasets.apps" not in note


def test_an_impersonated_user_who_cannot_list_nodes_gets_an_error(cluster, set_kubeconfig):
    set_kubeconfig({"token": cluster.plane.token, "as": "visitor", "as-groups": ["guests"]})
    with pytest.raises(InputError, match="needs the cluster's nodes, and you may not list them"):
        list_live_objects()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        pytest.param({"user": {"token": "wrong"}}, "does not accept these credentials", id="a wrong token"),
        pytest.param({"tls-server-name": "another"}, "certificate verify failed", id="the wrong server"),
    ],
)
def test_a_connection_error_names_the_cause(set_kubeconfig, options, expected):
    set_kubeconfig(**options)
    with pytest.raises(InputError, match=expected):
        list_live_objects()


def test_an_unreachable_server_is_named(set_kubeconfig):
    server = f"https://127.0.0.1:{find_free_port()}"
    set_kubeconfig(server=server)
    with pytest.raises(InputError, match=f"no response from {server}"):
        list_live_objects()


def test_a_client_certificate_from_the_kubeconfig_or_a_plugin(cluster, set_kubeconfig, tmp_path):
    certificate, key, status_path = tmp_path / "crt", tmp_path / "key", tmp_path / "status"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /O=system:masters/CN=admin"
    subprocess.run([*command.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    cluster.restart_api_server(f"--client-ca-file={certificate}")
    cluster.create_objects(build_node("a"))
    set_kubeconfig({"client-certificate": str(certificate), "client-key": str(key)})
    assert list_node_names() == ["a"]
    status_path.write_text(
        json.dumps({"clientCertificateData": certificate.read_text(), "clientKeyData": key.read_text()})
    )
    set_kubeconfig(build_plugin_user(status_path))
    assert list_node_names() == ["a"]


@pytest.mark.usefixtures("no_kubeconfig")
def test_in_a_pod_the_service_account_is_used(cluster, monkeypatch, tmp_path):
    cluster.create_objects(build_node("a"))
    (tmp_path / "token").write_text(cluster.token)
    (tmp_path / "ca.crt").write_bytes((cluster.plane.dir / "certs" / "apiserver.crt").read_bytes())
    monkeypatch.setattr("berth.live.client.kubeconfig.SERVICE_ACCOUNT_DIRECTORY", tmp_path)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(cluster.plane.port))
    assert list_node_names() == ["a"]
