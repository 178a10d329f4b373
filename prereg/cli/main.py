"""The `depthwall` command. Each command imports what it needs when it runs, so that `--help` is quick."""

from typing import Any

import click

from depthwall.versions import VERSION
from prereg.cli import grade, locks, new, power, results, search, show, studies, verify


class _CommandGroup(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        from depthwall.errors import DepthwallError

        try:
            return super().invoke(ctx)
        except DepthwallError as error:
            raise click.ClickException(str(error)) from None
        except OSError as error:
            if error.filename is None:
                raise
            raise click.ClickException(f"{error.filename}: {error.strerror}") from None


@click.group(
    cls=_CommandGroup,
    commands=[
        *(search.tasks, search.audit, search.solve, grade.grade),
        *(new.new, studies.run, studies.prompt, studies.reference, power.estimate_power),
        *(locks.lock, locks.amend, locks.register, verify.verify),
        *(results.report, results.bundle, results.compare, show.show),
    ],
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
@click.version_option(VERSION)
def main() -> None:
    """Pre-registered claims about models, the depth-wall studies, and the exact search behind them."""
