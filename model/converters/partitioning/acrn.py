"""ACRN's scenario XML, from its release 1.6 on, and the board XML that counts its cores."""

import re
from collections import Counter
from collections.abc import Mapping
from xml.etree.ElementTree import Element

from hyperlag.model.base import limits
from hyperlag.model.base.cpusets import parse_cpu_set, write_cpu_set
from hyperlag.model.base.errors import InputError
from hyperlag.model.converters.draft import Draft, DraftPool, DraftVm, Settings, whole_number
from hyperlag.model.converters.xml_files import parse_xml
from hyperlag.model.schedulers.xen import FIRST_POOL

# ACRN's own schedulers are not modelled. These are the nearest that are.
_NEAREST: dict[str, tuple[str, Settings]] = {
    "SCHED_BVT": ("credit2", {"ratelimit": "5ms"}),  # its context-switch allowance
    "SCHED_IORR": ("credit", {"timeslice": "10ms"}),
    "SCHED_PRIO": ("fp", {}),
}
_PRE_LAUNCHED = re.compile("PRE_|SAFETY_VM")
_SERVICE = re.compile("SOS_VM|SERVICE_VM")
_REAL_TIME = re.compile("RTVM|RT_VM|FLAG_RT|LAPIC_PASSTHROUGH")


def _texts(element: Element, path: str) -> list[str]:
    return [text for each in element.findall(path) if (text := (each.text or "").strip())]


def _is_on(element: Element, path: str) -> bool:
    return any(text.casefold() in ("y", "yes", "true") for text in _texts(element, path))


def _kind(vm: Element) -> str:
    paths = ("load_order", "vm_type", "guest_flags/guest_flag")
    return " ".join(text for path in paths for text in _texts(vm, path)).upper()


def _number(text: str, where: str, high: int) -> int:
    if re.fullmatch("0[xX][0-9a-fA-F]{1,16}[uU]?", text):
        text = str(int(text.rstrip("uU"), 16))
    return whole_number(text.rstrip("uU"), where, 0, high)


def read(texts: Mapping[str, str], draft: Draft) -> None:
    scenarios = {}
    for where, text in texts.items():
        draft.runs_on("ACRN", where)
        root = parse_xml(text, where).find("acrn-config")
        if root is not None and root.find("vm") is not None:
            scenarios[where] = root
        elif root is not None and (listed := _texts(root, "CPU_PROCESSOR_INFO")):
            draft.cores = min(len(re.findall("[0-9]+", listed[0])), limits.CORES) or None
        elif root is not None and (threads := root.findall("processors//thread")):
            draft.cores = min(len(threads), limits.CORES)
        else:
            raise InputError(
                f"{where}: has no <vm>; give ACRN's scenario file, and copy into it any CPU "
                "affinity that a launch file sets"
            )
    if len(scenarios) != 1:
        raise InputError(f"{', '.join(texts)}: {len(scenarios)} ACRN scenarios; give exactly one")
    ((where, root),) = scenarios.items()
    _read_scenario(root, where, draft)


def _read_scenario(root: Element, where: str, draft: Draft) -> None:
    scheduler = "".join(_texts(root, "hv//SCHEDULER")[:1]).upper() or "SCHED_BVT"
    vms: dict[str, Element] = {}
    cores: dict[str, list[int]] = {}
    for index, vm in enumerate(root.findall("vm")):
        name = "".join(_texts(vm, "name")[:1])
        name = name if name and name not in vms else f"vm{vm.get('id', index)}"
        listed = _texts(vm, ".//pcpu_id")
        own = sorted({_number(n, f"{where}: {name}: pcpu_id", limits.CORES - 1) for n in listed})
        if vm.get("configurable") == "0" and not own and not _SERVICE.search(_kind(vm)):
            draft.notes.ignored.append(f"{where}: {name}: is switched off, and has no cores")
            continue
        if not own and not _SERVICE.search(_kind(vm)):
            raise InputError(f"{where}: {name} has no <pcpu_id>; list its cores in <cpu_affinity>")
        vms[name], cores[name] = vm, own
        _read_vm(vm, draft.configure(name, where), where, draft)
    for name in (name for name in vms if _SERVICE.search(_kind(vms[name]))):
        cores[name] = _service_cores(name, vms, cores, scheduler, where, draft)
    users = Counter(core for own in cores.values() for core in own)
    sharing = [name for name, own in cores.items() if any(users[core] > 1 for core in own)]
    for name, own in cores.items():
        draft.guests[name].pin(own, where, each=name in sharing)
    draft.pools[FIRST_POOL].scheduler = "null"
    if sharing:
        _share(sharing, vms, scheduler, where, draft)
    if _is_on(root, "hv//RDT_ENABLED"):
        _read_cache(root, vms, where, draft)
    if _is_on(root, "hv//SSRAM_ENABLED"):
        draft.notes.ignored.append(f"{where}: software SRAM: state its effect as a task's slowdown")


