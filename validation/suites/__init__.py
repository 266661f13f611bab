"""The suites. Each is a module with `run(context) -> Findings`, and a data file NAME.toml."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from hyperlag.model.base.files import bundled
from hyperlag.model.platform.profile import Profile
from hyperlag.model.scenario.schema import Scenario, load_scenario
from hyperlag.model.simulation.results import Result
from hyperlag.validation.cases import Criteria

SUITES = {
    "minnowboard": "minnowboard",
    "ultrazed": "ultrazed",
    "sead3": "sead3",
    "kvm-tuning": "kvm_tuning",
    "xen": "xen",
    "imx95": "imx95",
    "fresh": "fresh",
}
"""Each suite's module, in the order of the report."""


@dataclass(frozen=True)
class Context:
    criteria: Criteria
    progress: Callable[[float], None] = lambda fraction: None
    """Takes the fraction of this suite that is done."""
    settings: Mapping[str, object] = field(default_factory=dict)
    """Changes to every scenario, which show that a wrong model is noticed."""
    measure: bool = False
    """The suite was asked for by name, so it may take new measurements."""
    target: str | None = None
    folder: Path | None = None
    """Where the report goes; new measurements belong below it."""
    seeds: set[int] = field(default_factory=set)

    def changed(self, scenario: Scenario) -> Scenario:
        return scenario.with_settings(self.settings) if self.settings else scenario

    def simulate(
        self, scenario: Scenario, profile: Profile | None = None, keep_jobs: bool = False
    ) -> Result:
        """Suites predict through this, so that `settings` apply and the seeds are recorded."""
        from hyperlag.model.simulation.run import simulate

        scenario = self.changed(scenario)
        self.seeds.add(scenario.seed)
        return simulate(scenario, profile=profile, keep_jobs=keep_jobs)


def aligned(scenario: Scenario) -> Scenario:
    """For an experiment whose phasing is known, or has no effect: a single run."""
    return scenario.model_copy(update={"phasing": "aligned"})


def bundled_scenario(name: str, settings: Mapping[str, object] | None = None) -> Scenario:
    return load_scenario(bundled("scenarios", f"{name}.toml"), settings)
