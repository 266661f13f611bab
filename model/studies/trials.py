"""Simulations and analyses that are complete in themselves, so that any worker can run them."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from hyperlag.model.analysis import Analysis, analyze
from hyperlag.model.base.errors import HyperlagError, InputError
from hyperlag.model.base.verdicts import Conclusion
from hyperlag.model.base.workers import Workers
from hyperlag.model.platform.profile import Profile
from hyperlag.model.scenario.schema import Scenario
from hyperlag.model.simulation.results import Result
from hyperlag.model.simulation.run import simulate
from hyperlag.model.studies.metrics import Figure, bound_figures, simulated_figures

Method = Literal["simulation", "analysis"]
_SECTIONS = (
    "requirements",
    "tasks",
    "vms",
    "interrupts",
    "cameras",
    "chains",
    "power",
    "phasing",
    "warnings",
)
_NO_VERDICT = Conclusion("inconclusive", "the run gave no verdict")


@dataclass(frozen=True)
class Trial:
    """It holds its profile and samples, so the worker needs none of the user's files."""

    scenario: Scenario
    profile: Profile
    method: Method = "simulation"

    def replication(self, number: int) -> "Trial":
        """Replication 0 has the scenario's own seed, and the others follow it."""
        seed = (self.scenario.seed + number) % 2**63
        return replace(self, scenario=self.scenario.model_copy(update={"seed": seed}))


@dataclass(frozen=True)
class Outcome:
    """What a study keeps of a trial: little enough to send between machines and to store."""

    figures: tuple[Figure, ...] = ()
    warnings: tuple[str, ...] = ()
    document: Mapping[str, object] = field(default_factory=dict)
    """The main parts of what `simulate --json` or `analyze --json` gives."""
    conclusion: Conclusion = _NO_VERDICT
    error: str | None = None


def run_trial(trial: Trial) -> Outcome:
    result: Analysis | Result
    try:
        if trial.method == "analysis":
            result = analyze(trial.scenario, trial.profile)
            figures = tuple(bound_figures(result))
        else:
            result = simulate(trial.scenario, profile=trial.profile)
            figures = tuple(simulated_figures(result))
    except HyperlagError as error:
        return Outcome(error=str(error))
    except Exception as error:  # even a fault of ours must not cost the other points
        return Outcome(error=f"failed with {error!r}; please report this, with the scenario")
    document = {name: part for name, part in result.to_json().items() if name in _SECTIONS}
    return Outcome(figures, result.warnings, document, Conclusion(result.verdict, result.reason))


def run_trials(
    trials: Iterable[tuple[int, Trial]], workers: Workers
) -> Iterator[tuple[int, Outcome]]:
    """Takes numbered trials as it needs them, and yields their outcomes in any order."""
    return workers.unordered(run_trial, trials, lost=lambda reason: Outcome(error=reason))


def run_all(
    trials: Iterable[Trial], count: int, workers: Workers, progress: Callable[[float], None] | None
) -> Iterator[tuple[int, Outcome]]:
    """For a study that needs every trial, so that one error ends it."""
    for done, (number, outcome) in enumerate(run_trials(enumerate(trials), workers), 1):
        if outcome.error is not None:
            raise InputError(outcome.error)
        if progress:
            progress(done / count)
        yield number, outcome
