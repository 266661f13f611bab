"""A board's pressure curves, from runs beside different numbers and kinds of loaded cores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, geometric_mean
from typing import Self

import numpy as np

from hyperlag.calibration.fitting import paths
from hyperlag.calibration.fitting.cases import (
    CalibrationPoint,
    Knee,
    distance,
    filled_in,
)
from hyperlag.calibration.fitting.curve import Curve, rounded
from hyperlag.calibration.fitting.evidence import END_TO_END, Measurement, Notes, grouped
from hyperlag.calibration.fitting.setup import Setup
from hyperlag.calibration.fitting.stalls import stall_limit
from hyperlag.model.base.description import Conditions
from hyperlag.model.base.distributions import Floats
from hyperlag.model.base.errors import InputError, suggest
from hyperlag.model.platform import interference
from hyperlag.model.platform.interference import (
    COLOURING,
    COLOURINGS,
    MEMORY,
    NEIGHBOURS,
    WORKING_SET,
    stands_for,
)
from hyperlag.model.platform.profile import (
    MOST_FACTOR,
    Colouring,
    Interference,
    LoadCondition,
    PressureCurve,
    Shield,
)

COUNTS = (NEIGHBOURS, "aggressors")
"""Conditions that count memory-loaded cores without being declared to."""
_PARTS = 10**6
"""A curve holds whole numbers, so a factor goes through it in millionths."""
_SLOWED = 0.05
"""A smaller slowdown is too near the noise to show a shape."""
_SPREAD = np.array([0, 0.01, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99, 0.999, 0.9999, 1])


@dataclass(frozen=True)
class _LoadedMeasurement:
    """A measurement, with what its conditions say of the neighbours."""

    curve: Curve
    """Without stalls, which do not grow with the interrupt rate."""
    longest: float
    count: int
    load: str
    colouring: Colouring | None


@dataclass(frozen=True)
class _Victim:
    """One latency or benchmark, alone and beside neighbours."""

    measurement: Measurement
    rest: Conditions
    """The conditions that say nothing of neighbours or colours."""
    trials: Sequence[_LoadedMeasurement]

    @classmethod
    def all_in(
        cls, measurements: Sequence[Measurement], meanings: Sequence[LoadCondition]
    ) -> list[Self]:
        named = {COLOURING, *(meaning.name for meaning in meanings)}

        def rest(m: Measurement) -> Conditions:
            return {name: value for name, value in m.conditions.items() if name not in named}

        def trial(m: Measurement) -> _LoadedMeasurement:
            loads = stands_for(meanings, m.conditions)
            colouring = COLOURINGS.get(m.conditions.get(COLOURING))
            curve = m.curve.up_to(stall_limit(m)) if m.quantity in END_TO_END else m.curve
            return _LoadedMeasurement(
                curve, m.curve.maximum, len(loads), next(iter(loads), MEMORY), colouring
            )

        alike = grouped(measurements, lambda m: (m.quantity, m.state, m.subject, str(rest(m))))
        victims = [cls(own[0], rest(own[0]), [trial(m) for m in own]) for own in alike]
        return [victim for victim in victims if victim.loaded and victim.unloaded > 0]

    @property
    def loaded(self) -> list[_LoadedMeasurement]:
        return [trial for trial in self.trials if trial.count and not trial.colouring]

    @property
    def alone(self) -> list[Curve]:
        return [t.curve for t in self.trials if not (t.count or t.colouring)]

    @property
    def unloaded(self) -> float:
        """Without an unloaded run, a latency's quickest sample stands in."""
        if self.alone:
            return fmean(curve.mean for curve in self.alone)
        is_work = self.measurement.quantity == "work"
        return 0 if is_work else min(trial.curve.minimum for trial in self.loaded)

    @property
    def is_probe(self) -> bool:
        return WORKING_SET in self.rest

    def excess(self, trial: _LoadedMeasurement, worst: bool = False) -> float:
        """A job's own spread is in its cost, so only a latency's worst is its maximum."""
        time = trial.curve.mean
        if worst and self.measurement.quantity != "work":
            # A stall that the unloaded run lacks is in no other part of the profile.
            known = any(t.longest >= trial.longest for t in self.trials if not t.count)
            time = trial.curve.maximum if known else trial.longest
        return max(time / self.unloaded - 1, 0)

    def line(self, load: str, worst: bool = False) -> dict[int, float]:
        own = sorted((t for t in self.loaded if t.load == load), key=lambda trial: trial.count)
        return {trial.count: self.excess(trial, worst) for trial in own}


