"""Build hook: links the folders of an editable install and compiles the machine with mypyc."""

import atexit
import os
import runpy
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

MACHINE = Path("model/machine")
SETUP = """
import runpy, sys
from pathlib import Path
from setuptools import setup
extensions = runpy.run_path(sys.argv.pop(1))["extensions"]
sources = sorted(str(p) for p in Path("hyperlag/model/machine").rglob("[!_]*.py"))
setup(packages=[], ext_modules=extensions(sources, debug_level="0"))
"""


def compile_machine(root: Path, destination: Path) -> bool:
    """Fill `destination` with the extension modules and the digest of their source."""
    with tempfile.TemporaryDirectory() as folder:
        staged = Path(folder, "hyperlag", MACHINE)
        skipped = shutil.ignore_patterns("compiled", "__pycache__")
        shutil.copytree(root / MACHINE, staged, ignore=skipped)
        for package in staged.parents[:2]:
            (package / "__init__.py").touch()
        command = [sys.executable, "-c", SETUP, root / ".packaging/compiler.py"]
        command += ["-q", "build_ext", "--inplace", "--parallel=2"]
        if subprocess.run(command, cwd=folder, check=False).returncode:
            return False
        digest = runpy.run_path(str(staged / "__init__.py"))["source_digest"]()
        shutil.rmtree(destination, ignore_errors=True)
        # The policies package is found in this folder first, so it needs its marker here too.
        for built in [*staged.rglob("*.so"), *staged.rglob("*.pyd"), *staged.glob("*/__init__.py")]:
            target = destination / built.relative_to(staged)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(built, target)
        (destination / "digest").write_text(digest)
    return True


class Hook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        if version == "editable":
            self.link(root / ".editable" / "hyperlag")
            destination = root / MACHINE / "compiled"
        else:
            destination = Path(tempfile.mkdtemp())
            atexit.register(shutil.rmtree, destination, ignore_errors=True)
        if os.environ.get("HYPERLAG_PURE"):
            shutil.rmtree(destination, ignore_errors=True)
        elif not compile_machine(root, destination):
            self.app.display_warning("Not compiled: the machine will run as plain Python.")
        elif version != "editable":
            build_data["force_include"][str(destination)] = "hyperlag/model/machine/compiled"
            build_data.update(pure_python=False, infer_tag=True)

    def link(self, package: Path) -> None:
        package.mkdir(parents=True, exist_ok=True)
        for source in self.build_config.only_include.values():
            link = package / Path(source).name
            if not link.is_symlink():
                link.symlink_to(Path("..", "..", source))


if __name__ == "__main__":
    sys.exit(0 if compile_machine(Path.cwd(), MACHINE / "compiled") else 1)
