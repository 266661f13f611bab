"""Combines all the evidence for one platform into a profile, and writes it."""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, get_args

from hyperlag.calibration.fitting import paths
from hyperlag.calibration.fitting.assumptions import assumed_task_switch, missing_costs
from hyperlag.calibration.fitting.cases import CalibrationPoint, Fitted, Knee, in_order
from hyperlag.calibration.fitting.curve import Curve, Mode, modes_of
from hyperlag.calibration.fitting.evidence import (
    END_TO_END,
    Measurement,
    Notes,
    conditions_of,
    folded,
    gather,
    grouped,
)
from hyperlag.calibration.fitting.frames import fit_frames, fit_power
from hyperlag.calibration.fitting.latency import fit_path
from hyperlag.calibration.fitting.pressure import (
    find_knee,
    fit_interference,
    meanings_in,
)
from hyperlag.calibration.fitting.review import (
    CostOverview,
    MeasurementFit,
    StallOverview,
    advise,
    assess,
    cost_overview,
    stall_overview,
)
from hyperlag.calibration.fitting.setup import Setup
from hyperlag.calibration.fitting.single_costs import (
    fit_differences,
    fit_single_costs,
    single_points,
)
from hyperlag.calibration.fitting.stalls import fit_stalls
from hyperlag.calibration.fitting.work import compare_work, fit_quantum_cost, fit_slowdown
from hyperlag.model.base.description import Conditions
from hyperlag.model.base.errors import InputError, suggest
from hyperlag.model.base.files import write_file
from hyperlag.model.base.serialization import plain
from hyperlag.model.base.tabular import Records, Summary, Tabular
from hyperlag.model.base.units import format_duration
from hyperlag.model.measurements.runs import Run
from hyperlag.model.platform.interference import COLOURING, COLOURINGS, WORKING_SET, stands_for
from hyperlag.model.platform.profile import (
    COSTS,
    PARTITIONING,
    Cost,
    GuestKind,
    HypervisorName,
    Profile,
    Source,
    Vwfi,
)

_ENOUGH_FOR_MODES = 100
_WITHOUT_HYPERVISOR = {"none detected", "none", "native", "baremetal", "bare metal", "bare-metal"}
_CONTAINERS = {"docker", "podman", "lxc"}
_EXITS = ("exit_round_trip", "user_exit_round_trip", "exit_handling", "vcpu_switch")
_HEAD = "# Written by `hyperlag calibrate`. Each entry's basis is measured, inferred or assumed.\n"
_LIST = re.compile(r'^(\w+) = \[\n((?:    (?:[0-9.e+-]+|"[0-9.]+[a-z]+"),\n)+)\]$', re.MULTILINE)
_WIDTH = 100


@dataclass(frozen=True, repr=False)
class Calibration(Tabular):
    profile: Profile = field(metadata={"json": False})
    measurements: tuple[Measurement, ...] = field(metadata={"json": False})
    """What it was fitted on, with like series pooled."""
    warnings: tuple[str, ...]
    findings: tuple[str, ...]
    advice: tuple[str, ...]

    @cached_property
    def costs(self) -> dict[str, CostOverview]:
        return cost_overview(self.profile)

    @cached_property
    def stalls(self) -> dict[str, StallOverview]:
        return stall_overview(self.profile)

    @cached_property
    def fits(self) -> list[MeasurementFit]:
        return assess(self.measurements, self.profile)

    @cached_property
    def modes(self) -> dict[str, list[Mode]]:
        """Of each latency that has several."""
        raw = [m for m in self.measurements if m.quantity in END_TO_END and not m.is_summary]
        raw = [measurement for measurement in raw if measurement.count >= _ENOUGH_FOR_MODES]
        found = {measurement.label: modes_of(measurement.curve) for measurement in raw}
        return {label: modes for label, modes in found.items() if len(modes) > 1}

    def to_json(self) -> dict[str, Any]:
        derived = {key: plain(getattr(self, key)) for key in ("costs", "stalls", "fits", "modes")}
        named = {"name": self.profile.name, "conditions": self.profile.conditions}
        return named | derived | dict(plain(self))

    def _tables(self) -> dict[str, Records]:
        return {"costs": self.costs, "stalls": self.stalls, "fits": self.fits}

    def _summary(self) -> Summary:
        rows = [
            {"cost": name, "basis": cost.basis, "mean": format_duration(cost.mean_ns)}
            for name, cost in self.costs.items()
        ]
        return Summary(f"the profile {self.profile.name}", rows, self.warnings)


