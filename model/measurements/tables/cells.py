"""Numbers and units in cells, in headers and in the --unit option."""

import math
import re
from collections.abc import Iterable
from typing import Literal
from unicodedata import normalize

from hyperlag.model.base.errors import InputError
from hyperlag.model.base.units import NANOSECONDS, parse_rate, time_unit

Decimal = Literal["point", "comma"]

MISSING = {"", "-", "--", "na", "n/a", "#n/a", "nan", "null", "none", "?"}
UNIT_REMEDY = "give the unit, like --unit us, --unit 10ns or --unit cycles@1.2GHz"

_PREFIXES = {"nano": "ns", "micro": "us", "milli": "ms", "": "s"}
_CELL = re.compile(
    r"([+\-\u2212]?)([0-9]{1,3}(?:[ '\u2019][0-9]{3})+(?:[.,][0-9]+)?|[.,]?[0-9][0-9.,]*)"
    r"([eE][+-]?[0-9]{1,3})? *([^\W\d_]*)"
)
_GROUPED = re.compile(r"[1-9][0-9]{0,2}([.,])[0-9]{3}(?:\1[0-9]{3})*")
_TICKS = r"(?:ticks?|cycles?|counts?|clocks?)"
_RATE = re.compile(r"(?<![0-9.,])[0-9][0-9.,]{0,15} ?[kmg]?hz")
_TITLE_UNIT = re.compile(r"(?:\bunits?\b[\s:=,;]*(?:is |are )?|\bin |[(\[])([^\W\d_]+)", re.I)


def unit_word(word: str) -> int | None:
    """Nanoseconds in "us", "usecs" or "microseconds". "min" is a minimum here, never minutes."""
    name = word.strip().casefold()
    if match := re.fullmatch(r"(nano|micro|milli|)seconds?", name):
        return NANOSECONDS[_PREFIXES[match[1]]]
    if name in ("min", "h"):
        return None
    return time_unit(name.replace("secs", "sec").replace("\u03bcsec", "usec"))


def units_in_title(text: str) -> set[int | None]:
    return {unit_word(word) for word in _TITLE_UNIT.findall(text)} - {None}


def parse_unit(text: str) -> float:
    """Nanoseconds per count, from "us", "10ns", "ticks of 10 ns" or "cycles@1.2GHz"."""
    step = re.sub(rf"^{_TICKS}\s*(?:@|at|of|:|=)?\s*|\s*{_TICKS}$", "", text.strip().casefold())
    if not step:
        raise InputError(f'unit "{text}": the rate is missing; write it like cycles@1.2GHz')
    if step.endswith("hz"):
        try:
            return float(10**9 / parse_rate(step))
        except ValueError as error:
            raise InputError(f"unit: {error}") from None
    if scale := unit_word(step) or time_unit(step):
        return scale
    number, scale = read_cell(step, "point") or (0, None)
    if not scale or not 0 < number * scale < 1e15:
        raise InputError(f'unit "{text[:60]}" is not known; {UNIT_REMEDY}')
    return number * scale


def words(name: str) -> list[str]:
    """The words of a header, however they are joined."""
    apart = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name[:200])
    return re.findall(r"[^\W_]+(?:\.[0-9]+)?", apart.casefold())


def header_unit(name: str) -> float | None:
    """The unit in "latency_us", "Time (ms)", "delay [10 ns]" or "cycles @ 1.2 GHz"."""
    folded, parts = name[:200].casefold(), words(name)
    if re.search(_TICKS, folded) and (rate := _RATE.search(folded)):
        try:
            return parse_unit(rate[0])
        except InputError:
            return None
    if step := re.search(r"(?:[(\[]|ticks of )x? ?([0-9][0-9.]* ?[^\W\d_]+)[)\]]?$", folded):
        number, scale = read_cell(step[1], "point") or (0, None)
        if scale and number:
            # "latency (1 ms)" may as well name the period as the unit.
            return number * scale if re.search(_TICKS, folded) else None
    if "per" in parts[-2:-1] or (folded.rstrip(")] ").endswith("/s") and not is_time(name)):
        return None
    for before, word in reversed(list(zip(["", *parts], parts, strict=False))):
        scale = unit_word(word)
        if scale and not before.isdigit() and (word != "s" or word == parts[-1]):
            return scale
    return None


def is_time(name: str) -> bool:
    """Whether a header sounds like a span of time."""
    pattern = r"lat(?:\b|enc|enz)|time|delay|jitter|duration|rtt|response|elapsed|wcet|\bcost"
    return bool(re.search(pattern, " ".join(words(name))))


def _match(cell: str) -> re.Match[str] | None:
    match = _CELL.fullmatch(normalize("NFKC", cell)) if len(cell) < 60 else None
    return match if match and (not match[4] or unit_word(match[4])) else None


def is_number(cell: str) -> bool:
    return (cell.isascii() and cell.isdigit()) or read_cell(cell, "point") is not None


def is_ambiguous(cell: str, mark: str) -> bool:
    """Whether the cell's one `mark` could set off either decimals or thousands."""
    match = _match(cell) if cell.count(mark) == 1 else None
    return bool(match and not match[3] and _GROUPED.fullmatch(match[2]))


def read_cell(cell: str, decimal: Decimal) -> tuple[float, int | None] | None:
    """A number and its own unit, if any. `decimal` settles only "1,234" and "1.234"."""
    match = _match(cell)
    if match is None:
        return None
    sign, digits, exponent, unit = match.groups()
    digits = re.sub(r"[ '\u2019]", "", digits)
    mark = digits[max(digits.rfind("."), digits.rfind(","), 0)]
    if mark in ".,":
        whole, _, fraction = digits.rpartition(mark)
        is_decimal = digits.count(mark) == 1 and (exponent or (mark == ",") == (decimal == "comma"))
        if _GROUPED.fullmatch(digits) and not is_decimal:
            digits = digits.replace(mark, "")
        elif mark not in whole and (not whole or whole.isdigit() or _GROUPED.fullmatch(whole)):
            digits = f"{re.sub('[.,]', '', whole)}.{fraction}"
        else:
            return None
    number = float(digits + (exponent or ""))
    if not math.isfinite(number):
        return None
    return (number if sign in "+" else -number), unit_word(unit) if unit else None


def find_decimal(cells: Iterable[str]) -> Decimal | None:
    """The decimal mark, if the cells that leave no doubt all agree on it."""
    found: set[Decimal] = set()
    for cell in cells:
        mark = cell[max(cell.rfind("."), cell.rfind(","), 0) :][:1]
        if mark in (".", ",") and is_number(cell) and not is_ambiguous(cell, mark):
            found.add("comma" if (mark == ",") == (cell.count(mark) == 1) else "point")
    return found.pop() if len(found) == 1 else None
