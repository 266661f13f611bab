"""Other tools' configurations as one commented scenario. Nothing in them is run or fetched."""

import re
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import tomlkit

from hyperlag.model.base import limits
from hyperlag.model.base.errors import InputError
from hyperlag.model.base.units import parse_duration
from hyperlag.model.converters import (
    libvirt,
    rt_app,
    rt_app_guests,
    sources,
    task_table,
    workloads,
    xl_commands,
    xl_config,
    xl_cpus,
    xl_output,
)
from hyperlag.model.converters.assembly import assemble
from hyperlag.model.converters.draft import ConversionNotes, Draft, Hints
from hyperlag.model.converters.interrupts import add_back_ends, add_network_cards, add_owned_lines
from hyperlag.model.scenario.schema import Scenario
from hyperlag.model.scenario.settings import apply_setting
from hyperlag.model.scenario.system import resolve

_RECOGNISERS = {
    "rt-app": rt_app.recognises,
    "libvirt": libvirt.recognises,
    "xl output": xl_output.recognises,
    "xl commands": xl_commands.recognises,
    "xl configuration": xl_config.recognises,
    sources.TASK_TABLE: task_table.recognises,
}
# What a running system reports comes last, and so overrides what it was configured with.
_HOST_READERS = {
    "libvirt": libvirt.read,
    "xl configuration": xl_config.read,
    "xl commands": xl_commands.read,
    "xl output": xl_output.read,
}
_PLACEHOLDER = {"period": "10ms", "cost": "100us"}
_REMARKS = {
    "profile": "the board's costs; see `hyperlag list profiles`",
    "pinning": "the cores of each vCPU in turn",
    "cap": "percent of one core; 0 is no cap",
    "extratime": "whether it may run on when its budget is spent",
    "cpus": "its quota, in cores",
    "cpus_per_vcpu": "the quota of each vCPU, in cores",
    "placeholder": "not from the files: put this VM's own tasks here",
}
_LISTED = 200
_NO_HINTS = Hints()


@dataclass(frozen=True)
class Conversion:
    text: str
    scenario: Scenario
    formats: dict[str, str]
    ignored: list[str]
    filled_in: list[str]


def recognise(text: str | bytes, where: str) -> str:
    if isinstance(text, bytes):
        return sources.kind_of_binary(text)
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(f"{where}: line {line}: has a NUL byte, so is not text; check the file")
    if kind := sources.kind_of(text):
        return kind
    for name, recognises in _RECOGNISERS.items():
        if recognises(text):
            return name
    problem = "is not in a format that can be converted" if text.strip() else "is empty"
    raise InputError(
        f"{where}: {problem}; give an xl configuration, what `xl sched-credit`, `sched-credit2`, "
        "`sched-rtds -v all` or `vcpu-list` printed with its header, libvirt XML, rt-app JSON, "
        "a configuration of Jailhouse, Bao or ACRN, a Xen device tree, an Amalthea model, a "
        "scheduler trace, or a table with headings like Name, Period (ms) and WCET (us)"
    )


def convert(
    paths: Sequence[Path],
    *,
    folder: Path | None = None,
    cores: int | None = None,
    into: Sequence[str] = (),
    settings: Mapping[str, object] | None = None,
    hints: Hints = _NO_HINTS,
) -> Conversion:
    """Merge the files of one host. The scenario is to be stored in `folder`."""
    if len(paths) > limits.VMS:
        raise InputError(f"more than {limits.VMS} files; convert fewer")
    contents = {str(path): sources.load(path) for path in paths}
    formats = {where: recognise(content, where) for where, content in contents.items()}
    texts = {where: text for where, text in contents.items() if isinstance(text, str)}
    draft = Draft(hints=replace(hints, cores=cores))
    notes = draft.notes
    sources.read_hypervisors(contents, formats, draft)
    for kind, read in _HOST_READERS.items():
        for where in (where for where in texts if formats[where] == kind):
            read(texts[where], where, draft)
    loads = [rt_app.read(texts[w], w, notes) for w in texts if formats[w] == "rt-app"]
    sets = sources.read_tasks(contents, formats, draft)
    homes = _homes([w for w in contents if w in sets or formats[w] == "rt-app"], into)
    add_back_ends(draft)
    if draft.host == "Xen":
        xl_cpus.close_gaps(draft)
    libvirt.weigh_shares(draft)
    draft.cores = cores or draft.cores
    serving = {}
    if draft.guests:
        tables = assemble(draft)
        serving = add_network_cards(draft, tables)
        add_owned_lines(draft, tables)
        chosen = [homes[load.where] for load in loads] if homes else []
        rt_app_guests.load_into(tables["vms"], loads, chosen, notes)
    elif draft.host is None and not loads:
        tables = workloads.host_for([each for own in sets.values() for each in own], cores, notes)
    elif draft.host is None:
        tables = rt_app_guests.on_their_own(loads, cores, notes)
    else:
        raise InputError(
            f"{', '.join(contents)}: no guest is named; add its configuration, or `xl vcpu-list`"
        )
    workloads.place(tables, [(each, homes.get(w)) for w in sets for each in sets[w]], notes)
    workloads.confine_locks(tables["vms"], notes)
    tables["vms"] |= serving
    return finish(_complete(tables, paths, loads, notes), notes, formats, folder, settings)


