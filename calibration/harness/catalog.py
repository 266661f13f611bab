"""The probes that a plan can name, and the kinds of target."""

from collections.abc import Callable
from pathlib import Path

from hyperlag.calibration.harness.axi import AxiLatency
from hyperlag.calibration.harness.camera import CameraProbe
from hyperlag.calibration.harness.firmware_probes import (
    FirmwareAdpcm,
    FirmwareGaps,
    FirmwareLatency,
    FirmwareTrap,
)
from hyperlag.calibration.harness.kvm import KvmStagesProbe, KvmTrace
from hyperlag.calibration.harness.linux_probes import (
    CommandProbe,
    Exit,
    Gaps,
    MemoryProbe,
    Ping,
    Switch,
    TimerProbe,
    TimerSplit,
)
from hyperlag.calibration.harness.linux_target import open_local, open_ssh
from hyperlag.calibration.harness.probe import Probe, Target
from hyperlag.calibration.harness.rt_app import RtAppProbe
from hyperlag.calibration.harness.serial_target import open_serial
from hyperlag.calibration.harness.taskset import TaskSetProbe
from hyperlag.model.base.errors import InputError

PROBES: dict[str, type[Probe]] = {
    "timer": TimerProbe,
    "split": TimerSplit,
    "exit": Exit,
    "switch": Switch,
    "gaps": Gaps,
    "ping": Ping,
    "memory": MemoryProbe,
    "command": CommandProbe,
    "taskset": TaskSetProbe,
    "rt-app": RtAppProbe,
    "camera": CameraProbe,
    "firmware-latency": FirmwareLatency,
    "firmware-trap": FirmwareTrap,
    "firmware-gaps": FirmwareGaps,
    "firmware-adpcm": FirmwareAdpcm,
    "axi-latency": AxiLatency,
    "kvm-stages": KvmStagesProbe,
    "kvm-trace": KvmTrace,
}

TARGETS: dict[str, Callable[[str, Path | None], Target]] = {
    "local": open_local,
    "ssh": open_ssh,
    "serial": open_serial,
}
"""By scheme. Each takes the whole address, and an SSH configuration file if one was given."""


def open_target(address: str, ssh_config: Path | None = None) -> Target:
    scheme = address.strip().partition("://")[0].casefold()
    if scheme not in TARGETS:
        raise InputError(
            f'--target "{address}": not a target; write local, ssh://[USER@]HOST[:PORT] or '
            "serial:///dev/DEVICE"
        )
    return TARGETS[scheme](address.strip(), ssh_config)
