"""Virtual network cards, as interrupts that pass through the VM or process of their back end."""

import re
from collections.abc import Iterable
from xml.etree.ElementTree import Element

from hyperlag.model.base.cpusets import parse_cpu_set
from hyperlag.model.converters.draft import DOM0, Draft, DraftVm, Settings, domain_name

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


def interrupts(draft: Draft) -> dict[str, Settings]:
    """Once the draft is assembled. The name keeps a made-up rate from giving a verdict of met."""
    lines = {
        f"{guest.tables[0]}-net{number}-placeholder": {
            "vm": guest.tables[0],
            "via": draft.guests[name].tables[0],
            "period": _MADE_UP_PERIOD,
        }
        for guest in draft.guests.values()
        for number, name in enumerate(guest.back_ends)
        if name != guest.name
    }
    if lines:
        draft.notes.filled_in.append(
            f"no file gives the rates of {', '.join(lines)}; state each period and the task that "
            'it releases, and take "-placeholder" off its name'
        )
    return lines
