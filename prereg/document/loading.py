"""Read a report file."""

import json
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from depthwall.errors import DepthwallError
from depthwall.jsonl import format_validation_error
from prereg.document.migration import migrate_format1_report
from prereg.document.report import REPORT_FORMAT, RunReport


def _read_prereg_object(path: str | Path) -> dict[str, Any]:
    try:
        content = json.loads(Path(path).read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise DepthwallError(f"{path}: cannot be read as JSON: {error}; expected a run's report") from error
    if not isinstance(content, dict) or not isinstance(content.get("prereg"), dict):
        raise DepthwallError(f"{path}: not a depthwall report; expected a JSON object with the key `prereg`")
    return dict(content["prereg"])


def is_report(path: str | Path) -> bool:
    """Return whether `path` is a run's report, in any format."""
    try:
        return Path(path).is_file() and {"format", "provenance"} <= _read_prereg_object(path).keys()
    except DepthwallError:
        return False


def load_report(path: str | Path) -> RunReport:
    """Read a run's JSON report.

    Args:
        path: The report file, written by this or any earlier version.

    Returns:
        The report, converted to the current format.

    Raises:
        DepthwallError: The file is unreadable, is not a valid report, or has a newer format.
    """
    content = _read_prereg_object(path)
    stored_format = content.get("format")
    if stored_format not in range(1, REPORT_FORMAT + 1):
        raise DepthwallError(
            f"{path}: report format {stored_format}, and this depthwall reads up to format {REPORT_FORMAT}"
        )
    try:
        report = RunReport.model_validate(content | {"format": REPORT_FORMAT})
    except ValidationError as error:
        raise DepthwallError(f"{path}: prereg.{format_validation_error(error)}") from None
    if stored_format == 1:
        migrate_format1_report(report)
    return report
