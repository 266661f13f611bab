"""The interrupts that guests own. A file says who has a line, but not how often it is raised."""

from typing import Any

from hyperlag.model.base.cpusets import write_cpu_set
from hyperlag.model.converters.draft import Draft, scenario_name

_PLACEHOLDER_PERIOD = "10ms"
_SEPARATE = 8  # a guest with more mostly owns lines that nothing raises


def add_interrupts(draft: Draft, document: dict[str, Any]) -> None:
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
