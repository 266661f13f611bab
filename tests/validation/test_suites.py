"""The suites can fail, and they never see the data that they judge."""

import csv
import json
from dataclasses import replace

import pytest
from support.pages import Page

from hyperlag.calibration.fitting.bundled import bundled_run, recipes
from hyperlag.cli.report.validation import write_report
from hyperlag.validation.cases import SuiteFindings, load_criteria
from hyperlag.validation.run import profiles_without_suite, trust_in, validate
from hyperlag.validation.suites import SUITES, Context, imx95, minnowboard, sead3, ultrazed
from hyperlag.validation.verdicts import SuiteResult, Validation

DOUBLED = {"platform.cost_scale": 2, "duration": "2s"}
SHORT = {"duration": "60s"}


def camera_cases(resolution="800x448", settings=None):
    context = Context(load_criteria("minnowboard"), settings=settings or {})
    return [
        case
        for platform in ("native", "docker", "kvm")
        for case in minnowboard.leave_out(context, platform, resolution)
    ]


def cases_of(suite, settings=None):
    return validate([suite], settings=settings).suites[0].findings.cases


def suite_of(name, settings):
    return validate([name], settings=settings).suites[0]


def test_doubled_costs_turn_ultrazed_red():
    assert suite_of("ultrazed", {"duration": "5s"}).score.failed == 0
    assert suite_of("ultrazed", DOUBLED).score.passed == 0


def test_trust_is_found_by_profile():
    rows = trust_in("ultrazed-xen")
    assert {row.platform for row in rows} == {"UltraZed-EG"}
    assert [row.score.judged for row in rows] == [2, 2, 0]
    assert trust_in("ideal") == ()
    named = {name for suite in SUITES for name in load_criteria(suite).profiles}
    assert named | set(profiles_without_suite()) == set(recipes())


def test_doubled_costs_turn_minnowboard_red():
    def verdicts(settings):
        cases = camera_cases(settings=settings)
        return [case.verdict for case in cases if case.name.endswith("mean frame time")]

    assert verdicts({}) == ["pass"] * 3
    assert verdicts(DOUBLED) == ["fail"] * 3


def test_another_scheduler_turns_sead3_red(monkeypatch):
    # It is not judged, and under credit its loop would spin through a million jobs.
    monkeypatch.setattr(sead3, "_round_trips", lambda context, profile: ())
    assert suite_of("sead3", SHORT).trust[0].score.passed >= 14
    assert suite_of("sead3", SHORT | {"hypervisor.scheduler": "credit"}).trust[0].rating == "no"


def tampered(is_judged):
    """The bundled runs, with every judged series half as long again."""

    def scaled(series):
        times = {k: v for k, v in series.stats.to_json().items() if v and k != "count"}
        stats = replace(series.stats, **{key: round(1.5 * time) for key, time in times.items()})
        quantiles = tuple((level, round(1.5 * time)) for level, time in series.quantiles)
        watts = series.power_watts and 1.5 * series.power_watts
        return series.model_copy(
            update={"stats": stats, "quantiles": quantiles, "power_watts": watts}
        )

    def load(name):
        run = bundled_run(name)
        series = {n: scaled(s) if is_judged(f"{name}:{n}") else s for n, s in run.series.items()}
        return run.model_copy(update={"series": series})

    return load


def three_resolutions():
    context = Context(load_criteria("minnowboard"), settings={"duration": "3s"})
    return list(minnowboard.from_three(context, "kvm"))


@pytest.mark.parametrize(
    ("module", "predict", "is_judged"),
    [
        (ultrazed, lambda: cases_of("ultrazed", {"duration": "1s"}), lambda n: "-both" in n),
        (minnowboard, camera_cases, lambda name: "800x448" in name),
        (
            minnowboard,
            three_resolutions,
            lambda n: "kvm" in n and not n.endswith(("320x240", "640x480", "1280x720")),
        ),
        (
            sead3,
            lambda: cases_of("sead3", {"duration": "20s"}),
            lambda name: not any(part in name for part in ("experiment-1", "30ms", "native")),
        ),
        (imx95, lambda: cases_of("imx95", {"duration": "0.2s"}), lambda name: "-3:" in name),
    ],
    ids=["ultrazed", "minnowboard", "minnowboard-from-three", "sead3", "imx95"],
)
def test_a_held_out_measurement_never_changes_its_prediction(
    monkeypatch, module, predict, is_judged
):
    before = predict()
    monkeypatch.setattr(module, "bundled_run", tampered(is_judged))
    for one, other in zip(before, predict(), strict=True):
        assert one.held_out or one.verdict == "info"
        assert one.predicted is not None
        assert (one.predicted, one.interval, one.baseline) == (
            other.predicted,
            other.interval,
            other.baseline,
        )
        assert one.measured != other.measured or one.group.unit == "yes/no"


