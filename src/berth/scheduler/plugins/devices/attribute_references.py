"""Finds the attributes that a CEL selector can read, so that devices that differ only in others share one result."""

from collections.abc import Iterator
from functools import lru_cache

from berth.api.cel.errors import CompileError
from berth.api.cel.parser import Call, Identifier, Literal, Select, parse_expression


@lru_cache(maxsize=4096)
def find_attribute_names(expression: str) -> frozenset[str] | None:
    """Return the names, without a domain, of the attributes that `expression` can read, or None if it may read any."""
    try:
        names = list(_list_references(parse_expression(expression)))
    except CompileError, RecursionError:
        return None
    return None if None in names else frozenset(name for name in names if name is not None)


def _list_references(node: object) -> Iterator[str | None]:
    """Yield None for each use of `device` that is not a lookup of one constant name."""
    match node:
        case Select(Identifier("device"), "driver" | "capacity" | "allowMultipleAllocations") | Literal():
            return
        case Identifier("device"):
            yield None
        case (
            Select(Call("[]", None, (Select(Identifier("device"), "attributes", False), domain)), str(name))
            | Call(
                "[]" | "[?]",
                None,
                (Call("[]", None, (Select(Identifier("device"), "attributes", False), domain)), Literal(str(name))),
            )
            | Call(
                "in",
                None,
                (Literal(str(name)), Call("[]", None, (Select(Identifier("device"), "attributes", False), domain))),
            )
        ):
            yield name
            yield from _list_references(domain)
        case tuple():  # every other node, and every sequence of nodes
            for child in node:
                yield from _list_references(child)
