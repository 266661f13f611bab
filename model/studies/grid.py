"""The points of a sweep, from lists, ranges and named variants."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import product
from pathlib import Path
from typing import Any

from hyperlag.model.base import limits
from hyperlag.model.base.errors import InputError
from hyperlag.model.base.files import bundled, is_file, read_toml
from hyperlag.model.base.units import parse_duration, write_duration
from hyperlag.model.scenario.settings import parse_value

_END = r"(-?[0-9]{1,18}(?:\.[0-9]{1,18})?) ?([^\W\d]{0,4})"
_RANGE = re.compile(rf"{_END} ?\.\. ?{_END}(?: ?: ?([x*]?){_END})?")
_PIECE = re.compile(r""""[^"]*"|'[^']*'|.""", re.DOTALL)
Settings = dict[str, object]


@dataclass(frozen=True)
class Point:
    typed: dict[str, str] = field(default_factory=dict)
    """The varied paths, with their values as they were typed."""
    variant: str | None = None
    variant_settings: Settings = field(default_factory=dict)

    @property
    def settings(self) -> Settings:
        return self.variant_settings | {
            path: parse_value(text) for path, text in self.typed.items()
        }

    def __str__(self) -> str:
        changes = [f"{path}={text}" for path, text in self.typed.items()]
        return ", ".join([self.variant, *changes] if self.variant else changes)


def split_list(text: str) -> list[str]:
    """Split at commas, but not at those inside brackets, braces or quotes."""
    items: list[list[str]] = [[]]
    depth = 0
    for piece in _PIECE.findall(text):
        depth += (piece in "[{") - (piece in "]}")
        if piece == "," and depth <= 0:
            items.append([])
        else:
            items[-1].append(piece)
    return ["".join(item).strip() for item in items]


def expand(text: str, where: str) -> list[str]:
    """The values of "A,B,C", in which an item may be a range: 1..4, 1ms..5ms:1ms or 1..64:x2."""
    values: list[str] = []
    for item in split_list(text):
        match = _RANGE.fullmatch(item)
        for value in _range(match, f'{where}: "{item}"') if match else [item]:
            values.append(value)
            if len(values) > limits.SWEEP_POINTS:
                raise InputError(f"{where}: over {limits.SWEEP_POINTS} values; take larger steps")
    return values


def _range(match: re.Match[str], where: str) -> Iterator[str]:
    first, first_unit, last, unit, multiplies, by, step_unit = match.groups()

    def read(number: str, own_unit: str) -> Fraction:
        if not own_unit and not unit:
            return Fraction(number)
        try:
            return Fraction(parse_duration(number + (own_unit or unit)))
        except ValueError as error:
            raise InputError(f"{where}: {error}") from None

    if not unit and (first_unit or step_unit):
        raise InputError(f"{where}: the end has no unit; write it like 1ms..5ms:1ms")
    if by is None and (unit or "." in first + last):
        raise InputError(f"{where}: needs a step; write it like 1ms..5ms:1ms, or 1ms..8ms:x2")
    value, end = read(first, first_unit), read(last, unit)
    step = Fraction(1) if by is None else Fraction(by) if multiplies else read(by, step_unit)
    if value > end or (step < 1.001 or value <= 0 if multiplies else step <= 0):
        raise InputError(f"{where}: never reaches its end; rise from the first value to the last")
    write: Callable[[Fraction], str] = _write_time if unit else _write_number
    while value <= end:
        yield write(value)
        value = (value * step).limit_denominator(10**18) if multiplies else value + step


def _write_time(value: Fraction) -> str:
    return write_duration(round(value))


def _write_number(value: Fraction) -> str:
    return str(value) if value.denominator == 1 else f"{float(value):.12g}"


def parse_axes(options: Sequence[str]) -> dict[str, list[str]]:
    """From the texts of --vary PATH=A,B,C."""
    axes: dict[str, list[str]] = {}
    for option in options:
        path, _, values = (part.strip() for part in option.partition("="))
        if not path or not values:
            raise InputError(f'--vary "{option[:100]}": write it as PATH=A,B,C')
        if path.casefold() in map(str.casefold, axes):
            raise InputError(f"--vary {path}: is given twice; put its values in one list")
        axes[path] = expand(values.removesuffix(","), f"--vary {path}")
    return axes


def parse_variants(options: Sequence[str]) -> dict[str, Settings]:
    """From the texts of --variant NAME:PATH=VALUE,PATH=VALUE."""
    variants: dict[str, Settings] = {}
    for option in options:
        name, _, changes = (part.strip() for part in option.partition(":"))
        pairs = [item.partition("=") for item in split_list(changes) if item]
        if not name or "=" in name or not all(path and equals for path, equals, _ in pairs):
            raise InputError(f'--variant "{option[:100]}": write it as NAME:PATH=VALUE,PATH=VALUE')
        if name in variants:
            raise InputError(f'--variant "{name}": is given twice; rename one')
        variants[name] = {path.strip(): parse_value(value.strip()) for path, _, value in pairs}
    return variants


def read_variants(path: Path) -> dict[str, Settings]:
    """A TOML file with a table for each variant, whose keys are a scenario's; or a bundled one."""
    if not is_file(path) and is_file(example := bundled("scenarios", "variants", f"{path}.toml")):
        path = example
    document = read_toml(path)
    for name, table in document.items():
        if not isinstance(table, dict):
            raise InputError(f"{path}: {name}: is outside any variant; put it below a [NAME]")
    return {name: dict(_flatten(table)) for name, table in document.items()}


def _flatten(table: Mapping[str, Any], above: str = "") -> Iterator[tuple[str, object]]:
    for key, value in table.items():
        if isinstance(value, dict) and value and "distribution" not in value:
            yield from _flatten(value, f"{above}{key}.")
        else:
            yield above + key, None if value == "" else value


def grid(
    axes: Mapping[str, Sequence[object]], variants: Mapping[str, Settings] | None = None
) -> list[Point]:
    """Every combination, for each variant in turn. The last axis changes fastest."""
    named: list[tuple[str | None, Settings]] = list((variants or {}).items()) or [(None, {})]
    count = len(named) * math.prod(map(len, axes.values()))
    if count > limits.SWEEP_POINTS:
        raise InputError(
            f"--vary: {count} points, over the limit of {limits.SWEEP_POINTS}; use fewer"
        )
    return [
        Point(dict(zip(axes, map(str, values), strict=True)), name, settings)
        for name, settings in named
        for values in product(*axes.values())
    ]
