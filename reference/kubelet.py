"""A fake kubelet for all nodes of a real control plane. It runs no containers.

    with ControlPlane() as plane, Kubelet(plane) as kubelet: ...
    python -m reference.kubelet [--heartbeat SECONDS] [-- COMMAND...]   # a whole cluster, for as long as COMMAND runs

It marks bound pods Running and Ready with a pod IP, and completes their deletion immediately. It can also renew each
node's Lease, which the node-lifecycle controller needs, and simulate disconnected nodes.
"""

import argparse
import itertools
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

from reference.control_plane import ApiError, ControlPlane, Json

LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
POLL_SECONDS = 0.1


class Kubelet:
    """`is_pod_ready` gives a starting pod's readiness. Leases are renewed every `heartbeat_seconds`, if it is set."""

    def __init__(
        self,
        plane: ControlPlane,
        *,
        is_pod_ready: Callable[[Json], bool] = lambda pod: True,
        heartbeat_seconds: float | None = None,
    ) -> None:
        self.plane, self.is_pod_ready, self.heartbeat_seconds = plane, is_pod_ready, heartbeat_seconds
        self._disconnected_nodes: set[str] = set()
        self._reconnected_nodes: set[str] = set()
        self._pod_ips = (f"10.244.{index // 250}.{index % 250 + 2}" for index in itertools.count())
        self._sync_lock, self._stop_event = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._run_sync_loop, name="kubelet", daemon=True)
        self._error: Exception | None = None

    def __enter__(self) -> Kubelet:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_event.set()
        self._thread.join()
        if self._error is not None:
            raise self._error

    def disconnect_nodes(self, *node_names: str) -> None:
        """Stop all writes for `node_names` and their pods. None is in flight when this returns."""
        with self._sync_lock:
            self._disconnected_nodes.update(node_names)

    def reconnect_nodes(self, *node_names: str) -> None:
        with self._sync_lock:
            self._disconnected_nodes.difference_update(node_names)
            self._reconnected_nodes.update(node_names)

    def _run_sync_loop(self) -> None:
        next_heartbeat_time = 0.0
        try:
            while not self._stop_event.wait(POLL_SECONDS):
                with self._sync_lock:
                    if self.heartbeat_seconds is not None and time.monotonic() >= next_heartbeat_time:
                        next_heartbeat_time = time.monotonic() + self.heartbeat_seconds
                        self._renew_leases()
                    self._sync_pods()
        except Exception as error:
            self._error = error

    def _renew_leases(self) -> None:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        for node in self.plane.request("GET", "/api/v1/nodes")["items"]:
            if (name := node["metadata"]["name"]) not in self._disconnected_nodes:
                spec = {"holderIdentity": name, "leaseDurationSeconds": 40, "renewTime": now}
                if not self._try_request("PATCH", f"{LEASES}/{name}", {"spec": spec}):
                    self._try_request("POST", LEASES, {"metadata": {"name": name}, "spec": spec})
                if _get_condition_status(node, "Ready") == "Unknown":
                    self._report_ready(name)

    def _report_ready(self, node: str) -> None:
        ready = {"type": "Ready", "status": "True", "reason": "KubeletReady", "lastHeartbeatTime": _format_now()}
        self._try_request("PATCH", f"/api/v1/nodes/{node}/status", {"status": {"conditions": [ready]}})
        self._reconnected_nodes.add(node)

    def _sync_pods(self) -> None:
        for pod in self.plane.request("GET", "/api/v1/pods?fieldSelector=spec.nodeName%21%3D")["items"]:
            metadata, node, phase = pod["metadata"], pod["spec"]["nodeName"], pod["status"]["phase"]
            path = f"/api/v1/namespaces/{metadata['namespace']}/pods/{metadata['name']}"
            if node in self._disconnected_nodes:
                continue
            if "deletionTimestamp" in metadata:
                if metadata.get("deletionGracePeriodSeconds") != 0:
                    self._try_request(
                        "DELETE", path, {"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}}
                    )
            elif phase == "Pending" or (phase == "Running" and node in self._reconnected_nodes):
                patch = {"metadata": {"uid": metadata["uid"]}, "status": self._build_running_status(pod)}
                self._try_request("PATCH", f"{path}/status", patch)
        self._reconnected_nodes.clear()

    def _build_running_status(self, pod: Json) -> Json:
        now, ready = _format_now(), self.is_pod_ready(pod)
        condition_values = {"Initialized": True, "Ready": ready, "ContainersReady": ready, "PodScheduled": True}
        other_conditions = [
            condition for condition in pod["status"].get("conditions", []) if condition["type"] not in condition_values
        ]
        kubelet_conditions = [
            {"type": condition_type, "status": str(value), "lastTransitionTime": now}
            for condition_type, value in condition_values.items()
        ]
        container_status = {"imageID": "", "ready": ready, "restartCount": 0, "state": {"running": {"startedAt": now}}}
        pod_ip = pod["status"].get("podIP") or next(self._pod_ips)
        return {
            "phase": "Running",
            "startTime": pod["status"].get("startTime", now),
            "podIP": pod_ip,
            "podIPs": [{"ip": pod_ip}],
            "conditions": kubelet_conditions + other_conditions,
            "containerStatuses": [
                {"name": container["name"], "image": container["image"], "started": True, **container_status}
                for container in pod["spec"]["containers"]
            ],
        }

    def _try_request(self, method: str, path: str, body: Json) -> bool:
        """Send a request. Return False if the object was deleted, or replaced by another with the same name."""
        try:
            self.plane.request(method, path, body)
        except ApiError as error:
            if error.status not in (404, 409) and "metadata.uid" not in str(error):
                raise
            return False
        return True


def _format_now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _get_condition_status(obj: Json, condition_type: str) -> str | None:
    return next(
        (
            condition["status"]
            for condition in obj["status"].get("conditions", [])
            if condition["type"] == condition_type
        ),
        None,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--heartbeat", type=float, help="renew Leases this often, and run the node controller")
    parser.add_argument("command", nargs="*", help="run this with KUBECONFIG and KUBECTL set, then stop")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with ControlPlane() as plane, Kubelet(plane, heartbeat_seconds=options.heartbeat), suppress(KeyboardInterrupt):
        plane.start_scheduler()
        plane.start_controllers(node_lifecycle=options.heartbeat is not None)
        environment = {"KUBECONFIG": str(plane.kubeconfig), "KUBECTL": str(plane.bin / "kubectl")}
        if options.command:
            sys.exit(subprocess.run(options.command, env=os.environ | environment).returncode)
        print("export", *(f"{name}={value}" for name, value in environment.items()), flush=True)
        signal.pause()


if __name__ == "__main__":
    main()
