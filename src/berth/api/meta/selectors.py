"""Label selectors: the API structure, kubectl's string syntax, and a canonical form for matching."""

import re
from collections.abc import Iterable, Mapping

from msgspec import Struct

from berth.api.errors import InputError
from berth.api.meta.objects import ApiStruct, FrozenApiStruct, Labels


class Requirement(FrozenApiStruct, frozen=True):
    key: str = ""
    operator: str = ""
    values: tuple[str, ...] = ()

    @property
    def is_valid(self) -> bool:
        if self.operator in ("Gt", "Lt"):
            return len(self.values) == 1 and _parse_int64(self.values[0]) is not None
        if self.operator in ("In", "NotIn"):
            return bool(self.values)
        return self.operator in ("Exists", "DoesNotExist") and not self.values

    def matches_value(self, value: str | None) -> bool:
        """Return whether the label value `value` (None if the label is absent) satisfies the requirement."""
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
            case "Gt" | "Lt" if value is not None and len(self.values) == 1:
                actual, bound = _parse_int64(value), _parse_int64(self.values[0])
                if actual is not None and bound is not None:
                    return actual > bound if self.operator == "Gt" else actual < bound
        return False

    def __str__(self) -> str:
        only_value = self.values[0] if len(self.values) == 1 else None
        match self.operator:
            case "Exists":
                return self.key
            case "DoesNotExist":
                return f"!{self.key}"
            case "In" | "NotIn" | "Gt" | "Lt" if only_value is not None:
                return f"{self.key}{_OPERATOR_SYMBOLS[self.operator]}{only_value}"
        return f"{self.key} {self.operator.lower()} ({','.join(self.values)})"


class Selector(Struct, frozen=True, gc=False, cache_hash=True):
    """A canonical selector. Equalities, sorted by key, are separate from other expressions for index lookups."""

    keys: tuple[str, ...] = ()
    values: tuple[str, ...] = ()
    expressions: tuple[Requirement, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        return tuple(map(labels.get, self.keys)) == self.values and (
            not self.expressions or matches_requirements(labels, self.expressions)
        )

    @property
    def requirements(self) -> tuple[Requirement, ...]:
        equalities = (Requirement(key, "In", (value,)) for key, value in zip(self.keys, self.values, strict=True))
        return (*equalities, *self.expressions)

    def __and__(self, other: Selector) -> Selector:
        return self if self == other else build_selector({}, self.requirements + other.requirements)

    def __str__(self) -> str:
        return "<nothing>" if self == NOTHING else ",".join(map(str, self.requirements))


EVERYTHING = Selector()
NOTHING = Selector(expressions=(Requirement("", "In"),))
_OPERATOR_SYMBOLS = {"In": "=", "NotIn": "!=", "Gt": ">", "Lt": "<"}


class LabelSelector(ApiStruct):
    match_labels: Labels = {}
    match_expressions: tuple[Requirement, ...] = ()


def matches_requirements(labels: Mapping[str, str], requirements: Iterable[Requirement]) -> bool:
    return all(requirement.matches_value(labels.get(requirement.key)) for requirement in requirements)


def build_selector(labels: Mapping[str, str], requirements: tuple[Requirement, ...] = ()) -> Selector:
    if len(labels) < 2 and not requirements:
        return Selector(tuple(labels), tuple(labels.values()))
    equalities = [term for term in requirements if term.operator == "In" and len(term.values) == 1]
    pairs = sorted({*labels.items(), *((term.key, term.values[0]) for term in equalities)})
    expressions = tuple(dict.fromkeys(term for term in requirements if term not in equalities))
    return Selector(tuple(key for key, _ in pairs), tuple(value for _, value in pairs), expressions)


def compile_selector(selector: LabelSelector | None) -> Selector:
    """Return the canonical form of `selector`. None matches nothing; an empty selector matches everything."""
    return NOTHING if selector is None else build_selector(selector.match_labels, selector.match_expressions)


def parse_selector(text: str) -> Selector:
    """Parse `text` in kubectl's `--selector` syntax: `app=web,tier in (a, b),!canary`."""
    if not text.strip():
        return EVERYTHING
    parts = re.split(r",(?![^(),]*(?:,[^(),]*){0,4096}\))", text)  # not at the commas inside a set of values
    return build_selector({}, tuple(_parse_requirement(part.strip(), text) for part in parts))


def _parse_requirement(part: str, text: str) -> Requirement:
    key, value = r"([\w./-]++)", r"[\w.-]*+"
    if match := re.fullmatch(rf"(!?)\s*+{key}", part, re.ASCII):
        return Requirement(match[2], "DoesNotExist" if match[1] else "Exists")
    if match := re.fullmatch(rf"{key}\s++(in|notin)\s*+\(((?:\s*+{value}\s*+,)*+\s*+{value}\s*+)\)", part, re.ASCII):
        values = tuple(item.strip() for item in match[3].split(","))
        return Requirement(match[1], "In" if match[2] == "in" else "NotIn", values)
    if match := re.fullmatch(rf"{key}\s*+(==|=|!=|>|<)\s*+({value})", part, re.ASCII):
        operator = next(name for name, symbol in _OPERATOR_SYMBOLS.items() if symbol == match[2].replace("==", "="))
        if (requirement := Requirement(match[1], operator, (match[3],))).is_valid:
            return requirement
    raise InputError(f"cannot read {part!r} in the selector {text!r}: write key=value, key!=value or key in (a,b)")


def _parse_int64(text: str) -> int | None:
    if re.fullmatch(r"[+-]?[0-9]{1,63}", text) and -(2**63) <= int(text) < 2**63:
        return int(text)
    return None
