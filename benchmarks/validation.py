"""Measure what each choice made with the judged data in view is worth, and rewrite the figures.

It writes validation/suites/choices.json, docs/validation.png, and the tables between the markers
of the manual's validation page and the README. It takes about a minute.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

from hyperlag.calibration.fitting import cases as trends
from hyperlag.calibration.fitting import frames
from hyperlag.cli import formatting
from hyperlag.cli.formatting import baseline_passes, error_size, passes, percent
from hyperlag.cli.report.style import save_figure
from hyperlag.cli.report.validation import overview, times_of
from hyperlag.model.base.serialization import plain
from hyperlag.model.measurements.runs import Run
from hyperlag.validation.cases import Case
from hyperlag.validation.run import profiles_without_suite, run_suite, validate
from hyperlag.validation.suites import fresh, fresh_predictions, neighbours, sead3, zcu104_shared
from hyperlag.validation.verdicts import CHOICES, ModelChoice, Score, SuiteResult, Validation, score

ROOT = Path(__file__).parent.parent
Selection = Callable[[SuiteResult], Sequence[Case]]


def stalls_on_any_core(probes: Sequence[Run]) -> fresh_predictions.Profiles:
    profiles = fresh_predictions.fit(probes)
    stalls = {
        name: stall.model_copy(update={"idle_only": False})
        for name, stall in profiles.tasks.stalls.items()
    }
    return replace(profiles, tasks=profiles.tasks.model_copy(update={"stalls": stalls}))


def pings_with(key: str, value: str) -> AbstractContextManager[Any]:
    calibrated = sead3._calibrated

    def changed(*arguments: Any) -> Any:
        scenario, tasks = calibrated(*arguments)
        return scenario.with_settings({f"interrupts.ethernet.{key}": value}), tasks

    return patch.object(sead3, "_calibrated", changed)


def shared_cores_trapping() -> AbstractContextManager[Any]:
    scenario_of = zcu104_shared.scenario_of
    return patch.object(
        zcu104_shared,
        "scenario_of",
        lambda measured: scenario_of(measured).with_settings({"hypervisor.vwfi": "trap"}),
    )


def groups(*keys: str) -> Selection:
    return lambda suite: suite.cases_of(*keys)


def campaign(name: str) -> Selection:
    return lambda suite: [c for c in suite.findings.cases if c.labels["campaign"] == name]


def measure_choices(suites: dict[str, SuiteResult]) -> Iterator[ModelChoice]:
    def without(
        name: str,
        change: AbstractContextManager[Any],
        choice: str,
        alternative: str,
        selections: dict[str, Selection],
    ) -> Iterator[ModelChoice]:
        with change:
            changed = run_suite(name)
        for title, select in selections.items():
            scores = score(select(suites[name])), score(select(changed))
            yield ModelChoice(name, choice, alternative, title, *scores)

    yield from without(
        "minnowboard",
        patch.object(frames, "_on_floor", lambda pixels, _: np.zeros(len(pixels), dtype=bool)),
        "The smallest frames lie on a floor",
        "one trend through all sizes",
        {"MinnowBoard KVM, mean frame time": groups("kvm")},
    )
    yield from without(
        "minnowboard",
        patch.object(trends, "_worse", lambda differences, _: differences.mean() > 1e-6),
        "The frame fit takes the simplest trend within two standard errors of the best",
        "the lowest cross-validated error",
        {"MinnowBoard, all mean frame times": groups("native", "docker", "kvm")},
    )
    yield from without(
        "sead3",
        pings_with("period", "50.3ms"),
        "Pings are assumed to come every 50.1 ms",
        "every 50.3 ms",
        {"SEAD-3, the 36 cells": groups("isolation", "ping", "preempted")},
    )
    yield from without(
        "sead3",
        pings_with("offset", "21.07ms"),
        "The first ping is assumed to come as a frame starts",
        "21.07 ms later",
        {"SEAD-3, the 36 cells": groups("isolation", "ping", "preempted")},
    )
    yield from without(
        "imx95",
        patch.dict(trends.CURVED, trends.LINEAR, clear=True),
        "Two loads are interpolated geometrically",
        "a straight line",
        {"i.MX95, all cases": groups("mean", "p99", "max")},
    )
    yield from without(
        "imx95-neighbours",
        patch("hyperlag.calibration.fitting.calibrate.find_knee", lambda *_: None),
        "Counts of neighbours are interpolated along a memory probe",
        "a curve in the count alone",
        {"i.MX95, wake-ups beside 3 VMs": groups("mean", "p99")},
    )
    yield from without(
        "zcu104-shared",
        shared_cores_trapping(),
        "Idle vCPUs are assumed to keep their cores (vwfi=native)",
        "they block",
        {"ZCU104, shared cores under credit2": groups("credit2_shared")},
    )
    yield from without(
        "fresh",
        patch.object(fresh, "fit", stalls_on_any_core),
        "Some stalls strike only a halted core (idle_only)",
        "they strike any core",
        {
            "The campaign that led to it": campaign("2026-12-25-1217"),
            "The campaign measured afterwards": campaign("2026-12-25-1229"),
        },
    )
    cases, ratios = suites["fresh"].findings.cases, suites["fresh"].cases_of("frame_ratio")
    yield ModelChoice(
        "fresh",
        "Frame times are also judged as ratios to a calibrated size",
        "as times alone",
        "All campaigns",
        score(cases),
        score([case for case in cases if case not in ratios]),
    )


def table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [columns, ["---"] * len(columns), *rows]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


def trust_table(validation: Validation) -> str:
    rows: list[Sequence[str]] = []
    for suite in validation.suites:
        title = f"**{suite.criteria.platform}** ({formatting.evidence(suite.trust)})"
        rows.append((title, "", "", f"**{passes(suite.score)}**", baseline_passes(suite.score), ""))
        rows += [
            (
                row.group.title,
                formatting.rating(row),
                formatting.error_range(row),
                passes(row.score),
                baseline_passes(row.score),
                f"{error_size(row.score.mean_error, row.group)} "
                f"({error_size(row.score.baseline_mean_error, row.group)})".replace("- (-)", "-"),
            )
            for row in suite.trust
        ]
    columns = ("Quantity", "Trust it?", "Errors", "Pass", "Baseline passes")
    names = ", ".join(f"`{name}`" for name in profiles_without_suite())
    closing = f"\nNo suite judges the bundled profiles {names}.\n" if names else ""
    return table((*columns, "Mean error (baseline's)"), rows) + closing


def headline_counts(suite: SuiteResult) -> tuple[str, str]:
    counts = suite.findings.counts
    if suite.name == "xen":
        return f"{counts[0].passed} of {counts[0].judged} recordings", str(
            counts[0].baseline_passed
        )
    written = [f"{c.passed} of {c.judged}" for c in counts if c.title.endswith("beforehand")]
    campaigns = f" (predicted beforehand: {', '.join(written)})" if written else ""
    return passes(suite.score) + campaigns, baseline_passes(suite.score)


def headline_table(validation: Validation) -> str:
    rows = [
        (
            suite.criteria.platform,
            ", ".join(suite.trust[0].origins),
            *headline_counts(suite),
            "<br>".join(
                f"{row.group.title}: {formatting.error_range(row)}"
                for row in suite.trust
                if row.rating == "no"
            )
            or "-",
        )
        for suite in validation.suites
        if suite.score.judged
    ]
    columns = ("Platform", "Data", "Within tolerance", "A trivial baseline")
    return table((*columns, "Not to be trusted, with the errors"), rows)


def choices_table(choices: Iterable[ModelChoice]) -> str:
    def cell(one: Score) -> str:
        error = "" if one.mean_error is None else f", mean error {percent(one.mean_error, 2)}"
        return passes(one) + error

    rows = [
        (c.choice, c.alternative, c.compared, cell(c.with_it), cell(c.without_it)) for c in choices
    ]
    return table(("Choice", "Instead of", "Cases", "With it", "Without it"), rows)


def counts_table(suite: SuiteResult) -> str:
    rows = [
        (c.title, f"{c.passed} of {c.judged}", c.baseline_passed) for c in suite.findings.counts
    ]
    return table(("Counted", "Pass", "Baseline passes"), rows)


def neighbours_table(suites: Iterable[SuiteResult]) -> str:
    rows = [
        (suite.name, group.title, len(cases), *map(percent, neighbours.median_errors(cases)))
        for suite in suites
        for key, group in suite.criteria.groups.items()
        if (cases := suite.cases_of(key)) and neighbours.UNLOADED in cases[0].labels
    ]
    return table(("Suite", "Quantity", "Cases", "Model", "Nearest run", "Unloaded run"), rows)


def rewrite(path: Path, **tables: str) -> None:
    text = path.read_text()
    for name, content in tables.items():
        before, _, after = re.split(f"(?s)<!-- {name} -->(.*?)<!-- end -->", text)
        text = f"{before}<!-- {name} -->\n\n{content}\n<!-- end -->{after}"
    path.write_text(text)


def main() -> None:
    validation = validate()
    suites = {suite.name: suite for suite in validation.suites}
    choices = list(measure_choices(suites))
    CHOICES.write_text(json.dumps(plain(choices), indent=1) + "\n")
    rewrite(
        ROOT / "docs" / "explanation" / "validation.md",
        trust=trust_table(validation),
        choices=choices_table(choices),
        neighbours=neighbours_table(validation.suites),
        campaigns=counts_table(suites["fresh"]),
        recordings=counts_table(suites["xen"]),
    )
    rewrite(ROOT / "README.md", validation=headline_table(validation))
    timed = [suite for suite in validation.suites if times_of(suite)]
    save_figure(overview(timed), ROOT / "docs" / "validation.png", dpi=100)


if __name__ == "__main__":
    main()
