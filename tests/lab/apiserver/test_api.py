"""The Kubernetes API's conventions, over plain HTTPS."""

from base64 import b64encode
from itertools import islice

import pytest

from berth.api.kinds import list_served_kinds
from berth.lab.apiserver.watch_cache import MAX_LOG_BYTES
from tests.lab.harness import (
    APPLY_PATCH,
    CONFIG_MAPS,
    DEFINITIONS,
    DEPLOYMENTS,
    MERGE_PATCH,
    PODS,
    TABLE_MEDIA_TYPE,
    build_config_map,
    build_definition,
    build_deployment,
    build_pod,
    wait_until,
)
from tests.releases import RECORDED_RELEASE


def get_resource_version(document):
    return document["metadata"]["resourceVersion"]


def test_every_kind_that_discovery_lists_can_be_listed_as_objects_and_as_a_table(lab):
    for kind in (kind for kind in list_served_kinds(RECORDED_RELEASE) if "list" in kind.verbs):
        root = f"/{'apis' if kind.group else 'api'}/{kind.api_version}"
        assert kind.plural in [resource["name"] for resource in lab.get_json(root)["resources"]]
        object_list, table = (
            lab.get_json(f"{root}/{kind.plural}"),
            lab.get_json(f"{root}/{kind.plural}", Accept=TABLE_MEDIA_TYPE),
        )
        assert object_list["kind"] == f"{kind.kind}List"
        assert [len(row["cells"]) for row in table["rows"]] == [len(table["columnDefinitions"])] * len(
            object_list["items"]
        )


def test_later_pages_are_consistent_with_the_first(lab):
    for name in "abc":
        lab.request_ok("POST", CONFIG_MAPS, build_config_map(f"page-{name}", {"test": "pages"}))
    first = lab.get_json(f"{CONFIG_MAPS}?labelSelector=test=pages&limit=2")
    lab.request_ok("DELETE", f"{CONFIG_MAPS}/page-c")
    assert first["metadata"]["remainingItemCount"] == 1
    assert lab.list_names(f"{CONFIG_MAPS}?limit=2&continue={first['metadata']['continue']}") == ["page-c"]
    assert lab.request_json("GET", f"{CONFIG_MAPS}?continue=unknown.2")[0] == 410


def test_watch_replays_changes_and_reports_selector_transitions(lab):
    resource_version = get_resource_version(lab.get_json(CONFIG_MAPS))
    lab.request_ok("POST", CONFIG_MAPS, build_config_map("seen"))
    for labels in ({"seen": "yes"}, {"more": "too"}, {"seen": None}, {"seen": "yes"}):
        lab.request_ok("PATCH", f"{CONFIG_MAPS}/seen", {"metadata": {"labels": labels}}, MERGE_PATCH)
    watch = lab.open_watch(f"{CONFIG_MAPS}?watch=1&labelSelector=seen&resourceVersion={resource_version}")
    lab.request_ok("DELETE", f"{CONFIG_MAPS}/seen")
    events = list(islice(watch, 5))
    assert [event["type"] for event in events] == ["ADDED", "MODIFIED", "DELETED", "ADDED", "DELETED"]
    versions = [int(get_resource_version(event["object"])) for event in events]
    assert versions == sorted(set(versions))


def test_legacy_watch_path(lab):
    for path, name in [("/api/v1/watch/nodes/worker-2", "worker-2"), ("/apis/apps/v1/watch/daemonsets", "kube-proxy")]:
        assert next(lab.open_watch(path))["object"]["metadata"]["name"] == name


def test_streamed_list_ends_initial_events_with_a_bookmark(lab):
    query = "watch=1&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true"
    *nodes, bookmark = islice(lab.open_watch(f"/api/v1/nodes?{query}"), 8)
    assert {event["type"] for event in nodes} == {"ADDED"}
    assert bookmark["object"]["metadata"]["annotations"] == {"k8s.io/initial-events-end": "true"}


