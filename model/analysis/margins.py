"""Which one thing that is not known adds most to a task's bound, and what would settle it."""

from collections.abc import Iterator
from dataclasses import replace

from hyperlag.model.analysis.assumptions import Assumptions
from hyperlag.model.analysis.results import WidestMargin
from hyperlag.model.analysis.solver import solve
from hyperlag.model.analysis.verdicts import Verdicts, fewest_samples

_MOST_TASKS = 32
"""Each margin takes a solution of its own."""
_WORTH_SAYING = 0.95


def widest_margins(verdicts: Verdicts) -> dict[str, WidestMargin]:
    """By task with a deadline, where leaving out one margin shortens its bound."""
    system, found = verdicts.system, dict[str, WidestMargin]()
    if len(system.tasks) > _MOST_TASKS:
        return found
    for cause, remedy, assumptions in _without_each(verdicts):
        solution = solve(verdicts.stated.guests.topology, assumptions)
        for name, task in system.tasks.items():
            bound, cautious = solution.response(name), verdicts.cautious.response(name)
            if not (task.deadline and bound) or (cautious and bound > _WORTH_SAYING * cautious):
                continue
            if name not in found or bound < found[name].bound_without_ns:
                found[name] = WidestMargin(cause, remedy or system.neighbours.advice([name]), bound)
    return found


def _without_each(verdicts: Verdicts) -> Iterator[tuple[str, str | None, Assumptions]]:
    margins = verdicts.assumptions.with_margins()
    if verdicts.system.neighbours.act:
        yield "interference", None, replace(margins, interference=False)
    for name in sorted({cost.name for cost in verdicts.assumed}):
        remedy = f"measure {name}, or state it in platform.costs"
        yield f"the assumed range of {name}", remedy, replace(margins, taken_as_assumed=name)
    if verdicts.sampled:
        cause = f"room beyond the largest of {fewest_samples(verdicts.sampled):,} samples"
        yield cause, verdicts.remedy_for_samples, replace(margins, headroom=False)
