"""The `report`, `bundle` and `compare` commands. Each accepts a bundle instead of a report."""

import json
from pathlib import Path
from string import ascii_uppercase
from typing import TYPE_CHECKING

import click

from depthwall.text import align_columns, escape_unprintable
from prereg.cli.output import DIRECTORY_TYPE, FILE_TYPE, OUTPUT_TYPE, json_option

if TYPE_CHECKING:
    from prereg.compare import RunComparison

store_option = click.option(
    "--store", type=DIRECTORY_TYPE, help="The store's directory. Default: the one that the report names."
)


@click.command()
@click.argument("runs", type=FILE_TYPE, nargs=-1, required=True)
@click.option("-o", "--output", type=OUTPUT_TYPE, required=True, help="Ends in .html or .md.")
@store_option
@click.option("--replies/--no-replies", default=True, help="Put tasks, prompts and replies in the HTML page.")
def report(runs: tuple[Path, ...], output: Path, store: Path | None, replies: bool) -> None:
    """Write runs as one HTML page, or as Markdown with figures and tables."""
    from prereg.render.writeup import write_report

    write_report(runs, output, store=store, replies=replies)
    click.echo(f"Wrote {escape_unprintable(output)}.")


@click.command()
@click.argument("path", metavar="REPORT", type=FILE_TYPE)
@click.option("-o", "--output", type=OUTPUT_TYPE, required=True, help="A zip file, by any name.")
@store_option
@click.option("--include", type=FILE_TYPE, multiple=True, help="Pack this file of the project too.")
def bundle(path: Path, output: Path, store: Path | None, include: tuple[Path, ...]) -> None:
    """Pack a run in one file: its study, lock, report, items and replies."""
    from prereg.runs.bundling import write_bundle

    summary = write_bundle(path, output, store, include)
    for warning in summary.warnings:
        click.echo(f"Warning: {escape_unprintable(warning)}.", err=True)
    contents = f"{summary.file_count:,} study files and {summary.reply_count:,} replies"
    click.echo(f"Wrote {escape_unprintable(output)}, with {contents}.")


@click.command()
@click.argument("runs", metavar="A B [MORE]...", type=FILE_TYPE, nargs=-1, required=True)
@click.option("--by", multiple=True, metavar="COLUMN", help="Also partition each condition by this column.")
@json_option
def compare(runs: tuple[Path, ...], by: tuple[str, ...], as_json: bool) -> None:
    """Pair runs task by task: each later one minus A."""
    from prereg.compare import compare_many

    if not 2 <= len(runs) <= len(ascii_uppercase):
        raise click.UsageError(f"Got {len(runs)} runs; expected from 2 to {len(ascii_uppercase)}")
    comparisons = compare_many(runs, by)
    if as_json:
        for comparison in comparisons:
            click.echo(json.dumps(comparison.model_dump(mode="json")))
        return
    titles = [comparisons[0].a, *(comparison.b for comparison in comparisons)]
    for letter, title in zip(ascii_uppercase, titles, strict=False):
        click.echo(f"{letter}: {escape_unprintable(title)}")
    for letter, comparison in zip(ascii_uppercase[1:], comparisons, strict=False):
        click.echo("\n".join(_format_comparison(letter, comparison)))


def _format_comparison(letter: str, comparison: RunComparison) -> list[str]:
    from prereg.figure import format_number

    table = [["evidence", "measure", "tasks", "A", letter, f"{letter} - A [95% interval]", "p", "Holm p"]]
    notes = []
    for row in comparison.differences:
        evidence, measure = escape_unprintable(row.evidence), escape_unprintable(row.measure)
        values = [
            format_number(row.a),
            format_number(row.b),
            str(row.difference),
            format_number(row.p),
            format_number(row.holm_p),
        ]
        table.append([evidence, measure, f"{row.tasks:,}", *values])
        if row.difference.clusters:
            notes.append(
                f"{evidence}, {measure}: the interval and p are over {row.difference.clusters:,} clusters."
            )
        if row.missing:
            range_text = "from {} to {}".format(*map(format_number, row.range)) if row.range else "anywhere"
            notes.append(
                f"{evidence}, {measure}: with {row.missing:,} missing, the difference could lie {range_text}."
            )
    changes = [
        f"{escape_unprintable(id)}: {before or 'absent'} -> {after or 'absent'}"
        for id, (before, after) in comparison.changed.items()
    ]
    return ["", *align_columns(table, text_columns=2), *notes, "", *(changes or ["No verdict changed."])]