def test_stalled_watcher_gets_410(lab):
    secrets = "/api/v1/namespaces/default/secrets"
    resource_version = get_resource_version(
        lab.request_ok("POST", secrets, {"metadata": {"name": "big"}, "data": {"a": "AAAA" * 200_000}})
    )
    stalled = lab.open_watch(f"{secrets}?watch=1&resourceVersion={resource_version}")
    write_count = 2 * MAX_LOG_BYTES // 800_000
    for index in range(write_count):
        lab.send_request("PATCH", f"{secrets}/big", {"metadata": {"labels": {"n": str(index)}}}, MERGE_PATCH).read()
    *delivered, last = stalled
    assert len(delivered) < write_count // 2
    assert (last["type"], last["object"]["code"]) == ("ERROR", 410)
    assert (
        next(lab.open_watch(f"{secrets}?watch=1&resourceVersion={resource_version}"))["object"]["reason"] == "Expired"
    )


def test_stale_write_conflicts_and_no_op_write_keeps_the_resource_version(lab):
    first = lab.request_ok("POST", CONFIG_MAPS, build_config_map("raced", a="1"))
    assert lab.request_ok("PUT", f"{CONFIG_MAPS}/raced", first) == first
    lab.request_ok("PUT", f"{CONFIG_MAPS}/raced", first | {"data": {"a": "2"}})
    assert lab.request_json("PUT", f"{CONFIG_MAPS}/raced", first | {"data": {"a": "3"}})[1]["reason"] == "Conflict"
    assert lab.request_json("DELETE", f"{CONFIG_MAPS}/raced", {"preconditions": {"uid": "another"}})[0] == 409


def test_delete_collection_returns_the_deleted_objects(lab):
    created = [
        lab.request_ok("POST", CONFIG_MAPS, build_config_map(f"collected-{name}", {"test": "collection"}))
        for name in "ab"
    ]
    reply = lab.request_ok("DELETE", f"{CONFIG_MAPS}?labelSelector=test=collection")
    assert (reply["kind"], reply["items"]) == ("ConfigMapList", created)
    assert lab.request_ok("DELETE", f"{CONFIG_MAPS}?labelSelector=test=collection")["items"] == []


def test_put_creates_only_kinds_that_allow_create_on_update(lab):
    leases = "/apis/coordination.k8s.io/v1/namespaces/default/leases"
    lease = {"metadata": {"name": "put", "resourceVersion": "5"}, "spec": {"holderIdentity": "me"}}
    assert lab.request_json("PUT", f"{leases}/other", lease)[0] == 400
    assert lab.request_json("PUT", f"{leases}/put", {"metadata": {"name": "put", "uid": "gone"}})[0] == 409
    assert lab.request_json("PUT", f"{leases}/put", lease)[0] == 201
    assert lab.get_json(f"{leases}/put")["spec"] == lease["spec"]
    assert lab.request_json("PUT", f"{CONFIG_MAPS}/put", build_config_map("put"))[0] == 404
    status = lab.request_json("POST", leases, {"metadata": {"name": "put"}})[1]
    details = {"name": "put", "kind": "leases", "group": "coordination.k8s.io"}
    assert (status["reason"], status["details"]) == ("AlreadyExists", details)


def test_scale_subresource_has_table_columns(lab):
    lab.request_ok("POST", DEPLOYMENTS, build_deployment("tabled", 2))
    wait_until(
        lambda: lab.get_json(f"{DEPLOYMENTS}/tabled/scale", Accept=TABLE_MEDIA_TYPE)["rows"][0]["cells"][:3],
        ["tabled", 2, 2],
    )


def test_dry_run_is_admitted_but_not_stored_or_published(lab):
    existing = lab.request_ok("POST", CONFIG_MAPS, build_config_map("dry"))
    watch = lab.open_watch(f"{CONFIG_MAPS}?watch=1&resourceVersion={get_resource_version(existing)}")
    assert len(lab.request_ok("POST", f"{PODS}?dryRun=All", build_pod("dry"))["spec"]["tolerations"]) == 2
    assert lab.request_ok("PATCH", f"{CONFIG_MAPS}/dry?dryRun=All", {"data": {"a": "1"}}, MERGE_PATCH)["data"] == {
        "a": "1"
    }
    lab.request_ok("DELETE", f"{CONFIG_MAPS}/dry", {"dryRun": ["All"]})
    assert (lab.request_json("GET", f"{PODS}/dry")[0], lab.get_json(f"{CONFIG_MAPS}/dry")) == (404, existing)
    lab.request_ok("POST", CONFIG_MAPS, build_config_map("stored"))
    assert next(watch)["object"]["metadata"]["name"] == "stored"


