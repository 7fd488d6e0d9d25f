"""CEL values. Most are Python's own: bool, int, float, str, bytes, None, list and dict."""

import re
from typing import Any

from msgspec import Struct

from berth.api.cel.errors import CostLimitError, EvaluationError

MIN_INT, MAX_INT, MAX_UINT = -(2**63), 2**63 - 1, 2**64 - 1
COST_LIMIT = 1_000_000
_NUMBER = r"(0|[1-9][0-9]{0,19})"
_PRERELEASE_PART = r"(?:0|[1-9][0-9]{0,19}|[0-9]*[A-Za-z-][0-9A-Za-z-]*+)"
_SEMVER = re.compile(
    rf"{_NUMBER}\.{_NUMBER}\.{_NUMBER}(?:-({_PRERELEASE_PART}(?:\.{_PRERELEASE_PART})*))?"
    r"(?:\+[0-9A-Za-z-]++(?:\.[0-9A-Za-z-]++)*+)?"
)


class UInt(int):
    """An unsigned integer, which CEL never mixes with a signed one in arithmetic."""


class OptionalValue(Struct, frozen=True):
    has_value: bool = False
    value: Any = None


class TypeValue(Struct, frozen=True):
    name: str


class QuantityValue(Struct, frozen=True, order=True):
    milli: int


class Semver(Struct, frozen=True, order=True):
    """The order of the fields is the order of precedence. Build metadata has no part in it."""

    major: int
    minor: int
    patch: int
    is_release: bool
    prerelease: tuple[tuple[bool, int, str], ...]  # a numeric identifier sorts before an alphanumeric one


class DefaultingMap(dict[str, Any]):
    """A map in which selecting a missing key gives an empty map, like `device.attributes`. `in` is still false."""


class Budget:
    """What one evaluation may still spend: about one unit for each iteration, list item or ten characters."""

    __slots__ = ("remaining",)

    def __init__(self) -> None:
        self.remaining = COST_LIMIT

    def charge_cost(self, cost: int) -> None:
        self.remaining -= cost
        if self.remaining < 0:
            raise CostLimitError("operation cancelled: actual cost limit exceeded")


NO_VALUE = OptionalValue()
NUMBER_TYPES = (int, UInt, float)
TYPE_NAMES: dict[type, str] = {
    bool: "bool",
    int: "int",
    UInt: "uint",
    float: "double",
    str: "string",
    bytes: "bytes",
    list: "list",
    dict: "map",
    DefaultingMap: "map",
    type(None): "null_type",
    TypeValue: "type",
    OptionalValue: "optional_type",
    QuantityValue: "kubernetes.Quantity",
    Semver: "kubernetes.Semver",
}


def parse_semver(text: str) -> Semver | None:
    if len(text) > 1024 or (match := _SEMVER.fullmatch(text)) is None:
        return None
    parts = match[4].split(".") if match[4] else []
    prerelease = tuple((False, int(part), "") if part.isdigit() else (True, 0, part) for part in parts)
    return Semver(int(match[1]), int(match[2]), int(match[3]), not parts, prerelease)


def build_overload_error() -> EvaluationError:
    return EvaluationError("no such overload")


def check_int(value: int) -> int:
    if not MIN_INT <= value <= MAX_INT:
        raise EvaluationError("integer overflow")
    return value


def check_uint(value: int) -> UInt:
    if not 0 <= value <= MAX_UINT:
        raise EvaluationError("unsigned integer overflow")
    return UInt(value)


def are_equal(budget: Budget, left: Any, right: Any) -> bool:
    """Numbers compare across their types. Values of other different types are unequal."""
    pairs = [(left, right)]  # a stack, because a value can be nested more deeply than its expression
    while pairs:
        left, right = pairs.pop()
        if type(left) is list and type(right) is list:
            if len(left) != len(right):
                return False
            budget.charge_cost(len(left))
            pairs += zip(left, right, strict=True)
        elif isinstance(left, dict) and isinstance(right, dict):
            budget.charge_cost(len(left) + sum(map(get_text_cost, left)))
            if left.keys() != right.keys():
                return False
            pairs += [(value, right[key]) for key, value in left.items()]
        elif type(left) is OptionalValue and type(right) is OptionalValue:
            if left.has_value != right.has_value:
                return False
            budget.charge_cost(1)
            pairs.append((left.value, right.value))
        elif type(left) is type(right):
            budget.charge_cost(get_text_cost(left))
            if left != right:
                return False
        elif type(left) not in NUMBER_TYPES or type(right) not in NUMBER_TYPES or _compare_numbers(left, right) != 0:
            return False
    return True


def compare_values(budget: Budget, left: Any, right: Any) -> int:
    """Return -1, 0 or 1 for two numbers, or for two strings, bytes or bools."""
    if type(left) in NUMBER_TYPES and type(right) in NUMBER_TYPES:
        if (order := _compare_numbers(left, right)) is None:
            raise EvaluationError("NaN values cannot be ordered")
        return order
    if type(left) is not type(right) or type(left) not in (str, bytes, bool):
        raise build_overload_error()
    budget.charge_cost(get_text_cost(left))
    return int(left > right) - int(left < right)


def get_text_cost(value: Any) -> int:
    """Return the cost of reading `value` once if it is a string or bytes, and otherwise 0."""
    return len(value) // 10 if type(value) in (str, bytes) else 0


def _compare_numbers(left: float, right: float) -> int | None:
    """Return None if either is NaN. An integer is rounded to a double before it is compared with one."""
    if type(left) is float or type(right) is float:
        left, right = float(left), float(right)
    return None if left != left or right != right else (left > right) - (left < right)


def look_up(budget: Budget, container: Any, key: Any) -> OptionalValue:
    """Return the entry `key` of a map or list, if it has one."""
    if type(container) is list and type(key) in NUMBER_TYPES:
        if type(key) is float and not key.is_integer():
            raise EvaluationError(f"unsupported index value {key} in list")
        return OptionalValue(True, container[int(key)]) if 0 <= key < len(container) else NO_VALUE
    if not isinstance(container, dict) or type(key) not in (str, bool, *NUMBER_TYPES):
        raise build_overload_error()
    budget.charge_cost(get_text_cost(key))
    # Python hashes True as 1, and CEL keeps the two apart.
    if key in container and (type(key) is str or (type(key) is bool) == (type(next(iter(container))) is bool)):
        return OptionalValue(True, container[key])
    return NO_VALUE
