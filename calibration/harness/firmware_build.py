"""Cross-builds the bare-metal firmware for a board."""

import re
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from hyperlag.model.base.errors import InputError, suggest
from hyperlag.model.base.files import bundled
from hyperlag.model.base.units import parse_duration

SOURCES = bundled("calibration", "firmware")
UARTS = ("cadence", "pl011", "ns16550")
COMMANDS = ("at", "trap", "spin", "halt", "gaps", "jobs", "adpcm", "bench", "send", "hello")

Settings = dict[str, int | str]


@dataclass(frozen=True)
class Architecture:
    folder: str
    compiler: str
    flags: str
    load_addresses: range


@dataclass(frozen=True)
class Board:
    description: str
    architecture: Architecture
    settings: Settings
    hypervisor: str = "none"
    """What the firmware runs on, unless the target's address says otherwise."""
    emulated: bool = False
    examples: tuple[str, ...] = ()


AARCH64 = Architecture(
    "aarch64",
    "aarch64-linux-gnu-gcc",
    # The tiny model addresses everything relative to the program counter, so the image can move.
    "-mcmodel=tiny -mgeneral-regs-only -mstrict-align -ffixed-x28",
    range(0, 2**39, 4096),
)
MIPS32 = Architecture(
    "mips32",
    "mipsel-linux-gnu-gcc",
    "-march=mips32r2 -msoft-float -mno-abicalls -G0",
    range(0x80000000, 0xC0000000, 4096),  # the segments that need no TLB
)
_FLAGS = (
    "-std=gnu11 -O2 -Wall -Wextra -ffreestanding -fno-pic -fno-stack-protector -fno-jump-tables "
    "-fno-asynchronous-unwind-tables -nostdlib -static -no-pie -Wl,--build-id=none,-N"
)

_ZYNQMP: Settings = {
    "load_address": 0x8000000,
    "gicd_base": 0xF9010000,
    "gicc_base": 0xF902F000,
    "uart": "cadence",
    "uart_base": 0xFF000000,
    "axi_interrupt": 121,
    "axi_source_base": 0xA0000000,
    "axi_answer_base": 0xA0010000,
}
_XEN: Settings = {"load_address": 0x40000000, "gicd_base": 0x3001000, "gicc_base": 0x3002000}
_SECOND_UART: Settings = {"uart_base": 0xFF010000}
_MIPS: Settings = {"uart": "ns16550", "load_address": 0x80600000}

BOARDS = {
    "zynqmp": Board("Zynq UltraScale+ (UltraZed, ZCU102), with no hypervisor", AARCH64, _ZYNQMP),
    "zynqmp-xen": Board(
        "a Xen guest on a Zynq UltraScale+, given UART1 and the AXI bench",
        AARCH64,
        _ZYNQMP | _XEN | _SECOND_UART,
        "xen",
        examples=("xen.cfg", "bench.dtsi"),
    ),
    "zynqmp-jailhouse": Board(
        "a Jailhouse inmate on a Zynq UltraScale+, given UART1 and the AXI bench",
        AARCH64,
        _ZYNQMP | _SECOND_UART | {"load_address": 0},
        "jailhouse",
        examples=("jailhouse-cell.c", "bench.dtsi"),
    ),
    "xen": Board(
        "a Xen guest on any AArch64 board with a GICv2, using Xen's own console",
        AARCH64,
        _ZYNQMP | _XEN | {"uart": "pl011", "uart_base": 0x22000000, "axi_interrupt": 0},
        "xen",
        examples=("xen-dom0less.dtsi",),
    ),
    "sead3": Board(
        "SEAD-3 with a 50 MHz core, on UART0",
        MIPS32,
        _MIPS | {"uart_base": 0xBF000900, "uart_stride": 4, "counter_hz": 25_000_000},
    ),
    "malta": Board(
        "QEMU's Malta, which stands in for the SEAD-3",
        MIPS32,
        _MIPS | {"uart_base": 0xB80003F8, "uart_stride": 1, "counter_hz": 160_000_000},
        emulated=True,
    ),
}


