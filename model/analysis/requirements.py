"""The bound that each kind of requirement is held against."""

from collections import Counter

from hyperlag.model.analysis.data_flow import age_bound, reaction_bound
from hyperlag.model.analysis.solver import Solution
from hyperlag.model.analysis.windows import window_bound
from hyperlag.model.scenario.requirements import Requirement
from hyperlag.model.theory.demand import NoBound, attempt
from hyperlag.model.theory.response import Bound


def latency_bound(solution: Solution, line: str) -> Bound:
    guests = solution.guests
    source = guests.topology.sources[f"device {line}"]
    if source.targets:
        terms = Counter(guests.handled(source).terms)
        del terms["own_work"]
        terms["guest_kernel"] += terms.pop("earlier_jobs", 0)
    else:
        terms = Counter(delivery=guests.delay(source))
    path = guests.host.path(source) | {"wire": guests.workload.wire(source)}
    path.pop("host_handler", None)
    if source.sender:
        path["back_end"] = guests.feedback("response", source.sender.name)
    in_host = terms.pop("delivery", 0) + terms.pop("interrupt_path", 0)
    bound = Bound({**path, "queueing": in_host - sum(path.values()), **terms})
    closed_form = bound.terms.get("queueing", 0) < 0
    return Bound({"linear": bound.total}) if closed_form else bound


def _bound(solution: Solution, requirement: Requirement, either_way: bool) -> int:
    system, name = solution.guests.system, requirement.name
    if requirement.window is not None:
        return window_bound(solution, system.tasks[name], requirement.window.in_any, either_way)
    if requirement.kind in ("age", "reaction"):
        return (age_bound if requirement.kind == "age" else reaction_bound)(solution, name)
    if requirement.table == "interrupts":
        return latency_bound(solution, name).total
    if requirement.table == "tasks":
        bound, shortcoming = solution.response(name), solution.shortcoming(name)
    else:
        bound = solution.chain_bound(name)
        shortcoming = solution.chain_shortcoming(name, either_way=either_way)
    if bound is None or shortcoming:
        raise NoBound(shortcoming)
    return bound + either_way * system.tasks_of(requirement)[0].unstated_jitter


def bound_on(solution: Solution, requirement: Requirement, either_way: bool) -> int | NoBound:
    """A number of misses for a window, and otherwise a time.

    With `either_way`, jitter counts where the scenario leaves that open.
    """
    return attempt(
        solution.guests.once,
        "requirement",
        (requirement, either_way),
        lambda: _bound(solution, requirement, either_way),
    )


def holds(solution: Solution, requirement: Requirement, either_way: bool = True) -> bool:
    """A miss probability holds here only if no job can miss."""
    bound = bound_on(solution, requirement, either_way)
    limit = requirement.time_ns if requirement.window is None else requirement.window.at_most
    return not isinstance(bound, NoBound) and bound <= limit


def unmet(solution: Solution) -> set[Requirement]:
    return {each for each in solution.guests.system.requirements if not holds(solution, each)}
