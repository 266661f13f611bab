"""Cases, each one quantity predicted against measured, and the criteria that judge them."""

from dataclasses import dataclass, field
from typing import Literal, Self

from pydantic import Field, model_validator

from hyperlag.model.base.description import Description
from hyperlag.model.base.files import bundled, read_toml
from hyperlag.model.measurements.statistics import Stats
from hyperlag.model.platform.profile import Origin
from hyperlag.model.simulation.results import Histogram

Unit = Literal["ns", "ratio", "fps", "watts", "yes/no", "count"]


class Group(Description):
    """Cases of one kind. With neither `relative` nor `absolute` they are shown, not judged."""

    title: str
    unit: Unit = "ns"
    relative: float | None = Field(default=None, ge=0)
    """A case passes if it errs by at most `relative` x measured + `absolute`."""
    absolute: float | None = Field(default=None, ge=0)
    from_interval: bool = False
    """The error counts from the nearer end of the prediction's interval: for noisy tails."""
    beats_baseline: bool = False
    """It must also be nearer to the measurement than its baseline is."""
    baseline: str = ""
    """What the baseline is, like "no overhead"."""
    interval: str = ""
    """What a prediction's interval covers."""
    cause: str = ""
    """The likely cause of a failure, where the case gives none of its own."""

    @property
    def is_judged(self) -> bool:
        return self.relative is not None or self.absolute is not None


class Aim(Description):
    """A statement about whole groups. With no limit, every case of theirs must pass."""

    title: str
    groups: tuple[str, ...] = Field(min_length=1)
    mean_error: float | None = None
    """The greatest mean size of the relative errors."""
    mean_difference: float | None = None
    """Likewise of the differences, in the groups' unit."""
    passes: int | None = None
    """The least number of cases that pass."""


class Criteria(Description):
    title: str
    method: str
    """What was fitted on what, and what is judged."""
    meaning: str
    """For a user, in a sentence or two: what may be relied on when the aims are met."""
    blind: bool
    """False if the model was designed with the judged data in view."""
    groups: dict[str, Group]
    aims: tuple[Aim, ...] = ()
    """With none, every judged case must pass."""
    not_validated: tuple[str, ...] = ()
    credits: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _check(self) -> Self:
        for aim in self.aims:
            if unknown := set(aim.groups) - set(self.groups):
                raise ValueError(f'aims: no group is named "{min(unknown)}"; define it')
        return self


def load_criteria(suite: str) -> Criteria:
    path = bundled("validation", "suites", f"{suite}.toml")
    return Criteria.from_document(read_toml(path), str(path))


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
