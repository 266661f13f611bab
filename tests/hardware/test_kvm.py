"""The KVM probes over ssh://, against Debian's kernel and its real KVM under QEMU."""

import subprocess

import pytest
from hardware.kvm_host import kvm_host

from hyperlag.calibration.harness.kvm import KvmStagesProbe
from hyperlag.calibration.harness.linux_target import open_ssh
from hyperlag.calibration.harness.shell import Programs
from hyperlag.model.measurements.runs import load_run
from hyperlag.model.platform.profile import load_profile

pytestmark = pytest.mark.hardware

ADDRESS = "ssh://kvm-host"


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    with kvm_host(tmp_path_factory.mktemp("kvm")) as path:
        yield path


def measure(cli, config, folder, name, *settings):
    options = [word for setting in ("repeats=1", *settings) for word in ("--set", setting)]
    target = ("--target", ADDRESS, "--ssh-config", config)
    return cli("measure", "kvm", *target, "-o", folder, "--only", name, *options)


def on_host(config, command):
    ssh = ["ssh", "-F", config, "kvm-host", command]
    return subprocess.run(ssh, check=True, capture_output=True, text=True).stdout


def test_the_minimal_guest_gives_every_stage(cli, config, tmp_path):
    # A long interval, so that the guest has halted before it expires however slow QEMU is.
    keys = ('loads=["none"]', "interval=50ms", "exits=50", "duration=5s")
    outcome = measure(cli, config, tmp_path, "stages", *(f"measurements.stages.{k}" for k in keys))
    assert outcome.status == 0, outcome.err
    run = load_run(tmp_path / "stages.none.pinned.1.json")
    assert (run.origin, run.provenance["hypervisor"]) == ("emulated", "kvm")
    costs = {"halted": set(), "running": set()}
    for series in run.series.values():
        costs[series.vcpu_state].update(series.costs)
    into_guest = {"host_isr", "host_scheduling", "before_entry", "vm_entry"}
    assert costs["halted"] >= into_guest
    assert costs["running"] >= into_guest | {"vm_exit", "after_exit"}
    assert run.series["halted/total"].stats.count == run.series["running/total"].stats.count == 26
    assert run.series["kernel_exit"].stats.count == run.series["user_exit"].stats.count == 50

    assert cli("calibrate", tmp_path, "-o", tmp_path / "kvm.toml").status == 0
    profile = load_profile(tmp_path / "kvm.toml")
    assert all(profile.costs[name].basis != "assumed" for name in into_guest)


def test_a_running_vm_is_traced_and_left_running(cli, config, tmp_path):
    outcome = measure(cli, config, tmp_path, "running", "measurements.running.duration=100ms")
    assert "0 kvm_exit" in outcome.out + outcome.err
    assert not list(tmp_path.glob("*.json"))

    target = open_ssh(ADDRESS, config)
    program = Programs().install(target.shell, KvmStagesProbe.program, KvmStagesProbe.sources)
    target.shell.run(["cp", program, "/tmp/vm"])
    target.close()
    process = on_host(config, "/tmp/vm 0 -1 0 1200000000000 50000000 1 >/dev/null 2>&1 & echo $!")
    outcome = measure(cli, config, tmp_path, "running", f"measurements.running.process={process}")
    assert outcome.status == 0, outcome.err
    run = load_run(tmp_path / "running.none.none.1.json")
    assert {"hlt", "msr", "halted/host_isr", "halted/before_entry"} <= set(run.series)
    assert any(value % 1000 for value in run.series["msr"].values)  # finer than the text's 1 us
    instances = "mount -t tracefs none /sys/kernel/tracing && ls /sys/kernel/tracing/instances"
    assert on_host(config, f"kill {int(process)} && {instances}") == ""
