import io
import json
import signal
import subprocess
import sys

import pytest

import hyperlag
from hyperlag.cli.main import COMMANDS, main
from hyperlag.cli.terminal.output import table

GOOD = """
duration = "50ms"
[platform]
profile = "ideal"
cores = 2
[vms.vm.tasks.t]
period = "10ms"
cost = "1ms"
"""
STATS = {"count", "min", "mean", "p50", "p90", "p95", "p99", "max"}


@pytest.fixture
def scenario(tmp_path):
    def write(text=GOOD):
        (tmp_path / "rig.toml").write_text(text)
        return tmp_path / "rig.toml"

    return write


def test_json_has_the_promised_keys_on_both_engines(cli):
    native, simpy = (
        cli("simulate", "control-loop", "--set", "duration=50ms", "--json", "--engine", engine).json
        for engine in ("native", "simpy")
    )
    assert native == simpy
    task, line = native["tasks"]["control.loop"], native["interrupts"]["sensor"]
    assert {"released", "completed", "late", "missed", "miss_ratio"} <= set(task)
    assert set(task["response_ns"]) >= STATS <= set(line["latency_ns"])
    assert len(line["stages_ns"]) == 6
    assert 0 < native["vms"]["control"]["cpu_share"] < 1
    assert native["bounds_ns"]["tasks"]["control.loop"] >= task["response_ns"]["max"]


def test_a_miss_fails_only_with_check(cli, scenario):
    late = ["simulate", scenario(), "--set", "vms.vm.tasks.t.deadline=0.5 ms"]
    outcome = cli(*late)
    assert (outcome.status, cli(*late, "--check").status) == (0, 1)
    assert "vm.t missed 5 of 5" in outcome.out
    assert cli("simulate", scenario(), "--check").status == 0


def test_names_are_printed_as_written(cli, scenario):
    assert (
        "[bold]:smile:.t"
        in cli("simulate", scenario(GOOD.replace("vms.vm", 'vms."[bold]:smile:"'))).out
    )


def test_the_text_fits_100_columns_and_spells_units_one_way(cli):
    text = cli("simulate", "control-loop", "--set", "duration=50ms").out
    assert all(len(line) <= 100 and line == line.rstrip() for line in text.splitlines())
    assert " us" in text and "µs" not in text


def test_a_table_wraps_prose_and_keeps_figures_and_names_whole(capsys):
    table("", ["Name", ">Time", "Why"], [["n" * 60, "1.5 ms", "word " * 12], ["制御", "2 s", ""]])
    assert capsys.readouterr().out.splitlines()[2:5] == [
        f"  {'n' * 60}  1.5 ms  word word word word word",
        f"{'':72}word word word word word",
        f"{'':72}word word",
    ]


def test_a_table_too_wide_for_the_terminal_cuts_nothing_and_reads_no_markup(capsys):
    table("", ["Name", *[">Time"] * 12, "Why"], [["[b]\t:smile:", *["1,234.5 ms"] * 12, "late"]])
    assert capsys.readouterr().out.splitlines()[2] == f"  [b] :smile:{'  1,234.5 ms' * 12}  late"


def test_a_name_that_the_terminal_cannot_encode_is_escaped(scenario, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding="ascii"))
    path = scenario(GOOD.replace("vms.vm", 'vms."\\u00e9"'))
    assert main(["simulate", str(path)]) == 0
    sys.stdout.seek(0)
    assert "\\xe9.t" in sys.stdout.read()


def test_a_task_with_no_job_is_not_called_a_success(cli, scenario):
    text = cli("simulate", scenario(), "--set", "vms.vm.tasks.t.offset=1s").out
    assert "vm.t completed no job" in text
    assert "Verdict: inconclusive" in text


def test_the_extras_add_their_keys_and_files(cli, tmp_path):
    outcome = cli(
        *("simulate", "control-loop", "--set", "duration=30ms", "--json", "--search-phasing"),
        *("--uncertainty", 5, "--trace", tmp_path / "t.json", "--window", "1ms..2ms"),
    )
    low, high = outcome.json["uncertainty"]["control.filter"]["mean_ns"]
    assert 80_000 < low < high
    assert "control.loop" in outcome.json["phasing"]["tasks"]
    assert json.loads((tmp_path / "t.json").read_text())["traceEvents"]


