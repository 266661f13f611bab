"""Turn the tables of three papers into the runs in hardware-runs/.

    python scripts/bundle_published.py FOLDER

FOLDER holds ultrazed-irq-latency.csv, minnowboard-frames.csv and sead3-timing.csv.
"""

import argparse
import csv
from collections.abc import Iterator
from pathlib import Path

from hyperlag.model.measurements.runs import Run, Series, save_run
from hyperlag.model.measurements.statistics import Stats

RUNS = Path(__file__).resolve().parents[1] / "hardware-runs"
JIMENEZ = "Jiménez, Muguira, Bidarte, Largacha and Lázaro, Technologies 10(3):65, 2022, Table 2"
GUTHRIE = "J. Guthrie, MSc thesis, University of New Mexico, 2016, Tables 1 to 7"
MORATELLI = "Moratelli, Johann and Hessel, Computing Frontiers 2016"
EXPERIMENTS = {
    "1": "The real-time vCPU undisturbed; pings answered by native Linux.",
    "2": "No fast delivery.",
    "3": "Fast delivery; the real-time VM may be preempted.",
    "4": "Fast delivery; the real-time VM may not be preempted.",
}
# The paper gives these in its prose only.
IPERF_MBIT_PER_SECOND = 8.32
IPERF_LOSS_BY_QUANTUM_MS = {30: 0.0184, 10: 0.0439}
INTER_VM_MEAN_AND_STD_MS = {16: (59.90, 0.71), 32: (59.90, 0.71), 64: (59.99, 0.69)}


def rows(path: Path) -> list[dict[str, str]]:
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def ultrazed(folder: Path) -> Iterator[Run]:
    columns = {"min": "min", "p25": "q1", "p50": "median", "p75": "q3", "max": "max"}
    for row in rows(folder / "ultrazed-irq-latency.csv"):
        figures = {name: int(row[f"{column}_ns"]) for name, column in columns.items()}
        mean, std = float(row["mean_ns"]), float(row["std_ns"])
        latency = Series(
            stats=Stats(count=int(row["count"]), mean=mean, std=std, **figures),
            quantity="interrupt_latency",
            clock_start="the FPGA raises the interrupt",
            clock_stop="the guest's handler writes a GPIO",
            vcpu_state="running",
            skewness=float(row["skewness"]),
            kurtosis=float(row["kurtosis"]),
        )
        yield Run(
            name=f"ultrazed/{row['hypervisor']}-{row['stress']}",
            origin="published",
            credit=JIMENEZ,
            conditions={"stress": row["stress"]},
            provenance={"board": "UltraZed-EG", "hypervisor": row["hypervisor"]},
            notes=(
                "A bare-metal guest beside Linux under stress-ng.",
                "The paper does not say whether the guest spun or slept; it is taken as running.",
                "Kurtosis is taken as non-excess, which is Octave's default.",
            ),
            series={"latency": latency},
        )


def minnowboard(folder: Path) -> Iterator[Run]:
    platforms: dict[str, dict[str, Series]] = {}
    for row in rows(folder / "minnowboard-frames.csv"):
        mean, longest = (round(float(row[column]) * 1e9) for column in ("mean_s", "max_s"))
        platforms.setdefault(row["platform"], {})[f"{row['width']}x{row['height']}"] = Series(
            stats=Stats(count=490, mean=mean, max=longest),
            quantity="frame_time",
            conditions={"pixels": int(row["pixels"])},
            interval_ns=round(1e9 / 30),
            power_watts=float(row["power_w"]),
        )
    for platform, series in platforms.items():
        yield Run(
            name=f"minnowboard/{platform}",
            origin="published",
            credit=GUTHRIE,
            provenance={"board": "MinnowBoard MAX", "hypervisor": platform},
            notes=(
                "Red-blob tracking from a 30 fps webcam; capture, processing and display together.",
                "Power is a 15 s mean, read to 0.1 W.",
            ),
            series=series,
        )


def sead3_run(name: str, note: str, series: dict[str, Series], **conditions: int) -> Run:
    return Run(
        name=f"sead3/{name}",
        origin="published",
        credit=MORATELLI,
        conditions={**conditions},
        provenance={"board": "SEAD-3"},
        notes=(note,),
        series=series,
    )


def sead3(folder: Path) -> Iterator[Run]:
    columns = {"min": "min", "p50": "median", "p95": "p95", "max": "max"}
    experiments: dict[str, dict[str, Series]] = {}
    for row in rows(folder / "sead3-timing.csv"):
        figures = {name: round(float(row[f"{c}_ms"]) * 1e6) for name, c in columns.items()}
        experiments.setdefault(row["experiment"], {})[row["quantity"]] = Series(
            stats=Stats(count=int(row["count"]), **figures),
            quantity="network_round_trip" if row["quantity"] == "ping_rtt" else "response",
        )
    for number, series in experiments.items():
        yield sead3_run(f"experiment-{number}", EXPERIMENTS[number], series)

    def iperf(loss: float) -> dict[str, Series]:
        mean = round(1e9 / (IPERF_MBIT_PER_SECOND * (1 - loss)))
        return {"megabit": Series(stats=Stats(count=None, mean=mean), quantity="work")}

    note = "The time per megabit of Iperf's TCP throughput, with Linux alone."
    yield sead3_run("iperf-native", note, iperf(0))
    for quantum, loss in IPERF_LOSS_BY_QUANTUM_MS.items():
        yield sead3_run(f"iperf-{quantum}ms", note, iperf(loss), quantum_ms=quantum)
    round_trips = {
        str(size): Series(
            stats=Stats(count=10_000, mean=round(mean * 1e6), std=round(std * 1e6)),
            quantity="response",
            conditions={"bytes": size},
        )
        for size, (mean, std) in INTER_VM_MEAN_AND_STD_MS.items()
    }
    yield sead3_run("inter-vm", "A message from Linux to an RTOS guest and back.", round_trips)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("-o", "--output", type=Path, default=RUNS)
    arguments = parser.parse_args()
    for board in (ultrazed, minnowboard, sead3):
        for run in board(arguments.folder):
            save_run(run, arguments.output / f"{run.name}.json")


if __name__ == "__main__":
    main()
