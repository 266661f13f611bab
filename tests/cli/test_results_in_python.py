"""Results in a notebook and in a build: frames, representations, plots, assertions and JUnit."""

import io
import sys
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.figure import Figure

import hyperlag

NAME = "<b>$\\frac{$ & \"ü'"
TASK = f"{NAME}.loop"
RIG = """
duration = "100ms"
platform.profile = "ideal"
hypervisor.scheduler = "fp"
[vms.control.tasks]
loop = { period = "10ms", cost = "1ms", deadline = "2ms", priority = 1, offset = "0ms" }
log = { period = "10ms", cost = "3ms", priority = 2, offset = "0ms" }
"""
MENDED = {"vms.*.tasks.loop.priority": 3}
_BUDGET = {"hypervisor.scheduler": "rtds", "vms.*.budget": "0.1ms", "vms.*.period": "1ms"}
_LATENCY = {"quantity": "interrupt_latency"}


@pytest.fixture(scope="module")
def rig():
    document = hyperlag.parse_scenario(RIG).to_document()
    return hyperlag.Scenario.from_document(document | {"vms": {NAME: document["vms"]["control"]}})


@pytest.fixture(scope="module")
def results(rig):
    samples = hyperlag.Series.from_samples(np.random.default_rng(1).normal(1e5, 1e3, 3000))
    costly = rig.with_settings({"platform.costs.task_switch": "10us"})
    return {
        "simulate": hyperlag.simulate(rig),
        "analyze": hyperlag.analyze(rig),
        "check": hyperlag.check(rig, seconds=600),
        "compare": hyperlag.compare(rig, {NAME: {}, "mended": MENDED}, seconds=600),
        "sweep": hyperlag.sweep(rig, hyperlag.grid({"vms.*.tasks.log.cost": ["0.5ms", "3ms"]})),
        "tune": hyperlag.tune(rig.with_settings(MENDED | _BUDGET)),
        "sensitivity": hyperlag.sensitivity(costly, replications=2),
        "acceptance": hyperlag.acceptance(hyperlag.TaskSetParameters(), ["null"], [0.3], sets=1),
        "validate": hyperlag.validate(["ultrazed"]),
        "run": hyperlag.Run(name=NAME, series={NAME: samples}),
        "wcet": hyperlag.estimate_wcet(samples, 0.01),
        "calibrate": hyperlag.calibrate(
            [hyperlag.Run(name="a", series={"a": samples.model_copy(update=_LATENCY)})],
            hyperlag.Setup(name="board"),
        ),
    }


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def test_every_result_has_frames_and_short_representations(results):
    for kind, result in results.items():
        assert len(result.to_frame()) > 0, kind
        for table in result._tables():
            result.to_frame(table).to_csv()
        assert len(repr(result)) < 1200, kind
        assert str(result) == repr(result)
        assert Page(result._repr_html_()).tags <= {"div", "p", "table", "tr", "th", "td"}
    for kind in ("simulate", "analyze", "check", "compare", "sweep", "run"):
        assert NAME in Page(results[kind]._repr_html_()).text


def test_frames_hold_the_figures_under_their_json_keys(results):
    assert results["simulate"].to_frame().loc[TASK, "response_ns.max"] == 4_000_000
    assert results["analyze"].to_frame().loc[TASK, "bound_ns"] == 4_000_000
    assert dict(results["check"].to_frame().set_index("subject").verdict)[TASK] == "failed"
    assert dict(results["compare"].to_frame().verdict) == {NAME: "failed", "mended": "met"}
    longest = results["sweep"].to_frame().query("name == @TASK and metric == 'max'")
    assert list(longest.value) == [1_500_000, 4_000_000]
    assert results["wcet"].to_frame().upper_ns[0] == results["wcet"].upper_ns


def test_a_grid_takes_numbers_as_well_as_text():
    assert hyperlag.grid({"seed": np.arange(2)}) == hyperlag.grid({"seed": ["0", "1"]})


def test_a_wrong_table_and_a_missing_pandas_name_the_remedy(results, monkeypatch):
    with pytest.raises(hyperlag.InputError, match='did you mean "tasks"'):
        results["simulate"].to_frame("task")
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(ImportError, match="pip install pandas"):
        results["simulate"].to_frame()
    assert "failed" in results["simulate"]._repr_html_()


