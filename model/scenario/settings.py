"""Changing a scenario's document by paths like "vms.control.budget"."""

import copy
import fnmatch
import glob
import json
import tomllib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from hyperlag.model.base import limits
from hyperlag.model.base.errors import InputError, suggest

_NAMED_TABLES = {"vms", "tasks", "interrupts", "cameras", "chains", "pools"}


def parse_value(text: str) -> object:
    """A value as typed on a command line: TOML if it reads as such, else plain text.

    A list or a table may also be in JSON, as results give them. No text gives None, which
    removes a key."""
    if not text:
        return None
    word = text.strip()
    if word.casefold() in ("true", "false"):
        return word.casefold() == "true"
    try:
        value = tomllib.loads(f"value = {word}")["value"]
    except (ValueError, RecursionError):
        with suppress(ValueError, RecursionError):
            return json.loads(word) if word.startswith(("[", "{")) else word
        return word
    return value if isinstance(value, str | int | float | list | dict) else word


def _spelling(table: Mapping[str, Any], key: str) -> str:
    """The key as the table spells it."""
    if key in table:
        return key
    return next((name for name in table if name.casefold() == key.casefold()), key)


def _is_name(parts: Sequence[str], depth: int) -> bool:
    return depth % 2 == 1 and parts[depth - 1].casefold() in _NAMED_TABLES


def _matches(table: object, parts: Sequence[str], depth: int = 0) -> Iterator[list[str]]:
    """What the rest of a path stands for. A match that lacks a name given later is left out."""
    if depth == len(parts):
        yield []
        return
    part = parts[depth]
    items = {str(n): item for n, item in enumerate(table)} if isinstance(table, list) else table
    items = items if isinstance(items, dict) else {}
    keys = [_spelling(items, part)]
    if "*" in part and part not in items:
        pattern = "*".join(map(glob.escape, part.split("*")))
        keys = [key for key in items if fnmatch.fnmatchcase(key, pattern)]
    elif _is_name(parts, depth) and keys[0] not in items and depth < len(parts) - 1:
        keys = []
    for key in keys:
        for rest in _matches(items.get(key), parts, depth + 1):
            yield [key, *rest]


def matching_paths(document: Mapping[str, Any], path: str, where: str) -> list[str]:
    """The paths that one stands for, in which `*` is any part of a name."""
    if "*" not in path:
        return [path]
    parts = path.strip().split(".")
    if len(parts) > limits.NESTING or not (found := list(_matches(document, parts))):
        raise InputError(
            f"{where}: cannot set {path}: it matches nothing; check the names around the *"
        )
    return [".".join(match) for match in found]


def apply_setting(document: dict[str, Any], path: str, value: object, where: str) -> None:
    """Set keys in place. None removes them; a number in the path picks an item of a list."""
    paths = matching_paths(document, path, where)
    # From the last, so that removing an item of a list leaves the others their numbers.
    for each in reversed(paths):
        _set(document, each, value, where)


def _set(document: dict[str, Any], path: str, value: object, where: str) -> None:
    *parents, last = path.strip().split(".")
    table: Any = document
    for depth, part in enumerate([*parents, last]):
        above = ".".join(parents[:depth])
        key: Any
        if isinstance(table, list) and part.isdecimal() and int(part) < len(table):
            key = int(part)
        elif isinstance(table, dict):
            key = _spelling(table, part)
        else:
            raise InputError(f'{where}: cannot set {path}: {above} has no "{part}"; set {above}')
        if depth < len(parents):
            if isinstance(table, dict) and key not in table:
                # A misspelt name would otherwise add an empty VM or task without a word.
                if _is_name(parents, depth):
                    remedy = suggest(part, table)
                    raise InputError(
                        f'{where}: cannot set {path}: no "{part}" in {above}; {remedy}'
                    )
                table[key] = {}
            table = table[key]
        elif value is not None:
            table[key] = copy.deepcopy(value)
        elif isinstance(table, list) or key in table:
            del table[key]


def merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Tables merge key by key. Anything else, a whole distribution included, is replaced."""
    merged = dict(base)
    for written, value in changes.items():
        key = _spelling(base, written)
        both_tables = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merging = both_tables and "distribution" not in value
        merged[key] = merge(merged[key], value) if merging else value
    return merged


def rewrite_paths(document: Mapping[str, Any], rewrite: Callable[[str], str]) -> dict[str, Any]:
    """A copy with `rewrite` applied to the profile and to every samples file."""

    def visit(key: str, value: object) -> object:
        if isinstance(value, dict):
            return rewrite_paths(value, rewrite)
        is_path = isinstance(value, str) and key.casefold() in ("profile", "file")
        return rewrite(str(value)) if is_path else value

    return {key: visit(key, value) for key, value in document.items()}
