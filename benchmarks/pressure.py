"""Take this machine's pressure curves and one command's slowdown, and keep the runs.

Run it on a quiet machine. With two cores it takes about a minute.
"""

import argparse
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

STORED = Path(__file__).resolve().parents[1] / "hardware-runs" / "pressure"
WORK = ("sh", "-c", "seq 1000000 | sort -r")


def hyperlag(*words: object) -> None:
    subprocess.run([sys.executable, "-m", "hyperlag.cli", *map(str, words)], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    today = STORED / datetime.now(UTC).strftime("%Y-%m-%d-%H%M")
    parser.add_argument("-o", "--output", type=Path, default=today)
    folder = parser.parse_args().output
    hyperlag("measure", "pressure", "-o", folder / "curves")
    hyperlag("slowdown", "-o", folder / "slowdown", "--", *WORK)
    hyperlag("calibrate", folder / "curves", "-o", folder / "profile.toml", "--name", "pressure")
    hyperlag("show", "profile", folder / "profile.toml")


if __name__ == "__main__":
    main()
