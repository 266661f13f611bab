"""The stretch of time that is simulated for one sample.

Time 0 of a window is its focus. The jobs that count are those that arrive in a short span from
there on; the window begins `past` before them, and ends once they are done or late.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hyperlag.model.base.distributions import Exponential
from hyperlag.model.base.limits import LONGEST_TIME
from hyperlag.model.machine.state import InterruptSourceState, TaskState
from hyperlag.model.machine.timers import NEVER
from hyperlag.model.scenario.requirements import Requirement
from hyperlag.model.scenario.system import System
from hyperlag.model.simulation import stress
from hyperlag.model.simulation.build import Build
from hyperlag.model.simulation.clocks import Timing, timing_of
from hyperlag.model.simulation.rare.densities import DEEPEST
from hyperlag.model.simulation.rare.foci import Foci, settling
from hyperlag.model.simulation.runs import Phasing
from hyperlag.model.simulation.size import event_rate
from hyperlag.model.simulation.streams import ArrivalLaw, Integers, law_of

PAST_PARTS, FUTURE_PARTS = 20, 8
PARTS = PAST_PARTS + 1 + FUTURE_PARTS
ZONES = np.repeat([0, 1, 2], [PAST_PARTS, 1, FUTURE_PARTS])
"""For each part of a window: whether it lies before the focus, at it, or after it."""
_STRETCH_EVENTS = 30_000
"""Clocks that take more than this to repeat together are said to drift."""
_PILOT_EVENTS = 20_000


def arrivals_of(line: InterruptSourceState) -> ArrivalLaw | None:
    """None unless the line has a clock of its own."""
    if line.first == NEVER or line.is_paced or line.gaps.fixed == NEVER:
        return None
    if isinstance(law := law_of(line.gaps), ArrivalLaw):
        return law
    gaps = line.gaps.values
    return ArrivalLaw(line.name, sum(gaps), None, line.first, 0, len(gaps), gaps[0])


def set_off_by(line: InterruptSourceState) -> list[InterruptSourceState | TaskState]:
    """The line, and the lines and tasks that act once for each of its interrupts."""
    found: list[InterruptSourceState | TaskState] = [line]
    for each in found:
        following: list[InterruptSourceState | TaskState | None]
        if isinstance(each, TaskState):
            following = [*each.successors, *each.messages]
        else:
            following = [None if each.join else each.task, each.thread, each.back_end]
        found += [part for part in following if part is not None and part not in found]
    return found


@dataclass(frozen=True)
class CountedSpan:
    width: int
    jobs: float
    """How many arrive in it on average."""
    core_width: int
    """The part in which the jobs' own clock strikes."""
    step: int
    """From one focus to the next."""
    origin: int | None
    """A focus, if the jobs keep a phase."""
    clock: str | None = None
    """The source of their arrivals, if that is a Poisson process."""
    is_direct: bool = True
    """False if other tasks stand between that clock and the jobs."""


