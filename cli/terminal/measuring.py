"""What the commands that measure a target share."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

import click

from hyperlag.cli.options import PATH
from hyperlag.cli.terminal import output
from hyperlag.model.base.errors import TargetError

if TYPE_CHECKING:
    from hyperlag.calibration.harness.runner import Runner, Step

F = TypeVar("F", bound=Callable[..., object])


def target_options(command: F) -> F:
    for option in (
        click.option("--ssh-config", type=PATH, help="Use this file in place of ~/.ssh/config."),
        click.option(
            "--compiler", metavar="CC", help="Cross-build the probes here, statically, with CC."
        ),
        click.option(
            "--target",
            "address",
            default="local",
            show_default=True,
            help="local, ssh://[USER@]HOST[:PORT] or serial:///dev/DEVICE.",
        ),
    ):
        command = option(command)
    return command


@contextmanager
def termination_as_interrupt() -> Iterator[None]:
    """So that a supervisor's `kill` also waits for the target to be restored."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def carry_out(runner: "Runner", steps: list["Step"], is_kept: bool = True) -> None:
    outcome = runner.outcome
    try:
        runner.run(steps, lambda i, step: output.note(f"[{i + 1}/{len(steps)}] {step.name}"))
    except (TargetError, KeyboardInterrupt):
        if is_kept:
            output.note(
                f"{len(outcome.runs)} of {len(steps)} runs are kept in {runner.folder}; "
                "repeat the command, without --force, to resume"
            )
        raise
    finally:
        output.warn(f"skipped {name}: {reason}" for name, reason in outcome.skipped.items())
    if not outcome.runs:
        reasons = "\n".join(dict.fromkeys(outcome.skipped.values()))
        raise TargetError(f"nothing in the plan can be measured on this target: {reasons}")
