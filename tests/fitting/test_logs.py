"""cyclictest logs made up from a known truth calibrate back to it."""

import numpy as np
import pytest
from support.fitting import HALTED, path_mean, run_of, skewed, wakeups

from hyperlag import analyze, parse_scenario
from hyperlag.calibration.fitting.bundled import recipes
from hyperlag.calibration.fitting.calibrate import calibrate
from hyperlag.calibration.fitting.setup import Setup
from hyperlag.calibration.fitting.single_costs import costs_under
from hyperlag.calibration.readers import read_measurements
from hyperlag.model.platform.profile import load_profile

TO_HANDLER = HALTED[:-2]
TO_HANDLER_RUNNING = ("vm_exit", "after_exit", *TO_HANDLER[2:])


def latencies(every, length, interval, seconds, skips=True):
    """In microseconds, with the stalls' true rate per second. They start at random instants."""
    random = np.random.default_rng(1)
    due = np.arange(0, seconds * 10**6, interval)
    starts = np.sort(random.uniform(0, due[-1], round(due[-1] / every)))
    last = np.searchsorted(starts, due, side="right") - 1
    waits = np.where(last >= 0, np.maximum(starts[last] + length - due, 0), 0)
    kept = np.append(True, waits[:-1] < interval) | (not skips)
    return (waits + random.uniform(5, 12, len(due)))[kept], len(starts) / seconds


def histogram(path, samples, bins, command=""):
    whole = samples.astype(int)
    counts = np.bincount(whole[whole < bins], minlength=bins)
    rows = "".join(f"{n:06d} {count:06d}\n" for n, count in enumerate(counts))
    path.write_text(
        f"{command}\n# Histogram\n{rows}# Total: {counts.sum():09d}\n"
        f"# Min Latencies: {whole.min():05d}\n# Avg Latencies: {int(whole.mean()):05d}\n"
        f"# Max Latencies: {whole.max():05d}\n# Histogram Overflows: {(whole >= bins).sum():05d}\n"
    )
    return path


def longest(profile, names):
    return sum(costs_under(profile, {})[name].maximum for name in names)


@pytest.mark.parametrize(
    ("every", "length", "interval", "seconds", "bins"),
    [
        (5_170_000, 20_000, 1000, 600, 200),
        (60_000_000, 8000, 1000, 1200, 100),
        (500_000, 3000, 200, 100, 4000),
        (200_000, 1500, 4000, 600, 2000),
        (100_000, 400, 100, 30, 1000),
        (25_000, 1000, 1000, 60, 2000),
    ],
    ids=["20 ms", "rare", "short interval", "long interval", "short stalls", "4% of the time"],
)
def test_stalls_come_back_at_their_true_rate(tmp_path, every, length, interval, seconds, bins):
    samples, rate = latencies(every, length, interval, seconds)
    log = histogram(tmp_path / "log", samples, bins, f"cyclictest -i {interval} -h {bins}")
    result = calibrate([read_measurements(log)])
    stall = result.stalls["long_delays"]
    assert 1e9 / stall.every_ns == pytest.approx(rate, rel=0.2)
    # Overflows count at their longest, so the error leans to the safe side.
    assert 0.9 < stall.share / (rate * length / 1e6) < 1.2
    assert longest(result.profile, HALTED) <= 502_000
    assert abs(result.fits[0].figures["mean"].error) < 0.2


@pytest.mark.parametrize("skips", [True, False])
def test_samples_in_order_show_whether_periods_were_skipped(skips):
    samples, rate = latencies(500_000, 10_000, 1000, 50, skips)
    stall = calibrate([run_of(1000 * samples, interval_ns=10**6)]).stalls["long_delays"]
    assert 1e9 / stall.every_ns == pytest.approx(rate, rel=0.1)
    assert stall.seen == pytest.approx(100, rel=0.05)


