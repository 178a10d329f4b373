"""The `power` command."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from depthwall.errors import DepthwallError
from depthwall.text import align_columns, escape_unprintable
from prereg.cli.studies import find_study_directory, keyword_option, marker_option, study_argument

if TYPE_CHECKING:
    from prereg.statistics.power import PowerCurve, PowerEstimate, PowerSettings
    from prereg.statistics.study_simulator import MissingAssumptionError


def _format_probability(estimate: PowerEstimate) -> str:
    return f"{estimate.probability:.0%} ({estimate.confirmed_count}/{estimate.simulation_count})"


def _format_row(id: str, curve: PowerCurve, target: float) -> list[str]:
    estimates = [curve.registered, *curve.other_sizes]
    sufficient_sizes = [estimate.task_count for estimate in estimates if estimate.probability >= target]
    return [
        escape_unprintable(id),
        str(curve.registered.task_count),
        _format_probability(curve.registered),
        _format_probability(curve.no_effect),
        _format_usage(curve),
        "-" if curve.smallest_effect is None else f"{curve.smallest_effect:.2g}",
        str(min(sufficient_sizes, default=f"not by {max(estimate.task_count for estimate in estimates)}")),
        ", ".join(f"{estimate.task_count}: {estimate.probability:.0%}" for estimate in curve.other_sizes),
    ]


def _format_usage(curve: PowerCurve) -> str:
    from model_arms.pricing import format_cost

    fraction = curve.registered.used_fraction
    usage = f"{curve.registered.task_count * fraction:,.0f} tasks, {curve.call_count * fraction:,.0f} calls"
    return usage if curve.max_cost is None else f"{usage}, at most {format_cost(curve.max_cost * fraction)}"


def format_power_table(
    results: Mapping[str, PowerCurve | MissingAssumptionError], settings: PowerSettings
) -> Iterator[str]:
    curves = {id: curve for id, curve in results.items() if not isinstance(curve, Exception)}
    header = ["prediction", "tasks", "chance of confirmed", "with no effect", "expected use"]
    header += ["smallest effect", f"tasks for {settings.target:.0%}", "other sizes"]
    rows = [_format_row(id, curve, settings.target) for id, curve in curves.items()]
    yield from align_columns([header, *rows], text_columns=len(header))
    yield from (
        f"\n{escape_unprintable(error)}" for error in results.values() if isinstance(error, Exception)
    )
    yield f"\nAssumed correlation between conditions or models: {settings.correlation:.2g} (--correlation)."
    if any(curve.is_clustered for curve in curves.values()):
        yield f"Assumed within a cluster: {settings.cluster_correlation:g} (--cluster-correlation)."
    if default_rates := {item for curve in curves.values() for item in curve.default_rates.items()}:
        listing = ", ".join(f"measure={measure}:{rate:g}" for measure, rate in sorted(default_rates))
        yield f"The study itself assumes {listing}. Change any with --assume."


def parse_correlation(text: str) -> float:
    """Read a number from 0 to 1, or measure the correlation in the report at the path `text`."""
    from prereg.document import load_report
    from prereg.statistics.assumptions import measure_correlation
    from prereg.statistics.records import Records

    correlation = None
    if Path(text).is_file():
        correlation = measure_correlation(
            Records.from_columns(result.records) for result in load_report(text).evidence.values()
        )
    else:
        with suppress(ValueError):
            correlation = float(text)
    if correlation is None or not 0 <= correlation <= 1 + 1e-9:
        raise DepthwallError(
            f"Invalid --correlation {text!r}; expected a number from 0 to 1, or a report in which two"
            " conditions or models have varying results on at least 10 shared tasks"
        )
    return correlation


@click.command("power")
@study_argument
@click.option(
    "--assume",
    multiple=True,
    required=True,
    metavar="[COLUMN=VALUE,...:]RATE",
    help="The probability that such a task is solved. measure=COLUMN names another bool; MEAN~SD, a number.",
)
@click.option(
    "--correlation",
    default="0",
    metavar="NUMBER|REPORT",
    help="The correlation of a task's results in two conditions or models, or a report to measure it in.",
)
@click.option(
    "--cluster-correlation",
    type=click.FloatRange(0, 1),
    default=0.3,
    help="The correlation between the results of two tasks in one cluster.",
)
@click.option("--simulations", type=click.IntRange(1), default=200)
@click.option("--target", type=click.FloatRange(0, 1), default=0.8, help="The power to find a size for.")
@click.option("--model", help="The model whose price gives the expected cost.")
@click.option("--server", help="The server of that model.")
@click.option("--price", help="That model's price, as for pytest's --price.")
@marker_option
@keyword_option
def estimate_power(
    study: Path | None,
    assume: tuple[str, ...],
    correlation: str,
    cluster_correlation: float,
    simulations: int,
    target: float,
    marker: str,
    keyword: str,
    **model_options: str | None,
) -> None:
    """Estimate each rule's chance of being confirmed, its cost, and the smallest effect that it detects."""
    from prereg.cli import planning
    from prereg.statistics.assumptions import Assumption
    from prereg.statistics.power import PowerSettings

    assumptions = [Assumption.parse(text) for text in assume]
    settings = PowerSettings(
        assumptions, simulations, target, parse_correlation(correlation), cluster_correlation
    )
    options = ["-m", marker, "-k", keyword]
    options += [f"--{name}={value}" for name, value in model_options.items() if value]
    curves = planning.compute_power(find_study_directory(study), settings, options)
    click.echo("\n".join(format_power_table(curves, settings)))
