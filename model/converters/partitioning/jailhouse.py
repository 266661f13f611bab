"""Jailhouse's cell configurations in C: a root cell, and the cells that take cores from it."""

import re
from collections.abc import Iterator, Mapping
from pathlib import PurePath

from hyperlag.model.base import limits
from hyperlag.model.base.cpusets import write_cpu_set
from hyperlag.model.base.errors import InputError
from hyperlag.model.converters.draft import Draft, DraftVm
from hyperlag.model.converters.partitioning.c_source import CFile, CValue
from hyperlag.model.schedulers.xen import FIRST_POOL

_GIC_FIRST_SHARED = 32
_CLUSTER = 0x100  # in a physical ID
_BOOT_MEMORY = 2**20  # so small a region holds a loader, and not the cell's work


def read(texts: Mapping[str, str], draft: Draft) -> None:
    root: DraftVm | None = None
    cores: dict[str, list[int]] = {}
    by_ways: set[str] = set()
    by_id = False
    for where, config in _cells(texts, draft):
        system = next((m for m in config.members.values() if "root_cell" in m.members), None)
        cell = system["root_cell"] if system else config["cell"]
        guest = draft.configure(cell["name"].string() or PurePath(where).stem, where)
        if not (own := _cpus(config["cpus"])):
            raise config["cpus"].error("the cell has no CPU; set a bit in .cpus")
        cores[guest.name] = own
        by_id |= bool(config["cpus"][0].members)
        _read_devices(config, cell, guest, where, draft)
        by_ways |= {where} if config["cache_regions"].members and guest.colours else set()
        if system and root:
            raise InputError(f"{where}: a second root cell, after {root.configured_in}; give one")
        root = guest if system else root
    named = sorted({core for own in cores.values() for core in own})
    if by_id and named != list(range(len(named))) and (root or named[-1] >= _CLUSTER):
        cores = {name: sorted(map(named.index, own)) for name, own in cores.items()}
        draft.notes.filled_in.append(f"cores from 0 up are the IDs {', '.join(map(hex, named))}")
    inmates = [draft.guests[name] for name in cores if draft.guests[name] is not root]
    taken: dict[int, DraftVm] = {}
    for guest in inmates:
        for core in cores[guest.name]:
            if taken.setdefault(core, guest) is not guest:
                raise InputError(
                    f"{guest.configured_in}: CPU {core} also belongs to {taken[core].name}, so the "
                    "two cells cannot run together; give one of them"
                )
    if root:
        _share_with_root(root, inmates, cores, by_ways, draft)
    else:
        draft.notes.filled_in.append(
            "no file describes the root cell, so its load and its use of the cache are missing; "
            "add its configuration"
        )
    for name, own in cores.items():
        draft.guests[name].pin(own, draft.guests[name].configured_in or name)
    draft.pools[FIRST_POOL].scheduler = "null"


def _cells(texts: Mapping[str, str], draft: Draft) -> Iterator[tuple[str, CValue]]:
    """A file has one, unless `export` wrote it."""
    for where, text in texts.items():
        draft.runs_on("Jailhouse", where)
        variables = CFile(text, where, draft.hints, draft.notes).variables.values()
        if not (configs := [each for each in variables if "cpus" in each.members]):
            raise InputError(
                f"{where}: no variable has a member .cpus; give a cell's configuration, with the "
                "headers that it includes beside it"
            )
        yield from ((where, config) for config in configs)


def _cpus(cpus: CValue) -> list[int]:
    """From a bit mask, or from the list of physical IDs that some vendors' trees have."""
    if not cpus[0].members:
        return cpus.bits()
    return sorted({cpu["phys_id"].number() for cpu in cpus.elements().values()})


def _share_with_root(
    root: DraftVm,
    inmates: list[DraftVm],
    cores: dict[str, list[int]],
    by_ways: set[str],
    draft: Draft,
) -> None:
    """The root cell starts with everything, and keeps what no other cell takes."""
    board = cores[root.name]
    draft.cores = min(max(board) + 1, limits.CORES)
    for guest in inmates:
        if foreign := set(cores[guest.name]) - set(board):
            raise InputError(
                f"{guest.configured_in}: the root cell has no CPU {write_cpu_set(foreign)} to "
                "give; use the files of one board"
            )
        cores[root.name] = [core for core in cores[root.name] if core not in cores[guest.name]]
        if guest.configured_in in by_ways:  # ways leave the root cell as CPUs do; colours do not
            root.colours = (root.colours or frozenset(range(1024))) - (guest.colours or set())
        root.interrupts = [line for line in root.interrupts if line not in guest.interrupts]
    for guest in inmates if by_ways else ():
        guest.colours = guest.colours or root.colours
    if not cores[root.name]:
        raise InputError(f"{root.configured_in}: the other cells take all its CPUs; leave it one")


def _read_devices(config: CValue, cell: CValue, guest: DraftVm, where: str, draft: Draft) -> None:
    for chip in config["irqchips"].elements().values():
        first = chip["pin_base"].number()
        width = 32 if chip["pin_bitmap"].members else 64
        if not chip["pin_base"] and width == 64 and chip["address"].number() != 0xFEC00000:
            first = _GIC_FIRST_SHARED  # before pin_base existed, Arm's one word began here
        guest.interrupts += [f"irq{first + pin}" for pin in chip["pin_bitmap"].bits(width)]
    for index, device in config["pci_devices"].elements().items():
        is_doorbell = "IVSHMEM" in device["type"].source()
        if is_doorbell or device["num_msi_vectors"].number() or device["num_msix_vectors"].number():
            guest.interrupts.append(f"{'ivshmem' if is_doorbell else 'pci'}{index}")
    _read_colours(config, guest, where, draft)
    regulators = [
        str(key)
        for value in (config, cell, *config.members.values())
        for key in value.members
        if re.search("memguard|qos|budget", str(key))
    ]
    if regulators:
        draft.notes.ignored.append(
            f"{where}: {', '.join(dict.fromkeys(regulators))}: no bandwidth limit is modelled"
        )


def _read_colours(config: CValue, guest: DraftVm, where: str, draft: Draft) -> None:
    """From Intel's cache regions, or from the colouring that forks add to memory regions."""
    colours: set[int] = set()
    plain = []
    for region in config["cache_regions"].elements().values():
        start, size = region["start"].number(), region["size"].number()
        colours.update(range(start, start + min(size, 1024)))
        if "ROOTSHARED" in region["flags"].source():
            draft.notes.ignored.append(f"{where}: its cache region: the root cell shares it")
            return
    by_ways = bool(colours)
    for array in config.members.values():
        for region in (each for each in array.members.values() if each.members):
            flags = region.members.get("flags", CValue(config.tree)).source()
            if "colors" in region.members and (not flags or "COLORED" in flags):
                colours.update(region["colors"].bits())
            elif "MEM_EXECUTE" in flags and "MEM_IO" not in flags and "COLORED" not in flags:
                plain.append(region["size"])
    if colours and not by_ways and any(size.number() > _BOOT_MEMORY for size in plain):
        draft.notes.ignored.append(f"{where}: its colours: it also has RAM without any")
    elif colours:
        guest.colours = frozenset(colours)
