"""JSON Lines files. A bad line becomes a `Problem`, and the other lines are still read."""

import codecs
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from depthwall.errors import DepthwallError

BLANK_BYTES = b" \t\r\n" + codecs.BOM_UTF8


@dataclass(frozen=True)
class Problem:
    path: Path
    line: int
    cause: str
    task_id: str | int | None = None

    def __str__(self) -> str:
        return f"{self.path}:{self.line}: {self.cause}"


def format_validation_error(error: ValidationError) -> str:
    """The first validation error, with its location in the document."""
    first_error = error.errors()[0]
    location = "".join(
        f"[{step}]" if isinstance(step, int) else f".{step}" for step in first_error["loc"]
    ).lstrip(".")
    actual = (
        "" if first_error["type"] in ("missing", "json_invalid") else f", found {first_error['input']!r:.40}"
    )
    return f"{location or 'document'}: {first_error['msg'].replace('Input should', 'should')}{actual}"


def read_lines(path: Path) -> Iterator[tuple[int, bytes]]:
    """The non-blank lines, with their 1-based line numbers."""
    try:
        with path.open("rb") as file:
            for number, line in enumerate(file, start=1):
                content = line.strip(BLANK_BYTES)
                if number == 1 and content in (b"[", b"{", b"[{"):  # every line would be a problem
                    raise DepthwallError(f"{path}:1: the file is indented JSON; expected one object per line")
                if content:
                    yield number, line
    except OSError as error:
        raise DepthwallError(f"{path}: {error.strerror}") from error


def narrow_integer(value: Any) -> Any:
    """Data frames save 4 as 4.0."""
    return int(value) if type(value) is float and value.is_integer() else value


def parse_number(text: str) -> Any:
    return narrow_integer(float(text))


def parse_row(path: Path, number: int, line: bytes, exact: bool = False) -> dict[str, Any] | Problem:
    """Unless `exact`, 4.0 is read as 4."""
    try:
        row = json.loads(line, parse_float=None if exact else parse_number)
    except UnicodeDecodeError:
        return Problem(path, number, "not UTF-8 text; save the file as UTF-8")
    except (ValueError, RecursionError) as error:
        cause = f"{error.msg}, column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
        return Problem(path, number, f"not JSON Lines, one object a line in UTF-8 ({cause})")
    if not isinstance(row, dict):
        return Problem(path, number, f"expected one JSON object a line, found {type(row).__name__}")
    return row


def read_rows(path: str | Path) -> Iterator[tuple[int, dict[str, Any]] | Problem]:
    for number, line in read_lines(Path(path)):
        row = parse_row(Path(path), number, line)
        yield row if isinstance(row, Problem) else (number, row)
