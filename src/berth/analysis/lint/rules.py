"""The lint rules, and the type that every check returns."""

from collections.abc import Iterator
from enum import StrEnum


class LintRule(StrEnum):
    """The values appear in JSON output, as `rule`."""

    TOPOLOGY_KEY = "topology-key"
    SELECTOR = "selector"
    PORT = "port"
    TOLERATION = "toleration"
    UNIT = "unit"
    BUDGET = "budget"
    ONE_NODE = "one-node"
    SHARED_CLAIM = "shared-claim"
    DEADLINE = "deadline"


type Violations = Iterator[tuple[LintRule, str]]  # each with its message
