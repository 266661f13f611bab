"""The serial:// target: a board that runs our firmware, perhaps with Linux beside it."""

import re
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import parse_qsl

from pydantic import Field

from hyperlag.calibration.harness.firmware_build import BOARDS
from hyperlag.calibration.harness.linux_target import open_local, open_ssh
from hyperlag.calibration.harness.probe import Finding, Survey, Target
from hyperlag.calibration.harness.serial_link import SerialLink
from hyperlag.calibration.harness.shell import Shell
from hyperlag.model.base.description import Description, PositiveDuration
from hyperlag.model.base.errors import InputError, TargetError

_NEXT_CONSOLE = b"\x01\x01\x01"
_CONSOLE = re.compile(rb"Serial input to (\w+)")
_MOST_CONSOLES = 64


class SerialOptions(Description):
    """What may follow the device's name, as in ?baud=9600&domain=1."""

    baud: int = Field(default=115200, ge=50, le=2**25)
    hypervisor: str | None = Field(default=None, pattern=r"^[\w-]{1,30}$")
    domain: int | None = Field(default=None, ge=1, lt=_MOST_CONSOLES)
    """The firmware's Xen domain, if it shares Xen's own console."""
    linux: str | None = None
    """Where loads and Linux probes run."""
    patience: PositiveDuration = 30 * 10**9


@dataclass(frozen=True)
class SerialTarget:
    link: SerialLink
    identity: dict[str, str]
    """The firmware's greeting."""
    hypervisor: str
    linux: Target | None
    _connection: ExitStack

    @property
    def shell(self) -> Shell | None:
        return self.linux.shell if self.linux else None

    @property
    def hz(self) -> int:
        return int(self.identity["hz"])

    def survey(self) -> Survey:
        linux = self.linux.survey() if self.linux else Survey()
        board = self.identity["board"]
        emulated = self.identity.get("emulated") == "1" or BOARDS[board].emulated
        provenance = linux.provenance | {
            "board": linux.provenance.get("board", board),
            "cpu": f"identification register {int(self.identity['cpu']):#010x}",
            "firmware": f"{board}, counter at {self.hz} Hz",
            "hypervisor": self.hypervisor,
        }
        findings = (*linux.findings, *self._findings(emulated and not linux.emulated))
        return Survey(provenance, findings, emulated or linux.emulated, linux.cores)

    def _findings(self, emulated: bool) -> Iterator[Finding]:
        if emulated:
            yield Finding(
                "emulation",
                "the firmware runs under QEMU, so its times say nothing about hardware",
                "use these runs to test a procedure only",
            )
        if self.identity.get("eic") == "1":
            yield Finding(
                "interrupt controller",
                "the core has an external interrupt controller, which the firmware does not set up",
                "if the timer never interrupts, use an FPGA image without one",
            )
        if self.identity.get("level") == "1" and self.hypervisor == "none" and not emulated:
            yield Finding(
                "hypervisor",
                "the firmware was started at EL1, as a guest would be",
                "if it is one, add ?hypervisor=NAME to the target",
            )

    def close(self) -> None:
        self._connection.close()


def open_serial(address: str, ssh_config: Path | None = None) -> SerialTarget:
    import serial

    device, options = _parse(address)
    where = f"serial://{device}"
    with ExitStack() as connection:
        linux = None
        if options.linux:
            opener = open_local if options.linux.casefold() == "local" else open_ssh
            linux = opener(options.linux, ssh_config)
            connection.callback(linux.close)
        patience = options.patience / 1e9
        try:
            port = serial.Serial(
                device, options.baud, timeout=0.2, write_timeout=patience, exclusive=True
            )
        except (OSError, ValueError) as error:
            raise TargetError(
                f"{where}: cannot be opened ({error}); check the device's name, that you may use "
                "it (the dialout group), and that no terminal program has it"
            ) from None
        link = SerialLink(connection.enter_context(port), where, patience)
        if options.domain:
            connection.enter_context(_xen_console(link, f"DOM{options.domain}"))
        identity = link.hello()
        if identity.get("board") not in BOARDS or not int(identity["hz"]):
            raise TargetError(
                f"{where}: the firmware names no known board, or its counter has no rate; build "
                "it again, and start it from a boot loader that sets CNTFRQ_EL0"
            )
        hypervisor = (options.hypervisor or BOARDS[identity["board"]].hypervisor).casefold()
        return SerialTarget(link, identity, hypervisor, linux, connection.pop_all())


def _parse(address: str) -> tuple[str, SerialOptions]:
    device, _, query = address.partition("://")[2].partition("?")
    if not device:
        raise InputError(f'--target "{address}": names no device; write serial:///dev/ttyUSB0')
    if device.startswith("dev/"):  # two slashes where there should be three
        device = f"/{device}"
    given = dict(parse_qsl(query, keep_blank_values=True))
    return device, SerialOptions.from_document(given, f"--target serial://{device}")


def _next_console(link: SerialLink) -> str:
    link.write(_NEXT_CONSOLE)
    deadline = time.monotonic() + link.patience
    while (line := link.read_line(deadline)) is not None:
        if match := _CONSOLE.search(line):
            return match[1].decode()
    raise TargetError(
        f"{link.where}: Xen does not answer Ctrl-A; let it finish booting, and give domain= only "
        "if this port is Xen's own console"
    )


@contextmanager
def _xen_console(link: SerialLink, wanted: str) -> Iterator[None]:
    """Give a domain the console's input, and hand it back afterwards.

    No text is sent before that: Xen itself takes letters as debugging keys."""
    cycle = [_next_console(link)]
    while (console := _next_console(link)) not in cycle:
        cycle.append(console)

    def advance_to(console: str) -> None:
        for _ in cycle:
            if _next_console(link) == console:
                return

    try:
        if wanted not in cycle:
            raise TargetError(
                f"{link.where}: Xen's console reaches only {', '.join(cycle)}; correct domain="
            )
        advance_to(wanted)
        yield
    finally:
        with suppress(TargetError):  # a line that has failed cannot be put right
            advance_to(cycle[-1])
