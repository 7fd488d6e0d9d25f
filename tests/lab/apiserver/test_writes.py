"""The write path: custom resources from `-f`, server-side apply, version conversion, deletion and rollback."""

import json
import sys
from contextlib import closing
lazy import resource  # not available on Windows

import pytest

from berth.analysis.inputs import Inputs
from berth.api.codec import from_document
from berth.api.errors import InputError
from berth.api.types.nodes import Node
from berth.lab import bootstrap
from berth.lab.persistence.state_file import StateFile
from berth.lab.startup import start_engine
from berth.simulator.apiserver import operations
from berth.simulator.apiserver.errors import StatusError
from berth.simulator.scheduling import SchedulerController
from reference.control_plane import ControlPlane
from tests.lab.harness import (
    APPLY_PATCH,
    CONFIG_MAPS,
    DEFINITIONS,
    DEPLOYMENTS,
    MERGE_PATCH,
    PODS,
    Lab,
    build_config_map,
    build_definition,
    build_deployment,
    build_pod,
    wait_until,
)
from tests.lab.test_real_clients import request_control_plane

AUTOSCALERS = "/apis/autoscaling/{}/namespaces/default/horizontalpodautoscalers"


@pytest.fixture(scope="module", params=["lab", pytest.param("real", marks=pytest.mark.kubernetes)])
def send_request(request):
    """The same assertions run against the lab and against a real API server."""
    if request.param == "lab":
        with Lab("--empty") as lab:
            yield lab.request_json
    else:
        request.getfixturevalue("kubernetes_bin")
        with ControlPlane() as control_plane:
            yield lambda *arguments: request_control_plane(control_plane, *arguments)


