"""A plan: which probes to run, under which loads and tunings, and how often."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    PlainValidator,
    PrivateAttr,
    ValidationInfo,
    model_validator,
)

from hyperlag.calibration.harness.catalog import PROBES
from hyperlag.calibration.harness.environment import LOADS, BackgroundLoad
from hyperlag.calibration.harness.power import Meter
from hyperlag.calibration.harness.probe import Length, Probe, ProbeSettings, Warmup
from hyperlag.model.base.description import Conditions, Description, check_version
from hyperlag.model.base.errors import InputError, suggest
from hyperlag.model.base.files import bundled, read_toml
from hyperlag.model.scenario.settings import apply_setting

VERSION = 1
MOST_RUNS = 100_000
TUNINGS = {
    "none": ProbeSettings(),
    "pinned": ProbeSettings(core="last"),
    "fifo": ProbeSettings(priority=80, core="last"),
    "shielded": ProbeSettings(priority=80, core="last", shield=True),
}


def _check_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w-]{0,39}", name):
        raise ValueError("it names files, so use up to 40 letters, digits, _ and -; rename it")
    return name.casefold()


def _read_probe(given: object, info: ValidationInfo) -> Probe:
    if isinstance(given, Probe):
        return given
    table = {str(k).casefold(): v for k, v in given.items()} if isinstance(given, Mapping) else {}
    if "probe" not in table:
        raise ValueError(f'add the key "probe", with one of {", ".join(PROBES)}')
    name = str(table["probe"]).strip().casefold()
    if name not in PROBES:
        raise ValueError(f'unknown probe "{name}"; {suggest(name, PROBES)}')
    return PROBES[name].model_validate(table | {"probe": name}, context=info.context)


Name = Annotated[str, AfterValidator(_check_name)]


class Plan(Description):
    version: Literal[1] = 1
    """The version of the file format."""
    description: str = ""
    """A line that `hyperlag list` shows."""
    repeats: int = Field(default=3, ge=1, le=1000)
    """How many runs to take of each configuration."""
    duration: Length = 10 * 10**9
    """Of each run, after its warm-up."""
    warmup: Warmup = 10**9
    """How long each run goes on before samples count."""
    conditions: Conditions = {}
    """Recorded in every run."""
    loads: dict[Name, BackgroundLoad] = {}
    """In addition to none, cpu, memory, both and io."""
    tunings: dict[Name, ProbeSettings] = {}
    """In addition to none, pinned, fifo and shielded."""
    power: Meter | None = None
    """With a meter, each series carries its mean power."""
    measurements: dict[Name, Annotated[Probe, PlainValidator(_read_probe)]] = Field(min_length=1)
    """What to measure, by name."""
    _folder: Path = PrivateAttr(default_factory=Path.cwd)

    @model_validator(mode="after")
    def _check(self, info: ValidationInfo) -> Self:
        self._folder = (info.context or {}).get("folder", self._folder)
        for name, tuning in self.tunings.items():
            if tuning.otherwise is not None and tuning.otherwise not in self.all_tunings:
                remedy = suggest(tuning.otherwise, self.all_tunings)
                raise ValueError(f"tunings.{name}.otherwise: no such tuning; {remedy}")
        runs = 0
        for name, probe in self.measurements.items():
            for key, known in (("loads", self.all_loads), ("tunings", self.all_tunings)):
                used = getattr(probe, key)
                where = f"measurements.{name}.{key}"
                for unknown in (word for word in used if word not in known):
                    raise ValueError(
                        f'{where}: "{unknown}" is not known; {suggest(unknown, known)}'
                    )
                if len(set(used)) < len(used):
                    raise ValueError(f'{where}: a name is given twice; use "repeats" instead')
            try:
                probe.check(probe.duration or self.duration)
            except ValueError as error:
                raise ValueError(f"measurements.{name}: {error}") from None
            runs += len(probe.loads) * len(probe.tunings) * (probe.repeats or self.repeats)
        if runs > MOST_RUNS:
            raise ValueError(f"{runs} runs are above the limit of {MOST_RUNS}; lower the repeats")
        return self

    @property
    def folder(self) -> Path:
        return self._folder

    @property
    def all_loads(self) -> dict[str, BackgroundLoad]:
        return LOADS | self.loads

    @property
    def all_tunings(self) -> dict[str, ProbeSettings]:
        return TUNINGS | self.tunings


def bundled_plans() -> dict[str, Path]:
    return {path.stem: path for path in sorted(bundled("calibration", "plans").glob("*.toml"))}


def load_plan(reference: str | Path, settings: Mapping[str, object] | None = None) -> Plan:
    """Open a file, or a bundled plan by name, with paths like "repeats" set first."""
    path, plans = Path(reference), bundled_plans()
    folder = path.parent.absolute()
    if not os.path.isfile(path):  # noqa: PTH113  a name may be too long for Path.is_file
        if str(reference).casefold() not in plans:
            remedy = suggest(str(reference), plans)
            raise InputError(f"{reference}: neither a file nor a bundled plan; {remedy}")
        path = plans[str(reference).casefold()]
    document = read_toml(path)
    check_version(document, VERSION, str(reference))
    for key, value in (settings or {}).items():
        apply_setting(document, key, value, str(reference))
    return Plan.from_document(document, str(reference), folder)
