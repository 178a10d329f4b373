"""Formats why a program failed, as one bounded line that is safe to print."""

import json

from depthwall.text import escape_unprintable
from model_arms.grading.sandbox import MEMORY_BYTES, TIMEOUT_SECONDS, CallResult
from substrates.tasks import Example
from substrates.values import Value

MAX_REASON_LENGTH = 600
_MAX_VALUE_LENGTH = 160


def format_reason(example: Example, result: CallResult, is_hidden: bool) -> str:
    location = f"on {'hidden ' if is_hidden else ''}input {_truncate_text(_format_value(example.input))}"
    reason = escape_unprintable(f"{location}: {_describe_result(example.output, result)}")
    return _truncate_text(reason, MAX_REASON_LENGTH)


def _describe_result(expected: Value, result: CallResult) -> str:
    match result.kind:
        case "value":
            expected_text, actual_text = _trim_to_difference(
                _format_value(expected), _format_value(result.value)
            )
            return f"expected {expected_text}, got {actual_text}"
        case "invalid":
            return f"expected {_truncate_text(_format_value(expected))}, got {result.detail}"
        case "out_of_time":
            return f"timed out after {TIMEOUT_SECONDS} s for all inputs together"
        case "out_of_memory":
            return f"needed more than {MEMORY_BYTES >> 20} MiB"
    return result.detail or "the program ended its process"


def _format_value(value: Value) -> str:
    return json.dumps(value, ensure_ascii=False, sort_keys=True)


def _trim_to_difference(*texts: str) -> list[str]:
    """Show long values from shortly before their first difference."""
    differences = (index for index, (left, right) in enumerate(zip(*texts, strict=False)) if left != right)
    start = next(differences, 0) - _MAX_VALUE_LENGTH // 2
    if start > 0 and max(map(len, texts)) > _MAX_VALUE_LENGTH:
        texts = tuple("..." + text[start:] for text in texts)
    return [_truncate_text(text) for text in texts]


def _truncate_text(text: str, max_length: int = _MAX_VALUE_LENGTH) -> str:
    return text if len(text) <= max_length else text[: max_length - 3] + "..."
