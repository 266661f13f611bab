from pathlib import Path

import click

from hyperlag.cli import options
from hyperlag.cli.outputs import FIRMWARE, Output, check_outputs, unchanged
from hyperlag.cli.terminal import output


@click.command("firmware")
@click.argument("board", required=False)
@click.option("-o", "--output", "folder", type=options.PATH, help="The folder to write to.")
@click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="NAME=VALUE",
    help="Change an address or another setting, like uart_base=0xff010000.",
)
@click.option("--script", default="", help='Commands to run at start-up, like "bench".')
@click.option("--compiler", help="A GCC for the board, if not Debian's cross compiler.")
@options.force_option
@options.json_option
def command(
    board: str | None,
    folder: Path | None,
    settings: tuple[str, ...],
    script: str,
    compiler: str | None,
    force: bool,
    as_json: bool,
) -> None:
    """Build the bare-metal measuring firmware for BOARD, or list the boards."""
    from hyperlag.calibration.harness.firmware_build import build_firmware
    from hyperlag.model.base.files import write_file

    if board is None:
        _list_boards(as_json)
        return
    if folder is None:
        raise click.UsageError("Name the folder to write to with -o.", click.get_current_context())
    built = build_firmware(board, options.pairs("--set", settings), script, compiler)
    files = {folder / name: content for name, content in built.items()}
    # An example that the user has adapted is their work; an image can be built again.
    outputs = (
        Output(path, FIRMWARE if path.stem == "firmware" else unchanged(content))
        for path, content in files.items()
    )
    check_outputs(*outputs, force=force)
    for path, content in files.items():
        write_file(path, content)
    if as_json:
        output.emit_json({"files": list(map(str, files))})
    else:
        output.say("\n".join(f"wrote {path}" for path in files))


def _list_boards(as_json: bool) -> None:
    from hyperlag.calibration.harness.firmware_build import BOARDS

    if as_json:
        boards = {
            name: {"description": board.description, "settings": board.settings}
            for name, board in BOARDS.items()
        }
        output.emit_json({"boards": boards})
        return
    rows = (
        (name, board.description, " ".join(_written(*item) for item in board.settings.items()))
        for name, board in BOARDS.items()
    )
    output.table("", ("Board", "For", "Settings"), rows)


def _written(name: str, value: int | str) -> str:
    return f"{name}={value:#x}" if name.endswith(("_base", "_address")) else f"{name}={value}"
