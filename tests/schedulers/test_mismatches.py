"""Descriptions of a system that the user cannot have meant, or that cannot exist."""

import pytest

from hyperlag import InputError, analyze, load_profile, parse_scenario, simulate

LIGHT = parse_scenario("""
duration = "10s"
phasing = "aligned"
platform = { profile = "ideal", profile_stalls = false }
vms.a.tasks.t = { period = "100ms", cost = "1ms" }
""")


def verdicts(settings):
    scenario = LIGHT.with_settings(settings)
    return analyze(scenario), simulate(scenario)


@pytest.mark.parametrize(
    "setting",
    [
        {"vms.a.budget": "1ms", "vms.a.period": "10ms"},
        {"vms.a.cap": 10},
        {"vms.a.weight": 10},
        {"vms.a.priority": 10},
        {"vms.a.class": "fifo"},
        {"hypervisor.timeslice": "1ms"},
        {"pools.p": {"cores": [0]}, "vms.a.pool": "p", "vms.a.cap": 10},
    ],
    ids=str,
)
def test_a_setting_needs_a_named_scheduler(setting):
    for run in (analyze, simulate):
        with pytest.raises(InputError, match=r"no scheduler is named.*\.scheduler"):
            run(LIGHT.with_settings(setting))


def test_a_named_scheduler_may_ignore_the_settings_of_others():
    for result in verdicts({"hypervisor.scheduler": "null", "vms.a.cap": 10}):
        assert result.verdict == "met"
        assert "vms.a: the null scheduler ignores cap" in result.warnings


@pytest.mark.parametrize("setting", [{"priority": 90}, {"cap": 1}, {"budget": "1us"}], ids=str)
def test_linux_needs_a_class_beside_what_the_fair_class_ignores(setting):
    linux = {"hypervisor.scheduler": "linux"} | {f"vms.a.{k}": v for k, v in setting.items()}
    result = simulate(LIGHT.with_settings(linux))
    assert (result.verdict, 'class = "fair"' in result.reason) == ("inconclusive", True)
    assert simulate(LIGHT.with_settings(linux | {"vms.a.class": "fair"})).verdict == "met"


def test_a_real_time_priority_is_needed_where_it_has_a_rival():
    alone = {"hypervisor.scheduler": "linux", "vms.a.class": "fifo"}
    rival = {"class": "fifo", "priority": 50, "tasks": {"t": {"period": "1s", "cost": "200ms"}}}
    assert analyze(LIGHT.with_settings(alone)).verdict == "met"
    for result in verdicts(alone | {"vms.b": rival}):
        assert (result.verdict, "has no priority" in result.reason) == ("inconclusive", True)
    stated = alone | {"vms.b": rival, "vms.a.priority": 80}
    assert analyze(LIGHT.with_settings(stated)).verdict == "met"


@pytest.mark.parametrize(
    ("profile", "scheduler"),
    [
        ("zcu104-jailhouse", "rtds"),
        ("ultrazed-jailhouse", "credit2"),
        ("zcu104-bao", "fp"),
        ("zcu104-xen", "linux"),
        ("zhang-kvm", "rtds"),
        ("sead3-hellfire", "arinc653"),
        ("zcu104-baremetal", "rtds"),
    ],
)
def test_a_profile_says_nothing_of_another_hypervisors_scheduler(profile, scheduler):
    settings = {"platform.profile": profile, "hypervisor.scheduler": scheduler}
    for result in verdicts(settings):
        assert result.verdict == "inconclusive"
        assert any(profile in text and scheduler in text for text in result.warnings)


@pytest.mark.parametrize(
    ("profile", "scheduler"), [("zcu104-bao", "null"), ("zcu104-xen", "rtds"), ("zhang-kvm", "fp")]
)
def test_pairs_that_exist_pass(profile, scheduler):
    scenario = LIGHT.with_settings({"hypervisor.scheduler": scheduler})
    assert analyze(scenario, load_profile(profile)).verdict == "met"


@pytest.mark.parametrize(
    "setting",
    [
        {"vms.a.kind": "container"},
        {"platform.cores": 2, "pools.p": {"cores": [1], "scheduler": "linux"}},
    ],
    ids=["container under Xen", "Linux beside Xen"],
)
def test_one_board_has_one_hypervisor(setting):
    for result in verdicts({"hypervisor.scheduler": "rtds"} | setting):
        assert result.verdict == "inconclusive"


def test_a_sweep_may_name_the_schedulers_that_the_file_does_not(cli, tmp_path):
    file = tmp_path / "s.toml"
    file.write_text(LIGHT.with_settings({"vms.a.budget": "4ms", "vms.a.period": "10ms"}).to_toml())
    varied = "hypervisor.scheduler=rtds,credit2,null,linux"
    points = cli("sweep", file, "--vary", varied, "-r", "1", "-j", "1", "--json").json["points"]
    assert [point["tasks"]["a.t"]["missed"] for point in points] == [0] * 4
