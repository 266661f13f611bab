"""Commands on a Linux target. Whatever starts here ends by itself if the harness goes away."""

import math
import os
import secrets
import shlex
import shutil
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from hyperlag.model.base.errors import TargetError
from hyperlag.model.base.files import bundled

_SUPERVISOR = Path(__file__).with_name("supervise.sh").read_text()
_START = b"hyperlag-output-starts\n"  # a login script may print before us
READY = "hyperlag-is-ready"
_NOT_UNDONE = "hyperlag-could-not-undo"
_GRACE_SECONDS = 15
_SSH_FAILED = 255
_NOT_EXECUTABLE = (2, 126)  # 2: the shell took a foreign binary for a script
FOREVER_SECONDS = 30 * 24 * 3600

Command = Sequence[str | int]
SOURCES = bundled("calibration", "probes")
_FLAGS = ("-O2", "-std=gnu11", "-pthread")
_TRIPLETS = {
    "armv7l": "arm-linux-gnueabihf",
    "armv8l": "arm-linux-gnueabihf",
    "mips": "mipsel-linux-gnu",
    "ppc64le": "powerpc64le-linux-gnu",
}


class Unsupported(TargetError):
    """The target lacks a right, tool or feature: why, and the remedy. A plan skips and goes on."""


class PriorityRefused(Unsupported):
    """This user may not run real-time threads."""


@contextmanager
def explained(action: str, remedy: str) -> Iterator[None]:
    """Say what was being tried, and the remedy, around the target's own words."""
    try:
        yield
    except Unsupported as error:
        raise Unsupported(f"cannot {action} ({error}); {remedy}") from None


_REFUSALS = {77: Unsupported, 78: PriorityRefused}  # as in probes/probe.h


@dataclass(frozen=True)
class Completed:
    status: int
    output: bytes
    errors: str

    @property
    def text(self) -> str:
        return self.output.decode(errors="replace")

    @property
    def complaint(self) -> str:
        """The end of what it said, on one line."""
        lines = (self.errors.strip() or self.text.strip()).splitlines()
        return "; ".join(lines[-3:])[-600:] or f"exit status {self.status}"


def script(text: str, *arguments: str | int) -> list[str | int]:
    """A command that runs shell `text`. Values go in as $1, $2, ..., and are never parsed."""
    return ["sh", "-c", text, "sh", *arguments]


def _content(file: IO[bytes]) -> bytes:
    # Seeking would move the offset that the child writes at.
    return os.pread(file.fileno(), os.fstat(file.fileno()).st_size, 0)


class Process:
    """A running command. Its output goes to files, so it never blocks on a full pipe."""

    def __init__(self, shell: "Shell", command: Command, seconds: float, undo: Command) -> None:
        self._shell, self._name, self._seconds = shell, str(command[0]), seconds
        self._files = ExitStack()
        self._output = self._files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._errors = self._files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._started = time.monotonic()
        self._result: Completed | None = None
        text = (
            f"{{\nset -- {_join(command)}\nlimit={math.ceil(seconds)}\n"
            f"undo={shlex.quote(_join(undo))}\necho {_START.decode()}{_SUPERVISOR}}}\n"
        )
        # Its own session keeps Ctrl-C from killing it before it has cleaned up.
        self._child = subprocess.Popen(
            [*shell.prefix, "sh"],
            stdin=subprocess.PIPE,
            stdout=self._output,
            stderr=self._errors,
            start_new_session=True,
        )
        assert self._child.stdin
        self._lifeline = self._child.stdin
        with suppress(BrokenPipeError):
            self._lifeline.write(text.encode())
            self._lifeline.flush()

    @property
    def running(self) -> bool:
        return self._child.poll() is None

    def _printed(self) -> bytes:
        return _content(self._output).partition(_START)[2]

    def await_output(self, text: str, seconds: float = 60) -> bool:
        """Wait until it has printed `text`. False if it ends, or the time passes, before that."""
        deadline = time.monotonic() + seconds
        while True:
            last_look = not self.running or time.monotonic() > deadline
            if (found := text.encode() in self._printed()) or last_look:
                return found
            time.sleep(0.01)

    def wait(self) -> Completed:
        """Let it finish. A timeout or a lost connection is a TargetError."""
        # Not a timed wait, which polls: its wake-ups would disturb a local measurement.
        with _alarm(self._child, self._seconds + _GRACE_SECONDS):
            self._child.wait()
        elapsed = time.monotonic() - self._started
        result = self.stop()
        if self._shell.prefix and result.status == _SSH_FAILED:
            raise TargetError(
                f"{self._shell.address}: the connection failed ({result.complaint}); "
                "check the link, then repeat the command to resume"
            )
        if result.status and elapsed >= self._seconds:
            raise TargetError(
                f"{self._shell.address}: {self._name} did not end within {self._seconds:.0f} s "
                "and was stopped; check that the target is not overloaded"
            )
        return result

    def end(self) -> Completed:
        """Stop it; but if it has ended by itself, raise what `wait` would."""
        return self.stop() if self.running else self.wait()

    def stop(self) -> Completed:
        """End it if it still runs, wait for its clean-up, and return what it printed."""
        if self._result is None:
            with suppress(BrokenPipeError):
                self._lifeline.close()
            with _alarm(self._child, _GRACE_SECONDS):
                status = self._child.wait()
            output = self._printed()
            self._result = Completed(
                status, output, _content(self._errors).decode(errors="replace")
            )
            self._files.close()
        return self._result


