"""Seeded invalid requests to every endpoint cause no traceback, 500 or hang. BERTH_FUZZ=N runs N seeds."""

import contextlib
import itertools
import json
import os
import random
from urllib.parse import urlencode

import pytest
from hypothesis import given
from hypothesis import strategies as st

from berth.api.kinds import list_served_kinds
from berth.api.schema import find_schema
from berth.lab.apiserver.writes import JSON_PATCH, STRATEGIC_PATCH
from berth.lab.resources import protobuf
from tests.api.mutations import load_rich_documents, replace_field, walk_fields
from tests.lab.harness import (
    APPLY_PATCH,
    MERGE_PATCH,
    PODS,
    TABLE_MEDIA_TYPE,
    Lab,
    build_config_map,
    build_definition,
    build_deployment,
    build_pod,
    get_collection_path,
)
from tests.releases import RECORDED_RELEASE

EDGE_VALUES = [
    None,
    True,
    0,
    -1,
    1.5,
    2**31,
    2**63,
    10**30,
    "",
    "x",
    "é\0\n",
    "50%",
    "1e999",
    "a/b",
    [],
    [None],
    [{}],
    ["x"],
    {},
]
EDGE_VALUES += [
    {"a": None},
    {"$patch": "delete"},
    {"berth:node": 1},
    "0001-01-01T00:00:00Z",
    "9999-12-31T23:59:59-23:00",
]
QUERY_VALUES = [
    "",
    "0",
    "1",
    "-1",
    "true",
    "All",
    "Strict",
    "Exact",
    "9" * 30,
    "a=b",
    "a in (",
    "a!=,\\",
    "²",
    "x.1",
    "None",
]
PARAMETERS = (
    *("limit", "continue", "labelSelector", "fieldSelector", "resourceVersion", "resourceVersionMatch", "dryRun"),
    *("fieldValidation", "fieldManager", "force", "gracePeriodSeconds", "propagationPolicy", "includeObject"),
)
VALUES_BY_TYPE = {
    "string": ["a", "b", "worker-1", "True", "cpu", "10.0.0.1", ""],
    "boolean": [True, False],
    "quantity": ["1", "0", "100m", "-1", "1Ei"],
    "time": ["2026-01-01T00:00:00Z", "9999-12-31T23:59:59Z", "0001-01-01T00:00:00Z"],
    "int-or-string": [0, 1, "50%", "a"],
    "bytes": ["YQ=="],
    "any": EDGE_VALUES,
}
SEEDS = range(int(os.environ.get("BERTH_FUZZ", "1")))


def generate_value(rng, schema, depth=0):
    """Return a random value with the types of `schema`."""
    if schema.type == "object":
        names = [name for name in schema.fields if rng.random() < (0.9 if name in schema.required else 0.5) - depth / 8]
        return {name: generate_value(rng, schema.fields[name], depth + 1) for name in names}
    if schema.type in ("list", "map"):
        items = [generate_value(rng, schema.items, depth) for _ in range(rng.randint(0, 2))]
        return items if schema.type == "list" else dict(zip(("cpu", "a"), items, strict=False))
    return rng.choice(schema.enum or VALUES_BY_TYPE.get(schema.type, [0, 1, 3, -1]))


def corrupt_document(rng, document):
    for _ in range(rng.choice([0, 1, 1, 2])):
        document = replace_field(document, rng.choice(list(walk_fields(document)))[0], rng.choice(EDGE_VALUES))
    return document


def generate_request(rng, document):
    collection_path = get_collection_path(document)
    object_path, schema = (
        f"{collection_path}/{document['metadata']['name']}",
        find_schema(document["apiVersion"], document["kind"], RECORDED_RELEASE),
    )
    random_fields = (
        {key: value for key, value in generate_value(rng, schema).items() if key not in document} if schema else {}
    )
    status = {"status": generate_value(rng, schema.fields["status"])} if schema and "status" in schema.fields else {}
    path = "".join(f"/{step}" for step in rng.choice(list(walk_fields(document)))[0])
    operation = {"op": rng.choice(["add", "remove", "replace", "copy"]), "path": rng.choice([path, ""]), "from": path}
    named = {"metadata": {"name": document["metadata"]["name"]}}
    subresource, body = rng.choice(
        [
            ("scale", named | {"spec": {"replicas": 2}}),
            ("binding", named | {"target": {"name": "worker-1"}}),
            ("eviction", named | {"deleteOptions": {"gracePeriodSeconds": 1}}),
        ]
    )
    return rng.choice(
        [
            ("POST", collection_path, corrupt_document(rng, document), "application/json"),
            ("POST", collection_path, document, "application/yaml"),
            ("PUT", object_path, corrupt_document(rng, document), "application/json"),
            (
                "PATCH",
                object_path,
                corrupt_document(rng, document),
                rng.choice([MERGE_PATCH, STRATEGIC_PATCH, APPLY_PATCH]),
            ),
            (
                "PATCH",
                object_path,
                {"metadata": generate_value(rng, find_schema("v1", "Pod").fields["metadata"]) | named["metadata"]},
                MERGE_PATCH,
            ),
            ("PATCH", object_path, random_fields, MERGE_PATCH),
            ("PATCH", object_path, [operation | {"value": rng.choice(EDGE_VALUES)}], JSON_PATCH),
            ("PATCH", f"{object_path}/status", status, rng.choice([MERGE_PATCH, STRATEGIC_PATCH])),
            (
                rng.choice(["POST", "PUT", "PATCH"]),
                f"{object_path}/{subresource}",
                corrupt_document(rng, body),
                rng.choice(["", MERGE_PATCH]),
            ),
            (
                "DELETE",
                object_path,
                corrupt_document(rng, {"gracePeriodSeconds": 0, "preconditions": {}, "dryRun": []}),
                "",
            ),
            (
                rng.choice(["GET", "POST", "PATCH", "OPTIONS"]),
                object_path[: rng.randrange(1, len(object_path))],
                rng.choice(EDGE_VALUES),
                "",
            ),
            (
                "POST",
                f"/berth/{rng.choice(['skip', 'use', 'fail'])}",
                {"duration": "1m", "target": rng.choice(EDGE_VALUES)},
                "",
            ),
        ]
    )