def meanings_in(measurements: Sequence[Measurement], setup: Setup) -> list[LoadCondition]:
    """The conditions of these measurements that describe neighbours."""
    given = {meaning.name for meaning in setup.loads}
    counts = [
        LoadCondition(name=name)
        for name in COUNTS
        if name not in given
        and any(not isinstance(m.conditions.get(name, ""), str) for m in measurements)
    ]
    used = [one for one in setup.loads if any(one.name in m.conditions for m in measurements)]
    return [*used, *counts]


def _work(stacks: Sequence[Sequence[Measurement]], setup: Setup) -> list[_Victim]:
    works = [[m for m in stack if m.quantity == "work"] for stack in stacks]
    return [victim for own in works for victim in _Victim.all_in(own, meanings_in(own, setup))]


def find_knee(stacks: Sequence[Sequence[Measurement]], setup: Setup) -> Knee | None:
    """By default of the smallest working set that neighbours double.

    Like the interrupt path, that one lives in the shared cache until they push it out.
    """
    probes = {v.measurement.subject[0]: v for v in _work(stacks, setup) if v.is_probe}
    doubled = [name for name, v in probes.items() if max(v.line(MEMORY).values(), default=0) >= 1]
    name = setup.knee or min(doubled, key=lambda n: probes[n].rest[WORKING_SET], default=None)
    if name is None:
        return None
    if name not in probes:
        raise InputError(f'knee: no memory probe is named "{name}"; {suggest(name, probes)}')
    line = {0: 0.0} | probes[name].line(MEMORY)
    levels = np.maximum.accumulate(list(line.values()))
    return Knee(name, COUNTS, np.array(list(line), dtype=float), levels)


def fit_interference(
    stacks: Sequence[Sequence[Measurement]],
    defaults: Conditions,
    knee: Knee | None,
    setup: Setup,
    notes: Notes,
) -> Interference | None:
    """The first stack is the profile's own. Pressure on work belongs to the board, so the others'
    benchmarks count too."""
    meanings = meanings_in(stacks[0], setup)
    latencies = _Victim.all_in([m for m in stacks[0] if m.quantity in END_TO_END], meanings)
    trapped, direct = (
        min(
            (v for v in latencies if paths.is_direct(v.measurement) == is_direct),
            key=lambda victim: (-len(victim.loaded), distance(victim.rest, defaults)),
            default=None,
        )
        for is_direct in (False, True)
    )
    curves: dict[str, PressureCurve] = {}
    if benchmarks := _work(stacks, setup):
        curves["work"] = _work_curve(benchmarks)
    if trapped:
        curves["path"] = _path_curve(trapped, knee, _path_shields(trapped, direct))
    if direct:
        curves["direct"] = _path_curve(direct, knee, _direct_shields(direct, trapped))
    for name, curve in curves.items():
        notes.find(
            f"{name}: beside {curve.neighbours[-1]} loaded cores it typically takes "
            f"{curve.typical[-1]:g} times as long, and at worst {curve.worst[-1]:g}"
        )
    found = {**curves, **({"conditions": meanings} if meanings else {})}
    return Interference.model_validate(found) if found else None


def _factors(excesses: Sequence[float] | Floats) -> tuple[float, ...]:
    rising = np.maximum.accumulate(np.asarray(excesses))
    return tuple(rounded(min(1 + float(excess), MOST_FACTOR)) for excess in rising)


