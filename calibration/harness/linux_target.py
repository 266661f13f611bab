"""A Linux target, here or through ssh: what it is, and what will spoil a measurement on it."""

import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from hyperlag.calibration.harness.probe import Finding, Survey
from hyperlag.calibration.harness.shell import FOREVER_SECONDS, Shell, script
from hyperlag.model.base.errors import InputError, TargetError

_SURVEY = Path(__file__).with_name("survey.sh").read_text()
_CPUS = "/sys/devices/system/cpu"
_DEEP_IDLE_US = 20
NO_HYPERVISOR = "none detected"
_HYPERVISORS = {
    "kvm-clock": "kvm",
    "kvm": "kvm",
    "xen": "xen",
    "hyperv": "hyper-v",
    "vmware": "vmware",
    "virtualbox": "virtualbox",
    "jailhouse": "jailhouse",
    "qemu": "qemu",
}
_ADDRESS = re.compile(
    r"ssh://(?:(?P<user>\w[\w.@-]*)@)?(?:(?P<host>\w[\w.-]*)|\[(?P<ipv6>[\w:.%]+)\])"
    r"(?::(?P<port>[0-9]{1,5}))?/?",
    re.IGNORECASE | re.ASCII,
)
_SSH_OPTIONS = (
    "StrictHostKeyChecking=yes",
    "BatchMode=yes",
    "ConnectTimeout=15",
    "ServerAliveInterval=5",
    "ServerAliveCountMax=4",
    "ControlPersist=no",
    "ClearAllForwardings=yes",
    "RemoteCommand=none",
    "RequestTTY=no",
)


@dataclass(frozen=True)
class Facts:
    """The output of survey.sh: lines of a key, a colon and a value. Most keys are paths."""

    lines: tuple[tuple[str, str], ...]

    @classmethod
    def parse(cls, text: str) -> "Facts":
        parts = (line.partition(":") for line in text.splitlines())
        return cls(tuple((key.strip(), value.strip()) for key, _, value in parts))

    def all(self, pattern: str) -> list[str]:
        return [value for key, value in self.lines if fnmatchcase(key, pattern)]

    def first(self, *patterns: str) -> str:
        return next((value for pattern in patterns for value in self.all(pattern) if value), "")

    @property
    def cores(self) -> tuple[int, ...]:
        """Isolated cores are missing from a shell's affinity, yet a probe can be pinned there."""
        usable = parse_cores(self.first("Cpus_allowed_list")) | parse_cores(
            self.first("*/isolated")
        )
        return tuple(sorted(usable & parse_cores(self.first(f"{_CPUS}/online")) or usable))


def parse_cores(text: str) -> set[int]:
    """A kernel's list of cores, like "0-2,5"."""
    ranges = re.findall(r"([0-9]+)(?:-([0-9]+))?", text)
    return {core for low, high in ranges for core in range(int(low), int(high or low) + 1)}


def survey_linux(shell: Shell) -> Survey:
    facts = Facts.parse(shell.run(script(_SURVEY), check=False).text)
    if facts.first("system") != "Linux":
        raise TargetError(f"{shell.address}: does not run Linux; choose another --target")
    return interpret(facts)


def interpret(facts: Facts) -> Survey:
    findings = tuple(finding for check in _CHECKS for finding in check(facts))
    provenance = {
        "board": facts.first("board", "*/product_name"),
        "cpu": facts.first("model name", "cpu model") or _arm_core(facts),
        "architecture": facts.first("machine"),
        "cores": str(len(facts.cores)),
        "kernel": facts.first("release"),
        "preemption": " ".join(re.findall(r"PREEMPT\w*", facts.first("version"))),
        "hypervisor": _hypervisor(facts),
        "container": facts.first("container"),
        "clock": f"CLOCK_MONOTONIC on {facts.first('*/current_clocksource') or 'unknown'}",
        "governor": ", ".join(sorted(set(facts.all("*/scaling_governor")))),
        "idle_driver": facts.first("*/cpuidle/current_driver"),
        "isolated_cores": facts.first("*/isolated"),
        "rt_runtime_us": facts.first("*/sched_rt_runtime_us"),
        "rt_period_us": facts.first("*/sched_rt_period_us"),
        "hz": facts.first("hz"),
    }
    known = {key: value for key, value in provenance.items() if value}
    return Survey(known, findings, _is_emulated(facts), facts.cores)


def _arm_core(facts: Facts) -> str:
    part = facts.first("CPU part")
    return part and f"implementer {facts.first('CPU implementer')}, part {part}"


def _hypervisor(facts: Facts) -> str:
    sources = ("/sys/hypervisor/type", "virt", "*/available_clocksource", "*/sys_vendor", "tree")
    for text in (value.casefold() for source in sources for value in facts.all(source)):
        for word, name in _HYPERVISORS.items():
            if word in text:
                return name
    return "unknown" if "hypervisor" in facts.first("flags").split() else NO_HYPERVISOR


def _is_emulated(facts: Facts) -> bool:
    """QEMU without acceleration. Its Arm board models look real, so a user must declare those."""
    if "TCG" in facts.first("model name") or facts.first("virt") in ("qemu", "bochs"):
        return True
    accelerated = _hypervisor(facts) in ("kvm", "xen")
    return "QEMU" in facts.first("model name") and not accelerated


def _governor(facts: Facts) -> Iterator[Finding]:
    if others := sorted(set(facts.all("*/scaling_governor")) - {"performance"}):
        yield Finding(
            "governor",
            f"the {others[0]} governor changes the clock rate during a run",
            'set governor = "performance" in a tuning, unless the product runs this way',
        )