def calibrate(
    runs: Sequence[Run],
    setup: Setup | None = None,
    *,
    native: Sequence[Run] = (),
    board: Sequence[Run] = (),
) -> Calibration:
    """`native` holds runs of the same machine without virtualisation, for comparison. `board`
    holds benchmarks under any other software on it, which add to the pressure curves alone."""
    setup, notes = setup or Setup(), Notes()
    _check_conditions(runs, board, setup)
    measurements = _without_responses(gather(runs, setup, notes), notes)
    references = _without_responses(gather(native, setup, notes), Notes())
    kind = setup.kind or _kind_shown(runs, measurements, bool(native), setup, notes)
    vwfi = setup.vwfi or _usual_vwfi(runs)
    defaults = _default_conditions(measurements, setup)
    latencies = [m for m in measurements if m.quantity in END_TO_END]
    _warn_of_unsuitable_runs(runs, latencies, notes)

    others = grouped(board, lambda run: run.provenance.get("hypervisor"))
    stacks = [measurements, references, *(gather(stack, setup, notes) for stack in others)]
    knee = find_knee(stacks, setup)
    interference = fit_interference(stacks, defaults, knee, setup, notes)
    fitted = _fit_costs(measurements, references, setup, kind, vwfi, knee, notes)
    covered = interference and interference.work
    compared = compare_work(
        _undisturbed(measurements, setup) if covered else measurements, references, defaults
    )
    fitted.costs = fit_quantum_cost(compared) | fitted.costs
    given = {"task_switch": _task_switch_stand_in(latencies, setup)} | setup.assume
    assumed = missing_costs(fitted, given, kind, vwfi, latencies)
    for name in sorted(setup.assume.keys() - assumed.keys()):
        notes.warn(f"the evidence covers {name}, so the value assumed for it is not used")

    stalls = fit_stalls(measurements, notes)
    slowdown = fit_slowdown(compared, notes)
    costs = assumed | fitted.costs
    fields = {
        **setup.model_dump(include={"name", "description"}),
        "board": ", ".join(sorted({run.provenance.get("board", "") for run in runs} - {""})),
        "kind": kind,
        "delivery": setup.delivery or "reinject",
        "vwfi": vwfi,
        "hypervisor": setup.hypervisor or (kind == "vm" and _hypervisor(runs)),
        "conditions": defaults,
        "fitted_on": _sources(stacks),
        "totals": fitted.totals,
        "costs": {name: costs[name] for name in COSTS if name in costs},
        "stalls": stalls,
        "slowdown": {"work": slowdown} if slowdown else {},
        "interference": interference,
        "power": fit_power(measurements, defaults, notes),
    }
    profile = Profile.model_validate({key: value for key, value in fields.items() if value})
    differences = fit_differences(measurements, profile)
    found = {name: cost for name, cost in differences.items() if name in assumed}
    profile = profile.model_copy(update={"costs": profile.costs | found})
    if runs and not (fitted.costs or found or stalls or slowdown or interference):
        notes.warn("these runs fix none of the model's costs, so all of them are assumed")
    return Calibration(
        profile,
        tuple(measurements),
        tuple(notes.warnings),
        tuple(notes.findings),
        tuple(advise(measurements, profile)),
    )