@dataclass(frozen=True)
class WindowPlan:
    system: System
    requirement: Requirement
    phasing: Phasing
    threshold: int
    """Responses are followed up to this."""
    past: int
    counted: CountedSpan
    foci: Foci
    offsets: Mapping[str, int]
    """Those of the phasing. Where clocks drift, it is put off until the machine has settled."""

    @property
    def end(self) -> int:
        return self.counted.width + self.threshold

    @cached_property
    def edges(self) -> Integers:
        """Where each part begins, and the last ends."""
        before = -self.past * np.linspace(1, 0, PAST_PARTS + 1) ** 2
        core = self.counted.core_width
        after = core + (self.end - core) * np.linspace(0, 1, FUTURE_PARTS + 1) ** 1.5
        return np.rint(np.append(before, after)).astype(np.int64)

    @property
    def oldest(self) -> int:
        """The length of the first stretch. If misses depend on that, the past is too short."""
        return min(max(self.past // 3, self.counted.step), max(self.past - 1, 1))

    @property
    def events(self) -> float:
        """The work of one window. A job's exits are not events, but ten draws take as long."""
        exits = sum(
            (task.given.exits.kernel + task.given.exits.user) / (task.period or self.counted.step)
            for task in self.system.tasks.values()
        )
        return (event_rate(self.system) + exits / 10) * (self.past + self.end)

    @property
    def run_events(self) -> float:
        """The work of the ordinary run from which a batch's windows start."""
        return self.foci.count + event_rate(self.system) * (self.foci.first + 3 * self.foci.length)

    def with_past(self, past: int) -> "WindowPlan":
        step = self.counted.step
        return replace(self, past=-(-past // step) * step if 2 * past > step else past)

    def build(self, seed: int) -> Build:
        phasing = replace(self.phasing, seed=seed, offsets=self.offsets, duration=LONGEST_TIME)
        return Build(phasing.applied_to(self.system))


def subject_in(build: Build, requirement: Requirement) -> TaskState | InterruptSourceState:
    return (build.tasks if requirement.table == "tasks" else build.devices)[requirement.name]


def arrived(subject: TaskState | InterruptSourceState) -> int:
    return subject.outcomes.released if isinstance(subject, TaskState) else subject.raised


def _counted_span(build: Build, requirement: Requirement) -> CountedSpan | None:
    subject, machine = subject_in(build, requirement), build.machine
    for line in machine.lines:
        law = arrivals_of(line)
        if law is None or subject not in set_off_by(line):
            continue
        direct, extra = subject in (line, line.task), law.extra_gap
        if extra is None:
            core = min(law.jitter + (law.burst - 1) * law.burst_gap + 1, law.gap)
            return CountedSpan(core if direct else law.gap, law.burst, core, law.gap, law.offset)
        gap = max(law.gap + round(extra.expectation), 1)
        if not isinstance(extra, Exponential):
            return CountedSpan(gap, 1, gap, gap, None)
        width = min(gap, requirement.time_ns // 2 + 1)
        direct = direct and law.burst == 1 and not law.jitter
        return CountedSpan(width, law.burst * width / gap, width, width, None, law.source, direct)
    machine.horizon = min(round(_PILOT_EVENTS / max(event_rate(build.system), 1e-7)), LONGEST_TIME)
    machine.run(0, NEVER)
    if not arrived(subject):
        return None
    gap = machine.horizon // arrived(subject) + 1
    return CountedSpan(gap, gap * arrived(subject) / machine.horizon, gap, gap, None)


def _first_past(system: System, timing: Timing, counted: CountedSpan, deadline: int) -> int:
    """Room for a predecessor that overruns, and for whatever has spent a budget."""
    costs = [*stress.costs_of(system), *(stall.length for stall in system.costs.stalls)]
    draw = max(cost.scale * float(cost.distribution.quantile(1 - DEEPEST)) for cost in costs)
    reach = min(
        2 * round(counted.width / counted.jobs if counted.clock else counted.step), round(2 * draw)
    )
    if counted.clock and counted.is_direct:
        reach = min(reach, 8 * deadline)
    cycles = [2 * cycle.period for cycle in timing.cycles if cycle.edges]
    return max(deadline, reach, 2 * counted.core_width, *cycles)


def _laid_out(
    system: System, requirement: Requirement, phasing: Phasing
) -> tuple[Timing, CountedSpan | None]:
    phased = replace(phasing, duration=LONGEST_TIME).applied_to(system)
    aligned = phased.scenario.model_copy(update={"phasing": "aligned"})
    return timing_of(replace(phased, scenario=aligned)), _counted_span(Build(phased), requirement)


def plan_window(system: System, requirement: Requirement, phasing: Phasing) -> WindowPlan | None:
    """None if no job ever arrives."""
    timing, counted = _laid_out(system, requirement, phasing)
    if counted is None:
        return None
    deadline, step, offsets = requirement.time_ns, counted.step, phasing.offsets
    past = _first_past(system, timing, counted, deadline)
    length = timing.hyperperiod if counted.origin is None else math.lcm(timing.hyperperiod, step)
    length *= -(-step // length)
    stretch = max(
        round(_STRETCH_EVENTS / max(event_rate(system), 1e-9)), timing.start + 3 * timing.longest
    )
    later, repeats = 0, length <= stretch
    if not repeats:
        cycle = min(math.lcm(*(each.period for each in timing.cycles)), stretch)
        later, length = (
            -(-settling(timing, step, past) // cycle) * cycle,
            -(-stretch // step) * step,
        )
        offsets = {
            **offsets,
            **{c.key: (c.offset + later) % c.period for c in timing.clocks if c.period},
        }
        timing, counted = _laid_out(system, requirement, replace(phasing, offsets=offsets))
        assert counted is not None
    first = later + (0 if counted.origin is None else (counted.origin - later) % step)
    near = min(step, deadline) // 2, counted.core_width + deadline
    count = -(-length // step)
    foci = Foci(timing, first, length, count, counted.origin is not None, repeats, near)
    plan = WindowPlan(system, requirement, phasing, deadline, past, counted, foci, offsets)
    return plan.with_past(past)
