"""Where a study starts: the bundled scenarios, profiles and plans, and schemas for editors."""

import ast
import inspect
import os
import textwrap
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from hyperlag.model.base.description import Description
from hyperlag.model.base.errors import InputError, suggest
from hyperlag.model.base.files import bundled, read_text, read_toml
from hyperlag.model.base.units import write_duration
from hyperlag.model.platform.profile import IDEAL
from hyperlag.model.scenario.schema import Scheduling
from hyperlag.model.schedulers.table import BUILT_IN

FIRST_SCENARIO = "control-loop"
FOLDERS = {
    "scenarios": ("scenarios",),
    "profiles": ("hardware-runs", "profiles"),
    "plans": ("calibration", "plans"),
    "variants": ("scenarios", "variants"),
}


@dataclass(frozen=True)
class Example:
    kind: str
    name: str
    description: str
    path: str | None
    """None for the ideal profile, which has no file."""

    def text(self) -> str:
        return read_text(Path(self.path)) if self.path else IDEAL.to_toml()

    def text_for(self, folder: Path) -> str:
        """The text of a copy in `folder`, which still finds the files that it names."""
        from hyperlag.model.studies.editing import moved

        return moved(Path(self.path), folder) if self.path else self.text()


def kind_named(word: str) -> str:
    kind = word.casefold().removesuffix("s") + "s"
    if kind not in FOLDERS:
        raise InputError(f'"{word}" is no kind of bundled file; {suggest(word, FOLDERS)}')
    return kind


def _files(kind: str) -> dict[str, Path | None]:
    paths = sorted(bundled(*FOLDERS[kind]).glob("*.toml"))
    built_in: dict[str, Path | None] = {IDEAL.name: None} if kind == "profiles" else {}
    return built_in | {path.stem: path for path in paths}


def _open(kind: str | None, name: str, path: Path | None) -> Example:
    document = read_toml(path) if path else IDEAL.to_document()
    if kind is None:
        is_profile = document.get("format") == "hyperlag-profile" or "costs" in document
        kind = "profiles" if is_profile else "plans" if "measurements" in document else "scenarios"
    description = "; ".join(document) if kind == "variants" else document.get("description", "")
    return Example(kind, name, str(description), str(path) if path else None)


def examples(kind: str) -> list[Example]:
    return [_open(kind, name, path) for name, path in _files(kind).items()]


def find(name: str, kind: str | None = None) -> Example:
    """A file, or else the first bundled one of that name."""
    kinds = [kind_named(kind)] if kind else list(FOLDERS)
    if os.path.isfile(name):  # noqa: PTH113  Path.is_file raises on a name that is too long
        return _open(kinds[0] if kind else None, name, Path(name))
    stem = name.casefold().removesuffix(".toml")
    for candidate in kinds:
        if stem in (files := _files(candidate)):
            return _open(candidate, stem, files[stem])
    remedy = suggest(stem, [known for candidate in kinds for known in _files(candidate)])
    raise InputError(f'"{name[:200]}" is neither a file nor a bundled name; {remedy}')


@cache
def _docstrings(table: type) -> dict[str, str]:
    """By field. Pydantic would read them as each class is defined, which slows every command."""
    try:
        (definition,) = ast.parse(textwrap.dedent(inspect.getsource(table))).body
    except (OSError, TypeError):  # a user's class may have no file
        return {}
    found = {}
    for pair in pairwise(ast.iter_child_nodes(definition)):
        match pair:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(ast.Constant(str(text))):
                found[name] = inspect.cleandoc(text)
    return found


class _FileSchema(GenerateJsonSchema):
    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        written, table = super().model_schema(schema), schema["cls"]
        # A pool holds the keys of every built-in scheduler, without inheriting them.
        lenders = BUILT_IN if issubclass(table, Scheduling) else ()
        parents = [parent for each in (*lenders, table) for parent in reversed(each.__mro__)]
        for parent in filter(lambda each: issubclass(each, Description), parents):
            for name, text in _docstrings(parent).items():
                if field := table.model_fields.get(name):
                    written["properties"][field.alias or name]["description"] = text
        return written

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        """Times are numbers in memory but text in files, and TOML has no null."""
        written = super().default_schema(schema)
        default = written.get("default")
        if type(default) is int and "10ms" in written.get("examples", ()):
            written["default"] = write_duration(default)
        elif default is None or isinstance(default, dict):
            written.pop("default", None)
        return written

    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])


def json_schema(description: type[Description]) -> dict[str, Any]:
    schema = description.model_json_schema(schema_generator=_FileSchema)
    if "extends" in schema["properties"]:  # the other file may hold what this one lacks
        schema["anyOf"] = [{"required": schema.pop("required")}, {"required": ["extends"]}]
    return {"$schema": _FileSchema.schema_dialect} | schema
