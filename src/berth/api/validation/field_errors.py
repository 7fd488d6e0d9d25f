"""FieldError, and the Field cursor with which validators traverse a document and report errors."""

from collections.abc import Iterable, Iterator
from typing import Any, Literal

import msgspec

from berth.api.meta.objects import FieldPath
from berth.api.suggestions import format_suggestion
from berth.api.validation.redaction import is_sensitive, redact_key

_MAX_VALUE_LENGTH = 400


class MapKey(str):
    """A path segment that the API formats in brackets: `requests[cpu]`."""


class FieldError(msgspec.Struct, frozen=True):
    """One error in a document. The API server returns 422 for the `validation` stage, and 400 for the others.

    It rejects unknown fields only under strict field validation.
    """

    stage: Literal["unknown-field", "decoding", "validation"]
    path: FieldPath
    message: str  # upstream's text: `Required value`, `unknown field "spec.replica"`
    reason: str = "FieldValueInvalid"  # upstream's cause type
    hint: str = ""  # berth's suggestion; not part of upstream's text

    @property
    def field(self) -> str:
        return format_path(self.path)

    def __str__(self) -> str:
        """Return upstream's full message."""
        return f"{self.field}: {self.message}" if self.stage == "validation" else self.message


def format_path(path: FieldPath) -> str:
    segments = (
        ("[{}]" if isinstance(segment, int | MapKey) else ".{}").format(redact_key(str(segment))) for segment in path
    )
    return "".join(segments).removeprefix(".")


def quote_json(value: Any) -> str:
    text = msgspec.json.encode(value).decode()
    return text if len(text) <= _MAX_VALUE_LENGTH else text[:_MAX_VALUE_LENGTH] + "..."


class Field:
    """A path and its value in a well-typed document. An absent field and all its descendants have the value None."""

    __slots__ = ("errors", "path", "value")

    def __init__(self, value: Any, path: FieldPath, problems: list[FieldError]) -> None:
        self.value, self.path, self.errors = value, path, problems

    def __getitem__(self, name: str) -> Field:
        return Field(self.value.get(name) if self.value else None, (*self.path, name), self.errors)

    def __iter__(self) -> Iterator[Field]:
        for index, item in enumerate(self.value or ()):
            yield Field(item, (*self.path, index), self.errors)

    def items(self) -> Iterator[tuple[str, Field]]:
        for key, item in (self.value or {}).items():
            yield key, Field(item, (*self.path, MapKey(key)), self.errors)

    @property
    def present(self) -> bool:
        return self.value is not None

    def quote_value(self) -> str:
        """Return the value formatted for a message, or "" if it is sensitive, which omits it from the message."""
        return "" if is_sensitive(self.path, self.value) else quote_json(self.value)

    def with_value(self, value: Any) -> Field:
        """Return this field with `value` substituted, for an error that shows another value, such as a map key."""
        return Field(value, self.path, self.errors)

    def report_error(self, reason: str, *parts: str, hint: str = "") -> None:
        self.errors.append(FieldError("validation", self.path, ": ".join(filter(None, parts)), reason, hint))

    def report_required(self, detail: str = "", hint: str = "") -> None:
        self.report_error("FieldValueRequired", "Required value", detail, hint=hint)

    def report_invalid(self, detail: str, hint: str = "") -> None:
        self.report_error("FieldValueInvalid", "Invalid value", self.quote_value(), detail, hint=hint)

    def report_forbidden(self, detail: str, hint: str = "") -> None:
        self.report_error("FieldValueForbidden", "Forbidden", detail, hint=hint)

    def report_duplicate(self) -> None:
        self.report_error("FieldValueDuplicate", "Duplicate value", self.quote_value())

    def report_not_found(self, known_values: Iterable[str]) -> None:
        self.report_error(
            "FieldValueNotFound", "Not found", self.quote_value(), hint=format_suggestion(self.value, known_values)
        )

    def report_unsupported(self, choices: Iterable[str]) -> None:
        supported_values_text = "supported values: " + ", ".join(map(quote_json, choices))
        hint = format_suggestion(self.value, choices)
        self.report_error(
            "FieldValueNotSupported", "Unsupported value", self.quote_value(), supported_values_text, hint=hint
        )

    def check_required(self, detail: str = "") -> bool:
        if not self.value:
            self.report_required(detail)
        return bool(self.value)

    def check_non_negative(self) -> None:
        if self.present and self.value < 0:
            self.report_invalid("must be greater than or equal to 0")

    def check_range(self, minimum: int, maximum: int) -> None:
        if self.present and not minimum <= self.value <= maximum:
            self.report_invalid(f"must be between {minimum} and {maximum}, inclusive")

    def check_unique(self, seen: set[Any]) -> None:
        if self.value in seen:
            self.report_duplicate()
        seen.add(self.value)

    def report_invalid_key(self, key: str, messages: Iterable[str]) -> None:
        """Report `messages` for `key` of a map whose values are sensitive."""
        for message in messages:
            self.report_error("FieldValueInvalid", "Invalid value", quote_json(redact_key(key)), message)

    def report_format_errors(self, messages: Iterable[str]) -> None:
        for message in messages:
            self.report_invalid(message)