def build_firmware(
    board: str,
    changes: Mapping[str, str] | None = None,
    script: str = "",
    compiler: str | None = None,
) -> dict[str, bytes]:
    """By file name: the ELF file, the flat image, and the board's example configurations."""
    name = board.strip().casefold()
    if name not in BOARDS:
        raise InputError(f'unknown board "{board}"; {suggest(name, BOARDS)}')
    architecture = BOARDS[name].architecture
    settings = _apply(BOARDS[name], changes or {})
    defines = [f'-DBOARD="{name}"', f'-DSCRIPT="{_compile_script(script)}"']
    defines += [f"-D{key.upper()}={str(value).upper()}" for key, value in settings.items()]
    compiler = compiler or architecture.compiler
    if not shutil.which(compiler):
        package = "gcc-" + architecture.compiler.removesuffix("-gcc")
        raise InputError(
            f"{compiler} is not installed; install it (Debian: {package}), or name another "
            "with --compiler"
        )
    folders = (SOURCES, SOURCES / architecture.folder)
    units = sorted(path for folder in folders for path in folder.glob("*.[cS]"))
    includes = [f"-I{folder}" for folder in (*folders, bundled("calibration", "probes"))]
    linking = [f"-Wl,--defsym=load_address={settings['load_address']}"]
    linking += ["-T", str(SOURCES / "firmware.ld")]
    with tempfile.TemporaryDirectory() as scratch:
        elf, flat = Path(scratch, "firmware.elf"), Path(scratch, "firmware.bin")
        flags = f"{_FLAGS} {architecture.flags}".split()
        _tool(compiler, *flags, *defines, *includes, *linking, *units, "-o", elf)
        _tool(_tool(compiler, "-print-prog-name=objcopy"), "-O", "binary", elf, flat)
        examples = [SOURCES / "examples" / example for example in BOARDS[name].examples]
        return {path.name: path.read_bytes() for path in (elf, flat, *examples)}


def _tool(*command: str | Path) -> str:
    result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if result.returncode:
        raise InputError(
            f"{command[0]} cannot build the firmware ({result.stderr.strip()[-600:]}); "
            "check that it is a GCC for the board's architecture"
        )
    return result.stdout.strip()


def _apply(board: Board, changes: Mapping[str, str]) -> Settings:
    settings: Settings = {"uart_stride": 4, "poll_padding": 0} | board.settings
    for written, text in changes.items():
        key = written.casefold().replace("-", "_")
        if key not in settings:
            raise InputError(f"--set {written}: not a setting here; {suggest(key, settings)}")
        if key != "uart":
            settings[key] = _number(key, text, board.architecture)
        elif text.casefold() in UARTS:
            settings[key] = text.casefold()
        else:
            raise InputError(f'--set uart: "{text}" is not known; {suggest(text, UARTS)}')
    return settings


def _number(key: str, text: str, architecture: Architecture) -> int:
    allowed = {
        "load_address": architecture.load_addresses,
        "axi_interrupt": range(1020),
        "uart_stride": range(1, 65),
        "counter_hz": range(1000, 2**30),
        "poll_padding": range(1001),
    }.get(key, range(0, 2**39, 4))
    try:
        number = int(text, 0)
    except ValueError:
        number = -1
    if number not in allowed:
        kind = f"a multiple of {allowed.step}" if allowed.step > 1 else "a whole number"
        raise InputError(
            f'--set {key}: "{text[:40]}" is not allowed; give {kind} from {allowed[0]:#x} to '
            f"{allowed[-1]:#x}, with 0x before it if it is hexadecimal"
        )
    return number


def _compile_script(script: str) -> str:
    """The firmware reads only whole numbers, so times become nanoseconds here."""
    commands = []
    for name, *arguments in filter(None, map(str.split, script.casefold().split(";"))):
        if name not in COMMANDS:
            raise InputError(f'--script: unknown command "{name}"; {suggest(name, COMMANDS)}')
        try:
            numbers = [
                a if re.fullmatch("[0-9]{1,18}", a) else parse_duration(a) for a in arguments
            ]
        except ValueError as error:
            raise InputError(f"--script: {name}: {error}") from None
        commands.append(" ".join([name, *map(str, numbers)]))
    return ";".join(commands)