def _read_vm(vm: Element, guest: DraftVm, where: str, draft: Draft) -> None:
    if _is_on(vm, "lapic_passthrough") or "LAPIC_PASSTHROUGH" in _kind(vm):
        guest.settings["delivery"] = "direct"
    for device in _texts(vm, "pci_devs/pci_dev"):
        guest.interrupts.append("pci-" + re.sub(r"\W", "-", device.split()[0][:20]))
    lines = re.findall(r"\(\s*(\w{1,10})\s*,", " ".join(_texts(vm, "pt_intx")))
    guest.interrupts += [f"irq{line}" for line in lines]
    if any(_texts(devices, ".//*") for devices in vm.findall("virtio_devices")):
        draft.notes.ignored.append(
            f"{where}: {guest.name}: virtio devices; add an interrupt with via for each in use"
        )


def _service_cores(
    service: str,
    vms: dict[str, Element],
    cores: dict[str, list[int]],
    scheduler: str,
    where: str,
    draft: Draft,
) -> list[int]:
    """It has the cores that no VM is given before it starts, less those that it hands over."""
    count = draft.hints.cores or draft.cores
    board = cores[service] or range(
        count or max((core + 1 for own in cores.values() for core in own), default=1)
    )
    gone = {
        core
        for name, vm in vms.items()
        if name != service
        and (
            scheduler == "SCHED_NOOP"
            or _PRE_LAUNCHED.search(_kind(vm))
            or _REAL_TIME.search(_kind(vm))
            or _is_on(vm, "own_pcpu")
            or _is_on(vm, "lapic_passthrough")
        )
        for core in cores[name]
    }
    if not cores[service] and not count:
        draft.notes.filled_in.append(
            f"{service} has every core that no other VM owns; add the board's XML to count them"
        )
    left = [core for core in board if core not in gone]
    if not left and (count or cores[service] or len(board) >= limits.CORES):
        raise InputError(f"{where}: the other VMs own every core of {service}; leave it one")
    return left or [len(board)]


def _share(
    sharing: list[str], vms: dict[str, Element], scheduler: str, where: str, draft: Draft
) -> None:
    if scheduler not in _NEAREST:
        raise InputError(
            f"{where}: {', '.join(sharing[:20])} share cores, which needs one of "
            f"{', '.join(_NEAREST)}; change <SCHEDULER>, or remove the VMs that do not run together"
        )
    nearest, settings = _NEAREST[scheduler]
    draft.pools[FIRST_POOL] = DraftPool(nearest, dict(settings))
    draft.notes.filled_in.append(
        f"{', '.join(sharing)} share cores, and are taken to run at once. {scheduler} is not "
        f"modelled, so {nearest} stands in for it; their results are only a guide"
    )
    draft.notes.unmodelled.append(f"ACRN's {scheduler}, for which {nearest} stands in")
    dedicated: list[int] = []
    for name, vm in vms.items():
        guest = draft.guests[name]
        if name not in sharing:
            guest.pool = "dedicated"
            dedicated += guest.affinity.members if guest.affinity else ()
        elif scheduler == "SCHED_PRIO":
            guest.settings["priority"] = 1 + ("PRIO_HIGH" in _texts(vm, "priority"))
        elif scheduler == "SCHED_BVT" and (weights := _texts(vm, ".//bvt_weight")):
            guest.settings["weight"] = 256 * whole_number(
                weights[0], f"{where}: bvt_weight", 1, 128
            )
        if name in sharing and set(_texts(vm, ".//bvt_warp_value")) - {"0"}:
            draft.notes.ignored.append(f"{where}: {name}: BVT's warp, which lets it run sooner")
    if dedicated:
        own = parse_cpu_set(write_cpu_set(dedicated), where)
        draft.pools["dedicated"] = DraftPool("null", cores=own)


def _read_cache(root: Element, vms: dict[str, Element], where: str, draft: Draft) -> None:
    """The ways of the last-level cache count as colours."""
    caches = root.findall("hv//CACHE_ALLOCATION")
    last = max((_texts(cache, "CACHE_LEVEL") for cache in caches), default=[])
    classes = _texts(root, "hv//RDT/CLOS_MASK")
    step = 2 if _is_on(root, "hv//CDP_ENABLED") else 1  # a mask for data, and one for code
    for name, vm in vms.items():
        masks = [
            (place, mask)
            for place, cache in enumerate(caches)
            if _texts(cache, "CACHE_LEVEL") == last
            for policy in cache.findall("POLICY")
            if name in _texts(policy, "VM")
            for mask in _texts(policy, "CLOS_MASK")
        ]
        for text in _texts(vm, "clos/vcpu_clos") if not caches else ():
            first = step * _number(text, f"{where}: vcpu_clos", 1024)
            masks += [(0, mask) for mask in classes[first : first + step] or [hex(2**64 - 1)]]
        ways = [(place, _number(mask, f"{where}: CLOS_MASK", 2**64)) for place, mask in masks]
        colours = {64 * place + way for place, mask in ways for way in range(64) if mask >> way & 1}
        draft.guests[name].colours = frozenset(colours) or None
    if set(_texts(root, "hv//MBA_DELAY")) - {"0"}:
        draft.notes.ignored.append(f"{where}: MBA_DELAY: memory bandwidth limits are not modelled")