def test_a_bare_log_gives_the_true_miss_ratio(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    histogram(tmp_path / "stall.log", latencies(5_170_000, 20_000, 1000, 600)[0], 200)
    (tmp_path / "s.toml").write_text(
        'duration = "300s"\nplatform.profile = "p.toml"\n'
        'vms.a.tasks.t = { period = "5ms", cost = "100us", offset = "0us" }'
    )
    warnings = " ".join(cli("calibrate", "stall.log", "-o", "p.toml", "--json").json["warnings"])
    assert "--kind vm" in warnings and "--interval" in warnings
    assert load_profile("p.toml").kind == "process"
    task = cli("simulate", "s.toml", "--json").json["tasks"]["a.t"]
    # A stall of 20 ms makes the jobs due in its first 15 ms late.
    assert task["miss_ratio"] == pytest.approx(116 * 0.015 / 600, rel=0.3)


def test_a_stated_interval_sets_the_rate(tmp_path):
    samples, rate = latencies(1_000_000, 5000, 250, 60)
    run = read_measurements(histogram(tmp_path / "log", samples, 6000))
    result = calibrate([run], Setup(interval="250us", kind="vm"))
    assert 1e9 / result.stalls["long_delays"].every_ns == pytest.approx(rate, rel=0.1)
    assert not result.warnings


def test_truncation_to_microseconds_is_undone(tmp_path):
    samples = skewed(4, count=20_000)
    log = histogram(tmp_path / "log", samples, 100)
    profile = calibrate([read_measurements(log)], Setup(kind="vm")).profile
    assert path_mean(profile, HALTED) == pytest.approx(1000 * samples.mean(), abs=50)
    assert longest(profile, HALTED) >= 1000 * samples.max()


@pytest.mark.parametrize("compared", [True, False])
def test_the_tail_stays_before_the_guest_s_handler(compared):
    guest, native = np.append(skewed(9000), 143_000), np.append(skewed(5000, seed=1), 140_000)
    profile = calibrate([run_of(guest)], native=[run_of(native)] * compared).profile
    for path in (TO_HANDLER, TO_HANDLER_RUNNING):
        assert longest(profile, path) >= 143_000 - guest.min()
    assert longest(profile, HALTED) == pytest.approx(143_000, rel=0.01)
    assert longest(profile, ["direct_delivery"]) > 130_000


def test_a_process_keeps_the_tail_on_a_busy_core():
    samples = skewed(9000, 0.8)
    profile = calibrate([run_of(samples)], Setup(kind="process")).profile
    busy = wakeups(profile, 4000, busy=True)
    assert np.quantile(busy, 0.99) == pytest.approx(np.quantile(samples, 0.99), rel=0.15)


@pytest.mark.parametrize(
    ("hypervisor", "kind"), [("xen", "vm"), ("none detected", "process"), ("docker", "container")]
)
def test_the_kind_follows_the_runs(hypervisor, kind):
    run = run_of(skewed(5000)).model_copy(update={"provenance": {"hypervisor": hypervisor}})
    result = calibrate([run])
    assert (result.profile.kind, result.warnings) == (kind, ())


@pytest.mark.parametrize(
    ("line", "verdict"),
    [
        ("", "met"),
        ('vms.a.kind = "vm"', "inconclusive"),
        ('hypervisor.scheduler = "credit2"', "inconclusive"),
    ],
)
def test_a_bare_machine_s_profile_does_not_vouch_for_a_hypervisor(line, verdict):
    profile = calibrate([run_of(skewed(5000))], Setup(kind="process")).profile
    scenario = parse_scenario(f'{line}\nvms.a.tasks.t = {{ period = "10ms", cost = "100us" }}')
    assert analyze(scenario, profile=profile).verdict == verdict


@pytest.mark.parametrize("options", [(), ("--quantity", "timer_wakeup")])
@pytest.mark.parametrize(
    ("header", "fitted"),
    [
        ("overhead_us,latency_us", ["latency_us"]),
        ("Max latency (us),Latency (us)", ["Latency (us)"]),
        ("cpu0_us,cpu1_us", ["cpu0_us", "cpu1_us"]),
        ("before_us,after_us", None),
        ("send_latency_us,receive_latency_us", None),
    ],
)
def test_the_column_named_latency_is_fitted_or_one_is_asked_for(
    cli, tmp_path, header, fitted, options
):
    table, output = tmp_path / "t.csv", tmp_path / "p.toml"
    table.write_text(header + "\n" + "".join(f"{1 + n % 2},{80 + n % 20}\n" for n in range(200)))
    outcome = cli("calibrate", table, "-o", output, *options)
    if fitted:
        assert [source.name for source in load_profile(output).fitted_on] == [
            f"t:{name}" for name in fitted
        ]
    else:
        assert outcome.status == 2 and "--column" in outcome.err and not output.exists()


@pytest.mark.parametrize("name", recipes())
def test_a_bundled_profile_gives_nothing_away(name):
    profile = load_profile(name)
    free = {
        cost
        for cost, entry in profile.costs.items()
        if entry.basis == "assumed" and entry.time is not None and not entry.time.expectation
    }
    within_a_measurement = {cost for cost in free if "within" in profile.costs[cost].reason}
    absent = {"host_scheduling"} if profile.vwfi == "native" else set()
    assert free - within_a_measurement - absent <= {"wire", "idle_exit"}
    assert not profile.power or profile.power.joules_per_frame >= 0
