"""A device tree, built from source, from a blob, or from a boot script's fdt commands."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field

import fdt
import tree_sitter_devicetree
from tree_sitter import Node

from hyperlag.model.base import limits
from hyperlag.model.base.errors import InputError
from hyperlag.model.converters.draft import ConversionNotes, Hints
from hyperlag.model.converters.partitioning.preprocessing import SourceText, preprocess
from hyperlag.model.converters.partitioning.syntax import SyntaxTree, literal, parts, text_of

Values = list[str | int]
"""A reference is its text, like "&cpu1"; so is a cell whose value is not known."""
_DIRECTIVE = re.compile(r"^[ \t]*#[ \t]*(include|define|if|ifn?def)\b", re.MULTILINE)
_GIC = ("GIC_SPI=0", "GIC_PPI=1")


@dataclass(eq=False)
class TreeNode:
    name: str
    where: str
    properties: dict[str, Values] = field(default_factory=dict)
    children: dict[str, "TreeNode"] = field(default_factory=dict)

    def child(self, name: str, where: str) -> "TreeNode":
        return self.children.setdefault(name, TreeNode(name, where))

    def walk(self) -> Iterator["TreeNode"]:
        """In the file's order, without the nodes that are disabled."""
        stack = [self]
        while stack:
            if (node := stack.pop()).text("status") != "disabled":
                yield node
                stack += reversed(node.children.values())

    def text(self, name: str) -> str:
        return " ".join(map(str, self.properties.get(name, ())))

    def is_compatible(self, *names: str) -> bool:
        return any(name in self.text("compatible").split() for name in names)


