"""A time as a file states it: a constant, a distribution, or measured samples."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    Field,
    PlainSerializer,
    PlainValidator,
    PrivateAttr,
    ValidationInfo,
    model_validator,
)

from hyperlag.model.base.description import Duration
from hyperlag.model.base.distributions import (
    Constant,
    Discrete,
    Distribution,
    Exponential,
    Histogram,
    LogNormal,
    Normal,
    Quantiles,
    Table,
    Uniform,
)
from hyperlag.model.base.errors import InputError, suggest
from hyperlag.model.base.remembered import read_once
from hyperlag.model.base.units import write_duration

if TYPE_CHECKING:
    from hyperlag.model.measurements.source import TextSource

_Measured = tuple[Histogram, tuple[int, ...]]


class Samples(Discrete):
    """Measured values, drawn at random with replacement."""

    distribution: Literal["samples"] = "samples"
    """Names this kind of distribution."""
    file: str | None = None
    """A stored run, a table or a single column; relative to the scenario."""
    values: tuple[Duration, ...] | None = Field(default=None, min_length=1)
    """In place of a file: the measured times."""
    counts: tuple[Annotated[int, Field(ge=1, le=10**15)], ...] | None = None
    """How often each of the values was measured. Default: once."""
    column: str | None = None
    """The table's column or the run's series, if there are several."""
    unit: str | None = None
    """Needed unless the header or the values state it."""
    max: Duration | None = None
    """A time that you know no value exceeds. Without it, one draw in n + 1 may exceed the largest
    of n samples, and a verdict needs room for that."""
    _histogram: Histogram = PrivateAttr()
    _ordered: tuple[int, ...] = PrivateAttr(())

    @model_validator(mode="after")
    def _load(self, info: ValidationInfo) -> Self:
        if self.counts is not None and len(self.counts) != len(self.values or ()):
            raise ValueError(
                '"values" and "counts" differ in length; give one count for each value'
            )
        if self.file is None and self.values:
            self._histogram = Histogram.of(self.values, self.counts or [1] * len(self.values))
            if self.counts is None and list(self.values) != sorted(self.values):
                self._ordered = self.values
        elif self.file is None or self.values:
            raise ValueError('samples come from a "file" or from "values"; give one of the two')
        else:
            path = Path((info.context or {}).get("folder", "."), self.file).absolute()
            try:
                self._histogram, self._ordered = read_once(
                    read_samples, path, self.column, self.unit
                )
            except InputError as error:
                raise ValueError(str(error)) from None
            # Absolute, so that a copy with other settings finds the same file.
            object.__setattr__(self, "file", str(path))
        if self.max is not None and self.max < (largest := round(self.atoms[0][-1])):
            raise ValueError(f"max is below a sample of {write_duration(largest)}; raise it")
        return self

    @property
    def count(self) -> int:
        return round(sum(self._histogram.counts))

    @property
    def ordered(self) -> tuple[int, ...]:
        """In the order taken, if that was kept. Of a very long series, only the first ones."""
        return self._ordered

    @property
    def maximum(self) -> int | None:
        return self._extremes[1] if self.max is None else self.max

    def histogram(self) -> Histogram:
        return self._histogram


def read_samples(path: Path, column: str | None, unit: str | None) -> _Measured:
    """From a stored run, a table or a single column."""
    # Imported here, since every scenario needs this module and few need a reader.
    from hyperlag.model.measurements.runs import pick, read_run
    from hyperlag.model.measurements.source import open_source

    with open_source(path) as source:
        if source.head.lstrip().startswith("{"):
            series = pick(read_run(source).series, column, path)[1]
            histogram, ordered = series.histogram(), series.samples
        else:
            histogram, ordered = _read_table(source, column, unit)
    if not histogram.values:
        raise source.error("holds a summary or nothing, and no samples; give the raw samples")
    if histogram.values[0] < 0:
        raise source.error("holds a negative time, which no cost can be; check the column")
    return histogram, ordered


def _read_table(source: "TextSource", column: str | None, unit: str | None) -> _Measured:
    from hyperlag.model.measurements.runs import pick
    from hyperlag.model.measurements.tables.cells import UNIT_REMEDY, parse_unit
    from hyperlag.model.measurements.tables.columns import tally_columns
    from hyperlag.model.measurements.tables.rows import CUT, open_table

    try:
        table = open_table(source)
        if table is None or any(mark in source.head for mark in ("# Histogram", "icmp_seq=")):
            raise source.error(
                "is not a table of times; if a tool wrote it, store it with `hyperlag import` first"
            )
        tallied = tally_columns(
            table, [column] if column else [], parse_unit(unit) if unit else None
        )
        if source.skipped[CUT]:  # a scenario has no place for the warning
            raise source.error("no row may be left out, and the last may be cut; add a line end")
    except InputError as error:  # its remedy names options, which a scenario does not have
        message = str(error).replace(UNIT_REMEDY, 'add a key like unit = "us" or "cycles@1.2GHz"')
        message = message.replace("by --column", 'with a key like column = "2"')
        where = " (in `hyperlag import`; then name the stored run here)" if " --" in message else ""
        raise InputError(message + where) from None
    tally = pick(tallied, None, source.path)[1].tally
    return tally.histogram(), tuple(tally.samples.tolist())


_KINDS: dict[str, type[Distribution]] = {
    "constant": Constant,
    "uniform": Uniform,
    "normal": Normal,
    "lognormal": LogNormal,
    "exponential": Exponential,
    "table": Table,
    "samples": Samples,
    "quantiles": Quantiles,
}


def _read(given: object, info: ValidationInfo) -> Distribution:
    if isinstance(given, Distribution):
        return given
    if not isinstance(given, dict):
        try:
            return Constant.model_validate({"value": given})
        except ValueError as error:
            raise error.errors()[0]["ctx"]["error"] from None  # type: ignore[attr-defined]
    table = {str(key).casefold(): value for key, value in given.items()}
    if "distribution" not in table:
        raise ValueError(f'add the key "distribution", with one of {", ".join(_KINDS)}')
    kind = str(table["distribution"]).casefold().replace("-", "").replace("_", "")
    if kind not in _KINDS:
        raise ValueError(f'unknown distribution "{kind}"; {suggest(kind, _KINDS)}')
    return _KINDS[kind].model_validate(table | {"distribution": kind}, context=info.context)


def _write(distribution: Distribution) -> str | dict[str, Any]:
    if isinstance(distribution, Constant):
        return write_duration(distribution.value)
    return distribution.model_dump(mode="json", exclude_none=True)


_WRITTEN_FORMS = (
    str | Constant | Uniform | Normal | LogNormal | Exponential | Table | Samples | Quantiles
)
Time = Annotated[
    Distribution,
    PlainValidator(_read, json_schema_input_type=_WRITTEN_FORMS),
    PlainSerializer(_write),
]
"""A field that holds a constant, like "5us", or a table with the key `distribution`."""