def _load_parts(victims: Sequence[_Victim], worst: bool) -> dict[str, float]:
    """Each kind's slowdown over that of the best measured kind, at equal counts and victims."""
    kinds = list(dict.fromkeys(trial.load for victim in victims for trial in victim.loaded))
    reference, ratios = _reference(victims), {}
    for kind in kinds:
        pairs = [
            (excess, np.interp(count, list(line), list(line.values())))
            for victim in victims
            if (line := victim.line(reference, worst))
            for count, excess in victim.line(kind, worst).items()
        ]
        own, other = np.sum(pairs, axis=0) if pairs else (0, 0)
        ratios[kind] = float(own / other) if other else 1.0
    return ratios


def _reference(victims: Sequence[_Victim]) -> str:
    """Memory, unless it was not measured or did nothing."""
    trials = [(victim.excess(trial), trial.load) for victim in victims for trial in victim.loaded]
    return MEMORY if any(excess and load == MEMORY for excess, load in trials) else max(trials)[1]


def _loads(victims: Sequence[_Victim]) -> tuple[dict[str, dict[str, float]], float, float]:
    """The curve's tables of kinds, and the heaviest kind's multiples of the reference."""
    typical, worst = _load_parts(victims, False), _load_parts(victims, True)
    tables = {
        name: {kind: round(part / max(parts.values()), 4) for kind, part in parts.items()}
        for name, parts in (("loads", typical), ("worst_loads", worst))
        if list(parts) != [MEMORY] and (name == "loads" or worst != typical)
    }
    return tables, max(typical.values()), max(worst.values())


def _path_curve(
    victim: _Victim, knee: Knee | None, shields: Mapping[Colouring, Shield]
) -> PressureCurve:
    tables, heavier, longer = _loads([victim])
    means, maxima = (victim.line(_reference([victim]), worst) for worst in (False, True))
    points = [
        CalibrationPoint({NEIGHBOURS: count}, Curve.flat(_PARTS * (1 + heavier * excess)))
        for count, excess in ({0: 0.0} | means).items()
    ]
    between = filled_in(points, "", Notes(), knee)
    known = (
        [float(p.when[NEIGHBOURS]) for p in between],
        [p.curve.mean / _PARTS - 1 for p in between],
    )
    counts = range(min(means), max(means) + 1)
    # A bound cannot rest on an interpolation, so it takes the next count that was measured.
    worst = [longer * maxima[min(n for n in maxima if n >= count)] for count in counts]
    heaviest = max(victim.loaded, key=victim.excess)
    added = np.maximum(heaviest.curve.quantile(_SPREAD) - victim.unloaded, 0)
    mean = float(np.trapezoid(added, _SPREAD))
    multiples = np.minimum(added / mean, MOST_FACTOR) if mean else np.ones(len(_SPREAD))
    base = "the unloaded mean" if victim.alone else "the quickest sample, as no run was unloaded"
    return PressureCurve.model_validate(
        {
            "basis": "measured" if victim.alone else "inferred",
            "reason": f"{victim.measurement.quantity}'s mean and maximum, over {base}",
            "neighbours": list(counts),
            "typical": _factors(np.interp(counts, *known)),
            "worst": _factors(worst),
            "spread": [(p, rounded(m)) for p, m in zip(_SPREAD, multiples, strict=True)],
            **tables,
            **({"coloured": shields} if shields else {}),
        }
    )


def _work_curve(victims: Sequence[_Victim]) -> PressureCurve:
    tables, heaviest, _ = _loads(victims)
    lines = [(victim, line) for victim in victims if (line := victim.line(_reference(victims)))]
    counts = max((list(line) for _, line in lines), key=lambda own: (len(own), own[-1]))
    whole = [(victim, list(line.values())) for victim, line in lines if list(line) == counts]
    table = np.maximum.accumulate([row for _, row in whole], axis=1)
    # Those that the fewest neighbours slow are past their own knee, and share one shape.
    slowed = table[table[:, 0 if table[:, 0].max() >= _SLOWED else -1] >= _SLOWED]
    shapes = slowed / slowed[:, -1:] if len(slowed) else np.array([counts]) / counts[-1]
    shape = np.median(shapes, axis=0)
    level = geometric_mean(1 + table[:, -1]) - 1
    reason = f"the geometric mean and the worst of {len(whole)} benchmarks"
    if programs := [1 + row[-1] for victim, row in whole if not victim.is_probe]:
        level = geometric_mean(programs) - 1
    else:
        at_three = max(float(np.interp(3, counts, shape)), 0.01)
        level = min(level, interference.TYPICAL_SLOWDOWN * min(3, counts[-1]) / at_three)
        reason = "the shape and the worst of memory probes; a typical program's level is assumed"
    worst = [
        max(excess for _, line in lines for count, excess in line.items() if count <= limit)
        for limit in counts
    ]
    steps = table[:, 1:] / np.maximum(table[:, :-1], _SLOWED)
    growth = [rounded(step) for step in np.clip(steps.max(axis=0), 1, MOST_FACTOR)]
    shield = _measured_shield(victims, "guests", "both")
    return PressureCurve.model_validate(
        {
            "basis": "inferred",
            "reason": reason,
            "neighbours": counts,
            "typical": _factors(heaviest * level * shape),
            "worst": _factors(heaviest * np.maximum(worst, level * shape)),
            **tables,
            **({"growth": growth} if growth else {}),
            **({"coloured": {"guests": shield}} if shield else {}),
        }
    )


