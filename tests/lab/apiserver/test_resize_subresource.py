"""A pod's resize subresource over HTTP."""

from tests.lab.harness import PODS, Lab, build_pod, wait_until

STRATEGIC_PATCH = "application/strategic-merge-patch+json"


def test_a_patch_resizes_a_running_pod_and_ignores_other_fields():
    def send_patch(**fields):
        patch = {"spec": {"containers": [{"name": "main", **fields}]}}
        return lab.request_json("PATCH", f"{PODS}/p/resize", patch, STRATEGIC_PATCH)

    def get_container_status():
        return (lab.get_json(f"{PODS}/p")["status"].get("containerStatuses") or [{}])[0]

    container = {"name": "main", "image": "app:1", "resources": {"requests": {"cpu": "1"}}}
    with Lab("--nodes", "count=1") as lab:
        lab.request_ok("POST", PODS, build_pod("p", containers=[container]))
        wait_until(lambda: "state" in get_container_status())
        code, pod = send_patch(image="app:2", resources={"requests": {"cpu": "2"}})
        assert (code, pod["spec"]["containers"][0]["image"], pod["metadata"]["generation"]) == (200, "app:1", 2)
        wait_until(lambda: get_container_status().get("allocatedResources") == {"cpu": "2"})
        assert send_patch(resources={"requests": {"cpu": None}})[0] == 422
        assert send_patch(resources={"requests": {"cpu": "many"}})[0] == 400
        assert lab.request_json("POST", f"{PODS}/p/resize", {})[0] == 405
