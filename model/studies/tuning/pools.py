"""Trying the candidates of each pool in turn, for one criterion and one set of margins."""

import json
import math
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal

from hyperlag.model.base.errors import InputError
from hyperlag.model.base.workers import HERE, SECONDS_WORTH_SENDING, Workers
from hyperlag.model.scenario.placement import place
from hyperlag.model.scenario.schema import Scenario
from hyperlag.model.scenario.system import System, resolve
from hyperlag.model.schedulers.base import Candidate
from hyperlag.model.studies.grid import Settings
from hyperlag.model.studies.tuning.budgets import Sizing, filled, size
from hyperlag.model.studies.tuning.candidates import Planner, admitted, needs, reserved
from hyperlag.model.studies.tuning.cpu_limit import CpuLimit, OutOfTimeError
from hyperlag.model.studies.tuning.criteria import (
    Criterion,
    Failures,
    HardPhasings,
    Margins,
    TooLongError,
    failures,
)
from hyperlag.model.studies.tuning.packing import Packer

Goal = Literal["cheapest", "fitting", "fitting cheaply"]
"""The last two are for capacity, and keep each VM within its stated affinity. "fitting" takes the
first settings that pass, and leaves them unconfirmed."""
Parts = dict[str, tuple[Sizing | None, str, bool]]
"""What was found for the VMs of one core, or why nothing was and whether the time ran out. Other
values can reuse it."""
_WORTH_A_CHANGE = 0.2
"""A candidate further from the user's settings must gain this much over the nearest."""
_WORTH_ANOTHER = 0.05
_PRECISION = 0.01
_FILLS = (1, 0, 0.9, 0.6)
_FEW_VMS = 6
"""More are first searched core by core, which is far quicker."""
_SECONDS_TO_SEND_ONE = 0.01


