"""The hypervisor and its pools, as a scenario states them."""

from typing import TYPE_CHECKING

from pydantic import create_model

from hyperlag.model.base.description import (
    Cores,
)
from hyperlag.model.platform.costs import Platform as Platform
from hyperlag.model.platform.profile import Delivery, Vwfi
from hyperlag.model.schedulers.base import Scheduler
from hyperlag.model.schedulers.null import NullScheduler
from hyperlag.model.schedulers.table import SCHEDULERS, Scheduled, built_in_pool_fields


class _NamedScheduler(Scheduled):
    scheduler: str = NullScheduler.name
    """What shares the cores among the vCPUs. Settings of other schedulers are ignored, with a
    warning, so that one scenario can be swept over several."""

    def described(self, where: str) -> Scheduler:
        """The scheduler that it names, with its settings."""
        return self.settings_for(SCHEDULERS[self.scheduler], where)


if TYPE_CHECKING:
    Scheduling = _NamedScheduler
else:
    Scheduling = create_model("Scheduling", __base__=_NamedScheduler, **built_in_pool_fields())


class Hypervisor(Scheduling):
    vwfi: Vwfi | None = None
    """trap: an idle guest's vCPU blocks. native: it keeps its core. Default: the profile's."""
    delivery: Delivery | None = None
    """How interrupts reach a running guest. Default: the profile's."""


class Pool(Scheduling):
    """Cores with a scheduler of their own. The hypervisor's scheduler keeps the others."""

    cores: Cores
    """The cores that belong to the pool."""
