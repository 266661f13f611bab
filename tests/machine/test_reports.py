"""What the papers and the users of real systems report, each through its bundled scenario."""

from itertools import pairwise

import pytest
from support.systems import MS, stretches

from hyperlag.model.base.files import bundled
from hyperlag.model.scenario.schema import load_scenario
from hyperlag.model.simulation.run import run_once


def run(name, settings=None):
    return run_once(load_scenario(name, settings), trace=(0, 3000 * MS))


def test_native_wfi_removes_the_scheduling_stage():
    trap, native = (
        run("xen-null", {"hypervisor.vwfi": vwfi, "duration": "5s"}).interrupts["timer"]
        for vwfi in ("trap", "native")
    )
    assert trap.stages_ns["host_scheduling"].min > 0
    assert native.stages_ns["host_scheduling"].p999 == 0
    assert trap.latency_ns.mean - native.latency_ns.mean == pytest.approx(4850 - 1890, rel=0.01)


def test_a_spinning_fifo_vcpu_stalls_50_ms_each_second():
    result = run("report-rt-throttling", {"duration": "3.5s"})
    held = stretches(result, "rtos/0")
    assert [start for start, _ in held] == [0, 1000, 2000]
    assert all(end % 1000 == pytest.approx(950, abs=4) for _, end in held)
    assert result.tasks["rtos.loop"].worst_job.main_cause == "throttled"
    assert any("throttling" in warning for warning in result.warnings)
    lifted = run("report-rt-throttling", {"duration": "2s", "hypervisor.rt_runtime": "1s"})
    assert lifted.tasks["rtos.loop"].missed == 0


def test_half_a_cpu_runs_50_ms_and_stalls_50_ms():
    held = stretches(run("report-docker-cpus", {"duration": "1s"}), "app/0")
    assert {end - start for start, end in held} == {50}
    assert {second[0] - first[1] for first, second in pairwise(held)} == {50}


def test_load_raises_the_maximum_far_more_than_the_mean_and_either_tuning_cures_it():
    base, load, *tuned = (
        run(f"zhang-{name}", {"duration": "5s"}).interrupts["timer"].latency_ns
        for name in ("base", "load", "prioritised", "shielded")
    )
    assert load.max / base.max > 10 * load.mean / base.mean
    for latency in tuned:
        assert latency.max - base.max < 0.1 * (load.max - base.max)


def test_power_and_energy_follow_the_profile():
    result = run("minnowboard-native")
    assert result.power.mean_watts == pytest.approx(6.3, abs=0.1)
    per_frame = result.power.mean_watts / result.cameras["webcam"].frame_rate
    assert result.power.joules_per_job["vision.track"] == pytest.approx(per_frame)


def test_interference_slows_work_and_stages_and_colouring_helps():
    unloaded = {f"vms.linux.tasks.batch{n}.load": "none" for n in range(3)}
    quiet, stressed, coloured = (
        run("partitioned", unloaded | {"duration": "1s", "platform.conditions": conditions})
        for conditions in (
            {"cache_stress": "off", "colouring": "off"},
            {"cache_stress": "on", "colouring": "off"},
            {"cache_stress": "on", "colouring": "on"},
        )
    )
    latency = [r.interrupts["encoder"].latency_ns.mean for r in (quiet, coloured, stressed)]
    assert latency[0] < latency[1] < latency[2]
    slowed = stressed.tasks["rtos.control"].worst_job.breakdown_ns
    assert (slowed["own_work"], slowed["interference"]) == (400_000, pytest.approx(200_000, abs=99))
    assert coloured.tasks["rtos.control"].worst_job.breakdown_ns["interference"] < 200_000


@pytest.mark.parametrize("path", sorted(bundled("scenarios").glob("*.toml")), ids=lambda p: p.stem)
def test_every_bundled_scenario_runs_and_sets_nothing_in_vain(path):
    scenario = load_scenario(path, {"duration": "700ms"})
    result = run_once(scenario)
    assert scenario.description
    assert any(vm.held_share for vm in result.vms.values())
    assert not [w for w in result.warnings if "no effect" in w or "not calibrated" in w]
