"""The timer probe against cyclictest, and predictions against real task sets.

Run it as root on a quiet machine. It takes about five minutes.
"""

import argparse
import json
import shutil
import subprocess
import tempfile
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from statistics import median

from hyperlag.calibration.harness.catalog import open_target
from hyperlag.calibration.harness.linux_probes import read_output
from hyperlag.calibration.harness.plan import Plan
from hyperlag.calibration.harness.runner import Runner, Step
from hyperlag.cli.formatting import error_size, passes, quantity, signed_error, tolerance
from hyperlag.model.measurements.statistics import Stats
from hyperlag.validation.cases import Case
from hyperlag.validation.run import validate
from hyperlag.validation.suites.fresh import STORED

REPEATS = 3


def cyclictest(core: int, loops: int) -> Stats:
    options = f"--default-system -m -q -N -v -p 80 -i 1000 -t 1 -a {core} -l {loops}".split()
    output = subprocess.run(["cyclictest", *options], capture_output=True, check=True).stdout
    return read_output(output).series["0"].stats


def compare_with_cyclictest(folder: Path, loops: int) -> None:
    probe = {"probe": "timer", "tunings": ["fifo"], "duration": f"{loops}ms", "warmup": "0ms"}
    plan = Plan.from_document({"measurements": {"idle": probe}})
    found: dict[str, list[Stats]] = {"hyperlag": [], "cyclictest": []}
    with closing(open_target("local")) as target:
        runner = Runner(plan, target, target.survey(), folder)
        for repeat in range(1, REPEATS + 1):
            step = Step("idle", "none", "fifo", repeat)
            found["hyperlag"].append(runner.run([step]).runs[step].series["wakeup"].stats)
            found["cyclictest"].append(cyclictest(max(runner.survey.cores), loops))
    print(f"Wake-up of an idle core, in us: {REPEATS} alternating runs of {loops} samples")
    for statistic in ("p50", "p90", "p99"):
        ours, theirs = ([getattr(s, statistic) / 1000 for s in runs] for runs in found.values())
        spread = max(max(runs) - min(runs) for runs in (ours, theirs))
        verdict = "within" if abs(median(ours) - median(theirs)) <= spread else "BEYOND"
        print(
            f"  {statistic}: hyperlag {median(ours):.1f} ({min(ours):.1f}-{max(ours):.1f}), "
            f"cyclictest {median(theirs):.1f} ({min(theirs):.1f}-{max(theirs):.1f}), "
            f"ratio {median(ours) / median(theirs):.2f}, {verdict} the run-to-run spread"
        )


def compact(campaign: Path) -> None:
    """Make it small enough to bundle. Every job stays in its histogram; only their order goes."""
    for path in (*campaign.glob("probes/*.json"), *campaign.glob("workloads/*.json")):
        run = json.loads(path.read_text())
        if path.parent.name == "workloads":
            for series in run["series"].values():
                series.pop("samples", None)
        path.write_text(json.dumps(run, separators=(",", ":")) + "\n")


def store(campaign: Path) -> None:
    keep = STORED / campaign.name.removeprefix("fresh-")
    compact(shutil.copytree(campaign, keep, ignore=shutil.ignore_patterns("plans")))


def show(cases: Iterable[Case]) -> None:
    for case in cases:
        figures = (case.predicted, case.measured, case.baseline)
        predicted, measured, baseline = (quantity(value, case.group.unit) for value in figures)
        print(
            f"  {case.name}: predicted {predicted}, measured {measured} "
            f"({signed_error(case.error)}), baseline {baseline}: {case.verdict}"
        )


def run_task_sets(folder: Path, keep: bool) -> None:
    (suite,) = validate(["fresh"], folder=folder).suites
    if keep:
        store(next(folder.glob("fresh-*")))
    for row in suite.trust:
        group, score = row.group, row.score
        print(
            f"{group.title} ({tolerance(group)}): {passes(score)} pass; mean error "
            f"{error_size(score.mean_error, group)}, "
            f"baseline {error_size(score.baseline_mean_error, group)}"
        )
        show(case for case in suite.findings.cases if case.group == group)
    print(*suite.findings.notes, sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["cyclictest", "task-sets"])
    parser.add_argument("--loops", type=int, default=5000, help="wake-ups in each run")
    parser.add_argument("--keep", action="store_true", help="add the campaign to the stored ones")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.only != "task-sets":
            compare_with_cyclictest(Path(folder, "timer"), options.loops)
        if options.only != "cyclictest":
            run_task_sets(Path(folder), options.keep)


if __name__ == "__main__":
    main()
