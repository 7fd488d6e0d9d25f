"""The function library: CEL's standard functions, its string, list and set extensions, and Kubernetes' own.

A method's receiver is its first argument. A function that is not listed here is declined by name.
"""

import math
import re
import string
from collections.abc import Callable
from decimal import Decimal
from functools import cmp_to_key, lru_cache, reduce
from itertools import pairwise
from typing import Any, NamedTuple

lazy import re2

from berth.api.cel.errors import EvaluationError
from berth.api.cel.operators import OPERATORS, contains_item
from berth.api.cel.values import (
    MAX_INT,
    MIN_INT,
    NO_VALUE,
    TYPE_NAMES,
    Budget,
    OptionalValue,
    QuantityValue,
    Semver,
    TypeValue,
    UInt,
    are_equal,
    build_overload_error,
    check_int,
    check_uint,
    compare_values,
    get_text_cost,
    parse_semver,
)
from berth.api.errors import InputError
from berth.api.meta.quantities import parse_milli

_TO_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_TO_UPPER = str.maketrans(string.ascii_lowercase, string.ascii_uppercase)
_BOOLS = dict.fromkeys(["1", "t", "T", "true", "TRUE", "True"], True)
_BOOLS |= dict.fromkeys(["0", "f", "F", "false", "FALSE", "False"], False)
_DOUBLE = re.compile(r"[+-]?(?:(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:e[+-]?[0-9]++)?|(inf|infinity))|nan", re.I | re.A)
_INVALID_PATTERN_COST = 50_000  # RE2 may build its largest program before it rejects a pattern


class Overload(NamedTuple):
    parameter_types: tuple[type, ...]  # `object` accepts any value
    implementation: Callable[..., Any]
    takes_budget: bool


FUNCTIONS: dict[str, list[Overload]] = {}


def call_function(overloads: list[Overload], budget: Budget, arguments: list[Any]) -> Any:
    """Call the first of `overloads` that accepts `arguments`, charging for their size."""
    types = [dict if isinstance(argument, dict) else type(argument) for argument in arguments]
    for overload in overloads:
        if all(expected in (actual, object) for expected, actual in zip(overload.parameter_types, types, strict=True)):
            for argument in arguments:
                budget.charge_cost(len(argument) if type(argument) is list else get_text_cost(argument))
            return overload.implementation(*((budget, *arguments) if overload.takes_budget else arguments))
    raise build_overload_error()


def _define(name: str, types: tuple[type, ...], implementation: Callable[..., Any], *, budget: bool = False) -> None:
    FUNCTIONS.setdefault(name, []).append(Overload(types, implementation, budget))


@lru_cache(maxsize=256)
def _compile_pattern(pattern: str) -> Any:
    """Return None if `pattern` is invalid. RE2 accepts `\\C`, which matches one byte, but Go's syntax lacks it."""
    if r"\C" in pattern.replace(r"\\", ""):
        return None
    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error, UnicodeError:
        return None


