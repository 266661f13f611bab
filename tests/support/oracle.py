"""Task sets with results from SimSo and pyRTA, as scenarios."""

import json
from pathlib import Path

from hyperlag.model.scenario.schema import Scenario

DATA = Path(__file__).parents[1] / "data"


def cases(kind):
    lines = (DATA / "scheduling.jsonl").read_text().splitlines()
    return [case for case in map(json.loads, lines) if case["kind"] == kind]


def scenario_of(case):
    """One VM with a vCPU on each core; task i is "vm.ti"."""
    tasks = {
        f"t{index}": {
            "period": f"{task['period_us']}us",
            "cost": f"{task['wcet_us']}us",
            "deadline": f"{task['deadline_us']}us",
            "jitter": f"{task['jitter_us']}us",
            "priority": task["priority"],
        }
        for index, task in enumerate(case["tasks"])
    }
    scheduler = "fp" if case["scheduler"] == "fp" else "edf"
    return Scenario.from_document(
        {
            "duration": f"{case.get('horizon_us', 1000)}us",
            "phasing": "aligned",
            "platform": {"cores": case["cores"]},
            "vms": {"vm": {"vcpus": case["cores"], "scheduler": scheduler, "tasks": tasks}},
        }
    )
