import pytest
from support.sketch import HOG, MS, US, alone, sketch, task

from hyperlag.model.analysis import analyze
from hyperlag.model.analysis.assumptions import STALL_RISK, Assumptions
from hyperlag.model.analysis.sizing import least_budget, period_for
from hyperlag.model.base.errors import InputError
from hyperlag.model.scenario.system import resolve

TASKS = {"a": task(7, 3), "b": task(12, 3)}
SERVER = {"budget": 1, "period": 10}


@pytest.mark.parametrize(("scheduler", "expected"), [("edf", 3750), ("fp", 4250)])
def test_least_budgets_of_shin_and_lee(scheduler, expected):
    scenario = alone(TASKS, "edf", SERVER | {"scheduler": scheduler})
    assert least_budget(scenario, "vm", 5 * MS) == expected * US
    assert least_budget(scenario, "vm", 5 * MS, supply="scheduler") < expected * US


def test_no_budget_serves_an_overload():
    assert least_budget(alone({"t": task(10, 11)}, "rtds"), "vm", MS) is None


def test_switch_costs_make_a_longer_period_cheaper():
    assumptions = Assumptions("periodic", STALL_RISK)

    def best(switch):
        vms = {"vm": SERVER | {"tasks": {"t": task(20, 2)}}, "rival": HOG | SERVER}
        scenario = sketch("edf", vms=vms, platform={"costs": {"vcpu_switch": switch}})
        return period_for(resolve(scenario), "vm", assumptions, [500 * US, 2 * MS, 10 * MS])

    assert (best("0us").period_ns, best("20us").period_ns) == (500 * US, 2 * MS)
    assert best("0us").bandwidth < best("20us").bandwidth


def test_slack_is_limited_by_the_tasks_below():
    scenario = alone({"a": task(5, 1), "b": task(10, 4)})
    tasks = analyze(scenario, sizing=True).tasks
    assert (tasks["vm.a"].cost_slack_ns, tasks["vm.b"].cost_slack_ns) == (2 * MS, 4 * MS)


def test_sizing_refuses_what_has_no_budget():
    with pytest.raises(InputError, match="no budget to size"):
        least_budget(alone(TASKS, "credit"), "vm", MS)
    with pytest.raises(InputError, match='did you mean "vm"'):
        least_budget(alone(TASKS, "rtds"), "vms", MS)