def _idle_states(facts: Facts) -> Iterator[Finding]:
    latencies = [
        int(value)
        for key, value in facts.lines
        if key.endswith("/latency") and facts.first(key.replace("/latency", "/disable")) != "1"
    ]
    if max(latencies, default=0) > _DEEP_IDLE_US:
        yield Finding(
            "idle states",
            f"an idle core may take {max(latencies)} us to wake",
            'set idle_latency = "0us" in a tuning, unless the product runs this way',
        )


def _throttling(facts: Facts) -> Iterator[Finding]:
    runtime, period = (facts.first(f"*/sched_rt_{name}_us") for name in ("runtime", "period"))
    if runtime not in ("", "-1", period):
        yield Finding(
            "RT throttling",
            f"real-time threads are stopped after {runtime} us of every {period} us",
            "keep task sets below that share, or set the sysctl kernel.sched_rt_runtime_us to -1",
        )


def _activity(facts: Facts) -> Iterator[Finding]:
    """From the two readings of /proc/stat."""
    readings = [[int(ticks) for ticks in line.split()[1:9]] for line in facts.all("/proc/stat")]
    if len(readings) != 2 or len(readings[0]) < 8:
        return
    before, after = readings
    if (stolen := after[7] / max(sum(after), 1)) > 0.001:
        yield Finding(
            "steal time",
            f"the host has taken {stolen:.1%} of this guest's time since it booted",
            "give the guest cores of its own, or expect stalls in the tail",
        )
    spent = [late - early for early, late in zip(before, after, strict=True)]
    if sum(spent) and (busy := 1 - (spent[3] + spent[4]) / sum(spent)) > 0.25:
        yield Finding(
            "other work",
            f"the cores were {busy:.0%} busy before the first probe",
            "stop other work, or the runs without a load will not be idle",
        )


def _rights(facts: Facts) -> Iterator[Finding]:
    if facts.first("uid") != "0":
        limit = facts.first("rtprio")
        lost = "real-time priorities, " if limit in ("", "0") else ""
        yield Finding(
            "rights",
            f"without root, {lost}tracing, cgroups and system settings are out of reach",
            "run as root to measure what needs them",
        )


def _clock(facts: Facts) -> Iterator[Finding]:
    if (source := facts.first("*/current_clocksource")) in ("jiffies", "hpet", "acpi_pm"):
        yield Finding(
            "clock",
            f"the clock source {source} is coarse or slow to read",
            "boot with the processor's own counter as clocksource=",
        )


def _siblings(facts: Facts) -> Iterator[Finding]:
    if facts.first("*/smt/active") == "1":
        yield Finding(
            "SMT",
            "cores have sibling threads, which slow each other down",
            "boot with nosmt, or keep the probe's sibling idle",
        )


def _emulation(facts: Facts) -> Iterator[Finding]:
    if _is_emulated(facts):
        yield Finding(
            "emulation",
            "the processor is emulated, so its times say nothing about hardware",
            "use these runs to test a procedure only",
        )


_CHECKS: tuple[Callable[[Facts], Iterator[Finding]], ...] = (
    _emulation,
    _rights,
    _governor,
    _idle_states,
    _throttling,
    _activity,
    _clock,
    _siblings,
)


@dataclass(frozen=True)
class LinuxTarget:
    shell: Shell
    _connection: ExitStack = field(default_factory=ExitStack)

    def survey(self) -> Survey:
        return survey_linux(self.shell)

    def close(self) -> None:
        with self._connection:
            self.shell.close()


def open_local(address: str, ssh_config: Path | None = None) -> LinuxTarget:
    if address.casefold() not in ("local", "local://"):
        raise InputError(f'--target "{address}": this machine has no address; write local')
    return LinuxTarget(Shell())


def open_ssh(address: str, ssh_config: Path | None = None) -> LinuxTarget:
    """Connect once; every command then shares that connection, so no handshake meets a probe."""
    options, host = _ssh_arguments(address, ssh_config)
    if not shutil.which("ssh"):
        raise TargetError(f"{address}: ssh is not installed here; install the OpenSSH client")
    with ExitStack() as connection:
        # Not under TMPDIR, which may be too long for a socket's path.
        socket = connection.enter_context(tempfile.TemporaryDirectory(dir="/tmp")) + "/ssh"
        first, later = (
            Shell(address, ["ssh", *options, "-S", socket, f"-oControlMaster={role}", "--", host])
            for role in ("yes", "no")
        )
        idle = script('echo connected; exec sleep "$1"', FOREVER_SECONDS)
        master = connection.enter_context(first.start(idle, FOREVER_SECONDS))
        if not master.await_output("connected"):
            raise TargetError(_refusal(address, master.stop().complaint))
        return LinuxTarget(later, connection.pop_all())


def _ssh_arguments(address: str, ssh_config: Path | None) -> tuple[list[str], str]:
    match = _ADDRESS.fullmatch(address)
    if match is None or not 0 < int(match["port"] or 22) < 2**16:
        raise InputError(
            "--target: not an SSH address; write ssh://[USER@]HOST[:PORT], with no password or path"
        )
    if ssh_config is not None and not ssh_config.is_file():
        raise InputError(f"--ssh-config {ssh_config}: no such file; check the path")
    options = [f"-o{option}" for option in _SSH_OPTIONS]
    for flag, value in (("-F", ssh_config), ("-l", match["user"]), ("-p", match["port"])):
        options += [flag, str(value)] if value else []
    return options, match["host"] or match["ipv6"]


def _refusal(address: str, complaint: str) -> str:
    if "Host key verification failed" in complaint:
        remedy = "log in once with ssh, and check the host's key before you accept it"
    elif "Permission denied" in complaint:
        remedy = "set up a key (ssh-copy-id, ssh-add), since hyperlag never asks for a password"
    else:
        remedy = "check that plain ssh reaches it"
    return f"{address}: cannot connect ({complaint}); {remedy}"
