"""Parses CEL source into a syntax tree. Operators become calls of functions named after their symbols."""

import re
from typing import NamedTuple

from berth.api.cel.errors import CompileError, UnsupportedError
from berth.api.cel.values import MAX_INT, MAX_UINT, MIN_INT, UInt

MAX_SOURCE_BYTES, MAX_DEPTH = 10_240, 100


class Literal(NamedTuple):
    value: object


class Identifier(NamedTuple):
    name: str


class Select(NamedTuple):
    operand: Expression
    field: str
    is_optional: bool


class Call(NamedTuple):
    function: str
    target: Expression | None
    arguments: tuple[Expression, ...]


class ListLiteral(NamedTuple):
    items: tuple[tuple[Expression, bool], ...]  # each with whether it is optional


class MapLiteral(NamedTuple):
    entries: tuple[tuple[Expression, Expression, bool], ...]


type Expression = Literal | Identifier | Select | Call | ListLiteral | MapLiteral

_QUOTED = r"""(?:"{3}(?:%s)*?"{3}|'{3}(?:%s)*?'{3}|"(?:%s)*+"|'(?:%s)*+')"""
_RAW_STRING = _QUOTED % (r"[\s\S]", r"[\s\S]", r'[^"\n\r]', r"[^'\n\r]")
_ESCAPED_STRING = _QUOTED % (r"\\[\s\S]|[^\\]", r"\\[\s\S]|[^\\]", r'\\.|[^\\"\n\r]', r"\\.|[^\\'\n\r]")
_TOKEN = re.compile(
    r"(?P<space>[ \t\r\n\f]+|//[^\n]*)"
    rf"|(?P<string>[bB]?(?:[rR]{_RAW_STRING}|{_ESCAPED_STRING}))"
    r"|(?P<double>[0-9]*\.[0-9]+(?:[eE][+-]?[0-9]+)?|[0-9]+[eE][+-]?[0-9]+)"
    r"|(?P<integer>(?:0x[0-9a-fA-F]+|[0-9]+)[uU]?)"
    r"|(?P<name>[A-Za-z_][A-Za-z0-9_]*)"
    r"|(?P<symbol>==|!=|<=|>=|&&|\|\||[-+*/%!<>?:.,()\[\]{}])"
)
_ESCAPE = re.compile(r"\\(?:([0-3][0-7]{2})|[xX]([0-9a-fA-F]{2})|u([0-9a-fA-F]{4})|U([0-9a-fA-F]{8})|([\s\S]))")
_SIMPLE_ESCAPES = dict(zip("abfnrtv\\?\"'`", "\a\b\f\n\r\t\v\\?\"'`", strict=True))
_CONSTANTS = {"true": True, "false": False, "null": None}
_PRECEDENCE = {
    operator: precedence
    for precedence, operators in enumerate(["||", "&&", "== != < <= > >= in", "+ -", "* / %"], 1)
    for operator in operators.split()
}


class _Token(NamedTuple):
    kind: str
    text: str
    offset: int


def parse_expression(source: str) -> Expression:
    """Raises CompileError, whose message gives a position and never quotes `source`."""
    if len(source.encode(errors="replace")) > MAX_SOURCE_BYTES:
        raise CompileError(f"the expression is longer than {MAX_SOURCE_BYTES} bytes")
    parser = _Parser(_split_tokens(source))
    expression = parser.parse_conditional()
    parser.expect_token("")
    return expression


def _split_tokens(source: str) -> list[_Token]:
    tokens, offset = [], 0
    while offset < len(source):
        if (match := _TOKEN.match(source, offset)) is None:
            if source[offset] == "`":
                raise UnsupportedError("field names in backticks are not supported")
            raise CompileError(f"syntax error at character {offset + 1}")
        if match.lastgroup != "space":
            tokens.append(_Token(match.lastgroup or "", match[0], offset))
        offset = match.end()
    return [*tokens, _Token("end", "", offset)]