def generate_documents(rng):
    widget = {"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "w"}, "spec": {"colour": "red"}}
    generated = [
        generate_value(rng, find_schema(kind.api_version, kind.kind, RECORDED_RELEASE))
        | {"apiVersion": kind.api_version, "kind": kind.kind, "metadata": {"name": "generated"}}
        for kind in list_served_kinds(RECORDED_RELEASE)
        if "create" in kind.verbs
    ]
    plain = [
        build_definition(),
        widget,
        build_pod("plain"),
        build_deployment("plain"),
        build_config_map("plain", a="b"),
    ]
    named = [document for document in load_rich_documents() if "name" in document["metadata"]]
    return [*plain, *named] * 3 + generated


@pytest.mark.parametrize("seed", SEEDS)
def test_random_requests_cause_no_server_error(seed):
    rng = random.Random(seed)
    documents = generate_documents(rng)

    def send_and_check(method, path, body=None, media="", **headers):
        response = lab.send_request(method, path, body, media, **headers)
        reply = response.read()
        is_unexpected = b"more than one PodDisruptionBudget" not in reply and b"Too large resource version" not in reply
        assert response.status < 500 or not is_unexpected, (
            method,
            path,
            json.dumps(body)[:2000],
            lab.read_stderr()[-1500:],
        )
        return response.status

    with Lab() as lab:
        codes = [send_and_check("POST", get_collection_path(document), document) for document in documents]
        for _ in range(600):
            method, path, body, media = generate_request(rng, document := rng.choice(documents))
            query = {"fieldManager": "fuzz", rng.choice([*PARAMETERS, *["force"] * 40]): rng.choice(QUERY_VALUES)}
            codes.append(send_and_check(method, f"{path}?{urlencode(query)}", body, media))
            send_and_check(
                "GET",
                f"{get_collection_path(document)}?{urlencode(query)}",
                Accept=rng.choice([TABLE_MEDIA_TYPE, "*/*"]),
            )
        assert send_and_check("POST", "/berth/skip", {"duration": "1h"}) == send_and_check("GET", "/berth/view") == 200
    assert {200, 201, 400, 404, 409, 422} <= set(codes)


@pytest.mark.parametrize(
    "raw_request",
    [
        b"NONSENSE\r\n\r\n",
        b"GET /api/v1/\xff\xfe HTTP/1.1\r\n%b\r\n",
        b"GET /api/v1/nodes/%%ff%%00?labelSelector=%%ed%%a0%%80 HTTP/1.1\r\n%b\r\n",
        b"GET /" + b"a" * 9000 + b" HTTP/1.1\r\n%b\r\n",
        b"POST /api/v1/nodes HTTP/1.1\r\n%bContent-Type: \xff\r\nContent-Length: 2\r\n\r\n{}",
        b"POST /api/v1/nodes HTTP/1.1\r\n%bContent-Length: -1\r\n\r\n",
        b"POST /api/v1/nodes HTTP/1.1\r\n%bContent-Encoding: gzip\r\nContent-Length: 2\r\n\r\n{}",
        b"POST /api/v1/nodes HTTP/1.1\r\n%bTransfer-Encoding: chunked\r\n\r\nzz\r\n",
        b'POST /api/v1/nodes HTTP/1.1\r\n%bContent-Length: 14\r\n\r\n{"a":"\\ud800"}',
        b'POST /api/v1/nodes HTTP/1.1\r\n%bContent-Length: 11\r\n\r\n{"a":1e999}',
    ],
    ids=itertools.count(),
)
def test_malformed_http_gets_a_client_error(lab, raw_request):
    headers = f"Host: 127.0.0.1:{lab.port}\r\nAuthorization: Bearer {lab.token}\r\n".encode()
    with contextlib.closing(lab.connect()) as connection:
        connection.send(raw_request % headers if b"%b" in raw_request else raw_request)
        assert connection.sock.recv(10)[-1:] == b"4"
    assert "Traceback" not in lab.read_stderr()


def test_controllers_handle_extreme_values_from_clients(lab):
    """The inputs are an invalid pod IP in a dual-stack cluster, and a bound pod whose requests overflow 64 bits."""
    huge = [{"name": name, "image": "idle", "resources": {"requests": {"memory": "7Ei"}}} for name in "abc"]
    urgent = [{"name": "a", "image": "idle", "resources": {"requests": {"memory": "1Gi"}}}]
    lab.request_ok("POST", PODS, build_pod("odd", nodeName="worker-1"))
    lab.request_ok("PATCH", f"{PODS}/odd/status", {"status": {"podIP": "x", "podIPs": [{"ip": "x"}]}}, MERGE_PATCH)
    ipv6_service = {"metadata": {"name": "six"}, "spec": {"ipFamilies": ["IPv6"], "ports": [{"port": 80}]}}
    lab.request_ok("POST", "/api/v1/namespaces/default/services", ipv6_service)
    lab.request_ok("POST", "/berth/fail", {"target": "worker-2"})  # so that no kubelet rejects the huge pod
    lab.request_ok("POST", PODS, build_pod("huge", nodeName="worker-2", containers=huge))
    placement = {"nodeSelector": {"kubernetes.io/hostname": "worker-2"}, "priorityClassName": "system-node-critical"}
    lab.request_ok("POST", PODS, build_pod("urgent", containers=urgent, **placement))
    lab.request_ok("POST", "/berth/skip", {"duration": "1s"})
    assert lab.get_json(f"{PODS}/urgent")["status"].get("nominatedNodeName") == "worker-2"
    assert "Traceback" not in lab.read_stderr()


def encode_field(number, payload):
    if isinstance(payload, int):
        return bytes([number << 3, payload])
    return bytes([number << 3 | 2, len(payload) & 127 | 128, len(payload) >> 7]) + payload


def encode_envelope(version, kind, message):
    return (
        protobuf.MAGIC
        + encode_field(1, encode_field(1, version.encode()) + encode_field(2, kind.encode()))
        + encode_field(2, message)
    )


MESSAGES = st.recursive(
    st.binary(max_size=12),
    lambda inner: st.lists(st.builds(encode_field, st.integers(1, 15), inner | st.integers(0, 127)), max_size=4).map(
        b"".join
    ),
)


@given(st.sampled_from(list_served_kinds(RECORDED_RELEASE)), MESSAGES, st.integers(0, 3))
def test_protobuf_body_decodes_or_raises_protobuf_error(kind, message, truncated_bytes):
    body = encode_envelope(kind.api_version, kind.kind, message)
    with contextlib.suppress(protobuf.ProtobufError):
        assert protobuf.decode_object(body[: len(body) - truncated_bytes])["kind"] == kind.kind


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        pytest.param(encode_field(1, 0), {"replicas": 0}, id="pointer zero is kept"),
        pytest.param(encode_field(5, 0) + encode_field(7, 0), {}, id="value zero is omitted"),
        pytest.param(encode_field(15, b"later"), {}, id="unknown field is ignored"),
    ],
)
def test_protobuf_field_presence(spec, expected):
    assert protobuf.decode_object(encode_envelope("apps/v1", "Deployment", encode_field(2, spec)))["spec"] == expected