@dataclass
class SettingsSearch:
    system: System
    criterion: Criterion
    wanted: Margins
    keep: set[str]
    limit: CpuLimit
    rank: Callable[[Scenario, Collection[str]], tuple[int, int]] | None = None
    """Orders the candidates without budgets. One that passes wins over all of a later rank."""
    goal: Goal = "cheapest"
    workers: Workers = HERE
    parts: Parts = field(default_factory=dict)
    last_failure: str = ""
    ran_out: bool = False

    def __post_init__(self) -> None:
        self._settled: Settings = {}
        self._known: dict[str, Failures] = {}

    def cheapest(self, rejected: list[Candidate]) -> list[Sizing] | None:
        self._settled, sizings = {}, []
        for planner in self._planners():
            if (sizing := self._cheapest_in(planner, rejected)) is None:
                return None
            self._settled |= sizing.settings
            sizings.append(sizing)
        return sizings

    def _planners(self) -> Iterator[Planner]:
        margin, needed = max(self.wanted.values(), default=0), needs(self.system)
        planners = (Planner(self.system, p, needed, self.keep, margin) for p in self.system.pools)
        return (planner for planner in planners if planner.needs)

    def _test(self, settings: Settings, vms: set[str]) -> Failures:
        settings = self._settled | settings
        key = json.dumps([settings, sorted(vms)])
        if key not in self._known:
            self.limit.begin_test()
            try:
                scenario = self.system.scenario.with_settings(settings)
                slacks = self.criterion.slacks(scenario, self.wanted, vms)
                self._known[key] = failures(slacks, self.wanted, vms)
                self.last_failure = next(iter(self._known[key].values()), self.last_failure)
            except TooLongError:
                raise
            except InputError as error:  # the real scheduler would refuse these settings
                self._known[key] = dict.fromkeys(vms, str(error))
        return self._known[key]

    def _cheapest_in(self, planner: Planner, rejected: list[Candidate]) -> Sizing | None:
        """The search is a heuristic, so the user's own settings compete with its best."""
        own = Sizing(planner, Candidate(), planner.pool, {})
        passes = own.candidate not in rejected and self._may_float(planner)
        passes = passes and not self._test({}, set(planner.needs))
        if passes and self.goal == "fitting":
            return own
        best = next(filter(None, self._found(planner, rejected, passes)), None)
        if best is None or not passes:
            return best or (own if passes else None)
        scheduler, vms = planner.pool.scheduler, self.system.vms
        runs_on = any(scheduler.runs_past_budget(vms[vm]) for vm in planner.needs)
        taken = reserved(self.system, planner.needs)
        return own if not runs_on and taken is not None and taken < best.taken else best

    def _may_float(self, planner: Planner) -> bool:
        """A search for capacity would find just those systems whose worst phasing the simulation
        overlooks, and that is hardest to find where vCPUs migrate."""
        return self.goal == "cheapest" or self.criterion.name == "bound" or not planner.may_pin

    def _found(
        self, planner: Planner, rejected: list[Candidate], own_passes: bool
    ) -> Iterator[Sizing | None]:
        """The answer of each way to place the vCPUs. The first that has one wins."""
        few = len(planner.needs) <= _FEW_VMS
        floating_pays = few and not planner.pool.scheduler.needs_budget
        packs_first = not own_passes and not (few and self.goal == "cheapest")
        if packs_first:
            yield from self._packed(planner, rejected)
        if self.goal == "cheapest":
            yield from self._with(planner, planner.pinnings(), rejected)
        elif self._may_float(planner) and (floating_pays or own_passes or not planner.may_pin):
            yield from self._with(planner, [Candidate()], rejected)
        if not packs_first and not own_passes:
            yield from self._packed(planner, rejected)

    def _packed(self, planner: Planner, rejected: list[Candidate]) -> Iterator[Sizing | None]:
        if not planner.may_pin:
            return
        apart = planner.pool.scheduler.independent_cores(planner)
        scenario = self.system.scenario.with_settings(self._settled | apart.settings)
        settle = partial(self._settle, planner.pool.name, bool(apart.settings))
        if packed := Packer(planner, scenario, settle).packed():
            pinning, start = packed
            start = replace(start, candidate=apart | start.candidate)
            if start.candidate not in rejected:
                yield self._finished(size(start, self._test, math.inf, _PRECISION))
            # The cores can also delay each other: through the cache, or by interrupts.
            yield from self._with(planner, [pinning], rejected)

    def _settle(self, pool: str, is_changed: bool, part: Scenario) -> Sizing | None:
        try:
            system = resolve(part.with_settings(changes := admitted(part)))
        except InputError:
            return None
        margins = [self.wanted.get(each, 0) for each in system.requirements]
        key = f"{self.criterion.name} {self.criterion.cautious} {self.goal} {margins} "
        key += json.dumps(part.to_document())
        if key not in self.parts:
            search = replace(self, system=system, keep=self.keep | {"pinning"})
            planner = next(each for each in search._planners() if each.pool.name == pool)
            before = self.limit.used
            try:
                found = search._cheapest_in(planner, [Candidate()] if changes or is_changed else [])
            except OutOfTimeError:
                self.last_failure = search.last_failure
                if self.limit.used > 2 * before:  # it would take the next value's time too
                    self.parts[key] = None, search.last_failure, True
                raise
            self.parts[key] = found, search.last_failure, False
        found, self.last_failure, ran_out = self.parts[key]
        self.ran_out |= ran_out
        return found

    def _with(
        self, planner: Planner, pinnings: Iterable[Candidate], rejected: list[Candidate]
    ) -> Iterator[Sizing | None]:
        starts = self._starts(
            planner, (c for c in planner.candidates(pinnings) if c not in rejected)
        )
        if self.rank is None:
            yield self._best(start for start, _ in starts)
            return
        ranks: dict[tuple[int, int], list[Sizing]] = {}
        for start, scenario in starts:
            rank = (0, 0)
            with suppress(InputError):  # its test says so
                rank = rank if start.budgets else self.rank(scenario, planner.needs)
            ranks.setdefault(rank, []).append(start)
        yield from (self._best(ranks[rank]) for rank in sorted(ranks))

    def _starts(
        self, planner: Planner, candidates: Iterable[Candidate]
    ) -> Iterator[tuple[Sizing, Scenario]]:
        for candidate in candidates:
            try:
                scenario = self.system.scenario.with_settings(candidate.settings)
                (pool,) = [pool for pool in place(scenario) if pool.name == planner.pool.name]
            except InputError:
                continue
            yield Sizing.least(planner, candidate, pool), scenario

    def _best(self, starts: Iterable[Sizing]) -> Sizing | None:
        best: Sizing | None = None
        below, rest = math.inf, iter(starts)
        try:
            while below != 0 and not (best and self.goal == "fitting"):
                found, rest = self._first_below(rest, below)
                if found is None:
                    break
                # It is a gain to cost so much less, or to leave the others far more.
                left = len(found.pool.cores) - found.cost if found.has_rest else math.inf
                gain = _WORTH_A_CHANGE if best is None else _WORTH_ANOTHER
                below, best = found.cost - gain * min(found.cost, 5 * max(left, 0.02)), found
                if best.budgets:  # giving up a budget's protection is only a last resort
                    rest = (start for start in rest if start.budgets)
        except OutOfTimeError:
            if best is None:
                raise
        return self._finished(best)

    def _first_below(
        self, starts: Iterator[Sizing], below: float
    ) -> tuple[Sizing | None, Iterator[Sizing]]:
        """The first that can be sized to cost less, and those after it."""
        for start in starts:
            before = self.limit.used
            if found := self._sized(start, below):
                return found, starts
            is_slow = self.limit.used > max(SECONDS_WORTH_SENDING, before + _SECONDS_TO_SEND_ONE)
            if is_slow and self.workers is not HERE:
                rest = deque(starts)
                while rest and found is None:
                    found = self._sized_by_workers(rest, below)
                return found, iter(rest)
        return None, starts

    def _sized_by_workers(self, starts: deque[Sizing], below: float) -> Sizing | None:
        """Take starts for as long as each gives what it would have given here, in its turn.

        Workers all begin with what is known now, so one that learns something outdates the rest."""
        bare = replace(self, limit=CpuLimit(0), rank=None, parts={}, last_failure="")
        bare._settled, bare._known = self._settled, dict(self._known)
        trials = ((bare, start, below, self.limit.left) for start in list(starts))
        for done in self.workers.map(_sized_apart, trials):
            if done.tests.keys() & self._known.keys():
                break
            start = starts.popleft()
            for key, failing in done.tests.items():
                self.limit.begin_test()
                self._known[key] = failing
            self.limit.charge(done.seconds)
            if done.ran_out:
                self.limit.begin_test()
            self.last_failure = done.last_failure or self.last_failure
            has_learnt = done.hard != self.criterion.hard
            self.criterion.hard.update(done.hard)
            if done.budgets is not None:
                return replace(start, budgets=done.budgets, fill=done.fill)
            if has_learnt:
                break
        return None

    def _finished(self, best: Sizing | None) -> Sizing | None:
        if best is None or self.goal == "fitting":
            return best
        with suppress(OutOfTimeError):
            if best.budgets and self.criterion.name == "bound":
                least = Sizing.least(best.planner, best.candidate, best.pool).budgets
                near = best.with_headroom(-2 * _PRECISION).budgets
                lower = replace(best, budgets={vm: max(least[vm], near[vm]) for vm in near})
                best = size(lower, self._test, best.cost + _PRECISION, 0) or best
            return filled(best, self._test)
        return best

    def _sized(self, start: Sizing, below: float) -> Sizing | None:
        best = None
        # A bound takes the other cores as busy, whatever their budgets.
        apart = not start.share_cores(start.planner.needs, start.planner.rest)
        matters = start.has_rest and not (apart and self.criterion.name == "bound")
        for fill in _FILLS if matters else _FILLS[:1]:
            if found := size(replace(start, fill=fill), self._test, below, _PRECISION):
                best, below = found, found.cost
            # What fails when the others get nothing, fails whatever they get.
            if (best and self.goal == "fitting") or (fill == 0 and below == math.inf):
                break
        return best


@dataclass(frozen=True)
class _SizedApart:
    budgets: dict[str, int] | None
    """None if it cannot be sized to cost less."""
    fill: float
    tests: dict[str, Failures]
    hard: HardPhasings
    last_failure: str
    seconds: float
    ran_out: bool


def _sized_apart(trial: tuple[SettingsSearch, Sizing, float, float]) -> _SizedApart:
    given, start, below, seconds = trial
    criterion = replace(given.criterion, hard=dict(given.criterion.hard))
    search = replace(given, criterion=criterion, limit=CpuLimit(seconds))
    search._settled, search._known = given._settled, dict(given._known)
    found, ran_out = None, True
    with suppress(OutOfTimeError):
        found, ran_out = search._sized(start, below), False
    return _SizedApart(
        None if found is None else found.budgets,
        (found or start).fill,
        {key: failing for key, failing in search._known.items() if key not in given._known},
        criterion.hard,
        search.last_failure,
        search.limit.used,
        ran_out,
    )
