"""Generates the Python source of a prompt."""

import re
from collections.abc import Sequence
from string import ascii_uppercase

from depthwall.errors import DepthwallError
from prereg.datasets.items import Item
from prereg.datasets.prompts import get_field
from prereg.scaffold.columns import ColumnRoles, normalize_name

FORMAT_SYNTAX = re.compile(r"[{}\[\]:!]")


def build_prompt_source(
    items: Sequence[Item], roles: ColumnRoles, instruction: str, example_field: str | None
) -> str:
    """Return a format string if one can express the prompt, and otherwise a lambda."""
    fields = [*roles.prompt_fields, *filter(None, [example_field])]
    for item in items:
        cells = [get_field(item, name) for name in fields]
        if cells[len(roles.prompt_fields) - 1] in ("", None):
            raise DepthwallError(
                f"item {item.id}, column {roles.prompt_fields[-1]!r}: the cell is empty; expected text"
            )
        if len(fields) == 1 and normalize_name(fields[0]) == "messages" and not roles.options:
            return to_literal(f"{{{fields[0]}}}")
        for name, cell in zip(fields, cells, strict=True):
            if cell is None:
                raise DepthwallError(
                    f"item {item.id}: {name!r} is null; expected text, which may be empty. Fill it in, or"
                    " choose other columns with --question"
                )
            if isinstance(cell, list | dict):
                raise DepthwallError(
                    f"item {item.id}: {name!r} holds {cell!r:.60}; expected text. Pass a part of it, as in "
                    f"--question '{name}[KEY]'"
                )
    option_columns = [] if isinstance(roles.options, str) else list(roles.options or [])
    has_fixed_options = not isinstance(roles.options, str) and all(
        item[column] not in ("", None) for item in items for column in option_columns
    )
    if has_fixed_options and not any(
        name in items[0] and FORMAT_SYNTAX.search(name) for name in fields + option_columns
    ):
        lines = [f"{{{name}}}" for name in fields]
        lines += [
            f"{letter}) {{{name}}}" for letter, name in zip(ascii_uppercase, option_columns, strict=False)
        ]
        return to_literal("\n".join([*lines, instruction.replace("{", "{{").replace("}", "}}")]))

    parts = [f"str({_format_subscript(items[0], name)})" for name in fields]
    if isinstance(roles.options, str):
        parts.append(f"scorers.format_options({_format_subscript(items[0], roles.options)})")
    elif option_columns:
        subscripts = ", ".join(_format_subscript(items[0], name) for name in option_columns)
        parts.append(f"scorers.format_options([{subscripts}])")
    return f'lambda item: "\\n".join([{", ".join(parts)}, {to_literal(instruction)}])'


def _format_subscript(item: Item, field_name: str) -> str:
    """Convert the field `question[stem]` to the expression `item["question"]["stem"]`."""
    if field_name in item:
        return f"item[{to_literal(field_name)}]"
    container, _, key = field_name.removesuffix("]").rpartition("[")
    is_index = isinstance(get_field(item, container), list)
    return f"{_format_subscript(item, container)}[{int(key) if is_index else to_literal(key)}]"


def to_literal(text: str) -> str:
    """Return a Python string literal, in double quotes where that needs no extra escapes."""
    source = repr(text)
    return source if '"' in text or "'" in text else f'"{source[1:-1]}"'
