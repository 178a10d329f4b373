"""Parameter types that commands share, and the output of those that process a file row by row."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from depthwall.text import escape_unprintable

if TYPE_CHECKING:
    from depthwall.jsonl import Problem

INVALID_INPUT_STATUS, UNDECIDED_STATUS = 1, 7
FILE_TYPE = click.Path(exists=True, dir_okay=False, path_type=Path)
DIRECTORY_TYPE = click.Path(exists=True, file_okay=False, path_type=Path)
OUTPUT_TYPE = click.Path(dir_okay=False, path_type=Path)

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON Lines.")


class RowPrinter:
    def __init__(self, as_json: bool, input_path: Path) -> None:
        self.as_json, self.input_path = as_json, input_path
        self.exit_status = self.row_count = 0

    def print_row(self, fields: dict[str, Any], text: str) -> None:
        self.row_count += 1
        print(
            json.dumps(fields) if self.as_json else f"{escape_unprintable(fields['task_id'])}: {text}",
            flush=True,
        )

    def mark_undecided(self) -> None:
        self.exit_status = self.exit_status or UNDECIDED_STATUS

    def print_problem(self, problem: Problem, *field_names: str) -> None:
        """With `--json`, an invalid line also gets a row, so that output lines correspond to input lines."""
        self.exit_status = INVALID_INPUT_STATUS
        print(escape_unprintable(problem), file=sys.stderr)
        if self.as_json and problem.path == self.input_path:
            error_fields = {"status": "error", "error": str(problem)}
            self.print_row({"task_id": problem.task_id, **dict.fromkeys(field_names), **error_fields}, "")

    def exit_with_status(self) -> None:
        if not self.row_count and not self.exit_status:
            raise click.ClickException(f"{self.input_path} is empty; expected at least one row")
        sys.exit(self.exit_status)
