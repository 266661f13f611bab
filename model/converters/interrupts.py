"""The interrupts of guests: lines that they own, and network cards that a back end serves.

A file says who has a line, but not how often it is raised, so every period is a placeholder.
"""

import re
from collections.abc import Iterable
from typing import Any
from xml.etree.ElementTree import Element

from hyperlag.model.base.cpusets import parse_cpu_set, write_cpu_set
from hyperlag.model.converters.draft import Draft, DraftVm, Settings, domain_name, scenario_name
from hyperlag.model.schedulers.xen import DOM0

_PLACEHOLDER_PERIOD = "10ms"
_SEPARATE = 8  # a guest with more mostly owns lines that nothing raises


def read_vifs(specifications: Iterable[str], guest: DraftVm) -> None:
    for text in specifications:
        named = re.search(r"(?:^|,)\s*backend\s*=([^,]+)", text)
        guest.back_ends.append(domain_name(named[1].strip()) if named else DOM0)


def read_interfaces(domain: Element, guest: DraftVm, where: str, draft: Draft) -> None:
    """vhost's thread and QEMU's own both run where the emulator is pinned."""
    for interface in domain.iterfind("devices/interface"):
        if interface.get("type") == "hostdev" or guest.settings.get("kind") == "container":
            draft.notes.ignored.append(
                f"{where}: an <interface> with no back end; add an [interrupts.NAME] with its rate"
            )
        elif draft.host == "Xen":
            named = interface.find("backenddomain")
            guest.back_ends.append(DOM0 if named is None else domain_name(named.get("name", "0")))
        else:
            guest.back_ends.append(f"{guest.name}-vhost")
            pin = domain.find("cputune/emulatorpin[@cpuset]")
            place = f"{where}: <emulatorpin>"
            cores = guest.affinity if pin is None else parse_cpu_set(pin.attrib["cpuset"], place)
            guest.back_end_affinity = cores


def add_back_ends(draft: Draft) -> None:
    """The VMs and processes that serve a guest, unless a file describes them."""
    for guest in list(draft.guests.values()):
        for name in [name for name in dict.fromkeys(guest.back_ends) if name not in draft.guests]:
            serving = draft.guest(name, guest.configured_in or guest.name)
            serving.only_serves, serving.vcpus = True, 1
            if draft.host == "Linux":
                serving.settings["kind"], serving.affinity = "process", guest.back_end_affinity
                what = "an ordinary thread where the emulator runs"
            else:
                what = "one vCPU on any core of the first pool; add `xl vcpu-list` to describe it"
            draft.notes.filled_in.append(f"{name} serves the network of {guest.name}, as {what}")


def add_network_cards(draft: Draft, document: dict[str, Any]) -> dict[str, Settings]:
    """Add an interrupt for each card, whose name keeps its made-up rate from giving a `met`.

    Takes out and returns the VMs that only serve, as no file's tasks are meant for them.
    """
    added = []
    for guest in draft.guests.values():
        for number, name in enumerate(name for name in guest.back_ends if name != guest.name):
            lines, vm = document.setdefault("interrupts", {}), guest.tables[0]
            added.append(scenario_name(f"{vm[:100]}-net{number}-placeholder", lines, draft.notes))
            via = draft.guests[name].tables[0]
            lines[added[-1]] = {"vm": vm, "via": via, "period": _PLACEHOLDER_PERIOD}
    if added:
        draft.notes.filled_in.append(
            f"no file gives the rates of {', '.join(added)}; state each period and the task that "
            'it releases, and take "-placeholder" off its name'
        )
    names = [guest.tables[0] for guest in draft.guests.values() if guest.only_serves]
    # A vhost thread does nothing else.
    idle: Settings = {"tasks": {}} if draft.host == "Linux" else {}
    return {name: document["vms"].pop(name) | idle for name in names}


def add_owned_lines(draft: Draft, document: dict[str, Any]) -> None:
    for guest in (guest for guest in draft.guests.values() if guest.interrupts):
        lines, vm = list(dict.fromkeys(guest.interrupts)), guest.tables[0]
        interrupts = document.setdefault("interrupts", {})
        for line in lines if len(lines) <= _SEPARATE else ["devices"]:
            name = scenario_name(f"{vm}-{line}-placeholder", interrupts, draft.notes)
            interrupts[name] = {"vm": vm, "period": _PLACEHOLDER_PERIOD}
        numbered = {line for line in lines if line[:3] == "irq" and line[3:].isdecimal()}
        listed = [f"irq {write_cpu_set(int(line[3:]) for line in numbered)}"] * bool(numbered)
        listed += [line for line in lines if line not in numbered]
        draft.notes.filled_in.append(
            f"{vm} owns {', '.join(listed)}. No file gives a rate, so "
            f"{'each has' if len(lines) <= _SEPARATE else 'one interrupt stands for all, with'} a "
            f"placeholder period of {_PLACEHOLDER_PERIOD}; state the period and the task that it "
            'releases, and take "-placeholder" off its name'
        )
