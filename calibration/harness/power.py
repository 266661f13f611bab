"""Mean power during a run: from powercap, hwmon, or an external meter's log or command."""

from typing import Literal

from hyperlag.model.description import Description


class Meter(Description):
    source: Literal["auto", "powercap", "hwmon", "log", "command"] = "auto"
