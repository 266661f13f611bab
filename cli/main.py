"""The `hyperlag` command. Each subcommand's file is imported only when it is called."""

import atexit
import gc
import io
import os
import sys
from importlib import import_module

import click

from hyperlag import __version__
from hyperlag.cli.plugins import PLUGIN
from hyperlag.cli.terminal.output import fail
from hyperlag.model.base.errors import InputError, TargetError, suggest
from hyperlag.model.base.files import protecting_inputs

# The summaries stand here, so that --help imports no command.
GROUPS = {
    "Look around": {
        "demo": "Calibrate, predict and validate, on bundled board runs.",
        "list": "List the bundled scenarios, profiles and measurement plans.",
        "show": "Print one of them.",
    },
    "Describe your system": {
        "new": "Start a commented scenario.",
        "convert": "Build one from configurations, a table of tasks or a trace.",
        "schema": "Print the JSON Schema, for your editor.",
    },
    "Find out whether it meets its deadlines": {
        "check": "Give a verdict on each requirement, with remedies.",
        "simulate": "Show response times, and why the worst job was late.",
        "analyze": "Bound the worst case, without simulating.",
    },
    "Choose settings, and deploy them": {
        "tune": "Find settings that meet every requirement.",
        "compare": "Check variants side by side, and recommend one.",
        "sweep": "Try every combination of some settings.",
        "study": "Rank the costs that matter, or try random task sets.",
        "export": "Print settings for Xen, Linux, libvirt, Jailhouse or Bao.",
    },
    "Measure your board": {
        "measure": "Measure a target's overheads.",
        "slowdown": "Measure a task's slowdown beside memory-loaded cores.",
        "firmware": "Build the measuring firmware for a bare-metal guest.",
    },
    "Use your measurements": {
        "inspect": "Recognise a measurement file, and summarise it.",
        "import": "Store it as a run.",
        "calibrate": "Fit a profile of your board.",
        "wcet": "Estimate a worst case from samples.",
        "validate": "Hold predictions against measurements.",
    },
}
COMMANDS = [name for group in GROUPS.values() for name in group]
_MODULES = {"list": "listing", "import": "importing"}


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return COMMANDS

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for title, group in GROUPS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), text) for name, text in group.items()])

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in COMMANDS:
            raise InputError(f'unknown command "{cmd_name}"; {suggest(cmd_name, COMMANDS)}')
        command: click.Command = import_module(
            f"hyperlag.cli.commands.{_MODULES.get(cmd_name, cmd_name)}"
        ).command
        reads_scenario = any(parameter.name == "scenario_file" for parameter in command.params)
        if (reads_scenario or cmd_name in ("schema", "validate")) and PLUGIN not in command.params:
            command.params.append(PLUGIN)
        return command


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="hyperlag")
def hyperlag() -> None:
    """Will a real-time task in a virtual machine meet its deadline?

    Start with `hyperlag new rig.toml`, then `hyperlag check rig.toml`.
    Each command has its own --help.
    """


def main(arguments: list[str] | None = None) -> int:
    """Exit status: 0 done, 1 a failed --check, 2 bad input, 3 a failed target, 130 interrupted."""
    arguments = sys.argv[1:] if arguments is None else arguments
    # Nothing here gains from threaded linear algebra, and its idle threads spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Looking for pydantic's plugins, and for garbage at the exit, would slow every short command.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "true")
    atexit.register(gc.freeze)
    # A large system is millions of objects, which the default would search for cycles many times.
    gc.set_threshold(50_000, 3, 3)
    if isinstance(sys.stdout, io.TextIOWrapper):  # its encoding may lack a letter of some name
        sys.stdout.reconfigure(errors="backslashreplace")
    as_json = "--json" in arguments
    try:
        with protecting_inputs():
            status = hyperlag.main(
                arguments, prog_name="hyperlag", standalone_mode=False, obj=arguments
            )
        return 0 if status is None else int(status)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return 2
    except click.UsageError as error:
        path = error.ctx.command_path if error.ctx else "hyperlag"
        return fail(f"{error.format_message()} See `{path} --help`.", 2, as_json)
    except InputError as error:
        return fail(str(error), 2, as_json)
    except TargetError as error:
        return fail(str(error), 3, as_json)
    except (click.Abort, KeyboardInterrupt):
        return fail("interrupted", 130, as_json)
    except MemoryError:
        return fail("out of memory; use a smaller input, or free some memory", 2, as_json)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        return fail(f"{place}{error.strerror or error}; check the path and its rights", 2, as_json)
