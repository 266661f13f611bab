"""Gets the C probes onto a target: built there, or cross-built here and copied."""

import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from hyperlag.calibration.harness.shell import Shell, Unsupported, script
from hyperlag.model.base.files import bundled

SOURCES = bundled("calibration", "probes")
_FLAGS = ("-O2", "-std=gnu11", "-pthread")
_TRIPLETS = {
    "armv7l": "arm-linux-gnueabihf",
    "armv8l": "arm-linux-gnueabihf",
    "mips": "mipsel-linux-gnu",
    "ppc64le": "powerpc64le-linux-gnu",
}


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
