"""What `--maximize` raises: a key of the scenario, with its values numbered from low to high."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

from hyperlag.model.base.errors import InputError
from hyperlag.model.base.units import parse_duration, write_duration
from hyperlag.model.scenario.schema import Scenario
from hyperlag.model.scenario.settings import matching_paths
from hyperlag.model.studies.grid import Settings

Value = int | float | str
_PER_DECADE = 9000
"""Values of four digits."""
_SECOND = 10**9
_TUNED = ("budget", "period", "deadline", "weight", "cap")


@dataclass(frozen=True)
class Quantity:
    path: str
    kind: Literal["count", "number", "time", "rate", "period"]
    """A period rises by becoming shorter."""
    stated: float
    """Times are in nanoseconds, and rates in hertz."""
    replaced: Settings = field(default_factory=dict)
    """Removes the other name for the same thing."""

    @property
    def start(self) -> int:
        return self._step(self.stated)

    def _step(self, amount: float) -> int:
        if self.kind == "count":
            return max(round(amount), 1)
        exponent = math.floor(math.log10(amount)) - 3
        step = exponent * _PER_DECADE + round(amount / 10.0**exponent) - 1000
        return -step if self.kind == "period" else step

    def _amount(self, step: int) -> float:
        if self.kind == "count":
            return step
        exponent, digits = divmod(-step if self.kind == "period" else step, _PER_DECADE)
        return float(f"{digits + 1000}e{exponent}")

    def scaled(self, step: int, factor: float) -> int:
        return self._step(self._amount(step) * (1 / factor if self.kind == "period" else factor))

    def value(self, step: int) -> Value:
        """As a file would hold it."""
        amount = self._amount(step)
        if self.kind in ("time", "period"):
            return write_duration(round(amount))
        if self.kind == "rate":
            return f"{amount / 1000:.4g}kHz" if amount >= 1000 else f"{amount:.4g}Hz"
        return amount

    def settings(self, step: int) -> Settings:
        return self.replaced | {self.path: self.value(step)}


def _at(document: Any, path: str) -> Any:
    for part in path.split("."):
        items = dict(enumerate(document)) if isinstance(document, list) else document
        items = {str(k): v for k, v in items.items()} if isinstance(items, dict) else {}
        document = items.get(part, items.get(part.casefold()))
    return document


def quantity_at(scenario: Scenario, path: str) -> Quantity:
    """It starts from the value that the scenario states, or from the default."""
    path, written = path.strip(), scenario.as_written()
    first = matching_paths(written, path, scenario.where)[0]
    parts = first.casefold().split(".")
    table, key = parts[0], parts[-1]
    is_of_vm = table == "vms" and len(parts) == 3
    if table in ("hypervisor", "pools") or key == "priority" or (is_of_vm and key in _TUNED):
        raise InputError(
            f"--maximize {path}: `tune` chooses that itself; name a count, a cost or a rate. "
            "Without --maximize, it gives most to the VMs that have no deadline"
        )
    if is_of_vm and key == "count":
        scenario.with_settings({path: 1})  # so that a misspelt name gets its usual message
        return Quantity(path, "count", _at(written, first) or 1)
    value = _value(scenario, first)
    is_device = table in ("interrupts", "cameras") and len(parts) == 3
    if key in ("period", "rate") and (is_device or parts[2::2] == ["tasks", key]):
        return _frequency(path, _value(scenario, first.rpartition(".")[0]), is_device)
    if isinstance(value, int | float) and not isinstance(value, bool):
        return Quantity(path, "count" if isinstance(value, int) else "number", value or 1)
    with suppress(ValueError):
        if isinstance(value, str):
            return Quantity(path, "time", parse_duration(value) or 1000)
    if value is None:
        scenario.with_settings({path: "1ms"})
        raise InputError(f"--maximize {path}: it has no value to start from; give one with --set")
    inner = f", such as {path}.max" if isinstance(value, dict) and "max" in value else ""
    raise InputError(f"--maximize {path}: it is no number, time or rate; name a key that is{inner}")


def _value(scenario: Scenario, path: str) -> Any:
    """With defaults. What has copies is found under its first copy's name."""
    document = scenario.model_dump(mode="json")
    first_copy = re.sub(r"^([^.]*\.[^.]*)", r"\g<1>0", path)
    value = _at(document, path)
    return _at(document, first_copy) if value is None else value


def _frequency(path: str, table: Any, has_rate_key: bool) -> Quantity:
    """Either name will do, whichever the file uses. A task's `period` holds its rate."""
    above, _, key = path.rpartition(".")
    if not (period := table and (table.get("period") or table.get("rate"))):
        raise InputError(
            f"--maximize {path}: {above} has no period; name the interrupt or the task that has one"
        )
    is_rate = key.casefold() == "rate"
    other = "period" if is_rate else "rate"
    replaced: Settings = {f"{above}.{other}": None} if has_rate_key and table[other] else {}
    if not is_rate:
        return Quantity(path, "period", parse_duration(period), replaced)
    path = path if has_rate_key else f"{above}.period"
    return Quantity(path, "rate", _SECOND / parse_duration(period), replaced)
