"""The quirks of cyclictest and the other tools."""

import pytest
from support.measurements import EXAMPLES, figures_of, summary_line, verbose_lines

from hyperlag.calibration.empirical import empirical
from hyperlag.model.base.errors import InputError

HISTOGRAM = EXAMPLES["histogram"].text


def test_nanosecond_mode_is_seen_or_asked_for(read):
    assert read(summary_line(0, 1, 9, 2100, 3000, 9000, width=8)).pick()[1].stats.max == 9000
    samples = verbose_lines((0, 0, 2100), (0, 1, 9000))
    assert read(f"$ cyclictest -m -N -v\n{samples}").pick()[1].stats.max == 9000
    assert read(samples, unit="ns").pick()[1].stats.max == 9000
    assert read(samples, unit="us").pick()[1].stats.max == 9_000_000
    with pytest.raises(InputError, match="add --unit ns or --unit us"):
        read(samples)


def test_a_redrawn_screen_is_one_run(read):
    screens = (summary_line(0, 41, count, 3, 7, most) for count, most in ((10, 9), (20, 40)))
    screens = (summary_line(0, 0, 0, 1000000, 0, 0), *screens)  # before the thread has started
    assert figures_of(read("\x1b[3A".join(screens))) == {"0": (20, 3000, 7000, 40000)}


@pytest.mark.parametrize("name", ["verbose", "histogram", "json", "timerlat hist", "perf kvm"])
def test_several_runs_in_one_file_stay_apart(read, name):
    example = EXAMPLES[name]
    expected = {f"run{run}/{key}": x for run in (1, 2) for key, x in example.figures.items()}
    assert figures_of(read(example.text * 2)) == expected


@pytest.mark.parametrize("process", [41, 55])
def test_a_summary_that_is_no_redrawing_is_another_run(read, process):
    run = read(summary_line(0, 41, 10, 3, 7, 9) + summary_line(0, process, 10, 3, 7, 80))
    assert [series.stats.max for series in run.series.values()] == [9000, 80000]
    assert run.series["run2/0"].interval_ns == 250_000


def test_samples_win_over_the_summary_that_follows_them(read):
    run = read(verbose_lines((0, 0, 5), (0, 1, 8)) + summary_line(0, 41, 2, 5, 6, 8))
    assert figures_of(run) == {"0": (2, 5000, 6500, 8000)}


def test_a_maximum_that_the_samples_lack_is_kept(read):
    run = read(verbose_lines((0, 0, 5), (0, 1, 8)) + summary_line(0, 41, 9, 5, 6, 70))
    assert figures_of(run) == {"0": (9, 5000, 6000, 70000)} and "lack the maximum" in run.notes[0]


def test_overflows_stay_in_the_distribution(read):
    text = (
        "cyclictest -h 100\n# Histogram\n000005 000900\n# Min Latencies: 00005\n"
        "# Avg Latencies: 00024\n# Max Latencies: 08000\n# Histogram Overflows: 00100\n"
    )
    series = read(text).pick()[1]
    assert (series.stats.count, series.stats.p90, series.stats.p95) == (1000, 5000, None)
    assert 24000 <= series.stats.mean <= 25000
    curve = empirical(series)
    assert curve.exceedance(99_999) == pytest.approx(0.1)
    assert (curve.maximum, curve.expectation) == (8_000_000, pytest.approx(series.stats.mean, 1e-4))


def test_a_histogram_that_overflowed_entirely(read):
    footer = "# Min Latencies: 28881\n# Avg Latencies: 92734\n# Max Latencies: 1135966\n"
    run = read(f"# Histogram\n000000 000000\n{footer}# Histogram Overflows: 00050\n", unit="ns")
    assert figures_of(run) == {"0": (50, 28881, pytest.approx(92734, abs=1), 1135966)}
    assert empirical(run.pick()[1]).minimum == 28881


def test_a_histogram_that_lost_its_rows_gives_its_footer(read):
    run = read(HISTOGRAM[HISTOGRAM.index("000003 000000") :])
    assert figures_of(run)["0"] == (5, 1000, 19000, 90000) and "missing" in run.notes[0]


