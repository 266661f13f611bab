"""Writing out the copies of each VM that has a `count`, with everything that names it."""

from collections.abc import Iterator, Mapping
from typing import Any

from hyperlag.model.base import limits
from hyperlag.model.base.errors import InputError

Table = dict[str, Any]
_NUMBERED = ("vms", "interrupts", "cameras", "chains")
COPIED = (*_NUMBERED, "vm_order", "hypervisor", "pools")
"""The keys of a scenario that a `count` can change."""
_NAMES_A_VM = ("vm", "via")
_NAMES_TASKS = ("releases", "waits_for", "tasks")


def with_copies(document: Mapping[str, Any], where: str) -> Table:
    """The same system without `count`. The document is a checked one, so its keys are tidy."""
    counts = {name: vm["count"] for name, vm in document["vms"].items() if "count" in vm}
    if (total := len(document["vms"]) + sum(counts.values()) - len(counts)) > limits.VMS:
        raise InputError(
            f"{where}: vms: {total} VMs, over the limit of {limits.VMS}; lower a count"
        )
    written = _with_every_copy(document, counts)
    if "pools" in document:
        pools = document["pools"].items()
        written["pools"] = {name: _with_every_copy(pool, counts) for name, pool in pools}
    if "hypervisor" in document:
        written["hypervisor"] = _with_every_copy(document["hypervisor"], counts)
    for table in _NUMBERED:
        if table in document:
            written[table] = entries = {}
            for name, entry in document[table].items():
                key = f"{where}: {table}.{name}"
                made = _vms(name, entry, counts) if table == "vms" else _others(entry, counts, key)
                for suffix, copy in made:
                    if name + suffix in entries:
                        raise InputError(
                            f'{key}: with `count`, two entries are named "{name}{suffix}"; '
                            "rename one"
                        )
                    entries[name + suffix] = copy
    return written


def names_a_copy(document: Mapping[str, Any], path: str) -> bool:
    """Whether the path names no entry of the document, but one with a number after it."""
    table, name, *_ = [*path.strip().split("."), ""]
    entries = next((v for key, v in document.items() if key.casefold() == table.casefold()), None)
    if table.casefold() not in _NUMBERED or not isinstance(entries, dict) or name in entries:
        return False
    return any(name.startswith(key) and name[len(key) :].isdecimal() for key in entries)


def _vm_of(task: str) -> str:
    """A task named without its VM is in the VM of whatever names it."""
    return task.partition(".")[0] if "." in task else ""


def _in_copy(task: str, number: int) -> str:
    return task.replace(".", f"{number}.", 1)


def _with_every_copy(table: Mapping[str, Any], counts: Mapping[str, int]) -> Table:
    """Lists of VMs and of their slots take each copy in turn."""

    def suffixes(vm: str) -> list[str]:
        return [str(number) for number in range(counts[vm])] if vm in counts else [""]

    written = dict(table)
    if "vm_order" in table:
        written["vm_order"] = [vm + suffix for vm in table["vm_order"] for suffix in suffixes(vm)]
    if "slots" in table:
        written["slots"] = [
            slot | {"vm": slot["vm"] + suffix} if suffix else slot
            for slot in table["slots"]
            for suffix in suffixes(slot.get("vm", ""))
        ]
    return written


def _vms(name: str, vm: Table, counts: Mapping[str, int]) -> Iterator[tuple[str, Table]]:
    """A task names the tasks of its own copy, and those of every copy of another VM."""

    def named(task: str, own: int) -> list[str]:
        other = _vm_of(task)
        if other not in counts:
            return [task]
        return [_in_copy(task, n) for n in ([own] if other == name else range(counts[other]))]

    def linked(task: Table, own: int) -> Table:
        keys = task.keys() & _NAMES_TASKS
        return task | {key: [n for each in task[key] for n in named(each, own)] for key in keys}

    for number in range(counts.get(name, 1)):
        copy = {key: value for key, value in vm.items() if key != "count"}
        if "tasks" in vm:
            copy["tasks"] = {key: linked(task, number) for key, task in vm["tasks"].items()}
        yield str(number) if name in counts else "", copy


def _others(entry: Table, counts: Mapping[str, int], where: str) -> Iterator[tuple[str, Table]]:
    """An interrupt, camera or chain, once for each copy of the VMs that it names."""
    tasks = entry.get("tasks") or [entry.get("releases", "")]
    named = [*(entry.get(key, "") for key in _NAMES_A_VM), *map(_vm_of, tasks)]
    copied = {vm: counts[vm] for vm in named if vm in counts}
    if not copied:
        yield "", entry
        return
    if len(set(copied.values())) > 1:
        raise InputError(
            f"{where}: names {' and '.join(copied)}, whose counts differ; make them equal, or name "
            f'one copy, like "{next(iter(copied))}0"'
        )
    for number in range(max(copied.values())):
        copy = entry | {k: f"{entry[k]}{number}" for k in _NAMES_A_VM if entry.get(k) in counts}
        own = [_in_copy(task, number) if _vm_of(task) in counts else task for task in tasks]
        if "tasks" in entry:
            copy["tasks"] = own
        elif "releases" in entry:
            copy["releases"] = own[0]
        yield str(number), copy
