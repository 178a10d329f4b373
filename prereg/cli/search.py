"""The `tasks`, `audit` and `solve` commands."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from depthwall.progress import track_progress
from oracle.budget import (
    DEFAULT_BUDGET,
    DEFAULT_MAX_DEPTH,
    MAX_DEPTH,
    SELECTOR_NAMES,
    SPLITS,
    Budget,
    Undecided,
)
from prereg.cli.output import FILE_TYPE, UNDECIDED_STATUS, RowPrinter, json_option

if TYPE_CHECKING:
    from oracle import Result, Solution
    from substrates import Problem

POSITIVE_FLOAT = click.FloatRange(0, min_open=True)
SUBSTRATE_HELP = "list16, list23, string, register, grid, text or a Python file."


def _add_search_options[Command: Callable[..., Any]](command: Command) -> Command:
    for option in (
        click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster."),
        click.option(
            "--workers",
            type=click.IntRange(1),
            default=1,
            help="Number of processes, each with its own budget.",
        ),
        click.option(
            "--max-gigabytes",
            type=POSITIVE_FLOAT,
            default=DEFAULT_BUDGET.gigabytes,
            help="Memory for one task.",
        ),
        click.option(
            "--max-seconds", type=POSITIVE_FLOAT, default=DEFAULT_BUDGET.seconds, help="Time for one task."
        ),
        json_option,
    ):
        command = option(command)
    return command


def _add_file_options[Command: Callable[..., Any]](command: Command) -> Command:
    for option in (
        _add_search_options,
        click.option(
            "--max-depth",
            type=click.IntRange(0, MAX_DEPTH),
            default=DEFAULT_MAX_DEPTH,
            help="For tasks that state no depth.",
        ),
        click.option(
            "--substrate", help=f"{SUBSTRATE_HELP} Default: the one that each task names or implies."
        ),
        click.argument("file", type=FILE_TYPE),
    ):
        command = option(command)
    return command


def _merge_budget_options(options: dict[str, Any]) -> dict[str, Any]:
    budget = Budget(options.pop("max_seconds"), options.pop("max_gigabytes"))
    return options | {"budget": budget}


def _format_pipeline(pipeline: Sequence[str]) -> str:
    return ", ".join(pipeline) or "the identity"


def _record_undecided(printer: RowPrinter, undecided: Undecided) -> dict[str, Any]:
    printer.mark_undecided()
    return {"status": "undecided", "reason": undecided.reason, "exhausted_depth": undecided.exhausted_depth}


def _filter_decided_answers[Answer](
    printer: RowPrinter, results: Iterable[Result[Answer] | Problem], *field_names: str
) -> Iterator[tuple[dict[str, Any], Answer]]:
    """Yield each decided answer with its row's first fields. Print invalid lines and undecided tasks."""
    from substrates import Problem

    for result in track_progress(results, printer.input_path):
        if isinstance(result, Problem):
            printer.print_problem(result, *field_names)
            continue
        fields = {"task_id": result.task_id, **dict.fromkeys(field_names), "substrate": result.substrate}
        if isinstance(result.answer, Undecided):
            printer.print_row(fields | _record_undecided(printer, result.answer), str(result.answer))
        else:
            yield fields | {"status": "decided"}, result.answer


def _check_replaceable(path: Path, excluded_paths: Iterable[Path]) -> None:
    from substrates.files import is_generated

    if not path.is_file():
        return
    if any(map(path.samefile, excluded_paths)):
        raise click.ClickException(f"--output {path} is also an --exclude file; expected a different path")
    if not is_generated(path):
        raise click.ClickException(
            f"--output {path} has content that `tasks` did not write; expected a new path or a task file"
        )


def _format_summary(count: int, behaviours: int, output: str) -> str:
    destination = "" if output == "-" else f" to {output}"
    behaviour_text = f"{behaviours:,} distinct {'behaviour' if behaviours == 1 else 'behaviours'}"
    if count == 1:
        return f"Wrote 1 verified task{destination}."
    summary = f"Wrote {count:,} verified tasks{destination}. They have {behaviour_text}."
    if 2 * behaviours <= count:
        summary += " The cell has too few behaviours for so many tasks; a greater depth has more."
    return summary


