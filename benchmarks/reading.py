"""Speed and peak memory of `hyperlag import` on long files, beside numpy.loadtxt.

Usage: python benchmarks/reading.py [SAMPLES]
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

BLOCK = 500_000
FORMATS = {
    "column": ("", "{2}\n"),
    "CSV": ("sample,note,latency_ns\n", "{1},ok,{2}\n"),
    "cyclictest -v": ("", "{0:8}:{1:8}:{2:8}\n"),
}


def cost(*arguments: str) -> tuple[float, float]:
    """A child's CPU seconds and peak MiB."""
    child = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    assert status == 0
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def write(path: Path, header: str, row: str, samples: int) -> None:
    random = np.random.default_rng(1)
    with path.open("w") as file:
        file.write(header)
        for first in range(0, samples, BLOCK):
            times = random.lognormal(9, 1, BLOCK).astype(int).tolist()
            file.write("".join(row.format(0, i, time) for i, time in enumerate(times, first)))


def main(samples: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path, run = Path(folder, "samples.txt"), str(Path(folder, "run.json"))
        for name, (header, row) in FORMATS.items():
            write(path, header, row, samples)
            options = ("-o", run, "--unit", "ns", "--force", "--json")
            seconds, memory = cost("-m", "hyperlag.cli", "import", str(path), *options)
            print(f"{name}: {samples / seconds / 1e6:.2f} million samples/s, {memory:.0f} MiB")
            if name == "column":
                plain, whole = cost(
                    "-c", "import numpy, sys; numpy.loadtxt(sys.argv[1])", str(path)
                )
                print(f"  {seconds / plain:.1f} times as long as loadtxt, with its {whole:.0f} MiB")


if __name__ == "__main__":
    main(int(float(sys.argv[1])) if len(sys.argv) > 1 else 10**8)
