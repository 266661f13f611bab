"""Running suites by name."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from pathlib import Path

from hyperlag.model.base.errors import InputError, suggest
from hyperlag.validation.cases import load_criteria
from hyperlag.validation.suites import SUITES, Context
from hyperlag.validation.verdicts import SuiteResult, Validation

Watcher = Callable[[str], AbstractContextManager[Callable[[float], None]]]
"""Entered with each suite's name; yields a function that takes the fraction done."""


def validate(
    suites: Iterable[str] = (),
    *,
    settings: Mapping[str, object] | None = None,
    target: str | None = None,
    folder: Path | None = None,
    watch: Watcher = lambda name: nullcontext(lambda fraction: None),
) -> Validation:
    """Run the named suites, or all. Only `fresh`, and only if named, takes new measurements."""
    named = list(dict.fromkeys(name.strip().casefold() for name in suites))
    for name in named:
        if name not in SUITES:
            raise InputError(f'--suite: no suite is named "{name}"; {suggest(name, SUITES)}')
    if target is not None and "fresh" not in named:
        raise InputError("--target: only the suite fresh measures; add --suite fresh")
    if "platform.profile" in map(str.casefold, settings or {}):
        raise InputError(
            "--set platform.profile: a suite fits its own profile; to validate yours, give a "
            "SCENARIO that names it, and --against"
        )
    results = []
    for name in named or SUITES:
        with watch(name) as progress:
            context = Context(
                load_criteria(name), progress, settings or {}, bool(named), target, folder
            )
            findings = import_module(f"hyperlag.validation.suites.{SUITES[name]}").run(context)
        results.append(SuiteResult(name, context.criteria, findings, tuple(sorted(context.seeds))))
    return Validation(tuple(results), dict(settings or {}))
