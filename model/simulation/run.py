"""Simulating a scenario from start to end."""

from collections.abc import Callable, Mapping
from typing import Literal

from hyperlag.model.base.errors import InputError, suggest
from hyperlag.model.machine import COMPILED
from hyperlag.model.machine.policies.base import Policy
from hyperlag.model.platform.profile import Profile
from hyperlag.model.scenario.schema import Scenario
from hyperlag.model.scenario.system import System, resolve
from hyperlag.model.simulation.build import Build
from hyperlag.model.simulation.collect import collect
from hyperlag.model.simulation.results import Result
from hyperlag.model.simulation.size import refuse_endless_run

Engine = Literal["native", "simpy"]
ENGINES = ("native", "simpy")
STEPS_BETWEEN_REPORTS = 100_000 if COMPILED else 5_000


def prepare(
    scenario: Scenario,
    profile: Profile | None,
    policies: Mapping[str, Policy] | None,
    keep_jobs: bool,
    trace: tuple[int, int] | None,
) -> tuple[System, Build]:
    system = resolve(scenario, profile)
    refuse_endless_run(system)
    build = Build(system, policies)
    if keep_jobs:
        build.keep_samples()
    if trace is not None:
        build.keep_trace(*trace)
    return system, build


def simulate(
    scenario: Scenario,
    profile: Profile | None = None,
    *,
    engine: Engine = "native",
    policies: Mapping[str, Policy] | None = None,
    keep_jobs: bool = False,
    trace: tuple[int, int] | None = None,
    progress: Callable[[float], None] | None = None,
) -> Result:
    """Run the scenario. Both engines give the same result; the native one is faster.

    `profile` stands in for the one that the scenario names. `policies` replaces schedulers with
    fresh ones of your own, by pool ("default", or its name) or by guest ("vms.NAME"). `keep_jobs`
    keeps every job's times, in memory that grows with the run. `trace` is a window, in
    nanoseconds, in which to record what each core does. `progress` gets the fraction done.
    """
    if engine not in ENGINES:
        raise InputError(f'unknown engine "{engine}"; {suggest(engine, ENGINES)}')
    if engine == "simpy":
        from hyperlag.model.simulation.environment import Simulation

        simulation = Simulation(
            scenario, profile=profile, policies=policies, keep_jobs=keep_jobs, trace=trace
        )
        return simulation.run(progress)
    system, build = prepare(scenario, profile, policies, keep_jobs, trace)
    now = 0
    while now < scenario.duration:
        now = build.machine.run(now, STEPS_BETWEEN_REPORTS)
        if progress is not None:
            progress(min(now / scenario.duration, 1))
    build.machine.close()
    return collect(system, build)
