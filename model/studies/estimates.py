"""What an estimate of rare misses means for a requirement."""

from dataclasses import replace

from hyperlag.model.base.units import format_duration
from hyperlag.model.scenario.requirements import Assessment, Requirement
from hyperlag.model.simulation.rare.estimate import RareMisses


def assess_estimate(requirement: Requirement, found: RareMisses) -> Assessment:
    """One that has not converged can fail, since its lower limit still holds, but is never met."""
    interval = found.probability
    how = "by importance sampling" + " in the worst phasing found" * bool(found.settings)
    if found.data_limits:
        how += ", with extrapolated tails"
    sure = interval.converged or interval.low > requirement.limit
    assessed = requirement.estimated(replace(interval, converged=sure), "estimate", how)
    reason = assessed.reason
    if assessed.verdict == "inconclusive":
        reason = found.doubt or f"{reason}; {_advice(requirement, found)}"
    return replace(assessed, reason=reason, miss_probability=interval)


def _advice(requirement: Requirement, found: RareMisses) -> str:
    if (
        found.data_limits
        and found.measured_down_to
        and found.measured_down_to > requirement.limit / 3
    ):
        fewest = min(found.data_limits, key=lambda limit: limit.samples)
        length = f" ({format_duration(fewest.measuring_ns)})" if fewest.measuring_ns else ""
        return (
            f"measure {fewest.cost} for longer: it has {fewest.samples:,} samples, and "
            f"{fewest.samples_needed:.1e}{length} would need no extrapolation"
        )
    if found.rests_on_assumptions:
        return "measure the assumed costs and the interference, and state deadline_from for jitter"
    return "raise --time, since it lies close to the limit"
