"""Running suites by name."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from pathlib import Path

from hyperlag.model.base.errors import InputError, suggest
from hyperlag.model.base.files import bundled
from hyperlag.validation.cases import load_criteria
from hyperlag.validation.suites import SUITES, Context
from hyperlag.validation.verdicts import SuiteResult, Trust, Validation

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
            results.append(run_suite(name, context))
    return Validation(tuple(results), dict(settings or {}))


def run_suite(name: str, context: Context | None = None) -> SuiteResult:
    """By default on the bundled data, unchanged."""
    context = context or Context(load_criteria(name))
    findings = import_module(f"hyperlag.validation.suites.{SUITES[name]}").run(context)
    return SuiteResult(name, context.criteria, findings, tuple(sorted(context.seeds)))


def trust_in(profile: str) -> tuple[Trust, ...]:
    """What the suites show for a bundled profile, or nothing if none bears on it.

    It runs those suites, which takes seconds.
    """
    names = [name for name in SUITES if profile in load_criteria(name).profiles]
    return tuple(row for name in names for row in run_suite(name).trust if profile in row.profiles)


def profiles_without_suite() -> list[str]:
    covered = {profile for name in SUITES for profile in load_criteria(name).profiles}
    files = bundled("hardware-runs", "profiles").glob("*.toml")
    return sorted({path.stem for path in files} - covered)