def _fit_costs(
    measurements: Sequence[Measurement],
    native: Sequence[Measurement],
    setup: Setup,
    kind: GuestKind,
    vwfi: Vwfi,
    knee: Knee | None,
    notes: Notes,
) -> Fitted:
    points = single_points(measurements, setup, notes)
    stand_in = _task_switch_stand_in(measurements, setup).all_cases[0].time.expectation
    task_switch = points.get("task_switch") or [CalibrationPoint({}, Curve.flat(stand_in))]
    path = fit_path(measurements, native, task_switch, setup, kind, vwfi, knee, notes)
    single = fit_single_costs(points, measurements, setup, notes)
    frames = fit_frames(measurements, native, notes)
    return Fitted(single.costs | path.costs | frames, path.totals | single.totals, path.assumed)


def _sources(stacks: Sequence[Sequence[Measurement]]) -> list[Source]:
    """The board's other runs lend no conditions to the profile, and one series names a probe's."""
    own = [part.source for stack in stacks[:2] for m in stack for part in m.parts]
    parts = [part for stack in stacks[2:] for m in stack for part in m.parts]
    alike = grouped(parts, lambda p: p.run.name if WORKING_SET in p.conditions else p.label)
    return own + [
        Source.model_validate(part.source.model_dump(exclude={"conditions"})) for part, *_ in alike
    ]


def _undisturbed(measurements: Sequence[Measurement], setup: Setup) -> list[Measurement]:
    """Without what the pressure curves account for, and without the conditions that say so."""
    meanings = meanings_in(measurements, setup)
    named = {COLOURING, *(meaning.name for meaning in meanings)}
    return [
        replace(m, conditions={name: v for name, v in m.conditions.items() if name not in named})
        for m in measurements
        if not stands_for(meanings, m.conditions) and m.conditions.get(COLOURING) not in COLOURINGS
    ]


def _task_switch_stand_in(measurements: Sequence[Measurement], setup: Setup) -> Cost:
    quickest = [m.curve.minimum for m in measurements if m.quantity in END_TO_END]
    return setup.assume.get("task_switch") or assumed_task_switch(min(quickest, default=None))


def _without_responses(measurements: Sequence[Measurement], notes: Notes) -> list[Measurement]:
    if any(measurement.quantity == "response" for measurement in measurements):
        notes.find("response times are what the model predicts, so they are left for validation")
    return [measurement for measurement in measurements if measurement.quantity != "response"]


def _check_conditions(runs: Sequence[Run], board: Sequence[Run], setup: Setup) -> None:
    stated = [conditions_of(run, series) for run in runs for series in run.series.values()]
    names = {name for conditions in stated for name in conditions}
    for name in sorted(names - {name.casefold() for name in setup.pool}):
        values = [conditions[name] for conditions in stated if name in conditions]
        words = [value for value in values if isinstance(value, str)]
        if 0 < len(words) < len(values):
            raise InputError(
                f'the condition "{name}" is a number in some runs and "{words[0]}" in another; '
                "import them with numbers only, or with words only"
            )
    for name in (*setup.pool, *setup.conditions):
        if name.casefold() not in names:
            raise InputError(f'no run has the condition "{name}"; {suggest(name, names)}')
    names |= {name for run in board for name in folded(run.conditions)}
    for name in (meaning.name for meaning in setup.loads if meaning.name not in names):
        raise InputError(f'no run has the condition "{name}"; {suggest(name, names)}')
    for name, value in folded(setup.conditions).items():
        known = {str(conditions[name]) for conditions in stated if name in conditions}
        if isinstance(value, str) and value not in known:
            raise InputError(f'no run was taken at {name} = "{value}"; {suggest(value, known)}')


