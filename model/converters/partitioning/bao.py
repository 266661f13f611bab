"""Bao's config.c."""

import re
from collections.abc import Mapping

from hyperlag.model.base import limits
from hyperlag.model.base.errors import InputError
from hyperlag.model.converters.draft import Draft, DraftVm
from hyperlag.model.converters.partitioning.c_source import CFile, CValue
from hyperlag.model.schedulers.xen import FIRST_POOL

_ARM_TIMERS = {27, 30}  # a task's release already takes this path
_KNOWN = re.compile(
    r"image|entry|platform|cpu_affinity|colors|direct_injection|\w+_num|regions|ipcs|\w*devs|arch"
)
_IMAGE = re.compile(
    r"VM_IMAGE_(?:OFFSET|BUILTIN|SIZE)\s*\(\s*(\w+?)(?:_?(?:image|img|bin))?\s*[,)]"
)


def read(texts: Mapping[str, str], draft: Draft) -> None:
    (where, text), *others = texts.items()
    if others:
        raise InputError(f"{others[0][0]}: Bao has one configuration, and {where} is one; drop one")
    draft.runs_on("Bao", where)
    configs = CFile(text, where, draft.hints, draft.notes).variables.values()
    config = next((each for each in configs if "vmlist" in each.members), None)
    if config is None or not (vms := config["vmlist"].elements()):
        raise InputError(
            f"{where}: no variable has a .vmlist with a VM in it; give Bao's config.c, with its "
            "headers beside it and --define for the macros of its build"
        )
    size = config["vmlist_size"]
    count = len(vms) if not size or re.search("sizeof|_SIZE ?\\(", size.source()) else size.number()
    if not count or any(index not in vms for index in range(min(count, len(vms) + 1))):
        raise size.error(f".vmlist_size is {count}, but the list has {len(vms)} VMs; mend it")
    if count < len(vms):
        draft.notes.ignored.append(f"{where}: the VMs after the first {count}, by .vmlist_size")
    images = [found[1] if (found := _IMAGE.search(vm.source())) else "" for vm in vms.values()]
    guests = []
    for index in range(count):
        is_named = images[index] and images.count(images[index]) == 1
        guest = draft.configure(images[index] if is_named else f"vm{index}", where)
        guest.vcpus = vms[index]["platform"]["cpu_num"].number()
        if not 1 <= guest.vcpus <= limits.CORES:
            raise vms[index].error(f"the VM's .cpu_num must be 1 to {limits.CORES}; set it")
        guest.colours = frozenset(vms[index]["colors"].bits()) or None
        _read_interrupts(vms[index]["platform"], guest, where, draft)
        members = {**vms[index].members, **vms[index]["platform"].members}
        if "direct_injection" in members and members["direct_injection"].number():
            guest.settings["delivery"] = "direct"
        if unknown := [str(key) for key in members if not _KNOWN.fullmatch(str(key))]:
            draft.notes.ignored.append(f"{where}: {guest.name}: .{', .'.join(unknown)}")
        guests.append(guest)
    _assign_cores(guests, [vms[index]["cpu_affinity"].bits() for index in range(count)], draft)
    colours = config["hyp"]["colors"] or config["hyp_colors"]
    draft.hypervisor_colours = frozenset(colours.bits()) or None
    draft.pools[FIRST_POOL].scheduler = "null"


def _assign_cores(guests: list[DraftVm], affinities: list[list[int]], draft: Draft) -> None:
    """As Bao does: an affinity is a wish, and the cores that are left fill up the VMs."""
    taken: set[int] = set()
    granted = []
    for guest, wanted in zip(guests, affinities, strict=True):
        granted.append([core for core in wanted if core not in taken][: guest.vcpu_count])
        taken.update(granted[-1])
    free = (core for core in range(limits.CORES**2) if core not in taken)
    for guest, wanted, own in zip(guests, affinities, granted, strict=True):
        own += [next(free) for _ in range(guest.vcpu_count - len(own))]
        guest.pin(sorted(own), guest.configured_in or guest.name)
        if sorted(own) != wanted:
            draft.notes.filled_in.append(
                f"{guest.name}: .cpu_affinity does not settle its cores, so it has the first "
                "that are free; Bao may choose others"
            )


def _read_interrupts(platform: CValue, guest: DraftVm, where: str, draft: Draft) -> None:
    for kind in ("devs", "ipcs", "remio_devs"):
        for device in platform[kind].elements().values():
            lines = [*device["interrupts"].elements().values(), device["interrupt"]]
            for line in filter(None, lines):
                try:
                    number = line.number()
                except InputError:  # from the platform's header; its name serves as well
                    guest.interrupts.append(re.sub(r"\W+", "", line.source())[:60])
                    continue
                if kind != "devs" or device["size"] or number not in _ARM_TIMERS:
                    guest.interrupts.append(f"irq{number}")
            if "FRONTEND" in device["type"].source():
                draft.notes.ignored.append(
                    f"{where}: {guest.name}: remote I/O; give its interrupt a via and a via_cost"
                )
