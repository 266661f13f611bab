"""A suite's data file: its tolerances and aims, and what the report says about it."""

from typing import Literal, Self

from pydantic import Field, model_validator

from hyperlag.model.base.description import Description
from hyperlag.model.base.files import bundled, read_toml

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
