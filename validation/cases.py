"""Cases, each one quantity predicted against measured, and the criteria that judge them."""

from dataclasses import dataclass, field
from typing import Literal

from pydantic import Field

from hyperlag.model.base.description import Description, Origin
from hyperlag.model.base.distributions import Histogram
from hyperlag.model.base.files import bundled, read_toml
from hyperlag.model.base.serialization import plain
from hyperlag.model.measurements.statistics import Stats

Unit = Literal["ns", "ratio", "fps", "watts", "yes/no"]
CaseVerdict = Literal["pass", "fail", "info"]
Labels = dict[str, str | float]


class Group(Description):
    """Cases of one kind. With neither `relative` nor `absolute` they are shown, not judged."""

    title: str
    unit: Unit = "ns"
    relative: float = Field(default=0, ge=0)
    """A case passes if it errs by at most `relative` x measured + `absolute`."""
    absolute: float = Field(default=0, ge=0)
    relative_to_ends: bool = False
    """`relative` is of each end of the measured range, for repeats that lie far apart."""
    from_interval: bool = False
    """The error counts from the nearer end of the prediction's interval: for noisy tails."""
    beats_baseline: bool = False
    """It must also be nearer to the measurement than its baseline is."""
    by_difference: bool = False
    """Errors are summed up in the unit, not relative to the measurement, which may be 0."""
    baseline: str = ""
    """What the baseline is, like "no overhead"."""
    interval: str = ""
    """What a prediction's interval covers."""
    profiles: tuple[str, ...] = ()
    """The bundled profiles that it bears on, if not all of the suite's."""

    @property
    def is_judged(self) -> bool:
        return not self.model_fields_set.isdisjoint(("relative", "absolute"))


class Criteria(Description):
    """A suite's data file: its tolerances, and what the report says about it."""

    platform: str
    profiles: tuple[str, ...] = ()
    """The bundled profiles that are fitted in the same way, on the same machine."""
    method: str
    """What was fitted on what, and what is judged."""
    blind: bool
    """False if the model was designed with the judged data in view."""
    groups: dict[str, Group]
    not_validated: tuple[str, ...] = ()
    credits: tuple[str, ...] = ()


def load_criteria(suite: str) -> Criteria:
    path = bundled("validation", "suites", f"{suite}.toml")
    return Criteria.from_document(read_toml(path), str(path))


@dataclass(frozen=True, kw_only=True)
class Case:
    """Figures are in the group's unit. The verdicts follow from them; a suite cannot set one."""

    group: Group = field(metadata={"json": False})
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
    cause: str | None = field(default=None, metadata={"json": False})
    """Why it would fail. Give one only where the figures of this very case show it."""
    labels: Labels = field(default_factory=dict)
    """For plots and for filtering the JSON, like {"platform": "kvm", "pixels": 76800}."""

    def to_json(self, suite: str) -> dict[str, object]:
        derived = ("error", "verdict", "baseline_error", "baseline_verdict", "tells_apart")
        return {
            "suite": suite,
            **plain(self),
            "group": self.group.title,
            "unit": self.group.unit,
            **{key: getattr(self, key) for key in (*derived, "likely_cause")},
        }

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

        def allowed(end: float) -> float:
            size = abs(end if self.group.relative_to_ends else self.measured)
            # An error of exactly the tolerance must not fail by rounding.
            return (self.group.relative * size + self.group.absolute) * (1 + 1e-9)

        return low - allowed(low), high + allowed(high)

    def _accepts(self, value: float) -> bool:
        """The baseline gets the slack of the prediction's interval too, so neither is favoured."""
        low, high = self.accepted
        if self.group.from_interval and self.interval and self.predicted is not None:
            low -= self.interval[1] - self.predicted
            high += self.predicted - self.interval[0]
        return low <= value <= high

    @property
    def verdict(self) -> CaseVerdict:
        if not self.group.is_judged:
            return "info"
        if self.predicted is None:
            return "fail"
        rival = self.baseline if self.group.beats_baseline else None
        if rival is not None and abs(self.predicted - self.measured) >= abs(rival - self.measured):
            return "fail"
        return "pass" if self._accepts(self.predicted) else "fail"

    @property
    def baseline_verdict(self) -> CaseVerdict:
        if not self.group.is_judged or self.baseline is None:
            return "info"
        return "pass" if self._accepts(self.baseline) else "fail"

    @property
    def tells_apart(self) -> bool | None:
        """Whether the model and the baseline get different verdicts; None if either has none."""
        return None if self.baseline_verdict == "info" else self.verdict != self.baseline_verdict

    @property
    def likely_cause(self) -> str | None:
        """Of a failure, where one was found."""
        if self.verdict != "fail":
            return None
        if self.predicted is None:
            return "The simulation gave no sample: the task never completed a job."
        return self.cause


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
class PassCount:
    """How many of some larger things pass, like a campaign's cases or whole recordings."""

    title: str
    judged: int
    passed: int
    baseline_passed: int


@dataclass(frozen=True)
class SuiteFindings:
    cases: tuple[Case, ...]
    distributions: tuple[Distributions, ...] = ()
    stages: dict[str, dict[str, float]] = field(default_factory=dict)
    """For each configuration, the mean nanoseconds in each part of the interrupt path."""
    notes: tuple[str, ...] = ()
    """Facts of this run, like the date and the machine of a stored campaign."""
    counts: tuple[PassCount, ...] = ()
    warnings: tuple[str, ...] = ()
    """What a reader must see even if every case passes."""
