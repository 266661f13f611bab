"""Which series of a run calibration uses, and as what where the run does not say."""

import re
from collections.abc import Iterator, Mapping, Sequence

from hyperlag.calibration.fitting.conditions import conditions_of, describe
from hyperlag.calibration.fitting.notes import Notes
from hyperlag.calibration.fitting.summaries import has_times
from hyperlag.model.base.errors import InputError
from hyperlag.model.measurements.runs import Run, Series
from hyperlag.model.measurements.statistics import Stats
from hyperlag.model.measurements.tables.columns import bare_words

_PLACE = re.compile(r"(?:cpu|core|thread|run|trial|repeat|\bt)[ _#-]?[0-9]+", re.IGNORECASE)
_ONE_LATENCY = ({"timer_wakeup"}, {"interrupt_latency"})
_LATENCY = {"latency", "latencies", "lat"}


def usable_series(run: Run, notes: Notes) -> Iterator[tuple[str, Series]]:
    timed = {n: s for n, s in run.series.items() if has_times(s) or s.quantity == "gap"}
    if not timed:
        raise InputError(f"{run.name}: holds no times; leave it out")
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
    stats = turns.stats
    count, mean = stats.count or 0, stats.mean or 0
    undisturbed, time = (turns.counts[0], turns.values[0]) if turns.values else (0, 0)
    values, counts = turns.values[1:], turns.counts[1:]
    gaps = Stats(count=0)
    if rest := count - undisturbed:
        least = values[0] if values else turns.overflow_from_ns
        mean = (count * mean - undisturbed * time) / rest
        gaps = Stats(count=rest, min=least, mean=mean, max=stats.max)
    changes = {"quantity": "gap", "stats": gaps, "values": values, "counts": counts}
    return turns.model_copy(update=changes)


def _latency_columns(run: Run, columns: Mapping[str, Series]) -> list[str]:
    """Under each set of conditions the only column, or the one named latency, from every core."""
    groups: dict[str, list[str]] = {}
    for name, series in columns.items():
        groups.setdefault(describe(series.conditions), []).append(name)
    chosen = []
    for names in groups.values():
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
        and series.stats.count == sum(stats.count or 0 for stats in alike)
        and series.stats.max == max(stats.max or 0 for stats in alike)
    )
