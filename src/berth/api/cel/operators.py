"""The operators that evaluate all of their operands. Each takes the budget first."""

import math
from collections.abc import Callable
from typing import Any

from berth.api.cel.errors import EvaluationError, MissingKeyError
from berth.api.cel.values import (
    NO_VALUE,
    NUMBER_TYPES,
    Budget,
    DefaultingMap,
    OptionalValue,
    QuantityValue,
    Semver,
    UInt,
    are_equal,
    build_overload_error,
    check_int,
    check_uint,
    compare_values,
    get_text_cost,
    look_up,
)


def get_entry(budget: Budget, container: Any, key: Any) -> Any:
    """Evaluate `container[key]` or `container.key`. An optional `container` gives an optional result."""
    if type(container) is OptionalValue:
        return find_entry(budget, container, key)
    entry = find_entry(budget, container, key)
    if not entry.has_value:
        raise (
            EvaluationError(f"index out of bounds: {key}")
            if type(container) is list
            else MissingKeyError(f"no such key: {key}")
        )
    return entry.value


def find_entry(budget: Budget, container: Any, key: Any) -> OptionalValue:
    """Evaluate `container[?key]` or `container.?key`. A scalar `container` has no entries."""
    if type(container) is OptionalValue:
        container = container.value
    if not isinstance(container, list | dict):
        budget.charge_cost(get_text_cost(key))
        if type(key) not in (str, bool, *NUMBER_TYPES):
            raise build_overload_error()
        return NO_VALUE
    entry = look_up(budget, container, key)
    return OptionalValue(True, {}) if not entry.has_value and type(container) is DefaultingMap else entry


def contains_item(budget: Budget, item: Any, container: Any) -> bool:
    if type(container) is not list:
        return look_up(budget, container, item).has_value
    budget.charge_cost(len(container))
    return any(are_equal(budget, item, other) for other in container)


def _test_equality(budget: Budget, left: Any, right: Any) -> bool:
    """Evaluate `==`, the only operator that reports a comparison of a quantity or semver with another type."""
    if type(left) in (QuantityValue, Semver) and type(right) not in (type(left), type(None)):
        raise build_overload_error()
    return are_equal(budget, left, right)


def _add_values(budget: Budget, left: Any, right: Any) -> Any:
    if type(left) is type(right) and type(left) in (str, bytes, list):
        budget.charge_cost((len(left) + len(right)) // (1 if type(left) is list else 10))
        return left + right
    return _apply_arithmetic(left, right, int.__add__, float.__add__)


def _apply_arithmetic(
    left: Any, right: Any, on_integers: Callable[[int, int], int], on_doubles: Callable[[float, float], float] | None
) -> Any:
    if type(left) is type(right):
        if type(left) in (int, UInt):
            return (check_int if type(left) is int else check_uint)(on_integers(left, right))
        if type(left) is float and on_doubles is not None:
            return on_doubles(left, right)
    raise build_overload_error()


def _divide_integers(left: int, right: int) -> int:
    if not right:
        raise EvaluationError("division by zero")
    return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)


def _compute_remainder(left: int, right: int) -> int:
    if not right:
        raise EvaluationError("modulus by zero")
    quotient = _divide_integers(left, right)
    return left - right * (quotient if type(left) is UInt else check_int(quotient))


def _divide_doubles(left: float, right: float) -> float:
    return left / right if right else left * math.copysign(math.inf, right)


def _negate_number(budget: Budget, value: Any) -> Any:
    if type(value) not in (int, float):
        raise build_overload_error()
    return check_int(-value) if type(value) is int else -value


def _negate_bool(budget: Budget, value: Any) -> bool:
    if type(value) is not bool:
        raise build_overload_error()
    return not value


OPERATORS: dict[str, Callable[..., Any]] = {
    "==": _test_equality,
    "!=": lambda budget, left, right: not are_equal(budget, left, right),
    "<": lambda budget, left, right: compare_values(budget, left, right) < 0,
    "<=": lambda budget, left, right: compare_values(budget, left, right) <= 0,
    ">": lambda budget, left, right: compare_values(budget, left, right) > 0,
    ">=": lambda budget, left, right: compare_values(budget, left, right) >= 0,
    "in": contains_item,
    "+": _add_values,
    "-": lambda _, left, right: _apply_arithmetic(left, right, int.__sub__, float.__sub__),
    "*": lambda _, left, right: _apply_arithmetic(left, right, int.__mul__, float.__mul__),
    "/": lambda _, left, right: _apply_arithmetic(left, right, _divide_integers, _divide_doubles),
    "%": lambda _, left, right: _apply_arithmetic(left, right, _compute_remainder, None),
    "unary -": _negate_number,
    "!": _negate_bool,
    "[]": get_entry,
    "[?]": find_entry,
}