def test_the_papers_statements_are_shown_but_never_judged():
    cases = cases_of("kvm-tuning", {"duration": "0.5s"})
    assert {(case.verdict, case.held_out) for case in cases} == {("info", False)}
    assert cases[0].name.startswith("Load raises the maximum")
    assert cases[0].predicted == 1


def test_the_report_shows_a_failure_and_makes_up_no_cause(cli, tmp_path):
    wrong = ("--suite", "ultrazed", "--set", "platform.cost_scale=2", "--set", "duration=1s")
    outcome = cli("validate", *wrong, "-o", tmp_path, "--check", "--json")
    assert outcome.status == 1
    assert "ultrazed" in outcome.err
    cases = outcome.json["cases"]
    assert cases == json.loads((tmp_path / "validation.json").read_text())["cases"]
    mean = next(case for case in cases if case["name"] == "Xen, both stresses: mean latency")
    assert (mean["suite"], mean["origin"], mean["verdict"]) == ("ultrazed", "published", "fail")
    assert (mean["measured"], mean["baseline"]) == (2337.4608, 2481.8545)
    assert mean["fitted_on"] == ["ultrazed/xen-cpu:latency", "ultrazed/xen-memory:latency"]
    with (tmp_path / "validation.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [float(row["predicted"]) for row in rows] == [case["predicted"] for case in cases]
    page = Page(tmp_path / "report.html")
    assert page.is_self_contained
    assert "✓" not in page.text
    assert mean["likely_cause"] is None
    assert outcome.json["trust"]["UltraZed-EG"][0]["rating"] == "no"
    for words in ("not to 15%", "platform.cost_scale=2", "not blind", "No cause was found"):
        assert words in page.text
    assert len(list((tmp_path / "figures").iterdir())) == len(page.pictures) == 3


def test_demo_writes_the_report_to_its_default_folder(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("hyperlag.validation.run.SUITES", {"xen": "xen"})
    outcome = cli("demo")
    assert outcome.status == 0
    assert "hyperlag-report/report.html" in outcome.out
    (plot,) = Page(tmp_path / "hyperlag-report" / "report.html").pictures.values()
    assert "Measured share (%)" in plot


def test_the_report_draws_frames_against_resolution(tmp_path):
    cases = (
        *camera_cases("320x240", {"duration": "5s"}),
        *camera_cases(settings={"duration": "5s"}),
    )
    suite = SuiteResult("minnowboard", load_criteria("minnowboard"), SuiteFindings(cases), (1,))
    picture = Page(write_report(Validation((suite,), {}), {"cases": []}, tmp_path)).pictures
    assert "Mean frame time (ms)" in picture["Frame time against resolution"]
    assert "Power (W)" in picture["Power against resolution"]


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        (("validate", "--suite", "ultrased"), 'did you mean "ultrazed"?'),
        (("validate", "--set", "platform.profile=ideal"), "fits its own profile"),
        (("validate", "--target", "local"), "add --suite fresh"),
        (("validate", "--against", "a.b=c"), "need a SCENARIO"),
        (("validate", "some.toml"), "add --against"),
        (("validate", "some.toml", "--suite", "xen"), "one or the other"),
        (("demo", "-o", __file__), "choose a folder"),
    ],
)
def test_bad_options_are_refused_before_any_work(cli, tmp_path, monkeypatch, arguments, remedy):
    monkeypatch.chdir(tmp_path)
    outcome = cli(*arguments)
    assert outcome.status == 2
    assert remedy in outcome.err
    assert not list(tmp_path.iterdir())
