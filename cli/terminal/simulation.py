"""A simulation's result on the terminal."""

from typing import TYPE_CHECKING

from hyperlag.cli.formatting import percent
from hyperlag.cli.report.worst import explain, replay_options, worst_tasks
from hyperlag.cli.terminal.output import paragraph, say, table
from hyperlag.cli.terminal.requirements import show_options, show_requirements
from hyperlag.model.analysis.results import StatedBounds
from hyperlag.model.base.units import format_duration
from hyperlag.model.measurements.statistics import Stats
from hyperlag.model.platform.profile import STAGES
from hyperlag.model.simulation.results import Result, TaskResult

if TYPE_CHECKING:
    from hyperlag.model.studies.uncertainty import Interval, Spread

_TIMES = [">Mean", ">p99", ">Max"]


def _times(stats: Stats) -> list[str]:
    return [format_duration(stats.mean), format_duration(stats.p99), format_duration(stats.max)]


def _share(share: float) -> str:
    return "<0.001%" if 0 < share < 1e-5 else percent(share)


def _misses(name: str, task: TaskResult, phasings: int) -> str:
    counts = f"{name} missed {task.missed:,} of {task.released:,}"
    if not task.miss_ratio:
        return f"{counts}, all in phasings that the search found."
    if task.miss_ratio_interval is None:
        interval = f"no interval: {task.interval_withheld}"
    else:
        interval = f"95% interval {' to '.join(map(percent, task.miss_ratio_interval))}"
    figures = f"{counts}: {percent(task.miss_ratio)}"
    if phasings > 1:  # each run is too short to show how many can miss in a row
        return f"{figures} on average over the drawn phasings ({interval})."
    return f"{figures} ({interval}), at most {task.longest_miss_run:,} in a row."


def show(result: Result, bounds: StatedBounds) -> None:
    drawn = f" in {result.phasing.drawn} phasings" * (result.phasing.drawn > 1)
    length = format_duration(result.duration_ns)
    say(f"Simulated {length}{drawn} on {result.profile}, seed {result.seed}.\n")
    _show_tasks(result, bounds)
    _show_data(result, bounds)
    _show_devices(result, bounds)
    _show_cores(result)
    _show_worst_job(result)
    _show_phasings(result)
    if not all(each.requirement.is_plain for each in result.requirements):
        show_requirements(result.requirements)
    if result.assumed_costs:
        costs = ", ".join(f"{c.name} ({format_duration(c.mean_ns)})" for c in result.assumed_costs)
        paragraph(f"Costs that are assumed, not measured: {costs}.")
    for assumption in result.assumptions:
        paragraph(f"Assumption: {assumption}")


def _show_tasks(result: Result, bounds: StatedBounds) -> None:
    rows = [
        [
            name,
            f"{task.released:,}",
            f"{task.missed:,}",
            *_times(task.response_ns),
            format_duration(bounds.tasks[name]),
            format_duration(task.deadline_ns),
        ]
        for name, task in result.tasks.items()
        if name in bounds.tasks
    ] + [
        [
            f"chain {name}",
            f"{chain.started:,}",
            f"{chain.missed:,}",
            *_times(chain.latency_ns),
            format_duration(bounds.chains[name]),
            format_duration(chain.deadline_ns),
        ]
        for name, chain in result.chains.items()
        if chain.age_ns is None
    ]
    if rows:
        title = "Responses: simulated, beside the analytical bound"
        table(title, ["Task", ">Jobs", ">Missed", *_TIMES, ">Bound", ">Deadline"], rows)


def _show_data(result: Result, bounds: StatedBounds) -> None:
    rows = [
        [name, quantity, *_times(stats), format_duration(bound)]
        for name, chain in result.chains.items()
        for quantity, stats, bound in (
            ("age", chain.age_ns, bounds.chains[name]),
            ("reaction", chain.reaction_ns, bounds.reactions.get(name)),
        )
        if stats is not None
    ]
    if rows:
        table("Data through chains", ["Chain", "Quantity", *_TIMES, ">Bound"], rows)


