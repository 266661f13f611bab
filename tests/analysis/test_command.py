import pytest
from support.sketch import HOG, MS, sketch, task


@pytest.fixture
def file(tmp_path):
    control = {"budget": 4, "period": 10, "tasks": {"loop": task(20, 1, releases="log.write")}}
    log = {"budget": 2, "period": 10, "tasks": {"write": {"cost": 0.5}, **HOG["tasks"]}}
    scenario = sketch(
        "edf",
        platform={"profile": "ideal"},
        vms={"control": control, "log": log},
        interrupts={"[b]sensor": {"vm": "control", "period": 1, "handler": "5us"}},
        chains={"record": {"tasks": ["control.loop", "log.write"]}},
    )
    path = tmp_path / "system.toml"
    path.write_text(scenario.to_toml())
    return path


def test_json_has_the_contracts_keys(cli, file):
    tasks = cli("analyze", file, "--json", "--set", "interrupts.[b]sensor.handler=0ns").json[
        "tasks"
    ]
    assert (tasks["control.loop"]["bound_ns"], tasks["control.loop"]["schedulable"]) == (
        5 * MS,
        True,
    )
    assert tasks["log.hog"]["bound_ns"] is None


def test_check_fails_only_when_asked(cli, file):
    late = "--set", "vms.control.tasks.loop.deadline=2ms"
    assert cli("analyze", file, "--check").status == 0
    assert cli("analyze", file, *late).status == 0
    assert cli("analyze", file, *late, "--check").status == 1


def test_tables_show_terms_sizes_and_assumptions(cli, file):
    out = cli("analyze", file, "--terms", "--sizing", "--supply", "periodic").out
    for text in ("Verdict: met", "[b]sensor", "record", "out of budget", "Cheapest", "Assumption"):
        assert text in out


def test_an_estimate_is_labelled(cli, file):
    out = cli("analyze", file, "--set", "hypervisor.scheduler=credit2").out
    assert "none (estimate" in out
    assert "guarantees none" in out


@pytest.mark.parametrize("risk", ["0", "2", "nan"])
def test_a_bad_stall_risk_is_refused(cli, file, risk):
    outcome = cli("analyze", file, "--stall-risk", risk)
    assert outcome.status == 2
    assert "stall risk" in outcome.err
