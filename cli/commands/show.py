"""`hyperlag show`: one bundled scenario, profile or plan."""

from typing import TYPE_CHECKING

import click

from hyperlag.cli.options import json_option
from hyperlag.cli.terminal.output import emit_json, note, say, table
from hyperlag.model.base.serialization import plain

if TYPE_CHECKING:
    from hyperlag.model.platform.profile import Profile


@click.command()
@click.argument("name", metavar="[KIND] NAME", nargs=-1, required=True)
@click.option("--raw", is_flag=True, help="Print a profile's file, not its summary.")
@json_option
def command(name: tuple[str, ...], raw: bool, as_json: bool) -> None:
    """Print a bundled scenario or plan, or summarise a profile.

    KIND (scenario, profile, plan or variants) is needed only where two share a name.
    NAME may be a file.
    """
    from hyperlag.model.base.files import parse_toml
    from hyperlag.model.platform.profile import bundled_profiles, load_profile
    from hyperlag.model.studies.examples import find

    if len(name) > 2:
        raise click.UsageError("Give one name.")
    example = find(name[-1], name[0] if len(name) == 2 else None)
    if as_json:
        text = example.text()
        emit_json(plain(example) | {"text": text, "document": parse_toml(text, example.name)})
    elif example.kind == "profiles" and not raw:
        _summarise(load_profile(example.path or example.name))
    else:
        say(example.text().rstrip())
        if len(name) == 1 and example.kind != "profiles" and example.name in bundled_profiles():
            note(f"\nThere is also a profile of this name: hyperlag show profile {example.name}")


def _summarise(profile: "Profile") -> None:
    from hyperlag.model.base.units import format_duration
    from hyperlag.model.platform.costs import Costs, Platform

    say(f"{profile.name}: {profile.description}")
    if not profile.costs and not profile.stalls:
        return
    costs = Costs(profile, Platform(), profile.name)
    named = [(name, costs[name]) for name in profile.costs]
    named += [
        (f"{s.length.name}, every {format_duration(s.every)}", s.length) for s in costs.stalls
    ]
    rows = [
        (name, format_duration(cost.expectation), format_duration(cost.maximum), cost.basis)
        for name, cost in named
    ]
    defaults = "".join(f", {name} = {value}" for name, value in profile.conditions.items())
    title = f"Costs (kind = {profile.kind}, vwfi = {profile.vwfi}{defaults})"
    say(f"\n{title}")
    table("", ["Cost", ">Mean", ">Largest", "Basis"], rows)
    _show_pressure(profile)
    for name, values in _calibrated(profile).items():
        say(f"Calibrated for {name} = {', '.join(values)}")
    for origin, credit in dict.fromkeys((s.origin, s.credit) for s in profile.fitted_on):
        say(f"Fitted on {origin} data{f': {credit}' if credit else ''}")


def _show_pressure(profile: "Profile") -> None:
    own = profile.interference
    named = {"Work": own.work, "Interrupts": own.path, "Direct interrupts": own.direct}
    curves = {name: curve for name, curve in named.items() if curve}
    rows = [
        (name, count, f"{typical:.2f}", f"{worst:.2f}")
        for name, curve in curves.items()
        for count, typical, worst in zip(curve.neighbours, curve.typical, curve.worst, strict=True)
    ]
    if rows:
        table("Slowdown beside loaded cores", ["Of", ">Cores", ">Typical", ">Worst"], rows)
    if kinds := dict.fromkeys(kind for curve in curves.values() for kind in curve.loads):
        say(f"Kinds of load: {', '.join(kinds)}")


def _calibrated(profile: "Profile") -> dict[str, dict[str, None]]:
    values: dict[str, dict[str, None]] = {}
    for entries in (profile.totals, profile.costs, profile.stalls, profile.slowdown):
        for case in (case for entry in entries.values() for case in entry.cases):
            for name, value in case.when.items():
                values.setdefault(name, {})[str(value)] = None
    return values
