import pytest
from support.oracle import cases, scenario_of

from hyperlag.model.simulation.run import ENGINES, simulate

CASES = cases("sim")


def test_every_case_is_there():
    assert len(CASES) == 72


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_schedule_equals_simso(case, engine):
    tasks = simulate(scenario_of(case), engine=engine).tasks.values()
    expected = case["expected"]
    assert [task.completed for task in tasks] == expected["completed_jobs"]
    assert [task.late for task in tasks] == expected["deadline_misses"]
    longest = [None if us is None else us * 1000 for us in expected["max_response_us"]]
    assert [task.response_ns.max for task in tasks] == longest
