"""libvirt's domain XML, or a fragment of it such as <cputune>."""

import re
from pathlib import PurePath
from xml.etree.ElementTree import Element

from hyperlag.model.base import limits
from hyperlag.model.base.cpusets import parse_cpu_set
from hyperlag.model.base.errors import InputError
from hyperlag.model.base.units import write_duration
from hyperlag.model.converters.draft import Draft, DraftVm, Settings, microseconds, whole_number
from hyperlag.model.converters.interrupts import read_interfaces
from hyperlag.model.converters.xml_files import parse_xml

_KINDS = {"kvm": "vm", "qemu": "vm", "xen": "vm", "lxc": "container"}
_READ = {"vcpupin", "vcpusched", "shares", "period", "quota", "global_period", "global_quota"}
_IDLE_WEIGHT = 3
_DEFAULT_PERIOD = "100000"
_MOST_V2_SHARES = 10_000
_MOST_WEIGHT = 65535


def recognises(text: str) -> bool:
    return bool(re.search(r"^[^\S\n]*+<(\?xml|domain|cputune|vcpu|!DOCTYPE)", text, re.MULTILINE))


def read(text: str, where: str, draft: Draft) -> None:
    root = parse_xml(text, where)
    if domains := root.findall("domain"):
        for domain in domains:
            _read_domain(domain, where, draft)
        return
    if root.find("vcpupin") is not None or root.find("vcpusched") is not None:
        tuning, root = root, Element("file")
        tuning.tag = "cputune"
        root.append(tuning)
    if root.find("cputune") is None and root.find("vcpu") is None:
        found = f"<{_tag(root[0])}>" if len(root) else "no element"
        raise InputError(
            f"{where}: holds {found}, not a libvirt <domain> or <cputune>; "
            "give the output of `virsh dumpxml NAME`"
        )
    _read_domain(root, where, draft)


def _tag(element: Element) -> str:
    return element.tag.rpartition("}")[2][:40]


def _read_domain(domain: Element, where: str, draft: Draft) -> None:
    driver = domain.get("type", "kvm").casefold()
    if driver not in _KINDS:
        raise InputError(
            f'{where}: <domain type="{driver[:40]}"> cannot be modelled; '
            f"use one of {', '.join(_KINDS)}"
        )
    draft.runs_on("Xen" if driver == "xen" else "Linux", where)
    if not (name := (domain.findtext("name") or "").strip()):
        name = PurePath(where).stem
        draft.notes.filled_in.append(f'{where} has no <name>, so it is "{name}", after the file')
    guest = draft.configure(name, where)
    if _KINDS[driver] != "vm":
        guest.settings["kind"] = _KINDS[driver]
    _read_vcpus(domain, guest, where, draft)
    for tuning in domain.findall("cputune"):
        _read_tuning(tuning, guest, where, draft)
    read_interfaces(domain, guest, where, draft)
    others = dict.fromkeys(
        "the other <devices>" if e.find("interface") is not None else f"<{_tag(e)}>"
        for e in domain
        if e.tag not in ("name", "vcpu", "cputune")
    )
    if others:
        draft.notes.ignored.append(f"{where}: {', '.join(others)}: no part of CPU scheduling")


def _read_vcpus(domain: Element, guest: DraftVm, where: str, draft: Draft) -> None:
    if (vcpu := domain.find("vcpu")) is None:
        return
    online = vcpu.get("current", vcpu.text or "")
    guest.vcpus = whole_number(online, f"{where}: <vcpu>", 1, limits.CORES)
    if vcpu.get("placement") == "auto":
        draft.notes.ignored.append(f'{where}: placement="auto": numad chooses cores at run time')
    elif "cpuset" in vcpu.attrib:
        guest.affinity = parse_cpu_set(vcpu.attrib["cpuset"], f"{where}: <vcpu cpuset>")


def _read_tuning(tuning: Element, guest: DraftVm, where: str, draft: Draft) -> None:
    for element in tuning:
        place = f"{where}: <{_tag(element)}>"
        cores = parse_cpu_set(element.attrib["cpuset"], place) if element.get("cpuset") else None
        vcpus = parse_cpu_set(element.attrib["vcpus"], place) if element.get("vcpus") else None
        draft.mention_core(cores.highest_named if cores else 0)
        guest.mention_vcpu(vcpus.highest_named if vcpus else 0)
        if element.tag == "vcpupin":
            if cores is None:
                raise InputError(f'{place}: has no cpuset; add cpuset="0-3"')
            index = whole_number(element.get("vcpu", ""), f"{place} vcpu", 0, limits.CORES - 1)
            guest.mention_vcpu(index)
            guest.vcpu_affinity[index] = cores
        elif element.tag == "vcpusched":
            if vcpus is None:
                raise InputError(f'{place}: has no vcpus; add vcpus="0"')
            settings = _scheduling_class(element, place, draft)
            guest.vcpu_settings |= dict.fromkeys(vcpus.within(range(guest.vcpu_count)), settings)
    if (shares := tuning.findtext("shares")) is not None:
        weight = whole_number(shares, f"{where}: <shares>", 0, 262_144)
        guest.settings |= {"weight": weight} if weight else {}
    _read_quota(tuning, guest, where, draft)
    _note_starvation(tuning, guest, where, draft)
    if others := dict.fromkeys(f"<{_tag(e)}>" for e in tuning if e.tag not in _READ):
        draft.notes.ignored.append(
            f"{where}: {', '.join(others)}: only vCPU threads are modelled; add a VM with "
            'kind = "process" for an emulator or I/O thread that shares their cores'
        )