@contextmanager
def _alarm(child: "subprocess.Popen[bytes]", seconds: float) -> Iterator[None]:
    timer = threading.Timer(seconds, child.kill)
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def _join(command: Command) -> str:
    return shlex.join(map(str, command))


class Shell:
    """A POSIX shell, here or behind `prefix` (an ssh command). Commands are lists of words."""

    def __init__(self, address: str = "local", prefix: Sequence[str] = ()) -> None:
        self.address = address
        self.prefix = tuple(prefix)
        self._session = ExitStack()
        self._folder: str | None = None

    @contextmanager
    def start(self, command: Command, seconds: float, undo: Command = ()) -> Iterator[Process]:
        """Run in the background, until the block ends or for `seconds` at most; then `undo`."""
        process = Process(self, command, seconds, undo)
        try:
            yield process
        finally:
            process.stop()

    def run(self, command: Command, seconds: float = 60, check: bool = True) -> Completed:
        with self.start(command, seconds) as process:
            result = process.wait()
        if check and result.status:
            raise self._failure(command, result)
        return result

    def probe(self, command: Command, seconds: float) -> Completed:
        """Run one of our own programs, whose exit status says if the target cannot support it."""
        return self.check_status(command, self.run(command, seconds, check=False))

    def check_status(self, command: Command, result: Completed) -> Completed:
        if result.status in _REFUSALS:
            raise _REFUSALS[result.status](result.complaint)
        if result.status:
            raise self._failure(command, result)
        return result

    def _failure(self, command: Command, result: Completed) -> TargetError:
        remedy = "mend that on the target"
        if result.status in _NOT_EXECUTABLE and str(command[0]).startswith(f"{self._folder}/"):
            remedy = "check that it is built for the target, and that TMPDIR there is not noexec"
        return TargetError(
            f"{self.address}: {Path(str(command[0])).name} failed ({result.complaint}); "
            f"{remedy}, then repeat the command to resume"
        )

    @contextmanager
    def keep(self, command: Command, seconds: float, undo: Command = ()) -> Iterator[None]:
        """Keep a command alive for the block, which starts once it has printed `READY`."""
        with self.start(command, seconds, undo) as process:
            if not process.await_output(READY):
                raise Unsupported(process.end().complaint)
            yield
            expired = not process.running
            result = process.end()
        if _NOT_UNDONE in result.text:
            raise TargetError(
                f"{self.address}: could not undo a change ({result.complaint}); "
                f"finish it by hand with: {_join(undo)}"
            )
        if expired:
            raise TargetError(
                f"{self.address}: a setting ended before the probe did ({result.complaint}); "
                "repeat the command to resume"
            )

    def hold(self, change: Command, undo: Command, seconds: float) -> AbstractContextManager[None]:
        """Make a change for the length of a block. The target itself undoes it, even if the
        harness is killed or the link is lost. `undo` must cope with a half-made change."""
        wait = f'"$@" && echo {READY} && exec sleep {math.ceil(seconds) + _GRACE_SECONDS}'
        return self.keep(script(wait, *change), seconds, undo)

    @property
    def folder(self) -> str:
        """A private scratch folder on the target, removed when the shell closes."""
        if self._folder is None:
            base = self.run(script('echo "${TMPDIR:-/tmp}"')).text.strip()
            folder = f"{base}/hyperlag-{secrets.token_hex(6)}"
            make, remove = ["mkdir", "-m", "700", folder], ["rm", "-rf", folder]
            self._session.enter_context(self.hold(make, remove, FOREVER_SECONDS))
            self._folder = folder
        return self._folder

    def put(self, name: str, content: bytes, executable: bool = False) -> str:
        """Store a file in the scratch folder, and return its path there."""
        path = f"{self.folder}/{name}"
        store = script('cat > "$1" && chmod "$2" "$1"', path, "700" if executable else "600")
        command = [*self.prefix, _join(store)] if self.prefix else list(map(str, store))
        result = subprocess.run(command, input=content, capture_output=True, check=False)
        if result.returncode:
            raise TargetError(
                f"{self.address}: cannot write {path} "
                f"({result.stderr.decode(errors='replace').strip()}); check the link and free space"
            )
        return path

    def get(self, path: str) -> bytes:
        return self.run(["cat", path], seconds=600).output

    def has(self, program: str) -> bool:
        return not self.run(script('command -v "$1"', program), check=False).status

    def close(self) -> None:
        # If the link is gone, the target has removed the folder itself.
        with suppress(TargetError):
            self._session.close()


