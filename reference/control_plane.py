"""A real Kubernetes control plane on loopback: the reference for the parity tests.

    python -m reference.control_plane [--scheduler] [--controllers]   # prints the exports, runs until interrupted

There is no kubelet: nodes are plain API objects and pods never start.
The binaries of 1.34 come from conda-forge on first use. Environment variables select others:

    K8S_BIN              the directory of your own binaries
    K8S_VERSION          the minor version, such as 1.36, which the API server and the controller manager emulate
    K8S_SCHEDULER_BIN    the directory of that version's own kube-scheduler (default: K8S_BIN)
"""

import argparse
import http.client
import json
import os
import secrets
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

VERSION = "1.34.3"
DEFAULT_MINOR_VERSION = VERSION.rpartition(".")[0]
CLUSTER_SCOPED = {
    *("Node", "Namespace", "PriorityClass", "RuntimeClass"),
    *("PersistentVolume", "StorageClass", "CSINode", "CSIDriver", "VolumeAttachment"),
    *("DeviceClass", "ResourceSlice", "DeviceTaintRule"),
}

type Json = dict[str, Any]


def ensure_binaries() -> Path:
    """Return the directory of the Kubernetes and etcd binaries, installing them unless K8S_BIN is set."""
    if "K8S_BIN" in os.environ:
        return Path(os.environ["K8S_BIN"])
    packages = [f"kubernetes-server={VERSION}", f"kubernetes-client={VERSION}", "etcd"]
    return ensure_conda_packages(f"kubernetes-{VERSION}", "kube-apiserver", packages)


def ensure_conda_packages(directory_name: str, program: str, packages: list[str]) -> Path:
    """Install conda-forge `packages` in ~/.cache/`directory_name` if `program` is missing. Return the bin directory."""
    prefix = Path.home() / ".cache" / directory_name
    if not (prefix / "bin" / program).exists():
        subprocess.run(
            ["micromamba", "create", "-yq", "-p", prefix, "-c", "conda-forge", *packages], check=True, stdout=sys.stderr
        )
    return prefix / "bin"


def find_free_port() -> int:
    with socket.socket() as probe_socket:
        probe_socket.bind(("127.0.0.1", 0))
        return int(probe_socket.getsockname()[1])


def read_peak_mib(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def get_collection_path(obj: Json) -> str:
    version, kind = obj["apiVersion"], obj["kind"]
    api_prefix = "/api/v1" if version == "v1" else f"/apis/{version}"
    plural = kind.lower() + ("es" if kind.endswith("ss") else "" if kind.endswith("s") else "s")
    plural = plural.replace("capacitys", "capacities")
    if kind in CLUSTER_SCOPED:
        return f"{api_prefix}/{plural}"
    return f"{api_prefix}/namespaces/{obj['metadata'].get('namespace', 'default')}/{plural}"


def get_object_path(obj: Json) -> str:
    return f"{get_collection_path(obj)}/{obj['metadata']['name']}"


class ApiError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"{status}: {message}")
        self.status = status


