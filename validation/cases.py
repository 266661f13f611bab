"""What a suite finds: cases, each one quantity predicted against measured, and data to plot."""

from dataclasses import dataclass, field
from typing import Literal

from hyperlag.model.measurements.statistics import Stats
from hyperlag.model.platform.profile import Origin
from hyperlag.model.simulation.results import Histogram
from hyperlag.validation.criteria import Group

Verdict = Literal["pass", "fail", "info"]


@dataclass(frozen=True, kw_only=True)
class Case:
    """Figures are in the group's unit. The verdict follows from them; a suite cannot set it."""

    group: Group
    name: str
    """Plain and unique within the suite: platform, configuration, quantity."""
    predicted: float | None
    """None if the simulation gave no sample, which fails."""
    measured: float
    origin: Origin
    fitted_on: tuple[str, ...]
    held_out: bool
    baseline: float | None = None
    interval: tuple[float, float] | None = None
    """Around the prediction."""
    samples: int | None = None
    """Behind the measurement."""
    measured_range: tuple[float, float] | None = None
    """Where repeats of the measurement differ: the tolerance counts from the nearer end."""
    cause: str = ""
    """The likely cause, should it fail; by default the group's."""
    labels: dict[str, str | float] = field(default_factory=dict)
    """For plots and for filtering the JSON, like {"platform": "kvm", "pixels": 76800}."""

    @property
    def error(self) -> float | None:
        """Relative to the measurement, and positive where the prediction is too high."""
        return self._relative(self.predicted)

    @property
    def baseline_error(self) -> float | None:
        return self._relative(self.baseline)

    def _relative(self, value: float | None) -> float | None:
        if value is None or not self.measured or self.group.unit == "yes/no":
            return None
        return (value - self.measured) / abs(self.measured)

    @property
    def accepted(self) -> tuple[float, float]:
        """The predictions that lie within the tolerance."""
        low, high = self.measured_range or (self.measured, self.measured)
        allowed = (self.group.relative or 0) * abs(self.measured) + (self.group.absolute or 0)
        allowed *= 1 + 1e-9  # an error of exactly the tolerance must not fail by rounding
        return low - allowed, high + allowed

    @property
    def verdict(self) -> Verdict:
        group = self.group
        if not group.is_judged:
            return "info"
        if self.predicted is None:
            return "fail"
        rival = self.baseline if group.beats_baseline else None
        if rival is not None and abs(self.predicted - self.measured) >= abs(rival - self.measured):
            return "fail"
        least, most = (group.from_interval and self.interval) or (self.predicted, self.predicted)
        low, high = self.accepted
        return "pass" if most >= low and least <= high else "fail"


@dataclass(frozen=True)
class Distributions:
    """A simulated distribution of times, beside the measured one where its samples exist."""

    title: str
    predicted: Histogram
    measured: Histogram | None = None
    marks: dict[str, float] = field(default_factory=dict)
    """Times to mark, like {"deadline": 5e6, "analytical bound": 7e6}."""
    summary: Stats | None = None
    """The measurement, where only its percentiles and maximum are known."""
    axis: str = "Time"


@dataclass(frozen=True)
class Findings:
    cases: tuple[Case, ...]
    distributions: tuple[Distributions, ...] = ()
    stages: dict[str, dict[str, float]] = field(default_factory=dict)
    """For each configuration, the mean nanoseconds in each part of the interrupt path."""
    notes: tuple[str, ...] = ()
    """Facts of this run, like the date and the machine of a stored campaign."""