def weigh_shares(draft: Draft) -> None:
    """<shares> goes unchanged into cpu.weight on cgroup v2, where 100 stands for 1024."""
    guests = [guest for guest in draft.guests.values() if "weight" in guest.settings]
    if draft.host != "Linux" or not guests:
        return
    if max(guest.settings["weight"] for guest in guests) > _MOST_V2_SHARES:
        scale, note = 1.0, "the host has cgroup v1, as v2 refuses <shares> above 10000"
    else:
        scale = 1024 / 100
        note = (
            "the host has cgroup v2, where <shares> of 100 is the default weight of 1024; "
            "under v1, set each weight to its <shares>"
        )
    draft.notes.filled_in.append(note)
    for guest in guests:
        weight = round(guest.settings["weight"] * scale)
        guest.settings["weight"] = min(weight, _MOST_WEIGHT)
        if weight > _MOST_WEIGHT:
            draft.notes.ignored.append(f"{guest.name}: its weight beyond {_MOST_WEIGHT}")


def _note_starvation(tuning: Element, guest: DraftVm, where: str, draft: Draft) -> None:
    """Of QEMU's own threads, if real-time vCPUs that they cannot preempt may fill their cores."""
    threads = [("the emulator thread", tuning.find("emulatorpin"), tuning.find("emulatorsched"))]
    for pin in tuning.findall("iothreadpin"):
        number = pin.get("iothread", "")[:9]
        own = (e for e in tuning.findall("iothreadsched") if e.get("iothreads") == number)
        threads.append((f"I/O thread {number}", pin, next(own, None)))
    for thread, pinning, scheduling in threads:
        given = None if pinning is None else pinning.get("cpuset")
        if not (cores := parse_cpu_set(given, where) if given else guest.affinity):
            continue
        rank = "0" if scheduling is None else scheduling.get("priority", "0")
        priority = max(whole_number(rank, f"{where}: the priority of {thread}", 0, 99), 1)
        above = [
            affinity.members & cores.members
            for index, settings in guest.vcpu_settings.items()
            if settings.get("priority", 0) >= priority and (affinity := guest.affinity_of(index))
        ]
        if set().union(*above) == cores.members and sum(map(bool, above)) >= len(cores.members):
            draft.notes.ignored.append(
                f"{where}: {thread} starves whenever the real-time vCPUs are busy, as they share "
                "all of its cores, and the guest's I/O then hangs; pin it to another core"
            )


def _scheduling_class(element: Element, place: str, draft: Draft) -> Settings:
    policy = element.get("scheduler", "").casefold()
    if policy in ("fifo", "rr"):
        priority = whole_number(element.get("priority", ""), f"{place} priority", 1, 99)
        return {"class": policy, "priority": priority}
    if policy not in ("batch", "idle"):
        raise InputError(
            f'{place}: scheduler="{policy[:40]}" cannot be converted; use fifo, rr, batch or idle'
        )
    draft.notes.ignored.append(f"{place}: how {policy} threads wake; they are in the fair class")
    return {"weight": _IDLE_WEIGHT} if policy == "idle" else {}


def _read_quota(tuning: Element, guest: DraftVm, where: str, draft: Draft) -> None:
    """<quota> limits each vCPU of a VM, but the whole of a container."""
    is_container = guest.settings.get("kind") == "container"
    keys = {"": "cpus"} if is_container else {"": "cpus_per_vcpu", "global_": "cpus"}
    if is_container and tuning.find("global_quota") is not None:
        draft.notes.ignored.append(f"{where}: <global_quota>: the LXC driver does not apply it")
    periods = set()
    for prefix, key in keys.items():
        place = f"{where}: <{prefix}quota>"
        quota = whole_number(tuning.findtext(f"{prefix}quota", "0"), place, -(2**63), 2**63)
        if quota <= 0:
            continue
        given = tuning.findtext(f"{prefix}period", _DEFAULT_PERIOD)
        period = microseconds(given, f"{where}: <{prefix}period>", 0) or 10**8
        if (cpus := quota * 1000 / period) >= (guest.vcpu_count if key == "cpus" else 1):
            draft.notes.ignored.append(f"{place}: its vCPUs cannot use that much")
            continue
        periods.add(period)
        guest.settings |= {key: cpus, "quota_period": write_duration(max(periods))}
    if len(periods) > 1:
        draft.notes.filled_in.append(f"{where}: both quotas have the longer of their two periods")
