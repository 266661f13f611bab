import numpy as np
import pytest
from support.fitting import HALTED, path_mean, run_of, skewed, wakeups

from hyperlag.calibration.readers import read_measurements
from hyperlag.model.measurements.runs import save_run
from hyperlag.model.platform.profile import bundled_profiles, load_profile

HISTOGRAM = """\
# Histogram
000004 000600	000100	000700
000005 000390	000800	001190
000009 000010	000099	000109
# Total: 000001000 000000999 000001999
# Min Latencies: 00004 00004
# Avg Latencies: 00004 00008
# Max Latencies: 00009 03000 03000
# Histogram Overflows: 00000 00001 00001
"""


@pytest.fixture
def log(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = tmp_path / "cyclictest.log"
    path.write_text(HISTOGRAM)
    return path


def test_a_raw_file_needs_no_option(cli, log):
    report = cli("calibrate", log, "-o", "board.toml", "--json").json
    (fit,) = report["fits"]
    assert fit["samples"] == 2000
    assert fit["figures"]["p50"] == {"measured_ns": 5500, "fitted_ns": 5500, "error": 0}
    assert 0 < fit["figures"]["mean"]["error"] < 0.04  # one stall gives only a rough rate
    assert report["stalls"]["long_delays"]["max_ns"] == pytest.approx(3_001_000 - 5500, abs=500)
    assert report["costs"]["host_isr"]["basis"] == "inferred"
    assert any("overflowed" in advice for advice in report["advice"])
    assert load_profile("board.toml").name == "board"


def test_the_text_says_how_each_cost_is_known_and_the_plot_is_drawn(cli, log, tmp_path):
    outcome = cli("calibrate", log, "-o", "p.toml", "--plot", "fit.svg", "--name", "a$b$ [red]")
    assert outcome.status == 0
    assert all(word in outcome.out for word in ("inferred", "assumed", "in-sample", "Next:"))
    assert "a$b$ [red]: fit" in (tmp_path / "fit.svg").read_text()


def test_a_recipe_writes_the_bundled_profile(cli, log, tmp_path):
    arguments = ("--recipe", "minnowboard-native", "-o", "p.toml", "--plot", "frames.svg")
    assert cli("calibrate", *arguments).status == 0
    assert (tmp_path / "p.toml").read_bytes() == bundled_profiles()[
        "minnowboard-native"
    ].read_bytes()
    assert "Megapixels" in (tmp_path / "frames.svg").read_text()


def test_bundled_runs_can_be_pooled_into_one_mixture(cli, log):
    runs = ("ultrazed/xen-cpu", "ultrazed/xen-m*")
    report = cli("calibrate", *runs, "--pool", "stress", "-o", "p.toml", "--json").json
    (fit,), (low, high) = report["fits"], report["costs"]["host_isr"]["interval_ns"]
    assert high < 1.05 * low and not report["warnings"]  # two stresses are not two repeats
    assert fit["figures"]["mean"]["fitted_ns"] == pytest.approx((2481.9 + 2188.5) / 2, rel=1e-3)


def test_a_folder_with_settings(cli, log, tmp_path):
    for stress, median in (("none", 5000), ("cpu", 9000)):
        run = run_of(skewed(median, 0.05, 200), conditions={"stress": stress})
        save_run(run, tmp_path / "runs" / f"{stress}.json")
    settings = ("--default", "stress=None", "--assume", "vcpu_switch=7us", "--smooth")
    outcome = cli("calibrate", "runs", "-o", "p.toml", *settings, "--assume", "host_isr=1us")
    assert "covers host_isr" in outcome.err
    profile = load_profile("p.toml")
    assert path_mean(profile, HALTED) == pytest.approx(5000, rel=0.02)
    assert path_mean(profile, ["vcpu_switch"]) == 7000


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "give runs or files"),
        (["missing.log"], "missing.log"),
        (["ultrazed/xen-cpus"], 'did you mean "ultrazed/xen-cpu"'),
        (["--recipe", "ultrazed-zen"], 'did you mean "ultrazed-xen"'),
        (["cyclictest.log", "--assume", "vcpu_swich=1us"], 'did you mean "vcpu_switch"'),
        (["cyclictest.log", "--assume", "wire=1"], "has no unit"),
        (["cyclictest.log", "--plot", "fit.txt"], ".svg"),
        (["ultrazed/xen-cpu", "--default", "stress=io"], "use one of cpu"),
        (["ultrazed/xen-cpu", "--pool", "stres"], 'did you mean "stress"'),
        (["ultrazed/xen-cpu", "ultrazed/jailhouse-cpu"], "differ in hypervisor"),
        (["."], "holds no runs"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(cli, log, tmp_path, arguments, message):
    outcome = cli("calibrate", *arguments, "-o", "p.toml")
    assert (outcome.status, list(tmp_path.iterdir())) == (2, [log])
    assert message in outcome.err


def test_nothing_is_overwritten_by_accident(cli, log, tmp_path):
    (tmp_path / "p.toml").write_text("# edited by hand")
    assert "--force" in cli("calibrate", log, "-o", "p.toml").err
    assert cli("calibrate", log, "-o", log, "--force").status == 2
    assert log.read_text() == HISTOGRAM
    assert cli("calibrate", log, "-o", "p.toml", "--force").status == 0


@pytest.mark.parametrize(
    "name", ["cyclictest-hist/nuc_ctest_1h.log", "docker-rt-cyclictest-hist/cyclic_2.res"]
)
def test_real_histograms_come_back(cli, log, public, name):
    assert cli("calibrate", public / name, "-o", "p.toml").status == 0
    threads = list(read_measurements(public / name).series.values())[:4]
    measured = np.concatenate([np.repeat(one.values, one.counts) for one in threads]) + 500
    simulated = wakeups(load_profile("p.toml"), 10_000, cost_us=500, period_us=2000)
    levels = [0.5, 0.85, 0.99]
    assert np.quantile(simulated, levels) == pytest.approx(np.quantile(measured, levels), rel=0.05)
    assert simulated.mean() == pytest.approx(measured.mean(), rel=0.1)


def calibrated_from(cli, log, text):
    log.write_text(text)
    return cli("calibrate", log, "-o", "board.toml", "--json").json


def test_every_core_of_a_table_counts(cli, log):
    rows = "".join(f"{cpu},{10 + n % 3 + 80 * (cpu == 3)}\n" for n in range(30) for cpu in range(4))
    (fit,) = calibrated_from(cli, log, "cpu,latency_us\n" + rows)["fits"]
    assert (fit["samples"], fit["figures"]["max"]["measured_ns"]) == (120, 92_000)


def test_oslat_gives_stalls_and_no_latency(cli, log):
    text = (
        "Core: 2 3\n001 (us): 90000000 90000000\n002 (us): 0 0\n003 (us): 30 10\n004 (us): 0 0\n"
        "Maximum: 3 3 (us)\nDuration: 10.000 10.000 (sec)\n"
    )
    report = calibrated_from(cli, log, text)
    gaps = report["stalls"]["gaps"]
    assert (gaps["every_ns"], gaps["mean_ns"]) == (500_000_000, 3000)
    assert report["costs"]["host_isr"]["basis"] == "assumed"


def test_a_trace_of_idle_spells_is_not_taken_for_latencies(cli, log):
    line = "<idle>-0 [000] d... 10.00{}000: cpu_idle: state={} cpu_id=0\n"
    text = "".join(line.format(n, 4294967295 if n % 2 else 1) for n in range(8))
    report = calibrated_from(cli, log, text)
    assert any("fix none" in warning for warning in report["warnings"])


def test_a_folder_is_refused_as_the_output(cli, log):
    assert cli("calibrate", log, "-o", ".").status == 2


def test_warnings_tell_files_of_one_name_apart(cli, log):
    for folder, time in (("native", 5), ("xen", 20)):
        (log.parent / folder).mkdir()
        (log.parent / folder / "idle.csv").write_text(f"wakeup_us\n{time}\n{time + 1}\n")
    warnings = cli("calibrate", "native/idle.csv", "xen/idle.csv", "-o", "board.toml").err
    assert "native/idle" in warnings
    assert "xen/idle" in warnings


def test_a_run_without_the_others_number_draws_a_warning(cli, log):
    cli("import", log, "-o", "loaded.run", "--condition", "aggressors=3")
    assert "--condition aggressors=" in cli("calibrate", log, "loaded.run", "-o", "board.toml").err
