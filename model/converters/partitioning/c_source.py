"""The initialisers of a C file's variables. Only the members that are asked for are worked out."""

import re
from dataclasses import dataclass, field

import tree_sitter_c
from tree_sitter import Node

from hyperlag.model.base import limits
from hyperlag.model.base.errors import InputError
from hyperlag.model.converters.draft import ConversionNotes, Hints
from hyperlag.model.converters.partitioning.preprocessing import preprocess
from hyperlag.model.converters.partitioning.syntax import SyntaxTree, parts, text_of

# What the hypervisors' own headers provide.
_MACROS = (
    "CONFIG_HEADER=",
    "VM_IMAGE(...)=",
    "__attribute__(x)=",
    "BIT(n)=(1<<(n))",
    "BIT_MASK(offset,length)=(((1<<(length))-1)<<(offset))",
    "GENMASK(high,low)=((2<<(high))-(1<<(low)))",
    "true=1",
    "false=0",
    "NULL=0",
)
_ELEMENTS = 2**16
_MASK_WORDS = 64


@dataclass
class CValue:
    """An expression, or the members of a structure or array. What is left out is 0, as in C."""

    tree: SyntaxTree
    node: Node | None = None
    members: dict[str | int, "CValue"] = field(default_factory=dict)

    def __getitem__(self, key: str | int) -> "CValue":
        if isinstance(key, str):
            self._require_members()
        if isinstance(key, str) and 0 in self.members and self.members[0].source() != "0":
            raise self.members[0].error("this has no name, or is an unknown macro; write .NAME =")
        return self.members.get(key) or CValue(self.tree)

    def __bool__(self) -> bool:
        return bool(self.node or self.members)

    def _require_members(self) -> None:
        if self.node and self.node.type != "initializer_list" and self.number():
            raise self.error("expected braces here; add them")

    def error(self, problem: str) -> InputError:
        return self.tree.error(self.node or self.tree.root, problem)

    def elements(self) -> dict[int, "CValue"]:
        self._require_members()
        indices = sorted(key for key in self.members if isinstance(key, int))
        return {index: self.members[index] for index in indices}

    def number(self) -> int:
        return self.tree.number(self.node) if self.node else 0

    def source(self) -> str:
        return text_of(self.node)

    def string(self) -> str:
        """Empty unless it is a string."""
        if self.node is None or self.node.type not in ("string_literal", "concatenated_string"):
            return ""
        pieces = re.findall(r'"((?:[^"\\]|\\.)*+)"', self.source())
        return re.sub(r'\\(["\\])', r"\1", "".join(pieces))

    def bits(self, width: int = 64) -> list[int]:
        """The bits that are set in a number, or in an array of words of this width."""
        words = self.elements() if self.members else {0: self}
        if max(words, default=0) >= _MASK_WORDS:
            raise self.error(f"a mask of more than {_MASK_WORDS} words; shorten it")
        values = {index: word.number() for index, word in words.items()}
        return [width * i + bit for i in values for bit in range(width) if values[i] >> bit & 1]


class CFile:
    def __init__(self, text: str, where: str, hints: Hints, notes: ConversionNotes) -> None:
        source = preprocess(text, where, (*_MACROS, *hints.defines), notes)
        self.tree = SyntaxTree(source, tree_sitter_c.language())
        self.variables: dict[str, CValue] = {}
        self._elements = 0
        if self.tree.root.is_error:
            self.tree.check(self.tree.root)
        for node in parts(self.tree.root):
            if "=" in text_of(node) or node.type == "ERROR":
                self.tree.check(node)
            self._read_enumeration(node)
            for declarator in node.children_by_field_name("declarator"):
                if value := declarator.child_by_field_name("value"):
                    name = declarator
                    while inner := name.child_by_field_name("declarator"):
                        name = inner
                    self.variables[text_of(name)] = self._value(value, 0)
                    self.tree.constants[text_of(name)] = value

    def _read_enumeration(self, node: Node) -> None:
        kind = node.child_by_field_name("type") or node
        body = kind.child_by_field_name("body") if kind.type == "enum_specifier" else None
        number = -1
        for item in parts(body) if body else ():
            value = item.child_by_field_name("value")
            number = self.tree.number(value) if value else number + 1
            self.tree.constants[text_of(item.child_by_field_name("name"))] = number

    def _value(self, node: Node, depth: int) -> CValue:
        wrappers = ("compound_literal_expression", "pointer_expression", "parenthesized_expression")
        while node.type in wrappers and parts(node):
            node = parts(node)[-1]
        if node.type == "identifier" and text_of(node) in self.variables:
            return self.variables[text_of(node)]
        value, index = CValue(self.tree, node), 0
        if node.type == "assignment_expression":  # a macro that stands before a member
            name = value.source().split(".")[0].strip()[:60]
            raise value.error(f'"{name}" lacks a comma, or is an unknown macro; see --define')
        if depth > limits.NESTING:
            raise value.error(f"nested more than {limits.NESTING} deep; flatten it")
        for item in parts(node) if node.type == "initializer_list" else ():
            designators = item.children_by_field_name("designator")
            member = self._value(parts(item)[-1] if designators else item, depth + 1)
            paths = [self._keys(designator) for designator in designators] or [[index]]
            if paths[0] and isinstance(last := paths[0][-1], int):
                index = last + 1
            self._assign(value, paths, member)
        return value

    def _keys(self, designator: Node) -> list[str | int]:
        if designator.type in ("field_designator", "field_identifier"):
            return [text_of(designator).lstrip(". \n")]
        first, last = (self.tree.number(parts(designator)[end]) for end in (0, -1))
        return list(range(first, min(last, first + _ELEMENTS) + 1))

    def _assign(self, value: CValue, paths: list[list[str | int]], member: CValue) -> None:
        for key in paths[0]:
            self._elements += 1
            if self._elements > 4 * _ELEMENTS or len(paths) > limits.NESTING:
                raise value.error("the initialiser is too large; shorten it")
            if paths[1:]:
                inner = value.members.setdefault(key, CValue(self.tree, value.node))
                self._assign(inner, paths[1:], member)
            else:
                value.members[key] = member
