"""The variants of Xenomai's, stress-ng's, perf sched's and jitterdebugger's output, and buckets."""

import pytest
from support.measurements import EXAMPLES, figures_of

from hyperlag.calibration.empirical import empirical
from hyperlag.model.base.errors import InputError

XENOMAI = EXAMPLES["xenomai"].text


@pytest.mark.parametrize(
    ("text", "figures"),
    [
        ("RTD| 2.000| 3.000| 9.000| 0| 1.000| 80.000\n", (None, 1000, 3000, 80000)),
        ("RTD| -2.000| -1.000| 9.000| 3| 0| -2.500|\n80.000\n", (None, -2500, -1000, 80000)),
        (
            "== Sampling period: 100 us\nRTS| 1.000| 2.500| 70.000| 0| 0| 00:01:00/00:01:00\n",
            (600_000, 1000, 2500, 70000),
        ),
        (
            "RTH| lat min| ovl min| lat avg| lat max| ovl max| overruns\n"
            "RTD| 900| 800| 1500| 7000| 9000| 0\n",
            (None, 800, 1500, 9000),
        ),
    ],
)
def test_the_layouts_of_xenomai(read, text, figures):
    assert figures_of(read(text)) == {"latency": figures}


def test_xenomai_runs_stay_apart(read):
    run = read(XENOMAI + XENOMAI.replace("us\n", "us\n== Test mode: in-kernel timer handler\n"))
    assert [one.quantity for one in run.series.values()] == ["timer_wakeup", "interrupt_latency"]


@pytest.mark.parametrize(("most", "overflows"), [(9400, 0), (250_000, 2)])
def test_the_last_bucket_of_xenomai_holds_all_beyond_it(read, most, overflows):
    series = read(
        "HSD|    min|   2 -  3 |        1\nHSD|    avg|   2 -  3 |       98\n"
        "HSD|    avg|   9 - 10 |        2\nHSS|    avg|       100|      2.140|      0.980\n"
        f"RTS|  2.100|  5.200| {most / 1000:.3f}|  0|  0|    00:00:01/00:00:01\n"
    ).pick()[1]
    assert (series.stats.count, series.stats.p50, series.overflows) == (100, 2500, overflows)
    assert series.stats.max == empirical(series).maximum == most


def test_stress_ng_keeps_its_percentiles_and_tells_of_lost_samples(read):
    text = EXAMPLES["stress-ng"].text
    run = read(text + text + "cyclic: Note: --cyclic-samples needed to be 90000 to capture all\n")
    series = run.series["run2/cyclic"]
    assert (series.stats.p50, series.quantiles) == (4100, ((0.954, 7000),))
    assert series.interval_ns == 250_000 and "first samples" in run.notes[0]


def test_the_summary_of_timehist(read):
    run = read(
        "comm  parent  sched-in  run-time  min-run  avg-run  max-run  stddev  migrations\n"
        "  loop[31/30]   1   4   2.000   0.100   0.500   0.900   20.00   0\n"
    )
    assert figures_of(run) == {"loop[31/30]/run": (4, 100000, 500000, 900000)}


def test_the_forms_of_jitterdebugger(read):
    early = "T: 0 (  61) A: 1 C:      3500 Min:         2 Max:        12 Avg:    3.50 \n"
    assert figures_of(read(early)) == {"1": (None, 2000, 3500, 12000)}
    samples = "0;1114.936950838;9\n1;1114.937204763;3\n0;1114.937458457;3\n"
    assert figures_of(read(samples)) == {"0": (2, 3000, 6000, 9000), "1": (1, 3000, 3000, 3000)}
    cpus = '"cpu": {"0": {"histogram": {"900": 1}, "count": 1, "min": 900, "max": 900, "avg": 900}}'
    assert read(f'{{"sysinfo": {{"resolution_in_ns": 1}}, {cpus}}}').pick()[1].stats.max == 900
    with pytest.raises(InputError, match="--unit ns"):
        read(f"{{{cpus}}}")


@pytest.mark.parametrize(
    "text",
    [
        "@usecs:\n[256, 512)   3 |@@@|\n[512, 1K)   1 |@  |\n",
        "Latency (µs),Count\n256-512,3\n512-1024,1\n>1024,0\n",
        "range;count\n0 - 512 us;3\n0,5120 - 1,0240 ms;1\n",
        "| us | n | share |\n|---|---|---|\n| 0 to 512 | 3 | 75% |\n| 512 to 1024 | 1 | 25% |\n",
    ],
)
def test_a_sample_counts_at_the_upper_edge_of_its_bucket(read, text):
    assert list(figures_of(read(text)).values()) == [(4, 512_000, 640_000, 1_024_000)]


def test_an_open_bucket_leaves_the_maximum_unknown(read):
    series = read("bucket [us] : events\n 5 : 98\n 10 : 1\n >10 : 1\n").pick()[1]
    assert (series.stats.count, series.stats.p50, series.stats.max) == (100, 5000, None)
    with pytest.raises(InputError, match="wider buckets"):
        empirical(series)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("range,count\n0-10,900\n10-20,80\n", "no unit"),
        ("us,a,b\n0-10,900,3\n10-20,80,4\n", "several counts"),
        ("us,count\n0-10,900\n10-20,80\n20-,4\n", "is no bucket"),
        ("us,count\n0-10,900\n10-20,80\nabove 20 us,4\n", "is no bucket"),
        ("us,count\n0-10,900\n10-20,80\n20-30,1 200\n", "several counts"),
        ("window,latency_us\n0-10,90\n10-20,80\n", "beside times"),
        ("us,count\n0-10,900\n5-20,80\n", "out of order"),
    ],
)
def test_doubtful_buckets_are_refused(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)
