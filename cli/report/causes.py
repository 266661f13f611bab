"""How each cause of time looks: the same in every chart. The six stages are the solid colours."""

from typing import Any

from hyperlag.cli.report import style

_SILVER = "#B8C2CC"
LOOKS = {
    "its task": (style.BLUE, None),
    "work": (style.BLUE, None),
    "other work": (_SILVER, None),
    "wire and wake-up": (style.GREY, None),
    "idle_exit": (style.GREY, None),
    "vm_exit": (style.ORANGE, None),
    "after_exit": (style.YELLOW, None),
    "host_isr": (style.GREEN, None),
    "host_scheduling": (style.PURPLE, None),
    "before_entry": (style.SKY, None),
    "vm_entry": (style.RED, None),
    "direct_delivery": (style.SKY, "////"),
    "host_work": (style.GREEN, "////"),
    "message_copy": (style.GREEN, "xxxx"),
    "guest_handler": (style.RED, "////"),
    "guest_wakeup": (style.ORANGE, "////"),
    "exits": (style.ORANGE, "xxxx"),
    "task_switch": (style.BLUE, "////"),
    "vcpu_switch": (style.PURPLE, "////"),
    "scheduler_tick": (style.PURPLE, "xxxx"),
    "stall": (style.INK, None),
    "halt_polling": (_SILVER, "xxxx"),
    "guest_idle": (_SILVER, "////"),
    "waiting": (_SILVER, None),
    "idle": (style.FAINT, None),
}
"""A colour and a hatching, in the order of legends."""


def look(cause: str) -> dict[str, Any]:
    colour, hatch = LOOKS[cause]
    return {"facecolor": colour, "hatch": hatch, "edgecolor": "white", "linewidth": 0}
