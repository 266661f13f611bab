"""What the suites on loaded cores share: scenarios whose neighbours are VMs, and two baselines."""

from collections.abc import Mapping, Sequence
from statistics import median

from hyperlag.model.base.units import write_duration
from hyperlag.model.measurements.runs import Run
from hyperlag.model.platform.profile import Profile
from hyperlag.model.scenario.schema import Scenario
from hyperlag.validation.cases import Case, Group, SuiteFindings
from hyperlag.validation.samples import provenance, stated_figure, truncation
from hyperlag.validation.suites import Context

SAMPLES = 2000
UNLOADED = "unloaded_ns"
"""The label that holds a case's second baseline. Its first is the nearest run."""


def beside(
    loads: Sequence[str], guest: Mapping[str, object], duration: int, **more: object
) -> Scenario:
    """The VM `guest` on core 0, and a busy VM on a core of its own for each load."""
    neighbours = {
        f"neighbour{core}": {"cores": [core], "tasks": {"stress": {"busy": True, "load": load}}}
        for core, load in enumerate(loads, 1)
    }
    return Scenario.from_document(
        {
            "duration": write_duration(duration),
            "platform": {"cores": 1 + len(loads)},
            "vms": {"guest": {"cores": [0], **guest}, **neighbours},
            **more,
        }
    )


def cyclictest(loads: Sequence[str]) -> Scenario:
    task = {"period": "1ms", "offset": "1ms", "cost": "1ns", "overrun": "skip"}
    return beside(loads, {"tasks": {"task": task}}, SAMPLES * 10**6)


def job_time(
    context: Context,
    profile: Profile,
    neighbours: int,
    cost: float,
    factor: float,
    coloured: bool = False,
) -> float | None:
    """Of a job that takes `cost` alone, and `factor` times as long beside three loaded cores."""
    period = round(100 * cost)
    task = {
        "period": write_duration(period),
        "offset": "1ms",
        "cost": write_duration(round(cost)),
        "slowdown": {"factor": factor, "neighbours": 3},
    }
    guest = {"coloured": coloured, "tasks": {"task": task}}
    scenario = beside(["memory"] * neighbours, guest, 3 * period)
    return context.simulate(scenario, profile).tasks["guest.task"].response_ns.mean


def with_curves_of(own: Profile, other: Profile) -> Profile:
    """One stack's unloaded costs, under the pressure that another met on the same board."""
    curves = other.interference.model_copy(update={"conditions": ()})
    return own.model_copy(
        update={"interference": curves, "fitted_on": own.fitted_on + other.fitted_on}
    )


def figure(run: Run, series: str = "latency", statistic: str = "mean") -> float:
    own = run.series[series]
    return stated_figure(own, statistic) + truncation(run, own)


def held_out_case(
    group: Group,
    name: str,
    predicted: float | None,
    profile: Profile,
    runs: tuple[Run, Run, Run],
    series: str = "latency",
    statistic: str = "mean",
) -> Case:
    """`runs` are the judged one, the nearest one that the model was given, and the unloaded one."""
    measured, nearest, unloaded = (figure(run, series, statistic) for run in runs)
    return Case(
        group=group,
        name=name,
        predicted=predicted,
        measured=measured,
        baseline=nearest,
        labels={UNLOADED: unloaded},
        **provenance(runs[0], runs[0].series[series], profile),
    )


def median_errors(cases: Sequence[Case]) -> tuple[float, ...]:
    """Of the model, the nearest run and the unloaded run. No prediction errs without limit."""
    guesses = [(case.predicted, case.baseline, float(case.labels[UNLOADED])) for case in cases]
    return tuple(
        median(
            float("inf") if guess is None else abs(guess / case.measured - 1)
            for guess, case in zip(column, cases, strict=True)
        )
        for column in zip(*guesses, strict=True)
    )


def findings(context: Context, cases: Sequence[Case]) -> SuiteFindings:
    notes = [
        "{}: the median error is {:.1%}, against {:.1%} for the nearest run and {:.1%} for the "
        "unloaded run.".format(group.title, *median_errors(own))
        for group in context.criteria.groups.values()
        if (own := [case for case in cases if case.group == group])
    ]
    return SuiteFindings(tuple(cases), notes=tuple(notes))
