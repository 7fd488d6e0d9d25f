"""Validation of the kinds of dynamic resource allocation, compared with the real API server."""

import pytest

import berth
from berth.api.validation import validate_document, validate_update
from reference.control_plane import ApiError, ControlPlane, get_collection_path
from tests.analysis.manifests import build_pod
from tests.simulator.device_builders import (
    DRIVER,
    FROM_CLAIM,
    build_claim_template,
    build_resource,
    build_resource_claim,
    build_resource_slice,
)

EXACTLY = {"deviceClassName": DRIVER}
REQUEST = {"name": "gpu", "exactly": EXACTLY}
ALTERNATIVES = [EXACTLY | {"name": "large"}, EXACTLY | {"name": "small", "count": 2}]
REQUEST_PATH = "spec.devices.requests[0]"


def build_claim(*requests, **fields):
    return build_resource("ResourceClaim", "a", {"devices": {"requests": list(requests), **fields}})


def build_selectors(expression):
    return [{"cel": {"expression": expression}}]


def build_consumer(claim_name):
    return build_pod(
        "a", **FROM_CLAIM, containers=[{"name": "a", "image": "a", "resources": {"claims": [{"name": claim_name}]}}]
    )


# Each document with the path of its only error, or None if it is valid.
CASES = [
    (build_claim_template(selectors=build_selectors("device.driver == 'a'")), None),
    (build_resource_claim(allocationMode="All"), None),
    (
        build_claim(
            {"name": "gpu", "firstAvailable": ALTERNATIVES},
            constraints=[{"requests": ["gpu/small"], "matchAttribute": "a.io/b"}],
        ),
        None,
    ),
    (
        build_resource_slice(
            devices=[{"name": "a", "attributes": {"a": {"int": 0}, "b": {"bool": False}, "c": {"string": ""}}}]
        ),
        None,
    ),
    (build_consumer("gpu"), None),
    (build_consumer("gpus"), "spec.containers[0].resources.claims[0]"),
    (build_pod("a", resourceClaims=[{"name": "gpu"}]), "spec.resourceClaims[0]"),
    (
        build_pod("a", resourceClaims=[{"name": "a", "resourceClaimName": "a", "resourceClaimTemplateName": "a"}]),
        "spec.resourceClaims[0]",
    ),
    (build_claim({"name": "gpu"}), REQUEST_PATH),
    (build_claim(REQUEST | {"firstAvailable": ALTERNATIVES}), REQUEST_PATH),
    (build_claim(REQUEST | {"name": "GPU"}), f"{REQUEST_PATH}.name"),
    (build_claim(REQUEST, REQUEST), "spec.devices.requests[1].name"),
    (build_claim({"name": "gpu", "exactly": {}}), f"{REQUEST_PATH}.exactly.deviceClassName"),
    (build_resource_claim(count=-1), f"{REQUEST_PATH}.exactly.count"),
    (build_resource_claim(count=2, allocationMode="All"), f"{REQUEST_PATH}.exactly.count"),
    (build_resource_claim(allocationMode="Any"), f"{REQUEST_PATH}.exactly.allocationMode"),
    (build_resource_claim(selectors=[{}]), f"{REQUEST_PATH}.exactly.selectors[0].cel"),
    (
        build_resource_claim(selectors=build_selectors("devise.driver == 'a'")),
        f"{REQUEST_PATH}.exactly.selectors[0].cel.expression",
    ),
    (
        build_resource("DeviceClass", "a", {"selectors": build_selectors("device.driver = 'a'")}),
        "spec.selectors[0].cel.expression",
    ),
    (build_claim(REQUEST, constraints=[{"matchAttribute": "numa"}]), "spec.devices.constraints[0].matchAttribute"),
    (
        build_claim(REQUEST, constraints=[{"requests": ["nic"], "matchAttribute": "a.io/b"}]),
        "spec.devices.constraints[0].requests[0]",
    ),
    (build_resource_slice(nodeName=None), "spec"),
    (build_resource_slice(allNodes=True), "spec"),
    (build_resource_slice(pool={"name": "a"}), "spec.pool.resourceSliceCount"),
    (build_resource_slice(devices=[{"name": "a"}] * 2), "spec.devices[1].name"),
    (build_resource_slice(devices=[{"name": f"a{index}"} for index in range(129)]), "spec.devices"),
    (build_resource_slice(devices=[{"name": "a", "attributes": {"a": {}}}]), "spec.devices[0].attributes[a]"),
]


@pytest.mark.parametrize(("document", "expected_path"), CASES)
def test_the_invalid_field_is_reported(document, expected_path):
    assert [error.field for error in validate_document(document)] == ([expected_path] if expected_path else [])


@pytest.mark.kubernetes
def test_the_api_server_reports_the_same_fields(kubernetes_bin):
    with ControlPlane() as plane:
        for document, expected_path in CASES:
            try:
                plane.request("POST", f"{get_collection_path(document)}?dryRun=All", document)
                message = ""
            except ApiError as error:
                message = str(error)
            assert f"{expected_path}: " in message if expected_path else not message


def test_invalid_cel_is_an_input_error_with_its_position():
    with pytest.raises(berth.InputError, match=r"cel\.expression.*compilation failed: .*15"):
        berth.plan(build_claim_template(selectors=build_selectors("device.driver = 'a'")))


@pytest.mark.parametrize("build_document", [build_resource_claim, build_claim_template])
def test_the_spec_of_a_claim_or_template_is_immutable(build_document):
    assert validate_update(build_document(), build_document(count=1)) == []
    assert [error.field for error in validate_update(build_document(), build_document(count=2))] == ["spec"]