def _find_matches(budget: Budget, text: str, pattern: str, limit: int = -1) -> list[str]:
    budget.charge_cost((len(text) // 10 + 1) * (len(pattern) // 4 + 1))
    program = _compile_pattern(pattern)
    budget.charge_cost(_INVALID_PATTERN_COST if program is None else program.programsize // 10 * (len(text) // 100 + 1))
    if program is None:
        raise EvaluationError("error parsing regexp")
    matches: list[str] = []
    previous_end = -1
    for match in program.finditer(text.encode(errors="replace").decode()):
        if len(matches) == limit:
            break
        budget.charge_cost(1 + len(text) // 100)  # each search may read the rest of `text`
        if match.end() > previous_end:  # an empty match directly after another match does not count
            matches.append(match.group())
        previous_end = match.end()
    return matches


def _find_first_match(budget: Budget, text: str, pattern: str) -> list[str]:
    return _find_matches(budget, text, pattern, 1)


def _convert_to_integer(value: str | float, check_range: Callable[[int], int]) -> int:
    is_signed = check_range is check_int
    if isinstance(value, str) and not re.fullmatch(r"[+-]?" * is_signed + r"[0-9]{1,100}", value):
        raise EvaluationError("type conversion error from 'string'")
    if isinstance(value, float) and (not math.isfinite(value) or (value == MIN_INT if is_signed else value < 0)):
        raise EvaluationError("integer overflow")
    return check_range(int(value))


def _convert_to_double(value: str | float) -> float:
    if isinstance(value, str) and (
        not (match := _DOUBLE.fullmatch(value)) or (math.isinf(float(value)) and not match[1])
    ):
        raise EvaluationError("type conversion error from 'string' to 'double'")
    return float(value)


def _format_double(value: float) -> str:
    """Return the shortest exact form, with an exponent from 1e+06 and below 0.0001, as Go's `%g` does."""
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else "+Inf" if value > 0 else "-Inf"
    number = Decimal(repr(value)).normalize()
    return f"{number:f}" if -4 <= number.adjusted() < 6 else f"{value:.{len(number.as_tuple().digits) - 1}e}"


def _convert_to_bool(text: str) -> bool:
    if text not in _BOOLS:
        raise EvaluationError("type conversion error from 'string' to 'bool'")
    return _BOOLS[text]


def _decode_bytes(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        raise EvaluationError("invalid UTF-8 in bytes, cannot convert to string") from None


def _check_index(sequence: str | list[Any], index: int) -> int:
    if not 0 <= index <= len(sequence):
        raise EvaluationError(f"index out of range: {index}")
    return index


def _slice_sequence(sequence: str | list[Any], start: int, end: int | None = None) -> str | list[Any]:
    end = len(sequence) if end is None else end
    if _check_index(sequence, start) > _check_index(sequence, end):
        raise EvaluationError(f"invalid range. start: {start}, end: {end}")
    return sequence[start:end]


def _split_string(budget: Budget, text: str, separator: str, limit: int = -1) -> list[str]:
    budget.charge_cost(text.count(separator))
    if limit == 0:
        return []
    if separator:
        return text.split(separator, limit - 1 if limit > 0 else -1)
    return [*text[: limit - 1], text[limit - 1 :]] if 0 < limit < len(text) else list(text)


def _replace_substring(budget: Budget, text: str, old: str, new: str, limit: int = -1) -> str:
    budget.charge_cost(text.count(old) * len(new) // 10)
    return text.replace(old, new, limit)


def _join_strings(budget: Budget, items: list[Any], separator: str = "") -> str:
    if not all(type(item) is str for item in items):
        raise build_overload_error()
    budget.charge_cost(sum(len(item) + len(separator) for item in items) // 10)
    return separator.join(items)


def _find_last_index(budget: Budget, text: str, part: str, last_start: int | None = None) -> int:
    budget.charge_cost(len(text) * len(part) // 100)  # `str.rfind` is quadratic in the worst case
    return text.rfind(part, 0, None if last_start is None else _check_index(text, last_start) + len(part))


def _sort_items(budget: Budget, items: list[Any]) -> list[Any]:
    budget.charge_cost(len(items) * len(items).bit_length())
    return sorted(items, key=cmp_to_key(lambda left, right: compare_values(budget, left, right)))


def _is_sorted(budget: Budget, items: list[Any]) -> bool:
    return all(compare_values(budget, *pair) <= 0 for pair in pairwise(items))


def _get_extreme_item(budget: Budget, items: list[Any], index: int) -> Any:
    if not items:
        raise EvaluationError(f"{'max' if index else 'min'} called on empty list")
    return _sort_items(budget, items)[index]


def _find_indexes(budget: Budget, items: list[Any], item: Any) -> list[int]:
    return [index for index, other in enumerate(items) if are_equal(budget, other, item)] or [-1]


def _remove_duplicates(budget: Budget, items: list[Any]) -> list[Any]:
    return [item for index, item in enumerate(items) if not contains_item(budget, item, items[:index])]


def _flatten_items(budget: Budget, items: list[Any]) -> list[Any]:
    budget.charge_cost(sum(len(item) for item in items if type(item) is list))
    return [inner for item in items for inner in (item if type(item) is list else [item])]


def _contains_all(budget: Budget, items: list[Any], subset: list[Any]) -> bool:
    return all(contains_item(budget, item, items) for item in subset)


def _get_optional_value(optional: OptionalValue) -> Any:
    if not optional.has_value:
        raise EvaluationError("optional.none() dereference")
    return optional.value


def _parse_quantity(text: str) -> QuantityValue | None:
    try:
        return QuantityValue(parse_milli(text)) if len(text) < 256 and text == text.strip() else None
    except InputError:
        return None


def _parse_lenient_semver(text: str, should_normalize: bool = False) -> Semver | None:
    """Normalizing drops a leading `v` and leading zeros, and adds a missing minor or patch number."""
    if should_normalize and (match := re.fullmatch(r"v?([0-9]{1,20}(?:\.[0-9]{1,20}){0,2})([-+].*)?", text)):
        numbers = [str(int(number)) for number in match[1].split(".")]
        if len(numbers) == 3 or not match[2]:
            text = ".".join([*numbers, "0", "0"][:3]) + (match[2] or "")
    return parse_semver(text)


def _require_parsed[Value](value: Value | None, type_name: str) -> Value:
    if value is None:
        raise EvaluationError(f"the string is not a valid {type_name}")
    return value


def _is_integer_quantity(quantity: QuantityValue) -> bool:
    return quantity.milli % 1000 == 0 and MIN_INT <= quantity.milli // 1000 <= MAX_INT


def _convert_quantity_to_int(quantity: QuantityValue) -> int:
    if not _is_integer_quantity(quantity):
        raise EvaluationError("cannot convert value to integer")
    return quantity.milli // 1000


def _define_conversions() -> None:
    _define("dyn", (object,), lambda value: value)
    _define("type", (object,), lambda value: TypeValue(TYPE_NAMES[type(value)]))
    for source_type in (int, UInt, float, str):
        _define("int", (source_type,), lambda value: _convert_to_integer(value, check_int))
        _define("uint", (source_type,), lambda value: _convert_to_integer(value, check_uint))
        _define("double", (source_type,), _convert_to_double)
    for source_type in (int, UInt, str):
        _define("string", (source_type,), str)
    _define("string", (float,), _format_double)
    _define("string", (bool,), lambda value: str(value).lower())
    _define("string", (bytes,), _decode_bytes)
    _define("bytes", (bytes,), bytes)
    _define("bytes", (str,), lambda text: text.encode(errors="replace"))
    _define("bool", (bool,), bool)
    _define("bool", (str,), _convert_to_bool)


def _define_string_functions() -> None:
    _define("contains", (str, str), str.__contains__)
    _define("startsWith", (str, str), str.startswith)
    _define("endsWith", (str, str), str.endswith)
    _define("lowerAscii", (str,), lambda text: text.translate(_TO_LOWER))
    _define("upperAscii", (str,), lambda text: text.translate(_TO_UPPER))
    _define("trim", (str,), str.strip)
    _define("charAt", (str, int), lambda text, index: text[_check_index(text, index) : index + 1])
    _define("indexOf", (str, str), str.find)
    _define("indexOf", (str, str, int), lambda text, part, start: text.find(part, _check_index(text, start)))
    _define("matches", (str, str), lambda budget, *strings: bool(_find_first_match(budget, *strings)), budget=True)
    _define("find", (str, str), lambda budget, *strings: "".join(_find_first_match(budget, *strings)), budget=True)
    for optional_int in ((), (int,)):
        _define("findAll", (str, str, *optional_int), _find_matches, budget=True)
        _define("lastIndexOf", (str, str, *optional_int), _find_last_index, budget=True)
        _define("substring", (str, int, *optional_int), _slice_sequence)
        _define("split", (str, str, *optional_int), _split_string, budget=True)
        _define("replace", (str, str, str, *optional_int), _replace_substring, budget=True)
    _define("join", (list,), _join_strings, budget=True)
    _define("join", (list, str), _join_strings, budget=True)


def _define_collection_functions() -> None:
    for sized_type in (str, bytes, list, dict):
        _define("size", (sized_type,), len)
    _define("min", (list,), lambda budget, items: _get_extreme_item(budget, items, 0), budget=True)
    _define("max", (list,), lambda budget, items: _get_extreme_item(budget, items, -1), budget=True)
    _define(
        "sum",
        (list,),
        lambda budget, items: reduce(lambda *pair: OPERATORS["+"](budget, *pair), items or [0]),
        budget=True,
    )
    _define("isSorted", (list,), _is_sorted, budget=True)
    _define("sort", (list,), _sort_items, budget=True)
    _define("reverse", (list,), lambda items: items[::-1])
    _define("slice", (list, int, int), _slice_sequence)
    _define("flatten", (list,), _flatten_items, budget=True)
    _define("distinct", (list,), _remove_duplicates, budget=True)
    _define("indexOf", (list, object), lambda *arguments: _find_indexes(*arguments)[0], budget=True)
    _define("lastIndexOf", (list, object), lambda *arguments: _find_indexes(*arguments)[-1], budget=True)
    _define("sets.contains", (list, list), _contains_all, budget=True)
    _define(
        "sets.equivalent",
        (list, list),
        lambda budget, left, right: _contains_all(budget, left, right) and _contains_all(budget, right, left),
        budget=True,
    )
    _define(
        "sets.intersects",
        (list, list),
        lambda budget, left, right: any(contains_item(budget, item, right) for item in left),
        budget=True,
    )


def _define_optional_functions() -> None:
    _define("optional.none", (), lambda: NO_VALUE)
    _define("optional.of", (object,), lambda value: OptionalValue(True, value))
    _define("optional.ofNonZeroValue", (object,), lambda value: OptionalValue(True, value) if value else NO_VALUE)
    _define("hasValue", (OptionalValue,), lambda optional: optional.has_value)
    _define("value", (OptionalValue,), _get_optional_value)
    _define("first", (list,), lambda items: OptionalValue(True, items[0]) if items else NO_VALUE)
    _define("last", (list,), lambda items: OptionalValue(True, items[-1]) if items else NO_VALUE)


def _define_kubernetes_functions() -> None:
    _define("quantity", (str,), lambda text: _require_parsed(_parse_quantity(text), "quantity"))
    _define("isQuantity", (str,), lambda text: _parse_quantity(text) is not None)
    _define("sign", (QuantityValue,), lambda quantity: (quantity.milli > 0) - (quantity.milli < 0))
    _define("isInteger", (QuantityValue,), _is_integer_quantity)
    _define("asInteger", (QuantityValue,), _convert_quantity_to_int)
    _define("asApproximateFloat", (QuantityValue,), lambda quantity: quantity.milli / 1000)
    _define("add", (QuantityValue, QuantityValue), lambda left, right: QuantityValue(left.milli + right.milli))
    _define("sub", (QuantityValue, QuantityValue), lambda left, right: QuantityValue(left.milli - right.milli))
    _define("add", (QuantityValue, int), lambda left, right: QuantityValue(left.milli + 1000 * right))
    _define("sub", (QuantityValue, int), lambda left, right: QuantityValue(left.milli - 1000 * right))
    for types in ((str,), (str, bool)):
        _define("semver", types, lambda *arguments: _require_parsed(_parse_lenient_semver(*arguments), "semver"))
        _define("isSemver", types, lambda *arguments: _parse_lenient_semver(*arguments) is not None)
    _define("major", (Semver,), lambda version: check_int(version.major))
    _define("minor", (Semver,), lambda version: check_int(version.minor))
    _define("patch", (Semver,), lambda version: check_int(version.patch))
    for ordered_type in (QuantityValue, Semver):
        _define("compareTo", (ordered_type, ordered_type), lambda left, right: (left > right) - (left < right))
        _define("isGreaterThan", (ordered_type, ordered_type), lambda left, right: left > right)
        _define("isLessThan", (ordered_type, ordered_type), lambda left, right: left < right)


_define_conversions()
_define_string_functions()
_define_collection_functions()
_define_optional_functions()
_define_kubernetes_functions()
