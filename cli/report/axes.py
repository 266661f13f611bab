"""`hyperlag.plot`: a result on the caller's axes, which keep the caller's style."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from matplotlib.axes import Axes
from matplotlib.text import Text

from hyperlag.calibration.wcet import Wcet
from hyperlag.cli.formatting import duration, requirement_row
from hyperlag.cli.report import style
from hyperlag.cli.report.distributions import draw_tail
from hyperlag.cli.report.rare import draw_rare_misses
from hyperlag.cli.report.study import draw_acceptance, draw_sensitivity
from hyperlag.cli.report.sweep import draw_figure
from hyperlag.cli.report.tail import draw_estimate, draw_samples
from hyperlag.cli.report.validation import draw_times
from hyperlag.model.analysis.results import Analysis
from hyperlag.model.base.errors import InputError, suggest
from hyperlag.model.measurements.runs import Run
from hyperlag.model.scenario.requirements import Assessment, worst_first
from hyperlag.model.simulation.results import Result
from hyperlag.model.studies.check import Check
from hyperlag.model.studies.compare import Comparison
from hyperlag.model.studies.sensitivity import SensitivityStudy
from hyperlag.model.studies.sweep import Sweep
from hyperlag.model.studies.tasksets import AcceptanceStudy
from hyperlag.validation.verdicts import Validation

_CURVES, _BARS, _LONGEST_BAR = 8, 16, 150
_COLOURS = {"met": style.SKY, "inconclusive": style.YELLOW, "failed": style.ORANGE}


def plot(
    result: object,
    ax: Axes | None = None,
    *,
    subject: str | None = None,
    metric: str | None = None,
    label: str | None = None,
) -> Axes:
    """Draw a result on `ax`, or on a new pyplot figure, and return the axes.

    `subject` picks a task, "chains.NAME" or "interrupts.NAME", a run's series, or the profile of an
    acceptance study. `metric` picks a sweep's figure, like "max". `label` names a simulation's or
    a run's curves, to tell several results apart on the same axes.
    """
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    theirs = {text: text.get_text() for text in ax.findobj(Text)}
    _draw(ax, result, subject, metric, label)
    if ax.get_legend_handles_labels()[0]:
        ax.legend(fontsize="small")
    for text in ax.findobj(Text):
        if theirs.get(text) != text.get_text():
            text.set(parse_math=False, usetex=False)  # a name is no formula
    return ax


def _draw(
    axes: Axes, result: object, subject: str | None, metric: str | None, label: str | None
) -> None:
    match result:
        case Result():
            names = [_chosen(subject, result.subjects)] if subject else list(result.subjects)
            prefix = f"{label}: " if label else ""
            _curves(axes, {prefix + name: (result, name) for name in names[:_CURVES]})
            axes.set_title(_title("Simulated", len(names), _CURVES))
        case Check() if subject:
            _evidence(axes, result, subject, label)
        case Check() | Analysis():
            if subject:
                _chosen(subject, [each.subject for each in result.requirements])
            _margins(axes, [e for e in result.requirements if subject in (None, e.subject)])
        case Comparison():
            runs = {name: each.check.simulation for name, each in result.variants.items()}
            found = worst_first([e for v in result.variants.values() for e in v.check.requirements])
            timed = [name for run in runs.values() for name in run.subjects]
            name = _chosen(subject, [each.subject for each in found] + timed)
            _curves(axes, {key: (run, name) for key, run in runs.items() if name in run.subjects})
            axes.set_title(f"{style.label(name)}, simulated")
        case Sweep():
            keys = list(dict.fromkeys(key for each in result.results for key in each.figures))
            named = {key: key[1] if key[0] == "task" else f"{key[0]}s.{key[1]}" for key in keys}
            keys = [*result.headline(), *keys]
            name = _chosen(subject, [named[k] for k in keys if subject or metric in (None, k[2])])
            own = {key[2]: key for key in keys if named[key] == name}
            draw_figure(axes, result, own[_chosen(metric, own)])
        case Run():
            name, series = result.pick(subject)
            basis = "" if series.values or series.samples else ", interpolated from a summary"
            draw_samples(axes, series, style.label(label or name) + basis, colour=None)
            _exceedance_axes(axes)
        case Wcet():
            if result.declined:
                raise InputError(f"there is no estimate to draw: {result.declined}")
            draw_estimate(axes, result)
            _exceedance_axes(axes)
        case SensitivityStudy():
            draw_sensitivity(axes, replace(result, effects=result.effects[:_CURVES]))
        case AcceptanceStudy():
            profile = _chosen(subject, [cell.profile for cell in result.cells])
            draw_acceptance(axes, result, profile)
        case Validation():
            draw_times(axes, result.suites)
        case _:
            raise TypeError(
                f"a {type(result).__name__} has no plot; give the result of simulate, analyze, "
                "check, compare, sweep, a study or validate, a run, or a worst-case estimate"
            )


def _chosen(name: str | None, names: Sequence[str] | Mapping[str, object]) -> str:
    """By default the first."""
    if not names:
        raise InputError("the result holds no such figure to draw; see its to_frame()")
    if name is not None and name not in names:
        raise InputError(f'the result has no "{name}"; {suggest(name, dict.fromkeys(names))}')
    return name or next(iter(names))


def _title(title: str, count: int, most: int) -> str:
    return title if count <= most else f"{title}: the worst {most} of {count:,}"


def _exceedance_axes(axes: Axes) -> None:
    low, high = axes.dataLim.intervalx
    style.time_axis(axes, "x", "Time", high, log=bool(high > 30 * low > 0))
    style.number_axis(axes, "y", "Share at or above", log=True)


def _curves(axes: Axes, curves: Mapping[str, tuple[Result, str]]) -> None:
    """A curve holds only the jobs that completed, so its label counts every miss."""
    deadlines = {result.subjects[name].deadline_ns for result, name in curves.values()} - {None}
    for title, (result, name) in curves.items():
        found = result.subjects[name]
        text = style.label(title) + (f", {found.missed:,} missed" if found.missed else "")
        if found.histogram.values:
            draw_tail(axes, found.histogram, None, text)
        else:
            axes.plot([], [], label=f"{text}, none completed")
        if found.deadline_ns:  # in its curve's colour, unless they all share it
            colour = axes.lines[-1].get_color() if len(deadlines) > 1 else style.INK
            mark = "deadlines" if len(deadlines) > 1 else f"deadline, {duration(found.deadline_ns)}"
            listed = mark in axes.get_legend_handles_labels()[1]
            axes.axvline(found.deadline_ns, color=colour, ls=":", label="" if listed else mark)
    _exceedance_axes(axes)


def _evidence(axes: Axes, result: Check, subject: str, label: str | None) -> None:
    """The estimated curve where there is one, as it reaches further than the simulated."""
    for each in result.requirements:
        if each.subject == subject and each.kind == "miss_probability":
            found = getattr(result, each.requirement.table).get(each.requirement.name)
            if found and found.rare_misses and found.rare_misses.curve:
                draw_rare_misses(axes, each.requirement, found.rare_misses)
                return
    _draw(axes, result.simulation, subject, None, label)


def _margins(axes: Axes, assessments: Sequence[Assessment]) -> None:
    shown = worst_first(assessments)[:_BARS]
    for row, each in enumerate(shown):
        _, _, limit, value, _, evidence, verdict = requirement_row(each)
        used = 0 if each.margin is None else min(100 * (1 - each.margin), _LONGEST_BAR)
        axes.barh(row, used, 0.7, color=_COLOURS[each.verdict])
        found = "no figure" if each.value is None else f"{value} against {limit}"
        axes.text(2, row, f"{verdict}: {found} ({evidence})", va="center", fontsize="small")
    names = [f"{style.label(e.subject)}\n{e.kind.replace('_', ' ')}" for e in shown]
    axes.set_yticks(range(len(shown)), names, fontsize="small")
    axes.axvline(100, color=style.LIMIT, linestyle=":")
    axes.set(xlim=(0, _LONGEST_BAR), ylim=(max(len(shown), 1) - 0.4, -0.6))
    axes.set(xlabel="Part of the limit that is used (%)")
    axes.set_title(_title("Requirements", len(assessments), _BARS))
