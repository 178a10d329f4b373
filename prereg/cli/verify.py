"""The `verify` command."""

import sys
from pathlib import Path

import click

from depthwall.text import escape_unprintable
from prereg.cli.output import DIRECTORY_TYPE, FILE_TYPE


@click.command()
@click.argument("report", type=FILE_TYPE)
@click.option("--study", type=DIRECTORY_TYPE, help="Default: the one that the report names.")
@click.option("--store", type=DIRECTORY_TYPE, help="Default: the one that the report names.")
@click.option(
    "--roots", type=FILE_TYPE, help="Root certificates to trust for timestamps. Default: Mozilla's."
)
@click.option(
    "--allow-read",
    "readable_paths",
    type=click.Path(exists=True, path_type=Path),
    multiple=True,
    help="Let the study read this file or directory too.",
)
@click.option(
    "--env", "variable_names", metavar="NAME", multiple=True, help="Pass this environment variable."
)
@click.option("--unconfined", is_flag=True, help="Run the study's code with all of your permissions.")
def verify(
    report: Path,
    study: Path | None,
    store: Path | None,
    roots: Path | None,
    readable_paths: tuple[Path, ...],
    variable_names: tuple[str, ...],
    unconfined: bool,
) -> None:
    """Check a report or bundle against its lock and replies. The study's code runs in a sandbox."""
    from prereg.cli.verify_process import Permissions, verify_run

    permissions = None if unconfined else Permissions(readable_paths, variable_names)
    result = verify_run(report, study, store, roots, permissions)
    for line in result.format_lines():
        click.echo(escape_unprintable(line))
    sys.exit(1 if result.failures else 0)
