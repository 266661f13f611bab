"""The suites. Each is a module with `run(context) -> SuiteFindings`, and a file NAME.toml."""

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
    "imx95-neighbours": "imx95_neighbours",
    "zcu104": "zcu104",
    "zcu104-shared": "zcu104_shared",
    "kv260": "kv260",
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
        """One run, as each experiment was, with 0 for any offset that is left out.

        That is right only where the phasing was known, has no effect, or drifts through all its
        values within the run. Suites predict through this, so that `settings` apply.
        """
        from hyperlag.model.simulation.run import run_once

        scenario = self.changed(scenario)
        self.seeds.add(scenario.seed)
        return run_once(scenario, profile, keep_jobs=keep_jobs)


def bundled_scenario(name: str, settings: Mapping[str, object] | None = None) -> Scenario:
    return load_scenario(bundled("scenarios", f"{name}.toml"), settings)
