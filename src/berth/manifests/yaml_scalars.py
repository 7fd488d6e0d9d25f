"""Resolves unquoted YAML scalars as kubectl does."""

import math
import re

type Scalar = str | int | float | bool | None

_KEYWORDS: dict[str, Scalar] = {
    spelling: value
    for keywords, value in (("y,yes,on,true", True), ("n,no,off,false", False), (",~,null", None))
    for keyword in keywords.split(",")
    for spelling in (keyword, keyword.capitalize(), keyword.upper())
}
_NUMBER_STARTS = frozenset("+-.0123456789")
_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]+|0[bB][01]+|0[oO]?[0-7]+|0|[1-9][0-9]{0,19})")
_DECIMAL = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")


def resolve_scalar(text: str) -> Scalar:
    """Return the value of the unquoted `text`. Raises ValueError for infinity and NaN, which JSON lacks."""
    if text in _KEYWORDS:
        return _KEYWORDS[text]
    if text[0] not in _NUMBER_STARTS:
        return text
    if _NOT_FINITE.fullmatch(text):
        raise ValueError(f"{text} is not a number that JSON can hold: put it in quotes")
    digits = text if text[0] == "." else text.replace("_", "")
    if _INTEGER.fullmatch(digits):
        unsigned = digits.lstrip("+-")
        number = int(digits, 8 if unsigned[0] == "0" and unsigned.isdigit() else 0)
        if -(2**63) <= number < 2**64:
            return number
    if _DECIMAL.fullmatch(digits) and math.isfinite(fraction := float(digits)):
        return int(fraction) if fraction.is_integer() and abs(fraction) < 2**63 else fraction
    return text


def format_key(value: str | int | float | bool) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
