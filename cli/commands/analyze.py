"""hyperlag analyze"""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import click

from hyperlag.cli.options import (
    check_option,
    json_option,
    open_scenario,
    scenario_argument,
    set_option,
)
from hyperlag.cli.terminal.output import emit_json, say, table, warn

if TYPE_CHECKING:
    from hyperlag.model.analysis.results import Analysis, ChainBound, InterruptBound, TaskBound


_BEYOND_SAMPLES = "counts as a miss every cost that exceeds its largest sample, however slightly"


@click.command("analyze")
@scenario_argument
@set_option
@click.option("--terms", is_flag=True, help="List what each bound is made of.")
@click.option("--sizing", is_flag=True, help="Find least budgets, cheapest periods and slack.")
@click.option(
    "--supply",
    type=click.Choice(["scheduler", "periodic", "workload"], case_sensitive=False),
    default="scheduler",
    help="What a budget guarantees: what the scheduler gives for it (default), a periodic "
    "resource, or the most that the stated workloads allow.",
)
@click.option(
    "--stall-risk",
    type=float,
    metavar="P",
    help="How likely stalls may be to exceed what the bounds allow for (default 1e-9).",
)
@check_option
@json_option
def command(
    scenario_file: Path,
    settings: tuple[str, ...],
    terms: bool,
    sizing: bool,
    supply: Literal["scheduler", "periodic", "workload"],
    stall_risk: float | None,
    check: bool,
    as_json: bool,
) -> int:
    """Bound response times and latencies for every phasing, without simulating."""
    from hyperlag.cli.terminal.requirements import show_requirements
    from hyperlag.model.analysis import analyze
    from hyperlag.model.analysis.assumptions import STALL_RISK

    analysis = analyze(
        open_scenario(scenario_file, settings),
        supply=supply,
        stall_risk=STALL_RISK if stall_risk is None else stall_risk,
        probabilities=True,
        sensitivity=True,
        sizing=sizing,
    )
    warn(analysis.warnings)
    if as_json:
        emit_json(analysis.to_json())
    else:
        _show_tasks(analysis)
        _show_paths(analysis)
        if not all(each.requirement.is_plain for each in analysis.requirements):
            show_requirements(analysis.requirements, "Requirements: bounds with margins")
        _show_platform(analysis)
        if terms:
            _show_terms(analysis)
        if sizing:
            _show_sizing(analysis)
        _show_notes(analysis)
        say(f"\nVerdict: {analysis.verdict} - {analysis.reason}.")
    return int(check and analysis.verdict != "met")


def _time(nanoseconds: float | None) -> str:
    from hyperlag.model.base.units import format_duration

    return format_duration(nanoseconds)


def _bound(bound: int | None, estimate: int | None = None) -> str:
    if bound is not None:
        return _time(bound)
    return "none" if estimate is None else f"none (estimate {_time(estimate)})"


def _verdict(found: "TaskBound | ChainBound") -> str:
    return found.verdict or "no deadline"


def _probability(task: "TaskBound") -> str:
    value = task.miss_probability.value if task.miss_probability else None
    if value is None:
        return "-"
    return f"<= {value:.3g}" if value else "0"


def _bounds(
    title: str,
    subject: str,
    found: "Mapping[str, TaskBound | ChainBound | InterruptBound]",
    more: dict[str, list[str]],
) -> None:
    """A table of bounds. Their variants have a column only where they differ."""
    stated = [each.bound_ns for each in found.values()]
    variants = {
        ">Without stalls": [each.bound_without_stalls_ns for each in found.values()],
        ">With margins": [each.bound_with_margins_ns for each in found.values()],
    }
    columns = {
        subject: list(found),
        ">Bound": [_bound(f.bound_ns, getattr(f, "estimate_ns", None)) for f in found.values()],
        **{
            name: list(map(_bound, bounds)) for name, bounds in variants.items() if bounds != stated
        },
        **more,
    }
    if found:
        table(title, list(columns), list(zip(*columns.values(), strict=True)))


def _show_tasks(analysis: "Analysis") -> None:
    tasks = {name: task for name, task in analysis.tasks.items() if not task.busy}
    probable = [task.probable_bound_ns for task in tasks.values()]
    more = {
        **({">Probable bound": list(map(_time, probable))} if any(probable) else {}),
        ">Deadline": [_time(task.deadline_ns) for task in tasks.values()],
        ">Slack": [_time(task.slack_ns) for task in tasks.values()],
        ">P(miss)": list(map(_probability, tasks.values())),
        "Verdict": list(map(_verdict, tasks.values())),
    }
    _bounds(f"Response times: analytical bounds, profile {analysis.profile}", "Task", tasks, more)


