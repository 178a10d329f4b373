"""`lock`, `amend` and `register`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from prereg.cli.output import OUTPUT_TYPE
from prereg.cli.studies import find_study_directory, require_study_directory, study_argument

_model_option = click.option(
    "--model", metavar="NAME", help="Lock this model at its revision. Any other is off design."
)

_version_option = click.option(
    "--model-version", metavar="TEXT", help="Lock this version of a server's model."
)


@contextmanager
def _report_failed_write() -> Iterator[None]:
    """The lock is replaced atomically, so neither failure leaves it half written."""
    try:
        yield
    except KeyboardInterrupt:
        raise click.ClickException("interrupted; prereg.lock is intact") from None
    except OSError as error:
        raise click.ClickException(f"{error.strerror or error}; prereg.lock is intact") from None


@click.command()
@study_argument
@click.option(
    "--check", is_flag=True, help="Write nothing, and fail unless every prediction matches the lock."
)
@click.option("--full", is_flag=True, help="With --check, draw all generated tasks instead of a sample.")
@_model_option
@_version_option
@click.option("--timestamp", metavar="URL", help="Have this RFC 3161 authority date the lock's hash.")
def lock(
    study: Path | None,
    check: bool,
    full: bool,
    model: str | None,
    model_version: str | None,
    timestamp: str | None,
) -> None:
    """Register a study's predictions in prereg.lock."""
    if check and timestamp:
        raise click.UsageError("Got both --check and --timestamp; expected one, since --check writes nothing")
    directory = find_study_directory(study) if check else require_study_directory(study)
    with _report_failed_write():
        from prereg.cli.lock_actions import lock_study

        click.echo(
            lock_study(directory, (model, model_version), check=check, full=full, timestamp_url=timestamp)
        )


@click.command()
@study_argument
@click.option("--reason", required=True, help="Reports will show it.")
@_model_option
@_version_option
def amend(study: Path | None, reason: str, model: str | None, model_version: str | None) -> None:
    """Record a change to locked predictions."""
    with _report_failed_write():
        from prereg.cli.lock_actions import amend_study

        click.echo(amend_study(require_study_directory(study), (model, model_version), reason))


@click.command()
@study_argument
@click.option("-o", "--output", type=OUTPUT_TYPE, required=True, help="Markdown.")
def register(study: Path | None, output: Path) -> None:
    """Write a study's registration as a document to deposit, from its lock alone."""
    from prereg.render.registration import write_registration

    write_registration(require_study_directory(study), output)
    click.echo(f"Wrote {output}.")