def _homes(files: Sequence[str], into: Sequence[str]) -> dict[str, str]:
    if into and len(into) not in (1, len(files)):
        raise InputError("--into: give it once, or once for each file of tasks, in their order")
    return {where: into[index % len(into)] for index, where in enumerate(files) if into}


def finish(
    document: dict[str, Any],
    notes: ConversionNotes,
    formats: dict[str, str],
    folder: Path | None,
    settings: Mapping[str, object] | None,
) -> Conversion:
    """Apply the settings to a converted document, check it, and write it out under its notes."""
    files = ", ".join(formats)
    if notes.unmodelled:
        document["unmodelled"] = _brief(notes.unmodelled)
    for path, value in (settings or {}).items():
        apply_setting(document, path, value, files)
    _note_profile(document, notes)
    ignored, filled_in = _brief(notes.ignored), _brief(notes.filled_in)
    where = f"{files} (as converted)"
    scenario = Scenario.from_document(document, where, folder)
    resolve(scenario)
    text = _header(ignored, filled_in) + "\n".join(_lines(document)) + "\n"
    return Conversion(text, scenario, formats, ignored, filled_in)


def _complete(
    tables: dict[str, Any],
    paths: Sequence[Path],
    loads: Sequence[rt_app.RtAppWorkload],
    notes: ConversionNotes,
) -> dict[str, Any]:
    durations = [load.duration for load in loads if load.duration]
    if not durations:
        notes.filled_in.append('duration = "10s"')
    if idle := [name for name, vm in tables["vms"].items() if "tasks" not in vm]:
        notes.filled_in.append(
            f"no file says what runs in {', '.join(idle)}, so each has a placeholder task; "
            "replace it, with busy = true for a neighbour at its worst"
        )
    for name in idle:
        tables["vms"][name]["tasks"] = {"placeholder": dict(_PLACEHOLDER)}
    return {
        "description": _printable(f"Converted from {', '.join(path.name for path in paths)}."),
        "duration": max(durations, key=parse_duration, default="10s"),
    } | tables


def _note_profile(document: Mapping[str, Any], notes: ConversionNotes) -> None:
    platform = document.get("platform")
    if isinstance(platform, dict) and "profile" not in platform:
        notes.filled_in.append("no profile, so no overheads and no verdict of met; see --profile")


def _printable(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f\ud800-\udfff]", " ", text)


def _brief(notes: list[str]) -> list[str]:
    unique = list(dict.fromkeys(notes))
    more = [f"and {len(unique) - _LISTED} more"] if len(unique) > _LISTED else []
    return [_printable(note[:2000]) for note in unique[:_LISTED]] + more


def _header(ignored: list[str], filled_in: list[str]) -> str:
    lines = ["# Written by `hyperlag convert`."]
    for title, notes in (("Filled in, so check these:", filled_in), ("Ignored:", ignored)):
        lines += ["#", f"# {title}"] if notes else []
        for note in notes:
            lines += textwrap.wrap(
                note, 100, initial_indent="#  - ", subsequent_indent="#    ", break_on_hyphens=False
            )
    return "\n".join(lines) + "\n\n"


def _value(value: object) -> str:
    """On one line. tomlkit's own arrays take quadratic time to build."""
    if isinstance(value, list):
        return f"[{', '.join(map(_value, value))}]"
    if isinstance(value, dict):
        return f"{{ {', '.join(_assignment(key, item) for key, item in value.items())} }}"
    return str(value) if type(value) is int else tomlkit.item(value).as_string()


def _assignment(key: str, value: object) -> str:
    return f"{tomlkit.key(key).as_string()} = {_value(value)}"


def _lines(table: Mapping[str, Any], path: tuple[str, ...] = ()) -> list[str]:
    def remarked(line: str, key: str) -> str:
        return f"{line:<30}  # {_REMARKS[key]}" if key in _REMARKS else line

    lines = [
        remarked(_assignment(key, value), key)
        for key, value in table.items()
        if not isinstance(value, dict)
    ]
    if path and (lines or not table):
        heading = f"[{'.'.join(tomlkit.key(part).as_string() for part in path)}]"
        lines = ["", remarked(heading, path[-1] if table == _PLACEHOLDER else ""), *lines]
    for key, value in table.items():
        lines += _lines(value, (*path, key)) if isinstance(value, dict) else []
    return lines
