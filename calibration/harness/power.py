"""Mean power during a run: from powercap, hwmon, or an external meter's log or command."""

import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from statistics import fmean
from typing import Literal, Self

from pydantic import Field, model_validator

from hyperlag.calibration.harness.shell import Shell, script
from hyperlag.model.base.description import Description, PositiveDuration
from hyperlag.model.base.files import detect_encoding

_NUMBER = re.compile(r"[-+]?[0-9]*[.,]?[0-9]+(?:e[-+]?[0-9]{1,2})?")
_FIELD = re.compile(rf"({_NUMBER.pattern})\s*(mw|w)?")
_LONE_DECIMAL_COMMA = re.compile(r"(?:[a-z:= ]* )?[0-9]{1,3},[0-9]+ ?(?:m?w)?")
_WATTS = {"w": 1.0, "mw": 1e-3, "uw": 1e-6}
_ZONES = "/sys/class/powercap/*-rapl:[0-9]"
_RAILS = "/sys/class/hwmon/hwmon*/power[0-9]*_input"
# Prints a line of seconds since boot and the files' values, until it is told to stop.
_SAMPLE = """
interval=$1; shift
sample() { read -r now rest </proc/uptime; echo "$now" $(cat "$@"); }
trap 'sample "$@"; exit' TERM
while :; do sample "$@"; sleep "$interval" & wait $!; done
"""
_ASK = 'interval=$1; shift; while "$@"; do echo; sleep "$interval"; done'


