"""The design of an evidence function, as a lock stores it and as it compares it."""

from typing import Any

from depthwall.publishing import SecretScanner

_DESCRIPTIVE_KEYS = ("scorers", "first_prompt", "settings", "columns")
"""The keys of a design that only describe it. Its hashes cover their effect."""


def normalize_design(value: Any, key: str = "") -> Any:
    """Drop the descriptive parts of a design, and the order of its conditions."""
    if isinstance(value, dict):
        ignored_keys = _DESCRIPTIVE_KEYS if key in ("", "conditions", "items") else ()
        names = value.keys() - ignored_keys - ({"file"} if key == "items" else set())
        return {name: normalize_design(value[name], name) for name in sorted(names)}
    if key in ("items", "conditions", "results") and isinstance(value, list):
        return sorted({repr(normalize_design(member, key)) for member in value})
    return value


def redact_design(value: Any, scanner: SecretScanner, is_descriptive: bool = False) -> Any:
    """Redact the prompts and settings that a design quotes."""
    if isinstance(value, dict):
        return {
            key: redact_design(value[key], scanner, is_descriptive or key in _DESCRIPTIVE_KEYS)
            for key in value
        }
    if isinstance(value, list):
        return [redact_design(member, scanner, is_descriptive) for member in value]
    return scanner.redact_secrets(value) if isinstance(value, str) and is_descriptive else value