def test_finalizer_blocks_deletion_until_removed(lab):
    lab.request_ok("POST", CONFIG_MAPS, {"metadata": {"name": "held", "finalizers": ["example.com/hold"]}})
    assert "deletionTimestamp" in lab.request_ok("DELETE", f"{CONFIG_MAPS}/held")["metadata"]
    code, status = lab.request_json(
        "PATCH", f"{CONFIG_MAPS}/held", {"metadata": {"finalizers": ["example.com/late"]}}, MERGE_PATCH
    )
    assert (code, "no new finalizers can be added" in status["message"]) == (422, True)
    lab.request_ok("PATCH", f"{CONFIG_MAPS}/held", {"metadata": {"finalizers": None}}, MERGE_PATCH)
    assert lab.request_json("GET", f"{CONFIG_MAPS}/held")[0] == 404


@pytest.mark.parametrize(("size", "code"), [(2**20, 201), (2**20 + 1, 422)])
@pytest.mark.parametrize(
    ("plural", "field", "is_base64"),
    [("configmaps", "data", False), ("configmaps", "binaryData", True), ("secrets", "stringData", False)],
)
def test_config_map_and_secret_size_limit(lab, plural, field, is_base64, size, code):
    value = b64encode(b"a" * size).decode() if is_base64 else "a" * size
    body = {"metadata": {"name": "full"}, field: {"a": value}}
    assert lab.request_json("POST", f"/api/v1/namespaces/default/{plural}?dryRun=All", body)[0] == code


@pytest.mark.parametrize(
    "path",
    [
        "default/services/kubernetes",
        "default/serviceaccounts/default",
        "kube-system/pods/kube-scheduler-control-plane-1",
    ],
)
def test_deleted_system_object_is_recreated(lab, path):
    path = f"/api/v1/namespaces/{path}"
    uid = lab.request_ok("DELETE", path)["metadata"]["uid"]
    wait_until(lambda: lab.request_json("GET", path)[1]["metadata"].get("uid") not in (None, uid))


def test_status_is_written_only_through_its_subresource(lab):
    lab.request_ok("POST", PODS, build_pod("split", schedulerName="nobody"))
    change = {"spec": {"activeDeadlineSeconds": 9}, "status": {"message": "hello"}}
    by_status = lab.request_ok("PATCH", f"{PODS}/split/status", change, MERGE_PATCH)
    assert (by_status["status"]["message"], by_status["spec"].get("activeDeadlineSeconds")) == ("hello", None)
    by_spec = lab.request_ok("PATCH", f"{PODS}/split", change | {"status": {"message": "lost"}}, MERGE_PATCH)
    assert (by_spec["status"]["message"], by_spec["spec"]["activeDeadlineSeconds"]) == ("hello", 9)


