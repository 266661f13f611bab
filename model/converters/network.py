"""Virtual network cards, as interrupts that pass through the VM or process of their back end."""

import re
from collections.abc import Iterable
from typing import Any
from xml.etree.ElementTree import Element

from hyperlag.model.base.cpusets import parse_cpu_set
from hyperlag.model.converters.draft import Draft, DraftVm, Settings, domain_name, scenario_name
from hyperlag.model.schedulers.xen import DOM0

_MADE_UP_PERIOD = "10ms"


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


def connect(draft: Draft, document: dict[str, Any]) -> dict[str, Settings]:
    """Add an interrupt for each card, whose name keeps its made-up rate from giving a `met`.

    Takes out and returns the VMs that only serve, as no file's tasks are meant for them.
    """
    added = []
    for guest in draft.guests.values():
        for number, name in enumerate(name for name in guest.back_ends if name != guest.name):
            lines, vm = document.setdefault("interrupts", {}), guest.tables[0]
            added.append(scenario_name(f"{vm[:100]}-net{number}-placeholder", lines, draft.notes))
            via = draft.guests[name].tables[0]
            lines[added[-1]] = {"vm": vm, "via": via, "period": _MADE_UP_PERIOD}
    if added:
        draft.notes.filled_in.append(
            f"no file gives the rates of {', '.join(added)}; state each period and the task that "
            'it releases, and take "-placeholder" off its name'
        )
    names = [guest.tables[0] for guest in draft.guests.values() if guest.only_serves]
    idle: Settings = (
        {"tasks": {}} if draft.host == "Linux" else {}
    )  # a vhost thread does nothing else
    return {name: document["vms"].pop(name) | idle for name in names}
