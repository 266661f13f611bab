"""Syntax trees of C and of device trees, and the integer expressions that they share."""

import operator
import re
from collections.abc import Callable

from tree_sitter import Language, Node, Parser

from hyperlag.model.base.errors import InputError
from hyperlag.model.converters.partitioning.preprocessing import SourceText

_WORD = 2**64
_DEPTH = 200
_BINARY: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.floordiv,
    "%": operator.mod,
    "|": operator.or_,
    "&": operator.and_,
    "^": operator.xor,
    "<<": lambda a, b: a << min(b, 64),
    ">>": lambda a, b: a >> min(b, 64),
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
    "<=": operator.le,
    ">=": operator.ge,
    "&&": lambda a, b: bool(a and b),
    "||": lambda a, b: bool(a or b),
}
_UNARY: dict[str, Callable[[int], int]] = {
    "-": operator.neg,
    "+": operator.pos,
    "~": operator.invert,
    "!": operator.not_,
}


def text_of(node: Node | None) -> str:
    return (node.text or b"").decode(errors="replace") if node else ""


def parts(node: Node) -> list[Node]:
    return [child for child in node.named_children if child.type != "comment"]


def literal(text: str) -> int | None:
    """An integer as C writes it, as an unsigned word."""
    match = re.fullmatch(r"([-+]?)(0x[0-9a-f]{1,32}|0b[01]{1,128}|[0-9]{1,20})[ul]*", text.lower())
    if match is None or re.fullmatch("0[0-9]*[89][0-9]*", match[2]):
        return None
    return int(match[1] + match[2], 8 if re.fullmatch("0[0-7]+", match[2]) else 0) % _WORD


class SyntaxTree:
    def __init__(self, source: SourceText, language: object) -> None:
        self.source = source
        self.root = Parser(Language(language)).parse(source.text.encode(errors="replace")).root_node
        self.constants: dict[str, Node | int] = {}

    def error(self, node: Node, problem: str) -> InputError:
        place = self.source.places[min(node.start_point[0], len(self.source.places) - 1)]
        return InputError(f"{place}: {problem}")

    def check(self, node: Node) -> None:
        """Refuse what the parser had to guess at."""
        if not node.has_error:
            return
        while faulty := next((child for child in node.children if child.has_error), None):
            node = faulty
        found = " ".join(text_of(node).split())[:40]
        problem = f'"{node.type}" is missing' if node.is_missing else f'cannot read "{found}"'
        raise self.error(node, f"{problem}; mend it, or put the header that defines it beside it")

    def number(self, node: Node, depth: int = 0) -> int:
        """The value of a constant expression, as an unsigned word."""
        text, operands = text_of(node), parts(node)
        sign = text_of(node.child_by_field_name("operator"))
        if depth > _DEPTH:
            raise self.error(node, "the expression is nested too deeply; simplify it")

        def value(index: int) -> int:
            return self.number(operands[index], depth + 1)

        if (found := literal(text)) is not None:
            return found
        if (known := self.constants.get(text)) is not None:
            self.constants[text] = (
                known if isinstance(known, int) else self.number(known, depth + 9)
            )
            return self.number(node, depth + 1) if isinstance(known, Node) else known
        if node.type in ("parenthesized_expression", "cast_expression") and operands:
            return value(-1)
        if node.type == "call_expression" and text[0] == "(" and len(parts(operands[-1])) == 1:
            return self.number(parts(operands[-1])[0], depth + 1)  # a cast to a header's type
        if node.type == "conditional_expression" and len(operands) == 3:
            return value(1 if value(0) else 2)
        if node.type == "unary_expression" and sign in _UNARY:
            return int(_UNARY[sign](value(0))) % _WORD
        if node.type == "binary_expression" and sign in _BINARY and len(operands) == 2:
            left, right = value(0), value(1)
            if right or sign not in "/%":
                return int(_BINARY[sign](left, right)) % _WORD
        raise self.error(
            node,
            f'the value of "{text[:60]}" is not known; write a number, put the header that '
            "defines it beside the file, or give --define NAME=VALUE",
        )
