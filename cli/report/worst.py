"""The worst job of a simulation: which it is, why it was late, and what ran around it."""

from hyperlag.cli.formatting import duration, percent, set_options
from hyperlag.model.base.errors import InputError
from hyperlag.model.platform.profile import Profile
from hyperlag.model.scenario.schema import Scenario
from hyperlag.model.simulation.results import Result, Span, TaskResult

Window = tuple[int, int]


def worst_tasks(result: Result) -> list[str]:
    """Tasks that had a job, the worst first: by misses, then by response over deadline."""

    def badness(name: str) -> tuple[bool, float, int]:
        task = result.tasks[name]
        response = task.worst_job.response_ns if task.worst_job else 0
        return task.missed > 0, response / task.deadline_ns if task.deadline_ns else 0, response

    names = sorted(name for name, task in result.tasks.items() if task.worst_job)
    return sorted(names, key=badness, reverse=True)


def replay_options(result: Result) -> list[str]:
    """What replays the worst task's worst phasing, or the failure of something else."""
    failed = [each for each in result.requirements if each.replay]
    if failed and not any(e.requirement.table == "tasks" and e.kind == "deadline" for e in failed):
        return set_options(failed[0].replay or {})
    return set_options(next((each.settings for each in result.phasing.tasks.values()), {}))


def explain(name: str, task: TaskResult) -> str:
    """One plain sentence on the task's worst job."""
    job, deadline = task.worst_job, task.deadline_ns
    if job is None:
        return f"{name} released no job."
    took = f"took {duration(job.response_ns)}"
    if not job.completed:
        took = f"was still unfinished after {duration(job.response_ns)}"
    late = deadline is not None and job.response_ns + (not job.completed) > deadline
    if deadline is not None:
        took += f", {'against' if late else 'within'} its deadline of {duration(deadline)}"
    if task.skipped:
        took += f", and {task.skipped:,} of its releases were dropped"
    too_long = deadline is not None and job.breakdown_ns.get("own_work", 0) > deadline
    cause = "own_work" if too_long else job.main_cause
    part = job.breakdown_ns.get(cause, 0)
    if cause == "own_work" and part == job.response_ns:
        return f"The worst job of {name} {took}; all of that was its own work."
    role = "the main cause" if late else "its longest delay"
    size = f"{duration(part)}, {percent(part / job.response_ns, 2)}"
    return f"The worst job of {name} {took}; {role} was {job.meaning(cause)} ({size})."


def longest_window(result: Result, events: int) -> int:
    """How long it takes, on average, for this many jobs and interrupts to arrive."""
    arrivals = sum(task.released for task in result.tasks.values())
    arrivals += sum(line.raised for line in result.interrupts.values())
    arrivals += sum(camera.frames for camera in result.cameras.values())
    # Busy guests have no arrivals, but their scheduler switches all the same.
    arrivals += result.duration_ns // 5_000_000
    return max(1, result.duration_ns * events // max(arrivals, 1))


def around_worst_job(result: Result, margin: float, events: int) -> Window:
    """The worst job with `margin` times its length on either side, cut to about `events`.

    With no job at all, the start of the run.
    """
    longest = longest_window(result, events)
    for name in worst_tasks(result)[:1]:
        job, deadline = result.tasks[name].worst_job, result.tasks[name].deadline_ns or 0
        assert job is not None
        length = max(job.response_ns, deadline if deadline < 2 * job.response_ns else 0, 100)
        start = max(0, job.due_ns - min(round(margin * length), longest // 4))
        end = min(job.due_ns + round((1 + margin) * length), start + longest)
        return start, min(end, result.duration_ns)
    return 0, min(longest, 10**8, result.duration_ns)


def replay(
    scenario: Scenario, found: Result, window: Window, profile: Profile | None = None
) -> list[Span]:
    """What the cores did in the window, in the run that holds the worst task's worst job."""
    from hyperlag.model.simulation.run import run_once

    for worst in list(found.phasing.tasks.values())[:1]:
        scenario = scenario.with_settings(worst.settings)
    shortened = scenario.model_copy(update={"duration": window[1]})
    result = run_once(shortened, profile, trace=window)
    for warning in result.warnings:
        if warning.startswith("the trace stops"):
            raise InputError(warning)
    return list(result.trace)