T = "vms.vm.tasks.t"


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ([f"{T}.perod=1ms"], [T, 'did you mean "period"']),
        ([f"{T}.cost=3"], [f"{T}.cost", '"3ms"']),
        ([f"{T}.period=0ms"], [f"{T}.period", "above zero"]),
        ([f"{T}.period="], [T, "nothing releases it"]),
        ([f"{T}.cost="], [f"{T}.cost", "missing"]),
        ([f"{T}.busy=true"], [T, "remove"]),
        ([f"{T}.priority=true"], ["priority", "not a switch"]),
        ([f"{T}.releases=t"], ["one source of jobs"]),
        ([f'{T}.cost={{distribution="gauss"}}'], [f"{T}.cost", "normal"]),
        ([f'{T}.cost={{distribution="samples",file="no.csv"}}'], ["no.csv", "cannot be read"]),
        (["vms.mv.vcpus=1"], ["cannot set", "vm"]),
        (["vms.vm.cores=[2]"], ["vms.vm.cores", "no core 2"]),
        (["vms.vm.vcpus=3"], ["vms.vm", "never run"]),
        (["vms.vm.budget=2ms", "vms.vm.period=1ms"], ["vms.vm", "lower the budget"]),
        (["hypervisor.scheduler=edf"], ["vms.vm", '"budget"']),
        (["hypervisor.scheduler=credit3"], ["hypervisor.scheduler", "did you mean"]),
        (["hypervisor.scheduler=credit", "hypervisor.ratelimit=5us"], ["ratelimit", "100 us"]),
        (["platform.cores=1025"], ["platform.cores", "1024"]),
        (["platform.profile=ultrazed-xn"], ["platform.profile", 'did you mean "ultrazed-xen"']),
        (['interrupts.i={vm="mv",period="1ms"}'], ["interrupts.i.vm", "vm"]),
        (["duration=9000h"], ["duration", "limit"]),
        (["duration=10s", f"{T}.period=1ns"], [T, "every 1 ns", "duration", "limit"]),
        (["duration=99h", 'interrupts.i={period="1ms",burst=9999}'], ["interrupts.i", "limit"]),
        (
            ["duration=1s", 'hypervisor={scheduler="linux",rt_runtime="1ns",rt_period="2ns"}'],
            ["hypervisor.rt_period", "limit"],
        ),
        (
            ["hypervisor.scheduler=hellfire", "vms.vm.budget=4ms", "vms.vm.period=10ms"],
            ["vms.vm.budget", 'quantum = "2ms"'],
        ),
        (
            [
                "hypervisor.scheduler=linux",
                'vms.vm={class="deadline",cores=[0],budget="1ms",period="1ms"}',
            ],
            ["vms.vm.budget", "admission"],
        ),
    ],
)
def test_bad_input_names_the_file_the_key_and_the_remedy(cli, scenario, tmp_path, settings, words):
    sets = [word for setting in settings for word in ("--set", setting)]
    outcome = cli("simulate", scenario(), *sets, "--json", "--report", tmp_path / "page.html")
    assert outcome.status == 2
    assert all(word in outcome.err for word in ["rig.toml", *words]), outcome.err
    assert outcome.json["error"] in outcome.err
    assert not (tmp_path / "page.html").exists()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "vms: is missing"),
        ("duration = 10s", "line 1"),
        ("duration = \u201c10s\u201d", "curly quotes"),
        ("a = " + "[" * 5000, "nested"),
        ("a." * 5000 + "a = 1", "nested"),
        ("#" * 2**25, "limit"),
        ('extends = "rig.toml"', "loop"),
        ("vms = 3", "not a table"),
        ("```toml", "Markdown fence"),
        ('version = "1"', "write version = 1"),
    ],
    ids=lambda value: value[:20],
)
def test_a_broken_file_is_refused(cli, scenario, text, words):
    outcome = cli("simulate", scenario(text))
    assert (outcome.status, outcome.out) == (2, "")
    assert words in outcome.err


def test_every_command_has_help_and_json(cli):
    for name in COMMANDS:
        words = ["study", "acceptance"] if name == "study" else [name]
        assert "--json" in cli(*words, "--help").out
    assert 'did you mean "simulate"' in cli("simulat").err


def test_ctrl_c_stops_a_long_run(scenario):
    program = (
        "import signal, sys, hyperlag;"
        "signal.signal(signal.SIGINT, signal.default_int_handler);"  # a background job ignores it
        "scenario = hyperlag.load_scenario(sys.argv[1], {'duration': '8000h'});"
        "hyperlag.simulate(scenario, progress=lambda done: print(done, flush=True))"
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program, scenario()], **pipes) as process:
        try:
            assert 0 < float(process.stdout.readline()) < 1
            process.send_signal(signal.SIGINT)
            assert b"KeyboardInterrupt" in process.communicate(timeout=60)[1]
        finally:
            process.kill()


def test_every_public_name_imports():
    assert all(hasattr(hyperlag, name) for name in hyperlag.__all__)
