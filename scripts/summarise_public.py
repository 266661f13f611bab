"""Reduce other people's i.MX95 and ZCU104 files to the summaries in hardware-runs/.

    python scripts/summarise_public.py FOLDER

Their files state no licence, so only figures computed from them are kept. hardware-runs/README.md
says where they are published and how FOLDER is laid out.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from hyperlag.calibration.fitting.summaries import curve_of
from hyperlag.calibration.readers import read_measurements
from hyperlag.model.base.description import Conditions
from hyperlag.model.base.errors import InputError
from hyperlag.model.measurements.runs import Run, Series, save_run

RUNS = Path(__file__).resolve().parents[1] / "hardware-runs"
IMX95_CREDIT = "samanjot, github.com/samanjot/analisi-preempt-rt, commit fa5bf09b"
ZCU104_CREDIT = "ESRGv3, github.com/ESRGv3/shedding-light-static-partitioning-hypervisors"
IMX95_PLATFORMS = {
    "native": "preempt_rt",
    "xen": "preempt_rt_xen",
    "xen-static": "preempt_rt_xen_static",
}
IMX95_LOADS = {
    "cpumem": "cpumeminterf",
    "cpumem100k": "cpumeminterf100k",
    "cpumem1m": "cpumeminterf1M",
}
ZCU104_SETTINGS: dict[str, tuple[str, Conditions]] = {
    "solo": ("solo", {"cache_stress": "off", "colouring": "off"}),
    "interf": ("stressed", {"cache_stress": "on", "colouring": "off"}),
    "col": ("coloured", {"cache_stress": "off", "colouring": "on"}),
    "interf+col+hypcol": ("stressed-coloured", {"cache_stress": "on", "colouring": "on"}),
}
SUMMARY = "A summary: quantiles computed from the published samples."


def summary(series: Series, shape: bool = True) -> Series:
    """The same statistics, with quantiles in place of the samples."""
    curve = curve_of(series).tidy
    shares = np.union1d(curve.probabilities[1:-1], np.arange(1, 16) / 16) if shape else np.zeros(0)
    times = np.rint(curve.quantile(shares)).astype(int).tolist()
    quantiles = tuple(zip(shares.tolist(), times, strict=True))
    kept = {"stats", "quantity", "vcpu_state", "interval_ns", "resolution_ns"}
    return Series(**{name: getattr(series, name) for name in kept}, quantiles=quantiles)


def imx95(folder: Path) -> Iterator[Run]:
    def run(name: str, platform: str, aggressors: int, path: Path) -> Run:
        read = read_measurements(path)
        # The loaded runs measure core 0 alone, so of the idle run only that thread is kept.
        return Run(
            name=f"imx95/{platform}-{name}",
            tool=read.tool,
            credit=IMX95_CREDIT,
            taken=read.taken,
            conditions={"aggressors": aggressors},
            provenance={"board": "NXP i.MX95 EVK", "hypervisor": platform}
            | {key: read.provenance[key] for key in ("kernel", "command")},
            notes=(SUMMARY,),
            series={"latency": summary(read.series["0"])},
        )

    root = folder / "imx95-xen-cyclictest-json"
    for platform, system in IMX95_PLATFORMS.items():
        yield run("idle", platform, 0, root / "base" / system / "cyclic_baseline.json")
        for load, campaign in IMX95_LOADS.items():
            for cores in (1, 3, 5):
                pattern = f"{campaign}/{system}/*_{cores}cores.json"
                yield run(
                    f"{load}-{cores}", platform, cores, next(root.glob(pattern), root / pattern)
                )


def zcu104(folder: Path) -> Iterator[Run]:
    def runs(part: str, kind: str, **more: str) -> Iterator[Run]:
        if not (paths := sorted((folder / part).glob("*+*"))):
            raise InputError(f"{folder / part}: holds no measurements; check the folder")
        for path in paths:
            hypervisor, _, setting = path.name.partition("+")
            label, conditions = ZCU104_SETTINGS[setting]
            yield Run(
                name=f"zcu104/{hypervisor}-{kind}-{label}",
                credit=ZCU104_CREDIT,
                conditions=conditions | more,
                provenance={"board": "Xilinx ZCU104", "hypervisor": hypervisor},
                notes=(SUMMARY,),
                series=benchmarks(path) if kind == "mibench" else latency(path),
            )

    yield from runs("zcu104-irq/irqlat-base", "irq")
    yield from runs("zcu104-irq/irqlat-di", "direct", delivery="direct")
    yield from runs("zcu104-mibench/mibench-base", "mibench")


def latency(path: Path) -> dict[str, Series]:
    read = read_measurements(
        path, unit="10ns", column="irqlat", quantity="interrupt_latency", vcpu_state="running"
    )
    return {"latency": summary(read.pick()[1])}


def benchmarks(path: Path) -> dict[str, Series]:
    """One pass over the benchmarks; the files repeat it for other counters."""
    series = read_measurements(path).series
    return {name: summary(one, shape=False) for name, one in series.items() if "#" not in name}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("-o", "--output", type=Path, default=RUNS)
    arguments = parser.parse_args()
    try:
        runs = [*imx95(arguments.folder), *zcu104(arguments.folder)]
    except InputError as error:
        parser.error(str(error))
    for run in runs:
        save_run(run, arguments.output / f"{run.name}.json")


if __name__ == "__main__":
    main()