class DeviceTree:
    def __init__(self) -> None:
        self.root = TreeNode("/", "")
        self.labels: dict[str, TreeNode] = {}

    def at(self, path: str, where: str) -> TreeNode:
        node = self.root
        for name in filter(None, path.split("/")):
            node = node.child(name, where)
        return node

    def find(self, reference: str | int) -> TreeNode | None:
        """By "&label", "&{/path}" or phandle."""
        if isinstance(reference, int):
            return next(
                (n for n in self.root.walk() if [reference] == n.properties.get("phandle")), None
            )
        if reference.startswith("&{"):
            return self.at(reference.strip("&{}"), "")
        return self.labels.get(reference.lstrip("&"))

    def add_blob(self, content: bytes, where: str) -> None:
        try:
            stack = [(fdt.parse_dtb(content).root, self.root)]
            while stack:
                source, node = stack.pop()
                for each in source.props:
                    node.properties[each.name] = list(getattr(each, "data", ()))
                stack += [(child, node.child(child.name, where)) for child in source.nodes]
        except Exception:  # fdt raises nothing more exact
            raise InputError(f"{where}: is a damaged device tree blob; build it again") from None

    def add_source(self, text: str, where: str, hints: Hints, notes: ConversionNotes) -> None:
        # Properties like #size-cells are of no use here, and would pass for directives.
        text = re.sub(r"#(?=[\w,]++-[\w,-]++\s*+=)", "_", text)
        text = re.sub(r'/include/\s*(".*")', r"#include \1", text)
        text, cuts = re.subn(r"(?m)^[ \t]*+(\[\.\.\.\]|\.{3,});?[ \t]*$", "", text)
        if cuts:
            notes.ignored.append(f'{where}: whatever its lines of "..." stand for')
        if _DIRECTIVE.search(text) or hints.defines:
            source = preprocess(text, where, (*_GIC, *hints.defines), notes)
        else:
            lines = range(1, text.count("\n") + 2)
            source = SourceText(text, [f"{where}: line {line}" for line in lines])
        tree = SyntaxTree(source, tree_sitter_devicetree.language())
        tree.check(tree.root)
        self._merge(tree, tree.root, self.root, where, 0)

    def _merge(
        self, tree: SyntaxTree, syntax: Node, node: TreeNode, where: str, depth: int
    ) -> None:
        if depth > limits.NESTING:
            raise tree.error(syntax, f"nested more than {limits.NESTING} deep; flatten it")
        for item in parts(syntax):
            item = parts(item)[-1] if item.type == "omit_if_no_ref" else item
            name = text_of(item.child_by_field_name("name"))
            address = item.children_by_field_name("address")
            name += "@" + text_of(address[-1]) if address else ""
            if item.type == "property":
                values = item.children_by_field_name("value")
                node.properties[name] = [v for each in values for v in _values(tree, each)]
            elif item.type == "delete_property":
                node.properties.pop(name, None)
            elif item.type == "delete_node":
                if gone := self.find(name) if name[:1] == "&" else node.children.get(name):
                    gone.properties, gone.children = {}, {}
            elif item.type == "node":
                inner = self.root if name == "/" else self.find(name) if name[:1] == "&" else None
                inner = inner or node.child(name.lstrip("&"), where)
                for label in [
                    *map(text_of, item.children_by_field_name("label")),
                    name[1:] * (name[:1] == "&"),
                ]:
                    self.labels[label] = inner
                self._merge(tree, item, inner, where, depth + 1)

    def add_commands(self, text: str, where: str) -> None:
        """U-Boot's `fdt` and the shell's `fdtput`, in order. Conditions are not followed."""
        variables: dict[str, str] = {}
        for line in text.replace("\\\n", "").split("\n"):
            line = substitute(line, variables).replace("\\#", "_").replace('\\"', '"')
            for words in _commands(line):
                if words[0] == "setenv" and words[1:]:
                    variables[words[1]] = " ".join(words[2:])
                elif re.fullmatch(r"\w+=.*", words[0]) and not words[1:]:
                    name, _, value = words[0].partition("=")
                    variables[name] = value
                elif words[0] == "fdtput":
                    self._fdtput(words[1:], where)
                elif words[:2] == ["fdt", "set"] and words[3:]:
                    given = " ".join(words[4:])
                    cells = given.strip("<>").split() if given.startswith("<") else None
                    values = words[4:] if cells is None else map(_cell, cells)
                    self.at(words[2], where).properties[words[3]] = list(values)
                elif words[:2] == ["fdt", "rm"] and words[2:]:
                    node = self.at(words[2], where)
                    node.properties = {
                        k: v for k, v in node.properties.items() if words[3:] and k != words[3]
                    }
                    node.children = node.children if words[3:] else {}

    def _fdtput(self, words: list[str], where: str) -> None:
        options = re.search(r"(?:^| )(?:-p?t ?|--type[= ])(\w+)", " ".join(words))
        kind = options[1][-1] if options else "i"
        start = next((i for i, word in enumerate(words) if re.match(r"/(chosen|cpus)", word)), None)
        if start is None or not words[start + 1 :] or {"-c", "-d", "-r"} & set(words[:start]):
            return
        given = [word for word in words[start + 2 :] if word not in ("-t", kind, "-p")]
        values: Values = [
            word if kind == "s" else _cell(f"0x{word.removeprefix('0x')}" if kind == "x" else word)
            for word in (given if kind == "s" else " ".join(given).split())
        ]
        self.at(words[start], where).properties[words[start + 1]] = values


def substitute(line: str, variables: dict[str, str]) -> str:
    """A variable that is not known stays as it is written."""
    pattern = r"\$\{(\w+)\}|\$(\w+)"
    return re.sub(pattern, lambda m: variables.get(m[1] or m[2], m[0])[:2000], line[:4000])[:4000]


def _commands(line: str) -> Iterator[list[str]]:
    lexer = shlex.shlex(line, posix=True, punctuation_chars=";|&")
    lexer.whitespace_split = True
    words: list[str] = []
    try:
        tokens = list(lexer)
    except ValueError:  # an open quote; U-Boot lets the line end it
        tokens = line.replace('"', "").split()
    for token in (*tokens, ";"):
        if token not in (";", "&&", "||"):
            words += [token] if words or token not in ("then", "else", "do", "=>") else []
        elif words:
            yield words
            words = []


def _cell(text: str) -> str | int:
    number = literal(text)
    return text if number is None else number


def _values(tree: SyntaxTree, node: Node) -> Values:
    if node.type != "integer_cells":
        return [text_of(node).strip('",')] if node.is_named else []
    values: Values = []
    for cell in parts(node):
        try:
            values.append(text_of(cell) if cell.type == "reference" else tree.number(cell))
        except InputError:  # most cells are never needed
            values.append(text_of(cell))
    return values
