"""An upper bound on a task's deadline-miss probability, by the methods that its scenario admits."""

from dataclasses import replace

from hyperlag.model.analysis.exceedance import (
    MissProblem,
    backlog,
    carry_in,
    inflation,
    merged_streams,
    probable_response,
)
from hyperlag.model.analysis.miss_problems import MissProblems
from hyperlag.model.analysis.results import MissProbability
from hyperlag.model.analysis.samples import beyond_samples
from hyperlag.model.analysis.solver import Solution
from hyperlag.model.scenario.workload import ResolvedTask
from hyperlag.model.theory.demand import Arrivals, NoBound, attempt, need, or_none
from hyperlag.model.theory.supply import DEDICATED, Leftover

MOST_STREAMS = 64


def _is_textbook(problems: MissProblems, problem: MissProblem) -> bool:
    """Whether the assumptions of the inflation method hold."""
    guests, task = problems.guests, problems.task
    tasks = [task, *problems.rivals]
    return (
        not guests.by_deadline(task.vm)
        and problem.supply == Leftover(DEDICATED, ())
        and len(problem.rivals) == len(problems.rivals)
        and not any(other.given.sections for other in guests.workload.by_vm[task.vm])
        and len({each.priority for each in tasks}) == len(tasks)
        and all(each.given.overrun == "abort" for each in tasks)
        and all(a == Arrivals(a.period) for a in map(guests.workload.arrivals, tasks))
        and all(s.arrivals == Arrivals(s.arrivals.period) for s in problem.rivals)
        and all(t.deadline and t.deadline <= guests.workload.arrivals(t).period for t in tasks)
    )


def _time_allowed(task: ResolvedTask) -> int:
    """From a job's arrival to its deadline, at the least."""
    assert task.deadline is not None
    return task.deadline - task.counted_jitter - task.unstated_jitter


def _merged(problem: MissProblem) -> MissProblem:
    if len({(rival.arrivals, rival.lead) for rival in problem.rivals}) > MOST_STREAMS:
        raise NoBound(f"its rivals have more than {MOST_STREAMS} different periods")
    return replace(problem, rivals=merged_streams(problem.rivals))


def _unfinished(problems: MissProblems, limit: int, queues: bool) -> tuple[float, str]:
    """The least of the bounds on a job being unfinished `limit` after it is due."""
    problem, task = problems.within(limit, queues), problems.task
    certain, bound = (
        all(s.cost.is_fixed for s in problem.streams),
        problems.solution.bound(task.name),
    )
    late = limit == _time_allowed(task) and (bound is None or bound > limit)
    if problem.limit <= 0 or (certain and late and not problems.sources):
        return 1.0, "backlog"
    found = [(backlog(_merged(problem)), "backlog")]
    limited = all(rival.lifetime is not None for rival in problem.rivals)
    if not queues and limited and len(problem.rivals) <= MOST_STREAMS:
        found.append((carry_in(problem), "carry-in"))
        if _is_textbook(problems, problem):
            pairs = zip(problem.rivals, problems.rivals, strict=True)
            streams = [replace(stream, lifetime=rival.deadline) for stream, rival in pairs]
            found.append((inflation(replace(problem, rivals=streams)), "inflation"))
    return min(found)


def _convolve(problems: MissProblems, risk: float) -> tuple[float, str]:
    task, arrivals = problems.task, problems.spacing
    capacity = problems.workload.capacity(task)
    aborted_in_time = task.given.overrun == "abort" and problems.deadline <= arrivals.distance(1)
    queues = not aborted_in_time and capacity != 1
    value, method = _unfinished(problems, _time_allowed(task), queues)
    if capacity and not aborted_in_time:  # a release is dropped if an earlier job is still there
        value += _unfinished(problems, arrivals.distance(capacity), True)[0]
    return min(1.0, value + risk * problems.takes_stall_risk), method


def _least(
    task: ResolvedTask, without_stalls: Solution, with_stalls: Solution, risk: float
) -> tuple[float, str]:
    problems = MissProblems(task, without_stalls, with_stalls, at_maxima=False)
    found = [attempt(_convolve, problems, risk)]
    if problems.sources:  # jobs that are aborted, or a least gap, can make this the better one
        at_maxima = MissProblems(task, without_stalls, with_stalls, at_maxima=True)
        found.append(attempt(_convolve, at_maxima, risk))
    known = [each for each in found if not isinstance(each, NoBound)]
    return min(known) if known else need(found[0])


def probable_bound(
    task: ResolvedTask, without_stalls: Solution, with_stalls: Solution, risk: float
) -> int | None:
    """A response that a job exceeds with a probability of `risk` at most."""

    def find() -> int | None:
        problems = MissProblems(task, without_stalls, with_stalls, at_maxima=False)
        problem = _merged(problems.within(problems.deadline, queues=True))
        response = probable_response(problem, risk)
        return response and response + problems.deadline - problem.limit + task.counted_jitter

    found = attempt(find) if task.deadline else None
    return or_none(found)


def miss_probability(
    task: ResolvedTask, without_stalls: Solution, with_stalls: Solution, risk: float
) -> MissProbability:
    """`risk` is that of the assumption about stalls, and zero if there are none."""
    if task.deadline is None:
        return MissProbability(None, reason="it has no deadline")
    bound = with_stalls.bound(task.name) if with_stalls.meets(task.name, either_way=True) else None
    found = (
        attempt(_least, task, without_stalls, with_stalls, risk)
        if bound is None
        else (risk, "response bound")
    )
    if isinstance(found, NoBound):
        return MissProbability(None, reason=str(found))
    value, method = found
    window = task.deadline if bound is None else bound
    beyond = min(1 - value, beyond_samples(with_stalls, task, window))
    return MissProbability(value + beyond, method, beyond_samples=beyond, within_samples=value)