def _alone(victim: _Victim) -> float | None:
    """What colouring costs by itself, as a part of the uncoloured slowdown."""
    trials = [trial for trial in victim.trials if trial.colouring and not trial.count]
    full = max(map(victim.excess, victim.loaded))
    return fmean(map(victim.excess, trials)) / full if trials and full else None


def _measured_shield(victims: Sequence[_Victim], *colourings: Colouring) -> Shield | None:
    """Slowdowns are summed, so that the victims that suffer most count most."""
    rows = [
        (alone * plain, victim.excess(trial), plain, victim.excess(trial, True), longest)
        for victim in victims
        for trial in victim.trials
        if trial.colouring in colourings
        and (plain := victim.line(trial.load).get(trial.count))
        and (longest := victim.line(trial.load, True)[trial.count])
        for alone in [_alone(victim) or 0.0]
    ]
    if not rows:
        return None
    costs, coloured, uncoloured, coloured_worst, uncoloured_worst = np.array(rows).T
    alone = float(costs.sum() / uncoloured.sum())
    share = max(float(coloured.sum() / uncoloured.sum()) - alone, 0)
    worst = max(float((coloured_worst / uncoloured_worst).max()) - alone, share)
    figures = {"share": share, "worst": worst, "alone": alone}
    return Shield.model_validate(
        {"basis": "measured"} | {name: rounded(min(x, MOST_FACTOR)) for name, x in figures.items()}
    )


def _path_shields(victim: _Victim, direct: _Victim | None) -> dict[Colouring, Shield]:
    """Colouring the guests alone shields their part, and half of the hypervisor's is assumed."""
    alone = _alone(victim)
    shields: dict[Colouring, Shield] = {}
    if alone is not None:
        own_cost = {"alone": rounded(min(alone, MOST_FACTOR))}
        half = interference.HALF_SHIELD
        added = [max(map(v.excess, v.loaded)) * v.unloaded for v in (victim, direct) if v]
        exposed = half.share * max(1 - sum(added[1:]) / added[0], 0)
        shields["guests"] = half.model_copy(update=own_cost | {"share": rounded(exposed)})
        shields["both"] = interference.BOTH_SHIELD.model_copy(update=own_cost)
    for colouring in dict.fromkeys(COLOURINGS.values()):
        if measured := _measured_shield([victim], colouring):
            shields[colouring] = measured
    return shields


def _direct_shields(victim: _Victim, trapped: _Victim | None) -> dict[Colouring, Shield]:
    """Unmeasured, it may keep all the time that the whole coloured path lost, and no more."""
    if measured := _measured_shield([victim], "guests", "both"):
        return {"both": measured}
    if trapped is None or (whole := _measured_shield([trapped], "both")) is None:
        return {}
    own, other = (max(v.excess(t, True) for t in v.loaded) * v.unloaded for v in (victim, trapped))
    worst = rounded(min(whole.worst * other / own, 1)) if own else 1
    reason = "from the trapped path, with the guests and the hypervisor coloured"
    return {"both": Shield(basis="inferred", reason=reason, share=whole.share, worst=worst)}
