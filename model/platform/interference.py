"""What loaded cores do to another core's work and interrupts, for simulation and analysis alike.

Every effect grows with the neighbours, and its worst is never below its typical value. A bound
taken at the most neighbours that can coincide therefore covers every simulated response.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise
from math import prod

import numpy as np
from pydantic import Field

from hyperlag.model.base.description import Conditions, Description
from hyperlag.model.base.distributions import Floats
from hyperlag.model.base.errors import InputError, suggest
from hyperlag.model.base.limits import CORES
from hyperlag.model.platform.costs import Costs
from hyperlag.model.platform.profile import (
    IDEAL,
    MOST_FACTOR,
    UNNAMED,
    Colouring,
    LoadCondition,
    PressureCurve,
    Shield,
)

Loads = Sequence[str | None]
"""The `load` of the task on each other busy core; None where it is not stated."""

NO_LOAD, MEMORY = "none", "memory"
NEIGHBOURS = "neighbours"
"""The condition that counts the memory-loaded cores beside a run."""
WORKING_SET = "working_set_kib"
"""Work with this condition is a memory probe, and no typical program."""
COLOURING = "colouring"
COLOURINGS: dict[object, Colouring] = {
    "guests": "guests",
    "hypervisor": "hypervisor",
    "both": "both",
    "on": "both",
}
"""By the word of the condition `COLOURING`."""
UNSTATED_LOAD = 0.25
"""A typical program's part of the heaviest pressure. CPU stress caused 0.21 on a ZCU104."""
TYPICAL_SLOWDOWN = 0.11
"""For each memory-loaded core: MiBench ran 1.33 times as long beside three on a ZCU104."""

GUEST_COSTS = ("direct_delivery", "guest_handler", "guest_wakeup", "task_switch")
_UNAFFECTED = ("wire", "frame_interval", "frame_capture", "frame_processing")
_MEASURE_BOARD = "`hyperlag measure pressure` on the board, and calibrating, would settle it"


def _assumed(typical: float, worst: float, reason: str) -> PressureCurve:
    counts = tuple(range(1, 9))
    return PressureCurve(
        basis="assumed",
        reason=reason,
        neighbours=counts,
        typical=tuple(1 + typical * count for count in counts),
        worst=tuple(1 + worst * count for count in counts),
    )


ASSUMED_WORK = _assumed(
    TYPICAL_SLOWDOWN, 1.6, "programs on a ZCU104 ran up to 2.6 times as long beside one loaded core"
)
ASSUMED_PATH = _assumed(
    1, 13, "wake-ups on an i.MX95 took up to 65 times their unloaded mean beside five loaded cores"
)
_UNMEASURED_COLOURING = "not measured on this board, so bounds give colouring no credit"
WORK_SHIELD = Shield(basis="assumed", reason=_UNMEASURED_COLOURING, share=0.47, worst=1, alone=0.18)
GUEST_SHIELD = Shield(basis="assumed", reason=_UNMEASURED_COLOURING, share=0.015, worst=1)
BOTH_SHIELD = Shield(basis="assumed", reason=_UNMEASURED_COLOURING, share=0.08, worst=1)
HALF_SHIELD = Shield(basis="assumed", reason=_UNMEASURED_COLOURING, share=0.5, worst=1)
_NO_SHIELD = Shield(basis="measured", share=1, worst=1)


class TaskSlowdown(Description):
    """One measurement of a task beside memory-loaded cores, without cache colouring."""

    factor: float = Field(ge=1, le=MOST_FACTOR)
    """How many times as long it ran; 1 means unaffected."""
    neighbours: int = Field(default=1, ge=1, le=CORES)
    """How many other cores were loaded."""


@dataclass(frozen=True)
class Effect:
    typical: float
    """For a simulation."""
    worst: float
    """For a bound."""
    assumptions: tuple[str, ...] = ()
    """What was not known, and the measurement that would settle it. `worst` covers these."""
    extrapolations: tuple[str, ...] = ()
    """What not even `worst` covers, so that no verdict can be met."""


def colouring_of(guest: bool, hypervisor: bool) -> Colouring | None:
    if guest:
        return "both" if hypervisor else "guests"
    return "hypervisor" if hypervisor else None


def stands_for(meanings: Sequence[LoadCondition], conditions: Conditions) -> list[str]:
    """The load on each core that these conditions describe."""
    loads = []
    for meaning in meanings:
        value = conditions.get(meaning.name)
        if meaning.value is None and isinstance(value, int | float):
            loads += [meaning.load] * min(int(np.ceil(value)), CORES)
        elif meaning.value is None and isinstance(value, str):
            loads += [value] * meaning.neighbours
        elif value is not None and value == meaning.value:
            loads += [meaning.load] * meaning.neighbours
    return [load for load in loads if load != NO_LOAD]


def excess(curve: PressureCurve, count: int, worst: bool = False) -> float:
    """The factor less 1 beside so many cores. Past the curve's end it grows in proportion."""
    return _excess(curve.neighbours, curve.worst if worst else curve.typical, count)


