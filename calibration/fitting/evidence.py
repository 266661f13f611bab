"""Chooses the series that calibration uses, sorts them by what they measure, and pools them."""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from hyperlag.calibration.fitting.bootstrap import Spread, mean_spread
from hyperlag.calibration.fitting.curve import Curve, mixture
from hyperlag.calibration.fitting.setup import Setup
from hyperlag.calibration.fitting.summaries import (
    UNSTATED_COUNT,
    before_truncation,
    curve_of,
    has_times,
    is_summary,
)
from hyperlag.model.base.description import Conditions, parse_condition
from hyperlag.model.base.errors import InputError
from hyperlag.model.base.units import format_duration
from hyperlag.model.measurements.runs import Quantity, Run, Series
from hyperlag.model.measurements.statistics import Stats
from hyperlag.model.measurements.tables.columns import bare_words
from hyperlag.model.platform.profile import Source

T = TypeVar("T")
_PLACE = re.compile(r"(?:cpu|core|thread|run|trial|repeat|\bt)[ _#-]?[0-9]+", re.IGNORECASE)
_ONE_LATENCY = ({"timer_wakeup"}, {"interrupt_latency"})
_LATENCY = {"latency", "latencies", "lat"}
_IDENTITY = ("board", "cpu", "kernel", "hypervisor")
_DISAGREEMENT = 1.2
MOST_CASES = 300
END_TO_END = ("timer_wakeup", "interrupt_latency")


@dataclass
class Notes:
    """Warnings about the evidence, and what the fit concluded from it."""

    warnings: list[str] = field(default_factory=list)
    findings: list[str] = field(default_factory=list)

    def warn(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)

    def find(self, text: str) -> None:
        if text not in self.findings:
            self.findings.append(text)


def grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    """In the order in which each key first comes."""
    groups: dict[Hashable, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def describe(conditions: Conditions) -> str:
    return ", ".join(f"{name} = {value}" for name, value in conditions.items())


def folded(conditions: Mapping[str, object]) -> Conditions:
    """Conditions as a scenario will match them: lower case, numbers as numbers, sorted."""
    pairs = {name.casefold(): parse_condition(str(value)) for name, value in conditions.items()}
    return dict(sorted(pairs.items()))


def conditions_of(run: Run, series: Series) -> Conditions:
    stated = folded(run.conditions | series.conditions)
    width, height = stated.get("width", ""), stated.get("height", "")
    if isinstance(width, str) or isinstance(height, str):
        return stated
    rest = {name: value for name, value in stated.items() if name not in ("width", "height")}
    return folded({"pixels": width * height} | rest)


def usable_series(run: Run, notes: Notes) -> Iterator[tuple[str, Series]]:
    timed = {n: s for n, s in run.series.items() if has_times(s) or s.quantity == "gap"}
    if not timed:
        raise InputError(f"{run.name}: holds no times; leave it out")
    if any(series.quantity == "maximum_only" for series in timed.values()):
        raise InputError(
            f"{run.name}: holds only a maximum, and no samples; run cyclictest without -o"
        )
    known = {name: series for name, series in timed.items() if series.quantity != "unknown"}
    if not known and run.tool == "oslat":
        known = {name: _as_gaps(series) for name, series in timed.items()}
    elif not known and run.tool != "trace":  # its other spans are known to be no latencies
        known = _guessed(run, timed, notes)
    elif run.tool == "table" and {series.quantity for series in known.values()} in _ONE_LATENCY:
        # --quantity labels every column alike, though only one may hold it.
        known = {name: known[name] for name in _latency_columns(run, known)}
    if left := [name for name in timed if name not in known]:
        names = ", ".join(left[:6]) + (", ..." if len(left) > 6 else "")
        notes.find(f"{run.name}: not used, as they are not known to hold a cost: {names}")
    for name, series in known.items():
        if not _is_total(series, [other for key, other in known.items() if key != name]):
            yield name, series


def _as_gaps(turns: Series) -> Series:
    """Of a spinning loop's turns, the first bin holds those that nothing interrupted."""
    stats, values, counts = turns.stats, turns.values[1:], turns.counts[1:]
    undisturbed, time = (turns.counts[0], turns.values[0]) if turns.values else (0, 0)
    gaps = Stats(count=0)
    if stats.count and stats.mean is not None and (rest := stats.count - undisturbed):
        least = values[0] if values else turns.overflow_from_ns
        mean = (stats.count * stats.mean - undisturbed * time) / rest
        gaps = Stats(count=rest, min=least, mean=mean, max=stats.max)
    changes = {"quantity": "gap", "stats": gaps, "values": values, "counts": counts}
    return turns.model_copy(update=changes)


def _latency_columns(run: Run, columns: Mapping[str, Series]) -> list[str]:
    """Under each set of conditions the only column, or the one named latency, from every core."""
    chosen = []
    for names in grouped(columns, lambda name: describe(columns[name].conditions)):
        stems = {name: tuple(bare_words(_PLACE.sub("", name))) for name in names}
        kinds = set(stems.values())
        if len(kinds) > 1:
            named = {stem for stem in kinds if _LATENCY & set(stem)}
            kinds = {stem for stem in named if len(stem) == 1} or named
        if len(kinds) != 1:
            raise InputError(
                f"{run.name}: has several columns ({', '.join(names[:6])}), and no one of them is "
                "plainly the latency; name the one to fit with --column"
            )
        chosen += [name for name in names if stems[name] in kinds]
    return chosen


def _guessed(run: Run, unknown: Mapping[str, Series], notes: Notes) -> dict[str, Series]:
    chosen = _latency_columns(run, unknown)
    frames = "pixels" in conditions_of(run, unknown[chosen[0]])
    quantity = "frame_time" if frames else "timer_wakeup"
    notes.warn(
        f'{run.name} does not say what it measures, so "{chosen[0]}" is taken as {quantity}; '
        "correct that with --quantity and --column"
    )
    return {name: unknown[name].model_copy(update={"quantity": quantity}) for name in chosen}


def _is_total(series: Series, others: Sequence[Series]) -> bool:
    """Whether a series only repeats the others, as the last column of `cyclictest -H` does."""
    alike = [other.stats for other in others if other.quantity == series.quantity]
    return (
        len(alike) > 1
        and bool(series.stats.count)
        and series.stats.count == sum(stats.count for stats in alike if stats.count)
        and series.stats.max == max((stats.max for stats in alike if stats.max), default=0)
    )


@dataclass(frozen=True, eq=False)
class Part:
    """One series of one run."""

    run: Run
    run_number: int
    name: str
    series: Series
    conditions: Conditions

    @cached_property
    def curve(self) -> Curve:
        step = self.series.resolution_ns
        # A trace's spans are differences of truncated stamps, whose errors cancel.
        if step and self.series.quantity in (*END_TO_END, "gap") and self.run.tool != "trace":
            return before_truncation(self.series, step)
        return curve_of(self.series)

    @property
    def samples(self) -> int:
        """As stated; 0 if it is not."""
        return self.series.stats.count or sum(self.series.counts) or len(self.series.samples)

    @property
    def count(self) -> int:
        return self.samples or UNSTATED_COUNT

    @property
    def label(self) -> str:
        return f"{self.run.name}:{self.name}"

    @property
    def source(self) -> Source:
        given = {"credit": self.run.credit, "conditions": self.conditions}
        return Source.model_validate(
            {"name": self.label, "origin": self.run.origin, "digest": self.series.digest}
            | {key: value for key, value in given.items() if value}
        )


@dataclass(frozen=True, eq=False)
class Measurement:
    """All the series of one quantity, in one state, under one set of conditions."""

    quantity: Quantity
    state: str
    subject: tuple[str, ...]
    """The costs of traced stages, or the name of a benchmark."""
    conditions: Conditions
    parts: tuple[Part, ...]

    @cached_property
    def curve(self) -> Curve:
        timed = [part for part in self.parts if has_times(part.series)]
        return mixture([part.curve for part in timed], [part.count for part in timed])

    @property
    def count(self) -> int:
        return sum(part.count for part in self.parts if has_times(part.series))

    @property
    def samples(self) -> int | None:
        return sum(part.samples for part in self.parts) or None

    @property
    def is_summary(self) -> bool:
        return any(is_summary(part.series) for part in self.parts)

    @property
    def is_mixture(self) -> bool:
        """Whether it pools different conditions on purpose, so that its runs are no repeats."""
        return len({describe(conditions_of(part.run, part.series)) for part in self.parts}) > 1

    @property
    def label(self) -> str:
        return self.label_beside([])

    def label_beside(self, others: Sequence["Measurement"]) -> str:
        """Without the conditions that all of `others` share."""
        own = {
            name: value
            for name, value in self.conditions.items()
            if not others or any(other.conditions.get(name) != value for other in others)
        }
        state = "" if self.state == "unknown" else self.state
        words = (" + ".join(self.subject) or self.quantity, state, describe(own))
        return ", ".join(word for word in words if word)

    def spread(self, limit: float = np.inf) -> Spread:
        """The interval on the mean of the samples up to `limit`."""
        parts = [p for p in self.parts if has_times(p.series) and p.curve.median <= limit]
        samples = [np.array(part.series.samples, dtype=float) for part in parts]
        return mean_spread(
            [
                (part.curve.up_to(limit), part.count, own[own <= limit])
                for part, own in zip(parts, samples, strict=True)
            ],
            [0 if self.is_mixture else part.run_number for part in parts],
        )


def gather(runs: Sequence[Run], setup: Setup, notes: Notes) -> list[Measurement]:
    pools: dict[tuple[Quantity, str, tuple[str, ...], tuple[object, ...]], list[Part]] = {}
    ignored = {name.casefold() for name in setup.pool}
    for number, run in enumerate(runs):
        for name, series in usable_series(run, notes):
            if setup.interval and series.quantity in END_TO_END and not series.interval_ns:
                series = series.model_copy(update={"interval_ns": setup.interval})
            stated = conditions_of(run, series)
            conditions = {key: value for key, value in stated.items() if key not in ignored}
            subject = {"stages": series.costs, "work": (name,)}.get(series.quantity, ())
            key = (series.quantity, series.vcpu_state, subject, tuple(conditions.items()))
            pool, part = pools.setdefault(key, []), Part(run, number, name, series, conditions)
            if twin := next((other for other in pool if _same_data(other, part)), None):
                notes.warn(f"{part.label} holds the same data as {twin.label}; it counts once")
            else:
                pool.append(part)
    measurements = [
        Measurement(quantity, state, subject, parts[0].conditions, tuple(parts))
        for (quantity, state, subject, _), parts in pools.items()
    ]
    if len({describe(measurement.conditions) for measurement in measurements}) > MOST_CASES:
        raise InputError(
            f"the runs have more than {MOST_CASES} different sets of conditions; leave out a "
            "condition that only numbers the rows, with --pool NAME"
        )
    for measurement in measurements:
        _check_pool(measurement, setup, notes)
    if difference := _unlike(runs):
        notes.warn(f"one profile describes one platform, but {difference}")
    return measurements


def merged(group: Sequence[Measurement], setup: Setup, notes: Notes) -> list[Measurement]:
    """One for each set of conditions, where the model does not tell their states apart."""
    pools = []
    for alike in grouped(group, lambda measurement: describe(measurement.conditions)):
        pools.append(replace(alike[0], parts=tuple(part for m in alike for part in m.parts)))
        if len(alike) > 1:
            _check_pool(pools[-1], setup, notes)
    return pools


def _same_data(one: Part, other: Part) -> bool:
    return (
        one.run_number != other.run_number
        and has_times(one.series)
        and one.series.digest == other.series.digest
    )


def _unlike(runs: Sequence[Run]) -> str:
    for key in ("origin", *_IDENTITY):
        seen: dict[str, str] = {}
        for run in runs:
            hardware = "emulated" if run.origin == "emulated" else "hardware"
            if value := hardware if key == "origin" else run.provenance.get(key):
                seen.setdefault(value, run.name)
        if len(seen) > 1:
            (one, first), (other, second) = list(seen.items())[:2]
            return f'{first} and {second} differ in {key} ("{one}", "{other}")'
    return ""


def _check_pool(measurement: Measurement, setup: Setup, notes: Notes) -> None:
    if not setup.pool_unlike and (difference := _unlike([p.run for p in measurement.parts])):
        raise InputError(
            f"{difference}, so they are not pooled; calibrate them apart, tell them apart with "
            "`hyperlag import --condition NAME=VALUE`, or add --pool-unlike"
        )
    parts = [part for part in measurement.parts if has_times(part.series)]
    unlike_by_nature = measurement.quantity in ("gap", "exit_handling", "response")
    if len(parts) < 2 or measurement.is_mixture or unlike_by_nature:
        return
    for figure, share, factor in (("median", 0.5, _DISAGREEMENT), ("99th percentile", 0.99, 3)):
        ranked = sorted((float(p.curve.quantile(share)), n) for n, p in enumerate(parts))
        (least, low), (most, high) = ((value, parts[n]) for value, n in (ranked[0], ranked[-1]))
        if most > factor * least + _clock_step(low.series):
            what = "series of one run" if low.run_number == high.run_number else "repeats"
            notes.warn(
                f"{what} disagree: the {figure} is {format_duration(least)} in {low.label} and "
                f"{format_duration(most)} in {high.label}; they are pooled as one mixture, so "
                "choose with --column, or give them conditions, if they are not alike"
            )
            return


def _clock_step(series: Series) -> int:
    return int(np.gcd.reduce(series.values)) if len(series.values) > 1 else 0
