"""Changing a scenario's document by paths like "vms.control.budget"."""

import copy
import tomllib
from collections.abc import Callable, Mapping
from typing import Any

from hyperlag.model.base.errors import InputError, suggest

_NAMED_TABLES = {"vms", "tasks", "interrupts", "cameras", "chains", "pools"}


def parse_value(text: str) -> object:
    """A value as typed on a command line: TOML if it reads as such, else plain text."""
    word = text.strip()
    if word.casefold() in ("true", "false"):
        return word.casefold() == "true"
    try:
        value = tomllib.loads(f"value = {word}")["value"]
    except (ValueError, RecursionError):
        return word
    return value if isinstance(value, str | int | float | list | dict) else word


def _spelling(table: Mapping[str, Any], key: str) -> str:
    """The key as the table spells it."""
    if key in table:
        return key
    return next((name for name in table if name.casefold() == key.casefold()), key)


def apply_setting(document: dict[str, Any], path: str, value: object, where: str) -> None:
    """Set one key in place. None removes it; a number in the path picks an item of a list."""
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
                if depth % 2 and parents[depth - 1].casefold() in _NAMED_TABLES:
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
