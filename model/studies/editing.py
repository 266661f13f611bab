"""Changing a scenario's text, and leaving its comments and its order as the user wrote them."""

import os
from collections.abc import Mapping, MutableMapping
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import InlineTable, Item

from hyperlag.model.base.errors import InputError
from hyperlag.model.base.files import parse_toml, read_text
from hyperlag.model.scenario.schema import Scenario


def moved(path: Path, folder: Path) -> str:
    """The file as a copy in `folder` must be, to find the files that it names."""
    document = tomlkit.parse(read_text(path))
    _move_paths(document, path.parent, folder)
    return tomlkit.dumps(document)


def rewritten(
    tuned: Scenario, stated: Mapping[str, object], found: Mapping[str, object], folder: Path
) -> str:
    """The text of `tuned` for `folder`: its own file, with `stated` and then `found` applied."""
    source = Path(tuned.where)
    try:
        document = tomlkit.parse(read_text(source))
        for path, value in stated.items():
            _set(document, path.split("."), value, "")
        for path, value in found.items():
            _set(document, path.split("."), value, "tuned")
        tables = parse_toml(tomlkit.dumps(document), tuned.where)
        edited = Scenario.from_document(tables, folder=source.parent.absolute())
        if edited.to_document() == tuned.to_document():
            _move_paths(document, source.parent, folder)
            return tomlkit.dumps(document)
    except (InputError, TOMLKitError, TypeError, AttributeError):
        pass
    # An edit cannot say everything: it cannot remove a key that an extended file sets.
    comments = [line for line in read_text(source).split("\n") if line.startswith("#")]
    return "\n".join([*comments, tuned.to_toml(folder.absolute())])


def _move_paths(table: MutableMapping[str, Any], source: Path, folder: Path) -> None:
    for key, value in list(table.items()):
        if isinstance(value, MutableMapping):
            _move_paths(value, source, folder)
        elif key.casefold() in ("extends", "profile", "file") and _is_beside(value, source):
            table[key] = os.path.relpath(source.resolve() / value, folder.resolve())


def _is_beside(name: object, source: Path) -> bool:
    return isinstance(name, str) and not Path(name).is_absolute() and (source / name).is_file()


def _spelling(table: Mapping[str, Any], key: str) -> str:
    alike = (name for name in table if name.casefold().replace("-", "_") == key.casefold())
    return key if key in table else next(alike, key)


def _set(table: Any, path: list[str], value: object, remark: str, inline: bool = False) -> None:
    key = _spelling(table, path[0])
    inline = inline or isinstance(table, InlineTable)
    if path[1:]:
        if key not in table and value is not None:
            table[key] = tomlkit.inline_table() if inline else tomlkit.table(len(path) > 2)
        if key in table:
            _set(table[key], path[1:], value, remark, inline)
    elif value is None:
        table.pop(key, None)
    else:
        former = table.item(key) if key in table and hasattr(table, "item") else None
        own = former.trivia.comment if former is not None else ""
        keeps_own = own and not own.startswith(f"# {remark}")  # tomlkit carries it over
        table[key] = _item(value, former, "" if inline or keeps_own else remark)


def _item(value: object, former: Any, remark: str) -> Item:
    item = tomlkit.item(value)
    if isinstance(value, list):  # not as an array of tables
        item = tomlkit.array()
        item.extend(value)
        item.multiline(bool(remark) and any(isinstance(entry, dict) for entry in value))
    if remark:
        was = "" if former is None else tomlkit.item(former).as_string()
        item.comment(f"{remark}; was {was}" if was and "\n" not in was else remark)
        item.trivia.comment_ws = "  "
    return item
