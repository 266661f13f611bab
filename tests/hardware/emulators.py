"""Starts QEMU for the tests: boards that run the firmware, and Debian's Xen with guests."""

import re
import subprocess
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from hyperlag.calibration.harness.firmware_build import SOURCES, build_firmware

UNPACKED = Path(__file__).resolve().parents[2] / "build" / "hardware"
PATIENCE_SECONDS = 300


def unpacked(pattern):
    found = sorted(UNPACKED.glob(pattern))
    assert found, f"{UNPACKED / pattern} is missing; run tests/hardware/setup.sh"
    return found[-1]


@dataclass
class Emulator:
    process: subprocess.Popen
    console: Path
    messages: Path

    def await_text(self, pattern, count=1, path=None):
        """The console's matches, once there are that many."""
        path = path or self.console
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            alive = self.process.poll() is None
            text = path.read_text(errors="replace") if path.exists() else ""
            if len(found := re.findall(pattern, text)) >= count:
                return found
            assert alive, f"QEMU ended: {self.messages.read_text()}{text[-2000:]}"
            assert time.monotonic() < deadline, f"no {pattern!r} in: {text[-2000:]}"
            time.sleep(0.1)

    def address(self, *options):
        device = self.await_text(r"/dev/pts/\d+", path=self.messages)[0]
        return f"serial://{device}?" + "&".join((f"patience={PATIENCE_SECONDS}s", *options))


@contextmanager
def qemu(folder, architecture, *arguments, console="pty", before=()):
    """`before` fills the serial ports that come ahead of the console."""
    log, messages = folder / "console.log", folder / "qemu.log"
    log.unlink(missing_ok=True)
    command = ["nice", f"qemu-system-{architecture}", "-nic", "none", "-display", "none"]
    command += ["-monitor", "none", "-no-reboot", "-accel", "tcg", *before]
    command += ["-chardev", f"{console},id=console,logfile={log}", "-serial", "chardev:console"]
    with messages.open("w") as file:
        process = subprocess.Popen(
            # Unbuffered, so that the terminal's name shows at once.
            ["stdbuf", "-oL", *command, *map(str, arguments)],
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
        )
    try:
        yield Emulator(process, log, messages)
    finally:
        process.kill()
        process.wait()


def counting(shift):
    """Each instruction takes 2^shift ns, so that no time depends on this machine's load."""
    return "-icount", f"shift={shift},sleep=off", "-rtc", "clock=vm"


def image(folder, board, name="firmware.elf", script="", prefix="", **settings):
    path = folder / f"{prefix}{name}"
    changes = {key: str(value) for key, value in settings.items()}
    path.write_bytes(build_firmware(board, changes, script)[name])
    return path


def zcu102(folder, kernel, *arguments, options="", before=()):
    machine = ("-M", f"xlnx-zcu102{options}", "-m", "512", *counting(4))
    return qemu(folder, "aarch64", *machine, "-kernel", kernel, *arguments, before=before)


def malta(folder, kernel, before=()):
    machine = ("-M", "malta", "-cpu", "M14Kc", "-vga", "none", *counting(4))
    return qemu(folder, "mipsel", *machine, "-kernel", kernel, before=before)


_TREE = """/dts-v1/;
/ {{
    #address-cells = <2>;
    #size-cells = <2>;
    interrupt-parent = <&gic>;
    cpus {{
        #address-cells = <1>;
        #size-cells = <0>;
        cpu@0 {{ device_type = "cpu"; compatible = "arm,cortex-a53"; reg = <0>; }};
    }};
    memory@0 {{ device_type = "memory"; reg = <0 0 0 0x20000000>; }};
    timer {{
        compatible = "arm,armv8-timer";
        interrupts = <1 13 0xf08>, <1 14 0xf08>, <1 11 0xf08>, <1 10 0xf08>;
    }};
    gic: gic {{
        compatible = "arm,gic-400";
        interrupt-controller;
        #interrupt-cells = <3>;
        reg = <0 0xf9010000 0 0x10000>, <0 0xf902f000 0 0x2000>,
              <0 0xf9040000 0 0x20000>, <0 0xf906f000 0 0x2000>;
        interrupts = <1 9 0xf04>;
    }};
    serial {{
        compatible = "cdns,uart-r1p12";
        reg = <0 0xff000000 0 0x1000>;
        interrupts = <0 21 4>;
    }};
    chosen {{
        #address-cells = <1>;
        #size-cells = <1>;
        xen,xen-bootargs = "{arguments}";
        {dom0}
    }};
}};
{guests}
"""
_DOM0_ADDRESS, _GUEST_ADDRESS, _SPACING = 0x10000000, 0x10200000, 0x200000


def xen(folder, guests, arguments, shift, dom0=None, console="pty"):
    """Xen on one core of a ZCU102. Each guest is described by the example that we ship."""
    example = (SOURCES / "examples" / "xen-dom0less.dtsi").read_text()
    images = {_GUEST_ADDRESS + index * _SPACING: guest for index, guest in enumerate(guests)}
    nodes = [
        example.replace(f"{_GUEST_ADDRESS:x}", f"{at:x}").replace("hyperlag {", f"guest{at:x} {{")
        for at in images
    ]
    module = ""
    if dom0:
        images[_DOM0_ADDRESS] = dom0
        module = 'dom0 { compatible = "multiboot,kernel", "multiboot,module"; '
        module += f"reg = <{_DOM0_ADDRESS} 0x10000>; }};"
    common = "console=dtuart dtuart=/serial dom0_mem=64M bootscrub=0 guest_loglvl=all"
    tree = _TREE.format(arguments=f"{common} {arguments}", dom0=module, guests="".join(nodes))
    subprocess.run(["dtc", "-q", "-o", folder / "xen.dtb"], input=tree, text=True, check=True)
    loaders = []
    for address, path in images.items():
        loaders += ["-device", f"loader,file={path},addr={address},force-raw=on"]
    machine = ("-M", "xlnx-zcu102,virtualization=on", "-m", "512", *counting(shift))
    boot = ("-kernel", unpacked("xen/boot/xen-*-arm64"), "-dtb", folder / "xen.dtb")
    return qemu(folder, "aarch64", *machine, *boot, *loaders, console=console)
