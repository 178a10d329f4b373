"""Reads the options of a multiple-choice item, in the layouts that public datasets use."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from string import ascii_uppercase
from typing import Any

from depthwall.errors import DepthwallError
from prereg.datasets.tables import find_column

type OptionFields = str | Sequence[str]
"""One field that holds all the options, or one column per option."""

OPTION_LIST_COLUMNS = ("choices", "options", "endings")
OPTION_COLUMN = re.compile(
    r"(?:(?:option|choice|op|answer)[ _]?)?([a-j])|(?:option|choice|sol|ending)[ _]?(\d)", re.IGNORECASE
)


@dataclass(frozen=True)
class Option:
    text: str
    label: str | None = None
    """The dataset's own label, such as ARC's "A" or "1"."""


def parse_options(cell: Any) -> list[Option] | None:
    """Parse a list of texts, a list of `{label, text}`, `{label: [...], text: [...]}` or `{"A": text}`."""
    match cell:
        case {"text": [*texts], "label": [*labels]} if len(texts) == len(labels):
            options = [Option(str(text), str(label)) for text, label in zip(texts, labels, strict=True)]
        case Mapping() if all(len(str(label)) == 1 for label in cell):
            options = [Option(str(text), str(label)) for label, text in cell.items() if text is not None]
        case [*entries] if all(isinstance(entry, Mapping) and "text" in entry for entry in entries):
            options = [Option(str(entry["text"]), str(entry.get("label", "")) or None) for entry in entries]
        case [*texts] if all(isinstance(text, str | int | float | None) for text in texts):
            while texts and texts[-1] in ("", None):  # an item with fewer options than the table has columns
                texts.pop()
            texts = ["" if text is None else str(text) for text in texts]
            labels = [
                re.match(rf"\(?{letter}[).:] ?", text)
                for letter, text in zip(ascii_uppercase, texts, strict=False)
            ]
            if all(labels):  # AQuA's options carry their letters
                texts = [label.string[label.end() :] for label in labels if label] + texts[len(labels) :]
            options = [Option(text) for text in texts]
        case _:
            return None
    if not 1 < len(options) <= len(ascii_uppercase):
        return None
    if sorted(option.label or "" for option in options) == list(ascii_uppercase[: len(options)]):
        options.sort(key=lambda option: option.label or "")
    return options


def format_options(options: Any) -> str:
    """Format multiple-choice options for a prompt, with the letters that `choice` expects.

    Args:
        options: A list of texts, a list of `{label, text}` objects, an object with parallel `label` and
            `text` lists, or an object from letters to texts.

    Returns:
        One line per option: `A) ...`, `B) ...` and so on.
    """
    parsed_options = parse_options(options)
    if parsed_options is None:
        raise DepthwallError(f"options is {options!r:.80}; expected a list of 2 to 26 options")
    pairs = zip(ascii_uppercase, parsed_options, strict=False)
    return "\n".join(f"{letter}) {option.text}" for letter, option in pairs)


def detect_option_fields(item: Mapping[str, Any]) -> OptionFields | None:
    """Return where `item` holds its options, by the conventional column names."""
    for name in OPTION_LIST_COLUMNS:
        if (column := find_column(list(item), name)) and parse_options(item[column]):
            return column
    for column, cell in item.items():
        if isinstance(cell, Mapping) and parse_options(cell.get("choices")):
            return f"{column}[choices]"
    return _detect_option_columns(item) or None


def _detect_option_columns(columns: Iterable[str]) -> list[str]:
    """Return columns such as A, B, C or option_1, option_2, in order."""
    matches = filter(None, map(OPTION_COLUMN.fullmatch, columns))
    columns_by_label = dict(sorted(((match[1] or match[2]).lower(), match[0]) for match in matches))
    labels = "".join(columns_by_label)
    is_consecutive = any(
        sequence.startswith(labels) for sequence in ("abcdefghij", "0123456789", "123456789")
    )
    return list(columns_by_label.values()) if len(labels) > 1 and is_consecutive else []