@click.command()
@click.option("--substrate", required=True, help=SUBSTRATE_HELP)
@click.option("--depth", type=int, required=True)
@click.option("--count", type=click.IntRange(1), default=100)
@click.option("--seed", type=int, default=0)
@click.option("--destructive", type=int, help="Fix the number of destructive steps.")
@click.option("--visible", type=int, default=8, help="Examples that a model may see.")
@click.option("--hidden", type=int, default=6, help="Examples that grade it.")
@click.option(
    "--unambiguous", is_flag=True, help="Every fit to the visible examples must pass the hidden ones."
)
@click.option("--split", type=click.Choice(SPLITS), help="The two share no behaviour, at any seed or depth.")
@click.option("--exclude", type=FILE_TYPE, multiple=True, help="Exclude the behaviours of this task file.")
@click.option("--prompts", is_flag=True, help="Add a `prompt` to each task.")
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False),
    default="-",
    help="Default: standard output.",
    show_default=False,
)
@_add_search_options
def tasks(substrate: str, output: str, prompts: bool, as_json: bool, **options: Any) -> None:
    """Write verified tasks, as JSON Lines."""
    from depthwall.files import open_atomically
    from model_arms.prompts import bare
    from oracle import generate_tasks
    from oracle.behaviours import compute_behaviour
    from substrates import load_substrate

    loaded_substrate, count, behaviours = load_substrate(substrate), options["count"], set()
    generated_tasks = generate_tasks(loaded_substrate, **_merge_budget_options(options))
    try:
        first_task = next(generated_tasks)  # an empty cell raises before any file is accessed
        if output != "-":
            _check_replaceable(Path(output), options["exclude"])
        with nullcontext(sys.stdout) if output == "-" else open_atomically(Path(output)) as file:
            for task in track_progress(chain([first_task], generated_tasks), count):
                row = task.as_row()
                if prompts:  # as text too, since `datasets` reshapes values and a reward needs them exact
                    row |= {"prompt": bare(loaded_substrate, task), "task": json.dumps(row)}
                file.write(json.dumps(row) + "\n")
                behaviours.add(compute_behaviour(loaded_substrate, task.target))
    except Undecided as undecided:
        click.echo(f"A task could not be verified: {undecided}", err=True)
        sys.exit(UNDECIDED_STATUS)
    click.echo(_format_summary(count, len(behaviours), output), err=output == "-" or as_json)


@click.command()
@_add_file_options
def audit(file: Path, as_json: bool, **options: Any) -> None:
    """Find each task's true minimum depth, over all of its examples."""
    from oracle import audit_file

    printer = RowPrinter(as_json, file)
    for fields, answer in _filter_decided_answers(
        printer, audit_file(file, **_merge_budget_options(options)), "min_depth", "witness"
    ):
        if answer.min_depth is None:
            text = f"nothing fits up to depth {answer.exhausted_depth}"
        elif answer.witness is None:
            text = f"depth {answer.min_depth} is exact"
        else:
            text = f"depth {answer.min_depth} is enough: {_format_pipeline(answer.witness)}"
        printer.print_row(fields | vars(answer), f"{text} ({fields['substrate']})")
    printer.exit_with_status()


def _describe_solution(solution: Solution) -> str:
    count, depth = solution.fits.count, solution.fits.depth
    summary = f"{count:,} {'fit' if count == 1 else 'fits'} of depth {depth}"
    if solution.undecided:
        return f"{summary}, but none selected: {solution.undecided}"
    return (
        f"no fit, searched at depth {depth}"
        if solution.selected is None
        else f"{summary}, selected: {_format_pipeline(solution.selected)}"
    )


def _print_with_pipelines(fields: dict[str, Any], solution: Solution) -> None:
    """Stream the pipelines, since there may be millions."""
    sys.stdout.write(json.dumps(fields)[:-1] + ', "pipelines": [')
    separator = ""
    for pipeline in solution.fits:
        sys.stdout.write(separator + json.dumps(pipeline))
        separator = ", "
    print("]}", flush=True)


@click.command()
@click.option("--all", "show_all", is_flag=True, help="List every fit.")
@click.option("--python", is_flag=True, help="Give the selected fit as a Python function.")
@click.option(
    "--selector",
    type=click.Choice(SELECTOR_NAMES),
    help="Default: prior, but plurality on the gated study's tasks.",
)
@_add_file_options
def solve(file: Path, as_json: bool, show_all: bool, python: bool, **options: Any) -> None:
    """Find the pipelines that fit each task's visible examples, and select one."""
    from oracle import solve_file
    from substrates import as_python, load_substrate

    printer = RowPrinter(as_json, file)
    for fields, answer in _filter_decided_answers(
        printer, solve_file(file, **_merge_budget_options(options)), "count", "selected"
    ):
        depth = answer.fits.depth if answer.fits else None
        fields |= {"count": answer.fits.count, "selected": answer.selected, "depth": depth}
        fields |= _record_undecided(printer, answer.undecided) if answer.undecided else {}
        if python:
            substrate = load_substrate(options["substrate"] or fields["substrate"])
            fields["python"] = None if answer.selected is None else as_python(substrate, answer.selected)
        if as_json and show_all:
            printer.row_count += 1
            _print_with_pipelines(fields, answer)
            continue
        printer.print_row(fields, f"{_describe_solution(answer)} ({fields['substrate']})")
        if not as_json:
            sys.stdout.writelines(
                f"  {_format_pipeline(pipeline)}\n" for pipeline in (answer.fits if show_all else ())
            )
            sys.stdout.write(f"\n{fields['python']}\n" if fields.get("python") else "")
    printer.exit_with_status()