@pytest.mark.parametrize(
    ("kind", "message", "expected_message"),
    [
        ("Deployment", encode_field(2, encode_field(1, b"3")), "wrong wireType = 2 for field replicas"),
        ("Deployment", encode_field(1, encode_field(1, b"\xff")), "proto: "),
        ("Deployment", encode_field(1, b"name")[:-1], "proto: "),
        ("Widget", b"", 'no kind "Widget" is registered for version "apps/v1"'),
    ],
    ids=["wrong wire type", "invalid UTF-8", "truncated", "unknown kind"],
)
def test_invalid_protobuf_body_is_rejected(kind, message, expected_message):
    with pytest.raises(protobuf.ProtobufError, match=expected_message):
        protobuf.decode_object(encode_envelope("apps/v1", kind, message))


@pytest.mark.parametrize(
    "target_port", [encode_field(1, 0) + encode_field(2, 0), encode_field(1, 1) + encode_field(3, b"")], ids=["0", '""']
)
def test_unset_target_port_in_protobuf_defaults_to_the_port(lab, target_port):
    spec = encode_field(1, encode_field(3, 80) + encode_field(4, target_port))
    body = encode_envelope("v1", "Service", encode_field(1, encode_field(1, b"web")) + encode_field(2, spec))
    service = lab.request_ok("POST", "/api/v1/namespaces/default/services?dryRun=All", body, protobuf.MEDIA_TYPE)
    assert service["spec"]["ports"][0]["targetPort"] == 80
