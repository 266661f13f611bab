"""What benchmarks show: how much slower the same work runs, and what a quantum's end costs."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, geometric_mean

from hyperlag.calibration.fitting.cases import CalibrationPoint, distance, in_order
from hyperlag.calibration.fitting.curve import Curve, rounded
from hyperlag.calibration.fitting.evidence import Measurement, Notes, describe
from hyperlag.calibration.fitting.single_costs import cost_of
from hyperlag.model.base.description import Conditions
from hyperlag.model.platform.profile import Cost, FactorCase, Slowdown

_QUANTUM = "quantum_ms"


@dataclass(frozen=True)
class Ratios:
    """Each benchmark's median time over its reference's."""

    when: Conditions
    ratios: list[float]


def compare_work(
    measurements: Sequence[Measurement], native: Sequence[Measurement], defaults: Conditions
) -> list[Ratios]:
    """Against the same benchmark run natively, or else under the default conditions."""
    work = [m for m in measurements if m.quantity == "work"]
    references = [m for m in native if m.quantity == "work"] or work
    found: dict[str, Ratios] = {}
    for measurement in work:
        if same := [m for m in references if m.subject == measurement.subject]:
            reference = min(same, key=lambda m: distance(m.conditions, defaults))
            if reference.curve.median > 0 and measurement.curve.median > 0:
                when = {k: v for k, v in measurement.conditions.items() if k != "benchmark"}
                entry = found.setdefault(describe(when), Ratios(when, []))
                entry.ratios.append(measurement.curve.median / reference.curve.median)
    compared = references is not work or any(r != 1 for e in found.values() for r in e.ratios)
    return in_order(list(found.values())) if compared else []


def fit_slowdown(compared: Sequence[Ratios], notes: Notes) -> Slowdown | None:
    cases = []
    for entry in compared:
        if _QUANTUM not in entry.when:
            factor = rounded(min(geometric_mean(entry.ratios), 1000))
            worst = rounded(min(max(entry.ratios), 1000))
            cases.append(FactorCase(when=entry.when, factor=factor, worst=worst))
            where = f" under {describe(entry.when)}" if entry.when else ""
            notes.find(
                f"work takes {factor:g} times as long{where} ({min(entry.ratios):.3f} to "
                f"{max(entry.ratios):.3f} over {len(entry.ratios)} benchmarks)"
            )
    if not cases:
        return None
    reason = "the geometric mean of the benchmarks' slowdowns; yours depends on its use of memory"
    return Slowdown(basis="inferred", reason=reason, cases=tuple(cases))


def fit_quantum_cost(compared: Sequence[Ratios]) -> dict[str, Cost]:
    """A lone guest that loses a share of its throughput loses that share of every quantum."""
    losses = [
        (1 - 1 / ratio) * quantum * 1e6
        for entry in compared
        if not isinstance(quantum := entry.when.get(_QUANTUM, ""), str)
        for ratio in entry.ratios
    ]
    if not losses:
        return {}
    reason = "the throughput lost against native, times the quantum; it includes refilling caches"
    return {
        "vcpu_switch": cost_of(
            [CalibrationPoint({}, Curve.flat(fmean(losses)))], "inferred", reason
        )
    }
