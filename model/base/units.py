"""Times are integer nanoseconds. Units exist only where text is read or written."""

import re
from fractions import Fraction

from hyperlag.model.base.limits import LONGEST_TIME

NANOSECONDS = {
    "ns": 1,
    "us": 10**3,
    "ms": 10**6,
    "s": 10**9,
    "min": 60 * 10**9,
    "h": 3600 * 10**9,
}
HERTZ = {"hz": 1, "fps": 1, "/s": 1, "khz": 10**3, "mhz": 10**6, "ghz": 10**9}
_SPELLINGS = {"μs": "us", "usec": "us", "nsec": "ns", "msec": "ms", "sec": "s"}
_QUANTITY = re.compile(r"\+?([0-9][0-9_]*[.,]?[0-9]*|[.,][0-9]+)(e[+-]?[0-9]{1,2})?\s*(\D*)")


def time_unit(text: str) -> int | None:
    """Nanoseconds in the unit that `text` names, in any case; None if it names none."""
    name = text.strip().casefold()  # folding turns the micro sign into the Greek letter
    return NANOSECONDS.get(_SPELLINGS.get(name, name))


def _split(text: str, example: str) -> tuple[Fraction, str]:
    match = _QUANTITY.fullmatch(text.strip().casefold()) if len(text) < 100 else None
    if match is None:
        problem = "is negative" if text.strip().startswith("-") else "is not a number with a unit"
        raise ValueError(f'"{text[:100]}" {problem}; write it like {example}')
    digits, exponent, unit = match.groups()
    if re.fullmatch(r"[1-9][0-9]{0,2},[0-9]{3}", digits):
        raise ValueError(
            f'the comma in "{text}" could mark decimals or thousands; '
            f"write {digits.replace(',', '.')} or {digits.replace(',', '')}"
        )
    return Fraction(digits.replace(",", ".").replace("_", "") + (exponent or "")), unit


def parse_duration(text: str) -> int:
    """Read "1.2ms", "1000 µs" or "1,5 ms" exactly, to the nearest nanosecond."""
    number, unit = _split(text, '"1.5ms"')
    scale = 1 if number == 0 and not unit else time_unit(unit)
    if scale is None:
        problem = f'has the unknown unit "{unit}"' if unit else "has no unit"
        raise ValueError(f'"{text}" {problem}; end it with one of {", ".join(NANOSECONDS)}')
    nanoseconds = round(number * scale)
    if number and not nanoseconds:
        raise ValueError(f'"{text}" is below the resolution of 1ns; write "0ns" or at least "1ns"')
    if nanoseconds > LONGEST_TIME:
        raise ValueError(f'"{text}" is longer than the limit of a year; shorten it')
    return nanoseconds


def parse_rate(text: str) -> Fraction:
    """Read "30 Hz" or "1.2GHz" as events per second."""
    number, unit = _split(text, '"30Hz"')
    if unit not in HERTZ or not number:
        raise ValueError(f'"{text}" is not a rate above zero; write it like "30Hz" or "10kHz"')
    return number * HERTZ[unit]


def parse_period(text: str) -> int:
    """Read a time, or a rate as the time from one event to the next."""
    if text.strip().casefold().endswith(tuple(HERTZ)):
        period = round(10**9 / parse_rate(text))
        if not 1 <= period <= LONGEST_TIME:
            raise ValueError(f'"{text}" is out of range; use between once a year and 1GHz')
        return period
    return parse_duration(text)


def _unit_for(nanoseconds: float) -> str:
    fitting = [unit for unit in ("s", "ms", "us") if abs(nanoseconds) >= NANOSECONDS[unit]]
    return fitting[0] if fitting else "ns"


def write_duration(nanoseconds: int) -> str:
    """The exact text for a file: `parse_duration` returns the same number."""
    unit = _unit_for(nanoseconds)
    whole, rest = divmod(nanoseconds, NANOSECONDS[unit])
    decimals = str(NANOSECONDS[unit] + rest)[1:].rstrip("0")
    return f"{whole}.{decimals}{unit}" if decimals else f"{whole}{unit}"


def format_duration(nanoseconds: float | None) -> str:
    """A time for people, to four significant digits; a dash for None."""
    if nanoseconds is None:
        return "-"
    unit = _unit_for(nanoseconds)
    value = nanoseconds / NANOSECONDS[unit]
    return f"{value:.0f} {unit}" if abs(value) >= 1000 else f"{value:.4g} {unit}"
