"""osnoise and hwlatdetect give stalls, at the rate of the time that they really watched."""

import pytest
from support.measurements import EXAMPLES, figures_of, verbose_lines

from hyperlag.calibration.fitting.calibrate import calibrate
from hyperlag.model.base.errors import InputError

HISTOGRAM, TOP, HWLAT = (
    EXAMPLES[name].text for name in ("osnoise hist", "osnoise top", "hwlatdetect")
)


def stalls_of(run):
    return calibrate([run]).stalls["gaps"]


def hwlat(seconds, hits, more=""):
    return (
        f"hwlatdetect:  test duration {seconds} seconds\nSample window: 1000000us\n"
        f"Sample width: 500000us\nMax Latency: 50us\nSamples recorded: {hits}\n"
    ) + f"ts: 1700000001.000000001, inner:50, outer:0{more}\n" * hits


def test_osnoise_watches_each_cpu_for_its_runtime(read):
    assert stalls_of(read(HISTOGRAM)).every_ns == pytest.approx(20e9 / 6, rel=0.01)
    part_time = read("# rtla osnoise hist -P F:1 -r 250000 -d 10s\n" + HISTOGRAM)
    assert stalls_of(part_time).every_ns == pytest.approx(5e9 / 6, rel=0.01)


def test_a_gap_in_a_wide_bucket_is_not_taken_for_its_lower_edge(read):
    text = "rtla osnoise hist -b 10\n# Duration: 0 00:00:01\nIndex CPU-000\n0 99\n30 1\nover: 0\n"
    stalls = stalls_of(read(text))
    assert stalls.max_ns >= 39_000 and stalls.mean_ns >= 5000


def test_osnoise_top_keeps_the_share_of_time_lost_and_the_longest_gap(read):
    stalls = stalls_of(read(TOP))
    assert stalls.share == pytest.approx(900 / 16_200_000, rel=0.01)
    assert stalls.max_ns == 45_000


def test_a_redrawn_top_counts_once_and_another_run_apart(read):
    later = TOP.replace("8100000", "9000000")
    assert list(read(TOP + later).series) == ["CPU-002", "CPU-003"]
    assert len(read(later + TOP).series) == len(read(TOP + TOP.replace(" 45 ", " 46 ")).series) == 4


def test_an_empty_histogram_is_a_watch_without_gaps(read):
    run = read("# RTLA osnoise histogram\n# Duration: 0 00:00:05\nIndex\nover: 0\ncount: 0\n")
    assert (run.pick()[1].stats.count, run.pick()[1].duration_ns) == (0, 5 * 10**9)


def test_hwlatdetect_watches_only_the_width_of_each_window(read):
    assert stalls_of(read(HWLAT)).every_ns == pytest.approx(75e9, rel=0.01)


def test_stalls_that_share_a_window_are_put_back(read):
    # One stall in each window on average leaves 1/e of them empty.
    assert stalls_of(read(hwlat(1000, 632))).every_ns == pytest.approx(0.5e9, rel=0.01)
    assert stalls_of(read(hwlat(10, 10, ", cpu:0, count:5"))).every_ns == pytest.approx(
        1e8, rel=0.01
    )


@pytest.mark.parametrize("text", [hwlat(10, 10), hwlat(10, 1) + "interrupted\n", HWLAT[-96:]])
def test_no_rate_is_made_up(read, text):
    run = read(text)
    assert run.pick()[1].stats.count
    with pytest.raises(InputError, match="no rate"):
        calibrate([run])


def test_stalls_that_went_to_a_report_file_keep_their_count_and_maximum(read):
    assert figures_of(read(HWLAT.partition("ts:")[0])) == {"stalls": (2, None, None, 90000)}


def test_maxima_alone_calibrate_nothing(read):
    with pytest.raises(InputError, match="only a maximum"):
        calibrate([read(verbose_lines((0, 4, 70), (0, 16, 75), (0, 21, 71)))])
