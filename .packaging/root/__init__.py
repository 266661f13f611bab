"""hyperlag: will a real-time task in a virtual machine meet its deadline?

This file names the whole public API; docs/reference/api.md describes it. Names are imported on
first use, so that a simulation does not wait for SciPy or matplotlib.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

_EXPORTS = {
    "model.base.errors": ["HyperlagError", "InputError", "TargetError"],
    "model.base.workers": ["on_cluster", "on_cores"],
    "model.scenario.schema": ["Scenario", "load_scenario", "parse_scenario"],
    "model.platform.profile": ["Profile", "load_profile"],
    "model.simulation.results": ["Result"],
    "model.simulation.run": ["simulate"],
    "model.simulation.environment": ["Simulation"],
    "model.simulation.reference.setup": ["ReferenceModel"],
    "model.machine.policies.base": ["Policy", "Processor", "Unit"],
    "model.machine.policies.ranked": ["RankedPolicy"],
    "model.schedulers.base": ["Scheduler"],
    "model.schedulers.table": ["register_scheduler"],
    "model.base.description": ["Description", "Duration", "PositiveDuration"],
    "model.analysis": ["Analysis", "analyze"],
    "model.analysis.sizing": ["least_budget"],
    "model.studies.check": ["Check", "check"],
    "model.studies.compare": ["Comparison", "compare"],
    "model.studies.grid": ["grid"],
    "model.studies.sweep": ["sweep"],
    "model.studies.tuning.capacity": ["maximize"],
    "model.studies.tuning.search": ["tune"],
    "model.measurements.runs": ["Run", "Series", "save_run"],
    "calibration.readers": ["read_measurements"],
    "model.uncertainty": ["perturbed"],
    "calibration.empirical": ["empirical"],
    "calibration.fitting.bundled": ["bundled_runs"],
    "calibration.fitting.calibrate": ["calibrate", "save_profile"],
    "calibration.fitting.setup": ["Setup"],
    "calibration.wcet": ["estimate_wcet"],
    "validation.run": ["validate"],
    "cli.report.assertions": ["assert_met"],
    "cli.report.axes": ["plot"],
    "model.studies.sensitivity": ["sensitivity"],
    "model.studies.tasksets": ["TaskSetParameters", "acceptance"],
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names}

if TYPE_CHECKING:
    from hyperlag.calibration.empirical import empirical as empirical
    from hyperlag.calibration.fitting.bundled import bundled_runs as bundled_runs
    from hyperlag.calibration.fitting.calibrate import calibrate as calibrate
    from hyperlag.calibration.fitting.calibrate import save_profile as save_profile
    from hyperlag.calibration.fitting.setup import Setup as Setup
    from hyperlag.calibration.readers import read_measurements as read_measurements
    from hyperlag.calibration.wcet import estimate_wcet as estimate_wcet
    from hyperlag.cli.report.assertions import assert_met as assert_met
    from hyperlag.cli.report.axes import plot as plot
    from hyperlag.model.analysis import Analysis as Analysis
    from hyperlag.model.analysis import analyze as analyze
    from hyperlag.model.analysis.sizing import least_budget as least_budget
    from hyperlag.model.base.description import Description as Description
    from hyperlag.model.base.description import Duration as Duration
    from hyperlag.model.base.description import PositiveDuration as PositiveDuration
    from hyperlag.model.base.errors import HyperlagError as HyperlagError
    from hyperlag.model.base.errors import InputError as InputError
    from hyperlag.model.base.errors import TargetError as TargetError
    from hyperlag.model.base.workers import on_cluster as on_cluster
    from hyperlag.model.base.workers import on_cores as on_cores
    from hyperlag.model.machine.policies.base import Policy as Policy
    from hyperlag.model.machine.policies.base import Processor as Processor
    from hyperlag.model.machine.policies.base import Unit as Unit
    from hyperlag.model.machine.policies.ranked import RankedPolicy as RankedPolicy
    from hyperlag.model.measurements.runs import Run as Run
    from hyperlag.model.measurements.runs import Series as Series
    from hyperlag.model.measurements.runs import save_run as save_run
    from hyperlag.model.platform.profile import Profile as Profile
    from hyperlag.model.platform.profile import load_profile as load_profile
    from hyperlag.model.scenario.schema import Scenario as Scenario
    from hyperlag.model.scenario.schema import load_scenario as load_scenario
    from hyperlag.model.scenario.schema import parse_scenario as parse_scenario
    from hyperlag.model.schedulers.base import Scheduler as Scheduler
    from hyperlag.model.schedulers.table import register_scheduler as register_scheduler
    from hyperlag.model.simulation.environment import Simulation as Simulation
    from hyperlag.model.simulation.reference.setup import ReferenceModel as ReferenceModel
    from hyperlag.model.simulation.results import Result as Result
    from hyperlag.model.simulation.run import simulate as simulate
    from hyperlag.model.studies.check import Check as Check
    from hyperlag.model.studies.check import check as check
    from hyperlag.model.studies.compare import Comparison as Comparison
    from hyperlag.model.studies.compare import compare as compare
    from hyperlag.model.studies.grid import grid as grid
    from hyperlag.model.studies.sensitivity import sensitivity as sensitivity
    from hyperlag.model.studies.sweep import sweep as sweep
    from hyperlag.model.studies.tasksets import TaskSetParameters as TaskSetParameters
    from hyperlag.model.studies.tasksets import acceptance as acceptance
    from hyperlag.model.studies.tuning.capacity import maximize as maximize
    from hyperlag.model.studies.tuning.search import tune as tune
    from hyperlag.model.uncertainty import perturbed as perturbed
    from hyperlag.validation.run import validate as validate
else:
    __all__ = sorted(_MODULES)

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'hyperlag' has no attribute {name!r}")
        return getattr(import_module(f"hyperlag.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
