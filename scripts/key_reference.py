"""Writes docs/reference/keys.md from the keys of scenarios, profiles and plans."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hyperlag import Profile, Scenario
from hyperlag.calibration.harness.catalog import PROBES
from hyperlag.calibration.harness.plan import Plan
from hyperlag.calibration.harness.probe import Probe
from hyperlag.model.studies.examples import json_schema

Schema = dict[str, Any]

PAGE = Path(__file__).parents[1] / "docs/reference/keys.md"
INTRODUCTION = """\
# Every key

<!-- Written by scripts/key_reference.py. Edit the keys' docstrings instead. -->

This page lists the keys of scenarios, profiles and plans, with their defaults in brackets.
[Scenario files](scenarios.md) explains how to write values."""


def schemas() -> dict[str, list[tuple[str, Schema]]]:
    """For each kind of file, its schemas and the path at which each applies."""
    probes = [(f'probe = "{name}"', json_schema(probe)) for name, probe in PROBES.items()]
    return {
        "Scenario": [("", json_schema(Scenario))],
        "Profile": [("", json_schema(Profile))],
        "Plan": [("", json_schema(Plan)), ("measurements.NAME", json_schema(Probe)), *probes],
    }


def _tables(path: str, schema: Schema, root: Schema) -> Iterator[tuple[str, Schema]]:
    """Every table at or below a path."""
    if "$ref" in schema:
        schema = root["$defs"][schema["$ref"].rpartition("/")[2]]
    if "properties" in schema:
        tag = schema["properties"].get("distribution")
        yield (f'distribution = "{tag["const"]}"' if tag else path), schema
        for key, value in schema["properties"].items():
            yield from _tables(f"{path}.{key}".lstrip("."), value, root)
    for option in schema.get("anyOf", ()):
        yield from _tables(path, option, root)
    if isinstance(schema.get("additionalProperties"), dict):
        yield from _tables(f"{path}.NAME", schema["additionalProperties"], root)
    if isinstance(schema.get("items"), dict):
        yield from _tables(path, schema["items"], root)


def _prose(schema: Schema) -> str:
    return " ".join(schema.get("description", "").split())


def _entry(key: str, schema: Schema, required: bool) -> str:
    default, text = schema.get("default"), _prose(schema)
    if required:
        key += " (required)"
    elif default not in (None, "") and not isinstance(default, dict | list):
        key += f" (`{json.dumps(default, ensure_ascii=False)}`)"
    choices = [c for option in schema.get("anyOf", [schema]) for c in option.get("enum", ())]
    if any(str(choice) not in text for choice in choices):
        text += " Choose from " + ", ".join(f"`{choice}`" for choice in choices) + "."
    return f"- {key}: {text}"


def _section(path: str, table: Schema, listed: dict[str, str]) -> Iterator[str]:
    """Keys that an earlier table has, with the same meaning and default, are only named."""
    name = f"`{path}`" if path else "the top level"
    own, shared = [], dict[str, list[str]]()
    for key, schema in table["properties"].items():
        entry = _entry(f"`{key}`", schema, key in table.get("required", ()))
        if key == "distribution" or (path.startswith("probe =") and key in Probe.model_fields):
            continue
        if listed.setdefault(entry, name) == name:
            own.append(entry)
        else:
            shared.setdefault(listed[entry], []).append(f"`{key}`")
    if path:
        yield f"### {name}"
    yield _prose(table)
    yield "\n".join(own)
    for earlier, keys in shared.items():
        yield f"It takes {', '.join(keys)} as {earlier} does."


def render() -> str:
    parts, seen, listed = [INTRODUCTION], set[str](), dict[str, str]()
    for kind, roots in schemas().items():
        parts.append(f"## {kind}")
        tables = [table for path, root in roots for table in _tables(path, root, root)]
        for path, table in sorted(tables, key=lambda found: " = " in found[0]):
            if table["title"] not in seen:
                seen.add(table["title"])
                parts.extend(_section(path, table, listed if path else {}))
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
