import pytest
from support.measuring import eventually

from hyperlag.calibration.harness.power import Meter, watts_from_energy
from hyperlag.calibration.harness.shell import Shell


def test_an_energy_counter_may_wrap():
    rows = [[10, 7e6, 10e6], [11, 3e6, 10e6], [12, 9e6, 10e6]]
    assert watts_from_energy(rows) == 6


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        ("6.0\n6.5\n", {}),
        ("6,0\n6,5\n", {}),
        ("time,watts\n10:00:01,6.0\n10:00:02,6.5\n", {}),
        ("1700000000,6\n1700000001,6.5\n", {}),
        ("Zeit;Leistung\n10:00:01;6,0\n10:00:02;6,5\n", {}),
        ('"10:00:01","6.25","5.1"\n', {"column": 2}),
        ("Power: 6.25 W\n", {}),
        ("Power: 6250 mW\n", {}),
        ("1\t6250\t5\n", {"column": 2, "unit": "mW"}),
    ],
)
def test_meters_write_in_many_ways(text, keys):
    assert Meter(**keys).mean_of(text) == 6.25


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_only_whole_lines_written_during_the_run_count(tmp_path, encoding):
    with (tmp_path / "meter.csv").open("w", encoding=encoding, newline="\r\n") as log:
        print("t,w\n1,100.0", file=log, flush=True)
        with Meter(source="log", path="meter.csv").measuring(None, tmp_path, 60) as power:
            print("2,6.0\n3,7.0\n4,1", end="", file=log, flush=True)
    assert power.watts == 6.5


def test_a_command_is_asked_again_and_again(tmp_path):
    asked = tmp_path / "asked"
    meter = Meter(source="command", command=["sh", "-c", "echo 4.5; echo >>asked"], interval="1ms")
    with meter.measuring(None, tmp_path, 60) as power:
        assert eventually(lambda: asked.exists() and len(asked.read_text()) > 2)
    assert power.watts == 4.5


def test_hwmon(tmp_path):
    (tmp_path / "power1_input").write_text("3250000\n")
    meter = Meter(source="hwmon", path=str(tmp_path / "power1_input"))
    with meter.measuring(Shell(), tmp_path, 60) as power:
        pass
    assert power.watts == 3.25


def test_no_rail_stands_for_the_board_and_named_rails_add_up(tmp_path, monkeypatch):
    rails = [tmp_path / f"power{number}_input" for number in (1, 2)]
    for rail in rails:
        rail.write_text("1500000\n")
    monkeypatch.setattr("hyperlag.calibration.harness.power._RAILS", f"{tmp_path}/power*_input")
    monkeypatch.setattr("hyperlag.calibration.harness.power._ZONES", f"{tmp_path}/rapl*")
    for meter in (Meter(), Meter(source="hwmon")):
        with meter.measuring(Shell(), tmp_path, 60) as power:
            pass
        assert power.watts is None
        assert f"{rails[0]}, {rails[1]}" in power.notes[0]
    with Meter(source="hwmon", path=list(map(str, rails))).measuring(
        Shell(), tmp_path, 60
    ) as power:
        pass
    assert power.watts == 3


def test_powercap_is_read_at_both_ends(tmp_path):
    (tmp_path / "max_energy_range_uj").write_text("1000000000\n")
    (tmp_path / "energy_uj").write_text("999000000\n")
    with Meter(source="powercap", path=str(tmp_path)).measuring(Shell(), tmp_path, 60) as power:
        (tmp_path / "energy_uj").write_text("1000000\n")
        Shell().run(["sleep", "0.1"])
    assert 0 < power.watts <= 2 / 0.09


@pytest.mark.parametrize(
    "keys",
    [
        {"source": "log", "path": "absent.csv"},
        {"source": "hwmon", "path": "/absent"},
        {"source": "command", "command": ["false"]},
    ],
)
def test_a_silent_meter_gives_a_reason_and_no_figure(tmp_path, keys):
    with Meter(**keys).measuring(Shell(), tmp_path, 60) as power:
        pass
    assert (power.watts, power.notes[0].startswith("no power was measured")) == (None, True)
