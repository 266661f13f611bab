"""How much tracing costs KVM's path, in an emulated host that counts 2 ns an instruction.

The halted and the spinning guest take different paths, so their costs per event check each other.
Needs tests/hardware/setup.sh, and takes a few minutes.
"""

import sys
import tempfile
from pathlib import Path

from hyperlag.cli.main import main

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from hardware.kvm_host import kvm_host

SETTINGS = (
    "repeats=1",
    "duration=200ms",
    "warmup=20ms",
    'measurements.stages.loads=["none"]',
    "measurements.stages.exits=100",
)

# A sleeping emulator wakes by this machine's clock, so the host polls when it is idle.
with (
    tempfile.TemporaryDirectory() as folder,
    kvm_host(Path(folder), "-icount", "shift=1", boot="idle=poll") as config,
):
    command = ["measure", "kvm", "--only", "stages", "-o", f"{folder}/runs"]
    command += ["--target", "ssh://kvm-host", "--ssh-config", str(config)]
    sys.exit(main(command + [word for setting in SETTINGS for word in ("--set", setting)]))
