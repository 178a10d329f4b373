"""The `show` command, which lists the replies of runs."""

import csv
import json
import shutil
import sys
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from depthwall.errors import DepthwallError
from prereg.cli.output import FILE_TYPE, json_option
from prereg.cli.results import store_option

if TYPE_CHECKING:
    from prereg.render.reply_index import IndexedReply, ReplyLoader

STORE_PROBE_SIZE = 100


@click.command()
@click.argument("paths", metavar="REPORT...", type=FILE_TYPE, nargs=-1, required=True)
@click.option("--condition", multiple=True, help="Only this condition. Repeatable, as are the next four.")
@click.option("--outcome", multiple=True, help="Only this outcome.")
@click.option("--task", multiple=True, help="Only this task. Implies --full.")
@click.option("--model", multiple=True, help="Only this model.")
@click.option("--evidence", multiple=True, help="Only this evidence.")
@click.option(
    "--disagreements", is_flag=True, help="Tasks on which models or conditions differ, side by side."
)
@click.option("--cut-off", is_flag=True, help="Only replies that reached their token limit.")
@click.option("--missing", is_flag=True, help="Only samples that have no grade.")
@click.option("--sample", type=click.IntRange(1), metavar="N", help="Draw N seeded replies to label.")
@click.option("--full", is_flag=True, help="Print each prompt, thought and reply in full.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@json_option
@store_option
def show(
    paths: tuple[Path, ...],
    disagreements: bool,
    cut_off: bool,
    missing: bool,
    sample: int | None,
    full: bool,
    as_csv: bool,
    as_json: bool,
    store: Path | None,
    **filters: tuple[str, ...],
) -> None:
    """List the replies of runs, each with its outcome and the reason for it."""
    from prereg.render import listing
    from prereg.render.reply_index import ReplyLoader, index_replies, label_arms
    from prereg.render.reply_query import ReplyQuery, sample_replies
    from prereg.render.run_groups import group_runs
    from prereg.runs.opening import open_run

    if as_csv and as_json:
        raise click.UsageError("Got both --csv and --json; expected at most one")
    if sample and (disagreements or cut_off or missing or filters["outcome"]):
        raise click.UsageError(
            f"--sample {sample} must not depend on the grades; expected it without"
            " --outcome, --disagreements, --cut-off and --missing"
        )
    with ExitStack() as stack:
        groups = group_runs([stack.enter_context(open_run(path, store)) for path in dict.fromkeys(paths)])
        loader, all_replies = stack.enter_context(ReplyLoader()), index_replies(groups)
        _check_stores(paths, all_replies, loader)
        query, arm_labels = ReplyQuery(filters, cut_off, missing), label_arms(all_replies)
        query.validate_values(all_replies)
        tasks = query.select_disagreements(all_replies) if disagreements else []
        replies = [reply for task in tasks for reply in task.replies]
        if not disagreements:
            replies = query.select_replies(all_replies)
        if sample:
            replies = sample_replies(replies, sample, list(groups[0].reports[0].provenance.seeds.values()))

        lines: Iterable[str] = ()
        if as_json or as_csv:
            rows = (listing.get_fields(*pair, len(groups) > 1) for pair in loader.iterate_replies(replies))
            _print_rows(map(listing.make_label_row, rows) if sample else rows, as_csv)
        elif disagreements:
            lines = listing.format_disagreements(
                tasks, loader, arm_labels, shutil.get_terminal_size().columns
            )
        elif full or sample or filters["task"]:
            lines = listing.format_full_replies(
                loader.iterate_replies(replies), arm_labels, hide_grades=bool(sample)
            )
        else:
            lines = listing.format_previews(replies, loader, arm_labels)
        for line in lines:
            print(line)
    if not replies:
        click.echo("No reply matches.", err=True)
    elif sample and len(replies) < sample:
        click.echo(f"--sample {sample} exceeds the {len(replies):,} replies that can be drawn.", err=True)


def _check_stores(paths: Sequence[Path], replies: Sequence[IndexedReply], loader: ReplyLoader) -> None:
    if not replies:
        raise DepthwallError(
            f"{', '.join(map(str, paths))}: no record has a reply; expected a run that called a model"
        )
    for run in dict.fromkeys(reply.run for reply in replies):
        if not run.store:
            raise DepthwallError(f"{run.path}: its store was not found; expected --store DIRECTORY")
        keys = [reply.record.reply_key for reply in replies if reply.run is run][:STORE_PROBE_SIZE]
        if not loader.get_store(run).get_many("reply", keys):
            raise DepthwallError(
                f"The store {run.store} does not hold the replies of {run.path}"
                "; expected the store that the run wrote (--store)"
            )


def _print_rows(rows: Iterable[dict[str, Any]], as_csv: bool) -> None:
    from prereg.render.export import format_csv_cell

    writer = csv.writer(sys.stdout, lineterminator="\n")
    for index, row in enumerate(rows):
        if as_csv:
            writer.writerows([list(row)] * (index == 0) + [list(map(format_csv_cell, row.values()))])
        else:
            print(json.dumps(row))
