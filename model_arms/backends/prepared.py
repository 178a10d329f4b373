"""A resolved model whose weights are not yet loaded, and helpers for its provenance."""

from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

from model_arms.generation.backend import Backend
from model_arms.generation.chat_template import Tokenizer


class PreparedModel(NamedTuple):
    tokenizer: Tokenizer
    load: Callable[[], Backend]
    identity: dict[str, Any]
    provenance: dict[str, Any]


def get_package_versions(*packages: str) -> dict[str, str]:
    return {package: version(package) for package in packages}


def redact_private_values(value: Any) -> Any:
    """Remove access tokens, and reduce absolute paths to file names, so that a report can be published."""
    if isinstance(value, dict):
        return {key: redact_private_values(item) for key, item in value.items() if key != "hf_token"}
    if isinstance(value, list | tuple):
        return [redact_private_values(item) for item in value]
    if isinstance(value, str | Path) and Path(value).is_absolute():
        return Path(value).name
    return value