@lru_cache(maxsize=8 * CORES)
def _excess(counts: tuple[int, ...], factors: tuple[float, ...], count: int) -> float:
    within = float(np.interp(count, counts, factors)) - 1 if count else 0
    return within * max(1, count / counts[-1])


def _combined(levels: Sequence[float], parts: Sequence[float]) -> float:
    """Each core, the heaviest first, adds its part of the next step of the curve."""
    steps = (high - low for low, high in pairwise((0, *levels)))
    return sum(step * part for step, part in zip(steps, sorted(parts, reverse=True), strict=False))


@dataclass(frozen=True)
class Pressure:
    """A profile's pressure curves under one scenario's conditions.

    Conditions that the scenario states add their neighbours to its own. A profile's default
    conditions add none, and the load that their costs already hold is not charged again.
    """

    costs: Costs

    @property
    def kinds(self) -> list[str]:
        """What a task's `load` may be."""
        known = (kind for curve in self._measured for kind in curve.loads)
        return list(dict.fromkeys((NO_LOAD, MEMORY, *known)))

    def check_load(self, load: str, where: str) -> None:
        if load not in self.kinds:
            raise InputError(
                f'{where}: profile "{self.costs.profile.name}" has no load "{load}"; '
                f"{suggest(load, self.kinds)}"
            )

    def work(
        self, loads: Loads, colouring: Colouring | None, slowdown: TaskSlowdown | None
    ) -> Effect:
        """The factor on `Costs.work`. Colouring and conditions can raise it with no neighbour."""
        measured = self.costs.profile.interference.work
        curve = measured or ASSUMED_WORK
        cores = _loaded(loads) + (self._left_out if measured or slowdown else [])
        coloured = (colouring or self._colouring) in ("guests", "both") and not self._is_ideal
        unaffected = slowdown.factor == 1 if slowdown else self._is_ideal
        if unaffected or not (cores or coloured):
            return Effect(1, 1)
        shield = curve.coloured.get("guests", WORK_SHIELD) if coloured else _NO_SHIELD
        # Colouring's own cost is a part of the slowdown on a fully loaded board.
        full = curve.neighbours[-1] if measured else 3
        loaded = self._count(cores, len(_loaded(loads)))
        counts = range(1, loaded + 1)
        typical, worst = (
            _work_excess(curve, slowdown, full, top) * shield.alone
            + (shield.worst if top else shield.share)
            * _combined(
                [_work_excess(curve, slowdown, count, top) for count in counts],
                self._parts(curve, cores, top),
            )
            for top in (False, True)
        )
        assumptions = _assumptions(cores, shield)
        if slowdown is None:
            assumptions.append(
                "its slowdown is not stated; `hyperlag slowdown` on the board would settle it"
            )
        elif loaded > slowdown.neighbours and not self._is_ideal:
            assumptions.append(
                f"its slowdown was measured beside {slowdown.neighbours} loaded cores; measuring "
                f"it beside {loaded} would settle it"
            )
        if not (measured or self._is_ideal or (slowdown and slowdown.neighbours == loaded)):
            assumptions.append(f"the profile has no pressure curve for work; {_MEASURE_BOARD}")
        covered = slowdown is not None and loaded <= slowdown.neighbours
        beyond = () if covered else _extrapolations(curve, loaded)
        return Effect(1 + typical, 1 + max(worst, typical), tuple(assumptions), beyond)

    def path(self, name: str, loads: Loads, colouring: Colouring | None) -> Effect:
        """The nanoseconds added to one of the profile's costs, each time that it is paid.

        A simulation multiplies `typical` by one draw of `spread` for the whole interrupt.
        """
        mean, own = self.costs[name].expectation, _loaded(loads)
        if self._is_ideal or name in _UNAFFECTED or not mean or not (own or colouring):
            return Effect(0, 0)
        curve, cores = self._curve_of(name), own + self._left_out
        shield = self._shield(curve, name, colouring or self._colouring)
        held_by = stands_for(self.costs.profile.interference.conditions, self.costs.conditions)
        held_shield = self._shield(curve, name, self._colouring)
        held = self._level(curve, held_by, len(held_by), held_shield, False)
        loaded = self._count(cores, len(own))
        typical, worst = (self._level(curve, cores, loaded, shield, top) for top in (False, True))
        unloaded = mean / (1 + held)
        added = unloaded * max(typical - held, 0)
        longest = self.costs[name].maximum or mean
        most = max(unloaded * (1 + worst) - longest, added * self._widest_spread)
        assumptions = _assumptions(own, shield)
        if curve is ASSUMED_PATH and own:
            assumptions.append(
                f"the profile has no pressure curve for interrupts; {_MEASURE_BOARD}"
            )
        return Effect(added, most, tuple(assumptions), _extrapolations(curve, loaded))

    def spread(self, probabilities: Floats) -> Floats:
        """Quantiles of the multiple of `path(...).typical` that one interrupt takes; mean 1."""
        return np.asarray(np.interp(probabilities, *np.array(self._curve_of("").spread).T))

    @property
    def _widest_spread(self) -> float:
        return self._curve_of("").spread[-1][1]

    @cached_property
    def _is_ideal(self) -> bool:
        return self.costs.profile in (IDEAL, UNNAMED)

    @cached_property
    def _measured(self) -> list[PressureCurve]:
        own = self.costs.profile.interference
        return [curve for curve in (own.work, own.path, own.direct) if curve]

    @cached_property
    def _left_out(self) -> list[str]:
        """The neighbours that the scenario describes by conditions."""
        stated = {name.casefold() for name in self.costs.platform.conditions}
        conditions = {name: v for name, v in self.costs.conditions.items() if name in stated}
        return stands_for(self.costs.profile.interference.conditions, conditions)

    @cached_property
    def _colouring(self) -> Colouring | None:
        """That of the conditions. Without curves, the profile's own cases cover it."""
        return COLOURINGS.get(self.costs.conditions.get(COLOURING)) if self._measured else None

    def _curve_of(self, name: str) -> PressureCurve:
        own = self.costs.profile.interference
        return (own.direct if name in GUEST_COSTS else None) or own.path or ASSUMED_PATH

    def _shield(self, curve: PressureCurve, name: str, colouring: Colouring | None) -> Shield:
        in_guest = name in GUEST_COSTS or self.costs.profile.kind != "vm"
        if colouring is None or (in_guest and colouring == "hypervisor"):
            return _NO_SHIELD
        if in_guest:
            return curve.coloured.get("both") or GUEST_SHIELD
        return curve.coloured.get(colouring, BOTH_SHIELD if colouring == "both" else HALF_SHIELD)

    def _count(self, cores: Loads, own: int) -> int:
        """How many of these loads can run at once; the others are the same load told twice.

        A word stands for a full board, and a scenario with cores enough for the curves is one.
        """
        others, profile = self.costs.platform.cores - 1, self.costs.profile
        chosen = self.costs.conditions
        is_word = any(isinstance(chosen.get(c.name), str) for c in profile.interference.conditions)
        if is_word or all(others >= curve.neighbours[-1] for curve in self._measured):
            return min(len(cores), max(others, own, len(cores) - own))
        return len(cores)

    def _level(
        self, curve: PressureCurve, cores: Loads, loaded: int, shield: Shield, worst: bool
    ) -> float:
        levels = [excess(curve, count, worst) for count in range(1, loaded + 1)]
        pressed = _combined(levels, self._parts(curve, cores, worst))
        alone = shield.alone * (curve.typical[-1] - 1)
        return alone + pressed * (shield.worst if worst else shield.share)

    def _parts(self, curve: PressureCurve, cores: Loads, worst: bool) -> list[float]:
        """A kind that only another curve has is borrowed from that, but not by a bound."""
        if worst:
            parts = curve.loads | curve.worst_loads
        else:
            parts = {kind: part for other in self._measured for kind, part in other.loads.items()}
            parts |= {MEMORY: 1} | curve.loads
        unstated = 1 if worst else UNSTATED_LOAD
        return [unstated if load is None else parts.get(load, 1) for load in cores]