def _show_paths(analysis: "Analysis") -> None:
    data = {n: c for n, c in analysis.chains.items() if c.age_bound_ns or c.reaction_bound_ns}
    chains = {name: chain for name, chain in analysis.chains.items() if name not in data}
    more = {
        ">Deadline": [_time(chain.deadline_ns) for chain in chains.values()],
        "Verdict": list(map(_verdict, chains.values())),
    }
    _bounds("Chains", "Chain", chains, more)
    if data:
        rows = [[n, _bound(c.age_bound_ns), _bound(c.reaction_bound_ns)] for n, c in data.items()]
        table("Data through chains", ["Chain", ">Age", ">Reaction"], rows)
    _bounds("Interrupt latency", "Interrupt", analysis.interrupts, {})
    if analysis.cameras:
        rows = [
            [name, _time(camera.frame_time_ns), f"{camera.frame_rate:.3g}"]
            for name, camera in analysis.cameras.items()
        ]
        table("Cameras: means", ["Camera", ">Frame time", ">Frames per second"], rows)


def _show_platform(analysis: "Analysis") -> None:
    rows = [
        [
            name,
            vm.supply or "none",
            "-" if vm.guaranteed_share is None else f"{vm.guaranteed_share:.1%}",
            _time(vm.blackout_ns),
            "yes" if vm.admitted else "no",
        ]
        for name, vm in analysis.vms.items()
    ]
    table("Guaranteed to each vCPU", ["VM", "Supply", ">Share", ">Blackout", "Admitted"], rows)
    if analysis.overhead:
        lost = {**analysis.overhead, "total": sum(analysis.overhead.values())}
        rows = [[cause.replace("_", " "), f"{100 * share:.3g}%"] for cause, share in lost.items()]
        table("Mean overhead", ["Cause", ">Of one core"], rows)


def _show_terms(analysis: "Analysis") -> None:
    from hyperlag.model.analysis.results import TERMS

    terms = {name: task.terms_ns for name, task in analysis.tasks.items()}
    terms |= {f"interrupt {name}": line.terms_ns for name, line in analysis.interrupts.items()}
    for name, parts in terms.items():
        if parts:
            rows = [[_time(ns), TERMS[cause]] for cause, ns in parts.items()]
            table(f"{name}: {_time(sum(parts.values()))}", [">Time", "Cause"], rows)


def _show_sizing(analysis: "Analysis") -> None:
    rows = [
        [
            name,
            _time(vm.least_budget_ns),
            _time(best.budget_ns),
            _time(best.period_ns),
            f"{best.bandwidth:.1%}",
        ]
        for name, vm in analysis.vms.items()
        if (best := vm.cheapest)
    ]
    if rows:
        columns = ["VM", ">Least budget for its period", ">Cheapest budget", ">per", ">Share"]
        table("Budgets", columns, rows)
    else:
        say("No VM has both a scheduler with budgets and deadlines that a budget can meet.\n")
    slacks = {name: task.cost_slack_ns for name, task in analysis.tasks.items()}
    rows = [[name, _time(slack)] for name, slack in slacks.items() if slack is not None]
    if rows:
        table("Room to grow", ["Task", ">Each job may take this much longer"], rows)


def _show_notes(analysis: "Analysis") -> None:
    reasons = [(name, task.reason) for name, task in analysis.tasks.items() if not task.busy]
    for kind in (analysis.chains, analysis.interrupts, analysis.vms):
        reasons += [(name, found.reason) for name, found in kind.items()]
    unmet = ((e.requirement.name, e.reason) for e in analysis.requirements if e.verdict != "met")
    reasons = list(dict.fromkeys([*reasons, *unmet]))
    for name, task in analysis.tasks.items():
        margin = task.widest_margin if task.verdict == "inconclusive" else None
        if margin and task.deadline_ns and margin.bound_without_ns <= task.deadline_ns:
            reasons.append((name, str(margin)))
        why = task.miss_probability.reason if task.miss_probability and task.deadline_ns else None
        reasons += [(f"P(miss) of {name}", why)] * (why != task.reason)
        if task.miss_probability and task.miss_probability.beyond_samples:
            reasons.append((f"P(miss) of {name}", _BEYOND_SAMPLES))
    sharing: dict[str, list[str]] = {}
    for name, reason in reasons:
        if reason:
            sharing.setdefault(reason, []).append(name)
    for reason, names in sharing.items():
        say(f"{', '.join(names)}: {reason}.")
    if analysis.assumed_costs:
        costs = ", ".join(analysis.assumed_costs)
        say(f"Assumed costs: {costs}. The margins take those with a range at its top.")
    for assumption in analysis.assumptions:
        say(f"Assumption: {assumption}")
