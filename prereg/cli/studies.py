"""`run`, `prompt` and `reference`, and the arguments of every command that takes a study."""

import sys
from pathlib import Path

import click

from prereg.cli.output import DIRECTORY_TYPE, FILE_TYPE

study_argument = click.argument("study", type=DIRECTORY_TYPE, required=False)
marker_option = click.option(
    "-m", "marker", default="", help="Only predictions with this marker, as in pytest."
)
keyword_option = click.option(
    "-k", "keyword", default="", help="Only predictions with this id or name, as in pytest."
)


def find_study_directory(study: Path | None) -> Path | None:
    """By default the working directory if it holds a study, or else the built-in studies."""
    if study is None and any(Path().glob("test_*.py")):
        return Path()
    if study is None and any(Path().glob("prereg/studies/*/test_*.py")):
        return Path("prereg")
    return study


def require_study_directory(study: Path | None) -> Path:
    if (directory := find_study_directory(study)) is None:
        raise click.UsageError(
            f"{Path.cwd()} lacks test_*.py; expected a STUDY directory (see `depthwall new DIR`)"
        )
    return directory


@click.command(context_settings={"ignore_unknown_options": True}, add_help_option=False)
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def run(arguments: tuple[str, ...]) -> None:
    """Run the built-in studies, as `pytest prereg` does."""
    from prereg.cli.pytest_invocation import run_studies

    sys.exit(run_studies(arguments))


@click.command()
@click.argument("condition")
@study_argument
@click.option("--task", help="A task id. Default: the condition's first task.")
@click.option("--all", "show_all", is_flag=True, help="Print each prompt, where a task has several.")
@marker_option
@keyword_option
def prompt(
    condition: str, study: Path | None, task: str | None, show_all: bool, marker: str, keyword: str
) -> None:
    """Print the exact prompt of a condition."""
    from prereg.cli import planning

    prompts = planning.list_prompts(
        find_study_directory(study), condition, task, ["-m", marker, "-k", keyword]
    )
    click.echo("\n\n---\n\n".join(prompts if show_all else prompts[:1]))


@click.command()
@click.argument("report", type=FILE_TYPE)
def reference(report: Path) -> None:
    """Print the verdicts and figures of a --published run, as the file of a study's `Published.reference`."""
    from prereg.document import Reference, load_report

    run = load_report(report)
    if not run.provenance.published:
        raise click.ClickException(
            f"{report} is not the report of a --published run; expected provenance.published to be true"
        )
    verdicts = {id: prediction.verdict for id, prediction in run.predictions.items()}
    figures = {name: figure for study in run.studies for name, figure in run.get_study_figures(study).items()}
    click.echo(Reference(verdicts=verdicts, figures=figures).model_dump_json(exclude_defaults=True))
