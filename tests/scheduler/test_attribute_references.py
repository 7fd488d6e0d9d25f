"""Devices share a selector's result only if they are equal in every attribute that it can read."""

import pytest

from berth.api.types.devices import Device, DeviceAttribute
from berth.scheduler.plugins.devices.attribute_references import find_attribute_names
from berth.scheduler.plugins.devices.selectors import SelectorInput


@pytest.mark.parametrize(
    ("expression", "expected_names"),
    [
        ("device.attributes['a.io'].model == 'x'", {"model"}),
        ("device.attributes[device.driver]['model'] == 'x'", {"model"}),
        ("device.attributes['a.io'].?model.orValue('') == 'x' && !has(device.attributes['b.io'].id)", {"model", "id"}),
        ("'model' in device.attributes['a.io'] && [device.attributes['a.io'][?'model'].value()] == ['x']", {"model"}),
        ("device.attributes['a.io']['mo' + 'del'] == 'x'", None),
        ("cel.bind(gpu, device.attributes['a.io'], gpu.model == 'x')", None),
        ("[device].exists(item, item.attributes['a.io'].model == 'x')", None),
        ("device.attributes['a.io'].exists(name, value, value == 'x')", None),
    ],
)
def test_a_selector_distinguishes_devices_by_the_attributes_that_it_reads(expression, expected_names):
    assert find_attribute_names(expression) == expected_names
    devices = [
        Device(attributes={name: DeviceAttribute(string=value)}) for name in ("model", "a.io/model") for value in "xy"
    ]
    assert [SelectorInput("a.io", device).evaluate_selector(expression) for device in devices] == [True, False] * 2
