import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from support.fitting import path_mean

from hyperlag.calibration.fitting.bundled import bundled_run, bundled_runs, recipes, refit
from hyperlag.calibration.fitting.calibrate import calibrate, profile_text
from hyperlag.calibration.fitting.review import assess
from hyperlag.calibration.fitting.single_costs import costs_under
from hyperlag.calibration.readers import read_measurements
from hyperlag.model.platform.interference import Pressure
from hyperlag.model.platform.profile import bundled_profiles, load_profile
from hyperlag.model.scenario.schema import parse_scenario
from hyperlag.model.simulation.run import simulate

ROOT = Path(__file__).resolve().parents[2]


def latency(profile, conditions="", busy=True, vwfi="", seconds=1):
    text = f"""
        duration = "{seconds}s"
        platform = {{ profile = "{profile}", conditions = {{ {conditions} }} }}
        hypervisor = {{ {vwfi} }}
        vms.guest = {{ {"tasks.spin.busy = true" if busy else ""} }}
        interrupts.fpga = {{ vm = "guest", period = "1ms", offset = "1ms" }}
    """
    return simulate(parse_scenario(text)).interrupts["fpga"].latency_ns


def test_every_bundled_profile_has_a_recipe():
    assert set(bundled_profiles()) == set(recipes())


@pytest.mark.parametrize("name", recipes())
def test_a_bundled_profile_is_what_calibrate_writes(name):
    result = refit(name)
    stored = bundled_profiles()[name].read_text(encoding="utf-8")
    assert profile_text(result.profile) == stored, "run scripts/refit_profiles.py"
    assert load_profile(name) == result.profile
    assert not result.warnings


@pytest.mark.parametrize("stress", ["cpu", "memory", "both"])
@pytest.mark.parametrize("hypervisor", ["xen", "jailhouse"])
def test_ultrazed_returns_the_published_figures_in_sample(hypervisor, stress):
    simulated = latency(f"ultrazed-{hypervisor}", f'stress = "{stress}"', seconds=5)
    published = bundled_run(f"ultrazed/{hypervisor}-{stress}").series["latency"].stats
    for figure in ("p25", "p50", "p75", "mean"):
        assert getattr(simulated, figure) == pytest.approx(getattr(published, figure), rel=0.03)


def test_only_a_trapped_wfi_costs_more_than_the_published_latency():
    spinning = latency("ultrazed-xen").p50
    assert latency("ultrazed-xen", busy=False).p50 == pytest.approx(spinning + 2960, rel=0.01)
    kept = latency("ultrazed-xen", busy=False, vwfi='vwfi = "native"')
    assert kept.p50 == pytest.approx(spinning, rel=0.01)
    assert latency("ultrazed-jailhouse", busy=False).p50 == pytest.approx(1320, rel=0.03)


def test_hellfire_s_switch_comes_from_iperf_at_30_ms():
    profile = load_profile("sead3-hellfire")
    assert path_mean(profile, ["vcpu_switch"]) == 552_000
    used = {source.name.partition(":")[0] for source in profile.fitted_on}
    assert used == {"sead3/experiment-1", "sead3/iperf-30ms", "sead3/iperf-native"}


def test_zhang_s_machine_is_all_assumed():
    assert {cost.basis for cost in load_profile("zhang-kvm").costs.values()} == {"assumed"}


def test_zcu104_has_stress_colouring_direct_delivery_and_slowdown():
    stressed = 'cache_stress = "on"'
    assert latency("zcu104-bao", stressed).mean == pytest.approx(7322, rel=0.01)
    assert latency("zcu104-bao", stressed + ', colouring = "on"').mean == pytest.approx(1001, 0.01)
    assert latency("zcu104-bao", vwfi='delivery = "direct"').mean == pytest.approx(223, rel=0.01)
    assert latency("zcu104-baremetal", busy=False).p50 == pytest.approx(220, rel=0.01)
    costs = costs_under(load_profile("zcu104-bao"), {"cache_stress": "on"})
    assert Pressure(costs).work([], None, None).typical == pytest.approx(1.33, abs=0.01)


def test_imx95_at_three_aggressors_from_one_and_five():
    errors, straight = [], []
    for platform in ("native", "xen", "xen-static"):
        for load in ("cpumem", "cpumem100k", "cpumem1m"):
            runs = bundled_runs(f"imx95/{platform}-{load}-*")
            one, three, five = (run.series["latency"].stats.mean for run in runs)
            profile = calibrate(runs[::2]).profile
            (fit,) = assess(calibrate(runs[1:2]).measurements, profile)
            errors.append(abs(fit.figures["mean"].error))
            straight.append(abs((one + five) / 2 / three - 1))
    assert np.median(errors) == pytest.approx(0.21, abs=0.005)
    assert np.median(straight) == pytest.approx(0.86, abs=0.005)


@pytest.mark.parametrize("script", ["bundle_published", "summarise_public"])
def test_the_scripts_rebuild_the_bundled_runs(script, public, tmp_path, monkeypatch):
    folder = public if script == "summarise_public" else public.parent / "published"
    monkeypatch.setattr(sys, "argv", [script, str(folder), "-o", str(tmp_path)])
    runpy.run_path(str(ROOT / "scripts" / f"{script}.py"), run_name="__main__")
    written = list(tmp_path.glob("*/*.json"))
    assert len(written) > 10
    for path in written:
        assert (
            path.read_bytes() == (ROOT / "hardware-runs" / path.relative_to(tmp_path)).read_bytes()
        )


def test_a_kept_summary_is_recognised_as_its_source(public):
    folder = public / "imx95-xen-cyclictest-json" / "cpumeminterf" / "preempt_rt_xen"
    raw = read_measurements(folder / "cyclic_stress_hesoc_3cores.json").series["0"]
    assert raw.digest in {source.digest for source in load_profile("imx95-xen").fitted_on}
