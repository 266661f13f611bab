"""Shared by the harness's tests."""

import shutil
import subprocess
import time
from pathlib import Path

import pytest

needs_compiler = pytest.mark.skipif(not shutil.which("cc"), reason="the probes need a C compiler")


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (met := condition()) and time.monotonic() < deadline:
        time.sleep(0.02)
    return met


def processes_mentioning(text):
    """Command lines that hold `text`. Zombies have none."""
    lines = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            lines.append(path.read_bytes().replace(b"\0", b" ").decode(errors="replace"))
        except OSError:
            continue
    return [line for line in lines if str(text) in line]


def write_plan(folder, text, head='repeats = 1\nduration = "20ms"\nwarmup = "0ms"\n'):
    path = folder / "plan.toml"
    path.write_text(head + text)
    return path


def leftovers():
    """The harness's trace instances and cgroups. Needs root."""
    listing = "mount -t tracefs nodev /sys/kernel/tracing; ls /sys/kernel/tracing/instances"
    instances = subprocess.run(["unshare", "-m", "sh", "-c", listing], capture_output=True)
    groups = [*Path("/sys/fs/cgroup").iterdir(), *Path("/sys/fs/cgroup/cpu").glob("*")]
    names = {*instances.stdout.decode().split(), *(group.name for group in groups)}
    return {name for name in names if name.startswith("hyperlag-")}
