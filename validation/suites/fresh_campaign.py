"""A campaign of the fresh suite, in its order: probes, profile, predictions, workloads.

plans/             the two plans and the scenarios, as they were then
probes/            the runs that were calibrated from
profile.toml
predictions.json   written before the first workload ran
workloads/         the runs that are judged
"""

import json
import shutil
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from hyperlag.calibration.fitting.writing import save_profile
from hyperlag.calibration.harness.catalog import open_target
from hyperlag.calibration.harness.plan import load_plan
from hyperlag.calibration.harness.runner import Outcome, Runner, schedule
from hyperlag.model.base.description import check_version
from hyperlag.model.base.errors import TargetError
from hyperlag.model.base.files import bundled, read_text, write_file
from hyperlag.model.measurements.runs import Run, load_run
from hyperlag.validation.context import Context
from hyperlag.validation.suites.fresh_predictions import Prediction, Profiles, fit, predict

VERSION = 1
PLANS = bundled("validation", "suites", "fresh-plans")
_OPTIONAL = ("exit", "frames", "quota", "reserved", "tight")
"""Measurements that a target may lack; the others need only the right to run SCHED_FIFO."""


@dataclass(frozen=True)
class Campaign:
    probes: list[Run]
    profiles: Profiles
    predictions: list[Prediction]
    """By the model as it is now."""
    written: dict[tuple[str, str, str], float | None]
    """As written down at the time, by measurement, series and group."""
    written_at: str
    workloads: dict[str, list[Run]]
    """The repeats of each measurement."""
    skipped: dict[str, str]


def record(context: Context, folder: Path) -> Campaign:
    """Measure `context.target`, into a new folder."""
    probes, workloads = (load_plan(PLANS / f"{name}.toml") for name in ("probes", "workloads"))
    with closing(open_target(context.target or "local")) as target:
        survey = target.survey()
        shutil.copytree(PLANS, folder / "plans")
        runner = Runner(probes, target, survey, folder / "probes")
        first = _take(runner, lambda done: context.progress(0.3 * done))
        runs = _load_runs(runner.folder)
        profiles = fit(runs)
        save_profile(profiles.tasks, folder / "profile.toml")
        predictions = predict(context, runs, profiles, workloads)
        _write_down(predictions, folder / "predictions.json")
        runner = Runner(workloads, target, survey, folder / "workloads", runner.programs)
        second = _take(runner, lambda done: context.progress(0.3 + 0.7 * done))
    campaign = _assemble(folder, runs, profiles, predictions)
    return replace(campaign, skipped=first.skipped | second.skipped)


def replay(context: Context, folder: Path) -> Campaign:
    """Calibrate and predict anew from a stored campaign, so that the present model is judged."""
    runs = _load_runs(folder / "probes")
    profiles = fit(runs)
    workloads = load_plan(folder / "plans" / "workloads.toml")
    return _assemble(folder, runs, profiles, predict(context, runs, profiles, workloads))


def _take(runner: Runner, progress: Callable[[float], None]) -> Outcome:
    steps = schedule(runner.plan)

    def check_needs() -> None:
        for configuration, reason in runner.outcome.skipped.items():
            if configuration.partition(".")[0] not in _OPTIONAL:
                raise TargetError(f"the fresh suite needs {configuration}, but {reason}")

    def announce(index: int, step: object) -> None:
        check_needs()
        progress(index / len(steps))

    runner.run(steps, announce)
    check_needs()
    return runner.outcome


def _write_down(predictions: list[Prediction], path: Path) -> None:
    document = {
        "format": "hyperlag-predictions",
        "version": VERSION,
        "written": datetime.now(UTC).isoformat(timespec="seconds"),
        "predictions": [
            {key: value for key, value in asdict(one).items() if key != "histogram"}
            for one in predictions
        ],
    }
    write_file(path, json.dumps(document, indent=1) + "\n")


def _load_runs(folder: Path) -> list[Run]:
    return [load_run(path) for path in sorted(folder.glob("*.json"))]


def _assemble(
    folder: Path, probes: list[Run], profiles: Profiles, predictions: list[Prediction]
) -> Campaign:
    path = folder / "predictions.json"
    document = json.loads(read_text(path))
    check_version(document, VERSION, str(path))
    written = {
        (entry["measurement"], entry["series"], entry["group"]): entry["predicted"]
        for entry in document["predictions"]
    }
    workloads: dict[str, list[Run]] = {}
    for run in _load_runs(folder / "workloads"):
        workloads.setdefault(run.name.partition(".")[0], []).append(run)
    return Campaign(probes, profiles, predictions, written, document["written"], workloads, {})