def build_custom_resource(kind, name, **spec):
    return {"apiVersion": "example.com/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def build_autoscaler(name, version="v2", **spec):
    spec |= {"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}, "maxReplicas": 5}
    kind = "HorizontalPodAutoscaler"
    return {"apiVersion": f"autoscaling/{version}", "kind": kind, "metadata": {"name": name}, "spec": spec}


def write_manifests(path, *documents):
    path.write_text("\n---\n".join(map(json.dumps, documents)))
    return path


def test_startup_manifests_get_scope_status_and_defaults_from_the_api(tmp_path):
    cluster_scoped = build_definition("gadgets", "Gadget")
    cluster_scoped["spec"]["scope"] = "Cluster"
    gadget = build_custom_resource("Gadget", "g", colour="red")
    gadget["metadata"]["namespace"] = "ignored"
    resources = (gadget, build_custom_resource("Widget", "w", colour="red"), build_custom_resource("Unknown", "u"))
    path = write_manifests(tmp_path / "all.yaml", *resources, cluster_scoped, build_definition())
    with Lab("-f", path) as lab:
        stored = lab.get_json("/apis/example.com/v1/gadgets/g")
        assert (stored["spec"], stored["metadata"].get("namespace")) == ({"colour": "red", "size": 1}, None)
        assert lab.get_json("/apis/example.com/v1/namespaces/default/widgets/w")["spec"]["size"] == 1
        conditions = lab.get_json(f"{DEFINITIONS}/gadgets.example.com")["status"]["conditions"]
        assert {condition["type"]: condition["status"] for condition in conditions}["Established"] == "True"
        assert "Unknown 'u' was not applied" in lab.read_stderr()


def test_an_invalid_custom_resource_in_startup_manifests_is_an_input_error(tmp_path):
    path = write_manifests(tmp_path / "all.yaml", build_definition(), build_custom_resource("Widget", "w", size=2))
    with pytest.raises(InputError, match=r"all.yaml:3.*spec.colour: Required value"):
        start_engine(Inputs(files=path), None, lambda _: None)


def test_startup_manifests_update_a_saved_cluster(tmp_path):
    state, path = tmp_path / "lab.db", tmp_path / "all.yaml"
    autoscaler = build_autoscaler("h", metrics=METRICS[:1])
    write_manifests(path, build_definition(), build_custom_resource("Widget", "w", colour="red", size=3), autoscaler)
    with closing(StateFile(state)) as file:
        start_engine(Inputs(files=path), file, lambda _: None)
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop"}}
    autoscaler = build_autoscaler("h", "v1", targetCPUUtilizationPercentage=50)
    write_manifests(path, namespace, build_custom_resource("Widget", "w", colour="blue"), autoscaler)
    with Lab("--state", state, "-f", path) as lab:
        assert lab.get_json("/apis/example.com/v1/namespaces/default/widgets/w")["spec"] == {
            "colour": "blue",
            "size": 1,
        }
        assert lab.list_names("/api/v1/namespaces/shop/serviceaccounts") == ["default"]
        metrics = lab.get_json(f"{AUTOSCALERS.format('v2')}/h")["spec"]["metrics"]
        assert [metric["resource"]["name"] for metric in metrics] == ["memory", "cpu"]


def test_server_side_apply_follows_list_and_map_types(send_request):
    text = {"type": "string"}
    port = {
        "type": "object",
        "required": ["port"],
        "properties": {"port": {"type": "integer"}, "protocol": text | {"default": "TCP"}, "name": text},
    }
    properties = {
        "ports": {
            "type": "array",
            "items": port,
            "x-kubernetes-list-type": "map",
            "x-kubernetes-list-map-keys": ["port", "protocol"],
        },
        "tags": {"type": "array", "items": text, "x-kubernetes-list-type": "set"},
        "args": {"type": "array", "items": text},
        "selector": {"type": "object", "additionalProperties": text, "x-kubernetes-map-type": "atomic"},
        "options": {"type": "object", "additionalProperties": text},
    }
    crd, collection = build_definition(), "/apis/example.com/v1/namespaces/default/widgets"
    schema = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    schema["properties"]["spec"] = {"type": "object", "properties": properties}
    assert send_request("POST", DEFINITIONS, crd)[0] == 201
    wait_until(lambda: '"Established"' in json.dumps(send_request("GET", f"{DEFINITIONS}/widgets.example.com")))
    wait_until(lambda: "example.com" in [group["name"] for group in send_request("GET", "/apis")[1]["groups"]])

    def apply_spec(manager, force="false", **spec):
        document = build_custom_resource("Widget", "w", **spec)
        document["metadata"]["finalizers"] = [f"example.com/{manager}"]
        return send_request("PATCH", f"{collection}/w?fieldManager={manager}&force={force}", document, APPLY_PATCH)

    apply_spec("a", ports=[{"port": 80}], tags=["a"], args=["a"], selector={"a": "1"}, options={"a": "1"})
    second = {"ports": [{"port": 80, "protocol": "UDP"}], "tags": ["b"], "options": {"b": "2"}}
    code, merged = apply_spec("b", **second)
    assert (code, merged["metadata"]["finalizers"]) == (200, ["example.com/a", "example.com/b"])
    assert merged["spec"] == {
        "ports": [{"port": 80, "protocol": "TCP"}, {"port": 80, "protocol": "UDP"}],
        "tags": ["a", "b"],
        "args": ["a"],
        "selector": {"a": "1"},
        "options": {"a": "1", "b": "2"},
    }
    code, conflict = apply_spec("b", **second, args=["b"], selector={"b": "2"})
    assert (code, {cause["field"] for cause in conflict["details"]["causes"]}) == (
        409,
        {".spec.args", ".spec.selector"},
    )
    assert apply_spec("b", "true", **second, selector={"b": "2"})[1]["spec"]["selector"] == {"b": "2"}
    assert apply_spec("a", tags=["c"])[1]["spec"] == second | {"selector": {"b": "2"}, "tags": ["b", "c"]}
    for spec in ({"tags": ["a", "a"]}, {"ports": [{"port": 80}, {"port": 80, "protocol": "TCP"}]}):
        code, reply = send_request("POST", collection, build_custom_resource("Widget", "duplicate", **spec))
        assert (code, [cause["reason"] for cause in reply["details"]["causes"]]) == (422, ["FieldValueDuplicate"])


@pytest.mark.parametrize(
    ("collection", "document", "expected"),
    [
        (DEPLOYMENTS, build_deployment("held", 0), 2),
        (PODS, build_pod("held", nodeName="n"), 2),
        (CONFIG_MAPS, build_config_map("held"), None),
    ],
    ids=["finalizer", "grace period", "no generation"],
)
def test_only_the_first_deletion_increments_the_generation(send_request, collection, document, expected):
    document["metadata"]["finalizers"] = ["example.com/hold"]
    assert send_request("POST", collection, document)[0] == 201
    for query in ("", "?gracePeriodSeconds=0"):
        send_request("DELETE", f"{collection}/held{query}")
        assert send_request("GET", f"{collection}/held")[1]["metadata"].get("generation") == expected


IDENTIFIER = {"name": "requests", "selector": {"matchLabels": {"a": "b"}}}
AVERAGE, TOTAL = {"type": "AverageValue", "averageValue": "5"}, {"type": "Value", "value": "7"}
UTILIZATION = {"type": "Utilization", "averageUtilization": 60}
SERVICE = {"apiVersion": "v1", "kind": "Service", "name": "web"}
METRICS = [
    {"type": "Resource", "resource": {"name": "memory", "target": UTILIZATION}},
    {"type": "Resource", "resource": {"name": "cpu", "target": AVERAGE}},
    {"type": "ContainerResource", "containerResource": {"name": "cpu", "container": "c", "target": UTILIZATION}},
    {"type": "Pods", "pods": {"metric": IDENTIFIER, "target": AVERAGE}},
    {"type": "Object", "object": {"describedObject": SERVICE, "metric": IDENTIFIER, "target": TOTAL}},
    {"type": "External", "external": {"metric": IDENTIFIER, "target": TOTAL}},
    {"type": "External", "external": {"metric": IDENTIFIER, "target": AVERAGE}},
    {"type": "Resource", "resource": {"name": "cpu", "target": UTILIZATION}},
]


def test_an_autoscaler_written_as_v1_keeps_its_v2_fields(send_request):
    v1, v2 = (f"{AUTOSCALERS.format(version)}/h" for version in ("v1", "v2"))
    rule = {"stabilizationWindowSeconds": 9, "selectPolicy": "Min"}
    rule["policies"] = [{"type": "Pods", "value": 1, "periodSeconds": 30}]
    document = build_autoscaler("h", metrics=METRICS, behavior={"scaleUp": rule, "scaleDown": rule})
    assert send_request("POST", AUTOSCALERS.format("v2"), document)[0] == 201
    current = {"name": "cpu", "current": {"averageUtilization": 30, "averageValue": "1"}}
    status = {
        "desiredReplicas": 1,
        "currentMetrics": [{"type": "Resource", "resource": current}],
        "conditions": [{"type": "AbleToScale", "status": "True", "lastTransitionTime": "2025-01-01T00:00:00Z"}],
    }
    before = send_request("PATCH", f"{v2}/status", {"status": status}, MERGE_PATCH)[1]
    code, as_v1 = send_request("PATCH", v1, {"metadata": {"labels": {"a": "b"}}}, MERGE_PATCH)
    assert (code, as_v1["spec"]["targetCPUUtilizationPercentage"]) == (200, 60)
    assert as_v1["status"]["currentCPUUtilizationPercentage"] == 30
    annotations = {name.partition("/")[2]: json.loads(text) for name, text in as_v1["metadata"]["annotations"].items()}
    assert annotations["conditions"] == status["conditions"]
    assert annotations["current-metrics"][0]["resource"]["currentAverageValue"] == "1"
    assert annotations["behavior"]["ScaleUp"] == {
        "StabilizationWindowSeconds": 9,
        "SelectPolicy": "Min",
        "Policies": [{"Type": "Pods", "Value": 1, "PeriodSeconds": 30}],
        "Tolerance": None,
    }
    name, selector = IDENTIFIER.values()
    assert [metric[metric["type"][0].lower() + metric["type"][1:]] for metric in annotations["metrics"]] == [
        {"name": "memory", "targetAverageUtilization": 60},
        {"name": "cpu", "targetAverageValue": "5"},
        {"name": "cpu", "container": "c", "targetAverageUtilization": 60},
        {"metricName": name, "selector": selector, "targetAverageValue": "5"},
        {"target": SERVICE, "metricName": name, "selector": selector, "targetValue": "7"},
        {"metricName": name, "metricSelector": selector, "targetValue": "7"},
        {"metricName": name, "metricSelector": selector, "targetAverageValue": "5"},
    ]
    after = send_request("GET", v2)[1]
    assert (after["spec"], after["status"], after["metadata"].get("annotations")) == (
        before["spec"],
        before["status"],
        None,
    )
    assert send_request("PUT", v1, build_autoscaler("h", "v1", targetCPUUtilizationPercentage=60))[0] == 200
    replaced = send_request("GET", v2)[1]
    assert (replaced["spec"]["metrics"], replaced["status"]) == (METRICS[-1:], before["status"])


@pytest.mark.parametrize(
    ("index", "text"), list(enumerate(["{", "3", "[3]", '[{"type": "Pods", "pods": {"selector": 3}}]']))
)
def test_a_malformed_conversion_annotation_is_ignored(send_request, index, text):
    document = build_autoscaler(f"malformed-{index}", "v1", targetCPUUtilizationPercentage=60)
    document["metadata"]["annotations"] = {
        f"autoscaling.alpha.kubernetes.io/{name}": text for name in ("metrics", "behavior")
    }
    assert send_request("POST", AUTOSCALERS.format("v1"), document)[0] == 201
    spec = send_request("GET", f"{AUTOSCALERS.format('v2')}/malformed-{index}")[1]["spec"]
    assert (spec["metrics"], spec.get("behavior")) == (METRICS[-1:], None)


def create_deployment(cluster):
    document = build_deployment("web")
    document["metadata"]["namespace"] = "default"
    operations.create_object(cluster, from_document(document))


@pytest.mark.parametrize(
    "write",
    [
        create_deployment,
        lambda cluster: operations.delete_object(cluster, cluster.store.get(Node, "worker-1")),
        lambda cluster: bootstrap.set_scheduler_enabled(cluster, enabled=False),
    ],
    ids=["create", "delete", "scheduler switch"],
)
def test_a_write_that_cannot_be_saved_is_rolled_back_and_not_published(tmp_path, write):
    with closing(StateFile(tmp_path / "lab.db")) as file:
        engine, _ = start_engine(Inputs(), file, lambda _: None)
        cluster = engine.cluster

        def capture_state():
            cluster.run_until_idle()
            engine.publish_changes()
            return (
                {(obj.table, obj.key): obj.version for obj in cluster.store},
                [len(engine.watch_cache.get_log(table).entries) for table in ("Deployment", "Node", "Pod")],
                cluster.get_controller(SchedulerController).enabled,
                file.read_entries(),
            )

        before = capture_state()
        file._db.execute("PRAGMA query_only = ON")
        with pytest.raises(StatusError, match=r"rolled back.*readonly") as raised, engine.begin_write():
            write(cluster)
        assert (raised.value.code, capture_state()) == (500, before)
        file._db.execute("PRAGMA query_only = OFF")
        with engine.begin_write():
            write(cluster)
        assert file.read_entries() != before[-1]


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_the_lab_keeps_serving_while_its_state_file_cannot_grow(tmp_path):
    with Lab("--empty", "--state", tmp_path / "lab.db") as lab:
        events = lab.open_watch(f"{CONFIG_MAPS}?watch=1")
        limits = resource.prlimit(lab.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(lab.process.pid, resource.RLIMIT_FSIZE, ((tmp_path / "lab.db").stat().st_size, limits[1]))
        assert lab.request_json("POST", CONFIG_MAPS, build_config_map("rejected", text="x" * 500_000))[0] == 500
        assert lab.list_names(CONFIG_MAPS) == []
        resource.prlimit(lab.process.pid, resource.RLIMIT_FSIZE, limits)
        lab.request_ok("POST", CONFIG_MAPS, build_config_map("accepted"))
        assert next(events)["object"]["metadata"]["name"] == "accepted"
    with Lab("--state", tmp_path / "lab.db") as lab:
        assert lab.list_names(CONFIG_MAPS) == ["accepted"]
