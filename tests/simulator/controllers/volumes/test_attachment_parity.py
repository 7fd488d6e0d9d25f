"""A volume must be attached to the same nodes in berth as by the real attach/detach controller.

The test acts as the CSI attacher, and reports `volumesInUse` as a kubelet would.
"""

from contextlib import suppress
from functools import partial

import pytest

from berth.api.types.nodes import Taint
from berth.api.well_known import OUT_OF_SERVICE_TAINT
from berth.simulator import faults
from berth.simulator.apiserver import operations
from reference.control_plane import ApiError, ControlPlane, get_object_path
from reference.kubelet import Kubelet
from tests.simulator.cluster_builders import build_toleration, fail_nodes
from tests.simulator.volume_builders import MOUNT, build_storage
from tests.simulator.workload_builders import ClusterHarness, build_document, build_node, build_pod
from tests.support.polling import wait_until

pytestmark = pytest.mark.kubernetes

ATTACHMENTS = "/apis/storage.k8s.io/v1/volumeattachments"
DRIVER = "disk.example.com"
wait_until_stable = partial(wait_until, timeout=90, interval=0.1, stable_poll_count=15)


@pytest.fixture(scope="module")
def kubelet(kubernetes_bin):
    with ControlPlane() as plane, Kubelet(plane, heartbeat_seconds=0.5) as kubelet:
        plane.start_controllers("--node-monitor-grace-period=6s", "--node-monitor-period=500ms", node_lifecycle=True)
        yield kubelet


class VolumeComparison:
    """One volume and two nodes, all named after `name`, in both clusters."""

    def __init__(self, kubelet, name, access_mode="ReadWriteOnce"):
        self.kubelet, self.plane, self.name, self.harness = kubelet, kubelet.plane, name, ClusterHarness()
        self.first_node, self.second_node = f"{name}-1", f"{name}-2"
        self.create(build_document("Namespace", name))
        for node_name in (self.first_node, self.second_node):
            manifest = build_node(node_name, node_name)
            manifest["metadata"]["annotations"] = {"volumes.kubernetes.io/controller-managed-attach-detach": "true"}
            self.create(manifest)
        volume, claim = build_storage({"csi": {"driver": DRIVER, "volumeHandle": name}}, access_mode, name)
        self.create(volume)
        self.create(claim, namespaced=True)
        wait_until_stable(lambda: self.plane.request("GET", get_object_path(claim))["status"]["phase"], "Bound")

    def create(self, manifest, namespaced=False):
        if namespaced:
            manifest["metadata"]["namespace"] = self.name
        self.plane.create(manifest)
        self.harness.apply(manifest)

    def create_pod(self, name, node_name, **spec):
        self.create(build_pod(name, nodeName=node_name, **MOUNT, **spec), namespaced=True)

    def delete_pod(self, name, grace_seconds):
        self.plane.request("DELETE", f"/api/v1/namespaces/{self.name}/pods/{name}?gracePeriodSeconds={grace_seconds}")
        self.harness.run_action(
            operations.delete_object, self.harness.get("Pod", name, self.name), grace_seconds=grace_seconds
        )

    def fail_first_node(self):
        in_use = {"status": {"volumesInUse": [f"kubernetes.io/csi/{DRIVER}^{self.name}"]}}
        self.plane.request("PATCH", f"/api/v1/nodes/{self.first_node}/status", in_use)
        self.kubelet.disconnect_nodes(self.first_node)
        self.harness.run_action(fail_nodes, self.first_node)

    def get_real_nodes(self):
        attachments = self.plane.request("GET", ATTACHMENTS)["items"]
        attachments = [
            attachment
            for attachment in attachments
            if attachment["spec"]["source"]["persistentVolumeName"] == self.name
        ]
        for attachment in attachments:
            if not attachment["status"]["attached"]:
                with suppress(ApiError):  # deleted meanwhile
                    path = f"{ATTACHMENTS}/{attachment['metadata']['name']}/status"
                    self.plane.request("PATCH", path, {"status": {"attached": True}})
        return sorted(attachment["spec"]["nodeName"] for attachment in attachments)

    def assert_attached_to(self, *expected):
        assert sorted({pod.node for pod in self.harness.list_objects("Pod") if pod.status.pod_ip}) == list(expected)
        wait_until_stable(self.get_real_nodes, list(expected))

    def get_real_messages(self):
        events = self.plane.request("GET", f"/api/v1/namespaces/{self.name}/events")["items"]
        return [event["message"] for event in events if event["reason"] == "FailedAttachVolume"]


def test_the_second_node_waits_for_the_first_pod_to_stop(kubelet):
    clusters = VolumeComparison(kubelet, "handover")
    clusters.create_pod("old", clusters.first_node)
    clusters.assert_attached_to(clusters.first_node)
    clusters.create_pod("new", clusters.second_node)
    [message] = clusters.harness.get_event_messages("FailedAttachVolume")
    wait_until_stable(clusters.get_real_messages, [message])
    clusters.assert_attached_to(clusters.first_node)
    clusters.delete_pod("old", 30)
    clusters.assert_attached_to(clusters.second_node)


def test_a_read_write_many_volume_attaches_to_both_nodes(kubelet):
    clusters = VolumeComparison(kubelet, "many", "ReadWriteMany")
    clusters.create_pod("old", clusters.first_node)
    clusters.create_pod("new", clusters.second_node)
    clusters.assert_attached_to(clusters.first_node, clusters.second_node)


def test_failed_node_keeps_the_volume_until_it_is_out_of_service(kubelet):
    clusters = VolumeComparison(kubelet, "dead")
    clusters.create_pod("old", clusters.first_node, tolerations=[build_toleration("node.kubernetes.io/unreachable", 1)])
    clusters.assert_attached_to(clusters.first_node)
    clusters.fail_first_node()
    clusters.create_pod("new", clusters.second_node)
    path = "/api/v1/namespaces/dead/pods/old"
    wait_until_stable(lambda: "deletionTimestamp" in clusters.plane.request("GET", path)["metadata"], True)
    clusters.assert_attached_to(clusters.first_node)
    path = f"/api/v1/nodes/{clusters.first_node}"
    taints = [
        *clusters.plane.request("GET", path)["spec"]["taints"],
        {"key": OUT_OF_SERVICE_TAINT, "effect": "NoExecute"},
    ]
    clusters.plane.request("PATCH", path, {"spec": {"taints": taints}})
    clusters.harness.run_action(faults.taint_node, clusters.first_node, Taint(OUT_OF_SERVICE_TAINT, "", "NoExecute"))
    clusters.assert_attached_to(clusters.second_node)
