"""The lab shows a pod that waits for a ReadWriteOnce volume as a real cluster does."""

from tests.lab.harness import PODS, TABLE_MEDIA_TYPE, build_pod, get_collection_path, wait_until
from tests.simulator.volume_builders import MOUNT, build_storage


def test_a_pod_stays_in_container_creating_until_its_volume_is_free(lab):
    def get_status(name):
        return lab.get_json(f"{PODS}/{name}", Accept=TABLE_MEDIA_TYPE)["rows"][0]["cells"][2]

    for manifest in build_storage():
        lab.request_ok("POST", get_collection_path(manifest), manifest)
    lab.request_ok("POST", PODS, build_pod("old", nodeName="worker-1", **MOUNT))
    wait_until(lambda: get_status("old"), "Running")
    lab.request_ok("POST", PODS, build_pod("new", nodeName="worker-2", **MOUNT))
    wait_until(lambda: get_status("new"), "ContainerCreating")
    events = lab.get_json("/api/v1/namespaces/default/events")["items"]
    warnings = [(event["involvedObject"]["name"], event["reason"]) for event in events if event["type"] == "Warning"]
    assert warnings == [("new", "FailedAttachVolume")]
    lab.request_ok("DELETE", f"{PODS}/old")
    wait_until(lambda: get_status("new"), "Running")
