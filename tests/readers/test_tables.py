import gzip
import itertools
import tracemalloc

import numpy as np
import pytest
from support.measurements import EXAMPLES, STORED_RUN, figures_of

from hyperlag.calibration.empirical import empirical
from hyperlag.model.base.distributions import Histogram
from hyperlag.model.base.errors import InputError
from hyperlag.model.measurements import source, statistics
from hyperlag.model.measurements.samples import Samples, read_samples
from hyperlag.model.measurements.tables.cells import header_unit, parse_unit


@pytest.mark.parametrize(
    "text",
    [
        "n;Latency (µs)\n1;1,5\n2;1200,25\n3;7\n",
        "n;Latency (µs)\n1;1,5\n2;1.200,25\n3;7\n",
        "sep=;\nn;latency [us]\n1;1,5\n2;1\N{NO-BREAK SPACE}200,25\n;\n3;7;\n",
        'n,latencyUs\n1,1.5\n2,"1,200.25"\n3,7\nTotal,1208.75\n',
        'n,latency_us,note\n1,1.5,"two\nlines"\n2,1200.25,\n3,7,"a, b"\n',
        "Board 2,,\nDate,2024,\n,,\nn,latency,x\n,us,\n1,1.5,9\n2,1200.25,9\n3,7,9\n",
        "latency in microseconds\n1,5\n1200,25\n7\n",
        "# unit: us\nlatency\n1.5\n1.20025e3\n7\n",
        "took: 1.5 us\ntook: 1200.25 us\ntook: 7 us\nDone.\n",
        "1500 ns\n1.20025ms\n7 \N{GREEK SMALL LETTER MU}s\n",
        "n  wake latency (us)\n1  1.5\n2  1200.25\n3  7\n",
        "| n | delay_us |\n|---|---|\n| 1 | 1.5 |\n| 2 | 1200.25 |\n| 3 | 7 |\n",
        "time_s\tlatency_us\n0.1\t1.5\n0.2\t1200.25\n0.3\t7\n",
        "latency,unit\n1500,ns\n1.20025,ms\n7,us\n",
        "n,latency_us\n1,1.5\n2,1200.25\nn,latency_us\n3,\N{FULLWIDTH DIGIT SEVEN}\n",
        "latency_us\n1.5\n12[   57.000001] random: ready\n00.25\n7\n",
        "latency_us,cycles\n1.5,1\n1200.25,2\n7,3\n8",
    ],
)
def test_tables_as_people_save_them(read, text):
    assert read(text).pick()[1].samples == (1500, 1200250, 7000)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("12\n13\n", {}, "states no unit; give the unit"),
        ("cycles\n12\n13\n", {}, "cycles@1.2GHz"),
        ("12\n", {"unit": "cycles"}, "rate is missing"),
        ("12\n", {"unit": "furlongs"}, "is not known"),
        ("1,5\n2,25\n", {"unit": "us"}, "one number or two columns"),
        ("Results\n1,12\n2,15\n3,11\n4,48\n", {"unit": "us"}, "one number or two columns"),
        ("time,us\n10,12\n20,15\n", {}, "one number or two columns"),
        ("n;latency_us\n1;1,234\n2;980\n", {}, '"1,234" could mark decimals or thousands'),
        ("n;latency_us\n1;1.234\n2;980\n", {}, '"1.234" could mark decimals or thousands'),
        ("a,latency_us\n1,2\n", {"column": "latncy_us"}, 'did you mean "latency_us"'),
        ("vm,min_us,max_us\na,1,9\nb,1,>5000\n", {}, '">5000" in column "max_us"'),
        ("t_s\n1700000000\n", {}, "more than a year"),
        ("", {}, "is empty"),
        ("cpu,latency_us\n0,\n1,\n", {}, "no rows of numbers"),
        ("[1.000000] a" * 30_000, {}, "no rows of numbers"),
        ("Some words.\nAnd 2 more.\nNothing\nelse\nhere\n", {}, "no rows of numbers"),
        (b"PK\x03\x04....", {}, "save the sheet as CSV"),
        (b"PERFILE2....", {}, "perf script"),
        (gzip.compress(b"1\n" * 9999, mtime=0)[:-12], {"unit": "us"}, "cut short"),
        (b"1" * 3 * 2**20, {}, "longer than the limit"),
        ("task,t_us\n" + "".join(f"t{i},1\n" for i in range(5000)), {}, "limit of 4096 series"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_refusals_name_the_cause(read, text, options, message):
    with pytest.raises(InputError, match=message):
        read(text, **options)


def test_the_decimal_option_settles_what_is_ambiguous(read):
    text = "n;latency_us\n1;1,234\n2;980\n"
    assert read(text, decimal="comma").pick()[1].samples == (1234, 980000)
    assert read(text, decimal="point").pick()[1].samples == (1234000, 980000)
    assert read("1,5\n2,25\n", unit="us", decimal="comma").pick()[1].samples == (1500, 2250)
    assert read("1,5\n2,25\n", unit="ns", decimal="point", column="2").pick()[1].samples == (5, 25)


@pytest.mark.parametrize(
    ("text", "nanoseconds"),
    [
        ("USEC", 1000),
        ("2.5ns", 2.5),
        ("ticks@100MHz", 10),
        ("cycles at 2 GHz", 0.5),
        ("1MHz", 1000),
    ],
)
def test_units(text, nanoseconds):
    assert parse_unit(text) == nanoseconds


def test_a_header_is_not_read_for_a_unit_that_it_does_not_state():
    for name in ("min", "frames/s", "bytes_per_s", "latency (1 ms)", "status", "it's late"):
        assert header_unit(name) is None, name
    assert header_unit("cycles @ 500 MHz") == 2


def test_what_was_skipped_is_counted(read):
    rows = "".join(f"{i},{100 + i}\n" for i in range(25))
    run = read(
        f"A title\nn,t_us\n{rows}\nrebooting\n[    1.000000] up\n25,>999\n26,1",
        skip_unreadable=True,
    )
    assert run.pick()[1].stats.count == 25
    assert run.skipped == dict.fromkeys(
        [
            "title lines",
            "empty rows",
            "lines of text",
            "kernel messages",
            "cut last line",
        ],
        1,
    ) | {"unreadable rows or cells": 2}


def test_blocks_with_other_columns_are_pooled_by_name(read):
    run = read("-----\nirqlat misses\n3 70\n4 80\n-----\nloads stores irqlat\n9 9 5\n", unit="10ns")
    assert figures_of(run) == {"irqlat": (3, 30, 40, 50)}
    assert run.series["irqlat"].quantity == "interrupt_latency"


def test_unlike_rows_are_not_pooled_unasked(read):
    text = "stress,cpu,t_us\nio,0,1\nio,1,2\nnone,0,9\nio,0,3\n"
    run = read(text)
    assert {name: s.samples for name, s in run.series.items()} == {
        "io@cpu0": (1000, 3000),
        "io@cpu1": (2000,),
        "none@cpu0": (9000,),
    }
    assert run.series["io@cpu1"].conditions == {"stress": "io"}
    assert list(read(text, by=["stress"]).series) == ["io", "none"]
    assert read(text, by=[]).pick()[1].stats.count == 4


def test_a_table_of_counts_is_a_histogram(read):
    run = read("latency_us,count,sum\n1,90,90\n2,9,99\n50,1,100\n")
    assert figures_of(run) == {"latency_us": (100, 1000, 1580, 50000)}


def test_a_summary_keeps_every_figure_and_its_conditions(read):
    run = read(
        "Stress,pixels,count,min_ns,q1_ns,median_ns,p99.99_ns,max_ns,mean_ns,std_ns,kurtosis,power_w\n"
        "CPU,100,70000,10,20,30,800,900,45.5,12,7.5,6.5\nnone,100,5,1,1,1,1,1,1,0,,\n"
    )
    series = run.series["cpu"]
    assert series.conditions == {"stress": "cpu", "pixels": 100}
    assert (series.stats.p25, series.stats.std, series.quantiles) == (20, 12, ((0.9999, 800),))
    assert (series.kurtosis, series.power_watts, run.series["none"].kurtosis) == (7.5, 6.5, None)
    curve = empirical(series)
    assert curve.expectation == pytest.approx(45.5, abs=0.1)
    assert curve.quantile([0, 0.2501, 0.5001, 1]).tolist() == [10, 20, 30, 900]


def test_a_summary_may_stand_in_columns(read):
    run = read(",a_us,b_ms\ncount,9,8\nmean,2,3\nstd,1,1\nmin,1,2\n50%,2,3\nmax,5,6\n")
    assert figures_of(run) == {"a_us": (9, 1000, 2000, 5000), "b_ms": (8, 2e6, 3e6, 6e6)}
    assert run.series["a_us"].stats.p50 == 2000


def test_a_long_file_streams_with_exact_totals_and_close_percentiles(read, monkeypatch):
    monkeypatch.setattr(statistics, "KEPT", 5000)
    monkeypatch.setattr(source, "BLOCK_BYTES", 2**15)
    times = np.random.default_rng(1).lognormal(12, 1, 120_000).astype(int)
    text, peaks, done = "".join(f"{time}\n" for time in times).encode(), [], []
    for content in (text[: len(text) // 4], text):
        tracemalloc.start()
        series = read(content, unit="ns", progress=done.append).pick()[1]
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    stats = series.stats
    assert peaks[1] < 1.3 * peaks[0] and done[-1] == 1
    assert (stats.count, stats.min, stats.max) == (len(times), times.min(), times.max())
    assert (stats.mean, stats.std) == pytest.approx((times.mean(), times.std()), rel=1e-12)
    assert (stats.p50, stats.p999) == pytest.approx(np.quantile(times, [0.5, 0.999]), rel=0.002)
    assert series.samples == tuple(times[:5000]) and sum(series.counts) == len(times)
    assert (series.values[0], series.values[-1]) == (stats.min, stats.max)


def test_a_scenario_cost_draws_from_a_table_or_a_run(tmp_path):
    (tmp_path / "cost.csv").write_text("n;a_us;b_us\n1;1,5;4\n2;1,5;4\n3;3;4\n")
    cost = Samples.from_document({"file": "cost.csv", "column": "a"}, folder=tmp_path)
    assert (cost.expectation, cost.maximum) == (2000, 3000)
    assert read_samples(STORED_RUN, "0", None)[0] == Histogram((1000, 2000, 90000), (3, 1, 1))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1\n2\n", 'add a key like unit = "us"'),
        ("a_us,b_us\n1,2\n", "name the column"),
        ("a_us\n-1\n2\n", "negative"),
        (EXAMPLES["histogram"].text, "hyperlag import"),
        (EXAMPLES["summaries"].text, "hyperlag import"),
        ('{"format": "hyperlag-run", "version": 2}', "upgrade hyperlag"),
    ],
)
def test_a_scenario_cost_refuses_what_it_cannot_draw_from(tmp_path, text, message):
    (tmp_path / "cost.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_samples(tmp_path / "cost.csv", None, None)


LATENCIES = [12, 15, 11, 48, 13] * 6


@pytest.mark.parametrize(
    ("header", "row"),
    [
        (",0\n", "{n},{x}"),
        ("time latency\n", "2024-05-01T10:00:{n:02} {x}"),
        ("elapsed_s,latency_us\n", "{n}.5,{x}"),
        ("i,us\n", "{n},{x}"),
        ("loop,value\n", "{n}0,{x}"),
        ("expected_us,actual_us,latency_us\n", "{n}000,{n}0{x},{x}"),
    ],
)
def test_indexes_and_time_stamps_are_no_samples(read, header, row):
    rows = "".join(row.format(n=n, x=x) + "\n" for n, x in enumerate(LATENCIES))
    assert read(header + rows, unit="us").pick()[1].samples == tuple(1000 * x for x in LATENCIES)


def test_a_histogram_may_count_by_core(read):
    series = read("latency_us,CPU0,CPU1\n4,10,0\n5,0,3\n6,2,1\n").series
    assert {name: one.counts for name, one in series.items()} == {"CPU0": (10, 2), "CPU1": (3, 1)}
    assert read("count,latency_us\n10,4\n7,5\n2,6\n").pick()[1].stats.count == 19
    assert read("n,latency_us\n1,4\n2,5\n4,6\n").pick()[1].stats.count == 3
    assert read("latency_us,n\n4,10\n5,7\n6,2\n").pick()[1].stats.count == 19


def test_shapes_that_would_pass_for_samples_are_refused(read):
    with pytest.raises(InputError, match="its own line"):
        read("12, 15, 11, 48, 13\n", unit="us")
    bins = "".join(f"{time} {LATENCIES.count(time)}\n" for time in range(60))
    with pytest.raises(InputError, match="no header says"):
        read(bins, unit="us")
    assert read(bins, unit="us", column="1", counts=["2"]).pick()[1].stats.count == len(LATENCIES)
    assert read("latency_us count\n" + bins).pick()[1].stats.count == len(LATENCIES)


@pytest.mark.parametrize("header", ["latency_us,count", "Time (us),Frequency", "latency_us,n"])
def test_a_histogram_in_any_row_order_is_a_histogram(tmp_path, read, header):
    for rows in itertools.permutations(["950,9000", "100,900", "110,90", "120,10"]):
        text = "\n".join([header, *rows, ""])
        assert read(text).pick()[1].counts == (900, 90, 10, 9000)
    (tmp_path / "cost.csv").write_text(text)
    cost = Samples.from_document({"file": "cost.csv"}, folder=tmp_path)
    assert cost.exceedance(900_000) == pytest.approx(0.9)


@pytest.mark.parametrize(
    "text",
    [
        "latency_us,Anzahl\n4,10\n5,7\n6,2\n",
        "latency_us,events\n6,2\n4,10\n5,7\n",
        "n,latency_us\n10,4\n2,6\n7,5\n",
        "bin,latency_us,count\n1,4,10\n2,5,7\n3,6,2\n",
        "latency_us,count\n4,10\n6,2\n4,7\n",
    ],
)
def test_what_could_be_samples_or_a_histogram_waits_for_the_counts_option(tmp_path, cli, text):
    (path := tmp_path / "t.csv").write_text(text)
    refused = cli("inspect", path)
    assert refused.status == 2
    for counts, expected in ((refused.err.split('--counts "')[1].split('"')[0], 19), ("none", 3)):
        series = cli("inspect", path, "--counts", counts, "--json").json["series"]
        assert series["latency_us"]["stats_ns"]["count"] == expected


@pytest.mark.parametrize(
    "text",
    [
        "id,bytes,misses\n1,900,3\n2,80,4\n3,19,1\n",
        "tool: 25.00%: 5200 ns\ntool: 50.00%: 5800 ns\ntool: 75.00%: 6400 ns\n",
        "Task | Runtime ms | Delay\na | 812.4 | max: 1.7 ms\nb | 95.1 | max: 0.1 ms\n",
        "H|lat min|lat max|lat worst\nD|1.2|9.8|9.8\nD|1.1|8.0|9.8\n",
    ],
)
def test_a_column_that_no_header_calls_a_time_is_not_read_unasked(read, text):
    with pytest.raises(InputError, match="--column"):
        read(text, unit="us")


@pytest.mark.parametrize(
    "bad",
    ["3,1,250", "3,>5000", "3,inf", "3,NaN", "3,", "3,#DIV/0!", "timeout", "max,9", "it timed out"],
)
@pytest.mark.parametrize("place", [0, 15])
def test_no_row_is_left_out_unasked(tmp_path, read, bad, place):
    rows = [f"{n},{x}" for n, x in enumerate(LATENCIES)]
    rows.insert(place, bad)
    (tmp_path / "cost.csv").write_text("\n".join(["n,cost_us", *rows, ""]))
    with pytest.raises(InputError, match=r"cost\.csv: no row may be left out"):
        Samples.from_document({"file": "cost.csv"}, folder=tmp_path)
    text = (tmp_path / "cost.csv").read_text()
    with pytest.raises(InputError, match="--skip-unreadable"):
        read(text)
    assert read(text, skip_unreadable=True).pick()[1].stats.count == len(LATENCIES)


def test_rt_app_loses_only_the_column_that_underflowed(read):
    run = read(EXAMPLES["rt-app"].text + "0 5 200 990 9010 10000 770 18446744073709541687\n")
    assert {name: one.stats.count for name, one in run.series.items()} == dict.fromkeys(
        ["run", "period", "slack"], 3
    )
    assert "wu_lat" in run.notes[0]


@pytest.mark.parametrize("text", [">5000\n12\n15\n11\n", "12\n15\n11\n>5000\n", "120\n" * 30 + "9"])
def test_nor_the_first_or_last_of_a_bare_column(tmp_path, text):
    (tmp_path / "cost.txt").write_text(text)
    with pytest.raises(InputError, match="no row may be left out"):
        Samples.from_document({"file": "cost.txt", "unit": "us"}, folder=tmp_path)


def test_a_cost_passes_over_what_is_no_row(tmp_path):
    (tmp_path / "cost.csv").write_text(
        "Board 2\na_us,b_us\n1,7\n1,8\n1,8\n1,8\n\n"
        "# second run\na_us,b_us\n3,9\n5,\nTotal,40\nSaved by our logger\n"
    )
    cost = Samples.from_document({"file": "cost.csv", "column": "b"}, folder=tmp_path)
    assert cost.expectation == 8000
