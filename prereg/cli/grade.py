"""The `grade` command."""

from pathlib import Path

import click

from depthwall.progress import track_progress
from prereg.cli.output import FILE_TYPE, RowPrinter, json_option


@click.command()
@click.argument("tasks", type=FILE_TYPE)
@click.argument("replies", type=FILE_TYPE)
@click.option("--unconfined", is_flag=True, help="Run the programs with no sandbox.")
@click.option("--workers", type=click.IntRange(1), help="Default: one for each core, up to 8.")
@json_option
def grade(tasks: Path, replies: Path, unconfined: bool, workers: int | None, as_json: bool) -> None:
    """Grade replies that were made elsewhere: rows with `task_id` and `reply`."""
    from depthwall.jsonl import Problem
    from model_arms.grading import grade_file

    printer, solved_count = RowPrinter(as_json, replies), 0
    for result in track_progress(grade_file(tasks, replies, workers, unconfined), replies):
        if isinstance(result, Problem):
            printer.print_problem(result, "solved", "outcome", "reason")
        else:
            outcome = result["outcome"].replace("_", " ")
            printer.print_row(result, f"{outcome}: {result['reason']}" if result["reason"] else outcome)
            solved_count += result["solved"]
    if printer.row_count and not as_json:
        click.echo(f"{solved_count:,} of {printer.row_count:,} solved")
    printer.exit_with_status()
