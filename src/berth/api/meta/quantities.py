"""Resource quantities such as 250m and 1.5Gi, represented exactly as integer milli-units."""

import re
from collections.abc import Mapping
from functools import lru_cache

from berth.api.errors import InputError

Quantity = str | int | float

_BINARY_SUFFIXES = ("Ki", "Mi", "Gi", "Ti", "Pi", "Ei")
_DECIMAL_EXPONENTS = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_QUANTITY_PATTERN = re.compile(
    r"([+-]?)([0-9]{0,64})(?:\.([0-9]{0,64}))?(?:[eE]([+-]?[0-9]{1,3})|([KMGTPE]i|[numkMGTPE]?))"
)
_MAX_MILLI = (2**63 - 1) * 1000
_NOT_A_QUANTITY = "is not a quantity such as 2, 250m, 512Mi or 1.5G"


@lru_cache(maxsize=1 << 14)
def parse_milli(quantity: Quantity) -> int:
    """Return `quantity` in milli-units, rounded away from zero as the API server rounds resources."""
    match = _QUANTITY_PATTERN.fullmatch(str(quantity).strip())
    if not match or not (match[2] or match[3] or _is_implicit_zero(match)):
        raise InputError(f"{quantity!r} {_NOT_A_QUANTITY}")
    sign, whole, fraction, exponent, suffix = match.groups("")
    digits, power = int(whole + fraction or 0), 3 - len(fraction)
    if suffix in _BINARY_SUFFIXES:
        digits <<= 10 * (_BINARY_SUFFIXES.index(suffix) + 1)
    else:
        power += int(exponent) if exponent else _DECIMAL_EXPONENTS[suffix]
    milli: int = min(digits * 10**power if power >= 0 else -(-digits // 10**-power), _MAX_MILLI)
    return -milli if sign == "-" else milli


def _is_implicit_zero(match: re.Match[str]) -> bool:
    """Return whether the API server parses the digitless `match`, such as `Mi`, as 0. Extreme scales are errors."""
    return bool(match[0]) and match[5] not in ("Pi", "Ei") and int(match[4] or 0) >= _DECIMAL_EXPONENTS["n"]


def parse_option_milli(text: str) -> int:
    """Return the command-line value `text` in milli-units. A suffix without digits is an error, not 0."""
    if not re.match(r"\s*[+-]?\.?[0-9]", text):
        raise InputError(f"{text!r} {_NOT_A_QUANTITY}")
    return parse_milli(text)


@lru_cache(maxsize=1 << 14)
def _parse_non_negative_milli(quantity: Quantity) -> int:
    if (milli := parse_milli(quantity)) < 0:
        raise InputError(f"the resource quantity {quantity!r} must be greater than or equal to 0")
    return milli


def parse_resource_list(quantities: Mapping[str, Quantity]) -> dict[str, int]:
    """Parse requests, limits or capacities. Raises InputError for a negative one, which no API server stores."""
    return {name: _parse_non_negative_milli(quantity) for name, quantity in quantities.items()}


def to_scheduler_units(resource: str, milli: int) -> int:
    """Convert `milli` to the scheduler's unit for `resource`: millicores for cpu, else whole units rounded up."""
    return milli if resource == "cpu" else -(-milli // 1000)


def format_quantity(milli: int, *, binary: bool = False) -> str:
    """Return the shortest exact form of `milli`, with a binary suffix if `binary` is set and one divides it."""
    if binary and milli % 1000 == 0 and abs(milli) >= 1024_000:
        value, suffix = milli // 1000, ""
        for larger_suffix in _BINARY_SUFFIXES:
            if value % 1024:
                break
            value, suffix = value // 1024, larger_suffix
        return f"{value}{suffix}"
    value, power = _split_exponent(milli)
    return f"{value}{next(suffix for suffix, exponent in _DECIMAL_EXPONENTS.items() if exponent == power)}"


def canonicalize_quantity(quantity: Quantity) -> str:
    """Return `quantity` as the API server serializes it, which preserves the suffix format."""
    milli = parse_milli(quantity)
    if isinstance(quantity, str) and re.search(r"[eE][+-]?[0-9]", quantity):
        value, power = _split_exponent(milli)
        return f"{value}e{power}" if power else str(value)
    return format_quantity(milli, binary=str(quantity).strip().endswith("i"))


def format_resource_amount(resource: str, units: int) -> str:
    """Format `units` of `resource`, in scheduler units, for display: 1500m of cpu, 7.5Gi of memory."""
    if resource == "cpu":
        return str(units // 1000) if units % 1000 == 0 else f"{units}m"
    if resource not in ("memory", "storage", "ephemeral-storage") and not resource.startswith("hugepages-"):
        return str(units)
    suffix_rank = min((abs(units).bit_length() - 1) // 10, len(_BINARY_SUFFIXES))
    if suffix_rank < 1:
        return str(units)
    return f"{units / 1024**suffix_rank:.2f}".rstrip("0").rstrip(".") + _BINARY_SUFFIXES[suffix_rank - 1]


def _split_exponent(milli: int) -> tuple[int, int]:
    """Return `milli` as a mantissa and the largest possible decimal exponent that is a multiple of 3."""
    value, power = milli, -3 if milli else 0
    while value and value % 1000 == 0 and power < _DECIMAL_EXPONENTS["E"]:
        value, power = value // 1000, power + 3
    return value, power
