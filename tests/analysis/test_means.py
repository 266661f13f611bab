import pytest
from support.sketch import HOG, alone, sketch, task

from hyperlag.model.analysis import analyze
from hyperlag.model.platform.profile import STAGES
from hyperlag.model.simulation.run import simulate

NAMES = (*STAGES, "guest_handler", "guest_wakeup", "task_switch", "vcpu_switch", "scheduler_tick")
PLATFORM = {"costs": {name: f"{index}us" for index, name in enumerate(NAMES, start=1)}}
LINES = {"device": {"vm": "vm", "period": "700us"}}
PAIR = {"vm": HOG, "other": HOG}
SERVERS = {name: HOG | {"budget": 4, "period": 10} for name in PAIR}


@pytest.mark.parametrize(
    "scenario",
    [
        alone(HOG["tasks"], interrupts=LINES, platform=PLATFORM),
        alone({"t": task(1, 0.01)}, platform=PLATFORM),
        alone({"t": task(3, 1), **HOG["tasks"]}, vm={"tick": "1.1ms"}, platform=PLATFORM),
        sketch("hellfire", vms=PAIR, hypervisor={"quantum": 2}, platform=PLATFORM),
        sketch("arinc653", vms=PAIR, platform=PLATFORM),
        sketch("credit", "3s", vms=PAIR, platform=PLATFORM),
        sketch("edf", vms=SERVERS, platform=PLATFORM),
    ],
)
def test_mean_overhead_agrees_with_the_simulation(scenario):
    (core,) = simulate(scenario).cores
    lost = sum(ns for cause, ns in core.time_ns.items() if cause not in ("work", "idle"))
    assert sum(analyze(scenario).overhead.values()) == pytest.approx(
        lost / scenario.duration, rel=0.1
    )


def test_hellfire_loses_one_switch_per_quantum():
    platform = {"costs": {"vcpu_switch": "552us"}}
    lost = analyze(alone(HOG["tasks"], "hellfire", platform=platform)).overhead
    assert lost == {"vcpu_switches": pytest.approx(0.0184)}


@pytest.mark.parametrize(("cost", "rate"), [(10, 25), (75, 12.5)])
def test_frame_rate_is_that_of_the_slowest_stage(cost, rate):
    camera = {"vm": "vm", "releases": "track", "rate": "25Hz", "capture": "5ms"}
    scenario = alone({"track": {"cost": cost}}, cameras={"cam": camera}, duration="20s")
    assert analyze(scenario).cameras["cam"].frame_rate == pytest.approx(rate)
    assert simulate(scenario).cameras["cam"].frame_rate == pytest.approx(rate, rel=0.01)
