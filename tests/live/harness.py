"""Shared by the tests against a real API server: object builders, a cluster and `berth` processes."""

import base64
import json
import os
import re
import signal
import subprocess
import sys
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from berth.api.well_known import HOSTNAME_LABEL
from reference.control_plane import ApiError
from tests.paths import ROOT
from tests.support.polling import wait_until

BERTH = str(Path(sys.executable).with_name("berth"))
ZONE = "topology.kubernetes.io/zone"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PRIORITIES = {"low": -10, "high": 1000}
PODS = "/api/v1/namespaces/default/pods"
DEVICE_API = "resource.k8s.io/v1"
CLAIMS = f"/apis/{DEVICE_API}/namespaces/default/resourceclaims"


def build_object(api_version, kind, name, labels=None, **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "labels": labels or {}}, **fields}


def build_node(name, cpu=4, zone="a", **spec):
    capacity = {"cpu": str(cpu), "memory": "64Gi", "pods": "110"}
    status = {"capacity": capacity, "allocatable": capacity, "conditions": [{"type": "Ready", "status": "True"}]}
    return build_object("v1", "Node", name, {HOSTNAME_LABEL: name, ZONE: zone}, spec=spec, status=status)


def build_pod(name, cpu_millis=100, app=None, **spec):
    container = {"name": "main", "image": "app:1", "resources": {"requests": {"cpu": f"{cpu_millis}m"}}}
    spec = {"schedulerName": "berth", "containers": [container], **spec}
    return build_object("v1", "Pod", name, {"app": app or name}, spec=spec)


def write_kubeconfig(path, server_url, user, **cluster):
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "test",
        "clusters": [{"name": "test", "cluster": {"server": server_url, **cluster}}],
        "users": [{"name": "test", "user": user}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
    }
    path.write_text(json.dumps(config))
    return path


def run_berth(kubeconfig, *arguments):
    environment = os.environ | {"KUBECONFIG": str(kubeconfig)}
    return subprocess.run([BERTH, *map(str, arguments)], env=environment, capture_output=True, text=True, timeout=120)


class BerthProcess:
    """A `berth run` process, whose standard output and error go to files in `directory`."""

    def __init__(self, kubeconfig, directory, *arguments, program=(BERTH,)):
        self._log_path, self._output_path = directory / "log", directory / "output"
        with self._log_path.open("wb") as log, self._output_path.open("wb") as output:
            self.popen = subprocess.Popen(
                [*program, "run", "--listen=127.0.0.1:0", *arguments],
                env=os.environ | {"KUBECONFIG": str(kubeconfig)},
                cwd=ROOT,
                stdout=output,
                stderr=log,
            )

    @property
    def log(self):
        return self._log_path.read_text()

    @property
    def output(self):
        return self._output_path.read_text()

    def wait_for_log(self, text):
        wait_until(lambda: text in self.log or self.popen.poll() is not None)
        assert text in self.log
        return self

    def wait_until_ready(self):
        self.wait_for_log("watching")
        wait_until(lambda: self.fetch_endpoint("/readyz")[0], 200)
        return self

    def fetch_endpoint(self, path):
        """Return the HTTP status and body of a health or metrics endpoint."""
        url = re.search(r"http://\S+", self.wait_for_log("/healthz").log)[0] + path
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=30) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    def get_metric(self, name):
        match = re.search(rf"^berth_{re.escape(name)} (\S+)$", self.fetch_endpoint("/metrics")[1], re.MULTILINE)
        return float(match[1]) if match else 0

    def stop(self, signal_number=signal.SIGTERM):
        self.popen.send_signal(signal_number)
        return self.popen.wait(30)


