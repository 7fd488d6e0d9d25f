"""The commands `berth up` and `berth lab`, and the lab's access control."""

import http.client
import json
import os
import signal
import stat
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import urlsplit

import pytest

from tests.lab.harness import BERTH, DEPLOYMENTS, NODES, PODS, Lab, build_deployment, build_pod, wait_until

SYSTEM_PODS = "/api/v1/namespaces/kube-system/pods"


def run_berth(*arguments, **environment):
    command = [BERTH, *map(str, arguments)]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=60)


def test_child_command_reads_applied_manifests_and_sets_the_exit_status(tmp_path):
    manifest, user_kubeconfig = tmp_path / "app.json", tmp_path / "own-kubeconfig"
    manifest.write_text(json.dumps(build_deployment("web", 2)))
    user_kubeconfig.write_text("mine")
    script = '"$0" why --live web -o json; echo "$KUBECONFIG $BERTH_DNS" >&2; exit 7'
    process = run_berth("up", "-f", manifest, "--", "sh", "-c", script, BERTH, KUBECONFIG=str(user_kubeconfig))
    kubeconfig, dns = process.stderr.splitlines()[-1].split()
    assert (process.returncode, len(json.loads(process.stdout)["pods"][0]["feasible"])) == (7, 6)
    assert (user_kubeconfig.read_text(), os.path.exists(kubeconfig), dns.partition(":")[0]) == (
        "mine",
        False,
        "127.0.0.1",
    )


def test_signal_is_forwarded_to_the_child_and_sets_the_exit_status():
    command = [BERTH, "up", "--empty", "--", sys.executable, "-uc", "print('up'); input()"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"up\n"
        process.terminate()
        assert process.wait(30) == 128 + signal.SIGTERM


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["up", "--empty", "--nodes", "count=2"], "cannot be combined"),
        (["up", "--empty", "--", "no-such-program"], "cannot run no-such-program"),
        (["lab", "skip", "5m"], "start one with `berth up`"),
    ],
)
def test_usage_error_names_its_cause(arguments, expected_message):
    process = run_berth(*arguments)
    assert (process.returncode, expected_message in process.stderr) == (2, True), process.stderr


def test_berth_lab_does_not_write_to_other_clusters(tmp_path):
    request_lines = []

    class OtherClusterHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"platform": "linux/amd64"}')

        def log_request(self, *_):
            request_lines.append(self.requestline)

    with HTTPServer(("127.0.0.1", 0), OtherClusterHandler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        config = {
            "current-context": "berth-lab",
            "clusters": [{"name": "c", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}],
            "contexts": [{"name": "berth-lab", "context": {"cluster": "c"}}],
        }
        (tmp_path / "config").write_text(json.dumps(config))
        process = run_berth("lab", "fail", "worker-1", KUBECONFIG=str(tmp_path / "config"))
        server.shutdown()
    assert (process.returncode, "is not a berth lab" in process.stderr, request_lines) == (
        2,
        True,
        ["GET /version HTTP/1.1"],
    )


def test_kubeconfig_is_readable_only_by_its_owner(lab):
    assert [stat.S_IMODE(path.stat().st_mode) for path in (lab.kubeconfig, lab.kubeconfig.parent)] == [0o600, 0o700]


@pytest.mark.parametrize(
    ("headers", "code"),
    [
        pytest.param({}, 200, id="the owner"),
        pytest.param({"Authorization": ""}, 401, id="no token"),
        pytest.param({"Authorization": "Bearer wröng"}, 401, id="a wrong token"),
        pytest.param({"Host": "rebound.example"}, 403, id="another Host"),
        pytest.param({"Origin": "https://other.example"}, 403, id="another Origin"),
        pytest.param({"Origin": "null"}, 403, id="null Origin"),
    ],
)
def test_api_and_page_check_token_host_and_origin(lab, headers, code):
    page = http.client.HTTPConnection("127.0.0.1", urlsplit(lab.page_url).port)
    for connection, method, path in (
        (None, "GET", NODES),
        (page, "GET", "/"),
        (page, "GET", "/berth/view"),
        (page, "POST", "/berth/recover"),
    ):
        response = lab.send_request(method, path, {"target": "worker-6"}, connection=connection, **headers)
        assert (response.status, bool(response.read())) == (code, True)
    page.close()


def test_page_token_does_not_authorize_api_requests(lab):
    link = urlsplit(lab.page_url)
    page = http.client.HTTPConnection("127.0.0.1", link.port)
    assert b"<html" in lab.send_request("GET", f"/?{link.query}", connection=page, Authorization="").read()
    assert lab.send_request("GET", NODES, connection=page).status == 404
    assert lab.request_json("GET", NODES, Authorization=f"Bearer {link.query.removeprefix('token=')}")[0] == 401
    page.close()


def test_disabling_the_scheduler_deletes_its_pod_and_leaves_pods_unbound(lab):
    scheduler = f"{SYSTEM_PODS}?labelSelector=component=kube-scheduler"
    lab.run_command(BERTH, "lab", "scheduler", "off")
    for name in ("by-hand", "waiting"):
        lab.request_ok("POST", PODS, build_pod(name))
    lab.request_ok("POST", f"{PODS}/by-hand/binding", {"metadata": {"name": "by-hand"}, "target": {"name": "worker-3"}})
    wait_until(lambda: lab.list_names(f"{PODS}?fieldSelector=status.phase=Running,spec.nodeName=worker-3"), ["by-hand"])
    assert (lab.list_names(scheduler), lab.list_names(f"{PODS}?fieldSelector=spec.nodeName=")) == ([], ["waiting"])
    lab.request_ok("POST", "/berth/scheduler", {"state": "on"})
    assert (len(lab.list_names(scheduler)), lab.list_names(f"{PODS}?fieldSelector=spec.nodeName=")) == (1, [])


def test_pod_on_failed_node_is_replaced_after_toleration_and_removed_on_recovery():
    def get_pod_nodes():
        return sorted(pod["spec"]["nodeName"] for pod in lab.get_json(PODS)["items"])

    with Lab("--nodes", "count=2") as lab:
        lab.request_ok("POST", DEPLOYMENTS, build_deployment("web", 2))
        wait_until(lambda: lab.get_json(f"{DEPLOYMENTS}/web")["status"].get("readyReplicas"), 2)
        lab.request_ok("POST", "/berth/fail", {"target": "node-1"})
        lab.request_ok("POST", "/berth/skip", {"duration": "4m"})
        assert get_pod_nodes() == ["node-1", "node-2"]
        lab.request_ok("POST", "/berth/skip", {"duration": "2m"})
        assert get_pod_nodes() == ["node-1", "node-2", "node-2"]
        lab.request_ok("POST", "/berth/recover", {"target": "node-1"})
        wait_until(get_pod_nodes, ["node-2", "node-2"])


def test_memory_override_is_reported_by_the_metrics_api(lab):
    lab.request_ok("POST", PODS, build_pod("large", nodeName="worker-5"))
    wait_until(lambda: lab.get_json(f"{PODS}/large")["status"]["phase"], "Running")
    lab.run_command(BERTH, "lab", "use", "default/large", "memory=2Gi")
    assert lab.get_json("/apis/metrics.k8s.io/v1beta1/nodes/worker-5")["usage"]["memory"] == "2Gi"
    assert "did you mean" in lab.run_command(BERTH, "lab", "fail", "wroker-1", expect_failure=True)
