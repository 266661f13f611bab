"""The `xen` suite's recordings on several cores, where schedules are chaotic.

Each has five real runs. The median of three simulations is held against their range.
"""

from collections.abc import Iterator, Sequence
from statistics import median
from typing import Any, Literal

from hyperlag.model.base.description import Description, Origin
from hyperlag.model.base.units import write_duration
from hyperlag.model.scenario.schema import Scenario
from hyperlag.validation.cases import Case
from hyperlag.validation.suites import Context

_SIMULATED_RUNS = (0, 2, 4)
BATCHES = {
    "cores": "Several cores: in view while the model was corrected",
    "cores-blind": "Several cores: credit, drawn at random and made afterwards",
}


class RepeatedGuest(Description):
    """One figure for each run."""

    shares: tuple[float, ...]
    means_ns: tuple[int, ...] = ()
    maxima_ns: tuple[int, ...] = ()


class RepeatedRecording(Description):
    name: str
    batch: Literal["cores", "cores-blind"]
    scenario: dict[str, Any]
    """The first run. Each VM has one task, named "load"."""
    guests: dict[str, RepeatedGuest]


class RepeatedRecordings(Description):
    version: Literal[1]
    origin: Origin
    source: str
    recordings: tuple[RepeatedRecording, ...]


def baselines(scenario: Scenario) -> tuple[dict[str, float], dict[str, float]]:
    """Each guest's share and response with no scheduler: no sleeper waits, and busy guests
    divide the rest equally."""
    shares, responses = {}, {}
    for name, vm in scenario.vms.items():
        task = vm.tasks["load"]
        if task.cost and task.period:
            responses[name] = task.cost.expectation
            shares[name] = responses[name] / task.period
    busy = scenario.vms.keys() - shares.keys()
    left = max(scenario.platform.cores - sum(shares.values()), 0)
    return shares | {name: min(left / len(busy), 1) for name in busy}, responses


def _as_in_run(scenario: Scenario, run: int) -> Scenario:
    """The recorder moves each guest's phase a little from run to run."""
    offsets = {
        f"vms.{name}.tasks.load.offset": vm.tasks["load"].offset + run * 37 * number % 200 * 1000
        for number, (name, vm) in enumerate(scenario.vms.items(), 1)
    }
    return scenario.with_settings({key: write_duration(time) for key, time in offsets.items()})


def _middle(figures: Sequence[float | None]) -> float | None:
    known = [figure for figure in figures if figure is not None]
    return median(known) if len(known) == len(figures) else None


def compare_repeated(
    context: Context, recording: RepeatedRecording, origin: Origin
) -> Iterator[Case]:
    """Each guest's share, and each sleeper's mean and longest response."""
    scenario = Scenario.from_document(recording.scenario, recording.name)
    results = [context.simulate(_as_in_run(scenario, run)) for run in _SIMULATED_RUNS]
    shares, unhindered = baselines(scenario)
    for vm, guest in recording.guests.items():
        responses = [result.tasks[f"{vm}.load"].response_ns for result in results]
        figures: list[tuple[str, str, Sequence[float], list[float | None]]] = [
            ("share", "share of a core", guest.shares, [r.vms[vm].cpu_share for r in results]),
            ("mean", "mean response", guest.means_ns, [each.mean for each in responses]),
            ("maximum", "maximum response", guest.maxima_ns, [each.max for each in responses]),
        ]
        for key, quantity, real, simulated in figures:
            if real:
                yield Case(
                    group=context.criteria.groups[f"cores_{key}"],
                    name=f"{recording.name} on {scenario.platform.cores} cores, {vm}: {quantity}",
                    predicted=_middle(simulated),
                    baseline=shares[vm] if key == "share" else unhindered[vm],
                    measured=median(real),
                    measured_range=(min(real), max(real)),
                    origin=origin,
                    fitted_on=(),
                    held_out=True,
                    labels={
                        "scheduler": scenario.hypervisor.scheduler,
                        "recording": recording.name,
                        "batch": recording.batch,
                    },
                )