class _Parser:
    def __init__(self, tokens: list[_Token]) -> None:
        self._tokens, self._index, self._depth = tokens, 0, 0

    def expect_token(self, text: str) -> None:
        if not self._accept_token(text):
            raise self._build_error()

    def parse_conditional(self) -> Expression:
        self._depth += 1
        expression = self._parse_binary(1)
        if self._accept_token("?"):
            if_true = self._parse_binary(1)
            self.expect_token(":")
            expression = Call("?:", None, (expression, if_true, self.parse_conditional()))
        self._depth -= 1
        return expression

    def _accept_token(self, text: str) -> bool:
        is_next = self._tokens[self._index].text == text
        self._index += is_next and text != ""
        return is_next

    def _build_error(self) -> CompileError:
        return CompileError(f"syntax error at character {self._tokens[self._index].offset + 1}")

    def _parse_binary(self, min_precedence: int) -> Expression:
        if self._depth > MAX_DEPTH:
            raise UnsupportedError(f"the expression is nested more than {MAX_DEPTH} levels deep")
        left = self._parse_unary()
        while (precedence := _PRECEDENCE.get(operator := self._tokens[self._index].text, 0)) >= min_precedence:
            self._index += 1
            self._depth += 1
            operands = [left, self._parse_binary(precedence + 1)]
            while operator in ("&&", "||") and self._accept_token(operator):  # flat, so a long chain is not deep
                operands.append(self._parse_binary(precedence + 1))
            left = Call(operator, None, tuple(operands))
            self._depth -= 1
        return left

    def _parse_unary(self) -> Expression:
        operator, count = self._tokens[self._index].text, 0
        while operator in ("!", "-") and self._accept_token(operator):
            count += 1
        if operator == "-" and count == 1 and self._tokens[self._index].kind in ("integer", "double"):
            return self._parse_suffixes(self._parse_number(sign=-1))  # the least int has no positive counterpart
        operand = self._parse_suffixes(self._parse_primary())
        return Call("!" if operator == "!" else "unary -", None, (operand,)) if count % 2 else operand

    def _parse_suffixes(self, operand: Expression) -> Expression:
        while True:
            if self._accept_token("."):
                is_optional, name = self._accept_token("?"), self._parse_name()
                if not is_optional and self._accept_token("("):
                    operand = Call(name, operand, self._parse_arguments())
                else:
                    operand = Select(operand, name, is_optional)
            elif self._accept_token("["):
                operand = Call("[?]" if self._accept_token("?") else "[]", None, (operand, self.parse_conditional()))
                self.expect_token("]")
            elif self._tokens[self._index].text == "{" and isinstance(operand, Identifier | Select):
                raise UnsupportedError("message literals are not supported")
            else:
                return operand

    def _parse_primary(self) -> Expression:
        token = self._tokens[self._index]
        if token.kind in ("integer", "double"):
            return self._parse_number(sign=1)
        if token.kind == "string":
            value = self._decode_string(token.text)
            self._index += 1
            return Literal(value)
        if token.text in _CONSTANTS:
            self._index += 1
            return Literal(_CONSTANTS[token.text])
        if self._accept_token("("):
            expression = self.parse_conditional()
            self.expect_token(")")
            return expression
        if self._accept_token("["):
            return self._parse_list()
        if self._accept_token("{"):
            return self._parse_map()
        self._accept_token(".")
        name = self._parse_name()
        return Call(name, None, self._parse_arguments()) if self._accept_token("(") else Identifier(name)

    def _parse_name(self) -> str:
        token = self._tokens[self._index]
        if token.kind != "name" or token.text in _CONSTANTS or token.text == "in":
            raise self._build_error()
        self._index += 1
        return token.text

    def _parse_arguments(self) -> tuple[Expression, ...]:
        if self._accept_token(")"):
            return ()
        arguments = [self.parse_conditional()]
        while self._accept_token(","):
            arguments.append(self.parse_conditional())
        self.expect_token(")")
        return tuple(arguments)

    def _parse_list(self) -> ListLiteral:
        items: list[tuple[Expression, bool]] = []
        while not self._accept_token("]"):
            is_optional = self._accept_token("?")
            items.append((self.parse_conditional(), is_optional))
            if not self._accept_token(","):
                self.expect_token("]")
                break
        return ListLiteral(tuple(items))

    def _parse_map(self) -> MapLiteral:
        entries: list[tuple[Expression, Expression, bool]] = []
        while not self._accept_token("}"):
            is_optional, key = self._accept_token("?"), self.parse_conditional()
            self.expect_token(":")
            entries.append((key, self.parse_conditional(), is_optional))
            if not self._accept_token(","):
                self.expect_token("}")
                break
        return MapLiteral(tuple(entries))

    def _parse_number(self, *, sign: int) -> Literal:
        token = self._tokens[self._index]
        digits, value = token.text.rstrip("uU"), None
        if token.kind == "double":
            value = sign * float(token.text) if float(token.text) != float("inf") else None
        elif len(digits) < 100:
            number = sign * (int(digits, 16) if digits.startswith("0x") else int(digits))
            if digits == token.text:
                value = number if MIN_INT <= number <= MAX_INT else None
            else:
                value = UInt(number) if sign > 0 and number <= MAX_UINT else None
        if value is None:
            raise self._build_error()
        self._index += 1
        return Literal(value)

    def _decode_string(self, text: str) -> str | bytes:
        body = text.lstrip("bBrR")
        prefix, quote_length = text[: len(text) - len(body)].lower(), 3 if body[:3] in ('"""', "'''") else 1
        body, is_bytes = body[quote_length:-quote_length], "b" in prefix
        if is_bytes:  # one character for each byte, so that an escape can stand for any byte
            body = body.encode(errors="replace").decode("latin-1")
        if "r" not in prefix:
            body = _ESCAPE.sub(lambda match: self._decode_escape(match, is_bytes=is_bytes), body)
        return body.encode("latin-1") if is_bytes else body

    def _decode_escape(self, match: re.Match[str], *, is_bytes: bool) -> str:
        octal, hexadecimal, short_code, long_code, letter = match.groups()
        if letter in _SIMPLE_ESCAPES:
            return _SIMPLE_ESCAPES[letter]
        if octal or hexadecimal:
            return chr(int(octal, 8) if octal else int(hexadecimal, 16))
        code_point = int(short_code or long_code or "-1", 16)
        if is_bytes or not 0 <= code_point <= 0x10FFFF or 0xD800 <= code_point <= 0xDFFF:
            raise self._build_error()
        return chr(code_point)