def test_blocked_eviction_names_the_disruption_budget(lab):
    lab.request_ok("POST", PODS, build_pod("guarded"))
    budget = {"metadata": {"name": "all"}, "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "guarded"}}}}
    lab.request_ok("POST", "/apis/policy/v1/namespaces/default/poddisruptionbudgets", budget)
    wait_until(lambda: lab.get_json(f"{PODS}/guarded")["status"]["phase"], "Running")
    code, status = lab.request_json("POST", f"{PODS}/guarded/eviction", {"metadata": {"name": "guarded"}})
    assert code == 429
    assert status["details"]["causes"][0]["message"].startswith("The disruption budget all needs 1 healthy pods")


def test_server_side_apply_removes_omitted_fields_and_reports_conflicts(lab):
    def apply_as(manager, document):
        return lab.request_json("PATCH", f"{DEPLOYMENTS}/owned?fieldManager={manager}", document, APPLY_PATCH)

    assert apply_as("one", build_deployment("owned", 1, nodeSelector={"disk": "ssd"}))[0] == 201
    assert "nodeSelector" not in apply_as("one", build_deployment("owned", 1))[1]["spec"]["template"]["spec"]
    lab.request_ok(
        "PATCH", f"{DEPLOYMENTS}/owned/scale?fieldManager=autoscaler", {"spec": {"replicas": 2}}, MERGE_PATCH
    )
    code, status = apply_as("one", build_deployment("owned", 1))
    assert (code, status["message"]) == (
        409,
        'Apply failed with 1 conflict: conflict with "autoscaler": .spec.replicas',
    )
    assert apply_as("one&force=true", build_deployment("owned", 1))[1]["spec"]["replicas"] == 1


def test_custom_resource_is_defaulted_validated_scaled_and_deleted_with_its_definition(lab):
    widgets = "/apis/example.com/v1/namespaces/default/widgets"
    lab.request_ok("POST", DEFINITIONS, build_definition())
    created = lab.request_ok("POST", widgets, {"metadata": {"name": "w"}, "spec": {"colour": "red", "typo": 1}})
    assert created["spec"] == {"colour": "red", "size": 1}
    assert lab.request_json("POST", widgets, {"metadata": {"name": "x"}, "spec": {"size": "big"}})[0] == 422
    assert lab.request_ok("PATCH", f"{widgets}/w/scale", {"spec": {"replicas": 3}}, MERGE_PATCH)["spec"] == {
        "replicas": 3
    }
    assert lab.get_json(widgets, Accept=TABLE_MEDIA_TYPE)["rows"][0]["cells"] == ["w", "red"]
    for change in ({"scope": "Cluster"}, {"names": {"kind": "Gadget"}}):
        code, status = lab.request_json("PATCH", f"{DEFINITIONS}/widgets.example.com", {"spec": change}, MERGE_PATCH)
        assert (code, "field is immutable" in status["message"]) == (422, True)
    names = lab.request_ok("DELETE", f"{DEFINITIONS}/widgets.example.com")["spec"]["names"]
    assert names == {"plural": "widgets", "singular": "widget", "kind": "Widget", "listKind": "WidgetList"}
    assert lab.request_json("GET", widgets)[0] == 404
    lab.request_ok("POST", DEFINITIONS, build_definition())
    assert lab.list_names(widgets) == []


def test_events_are_the_same_under_both_groups(lab):
    lab.request_ok("POST", PODS, build_pod("reported", nodeSelector={"disk": "none"}))
    query_path = "namespaces/default/events?fieldSelector=involvedObject.name=reported"
    wait_until(
        lambda: [event["reason"] for event in lab.get_json(f"/api/v1/{query_path}")["items"]], ["FailedScheduling"]
    )
    assert lab.get_json(f"/apis/events.k8s.io/v1/{query_path}")["items"][0]["note"].startswith(
        "0/7 nodes are available"
    )
    by_reporter = lab.get_json(f"/apis/events.k8s.io/v1/{query_path},reportingController=default-scheduler")
    assert len(by_reporter["items"]) == 1


@pytest.mark.parametrize(
    ("method", "path", "body", "code", "expected_message"),
    [
        ("GET", "/api/v1/nodes/worker-1/status/more", None, 404, "could not find the requested resource"),
        ("GET", f"{PODS}/absent", None, 404, 'pods "absent" not found'),
        ("GET", f"{PODS}?fieldSelector=spec.colour=red", None, 400, "field label not supported: spec.colour"),
        ("GET", f"{PODS}?labelSelector=a+in+b", None, 400, "unable to parse requirement"),
        ("GET", f"{PODS}/any/log", None, 400, "use `kubectl describe pod`"),
        ("POST", f"{PODS}/any/exec", None, 400, "run no container"),
        ("POST", "/api/v1/namespaces/absent/pods", build_pod("a"), 404, 'namespaces "absent" not found'),
        ("POST", PODS, build_config_map("a"), 400, "does not match the expected kind"),
        ("POST", f"{PODS}?fieldValidation=Strict", build_pod("a", colour="red"), 400, 'unknown field "spec.colour"'),
        ("POST", PODS, build_pod("Capital"), 422, "metadata.name: Invalid value"),
        ("POST", DEPLOYMENTS, build_deployment("a", 10**9), 422, "exceeds berth's limit"),
        pytest.param("POST", PODS, b"[" * 100_000, 400, "nested deeper", id="deep"),
        pytest.param("POST", PODS, b" " * 2**22, 413, "too large", id="large"),
        ("PUT", PODS, build_pod("a"), 405, "does not allow this method"),
    ],
)
def test_error_response_is_a_status_with_the_cause(lab, method, path, body, code, expected_message):
    actual_code, status = lab.request_json(method, path, body)
    assert (actual_code, status["kind"], status["code"]) == (code, "Status", code)
    assert expected_message in status["message"]
