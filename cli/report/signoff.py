"""The sign-off report of one check. A comparison shows the same parts for each variant."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from matplotlib.figure import Figure

from hyperlag.cli.formatting import duration
from hyperlag.cli.provenance import Provenance
from hyperlag.cli.report import basis, style
from hyperlag.cli.report.distributions import draw_tail
from hyperlag.cli.report.jobs import JobChart, WorstJobView, job_chart, worst_jobs
from hyperlag.cli.report.pages import Picture, picture, render_page
from hyperlag.cli.report.rare import exceedance_plot
from hyperlag.model.analysis.results import TERMS, ChainBound, InterruptBound, TaskBound
from hyperlag.model.base.distributions import Histogram
from hyperlag.model.base.files import write_file
from hyperlag.model.converters.export import Export
from hyperlag.model.measurements.statistics import Stats
from hyperlag.model.scenario.requirements import Assessment, Requirement
from hyperlag.model.scenario.system import System, resolve
from hyperlag.model.simulation.rare.estimate import RareMisses
from hyperlag.model.simulation.results import AssumedCost, ChainResult, InterruptResult
from hyperlag.model.studies.check import Check

MOST_PLOTS = 8
REPLAY_SECONDS = 30
PLOT_INCHES = 6.0, 3.2
"""Small enough for its lettering to stay legible on a phone."""


@dataclass(frozen=True)
class RequirementEvidence:
    found: Assessment
    by_bound: Assessment | None
    terms: dict[str, int]
    """Of the bound on its time without margins, by their meanings."""
    simulated: Stats
    missed: int | None
    histogram: Histogram | None
    rare: RareMisses | None
    miss: JobChart | None


@dataclass(frozen=True)
class CheckedDesign:
    check: Check
    system: System
    evidence: list[RequirementEvidence]
    """The worst verdict first, and then the least margin."""
    jobs: list[WorstJobView]
    assumed: list[AssumedCost]
    deployment: Export


def _terms(check: Check, requirement: Requirement) -> dict[str, int]:
    bound: TaskBound | InterruptBound | ChainBound
    bound = getattr(check.analysis, requirement.table)[requirement.name]
    terms = {} if requirement.kind == "reaction" else bound.terms_ns
    ranked = sorted(terms, key=terms.__getitem__, reverse=True)
    return {TERMS.get(name, name): terms[name] for name in ranked if terms[name]}


def _evidence(check: Check, system: System, found: Assessment) -> RequirementEvidence:
    requirement = found.requirement
    outcome = getattr(check.simulation, requirement.table)[requirement.name]
    stats, missed, histogram = None, outcome.missed, outcome.histogram
    if isinstance(outcome, ChainResult) and requirement.kind == "reaction":
        stats, missed, histogram = outcome.reaction_ns or Stats(), None, None
    elif isinstance(outcome, ChainResult | InterruptResult):
        stats = outcome.latency_ns
    subject = found.miss_probability and getattr(check, requirement.table).get(requirement.name)
    rare, miss = subject.rare_misses if subject else None, None
    if rare and rare.timeline:
        due, deadline = rare.timeline.due_ns, requirement.time_ns
        miss = job_chart(
            system, requirement.name, rare.timeline.spans, (due, due + deadline), deadline
        )
    bound = next((e for e in check.analysis.requirements if e.requirement == requirement), None)
    terms, stats = _terms(check, requirement), stats or outcome.response_ns
    return RequirementEvidence(found, bound, terms, stats, missed, histogram, rare, miss)


def checked_design(check: Check, seconds: float = REPLAY_SECONDS) -> CheckedDesign:
    system = resolve(check.scenario)
    ranked = sorted(check.requirements, key=basis.urgency)
    return CheckedDesign(
        check,
        system,
        [_evidence(check, system, each) for each in ranked],
        list(worst_jobs(system, check.simulation, seconds)),
        basis.assumed_costs(system, check.simulation, check.assumed_costs),
        basis.deployment(system),
    )


def exceedance_overlay(evidence: Mapping[str, RequirementEvidence | None]) -> Figure | None:
    """One requirement under each of some names, whose places give the colours."""
    shown = [(n, name, e) for n, (name, e) in enumerate(evidence.items()) if e is not None]
    shown = [each for each in shown if each[2].histogram and any(each[2].histogram.values)]
    if not shown:
        return None
    with style.drawing(*PLOT_INCHES) as figure:
        axes = figure.subplots()
        for index, name, each in shown:
            assert each.histogram is not None
            colour, dashes = style.COLOURS[index % 6], ("-", "--", "-.", ":")[index % 4]
            if each.rare and each.rare.curve:
                curve = each.rare.curve.times_ns, each.rare.curve.probabilities
                axes.plot(*curve, color=colour, linestyle=dashes, label=style.label(name, 24))
            else:
                draw_tail(axes, each.histogram, colour, style.label(name, 24), dashes)
        requirements = [each.found.requirement for _, _, each in shown]
        low, high = axes.dataLim.intervalx
        for limit in sorted({each.time_ns for each in requirements if each.time_ns < 30 * high}):
            axes.axvline(limit, color=style.INK, linewidth=1.2, label=f"limit, {duration(limit)}")
            low, high = min(low, limit), max(high, limit)
        for required in (each for each in requirements if each.probability):
            axes.plot(required.time_ns, required.limit, "D", color=style.INK)
        log = high > 30 * low > 0
        if not log:
            axes.set_xlim(0, 1.04 * high or 1)
        first = requirements[0]
        title = {"tasks": "Response", "interrupts": "Latency"}.get(first.table, "End to end")
        style.time_axis(axes, "x", "Age" if first.kind == "age" else title, high, log)
        style.number_axis(axes, "y", "Probability of reaching it", log=True)
        figure.legend(loc="outside upper left", ncols=3 if max(map(len, evidence)) < 18 else 2)
    return figure


def _plots(design: CheckedDesign) -> Iterator[tuple[Requirement, Picture]]:
    for each in design.evidence[:MOST_PLOTS]:
        requirement = each.found.requirement
        title = "How often it takes how long"
        if each.rare and each.rare.curve:
            estimated = exceedance_plot(requirement, each.rare)
            estimated.set_size_inches(PLOT_INCHES)
            estimated.axes[0].set_title("", loc="left")
            yield requirement, picture(estimated, title, "It must pass below the red mark.")
        elif figure := exceedance_overlay({"simulated": each}):
            yield requirement, picture(figure, title, "The curve's end is no bound.")


def write_signoff(check: Check, path: Path, provenance: Provenance) -> None:
    design = checked_design(check)
    page = render_page(
        "signoff.html",
        name=Path(check.scenario.where).name,
        design=design,
        plots=dict(_plots(design)),
        platforms=basis.measurements([("", design.system)]),
        provenance=provenance,
    )
    write_file(path, page)
