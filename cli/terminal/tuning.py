"""What `tune` found, on the terminal."""

import json
import math
from collections.abc import Iterable

from hyperlag.cli.terminal.output import say, table
from hyperlag.model.base.units import format_duration
from hyperlag.model.studies.tuning.capacity import Capacity
from hyperlag.model.studies.tuning.search import Change, Tuning


def show(result: Tuning | Capacity) -> None:
    if isinstance(result, Tuning):
        _show_tuning(result)
    elif result.scenario:
        _show_capacity(result)
    for text in result.notes:
        say(f"Note: {text}.")
    say(f"Verdict: {result.verdict} - {result.reason}.")


def _show_capacity(result: Capacity) -> None:
    evidence = "by analytical bound"
    if result.criterion == "simulation":
        evidence = "in simulation, which is no guarantee"
    if result.verdict != "met":
        evidence = "but that is not shown to be safe"
    say(f"{result.path} can be {result.value}, {evidence} ({result.tried} settings tried):")
    _show_changes(result.changes)
    _show_margin(result.margin)
    say(f"At {result.beyond.value}, {result.beyond.reason}.")
    if result.by_bound not in (None, result.value):
        say(f"With a bound on every requirement it can be {result.by_bound}; add --by bound.")
    if result.without_allowances is not None:
        say(
            f"It could be {result.without_allowances} with no allowance for what is assumed or "
            "sampled. Measuring may gain that."
        )


def _show_changes(changes: Iterable[Change]) -> None:
    rows = [(c.path, _text(c.before), _text(c.after)) for c in changes]
    table("", ["Setting", "Was", "Tuned"], rows)


def _show_margin(margin: float | None) -> None:
    if margin is not None:
        say(f"Margin: at least {math.floor(margin * 1000 + 1e-6) / 10:g}% of each deadline.")


def _text(value: object) -> str:
    return "-" if value is None else value if isinstance(value, str) else json.dumps(value)


def _show_tuning(result: Tuning) -> None:
    goal = "every deadline by analytical bound"
    if result.criterion == "simulation":
        target = f"a miss ratio of {result.miss_ratio:g}" if result.miss_ratio else "every deadline"
        goal = f"{target} in simulation, which is no guarantee"
    if result.impossible:
        say("No settings can meet every deadline:")
    elif result.scenario is None:
        say(f"None of {result.tried} settings that were tried meets the deadlines:")
    elif result.changes:
        say(f"These changes meet {goal} ({result.tried} settings tried):")
        _show_changes(result.changes)
    else:
        say(f"The scenario meets {goal}, and nothing tried leaves much more to the rest.")
    for reason in result.binding:
        say(f"  - {reason}")
    if result.reserved_after is not None:
        was = "" if result.reserved_before is None else f" (was {result.reserved_before:.4g})"
        say(f"Cores reserved for the VMs with deadlines: {result.reserved_after:.4g}{was}.")
    _show_margin(result.margin)
    _show_confirmation(result)


def _show_confirmation(result: Tuning) -> None:
    if (confirmation := result.confirmation) is None:
        return
    runs = f"{confirmation.phasings:,} phasing{'s' * (confirmation.phasings > 1)}"
    say(f"Simulated with a fresh seed, in {runs}:")
    figures = {figure.key: figure for figure in confirmation.figures}
    timed = [(kind, name) for kind, name, metric in figures if metric == "miss_ratio"]
    rows = [
        (
            key[1],
            *(figures.get((*key, metric), "-") for metric in ("released", "missed", "max")),
            format_duration(figures[*key, "max"].deadline_ns),
        )
        for key in timed
    ]
    table("", ["Task", ">Jobs", ">Missed", ">Longest response", ">Deadline"], rows)
    shares = [f"{f.name} {f.value:.3f}" for f in confirmation.figures if f.kind == "vm"]
    say(f"Cores of guest work: {', '.join(shares)}.")
