"""The conditions under which a series was measured, in the form that a profile keeps them."""

from collections.abc import Mapping

from hyperlag.model.base.description import Conditions, parse_condition
from hyperlag.model.measurements.runs import Run, Series


def describe(conditions: Conditions) -> str:
    return ", ".join(f"{name} = {value}" for name, value in conditions.items())


def folded(conditions: Mapping[str, object]) -> Conditions:
    """Conditions as a scenario will match them: lower case, numbers as numbers, sorted."""
    pairs = {name.casefold(): parse_condition(str(value)) for name, value in conditions.items()}
    return dict(sorted(pairs.items()))


def conditions_of(run: Run, series: Series) -> Conditions:
    stated = folded(run.conditions | series.conditions)
    width, height = stated.get("width", ""), stated.get("height", "")
    if isinstance(width, str) or isinstance(height, str):
        return stated
    rest = {name: value for name, value in stated.items() if name not in ("width", "height")}
    return folded({"pixels": width * height} | rest)