class LiveCluster:
    """A control plane with deploy/rbac.yaml applied. `berth run` uses that service account by default."""

    def __init__(self, plane, tmp_path_factory):
        self.plane, self._tmp_path_factory, self._processes = plane, tmp_path_factory, []
        self.run_kubectl("apply", "-f", ROOT / "deploy" / "rbac.yaml")
        self.token = self.create_token("berth")
        for name, value in PRIORITIES.items():
            self.create_objects(build_object("scheduling.k8s.io/v1", "PriorityClass", name, value=value))

    def run_kubectl(self, *arguments, documents=()):
        command = [self.plane.bin / "kubectl", "--cache-dir", self.plane.dir / "cache", *arguments]
        text, environment = "\n".join(map(json.dumps, documents)), {"KUBECONFIG": str(self.plane.kubeconfig)}
        completed = subprocess.run(command, input=text, env=environment, capture_output=True, text=True)
        assert completed.returncode == 0, completed.stderr
        return completed.stdout

    def create_token(self, service_account):
        path = f"/api/v1/namespaces/kube-system/serviceaccounts/{service_account}/token"
        return self.plane.request("POST", path, {"spec": {}})["status"]["token"]

    def write_kubeconfig(self, user=None, proxy=None, **cluster):
        path = self._tmp_path_factory.mktemp("config") / "kubeconfig"
        authority = base64.b64encode((self.plane.dir / "certs" / "apiserver.crt").read_bytes()).decode()
        cluster = {"certificate-authority-data": authority} | cluster
        server_url = f"https://127.0.0.1:{(proxy or self.plane).port}"
        return write_kubeconfig(path, server_url, user or {"token": self.token}, **cluster)

    def start_berth(self, *arguments, proxy=None, program=(BERTH,)):
        kubeconfig, directory = self.write_kubeconfig(proxy=proxy), self._tmp_path_factory.mktemp("run")
        self._processes.append(BerthProcess(kubeconfig, directory, *arguments, program=program))
        return self._processes[-1]

    def create_objects(self, *objects):
        with ThreadPoolExecutor(4 if len(objects) > 20 else 1) as pool:
            return list(pool.map(self.plane.create, objects))

    def post_binding(self, pod_name, node_name):
        binding = build_object("v1", "Binding", pod_name, target={"name": node_name})
        self.plane.request("POST", f"{PODS}/{pod_name}/binding", binding)

    def list_objects(self, path):
        return self.plane.request("GET", path)["items"]

    def get_pod(self, name):
        return self.plane.request("GET", f"{PODS}/{name}")

    def get_bindings(self):
        """Return the node names of the bound pods, by pod name."""
        specs = {pod["metadata"]["name"]: pod["spec"] for pod in self.list_objects(PODS)}
        return {name: spec["nodeName"] for name, spec in specs.items() if "nodeName" in spec}

    def get_claim_status(self, name):
        return self.plane.request("GET", f"{CLAIMS}/{name}").get("status", {})

    def get_pod_condition(self, name, condition_type="PodScheduled"):
        conditions = self.get_pod(name)["status"].get("conditions", [])
        return next((condition for condition in conditions if condition["type"] == condition_type), {})

    def list_events(self, reason):
        events = self.list_objects("/apis/events.k8s.io/v1/namespaces/default/events")
        return [event for event in events if event["reason"] == reason]

    def delete_path(self, path):
        try:
            self.plane.request("DELETE", f"{path}?gracePeriodSeconds=0")
        except ApiError as error:
            if error.status != 404:
                raise

    def restart_api_server(self, *flags):
        command = self.plane.processes["apiserver"].args
        self.plane.stop("apiserver")
        self.plane.start("apiserver", [*command, *flags])
        wait_until(self._is_api_server_ready, timeout=120)

    def _is_api_server_ready(self):
        connection = self.plane.connect()
        try:
            connection.request("GET", "/readyz", headers={"Authorization": f"Bearer {self.plane.token}"})
            self.plane._local.reuse_deadline = 0  # the pooled connection is to the stopped server
            return connection.getresponse().status == 200
        except OSError:
            return False
        finally:
            connection.close()

    def reset_state(self):
        """Kill the `berth run` processes, delete the tests' objects, and check that no process logged a traceback."""
        processes, self._processes = self._processes, []
        for process in processes:
            process.stop(signal.SIGKILL)
            print(process.log)
        for plural in ("pods", "events", "persistentvolumeclaims"):
            self.delete_path(f"/api/v1/namespaces/default/{plural}")
        for path in ("/api/v1/nodes", "/api/v1/persistentvolumes", "/apis/storage.k8s.io/v1/storageclasses"):
            self.delete_path(path)
        self.delete_path(CLAIMS)
        claim_paths = [f"{CLAIMS}/{claim['metadata']['name']}" for claim in self.list_objects(CLAIMS)]
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(partial(self.plane.request, "PATCH", body={"metadata": {"finalizers": None}}), claim_paths))
        for plural in ("resourceslices", "deviceclasses"):
            self.delete_path(f"/apis/{DEVICE_API}/{plural}")
        for name in ("berth", "kube-scheduler"):
            self.delete_path(f"/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/{name}")
        for process in processes:
            assert "Traceback" not in process.log