def _loaded(loads: Loads) -> list[str | None]:
    return [load for load in loads if load != NO_LOAD]


def _work_excess(
    curve: PressureCurve, slowdown: TaskSlowdown | None, count: int, worst: bool
) -> float:
    """A stated slowdown scales the curve to pass through it."""
    if slowdown is None:
        return excess(curve, count, worst)
    own = (slowdown.factor - 1) / max(curve.loads.get(MEMORY, 1), 0.01)

    def scaled(top: bool) -> float:
        there = excess(curve, slowdown.neighbours, top)
        return own * (excess(curve, count, top) / there if there else count / slowdown.neighbours)

    if not worst:
        return scaled(False)
    # Tasks whose working set is about to leave the cache slow down far faster than the others.
    steps = zip(pairwise(curve.neighbours), curve.growth, strict=False)
    growth = prod(step for (low, high), step in steps if high > slowdown.neighbours and low < count)
    seen = min(own * growth, excess(curve, count, True))
    # A task may suffer more than any benchmark did, so their worst limits only that growth.
    steepest = max(seen, own * count / slowdown.neighbours) if count > slowdown.neighbours else 0
    return max(scaled(False), scaled(True), steepest)


def _assumptions(cores: Loads, shield: Shield) -> list[str]:
    found = ["a neighbour's load is not stated; stating it would settle it"] * (None in cores)
    return found + [f"the effect of colouring is {shield.reason}"] * (shield.basis == "assumed")


def _extrapolations(curve: PressureCurve, loaded: int) -> tuple[str, ...]:
    if curve.basis == "assumed" or loaded <= curve.neighbours[-1]:
        return ()
    return (
        f"{loaded} other cores are loaded, but the profile was measured beside at most "
        f"{curve.neighbours[-1]}, so their pressure is extrapolated",
    )
