"""Real schedulers, loads, tracing and settings on this machine. No test asserts a time."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support.measuring import eventually, leftovers, processes_mentioning, write_plan

from hyperlag.calibration.harness import catalog
from hyperlag.calibration.harness.linux_probes import TimerProbe
from hyperlag.calibration.harness.linux_target import LinuxTarget, parse_cores
from hyperlag.calibration.harness.shell import SOURCES, Shell, script
from hyperlag.calibration.harness.taskset import missed_jobs
from hyperlag.model.measurements.runs import load_run

pytestmark = pytest.mark.hardware
PROGRAMS = ("wakeup", "trap", "switch", "gaps", "taskset", "shield", "launch")
LINUX = '[hypervisor]\nscheduler = "linux"\nhrtick = true\n'
QUOTA = LINUX + '[vms.v]\ncpus = 0.1\nquota_period = "20ms"\n'
TASK = '[vms.v.tasks.a]\nperiod = "20ms"\ncost = "6ms"\n'
TASK_SET = '[measurements.a]\nprobe = "taskset"\nscenario = "tasks.toml"\n'


@pytest.fixture
def through(monkeypatch):
    """Makes `--target wrapped` run every command behind a prefix."""

    def wrap(*prefix):
        def open_wrapped(address, config):
            return LinuxTarget(Shell(address, [*prefix, "sh", "-c"]))

        monkeypatch.setitem(catalog.TARGETS, "wrapped", open_wrapped)
        return open_wrapped("wrapped", None).shell

    return wrap


@pytest.mark.parametrize("compiler", ["gcc", "aarch64-linux-gnu-gcc", "mipsel-linux-gnu-gcc"])
def test_the_probes_build_without_warnings(compiler, tmp_path):
    sources = [SOURCES / f"{name}.c" for name in PROGRAMS]
    flags = ["-O1", "-std=gnu11", "-Wall", "-Wextra", "-Werror", "-c"]
    assert subprocess.run([compiler, *flags, *sources], cwd=tmp_path).returncode == 0


def test_a_probe_built_for_another_processor_is_explained(cli, tmp_path):
    plan = write_plan(tmp_path, '[measurements.a]\nprobe = "timer"')
    outcome = cli("measure", plan, "--compiler", "mipsel-linux-gnu-gcc", "-o", tmp_path / "runs")
    assert (outcome.status, "built for the target" in outcome.err) == (3, True)


def test_every_load_runs_and_ends(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    text = '[measurements.a]\nprobe = "timer"\nloads = ["cpu", "memory", "both", "io"]\n'
    outcome = cli("measure", write_plan(tmp_path, text), "-o", tmp_path / "runs", "--json")
    stresses = [run["conditions"]["stress"] for run in outcome.json["runs"]]
    assert stresses == ["cpu", "memory", "both", "io"]
    assert processes_mentioning(tmp_path / "hyperlag-") == []
    assert list(tmp_path.glob("hyperlag-*")) == []


def record(cli, folder, scenario):
    (folder / "tasks.toml").write_text(scenario)
    plan = write_plan(folder, TASK_SET + 'duration = "400ms"')
    outcome = cli("measure", plan, "-o", folder / "runs")
    assert outcome.status == 0, outcome.err
    return load_run(folder / "runs" / "a.none.none.1.json")


def test_fifo_keeps_the_scenarios_order(cli, tmp_path):
    second = '[vms.v.tasks.b]\nperiod = "20ms"\ncost = "100us"\npriority = 0\n'
    first = '[vms.v.tasks.c]\nperiod = "20ms"\ncost = "3ms"\npriority = 1\n'
    run = record(cli, tmp_path, TASK + second + first)
    assert run.series["v.b"].stats.p50 > 3_100_000
    assert run.series["v.a"].stats.p50 > 9_100_000


@pytest.mark.parametrize(
    "limit", [QUOTA, LINUX + '[vms.v]\nclass = "deadline"\nbudget = "2ms"\nperiod = "20ms"\n']
)
def test_a_third_of_the_needed_time_makes_most_jobs_miss(cli, tmp_path, limit):
    before = leftovers()
    run = record(cli, tmp_path, limit + TASK)
    missed, jobs = missed_jobs(run.series["v.a"], run.skipped, "v.a", 20_000_000)
    assert (jobs, missed > 15) == (20, True)
    assert leftovers() <= before


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_nothing_outlives_an_interrupted_harness(tmp_path, number):
    (tmp_path / "tasks.toml").write_text(QUOTA + TASK)
    text = f'[loads.one]\ncpu = 1\n{TASK_SET}duration = "60s"\nloads = ["one"]'
    scratch, before = tmp_path / "hyperlag-", leftovers()
    command = [sys.executable, "-m", "hyperlag.cli", "measure", write_plan(tmp_path, text)]
    with subprocess.Popen(
        [*command, "-o", tmp_path / "runs"],
        env=os.environ | {"TMPDIR": str(tmp_path)},
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as harness:
        eventually(lambda: sum("tasks.txt " in p for p in processes_mentioning(scratch)) >= 2)
        groups = leftovers() - before
        os.killpg(harness.pid, number)
    assert groups
    assert harness.returncode == (-number if number == signal.SIGKILL else 130)
    assert eventually(lambda: not processes_mentioning(scratch), seconds=10)
    assert eventually(lambda: not groups & leftovers() and not list(tmp_path.glob("hyperlag-*")))


def test_without_root_it_measures_what_it_can(cli, tmp_path, through, monkeypatch):
    monkeypatch.delenv("TMPDIR", raising=False)
    through("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups")
    short = ["--set", "repeats=1", "--set", "duration=100ms", "--set", "warmup=0ms"]
    outcome = cli("measure", "quick", "--target", "wrapped", *short, "-o", tmp_path / "r", "--json")
    assert outcome.status == 0, outcome.err
    taken = {Path(run["path"]).stem for run in outcome.json["runs"]}
    assert {f"{name}.none.pinned.1" for name in ("idle", "busy", "switch", "gaps")} <= taken
    assert "SCHED_FIFO is refused" in outcome.json["skipped"]["idle.none.fifo"]
    assert all(
        "root" in outcome.json["skipped"][n] for n in outcome.json["skipped"] if "split" in n
    )
    assert "rights" in [finding["check"] for finding in outcome.json["findings"]]


SANDBOX = """
set -e
mount -t tmpfs none /proc/irq
mount -t tmpfs none /sys/devices/system/cpu/cpufreq
mkdir /proc/irq/24 /sys/devices/system/cpu/cpufreq/policy0
cat /sys/devices/system/cpu/online >/proc/irq/24/smp_affinity_list
echo schedutil >/sys/devices/system/cpu/cpufreq/policy0/scaling_governor
echo ready
read -r line
"""
SETTINGS = """
cat /sys/devices/system/cpu/cpufreq/policy0/scaling_governor /proc/irq/24/smp_affinity_list
od -An -td4 /dev/cpu_dma_latency
sed -n 's/Cpus_allowed_list:.//p' /proc/1/status
"""


def test_settings_hold_during_a_run_and_are_restored(cli, tmp_path, through, monkeypatch):
    """In namespaces of its own, so that it moves no process and no interrupt of this machine."""
    unshare = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child", "sh", "-c", SANDBOX]
    with subprocess.Popen(unshare, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as sandbox:
        assert sandbox.stdout.readline() == b"ready\n"
        spaces = f"/proc/{sandbox.pid}/ns"
        shell = through("nsenter", f"--mount={spaces}/mnt", f"--pid={spaces}/pid_for_children")
        seen, measure = [], TimerProbe.measure

        def look():
            governor, interrupt, idle, process = shell.run(script(SETTINGS)).text.split()
            seen.append((governor, parse_cores(interrupt), parse_cores(process), int(idle)))

        monkeypatch.setattr(TimerProbe, "measure", lambda *arguments: look() or measure(*arguments))
        text = '[tunings.t]\ncore = "last"\nshield = true\ngovernor = "performance"\n'
        text += (
            'idle_latency = "17us"\n[measurements.a]\nprobe = "timer"\ntunings = ["t", "pinned"]'
        )
        look()
        outcome = cli("measure", write_plan(tmp_path, text), "--target", "wrapped", "-o", tmp_path)
    assert outcome.status == 0, outcome.err
    before, during, after = seen
    last = {max(before[2])}
    assert during == ("performance", before[1] - last, before[2] - last, min(before[3], 17))
    assert after == before


def test_ping_under_a_tuning_and_from_here(cli, tmp_path):
    ping = 'probe = "ping"\nduration = "100ms"\n'
    text = f'[measurements.tuned]\n{ping}tunings = ["fifo"]\n'
    text += f'[measurements.here]\n{ping}sender = "here"\naddress = "127.0.0.1"\n'
    text += f'[measurements.unaddressed]\n{ping}sender = "here"\n'
    outcome = cli("measure", write_plan(tmp_path, text), "-o", tmp_path / "runs", "--json")
    assert [run["series"]["rtt"]["stats_ns"]["count"] for run in outcome.json["runs"]] == [5, 5]
    assert list(outcome.json["skipped"]) == ["unaddressed.none.none"]