class ControlPlane:
    """etcd and kube-apiserver; the scheduler and the controller manager start on request."""

    def __init__(self) -> None:
        self.bin = ensure_binaries()
        self.scheduler_bin = Path(os.environ.get("K8S_SCHEDULER_BIN", self.bin))
        self.version = os.environ.get("K8S_VERSION", DEFAULT_MINOR_VERSION)
        self._emulation_flags = [f"--emulated-version={self.version}"] if "K8S_VERSION" in os.environ else []
        self.dir = Path(tempfile.mkdtemp(prefix="control-plane-", dir="/dev/shm"))
        self.port, self.token = find_free_port(), secrets.token_hex(16)
        self.kubeconfig = self.dir / "kubeconfig"
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self._local = threading.local()

    def __enter__(self) -> ControlPlane:
        try:
            self._start_on_free_ports()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for name in reversed(list(self.processes)):
            self.stop(name)
        shutil.rmtree(self.dir)

    def start(self, name: str, command: list[Any]) -> None:
        with (self.dir / f"{name}.log").open("wb") as log:
            self.processes[name] = subprocess.Popen(command, stdout=log, stderr=log, cwd=self.dir)

    def stop(self, name: str) -> None:
        process = self.processes.pop(name)
        process.kill()
        process.wait()

    def start_scheduler(self, *flags: str, **config: Any) -> None:
        """Start kube-scheduler without its client rate limit; `config` overrides top-level settings."""
        path = self.dir / "scheduler.json"
        path.write_text(
            json.dumps(
                {
                    "apiVersion": "kubescheduler.config.k8s.io/v1",
                    "kind": "KubeSchedulerConfiguration",
                    "clientConnection": {"kubeconfig": str(self.kubeconfig), "qps": 50000, "burst": 50000},
                    "leaderElection": {"leaderElect": False},
                    **config,
                }
            )
        )
        self.start("scheduler", [self.scheduler_bin / "kube-scheduler", "--config", path, "--secure-port=0", *flags])

    def start_controllers(self, *flags: str, node_lifecycle: bool = False, names: str = "*") -> None:
        """Start the controllers in `names`, without the node lifecycle controller unless `node_lifecycle` is true."""
        self.start(
            "controllers",
            [
                self.bin / "kube-controller-manager",
                "--kubeconfig",
                self.kubeconfig,
                "--secure-port=0",
                "--leader-elect=false",
                "--kube-api-qps=5000",
                "--kube-api-burst=5000",
                f"--controllers={names}" + ("" if node_lifecycle else ",-node-lifecycle-controller"),
                *self._emulation_flags,
                *flags,
            ],
        )

    def get_cpu_seconds(self, name: str) -> float:
        fields = Path(f"/proc/{self.processes[name].pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def connect(self) -> http.client.HTTPSConnection:
        context = ssl.create_default_context(cafile=self.dir / "certs" / "apiserver.crt")
        return http.client.HTTPSConnection("127.0.0.1", self.port, context=context, timeout=120)

    def request(self, method: str, path: str, body: Json | None = None) -> Json:
        if time.monotonic() > getattr(self._local, "reuse_deadline", 0):  # the server closes idle connections
            self._local.connection = self.connect()
        self._local.reuse_deadline = time.monotonic() + 30
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        self._local.connection.request(
            method,
            path,
            None if body is None else json.dumps(body, separators=(",", ":")),  # a patch compacts raw fields too
            {"Authorization": f"Bearer {self.token}", "Content-Type": content_type},
        )
        response = self._local.connection.getresponse()
        reply: Json = json.loads(response.read())
        if response.status >= 400:
            raise ApiError(response.status, reply.get("message", ""))
        return reply

    def create(self, obj: Json) -> Json:
        """Create `obj`, then write its status if it has one, because the API server drops it on most creates."""
        created = self.request("POST", get_collection_path(obj), obj)
        if "status" in obj and obj["kind"] != "Node":
            created = self.request("PATCH", f"{get_object_path(obj)}/status", {"status": obj["status"]})
        return created

    def delete(self, obj: Json) -> None:
        self.request("DELETE", f"{get_object_path(obj)}?gracePeriodSeconds=0")

    def _start_on_free_ports(self) -> None:
        """Retry once: another process may bind a port between `find_free_port` and the server's start."""
        try:
            self._start_etcd_and_api_server()
        except RuntimeError as error:
            print(f"restarting after: {error}\netcd: {(self.dir / 'etcd.log').read_text()[-1000:]}", file=sys.stderr)
            for name in list(self.processes):
                self.stop(name)
            shutil.rmtree(self.dir / "etcd", ignore_errors=True)
            self.port = find_free_port()
            self._start_etcd_and_api_server()

    def _start_etcd_and_api_server(self) -> None:
        client_url, peer_url = (f"http://127.0.0.1:{find_free_port()}" for _ in range(2))
        self.start(
            "etcd",
            [
                self.bin / "etcd",
                "--data-dir=etcd",
                f"--listen-client-urls={client_url}",
                f"--advertise-client-urls={client_url}",
                f"--listen-peer-urls={peer_url}",
                f"--initial-advertise-peer-urls={peer_url}",
                f"--initial-cluster=default={peer_url}",
            ],
        )
        subprocess.run(["openssl", "genrsa", "-out", self.dir / "sa.key", "2048"], check=True, capture_output=True)
        (self.dir / "tokens.csv").write_text(f"{self.token},admin,1,system:masters\n")
        self.start(
            "apiserver",
            [
                self.bin / "kube-apiserver",
                f"--etcd-servers={client_url}",
                "--bind-address=127.0.0.1",
                "--advertise-address=127.0.0.1",
                "--endpoint-reconciler-type=none",
                f"--secure-port={self.port}",
                "--cert-dir=certs",
                "--token-auth-file=tokens.csv",
                "--authorization-mode=RBAC",
                "--service-account-key-file=sa.key",
                "--service-account-signing-key-file=sa.key",
                "--service-account-issuer=https://kubernetes.default.svc",
                "--service-cluster-ip-range=10.96.0.0/16",
                "--allow-privileged",
                "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition,StorageObjectInUseProtection",
                *self._emulation_flags,
            ],
        )
        self.kubeconfig.write_text(
            json.dumps(
                {
                    "apiVersion": "v1",
                    "kind": "Config",
                    "current-context": "reference",
                    "clusters": [
                        {
                            "name": "reference",
                            "cluster": {
                                "server": f"https://127.0.0.1:{self.port}",
                                "certificate-authority": str(self.dir / "certs" / "apiserver.crt"),
                            },
                        }
                    ],
                    "users": [{"name": "admin", "user": {"token": self.token}}],
                    "contexts": [{"name": "reference", "context": {"cluster": "reference", "user": "admin"}}],
                }
            )
        )
        deadline = time.monotonic() + 120
        while True:
            try:
                self.request("GET", "/api/v1/namespaces/default")
                self.request("GET", "/apis/scheduling.k8s.io/v1/priorityclasses/system-cluster-critical")
                return
            except OSError, ApiError, ValueError, http.client.HTTPException:
                self._local.reuse_deadline = 0
                if time.monotonic() > deadline or self.processes["apiserver"].poll() is not None:
                    raise RuntimeError((self.dir / "apiserver.log").read_text()[-2000:]) from None
                time.sleep(0.1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--scheduler", action="store_true", help="also run kube-scheduler")
    parser.add_argument("--controllers", action="store_true", help="also run kube-controller-manager")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with ControlPlane() as plane:
        if options.scheduler:
            plane.start_scheduler()
        if options.controllers:
            plane.start_controllers()
        print(f"export KUBECONFIG={plane.kubeconfig} PATH={plane.bin}:$PATH", flush=True)
        signal.pause()


if __name__ == "__main__":
    main()
