"""SimSo's completed jobs per CPU-second. Runs in SimSo's own environment; see speed.py.

Standard input holds {"cores", "duration_us", "tasks": [[period_us, cost_us], ...]}.
"""

import contextlib
import io
import json
import sys
import time

from simso.configuration import Configuration
from simso.core import Model


def main() -> None:
    workload = json.load(sys.stdin)
    configuration = Configuration()
    configuration.cycles_per_ms = 1  # its "ms" then stands for a microsecond, and nothing rounds
    configuration.duration = workload["duration_us"]
    for number, (period, cost) in enumerate(workload["tasks"]):
        configuration.add_task(
            f"t{number}", number, period=period, deadline=period, wcet=cost, abort_on_miss=False
        )
    for number in range(workload["cores"]):
        configuration.add_processor(f"core{number}", number)
    policy = "EDF" if workload["cores"] > 1 else "EDF_mono"
    configuration.scheduler_info.clas = f"simso.schedulers.{policy}"
    configuration.check_all()
    model = Model(configuration)
    with contextlib.redirect_stdout(io.StringIO()):
        start = time.process_time()
        model.run_model()
        seconds = time.process_time() - start
    jobs = sum(job.end_date is not None for task in model.task_list for job in task.jobs)
    print(jobs / seconds)


if __name__ == "__main__":
    main()