@dataclass
class PowerReading:
    """Filled in when the metered block ends."""

    watts: float | None = None
    provenance: dict[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    def explain(self, source: str, problem: str) -> None:
        """Record where the figure is from, or why there is none."""
        if self.watts is None:
            self.notes = (f"no power was measured, as {problem}; check [power] in the plan",)
        else:
            self.provenance = {"power": source}


class Meter(Description):
    source: Literal["auto", "powercap", "hwmon", "log", "command"] = "auto"
    """auto is powercap."""
    path: str | tuple[str, ...] | None = None
    """powercap: a zone's folder on the target, by default the first. hwmon: the power file of the
    board's supply on the target, or a list of rails to add up. log: a file on this machine, to
    which the meter's software appends lines."""
    command: tuple[str, ...] = ()
    """Runs on this machine again and again, and prints one reading each time."""
    column: int = Field(default=-1, ge=-1000, le=1000)
    """log and command: the field that holds the power, from 1; -1 is the last."""
    unit: Literal["w", "mw", "uw"] = "w"
    """The unit of the readings."""
    interval: PositiveDuration = 500_000_000
    """The time between readings."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.source == "command") != bool(self.command):
            raise ValueError('source = "command" and command = ["PROGRAM", ...] go together')
        if self.source == "log" and not self.path:
            raise ValueError('a log needs its file; add path = "FILE"')
        if self.source in ("auto", "command") and self.path:
            raise ValueError('"path" needs a source; set it to "powercap", "hwmon" or "log"')
        if isinstance(self.path, tuple) and self.source != "hwmon":
            raise ValueError('only hwmon adds up a list; give "path" one file or folder')
        if not self.column:
            raise ValueError("columns count from 1; write 1 for the first")
        return self

    def measuring(
        self, shell: Shell | None, folder: Path, seconds: float
    ) -> AbstractContextManager[PowerReading]:
        """A meter that fails leaves a note and no figure; the times are still worth having."""
        if self.source == "log":
            return self._follow_log(folder / str(self.path))
        if self.source == "command":
            return self._ask(folder, seconds)
        return self._sample(shell, seconds)

    def works(self, shell: Shell) -> bool:
        """Whether there is a sensor to read. An external meter is taken on trust."""
        return self.source in ("log", "command") or self._find(shell) is not None

    def mean_of(self, text: str) -> float | None:
        """Over the lines of a meter's output that hold a number in the chosen column."""
        readings = []
        for line in (line[:1000] for line in text.casefold().splitlines()):
            fields = _fields(line, self.column)
            index = self.column - 1 if self.column > 0 else self.column
            match = -len(fields) <= index < len(fields) and _FIELD.fullmatch(fields[index])
            if match:
                readings.append(float(match[1].replace(",", ".")) * _WATTS[match[2] or self.unit])
        return fmean(readings) if readings else None

    @contextmanager
    def _follow_log(self, path: Path) -> Iterator[PowerReading]:
        power = PowerReading()
        start = path.stat().st_size if path.is_file() else 0
        yield power
        if path.is_file():
            content = path.read_bytes()
            encoding = detect_encoding(content[:4096], path)
            known = content[:start].decode(encoding, "ignore").count("\n")
            # The last line may be half written.
            lines = content.decode(encoding, "replace").replace("\0", "").split("\n")[known:-1]
            power.watts = self.mean_of("\n".join(lines))
        power.explain("a meter's log", "the log gained no line with a reading")

    @contextmanager
    def _ask(self, folder: Path, seconds: float) -> Iterator[PowerReading]:
        power = PowerReading()
        loop = script(f'cd "$1" && shift && {{ {_ASK}; }}', str(folder), self._pace, *self.command)
        with Shell().start(loop, seconds) as process:
            yield power
            result = process.stop()
        power.watts = self.mean_of(result.text)
        problem = f"the command gave no reading ({result.complaint})"
        power.explain("a meter's command", problem)

    @contextmanager
    def _sample(self, shell: Shell | None, seconds: float) -> Iterator[PowerReading]:
        power = PowerReading()
        found = self._find(shell) if shell else None
        if shell is None or found is None:
            yield power
            power.explain("", self._why_no_sensor(shell))
            return
        source, files = found
        with shell.start(script(_SAMPLE, self._pace, *files), seconds) as process:
            process.await_output("\n")
            yield power
            lines = [line.split() for line in process.stop().text.splitlines()]
        rows = [list(map(float, line)) for line in lines if len(line) == 1 + len(files)]
        power.watts = _MEANS[source](rows)
        read = " + ".join(files) if source == "hwmon" else files[0]
        power.explain(f"{source}, {read}", f"{source} gave no reading")
        if source == "powercap" and power.watts is not None:
            power.notes = ("power is that of one powercap zone, and not of the whole board",)

    @property
    def _pace(self) -> str:
        return f"{self.interval / 1e9:g}"

    def _find(self, shell: Shell) -> tuple[str, list[str]] | None:
        """No hwmon file is a default: each is one rail, and only the user knows which to add."""
        named = [self.path] if isinstance(self.path, str) else list(self.path or ())
        if self.source == "hwmon":
            source, files = "hwmon", named
        else:
            zones = named or _matching(shell, _ZONES)[:1]
            source = "powercap"
            files = [f"{z}/{name}" for z in zones for name in ("energy_uj", "max_energy_range_uj")]
        if not files or shell.run(["cat", "--", *files], check=False).status:
            return None
        return source, files

    def _why_no_sensor(self, shell: Shell | None) -> str:
        if shell and not self.path and (rails := _matching(shell, _RAILS)):
            return (
                'each hwmon file is one rail; set source = "hwmon", and path to the supply or to '
                f"a list of rails, from {', '.join(rails)}"
            )
        return "the target has no readable power sensor"


def _matching(shell: Shell, pattern: str) -> list[str]:
    listing = shell.run(script(f"printf '%s\\n' {pattern}")).text.splitlines()
    return [path for path in listing if path != pattern]


def _fields(line: str, column: int) -> list[str]:
    separator = next((mark for mark in ";\t" if mark in line), None)
    decimal_comma = abs(column) == 1 and _LONE_DECIMAL_COMMA.fullmatch(line.strip())
    if separator is None and "," in line and not decimal_comma:
        separator = ","
    if separator is None:
        line = re.sub(r" (m?w)\b", r"\1", line)
    return [cell.strip(' "') for cell in line.strip().split(separator)]


def watts_from_energy(rows: list[list[float]]) -> float | None:
    """Rows of seconds, a counter of microjoules, and the value at which it wraps."""
    if len(rows) < 2 or rows[-1][0] <= rows[0][0]:
        return None
    microjoules = sum((late[1] - early[1]) % late[2] for early, late in pairwise(rows))
    return microjoules / 1e6 / (rows[-1][0] - rows[0][0])


def _watts_from_power(rows: list[list[float]]) -> float | None:
    return fmean(sum(row[1:]) for row in rows) / 1e6 if rows else None


_MEANS: dict[str, Callable[[list[list[float]]], float | None]] = {
    "powercap": watts_from_energy,
    "hwmon": _watts_from_power,
}
