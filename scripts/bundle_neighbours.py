"""Write the runs beside loaded cores that are known only by a few figures each.

    python scripts/bundle_neighbours.py FOLDER

FOLDER holds imx95-membench.csv, zcu104-mibench.csv and zcu104-xen-sched.csv, which
hardware-runs/README.md describes.
"""

import argparse
import csv
from collections.abc import Iterator
from pathlib import Path

from summarise_public import IMX95_CREDIT, RUNS, ZCU104_CREDIT

from hyperlag.model.measurements.runs import Run, Series, save_run
from hyperlag.model.measurements.statistics import Stats

REPLICA_CREDIT = "dessertlab, github.com/dessertlab/xen_temporal_isolation_data, commit 0dd56484"
KV260_CREDIT = "Boccolarg, github.com/Boccolarg/runphi_testing, commit 12bb8275"
# By kind of load: stress-ng's options, then the mean and the maximum in microseconds, in a
# container and under KVM.
KV260 = {
    "none": ("", (7, 14), (27, 79)),
    "matrixprod": ("--cpu 3 --cpu-method matrixprod", (7, 18), (31, 113)),
    "callfunc": ("--cpu 3 --cpu-method callfunc", (7, 15), (27, 81)),
    "timer": ("--timer 3", (7, 13), (28, 84)),
    "memcpy": ("--memcpy 3", (7, 16), (27, 85)),
    "memory": ("--stream 3", (47.5, 101), (210.5, 348)),
    "tlb_shootdown": ("--tlb-shootdown 3", (18, 77), (125, 445)),
    "hdd": ("--hdd 3", (7, 22), (27, 104)),
    "io_uring": ("--io-uring 3", (7, 14), (28, 110)),
    "udp": ("--udp 3", (7, 15), (29, 87)),
}


def rows(path: Path) -> list[dict[str, str]]:
    lines = path.read_text(encoding="utf-8").splitlines()
    return list(csv.DictReader(line for line in lines if not line.startswith("#")))


def work(row: dict[str, str], unit: int, **columns: str) -> Series:
    times = {name: round(float(row[column]) * unit) for name, column in columns.items()}
    return Series(stats=Stats(count=int(row["count"]), **times), quantity="work")


def membench(folder: Path) -> Iterator[Run]:
    table = rows(folder / "imx95-membench.csv")
    for cores in range(6):
        yield Run(
            name=f"imx95/native-membench-{cores}",
            credit=IMX95_CREDIT,
            conditions={"aggressors": cores},
            provenance={"board": "NXP i.MX95 EVK", "hypervisor": "native"},
            notes=("The time of 1000 accesses by membench; its unit is inferred.",),
            series={
                f"{row['pattern']}-{row['working_set_kib']}": Series(
                    stats=Stats(count=None, mean=round(float(row[f"n{cores}"]) * 1000)),
                    quantity="work",
                    conditions={"working_set_kib": int(row["working_set_kib"])},
                )
                for row in table
            },
        )


def coloured_mibench(folder: Path) -> Iterator[Run]:
    yield Run(
        name="zcu104/bao-mibench-stressed-guests-coloured",
        credit=ZCU104_CREDIT,
        conditions={"cache_stress": "on", "colouring": "guests"},
        provenance={"board": "Xilinx ZCU104", "hypervisor": "bao"},
        series={
            row["benchmark"]: work(row, 10**6, min="min", p50="p50", mean="mean", max="max")
            for row in rows(folder / "zcu104-mibench.csv")
            if (row["hypervisor"], row["stressed"], row["colouring"]) == ("bao", "1", "guests")
        },
    )


def replica(folder: Path) -> Iterator[Run]:
    for row in rows(folder / "zcu104-xen-sched.csv"):
        if (row["scheduler"], row["task"]) == ("null", "replica"):
            kind = {"cache": "memory"}.get(row["neighbour"], row["neighbour"])
            job = work(row, 1000, p50="p50", mean="mean", p99="p99", max="largest")
            yield Run(
                name=f"zcu104/replica-{kind}",
                credit=REPLICA_CREDIT,
                conditions={"stress": kind},
                provenance={"board": "Xilinx ZCU104", "hypervisor": "xen"},
                notes=(f'The source calls this stressor "{row["neighbour"]}".',),
                series={"replica": job},
            )


def kv260() -> Iterator[Run]:
    for kind, (options, *figures) in KV260.items():
        for stack, (mean, longest) in zip(("docker", "kvm"), figures, strict=True):
            latency = Series(
                stats=Stats(count=900_000, mean=mean * 1000, max=longest * 1000),
                quantity="timer_wakeup",
                interval_ns=10**6,
                resolution_ns=1000,
            )
            yield Run(
                name=f"kv260/{stack}-{kind}",
                origin="published",
                credit=KV260_CREDIT,
                conditions={"stress": kind},
                provenance={"board": "Kria KV260", "hypervisor": stack, "kernel": "6.1.70-rt21"},
                notes=(
                    "cyclictest, 30 runs: the median of their means, and their maximum.",
                    f"The other three cores ran stress-ng {options}." if options else "No load.",
                ),
                series={"latency": latency},
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("-o", "--output", type=Path, default=RUNS)
    arguments = parser.parse_args()
    folder = arguments.folder
    for run in (*membench(folder), *coloured_mibench(folder), *replica(folder), *kv260()):
        save_run(run, arguments.output / f"{run.name}.json")


if __name__ == "__main__":
    main()
