"""What the person calibrating knows and the runs do not say."""

from pydantic import field_validator

from hyperlag.model.base.description import Conditions, Description, Period
from hyperlag.model.base.errors import suggest
from hyperlag.model.platform.profile import (
    COSTS,
    Cost,
    Delivery,
    GuestKind,
    HypervisorName,
    LoadCondition,
    Vwfi,
)


class Setup(Description):
    name: str = "calibrated"
    description: str = ""
    kind: GuestKind | None = None
    """Default: vm if the runs or the other settings show a hypervisor, else process."""
    interval: Period | None = None
    """From one sample to the next, for runs that do not say. Default: cyclictest's 1 ms."""
    delivery: Delivery | None = None
    vwfi: Vwfi | None = None
    """Default: native for runs taken under Jailhouse or Bao, else trap."""
    hypervisor: HypervisorName | None = None
    """Default: the one that the runs name."""
    conditions: Conditions = {}
    """The profile's defaults; otherwise the first run's words, the fewest neighbours, and the
    dearest of any other number."""
    loads: tuple[LoadCondition, ...] = ()
    """Conditions that describe neighbours, beside the counts `neighbours` and `aggressors`."""
    knee: str | None = None
    """The memory probe to interpolate along. Default: the smallest that neighbours double."""
    pool: tuple[str, ...] = ()
    """Conditions to ignore: runs that differ only in these become one mixture."""
    pool_unlike: bool = False
    """Pool runs even if their board, kernel, hypervisor or origin differs."""
    smooth: bool = False
    """Write each latency's fitted mixture of log-normal modes in place of its histogram."""
    assume: dict[str, Cost] = {}
    """Stand in for the built-in assumptions, for costs that the evidence does not fix."""

    @field_validator("assume")
    @classmethod
    def _known_costs(cls, costs: dict[str, Cost]) -> dict[str, Cost]:
        for name in costs:
            if name not in COSTS:
                raise ValueError(f'unknown cost "{name}"; {suggest(name, COSTS)}')
        return costs
