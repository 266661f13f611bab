import codecs
from pathlib import Path

import pytest

from hyperlag import InputError, load_profile, load_scenario, simulate
from hyperlag.model.base.files import replacing, write_file

FORMATS = Path(__file__).parents[1] / "formats"
CLEAN = """# Règle
duration = "20ms"
[hypervisor]
scheduler = "edf"
[vms.vm]
budget = "1.5ms"
period = "2ms"
[vms.vm.tasks.t]
period = "5ms"
cost = "2ms"
"""


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-16-be"),
        CLEAN.replace('"2ms"', '"2000 µs"').encode("cp1252"),
        CLEAN.replace("1.5ms", "1,5 MS").replace('"5ms"', '"200 Hz"').encode(),
        CLEAN.replace('scheduler = "edf"', 'Scheduler = "EDF"').replace("[vms", "[VMs").encode(),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_result(tmp_path, saved):
    (tmp_path / "clean.toml").write_text(CLEAN)
    (tmp_path / "mon scénario.toml").write_bytes(saved)
    clean, other = (
        simulate(load_scenario(tmp_path / n)) for n in ("clean.toml", "mon scénario.toml")
    )
    assert other == clean


def test_paths_are_relative_to_the_file_that_holds_them(tmp_path):
    (tmp_path / "base é").mkdir()
    (tmp_path / "base é/costs.csv").write_text("cost_us\n100\n300\n")
    (tmp_path / "base é/board.toml").write_text('name = "mine"')
    samples = '{ distribution = "samples", file = "costs.csv" }'
    base = CLEAN.replace('cost = "2ms"', f"cost = {samples}") + '[platform]\nprofile = "board.toml"'
    (tmp_path / "base é/base.toml").write_text(base)
    (tmp_path / "mine.toml").write_text(
        'extends = "base é/base.toml"\nduration = "1s"\nphasing = "aligned"'
    )
    scenario = load_scenario(tmp_path / "mine.toml")
    result = simulate(scenario)
    response = result.tasks["vm.t"].response_ns
    assert (result.profile, response.count, response.min, response.max) == (
        "mine",
        200,
        10**5,
        3 * 10**5,
    )

    write_file(tmp_path / "out/copy.toml", scenario.to_toml(tmp_path / "out"))
    assert str(tmp_path) not in (tmp_path / "out/copy.toml").read_text()
    assert simulate(load_scenario(tmp_path / "out/copy.toml")) == result


def test_a_setting_finds_its_file_in_the_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("board.toml").write_text('name = "mine"')
    Path("costs.csv").write_text("cost_us\n100\n")
    settings = {
        "platform.profile": "board.toml",
        "vms.control.tasks.loop.cost": {"distribution": "samples", "file": "costs.csv"},
    }
    loaded = load_scenario("control-loop", settings)
    assert loaded.platform.profile == str(Path("board.toml").absolute())
    assert loaded.vms["control"].tasks["loop"].cost.maximum == 100_000
    assert load_scenario("control-loop").with_settings(settings).to_toml() == loaded.to_toml()


def test_default_priorities_are_deadline_monotonic_below_stated_ones():
    from hyperlag.model.scenario.system import resolve

    tasks = {
        "slow": {"period": "9ms", "cost": "1us"},
        "twin": {"period": "9ms", "cost": "1us"},
        "tight": {"period": "20ms", "deadline": "1ms", "cost": "1us"},
        "stated": {"period": "1s", "cost": "1us", "priority": -5},
        "spin": {"busy": True},
    }
    system = resolve(load_scenario("xen-null", {"vms.baremetal.tasks": tasks}))
    slow, twin, tight, stated, spin = (task.priority for task in system.tasks.values())
    assert stated > tight > slow == twin > spin


def test_files_of_format_version_1_open():
    result = simulate(load_scenario(FORMATS / "scenario-1.toml", {"phasing": "aligned"}))
    assert result.profile == "format-1"
    assert result.interrupts["sensor"].latency_ns.min == 3000 + 500
    assert result.chains["reply"].completed == 10
    assert result.power.mean_watts == 2


@pytest.mark.parametrize("load", [load_scenario, load_profile])
def test_a_newer_format_asks_for_an_upgrade(tmp_path, load):
    (tmp_path / "new.toml").write_text("version = 2\nnovelty = 1")
    with pytest.raises(InputError, match=r"format version 2.*upgrade"):
        load(tmp_path / "new.toml")


def test_a_failed_write_leaves_the_old_file_and_no_scratch(tmp_path):
    write_file(tmp_path / "out", "old")
    with pytest.raises(KeyboardInterrupt), replacing(tmp_path / "out") as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("out", "old")]
