"""Removes secrets and local paths from a report's JSON before it is written."""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import PurePosixPath, PureWindowsPath
from typing import Any

from depthwall.publishing import SecretScanner

_LOCAL_PATH = re.compile(
    r"""(?<![^\s"'`(\[=,])(?:~?(?:/[^\s/"'`,;:()\[\]]+){2,}/?|[A-Za-z]:\\[^\s"'`,;:]+)"""
)
_URL_WITH_CREDENTIALS = re.compile(r"(https?://)(?:[^\s/@]*@)?([^\s?#\"']*)(?:\?[^\s\"']*)?")


def encode_report(report: dict[str, Any], indent: int | None) -> str:
    """Encode pytest's JSON report, with its `prereg` object, without secrets."""
    redact_secrets, value_scanner = SecretScanner().redact_secrets, SecretScanner(match_patterns=False)
    transform_free_text(report["prereg"], redact_secrets)
    report = {
        key: part if key == "prereg" else map_strings(part, redact_secrets) for key, part in report.items()
    }
    # Records may contain example keys, and must still verify, so only the environment's values go from them.
    return value_scanner.redact_secrets(json.dumps(report, default=str, indent=indent))


def map_strings(value: Any, transform: Callable[[str], str]) -> Any:
    """Return a copy of a JSON value with each string transformed. Keys are unchanged."""
    if isinstance(value, dict):
        return {key: map_strings(item, transform) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [map_strings(item, transform) for item in value]
    return transform(value) if isinstance(value, str) else value


def transform_free_text(report: dict[str, Any], transform: Callable[[str], str]) -> None:
    """Transform, in place, the parts of a dumped `RunReport` that quote errors and settings."""
    for parent, key in _locate_free_text(report):
        parent[key] = map_strings(parent[key], transform)


def _locate_free_text(report: dict[str, Any]) -> Iterator[tuple[dict[str, Any], str]]:
    yield report, "provenance"
    yield from (
        (prediction, key) for prediction in report["predictions"].values() for key in ("notes", "rule")
    )
    yield from ((evidence, "unavailable") for evidence in report["evidence"].values())
    yield from ((study["page"], "problem") for study in report["studies"].values())


def strip_locations(text: str) -> str:
    """Reduce each local path to its last component, and remove each URL's password and query."""
    if text.startswith("/") and "\n" not in text and ", " not in text:  # one path, which may contain spaces
        return PurePosixPath(text).name
    text = _URL_WITH_CREDENTIALS.sub(r"\1\2", text)
    return _LOCAL_PATH.sub(lambda match: PureWindowsPath(match[0]).name, text)