def test_a_large_result_stays_short_and_shows_its_failure_first(rig):
    tasks = {f"t{n}": {"period": "100ms", "cost": "1us", "offset": "0ms"} for n in range(40)}
    large = rig.with_settings({"platform.cores": 2, "vms.0": {"tasks": tasks}})
    for result in (hyperlag.simulate(large), hyperlag.analyze(large)):
        lines = repr(result).splitlines()
        assert lines[2].strip().startswith(TASK)
        assert lines[10] == "... and 34 more"


def test_plots_go_on_the_callers_axes_and_names_are_no_formulas(results):
    for kind, result in results.items():
        figure = Figure(dpi=30)
        theirs, axes = figure.subplots(1, 2)
        if kind in ("calibrate", "tune"):
            with pytest.raises(TypeError, match="has no plot"):
                hyperlag.plot(result, axes)
            continue
        assert hyperlag.plot(result, axes) is axes
        assert (axes.has_data(), theirs.has_data()) == (True, False), kind
        figure.savefig(io.BytesIO(), format="raw")  # NAME is a faulty formula


def test_curves_overlay_and_count_the_jobs_that_they_cannot_show(rig, results):
    axes = Figure().subplots()
    starved = hyperlag.simulate(rig.with_settings({"vms.*.tasks.log.cost": "10ms"}))
    hyperlag.plot(results["simulate"], axes, subject=TASK, label="a")
    hyperlag.plot(starved, axes, subject=TASK, label="b")
    assert set(axes.lines[0].get_xdata()) == {results["simulate"].tasks[TASK].histogram.values[0]}
    assert [text.get_text() for text in axes.get_legend().get_texts()] == [
        f"a: {TASK}, 10 missed",
        "deadline, 2 ms",
        f"b: {TASK}, 10 missed, none completed",
    ]
    with pytest.raises(hyperlag.InputError, match="did you mean"):
        hyperlag.plot(starved, axes, subject=f"{TASK}s")


def test_the_assertion_explains_a_failure(rig, results):
    with pytest.raises(AssertionError) as caught:
        hyperlag.assert_met(results["check"])
    for words in ("1 of 2", TASK, "Remedy: ", "priority=3"):
        assert words in str(caught.value)
    for kind in ("simulate", "analyze", "sweep"):
        with pytest.raises(AssertionError, match="loop"):
            hyperlag.assert_met(results[kind])
    hyperlag.assert_met(rig.with_settings(MENDED))
    with pytest.raises(AssertionError, match="inconclusive: too short"):
        hyperlag.assert_met(replace(results["check"], verdict="inconclusive", reason="too short"))
    with pytest.raises(TypeError, match="no verdict"):
        hyperlag.assert_met(results["wcet"])


@pytest.fixture
def junit(cli, tmp_path):
    def run(text, *options):
        path, report = tmp_path / "rig\x01<.toml", tmp_path / "out.xml"
        path.write_text(text)
        status = cli("check", path, "--junit", report, "--time", 600, *options).status
        (suite,) = ElementTree.parse(report).getroot()
        found = {case.get("name"): case[0] for case in suite.iter("testcase")}
        tags = [element.tag for element in found.values()]
        counts = [int(suite.get(key)) for key in ("tests", "failures", "errors")]
        assert counts == [len(tags), tags.count("failure"), tags.count("error")]
        assert (status == 0) == (set(tags) == {"system-out"})
        return found

    return run


def test_junit_has_a_case_for_each_requirement_whatever_its_name(junit):
    found = junit(RIG.replace("control", '"<a&]]>\\uffff ü"'))
    assert {name: case.tag for name, case in found.items()} == {
        "<a&]]>\\uffff ü.log: deadline": "system-out",
        "<a&]]>\\uffff ü.loop: deadline": "failure",
    }
    assert "Remedy: " in found["<a&]]>\\uffff ü.loop: deadline"].text
    mended = junit(RIG, "--set", "vms.control.tasks.loop.priority=3")  # replaces the earlier file
    assert {case.tag for case in mended.values()} == {"system-out"}


def test_junit_never_passes_what_is_inconclusive(junit):
    unknown = junit(RIG.replace('platform.profile = "ideal"', "").replace('"2ms"', '"9ms"'))
    assert {(case.tag, case.get("type")) for case in unknown.values()} == {
        ("error", "inconclusive")
    }
    assert junit('duration = "1ms"\nvms.a.tasks.spin.busy = true')["verdict"].tag == "error"


def test_junit_spares_other_files(cli, tmp_path):
    (other := tmp_path / "pytest.xml").write_text("<testsuites/>")
    assert cli("check", "control-loop", "--junit", other).status == 2
    assert other.read_text() == "<testsuites/>"
