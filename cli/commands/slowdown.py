"""`hyperlag slowdown`: measure how much loaded cores slow a command."""

import tempfile
from contextlib import closing
from pathlib import Path

import click

from hyperlag.cli.options import PATH, json_option
from hyperlag.cli.terminal import output
from hyperlag.cli.terminal.measuring import carry_out, target_options, termination_as_interrupt
from hyperlag.model.base.errors import TargetError
from hyperlag.model.base.serialization import plain
from hyperlag.model.base.units import format_duration


@click.command("slowdown", context_settings={"allow_interspersed_args": False})
@click.argument("words", metavar="COMMAND...", nargs=-1, required=True)
@target_options
@click.option(
    "--neighbours",
    type=click.IntRange(1, 1023),
    metavar="N",
    help="How many cores to load. [default: all the others]",
)
@click.option("--duration", default="2s", show_default=True, metavar="TIME", help="Of each run.")
@click.option(
    "--repeats", type=click.IntRange(1, 1000), default=3, show_default=True, help="Pairs of runs."
)
@click.option(
    "--timeout", default="60s", show_default=True, metavar="TIME", help="For the command, once."
)
@click.option("-o", "--output", "folder", type=PATH, metavar="DIR", help="Keep the runs there.")
@click.option("--force", is_flag=True, help="Measure again instead of resuming.")
@json_option
def command(
    words: tuple[str, ...],
    address: str,
    compiler: str | None,
    ssh_config: Path | None,
    neighbours: int | None,
    folder: Path | None,
    force: bool,
    as_json: bool,
    **settings: object,
) -> None:
    """Measure a task's slowdown beside memory-loaded cores.

    COMMAND runs again and again on the target's last core, alone and then beside the load. It
    should do the task's work for much longer than it takes to start. Options go before it.
    """
    from hyperlag.calibration.harness.catalog import open_target
    from hyperlag.calibration.harness.runner import Runner, schedule
    from hyperlag.calibration.harness.shell import Programs
    from hyperlag.calibration.harness.slowdown import slowdown_in, slowdown_plan

    with (
        termination_as_interrupt(),
        closing(open_target(address, ssh_config)) as target,
        tempfile.TemporaryDirectory() as scratch,
    ):
        survey = target.survey()
        others = max(len(survey.cores) - 1, 0)
        if not 0 < (count := neighbours or others) <= others:
            raise TargetError(
                f"{address}: can load at most {others} of its cores beside the command's; "
                "lower --neighbours, or use a Linux target with more"
            )
        plan = slowdown_plan(words, count, settings, "slowdown")
        output.warn(map(str, survey.findings))
        runner = Runner(plan, target, survey, folder or Path(scratch), Programs(compiler), force)
        carry_out(runner, schedule(plan), is_kept=folder is not None)
    if runner.outcome.skipped:
        raise TargetError(f"{address}: {'; '.join(runner.outcome.skipped.values())}")
    found = slowdown_in(runner.outcome.runs, count)
    if as_json:
        output.emit_json({"origin": "emulated" if survey.emulated else "measured", **plain(found)})
        return
    output.say(
        f"The command took {format_duration(found.alone_ns)} alone and "
        f"{format_duration(found.loaded_ns)} beside the load. The repeats gave "
        f"{min(found.ratios):.2f} to {max(found.ratios):.2f} times as long. Give its task:\n"
    )
    output.say(f"slowdown = {{ factor = {found.factor:g}, neighbours = {count} }}")