def test_a_histogram_without_its_footer_warns_and_still_drops_the_sum(read):
    run = read(HISTOGRAM[: HISTOGRAM.index("# Total")] + "000004 000001\t00")
    assert [series.stats.count for series in run.series.values()] == [4, 4]
    assert run.skipped == {"cut last line": 1} and "overflows may be missing" in run.notes[0]


@pytest.mark.parametrize(
    ("whole", "line"),
    [
        (verbose_lines((0, 0, 5), (0, 1, 7)), verbose_lines((0, 2, 1234))),
        (summary_line(0, 41, 9, 3, 7, 52), summary_line(1, 42, 9, 2, 6, 3100)),
        (EXAMPLES["timerlat top"].text, "  4 #1000      |   410   300   450  9000\n"),
        (EXAMPLES["perf kvm in ns"].text, "WFx 4 100.00% 8000 100.00% 3000 1000 2000\n"),
    ],
)
def test_a_cut_last_line_is_left_out(read, whole, line):
    expected = figures_of(read(whole))
    for end in range(1, len(line) - 1):
        assert figures_of(read(whole + line[:end])) == expected, line[:end]


def test_provenance_holds_no_host_name(read):
    run = read(EXAMPLES["json"].text)
    assert (run.provenance["kernel"], run.pick()[1].interval_ns) == ("6.1", 200_000)
    assert "secret-host" not in run.model_dump_json()


def test_the_file_s_own_unit_wins(read):
    run = read(EXAMPLES["ping"].text, unit="us")
    assert run.pick()[1].stats.max == 1_250_000 and "own unit" in run.notes[0]
    assert run.skipped == {"duplicate replies": 1, "lost packets": 1}


def test_a_quiet_ping_gives_its_summary(read):
    run = read("5 packets transmitted, 5 received\nrtt min/avg/max/mdev = 0.1/0.2/0.4/0.1 ms\n")
    assert figures_of(run) == {"rtt": (5, 100_000, 200_000, 400_000)}


def test_cycles_need_their_rate(read):
    with pytest.raises(InputError, match="cycles@"):
        read(EXAMPLES["vmexit"].text)


def test_wide_buckets_keep_the_true_extremes(read):
    rows = "".join(f"{index} 1 1\n" for index in (0, 10, 20, 40))
    footer = "over: 0 0\nmin: 3 4\navg: 21 22\nmax: 47 48\n"
    run = read(f"# Time unit is microseconds (us)\nIndex IRQ-000 Thr-000\n{rows}{footer}")
    assert figures_of(run)["Thr-000"] == (4, 4000, 22000, 48000)


@pytest.mark.parametrize(
    "text",
    [
        "    000004 000010\n    000006 000002\n    # Max Latencies: 00006\n",
        "# Histogram;\n4;10\n6;2\n# Max Latencies:;6\n",
        '"# Histogram",\n4,10\n6,2\n"# Max Latencies:",6\n',
    ],
)
def test_a_histogram_survives_a_mail_or_a_spreadsheet(read, text):
    series = read(text).pick()[1]
    assert (series.values, series.counts) == ((4000, 6000), (10, 2))


def test_the_maxima_of_oscilloscope_mode_are_not_taken_for_samples(read):
    rows = verbose_lines(*((0, cycle, 70 + cycle) for cycle in (0, 16, 21, 32, 49, 54)))
    run = read(rows)
    assert figures_of(run) == {"0": (55, None, None, 124000)}
    assert (run.series["0"].quantity, run.series["0"].values) == ("maximum_only", ())
    assert figures_of(read(rows + summary_line(0, 9, 60, 3, 8, 124))) == {
        "0": (60, 3000, 8000, 124000)
    }


def test_the_mean_that_oslat_states_places_its_overflows(read):
    text = (
        "Core: 1\n001 (us): 996\n002 (us): 4 (including overflows)\n"
        "Average: 1.136 (us)\nMaximum: 80 (us)\n"
    )
    assert figures_of(read(text)) == {"1": (1000, 1000, 1136, 80000)}
