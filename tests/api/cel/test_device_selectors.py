"""Selectors of the forms that device drivers document, on the `device` variable."""

import msgspec
import pytest

from berth.api.cel.compiler import compile_expression
from berth.api.types.devices import Device
from berth.scheduler.plugins.devices.selectors import SelectorError, SelectorInput, find_unsupported_feature

DEVICE = {
    "attributes": {
        "type": {"string": "gpu"},
        "productName": {"string": "Model A100-SXM4"},
        "driverVersion": {"version": "550.54.15"},
        "index": {"int": 0},
        "net.example.com/rdma": {"bool": False},
    },
    "capacity": {"memory": {"value": "40Gi"}},
}
ATTRIBUTES, MEMORY = "device.attributes['gpu.example.com']", "device.capacity['gpu.example.com'].memory"


@pytest.fixture
def selector_input():
    return SelectorInput("gpu.example.com", msgspec.convert(DEVICE, Device))


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        (f"device.driver == 'gpu.example.com' && {ATTRIBUTES}.type == 'gpu'", True),
        (f"{ATTRIBUTES}.productName.lowerAscii().matches('^.*a100.*$')", True),
        (f"{ATTRIBUTES}['productName'].startsWith('Other')", False),
        (f"{ATTRIBUTES}.index in [0, 2]", True),
        (f"{ATTRIBUTES}.driverVersion.isGreaterThan(semver('535.0.0'))", True),
        (f"{MEMORY}.compareTo(quantity('10Gi')) >= 0", True),
        (f"{MEMORY}.compareTo(quantity('80Gi')) >= 0", False),
        ("device.attributes['net.example.com'].rdma == true", False),
        (f"cel.bind(gpu, {ATTRIBUTES}, has(gpu.family) && gpu.family == 'Flex')", False),
        ("device.attributes['other.example.com'].?family.orValue('') == ''", True),
        ("'family' in device.attributes['other.example.com']", False),
        ("'net.example.com' in device.attributes", True),
        ("'other.example.com' in device.attributes", False),
        (f"{ATTRIBUTES}.family == 'Flex' || {ATTRIBUTES}.index == 0", True),
        (f"{ATTRIBUTES}.family == 'Flex'", SelectorError("CEL runtime error: no such key: family", True)),
        (f"{ATTRIBUTES}.index", SelectorError("CEL runtime error: the result is not a bool")),
    ],
)
def test_selector_result(selector_input, expression, expected):
    assert find_unsupported_feature(expression) is None
    assert selector_input.evaluate_selector(expression) == expected


@pytest.mark.parametrize("expression", ["true", "false", "device.unknown"])
def test_a_selector_is_evaluated_once_for_a_device(selector_input, expression):
    result, cache_info = selector_input.evaluate_selector(expression), compile_expression.cache_info()
    assert selector_input.evaluate_selector(expression) is result
    assert compile_expression.cache_info() == cache_info
