"""Evaluates CEL selectors on devices, once for each expression and each distinct set of attributes."""

from functools import cached_property
from typing import Any, NamedTuple

import msgspec

from berth.api.meta.quantities import parse_milli
from berth.api.types.devices import Device, DeviceAttribute
from berth.scheduler.cache.arrays import BoundedCache
lazy from berth.api.cel.compiler import compile_expression
lazy from berth.api.cel.errors import CompileError, CostLimitError, EvaluationError, MissingKeyError, UnsupportedError
lazy from berth.api.cel.values import DefaultingMap, QuantityValue, parse_semver
lazy from berth.scheduler.plugins.devices.attribute_references import find_attribute_names

_VARIABLES = ("device",)


class SelectorError(NamedTuple):
    """Why a selector could not be evaluated on a device."""

    message: str
    is_missing_key: bool = False

    def __str__(self) -> str:
        return self.message


# By expression and `SelectorInput.get_signature`. Real devices all differ, in a UUID that selectors rarely read.
_SHARED_RESULTS: BoundedCache[tuple[str, bytes], bool | SelectorError] = BoundedCache()


class SelectorInput:
    """The `device` variable for one device."""

    def __init__(self, driver: str, device: Device) -> None:
        self._driver, self._device = driver, device
        self._results: BoundedCache[str, bool | SelectorError] = BoundedCache()
        self._signatures: BoundedCache[frozenset[str] | None, bytes] = BoundedCache()

    def evaluate_selector(self, expression: str) -> bool | SelectorError:
        if (result := self._results.get(expression)) is None:
            key = (expression, self.get_signature(find_attribute_names(expression)))
            if (result := _SHARED_RESULTS.get(key)) is None:
                result = _SHARED_RESULTS.put(key, self._run_program(expression))
            self._results.put(expression, result)
        return result

    def get_signature(self, attribute_names: frozenset[str] | None) -> bytes:
        """Return a value that is equal for inputs that differ only in attributes other than `attribute_names`."""
        if (signature := self._signatures.get(attribute_names)) is None:
            device, attributes = self._device, self._device.attributes
            if attribute_names is not None:
                attributes = {
                    name: item for name, item in attributes.items() if name.rpartition("/")[2] in attribute_names
                }
            fields = (self._driver, attributes, device.capacity, device.allow_multiple_allocations)
            signature = self._signatures.put(attribute_names, msgspec.json.encode(fields))
        return signature

    def _run_program(self, expression: str) -> bool | SelectorError:
        try:
            result = compile_expression(expression, _VARIABLES)(self._value)
        except CompileError as error:
            return SelectorError(f"CEL compile error: {error}")
        except (EvaluationError, CostLimitError) as error:
            return SelectorError(f"CEL runtime error: {error}", isinstance(error, MissingKeyError))
        return result if type(result) is bool else SelectorError("CEL runtime error: the result is not a bool")

    @cached_property
    def _value(self) -> dict[str, Any]:
        device = self._device
        attributes = {name: _convert_attribute(attribute) for name, attribute in device.attributes.items()}
        capacities = {name: QuantityValue(parse_milli(capacity.value)) for name, capacity in device.capacity.items()}
        return {
            "driver": self._driver,
            "attributes": self._group_by_domain(attributes),
            "capacity": self._group_by_domain(capacities),
            "allowMultipleAllocations": device.allow_multiple_allocations,
        }

    def _group_by_domain(self, values: dict[str, Any]) -> dict[str, Any]:
        by_domain = DefaultingMap()
        for qualified_name, value in values.items():
            domain, _, name = qualified_name.rpartition("/")
            by_domain.setdefault(domain or self._driver, {})[name] = value
        return by_domain


def find_unsupported_feature(expression: str) -> str | None:
    """Return what berth lacks to evaluate `expression`, or None."""
    try:
        compile_expression(expression, _VARIABLES)
    except CompileError as error:
        return str(error) if isinstance(error, UnsupportedError) else None
    return None


def _convert_attribute(attribute: DeviceAttribute) -> Any:
    if attribute.version is not None:
        return parse_semver(attribute.version)
    values = (attribute.int_value, attribute.bool_value, attribute.string)
    return next((value for value in values if value is not None), None)
