from msgspec.structs import replace

from berth.api.codec import from_document
from berth.api.releases import LATEST_RELEASE
from berth.api.well_known import HOSTNAME_LABEL
from berth.scheduler.scheduler import Scheduler


def test_a_pod_count_per_node_can_exceed_int16():
    scheduler, labels = Scheduler(LATEST_RELEASE), {"app": "web"}
    for name in "ab":
        metadata, status = {"name": name, "labels": {HOSTNAME_LABEL: name}}, {"allocatable": {"pods": "100k"}}
        scheduler.observe_change(None, from_document({"kind": "Node", "metadata": metadata, "status": status}))
    constraint = {"topologyKey": HOSTNAME_LABEL, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    spec = {"topologySpreadConstraints": [constraint | {"labelSelector": {"matchLabels": labels}}]}
    pod = from_document({"kind": "Pod", "metadata": {"name": "web", "labels": labels}, "spec": spec})
    for index in range(33_000):
        scheduler.observe_change(None, replace(pod, key=f"default/web-{index}", node="a"))
        if index == 10:
            assert scheduler.schedule_pod(pod).node == "b"
    (reason,) = scheduler.explain_pod(pod).reasons["a"]
    assert "a has 33000 pods" in reason.text
