"""Small scenarios, written briefly. Bare numbers are milliseconds."""

from hyperlag.model.scenario.schema import Scenario

MS, US = 1_000_000, 1000
_TIMES = {"period", "cost", "deadline", "jitter", "offset", "budget", "length", "at", "quantum"}


def _with_units(value, key=""):
    if isinstance(value, dict):
        return {name: _with_units(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_with_units(item) for item in value]
    return f"{value}ms" if key in _TIMES and not isinstance(value, str) else value


def task(period, cost, **more):
    return {"period": period, "cost": cost, **more}


def table(values, probabilities):
    values = [f"{value}ms" for value in values]
    return {"distribution": "table", "values": values, "probabilities": probabilities}


def sketch(host="null", duration="1s", **document):
    hypervisor = {"scheduler": host} | document.pop("hypervisor", {})
    document = {"phasing": "aligned"} | document
    return Scenario.from_document(
        _with_units(document | {"duration": duration, "hypervisor": hypervisor})
    )


def alone(tasks, host="null", vm=None, **document):
    """One VM, named "vm"."""
    return sketch(host, vms={"vm": {"tasks": tasks, **(vm or {})}}, **document)


HOG = {"tasks": {"hog": {"busy": True}}}
