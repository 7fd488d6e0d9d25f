"""Redaction of the last-applied-configuration, which the API server does not validate."""

import json

import pytest

from berth.api.kinds import find_preferred_kind
from berth.api.well_known import LAST_APPLIED_ANNOTATION
from berth.live.snapshot.redactor import Redactor

ENV = {"env": [{"name": "PASSWORD", "value": "hunter2"}]}


def redact_container(container):
    manifest = {"apiVersion": "v1", "kind": "Pod", "spec": {"containers": [{"name": "main", **container}]}}
    pod = {"metadata": {"name": "a", "annotations": {LAST_APPLIED_ANNOTATION: json.dumps(manifest)}}}
    _, text = Redactor().redact_object(find_preferred_kind("Pod"), json.dumps(pod).encode())
    return json.loads(json.loads(text)["metadata"]["annotations"][LAST_APPLIED_ANNOTATION])["spec"]["containers"][0]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"ports": [{"containerPort": 80, **ENV}]}, {"ports": [{"containerPort": 80}]}),
        ({"resources": {"limits": {"cpu": 1}, **ENV}}, {"resources": {"limits": {"cpu": 1}}}),
        (
            {"securityContext": {"capabilities": {"drop": ["ALL"], "args": ["hunter2"]}}},
            {"securityContext": {"capabilities": {"drop": ["ALL"]}}},
        ),
    ],
)
def test_a_misindented_field_is_not_kept_in_last_applied(fields, expected):
    assert redact_container(fields) == {"name": "main", **expected}
