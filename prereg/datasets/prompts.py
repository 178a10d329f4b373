"""Renders a study's prompt for one item, as text or as a conversation."""

import re
import string
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple, TypeGuard

from depthwall.errors import DepthwallError
from prereg.datasets.items import Item
from prereg.datasets.spreadsheet_values import is_error_value
from prereg.datasets.tables import find_column, format_names

type Messages = Sequence[Mapping[str, Any]]
type RenderedPrompt = str | Messages
type Prompt = RenderedPrompt | Callable[[Item], RenderedPrompt]

FORMATTER = string.Formatter()
INDEXED_FIELD = re.compile(r"(.+)\[([^\[\]]+)\]")
BRACE_HINT = "To show a brace in a prompt, write it twice: {{ or }}"
NULL_SENTINEL = "@@null@@"


class Ask(NamedTuple):
    """A prompt about one item, for `model.ask` and `model.read_out`."""

    task: Any
    """An item of `lab.items`, or a task of `lab.tasks`."""
    prompt: RenderedPrompt
    item: str = ""
    """Distinguishes it from the same task's other prompts in the condition."""
    sample: int = 0


def render_prompt(prompt: Prompt, item: Item) -> tuple[RenderedPrompt, list[Any]]:
    """Return the prompt for one item, and the values of the cells that it read."""
    prompt_value: RenderedPrompt
    if isinstance(prompt, str):
        prompt_value, values = format_template(prompt, item)
        if not values and prompt in item:
            raise DepthwallError(
                f"The prompt {prompt!r} is a column's name; to read it, write '{{{prompt}}}'"
            )
        if len(values) == 1 and _is_conversation(values[0]) and prompt_value == str(values[0]):
            prompt_value = values[0]  # the template is one field, such as "{messages}"
    elif _is_conversation(prompt):
        prompt_value, values = _format_messages(prompt, item)
    elif callable(prompt):
        prompt_value, values = _call_prompt_function(prompt, item)
    else:
        raise DepthwallError(
            f"Invalid prompt {prompt!r:.60}; expected a format string, a list of messages or a function"
        )
    is_blank = isinstance(prompt_value, str) and not prompt_value.strip()
    if is_blank or (values and all(map(_is_empty_cell, values))):
        raise DepthwallError(
            f"item {item.id}: every cell that the prompt reads is empty or a spreadsheet error "
            f"({values!r:.60}); expected at least one with a value"
        )
    return prompt_value, values


def _is_empty_cell(value: object) -> bool:
    return value is None or (isinstance(value, str) and (not value or is_error_value(value)))


def _is_conversation(value: object) -> TypeGuard[Messages]:
    return (
        isinstance(value, list | tuple)
        and len(value) > 0
        and all(isinstance(message, Mapping) and "role" in message for message in value)
    )


def _format_messages(templates: Messages, item: Item) -> tuple[Messages, list[Any]]:
    messages, values = [], []
    for template in templates:
        message = dict(template)
        if isinstance(content := message.get("content"), str):
            message["content"], content_values = format_template(content, item)
            values += content_values
        messages.append(message)
    if not values:
        raise DepthwallError(
            f"The prompt {templates!r:.80} reads no column; expected a field such as {{question}}"
        )
    return messages, values


def list_template_fields(template: str) -> list[str]:
    return [field for _, field, _, _ in _parse_template(template) if field is not None]


@lru_cache(maxsize=256)
def _parse_template(template: str) -> list[tuple[str, str | None, str | None, str | None]]:
    try:
        return list(FORMATTER.parse(template))
    except ValueError as error:
        raise DepthwallError(
            f"the prompt {template!r:.80} is not a format string ({error}). {BRACE_HINT}"
        ) from None


def format_template(template: str, item: Item, **extra_fields: str) -> tuple[str, list[Any]]:
    """Return the text and its fields' values. `extra_fields` take precedence over the item's columns."""
    parts, values = [], []
    for literal, field, format_spec, conversion in _parse_template(template):
        parts.append(literal)
        if field is None:
            continue
        value = extra_fields[field] if field in extra_fields else get_field(item, field)
        if value is None:
            raise DepthwallError(
                f"item {item.id}: the prompt reads {field!r}, which is null; expected a value"
            )
        try:
            parts.append(format(FORMATTER.convert_field(value, conversion), format_spec or ""))
        except (TypeError, ValueError) as error:
            raise DepthwallError(
                f"item {item.id}: the prompt cannot format {field!r}, which holds {value!r:.40} ({error});"
                f" expected a value that fits the format"
            ) from None
        values.append(value)
    return "".join(parts), values


def get_field(item: Item, field: str) -> Any:
    """A column by its whole name, spaces and dots included, or a part of one, as in `choices[0]`."""
    if field in item:
        return item[field]
    match = INDEXED_FIELD.fullmatch(field)
    if match is None:
        raise DepthwallError(
            f"the prompt reads {{{field}}}, which is not a column; expected one of {format_names(item)}. "
            + BRACE_HINT
        )
    container, key = get_field(item, match[1]), match[2]
    if isinstance(container, Mapping) and key in container:
        return container[key]
    if isinstance(container, list | tuple) and key.isdecimal() and int(key) < len(container):
        return container[int(key)]
    raise DepthwallError(
        f"item {item.id}: the prompt reads {field!r}, but the cell holds {container!r:.60}"
        "; expected a value with that key or index"
    )


class _AccessRecordingItem(Item):
    """Records the cells that a prompt function reads."""

    __slots__ = ("accessed_cells",)

    def __init__(self, item: Item) -> None:
        super().__init__(item.id, item.cells, item.columns, item.fingerprint, item.cluster)
        self.accessed_cells: dict[str, Any] = {}

    def __getitem__(self, column: str) -> Any:
        value = self.accessed_cells[column] = super().__getitem__(column)
        return value


def _call_prompt_function(
    prompt: Callable[[Item], RenderedPrompt], item: Item
) -> tuple[RenderedPrompt, list[Any]]:
    recording_item = _AccessRecordingItem(item)
    try:
        prompt_value = prompt(recording_item)
    except DepthwallError:
        raise
    except Exception as error:
        raise DepthwallError(
            f"item {item.id}: the prompt raised {type(error).__name__}: {error}; expected it to return text"
        ) from error
    if not (isinstance(prompt_value, str) or _is_conversation(prompt_value)):
        raise DepthwallError(
            f"item {item.id}: the prompt returned {prompt_value!r:.60}; expected text or a list of messages"
        )
    accessed_cells = recording_item.accessed_cells or item.cells  # it may have gone straight to `item.cells`
    if "None" in (text := str(prompt_value)):
        for column, value in accessed_cells.items():
            if value is None and _is_null_rendered(prompt, item, column, text):
                raise DepthwallError(
                    f"item {item.id}: the prompt shows {column!r}, which is null, as 'None'; expected a value"
                )
    return prompt_value, list(accessed_cells.values())


def _is_null_rendered(prompt: Callable[[Item], RenderedPrompt], item: Item, column: str, text: str) -> bool:
    """A function may test a cell for null, and may say "None of these". A sentinel tells those apart."""
    cells = {**item.cells, find_column(item.cells, column) or column: NULL_SENTINEL}
    try:
        sentinel_text = str(prompt(replace(item, cells=cells)))
    except Exception:
        return False
    return NULL_SENTINEL in sentinel_text and sentinel_text.replace(NULL_SENTINEL, "None") == text