class Programs:
    """Builds each program once. With `compiler`, always here, whatever the target has."""

    def __init__(self, compiler: str | None = None) -> None:
        self._compiler = compiler
        self._built: dict[str, str] = {}

    def install(self, shell: Shell, name: str, sources: Sequence[str] = ()) -> str:
        """The program's path on the target. `sources` are files of calibration/probes, headers
        included; by default NAME.c and probe.h."""
        if name not in self._built:
            sources = sources or (f"{name}.c", "probe.h")
            native = self._compiler is None and shell.has("cc")
            build = _build_there if native else self._build_here
            self._built[name] = build(shell, name, sources)
        return self._built[name]

    def _build_here(self, shell: Shell, name: str, sources: Sequence[str]) -> str:
        compiler = self._compiler
        if compiler is None:
            machine = shell.run(["uname", "-m"]).text.strip()
            compiler = f"{_TRIPLETS.get(machine, f'{machine}-linux-gnu')}-gcc"
        if not shutil.which(compiler):
            raise Unsupported(
                f"there is no C compiler to build the probe: install cc on the target or "
                f"{compiler} here, or name another with --compiler"
            )
        with tempfile.TemporaryDirectory() as folder:
            binary = Path(folder, name)
            command = [compiler, *_FLAGS, "-static", "-s", "-o", str(binary), *_units(sources)]
            result = subprocess.run(command, cwd=SOURCES, capture_output=True, text=True)
            if result.returncode:
                raise Unsupported(
                    f"{compiler} cannot build {name} ({result.stderr.strip()[-400:]}); "
                    "install its static C library"
                )
            return shell.put(name, binary.read_bytes(), executable=True)


def _units(sources: Sequence[str]) -> list[str]:
    return [source for source in sources if not source.endswith(".h")]


def _build_there(shell: Shell, name: str, sources: Sequence[str]) -> str:
    for source in sources:
        shell.put(source, (SOURCES / source).read_bytes())
    build = script('cd "$1" && shift && cc "$@"', shell.folder, *_FLAGS, "-o", name)
    result = shell.run([*build, *_units(sources)], seconds=300, check=False)
    if result.status:
        raise Unsupported(
            f"cc on the target cannot build {name} ({result.complaint}); install the C library's "
            "headers there, or cross-build with --compiler"
        )
    return f"{shell.folder}/{name}"
