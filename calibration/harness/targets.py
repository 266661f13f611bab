"""Linux targets: this machine, or another through the user's own ssh."""

import re
import shutil
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from hyperlag.calibration.harness.preflight import survey_linux
from hyperlag.calibration.harness.probe import Survey
from hyperlag.calibration.harness.shell import FOREVER_SECONDS, Shell, script
from hyperlag.model.base.errors import InputError, TargetError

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
