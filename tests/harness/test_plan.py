from pathlib import Path

import pytest
from support.measuring import write_plan

from hyperlag.calibration.harness.environment import (
    LOADS,
    BackgroundLoad,
    core_state,
    cpu_mask,
    load_cores,
)
from hyperlag.calibration.harness.plan import bundled_plans, load_plan
from hyperlag.calibration.harness.runner import schedule
from hyperlag.calibration.harness.shell import Unsupported

EXAMPLE = Path(__file__).parents[1] / "formats" / "plan-1.toml"
TIMER = '[measurements.a]\nprobe = "timer"\n'


@pytest.mark.parametrize("name", ["quick", "kvm", "minnowboard", "ultrazed", "sead3"])
def test_bundled_plans_load(name):
    assert load_plan(name).description


def test_no_bundled_plan_pings_beyond_loopback():
    probes = [p for name in bundled_plans() for p in load_plan(name).measurements.values()]
    assert {probe.address for probe in probes if probe.probe == "ping"} == {"127.0.0.1"}


def test_minnowboard_repeats_the_thesis():
    (probe,) = load_plan("minnowboard").measurements.values()
    assert (len(probe.resolutions), probe.frames + probe.discard, probe.discard) == (17, 500, 10)


def test_the_kept_example_opens():
    plan = load_plan(EXAMPLE)
    assert plan.measurements["wakeup"].interval == 250_000
    assert plan.power.unit == "mw"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_plan_saved_on_windows_is_the_same_plan(tmp_path, encoding):
    path = tmp_path / "plan.toml"
    path.write_text(EXAMPLE.read_text(), encoding=encoding, newline="\r\n")
    assert schedule(load_plan(path)) == schedule(load_plan(EXAMPLE))


def test_configurations_are_interleaved_and_turn_round():
    names = [step.name for step in schedule(load_plan(EXAMPLE))]
    loaded = [f"wakeup.{load}.{t}" for load in ("none", "neighbour") for t in ("none", "tuned")]
    first = [f"{name}.1" for name in [*loaded, "frames.none.none"]]
    assert names == first + [f"{name}.2" for name in reversed(loaded)]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('[measurements.a]\nprobe = "timr"', ["measurements.a", 'did you mean "timer"']),
        ("[measurements.a]\nbusy = true", ["measurements.a", 'add the key "probe"']),
        (TIMER + 'intervall = "1ms"', ["measurements.a", 'did you mean "interval"']),
        (TIMER + "interval = 1000", ["measurements.a.interval", "unit"]),
        (TIMER + 'interval = "1us"', ["measurements.a", "20us"]),
        (TIMER + 'duration = "20h"', ["measurements.a", "limit of 5000000 samples"]),
        (TIMER + 'duration = "25h"', ["measurements.a.duration", "24h"]),
        (TIMER + 'loads = ["cpus"]', ["measurements.a.loads", 'did you mean "cpu"']),
        (TIMER + 'loads = ["cpu", "CPU"]', ["measurements.a.loads", "twice"]),
        (TIMER + "[tunings.t]\nshield = true", ["tunings.t", "core"]),
        (TIMER + "[tunings.t]\ncore = -1", ["tunings.t.core: -1", 'or "last"']),
        (TIMER + '[loads.l]\ncpu = "all"', ["loads.l.cpu: 'all'", 'or "each"']),
        (TIMER + "[tunings.t]\npriority = 100", ["tunings.t.priority"]),
        (TIMER + '[tunings.t]\notherwise = "pined"', ["tunings.t.otherwise", '"pinned"']),
        (TIMER + '[tunings.t]\ngovernor = "a; b"', ["tunings.t.governor"]),
        (TIMER + '[power]\nsource = "log"', ["power", "path"]),
        ('[measurements."../a"]\nprobe = "timer"', ["../a", "rename"]),
        ('[measurements.a]\nprobe = "ping"\naddress = "-f"', ["measurements.a.address"]),
        ('[measurements.a]\nprobe = "camera"\nsource = "no.avi"', ["no.avi", "not a file"]),
        ('[measurements.a]\nprobe = "camera"\nresolutions = ["vga"]', ["640x480"]),
        ('[measurements.a]\nprobe = "taskset"\nscenario = "no.toml"', ["no.toml"]),
        ("version = 2\nnovelty = 1", ["version 2", "upgrade"]),
        ("", ["measurements", "missing"]),
    ],
)
def test_a_bad_plan_names_its_file_key_and_remedy(cli, tmp_path, text, words):
    outcome = cli("measure", write_plan(tmp_path, text), "-o", tmp_path / "runs")
    assert outcome.status == 2
    assert [word for word in ["plan.toml", *words] if word not in outcome.err] == []
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        (["quik", "-o", "x"], 'did you mean "quick"'),
        (["quick"], "-o DIR"),
        (["quick", "-o", "x", "--only", "idel"], 'did you mean "idle"'),
        (["quick", "-o", "x", "--target", "board"], "ssh://"),
        (["quick", "-o", "x", "--target", "ssh://-v"], "ssh://[USER@]HOST"),
        (["quick", "-o", "x", "--target", "ssh://me:secret@localhost"], "no password"),
        (["quick", "-o", "x", "--target", "ssh://localhost:70000"], "PORT"),
    ],
)
def test_bad_options(cli, tmp_path, monkeypatch, arguments, remedy):
    monkeypatch.chdir(tmp_path)
    outcome = cli("measure", *arguments)
    assert (outcome.status, remedy in outcome.err) == (2, True)
    assert "secret" not in outcome.err


def test_a_load_keeps_off_a_shielded_core():
    cores = (0, 1, 2)
    assert load_cores(LOADS["cpu"], cores, 2, shielded=False) == [0, 1, 2]
    assert load_cores(LOADS["cpu"], cores, 2, shielded=True) == [0, 1]
    assert load_cores(BackgroundLoad(cpu=1, cores="same"), cores, 2, shielded=False) == [2]
    with pytest.raises(Unsupported):
        load_cores(LOADS["cpu"], (0,), 0, shielded=True)


def test_a_core_counts_as_busy_only_if_the_load_must_fill_it():
    assert core_state(LOADS["cpu"], [0, 1], 1) == "running"
    assert core_state(LOADS["cpu"], [0], 1) == "halted"
    assert core_state(BackgroundLoad(cpu=1), [0, 1], 1) == "unknown"
    assert core_state(LOADS["io"], [0, 1], 1) == "unknown"


def test_masks_have_groups_of_32_bits():
    assert (cpu_mask([1]), cpu_mask([0, 33])) == ("2", "2,1")
