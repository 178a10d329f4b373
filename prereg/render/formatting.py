"""Format values and lists as prose."""

from collections.abc import Iterable, Mapping

from depthwall.text import escape_markdown
from prereg.figure import Figure, format_number


def join_words(items: Iterable[str], conjunction: str = "and") -> str:
    *head, last = list(items) or [""]
    return f"{', '.join(head)} {conjunction} {last}" if head else last


def format_count(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def format_identifier(name: object) -> str:
    return str(name).replace("_", " ")


def format_confidence(confidence: float) -> str:
    return f"{100 * confidence:.4g}%"


def format_without_interval(figure: Figure) -> str:
    return str(Figure(value=figure.value, counts=figure.counts))


def format_markdown_list(items: Iterable[str]) -> str:
    """Format each distinct item once."""
    return "\n".join(f"- {escape_markdown(item)}" for item in dict.fromkeys(items))


def capitalize_first(text: str) -> str:
    return text[:1].upper() + text[1:]


def format_value(value: object, is_nested: bool = False) -> str:
    """Format a JSON value without Python or JSON syntax."""
    match value:
        case None:
            return "none"
        case bool():
            return "yes" if value else "no"
        case float():
            return format_number(value)
        case Mapping():
            parts = [
                f"{format_identifier(key)}: {format_value(item, is_nested=True)}"
                for key, item in value.items()
                if item not in (None, [], {})
            ]
        case list() | tuple():
            parts = [format_value(item, is_nested=True) for item in value]
        case _:
            return str(value)
    return f"({', '.join(parts)})" if is_nested and len(parts) != 1 else ", ".join(parts)
