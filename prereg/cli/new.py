"""`depthwall new`."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING

import click

from depthwall.text import escape_unprintable

if TYPE_CHECKING:
    from prereg.scaffold.design import StudyDesign

SCORER_NAMES = ("exact", "number", "choice", "match_math", "run_unit_tests")
MAX_PREVIEW_LENGTH = 1500


@click.command()
@click.argument("directory", type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--items",
    "items_path",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Your questions and answers, as CSV, TSV, Excel, JSON, JSON Lines or Parquet. The file is copied.",
)
@click.option(
    "--question",
    metavar="COLUMN",
    multiple=True,
    help="A column to show in the prompt. Repeat it for each, in order.",
)
@click.option("--answer", metavar="COLUMN", help="The column that holds the answer key.")
@click.option(
    "--options",
    metavar="COLUMN",
    multiple=True,
    help="The column that lists the options, or repeat it for a column per option.",
)
@click.option("--scorer", type=click.Choice(SCORER_NAMES), help="How to compare a reply with the key.")
@click.option(
    "--first-index", type=click.IntRange(0, 1), help="The key is an option's index, counted from this number."
)
@click.option("--cluster", metavar="COLUMN", help="The column that related items share, such as a passage.")
@click.option("--id", "id_column", metavar="COLUMN", help="The column that identifies an item.")
def new(
    directory: Path,
    items_path: Path | None,
    question: tuple[str, ...],
    answer: str | None,
    options: tuple[str, ...],
    scorer: str | None,
    first_index: int | None,
    cluster: str | None,
    id_column: str | None,
) -> None:
    """Start a study of your own. The options after --items are inferred where the file is unambiguous."""
    from prereg.scaffold import create_study
    from prereg.scaffold.columns import ColumnRoles
    from prereg.scaffold.design import ScaffoldOptions

    roles = ColumnRoles(question, answer, options[0] if len(options) == 1 else options or None, cluster)
    scaffold_options = ScaffoldOptions(roles, scorer, first_index, id_column)
    if items_path is None and scaffold_options != ScaffoldOptions():
        raise click.UsageError(
            "Got options that name columns or a scorer, but no items; expected --items FILE"
        )
    design = create_study(directory, items_path, scaffold_options)
    argument = shlex.quote(str(directory))
    lock, smoke, run = f"depthwall lock {argument}", f"pytest {argument} --smoke", f"pytest {argument}"
    if design is None:
        steps = [smoke, lock, run]
    else:
        for line in _describe_design(design):
            click.echo(escape_unprintable(line))
        # A smoke run exposes the first few items, and would make a later lock post hoc.
        steps = [f"pytest {argument} --dry-run", lock, smoke, run]
    click.echo("\n  ".join([f"Edit {directory / 'test_study.py'}, then:", *steps]))


def _describe_design(design: StudyDesign) -> list[str]:
    lines = [f"The study scores {design.item_count:,} items with {design.scorer_source}."]
    if design.roles.cluster:
        lines.append(f"Items that share the column {design.roles.cluster!r} are one cluster.")
    if design.is_sequential:
        lines.append("The design is sequential: a run stops as soon as its predictions are decided.")
    lines += ["", "The first prompt:", *_format_preview(design.first_prompt)]
    if design.first_key is not None:
        lines += ["Its key:", *_format_preview(design.first_key)]
    if design.unchecked_reason:
        return [*lines, "", f"The keys were not checked: {design.unchecked_reason}."]
    return [*lines, "", "Every key passes its own scorer."]


def _format_preview(text: str) -> list[str]:
    if len(text) > MAX_PREVIEW_LENGTH:
        text = f"{text[: MAX_PREVIEW_LENGTH // 2]}\n[...]\n{text[-MAX_PREVIEW_LENGTH // 2 :]}"
    return [f"  | {line}" for line in text.splitlines()]
