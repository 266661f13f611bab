"""A campaign of rt-app task sets on this machine, which must be quiet. It needs root and rt-app.

`predict` calibrates, and writes the predictions into a new folder of hardware-runs/fresh/rt-app.
Commit that. `measure` then runs the task sets, stores the runs beside it, and shows the cases.
"""

import argparse
import sys
from datetime import UTC, datetime
from pathlib import Path

from measuring import compact, show

from hyperlag.validation.cases import load_criteria
from hyperlag.validation.suites import Context, fresh


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=["predict", "measure"])
    parser.add_argument(
        "--folder", type=Path, default=fresh.RT_APP, help="another one with plans/, for a trial"
    )
    context, options = Context(load_criteria("fresh")), parser.parse_args()
    predicted = sorted(path.parent for path in options.folder.glob("*/predictions.json"))
    waiting = [folder for folder in predicted if not fresh.is_measured(folder)]
    if options.step == "predict":
        if waiting:
            sys.exit(f"{waiting[0]} has not been measured yet; run `measure`")
        folder = options.folder / f"{datetime.now(UTC):%Y-%m-%d-%H%M}"
        fresh.calibrate_and_predict(context, options.folder / "plans", folder)
        compact(folder)
        print(f"Commit {folder}, and then run `measure`.")
    elif not waiting:
        sys.exit("no predictions are waiting; run `predict`")
    else:
        fresh.run_workloads(context, waiting[0])
        compact(waiting[0])
        show(fresh.score_campaigns(context, [fresh.replay(context, waiting[0])], "").cases)


if __name__ == "__main__":
    main()
