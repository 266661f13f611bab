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
    reason, value = assessed.reason, assessed.value
    if assessed.verdict == "inconclusive" and found.caveat:
        lacking = _lacking_samples(requirement, found)
        reason, value = (
            found.caveat + f", or {lacking}" * bool(lacking and "; " in found.caveat),
            None,
        )
    elif assessed.verdict == "inconclusive":
        reason += f"; {_lacking_samples(requirement, found) or _advice(found)}"
    margin = None if value is None else assessed.margin
    return replace(assessed, reason=reason, value=value, margin=margin, miss_probability=interval)


def _lacking_samples(requirement: Requirement, found: RareMisses) -> str | None:
    fewest = min(found.data_limits, key=lambda limit: limit.samples, default=None)
    if fewest is None or fewest.samples >= fewest.samples_needed:
        return None
    length = f" ({format_duration(fewest.measuring_ns)})" if fewest.measuring_ns else ""
    return (
        f"measure {fewest.cost} for longer: it has {fewest.samples:,} samples, and "
        f"{fewest.samples_needed:.1e}{length} would need no extrapolation to "
        f"{requirement.limit:g}"
    )


def _advice(found: RareMisses) -> str:
    if found.rests_on_assumptions:
        return "measure the assumed costs and the interference, and state deadline_from for jitter"
    return "raise --time, since it lies close to the limit"
