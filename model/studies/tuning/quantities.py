"""What `--maximize` raises: a key of the scenario, with its values numbered from low to high."""

import math
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

from hyperlag.model.base.errors import InputError
from hyperlag.model.base.units import parse_duration, write_duration
from hyperlag.model.scenario.schema import Scenario
from hyperlag.model.scenario.settings import matching_paths
from hyperlag.model.studies.grid import Settings

_PER_DECADE = 9000
"""Values of four digits."""
_SECOND = 10**9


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

    def value(self, step: int) -> int | float | str:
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
        if isinstance(document, list):
            document = dict(zip(map(str, range(len(document))), document, strict=True))
        keys = (
            [k for k in document if k.casefold() == part.casefold()]
            if isinstance(document, dict)
            else []
        )
        document = document[part if part in keys else keys[0]] if keys else None
    return document


def quantity_at(scenario: Scenario, path: str) -> Quantity:
    """It starts from the value that the scenario states, or from the default."""
    path, written = path.strip(), scenario.as_written()
    above, _, key = path.rpartition(".")
    key, parts = key.casefold(), path.casefold().split(".")
    first = matching_paths(written, path, scenario.where)[0]
    table = first.rpartition(".")[0]
    # The same without `count`, so that its defaults are found under the names as written.
    single = {f"vms.{name}.count": None for name, vm in written["vms"].items() if "count" in vm}
    source = scenario
    if len(parts) > 2 and _at(written, ".".join(first.split(".")[:2])) is not None:
        with suppress(InputError):  # something names one of the copies
            source = scenario.with_settings(single)
    effective = source.model_dump(mode="json")
    owner = _at(written, table) or _at(effective, table)
    is_device = len(parts) == 3 and parts[0] in ("interrupts", "cameras")
    is_task = len(parts) == 5 and parts[2] == "tasks"
    if key in ("period", "rate") and (is_device or is_task) and isinstance(owner, dict):
        if (period := owner.get("period") or owner.get("rate")) is None:
            raise InputError(
                f"--maximize {path}: {table} has no period; name the interrupt or the task that "
                "releases it, or state one to start from"
            )
        other: Settings = {f"{above}.{'rate' if key == 'period' else 'period'}": None}
        if key == "period":
            return Quantity(path, "period", parse_duration(period), other if is_device else {})
        rate = _SECOND / parse_duration(period)
        return (
            Quantity(path, "rate", rate, other)
            if is_device
            else Quantity(f"{above}.period", "rate", rate)
        )
    stated, typed = _at(written, first), _at(effective, first)
    if key == "count" and len(parts) == 3 and parts[0] == "vms" and owner is not None:
        return Quantity(path, "count", stated or 1)
    value = typed if stated is None else stated
    if isinstance(value, int | float) and not isinstance(value, bool):
        return Quantity(path, "count" if isinstance(value, int) else "number", value or 1)
    with suppress(ValueError):
        if isinstance(value, str):
            return Quantity(path, "time", parse_duration(value) or 1000)
    if value is None:
        scenario.with_settings({path: "1ms"})  # so that a misspelt name gets its usual message
        raise InputError(f"--maximize {path}: it has no value to start from; give one with --set")
    inner = f", such as {path}.max" if isinstance(value, dict) and "max" in value else ""
    raise InputError(f"--maximize {path}: it is no number, time or rate; name a key that is{inner}")
