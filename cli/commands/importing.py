"""`hyperlag import`: store a measurement file as a run."""

from pathlib import Path
from typing import Any, get_args

import click

from hyperlag.cli.options import PATH, force_option, json_option, pairs, read_file, reading_options
from hyperlag.cli.outputs import Output, check_outputs
from hyperlag.cli.terminal.output import emit_json, say
from hyperlag.cli.terminal.runs import describe, show
from hyperlag.model.base.errors import InputError, suggest


@click.command("import")
@click.argument("file", type=PATH)
@click.option("-o", "--output", type=PATH, required=True, metavar="RUN", help="The run to write.")
@click.option(
    "--condition",
    "conditions",
    multiple=True,
    metavar="NAME=VALUE",
    help="A condition that it was measured under, like aggressors=3 or stress=cpu.",
)
@reading_options
@click.option("--name", help="The run's name. [default: the file's]")
@click.option(
    "--origin",
    type=click.Choice(["measured", "published", "emulated"], case_sensitive=False),
    help="Say emulated for QEMU without KVM: no file shows it. [default: measured]",
)
@click.option("--credit", help="Whose measurement it is.")
@click.option("--quantity", help="What was timed, like interrupt_latency, timer_wakeup or work.")
@click.option(
    "--vcpu-state",
    type=click.Choice(["running", "halted", "unknown"], case_sensitive=False),
    help="Whether the vCPU was busy or idle when each interrupt came.",
)
@force_option
@json_option
def command(
    file: Path,
    output: Path,
    conditions: tuple[str, ...],
    quantity: str | None,
    force: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Store a measurement file as a run, to calibrate or validate with."""
    from hyperlag.model.base.description import parse_condition
    from hyperlag.model.measurements.runs import Quantity, save_run

    check_outputs(Output(output), force=force, inputs=[file])
    quantity = quantity and quantity.casefold().replace("-", "_")
    # Only a trace can say which stages it spans.
    known = [name for name in get_args(Quantity) if name != "stages"]
    if quantity and quantity not in known:
        raise InputError(f'--quantity "{quantity}" is not known; {suggest(quantity, known)}')
    stated = pairs("--condition", conditions)
    if empty := [name for name, value in stated.items() if not value]:
        raise InputError(f'--condition "{empty[0]}" has no value; write it as NAME=VALUE')
    values = {name.casefold(): parse_condition(value) for name, value in stated.items()}
    run = read_file(file, conditions=values, quantity=quantity, **options)
    check_outputs(Output(output), force=force)  # a long read leaves time for another writer
    save_run(run, output)
    if as_json:
        emit_json({"output": str(output), **describe(run)})
    else:
        show(run)
        say(f"Wrote {output}")
