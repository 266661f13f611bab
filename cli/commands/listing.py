"""`hyperlag list`: what comes with the package."""

import click

from hyperlag.cli.options import json_option
from hyperlag.cli.terminal.output import emit_json, say, table
from hyperlag.model.base.serialization import plain


@click.command()
@click.argument("kind", metavar="[scenarios|profiles|plans|variants]", required=False)
@json_option
def command(kind: str | None, as_json: bool) -> None:
    """List the bundled scenarios, profiles, measurement plans and variants."""
    from hyperlag.model.studies.examples import FOLDERS, examples, kind_named

    found = {name: examples(name) for name in ([kind_named(kind)] if kind else FOLDERS)}
    if as_json:
        emit_json(plain(found))
        return
    for name, items in found.items():
        rows = [(item.name, " ".join(item.description.split())) for item in items]
        table(name.capitalize(), ["Name", "Description"], rows)
    say("`hyperlag show NAME` prints one, and `hyperlag new FILE --from NAME` starts from it.")
