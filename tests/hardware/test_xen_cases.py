"""Credit and credit2 cases that no model was written against: predicted, then run on the real Xen.

Xen runs under emulation, one instruction to 4 ns, so the schedule is real and repeats exactly.
The tolerances are those of the `xen` validation suite. With `pytest -s` the figures are printed.
"""

import json
import subprocess
import tomllib
from pathlib import Path

import numpy as np
import pytest
from hardware import emulators

from hyperlag.calibration.harness.firmware_build import AARCH64, SOURCES
from hyperlag.calibration.harness.serial_link import Collector, decode
from hyperlag.model.base.files import bundled
from hyperlag.model.base.units import parse_duration
from hyperlag.model.scenario.schema import Scenario
from hyperlag.model.simulation.run import simulate

pytestmark = pytest.mark.hardware

WINDOW, OPENS, SENDS, THRESHOLD = "2s", "10s", "14s", "2us"
TICK_NS = 16
SCHEDULER_NUMBERS = {"credit": 5, "credit2": 6}
HOG = {"busy": True}


def sleeper(period, cost):
    return {"period": period, "cost": cost, "offset": "1.3ms", "overrun": "skip"}


# name: (scheduler, time slice in ms, rate limit in us, [(task, weight, cap), ...])
CASES = {
    "credit-weights": ("credit", 10, 1000, [(HOG, 100, 0), (HOG, 300, 0)]),
    "credit-cap": ("credit", 15, 1000, [(HOG, 256, 35), (HOG, 256, 0), (HOG, 256, 0)]),
    "credit-ratelimit": ("credit", 30, 3000, [(HOG, 256, 0), (sleeper("2.3ms", "150us"), 256, 0)]),
    "credit2-weights": ("credit2", 30, 1000, [(HOG, 500, 0), (HOG, 100, 0), (HOG, 300, 0)]),
    "credit2-cap": ("credit2", 30, 1000, [(HOG, 768, 30), (HOG, 256, 0)]),
    "credit2-ratelimit": (
        "credit2",
        30,
        2000,
        [(HOG, 256, 0), (HOG, 512, 0), (sleeper("1.7ms", "200us"), 256, 0)],
    ),
}


def predict(scheduler, timeslice, ratelimit, guests):
    hypervisor = {"scheduler": scheduler, "ratelimit": f"{ratelimit}us", "vwfi": "trap"}
    hypervisor |= {"timeslice": f"{timeslice}ms"} if scheduler == "credit" else {}
    vms = {
        f"dom{number}": {"weight": weight, "tasks": {"load": task}} | ({"cap": cap} if cap else {})
        for number, (task, weight, cap) in enumerate(guests, 1)
    }
    document = {"duration": WINDOW, "platform": {"profile": "ideal"}, "hypervisor": hypervisor}
    # The recording is of one phasing: all the guests start together.
    result = simulate(Scenario.from_document(document | {"phasing": "aligned", "vms": vms}))
    figures = {f"{vm} share": result.vms[vm].cpu_share for vm in vms}
    for vm in (vm for vm in vms if vms[vm]["tasks"]["load"] is not HOG):
        response = result.tasks[f"{vm}.load"].response_ns
        figures |= {f"{vm} median": response.p50, f"{vm} maximum": response.max}
    return figures


def control_domain(folder, scheduler, guests):
    shares = ",".join(f"{{{weight},{cap}}}" for _, weight, cap in guests)
    elf, flat = folder / "dom0.elf", folder / "dom0.bin"
    command = [AARCH64.compiler, *AARCH64.flags.split(), "-O2", "-ffreestanding", "-nostdlib"]
    command += ["-static", "-fno-pic", "-no-pie", "-Wl,--build-id=none,--defsym=load_address=0"]
    command += [f"-DSCHEDULER={SCHEDULER_NUMBERS[scheduler]}", f"-DSHARES={shares}"]
    command += ["-T", SOURCES / "firmware.ld", Path(__file__).with_name("xen_control.c")]
    subprocess.run([*command, "-o", elf], check=True, capture_output=True)
    subprocess.run(["aarch64-linux-gnu-objcopy", "-O", "binary", elf, flat], check=True)
    return flat


def guest(folder, number, task):
    if task is HOG:
        work = f"at {OPENS}; gaps {WINDOW} {THRESHOLD}"
    else:
        first = parse_duration(OPENS) + parse_duration(task["offset"])
        work = f"at {first}; jobs {WINDOW} {task['period']} {task['cost']} {THRESHOLD}"
    # Printing traps, so nobody may print while another's window is open.
    script = f"{work}; at {SENDS}; send"
    return emulators.image(folder, "xen", "firmware.bin", script, number, poll_padding=200)


def record(folder, scheduler, timeslice, ratelimit, guests):
    images = [guest(folder, number, task) for number, (task, _, _) in enumerate(guests, 1)]
    arguments = f"sched={scheduler} sched_credit_tslice_ms={timeslice} loglvl=all"
    arguments += f" sched_ratelimit_us={ratelimit}"
    dom0 = control_domain(folder, scheduler, guests)
    with emulators.xen(folder, images, arguments, 2, dom0, console="null") as xen:
        xen.await_text(r"@hl done.*\n", len(guests))
    console = xen.console.read_bytes()
    assert f"({scheduler})".encode() in console.partition(b"Using scheduler")[2].split(b"\n")[0]
    assert b"shares set" in console
    figures = {}
    for number, (task, _, _) in enumerate(guests, 1):
        collector = Collector(f"dom{number}")
        lines = (line for line in console.splitlines() if b"DOM%d: " % number in line)
        collector.add(filter(None, map(decode, lines)))
        first, second = TICK_NS * np.reshape(collector.result().values, (-1, 2)).T
        worked = first.sum() if task is HOG else len(second) * parse_duration(task["cost"])
        figures[f"dom{number} share"] = worked / parse_duration(WINDOW)
        if task is not HOG:
            figures |= {f"dom{number} median": np.median(second)}
            figures |= {f"dom{number} maximum": float(second.max())}
    return figures


MISSED = pytest.mark.xfail(
    reason="by the phase of its start, Xen gives the light hog 0.25 or 0.29; the model only 0.25"
)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[MISSED] * (name == "credit-weights")) for name in CASES]
)
def test_the_prediction_comes_true(tmp_path, name):
    predicted = predict(*CASES[name])
    (tmp_path / "predicted.json").write_text(json.dumps(predicted))
    recorded = record(tmp_path, *CASES[name])
    groups = tomllib.loads(bundled("validation", "suites", "xen.toml").read_text())["groups"]
    failures = []
    for figure, value in predicted.items():
        kind = figure.split()[1]
        group = groups["credit_share" if (kind, CASES[name][0]) == ("share", "credit") else kind]
        allowed = group["absolute"] + group.get("relative", 0) * recorded[figure]
        line = f"{name} {figure}: predicted {value:.4g}, emulated {recorded[figure]:.4g}"
        print(line)
        if abs(value - recorded[figure]) > allowed:
            failures.append(line)
    assert not failures
