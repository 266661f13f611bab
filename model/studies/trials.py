"""One simulation or analysis, complete in itself, so that any process or machine can run it."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

from hyperlag import __version__
from hyperlag.model.analysis import analyze
from hyperlag.model.base.errors import HyperlagError
from hyperlag.model.base.serialization import plain
from hyperlag.model.platform.profile import Profile
from hyperlag.model.scenario.schema import Scenario
from hyperlag.model.simulation.run import simulate

Method = Literal["simulation", "analysis"]
Outcome = dict[str, Any]
"""The JSON of a result, or {"error": message}."""
_SECTIONS = ("tasks", "vms", "interrupts", "cameras", "chains", "power", "warnings")


@dataclass(frozen=True)
class Trial:
    """It holds its profile and samples, so the worker needs none of the user's files."""

    scenario: Scenario
    profile: Profile
    method: Method = "simulation"
    version: str = __version__

    def replication(self, number: int) -> "Trial":
        """Replication 0 has the scenario's own seed, and the others follow it."""
        seed = (self.scenario.seed + number) % 2**63
        return replace(self, scenario=self.scenario.model_copy(update={"seed": seed}))


Runner = Callable[[Iterable[tuple[int, Trial]]], Iterator[tuple[int, Outcome]]]
"""Takes numbered trials as it needs them, and yields their outcomes in any order."""


def run_trial(trial: Trial) -> Outcome:
    if trial.version != __version__:
        return {"error": f"a worker has hyperlag {__version__}; install {trial.version} there"}
    try:
        if trial.method == "analysis":
            document = analyze(trial.scenario, trial.profile).to_json()
            return {name: document[name] for name in _SECTIONS if name in document}
        result = simulate(trial.scenario, profile=trial.profile)
        return {name: plain(getattr(result, name)) for name in _SECTIONS}
    except HyperlagError as error:
        return {"error": str(error)}
    except Exception as error:  # even a fault of ours must not cost the other points
        return {"error": f"failed with {error!r}; please report this, with the scenario"}


def run_here(trials: Iterable[tuple[int, Trial]]) -> Iterator[tuple[int, Outcome]]:
    return ((number, run_trial(trial)) for number, trial in trials)


def run_all(
    trials: Iterable[Trial], count: int, runner: Runner, progress: Callable[[float], None] | None
) -> list[Outcome]:
    """The outcomes in the order of the trials."""
    outcomes: dict[int, Outcome] = {}
    for number, outcome in runner(enumerate(trials)):
        outcomes[number] = outcome
        if progress:
            progress(len(outcomes) / count)
    return [outcomes[number] for number in range(len(outcomes))]
