"""Formats of names, labels and ports. Each function returns the API server's error messages; none if valid."""

import re

_LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_SUBDOMAIN = rf"{_LABEL}(\.{_LABEL})*"
_SERVICE_NAME = "[a-z]([-a-z0-9]*[a-z0-9])?"
_QUALIFIED_NAME_PART = "([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9]"
_CONFIG_KEY = "[-._a-zA-Z0-9]+"
_ENDS_RULE = "must start and end with an alphanumeric character"


def _validate_pattern(text: str, max_length: int, pattern: str, rule: str, *examples: str) -> list[str]:
    if len(text) > max_length:
        return [f"must be no more than {max_length} characters"]
    if re.fullmatch(pattern, text):
        return []
    example_text = " or ".join(f"'{example}', " for example in examples)
    return [f"{rule} (e.g. {example_text}regex used for validation is '{pattern}')"]


def validate_dns_label(text: str) -> list[str]:
    if "." in text and not validate_dns_subdomain(text):
        return ["must not contain dots"]
    rule = f"a lowercase RFC 1123 label must consist of lower case alphanumeric characters or '-', and {_ENDS_RULE}"
    return _validate_pattern(text, 63, _LABEL, rule, "my-name", "123-abc")


def validate_dns_subdomain(text: str) -> list[str]:
    rule = (
        f"a lowercase RFC 1123 subdomain must consist of lower case alphanumeric characters, '-' or '.', "
        f"and {_ENDS_RULE}"
    )
    return _validate_pattern(text, 253, _SUBDOMAIN, rule, "example.com")


def validate_service_name(text: str) -> list[str]:
    rule = (
        "a DNS-1035 label must consist of lower case alphanumeric characters or '-', "
        "start with an alphabetic character, and end with an alphanumeric character"
    )
    return _validate_pattern(text, 63, _SERVICE_NAME, rule, "my-name", "abc-123")


def validate_path_segment(text: str) -> list[str]:
    if text in (".", ".."):
        return [f"may not be '{text}'"]
    return [f"may not contain '{character}'" for character in "/%" if character in text]


def validate_qualified_name(text: str) -> list[str]:
    """Validate a label key, taint key or resource name: `name` or `example.com/name`."""
    prefix, slash, name = text.rpartition("/")
    rule = f"must consist of alphanumeric characters, '-', '_' or '.', and {_ENDS_RULE}"
    if "/" in prefix:
        return [f"a qualified name {rule}, with an optional DNS subdomain prefix and '/' (e.g. 'example.com/MyName')"]
    prefix_errors = [] if not slash else validate_dns_subdomain(prefix) if prefix else ["must be non-empty"]
    name_errors = (
        _validate_pattern(name, 63, _QUALIFIED_NAME_PART, rule, "MyName", "my.name", "123-abc")
        if name
        else ["must be non-empty"]
    )
    return [f"prefix part {error}" for error in prefix_errors] + [f"name part {error}" for error in name_errors]


def validate_label_value(text: str) -> list[str]:
    rule = (
        f"a valid label must be an empty string or consist of alphanumeric characters, '-', '_' or '.', "
        f"and {_ENDS_RULE}"
    )
    return _validate_pattern(text, 63, f"({_QUALIFIED_NAME_PART})?", rule, "MyValue", "my_value", "12345")


def validate_config_key(text: str) -> list[str]:
    rule = "a valid config key must consist of alphanumeric characters, '-', '_' or '.'"
    return _validate_pattern(text, 253, _CONFIG_KEY, rule, "key.name", "KEY_NAME", "key-name")


def validate_port_name(text: str) -> list[str]:
    violations = {
        "must be no more than 15 characters": len(text) > 15,
        "must contain only alpha-numeric characters (a-z, 0-9), and hyphens (-)": not re.fullmatch("[-a-z0-9]+", text),
        "must contain at least one letter (a-z)": not re.search("[a-z]", text),
        "must not contain consecutive hyphens": "--" in text,
        "must not begin or end with a hyphen": text != text.strip("-"),
    }
    return [message for message, is_violated in violations.items() if is_violated]


def validate_port(value: int | str) -> list[str]:
    """Validate `value` as a port number or a port name."""
    if isinstance(value, str):
        return validate_port_name(value)
    return [] if 1 <= value <= 65535 else ["must be between 1 and 65535, inclusive"]


def validate_percentage(text: str) -> list[str]:
    rule = "a valid percent string must be a numeric string followed by an ending '%'"
    return _validate_pattern(text, 63, "[0-9]+%", rule, "1%", "93%")
