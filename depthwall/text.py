"""Plain-text tables for the terminal."""

import re
from collections.abc import Iterable, Sequence


def align_columns(rows: Sequence[Sequence[str]], text_columns: int) -> list[str]:
    """The first `text_columns` go to the left, and the rest to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            cell.ljust(width) if i < text_columns else cell.rjust(width)
            for i, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    ]


def escape_unprintable(text: object) -> str:
    """One line, with control characters escaped so that a terminal does not interpret them."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def escape_markdown(text: object) -> str:
    """One line, escaped so that Markdown renders it literally."""
    escaped_text = re.sub(r"[\\`*_\[\]|#!~$]", r"\\\g<0>", escape_unprintable(text).strip())
    escaped_text = escaped_text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    escaped_text = re.sub(r":(?=//)|(?<=www)\.", r"\\\g<0>", escaped_text)  # or it would become a link
    return re.sub(r"^(\d*)([-+=.)])(?!\d)", r"\1\\\2", escaped_text)  # or it would begin a list


def format_code_block(lines: Iterable[str], language: str = "") -> str:
    code = "\n".join(escape_unprintable(line) for text in lines for line in text.split("\n"))
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
    return f"{fence}{language}\n{code}\n{fence}" if code else ""