def _show_devices(result: Result, bounds: StatedBounds) -> None:
    lines = result.interrupts
    if lines:
        table(
            "Interrupt latency, to the start of the handler",
            ["Interrupt", ">Count", ">Median", *_TIMES, ">Bound"],
            (
                [
                    name,
                    f"{line.raised:,}",
                    format_duration(line.latency_ns.p50),
                    *_times(line.latency_ns),
                    format_duration(bounds.interrupts[name]),
                ]
                for name, line in lines.items()
            ),
        )
        stages = [
            stage.replace("_", " ").replace("vm", "VM").replace("isr", "ISR") for stage in STAGES
        ]
        table(
            "Mean latency by stage",
            ["Interrupt", *(f">{heading}" for heading in ("delay", *stages, "waiting"))],
            (
                [
                    name,
                    *(
                        format_duration(s.mean)
                        for s in (i.delay_ns, *i.stages_ns.values(), i.waiting_ns)
                    ),
                ]
                for name, i in lines.items()
            ),
        )
        if lost := [(n, i.interference_ns) for n, i in lines.items() if i.interference_ns.max]:
            rows = ([name, *_times(stats)] for name, stats in lost)
            table("Interference, on top of the stages", ["Interrupt", *_TIMES], rows)
    if result.cameras:
        table(
            "Cameras",
            [
                "Camera",
                ">Frames",
                ">Dropped",
                ">Per second",
                ">Frame time",
                ">Mean age",
                ">Max age",
            ],
            (
                [
                    name,
                    f"{c.frames:,}",
                    f"{c.dropped:,}",
                    f"{c.frame_rate:.2f}",
                    format_duration(c.frame_time_ns.mean),
                    format_duration(c.frame_age_ns.mean),
                    format_duration(c.frame_age_ns.max),
                ]
                for name, c in result.cameras.items()
            ),
        )


def _show_cores(result: Result) -> None:
    rows = []
    for number, core in enumerate(result.cores):
        shares = {cause: ns / result.duration_ns for cause, ns in core.time_ns.items()}
        work, idle = shares.pop("work"), shares.pop("idle") + shares.pop("guest_idle")
        largest = sorted(filter(shares.__getitem__, shares), key=shares.__getitem__)[::-1][:3]
        causes = ", ".join(f"{cause} {_share(shares[cause])}" for cause in largest)
        rows.append([number, *map(_share, (work, idle, sum(shares.values()))), causes])
    table("Time by core", ["Core", ">Work", ">Idle", ">Overhead", "Mostly"], rows)
    shares_text = ", ".join(f"{name} {vm.cpu_share:.3g}" for name, vm in result.vms.items())
    paragraph(f"Guest work, in cores: {shares_text}.")
    if result.power is not None:
        each = "".join(f"; {j:.3g} J a job of {n}" for n, j in result.power.joules_per_job.items())
        paragraph(f"Power: {result.power.mean_watts:.2f} W on average{each}.")


def _show_worst_job(result: Result) -> None:
    for name in worst_tasks(result)[:1]:
        job = result.tasks[name].worst_job
        assert job is not None
        paragraph(explain(name, result.tasks[name]))
        parts = sorted(job.breakdown_ns.items(), key=lambda part: -part[1])
        rows = [[format_duration(ns), job.meaning(cause)] for cause, ns in parts if ns]
        if len(rows) > 1:
            table("", [">Time", f"Cause, for the job due at {format_duration(job.due_ns)}"], rows)


def _show_phasings(result: Result) -> None:
    phasing = result.phasing
    if not phasing.trials:
        return
    found = phasing.tasks | {f"chain {name}": each for name, each in phasing.chains.items()}
    found |= {f"interrupt {name}": each for name, each in phasing.interrupts.items()}
    rows = [
        [
            name,
            format_duration(each.own_ns),
            format_duration(each.worst_ns),
            percent(each.miss_ratio),
        ]
        for name, each in found.items()
    ]
    if rows:
        table("The worst phasing found", ["Task", ">Own offsets", ">Worst", ">Missed there"], rows)
    if options := replay_options(result):
        show_options("To replay the worst, add:", options)


def show_spreads(spreads: "dict[str, Spread]") -> None:
    def span(interval: "Interval | None") -> str:
        return "-" if interval is None else " to ".join(map(format_duration, interval))

    table(
        "The middle 90% over profiles that the evidence would also allow",
        ["Task", ">Missed", *_TIMES],
        (
            [
                name,
                " to ".join(map(percent, s.miss_ratio)),
                *map(span, (s.mean_ns, s.p99_ns, s.max_ns)),
            ]
            for name, s in spreads.items()
        ),
    )


def show_verdict(result: Result) -> None:
    drawn = result.phasing.drawn
    lines = [_misses(name, task, drawn) for name, task in result.tasks.items() if task.missed]
    lines += (
        f"Chain {name} missed {chain.missed:,} of {chain.started:,}."
        for name, chain in result.chains.items()
        if chain.missed
    )
    paragraph("\n".join([*lines, f"Verdict: {result.verdict} - {result.reason}."]))