def _kind_shown(
    runs: Sequence[Run],
    measurements: Sequence[Measurement],
    compared: bool,
    setup: Setup,
    notes: Notes,
) -> GuestKind:
    """A profile claims a hypervisor's costs only where something shows that there was one."""
    stated = {run.provenance.get("hypervisor", "").casefold() for run in runs} - {""}
    in_vm = {*_EXITS, *paths.FROM_GUEST, *paths.INTO_GUEST}
    exits = any(in_vm & {m.quantity, *m.subject} or paths.is_direct(m) for m in measurements)
    if exits or not runs or stated - _WITHOUT_HYPERVISOR - _CONTAINERS:
        return "vm"
    if stated:
        contained = stated & _CONTAINERS or any(run.provenance.get("container") for run in runs)
        return "container" if contained else "process"
    if compared or setup.vwfi or setup.delivery:
        return "vm"
    notes.warn(
        "nothing shows that this was measured in a guest, so the profile describes a process "
        "without a hypervisor; if it was, add --kind vm"
    )
    return "process"


def _hypervisor(runs: Sequence[Run]) -> str | None:
    stated = " ".join(run.provenance.get("hypervisor", "") for run in runs).casefold()
    named = set(re.findall("[a-z]+", stated)).intersection(get_args(HypervisorName))
    return named.pop() if len(named) == 1 else None


def _usual_vwfi(runs: Sequence[Run]) -> Vwfi:
    texts = [f"{run.provenance.get('hypervisor', '')} {run.tool}".casefold() for run in runs]
    return "native" if any(name in text for text in texts for name in PARTITIONING) else "trap"


def _default_conditions(measurements: Sequence[Measurement], setup: Setup) -> Conditions:
    """The words of the first latency with the fewest neighbours, or else of the first series.

    A scenario's own tasks make its neighbours, so their count starts at its lowest. Nothing tells
    another number, so that takes its dearest value.
    """
    usable = [m for m in measurements if not paths.is_direct(m)]
    latencies = [m for m in usable if m.quantity in END_TO_END]
    points = in_order([CalibrationPoint(m.conditions, Curve.flat(0)) for m in latencies or usable])
    meanings = meanings_in(measurements, setup)
    loads = [point.when for point in points]
    first = min(loads, key=lambda when: len(stands_for(meanings, when)), default={})
    counts = {meaning.name for meaning in meanings}
    fixed = {name: v for name, v in first.items() if isinstance(v, str) or name in counts}
    alike = [m for m in latencies or usable if fixed.items() <= m.conditions.items()]
    timed = [m for m in alike if m.count and m.conditions.keys() == first.keys()]
    chosen = max(timed, key=lambda m: m.curve.mean).conditions if timed else first
    unused = ("pixels", "benchmark", "quantum_ms", WORKING_SET)
    return {name: v for name, v in chosen.items() if name not in unused} | folded(setup.conditions)


def _warn_of_unsuitable_runs(
    runs: Sequence[Run], latencies: Sequence[Measurement], notes: Notes
) -> None:
    if emulated := [run.name for run in runs if run.origin == "emulated"]:
        notes.warn(f"{emulated[0]} was taken under emulation, so its times are not hardware's")
    numbered = {n for m in latencies for n, v in m.conditions.items() if not isinstance(v, str)}
    for measurement in latencies:
        for name in sorted(numbered - measurement.conditions.keys()):
            notes.warn(
                f'{measurement.parts[0].run.name} lacks the condition "{name}", so it serves only '
                f"where a scenario gives none; import it with --condition {name}=NUMBER"
            )
        if any(
            part.series.stats.min is not None and part.series.stats.min < 0
            for part in measurement.parts
        ):
            notes.warn(f"{measurement.label}: negative latencies count as zero; check the clock")


def _packed(match: re.Match[str]) -> str:
    key, items = match[1], " ".join(match[2].split())
    if len(line := f"{key} = [{items.removesuffix(',')}]") <= _WIDTH:
        return line
    rows = textwrap.fill(
        items, _WIDTH, initial_indent="    ", subsequent_indent="    ", break_on_hyphens=False
    )
    return f"{key} = [\n{rows}\n]"


def profile_text(profile: Profile) -> str:
    return _HEAD + _LIST.sub(_packed, profile.to_toml())


def save_profile(profile: Profile, path: Path) -> None:
    write_file(path, profile_text(profile))
