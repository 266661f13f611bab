"""The C preprocessor, for C and device trees. It reads local headers, and runs nothing."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pcpp import Preprocessor

from hyperlag.model.base import limits
from hyperlag.model.base.errors import InputError
from hyperlag.model.base.files import is_file, read_text
from hyperlag.model.converters.draft import ConversionNotes

_STEPS = 10**6  # tokens handled; a board's whole device tree takes a tenth
_INCLUDES = 200
_OWN_HEADERS = ("jailhouse/", "dt-bindings/", "linux/", "std", "config.h", "bao.h")


@dataclass(frozen=True)
class SourceText:
    text: str
    places: Sequence[str]
    """The file and line that each line came from."""


class _Expander(Preprocessor):  # type: ignore[misc]
    def __init__(self, where: str) -> None:
        self.where, self.steps = where, 0
        self.undefined: dict[str, None] = {}
        self.missing: dict[str, None] = {}
        super().__init__()
        self.rewrite_paths: list[object] = []

    def expand_macros(self, tokens: list[Any], expanding_from: Sequence[str] = ()) -> Any:
        expanded = super().expand_macros(tokens, list(expanding_from))
        self.steps += 1 + len(expanded)
        if self.steps > _STEPS:
            raise InputError(f"{self.where}: its macros expand too far; simplify them")
        return expanded

    def include(self, tokens: list[Any], original_line: object) -> Iterator[Any]:
        name = "".join(token.value for token in tokens).strip().strip('<>"')
        if name.startswith(_OWN_HEADERS) and tokens[0].value == "<":
            return
        folders = (Path(self.source).parent, Path(self.where).parent / "include")
        path = next((folder / name for folder in folders if is_file(folder / name)), None)
        if path is None or Path(name).is_absolute():
            self.missing[name] = None
        elif self.include_depth > limits.NESTING or len(self.include_times) > _INCLUDES:
            raise InputError(f"{self.where}: includes {name} too often; add an include guard")
        elif str(path) not in self.include_once:
            outer: str = self.source
            yield from self.parsegen(read_text(path, 2**20) + "\n", str(path), str(path))
            self.source: str = outer

    def on_error(self, file: str, line: int, msg: str) -> None:
        raise InputError(f"{file or self.where}: line {line}: {msg[:200]}; mend it")

    def on_directive_handle(self, directive: Any, toks: list[Any], *_: object) -> bool:
        tests = directive.value in ("ifdef", "ifndef") and toks
        if tests and toks[0].value not in self.macros:
            self.undefined[toks[0].value] = None
        return True

    def on_directive_unknown(self, directive: Any, toks: list[Any], *_: object) -> bool:
        if directive.value == "error":
            message = "".join(token.value for token in toks)[:200]
            raise InputError(
                f"{self.where}: line {directive.lineno}: #error {message}; see --define"
            )
        return True

    def on_unknown_macro_in_defined_expr(self, tok: Any) -> bool:
        self.undefined[tok.value] = None
        return False

    def on_unknown_macro_in_expr(self, ident: str) -> int:
        self.undefined[ident] = None
        return 0


def preprocess(text: str, where: str, defines: Sequence[str], notes: ConversionNotes) -> SourceText:
    """`defines` are as a compiler's -D takes them."""
    expander = _Expander(where)
    lines: list[list[str]] = []
    places: list[str] = []
    try:
        for name, equals, value in (define.partition("=") for define in defines):
            expander.define(f"{name} {value if equals else 1}")
        for token in expander.parsegen(text + "\n", where, where):
            place = f"{token.source or where}: line {token.lineno}"
            if places[-1:] != [place] and token.value.strip():
                lines.append([])
                places.append(place)
            if lines and token.type != "CPP_LINECONT":
                lines[-1].append(token.value.replace("\n", " "))
    except InputError:
        raise
    except Exception:  # pcpp meets a broken directive with errors of every kind
        raise InputError(f"{where}: a #define or an #if cannot be read; mend it") from None
    if names := [name for name in expander.undefined if name not in expander.macros]:
        notes.filled_in.append(
            f"{where}: {', '.join(names)}: taken as not defined; see --define if the build sets any"
        )
    if names := [name for name in expander.missing if not name.startswith(_OWN_HEADERS)]:
        notes.ignored.append(f"{where}: {', '.join(names)}: included, but not found beside it")
    return SourceText("\n".join(map("".join, lines)), places or [where])
