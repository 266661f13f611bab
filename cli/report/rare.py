"""The exceedance curve of a rare miss."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hyperlag.cli.formatting import duration
from hyperlag.cli.report import style
from hyperlag.model.scenario.requirements import Requirement
from hyperlag.model.simulation.rare.estimate import RareMisses
from hyperlag.model.simulation.rare.explanation import LOWEST_SHOWN


def draw_rare_misses(axes: Axes, requirement: Requirement, found: RareMisses) -> None:
    curve, interval, deadline = found.curve, found.probability, requirement.time_ns
    assert curve is not None
    lowest = min(LOWEST_SHOWN, requirement.limit / 10)
    axes.plot(curve.times_ns, curve.probabilities, color=style.PREDICTED, label="estimated")
    if found.measured_down_to:
        label = "beyond the measurements"
        axes.axhspan(
            lowest, found.measured_down_to, color=style.YELLOW, alpha=0.2, lw=0, label=label
        )
    if lowest < interval.high < 1:
        ends = [max(interval.low, lowest), interval.high]
        axes.plot([deadline] * 2, ends, "_-", color=style.INK, ms=9, label="95% interval")
    axes.axvline(deadline, color=style.LIMIT, linestyle=":", linewidth=1)
    label = f"required: {requirement.limit:g} at {duration(deadline)}"
    axes.plot(deadline, requirement.limit, "D", color=style.LIMIT, label=label)
    axes.set(yscale="log", ylim=(lowest, 2))
    axes.set_title(f"{style.label(requirement.subject)} misses with a probability of {interval}")
    largest = max(curve.times_ns[-1], deadline)
    title = "Response" if requirement.table == "tasks" else "Latency"
    style.time_axis(axes, "x", title, largest, log=largest > 30 * curve.times_ns[0])
    style.number_axis(axes, "y", "Probability of exceeding it", log=True)


def exceedance_plot(requirement: Requirement, found: RareMisses) -> Figure:
    """`found` must have a curve. The requirement is met if that passes below its mark."""
    with style.drawing(8, 4.2) as figure:
        axes = figure.subplots()
        draw_rare_misses(axes, requirement, found)
        axes.legend(loc="lower left")
    return figure
