"""JSON values: when two are the same, and which ones a task may hold.

Python's `==` treats `1`, `1.0` and `True` as equal, although an operation can distinguish them.
"""

import json
import math
from collections.abc import Callable
from gc import get_referents
from itertools import islice
from typing import Any

import orjson

type Value = dict[str, Any] | list[Any] | str | int | float | bool | None

MAX_JSON_BYTES = 4096
"""Of a value's JSON, in UTF-8 and without spaces. A board of 30 by 30 digits takes 1,861."""
MAX_NESTING = 32
INTEGER_LIMIT = 2**53
"""From here on, other readers of JSON round."""

_ENCODER = json.JSONEncoder(sort_keys=True, separators=(",", ":"))
_ORJSON_OPTIONS = (
    orjson.OPT_SORT_KEYS
    | orjson.OPT_STRICT_INTEGER
    | orjson.OPT_PASSTHROUGH_DATACLASS
    | orjson.OPT_PASSTHROUGH_DATETIME
)


def to_canonical_json(value: Value) -> str:
    """The one JSON text of a value. The order of a dictionary's keys makes no difference to it."""
    return _ENCODER.encode(value)


def same(left: Value, right: Value) -> bool:
    """Return whether two JSON values are equal in both value and type."""
    return left == right and to_canonical_json(left) == to_canonical_json(right)


def _flatten_value(value: object) -> list[tuple[Any, tuple[int, ...]]]:
    """A value and what it holds, each with the ids of the containers around it. It stops at the limits."""
    parts: list[tuple[Any, tuple[int, ...]]] = [(value, ())]
    for part, ancestors in parts:
        if (
            isinstance(part, list | tuple | dict)
            and id(part) not in ancestors
            and len(ancestors) <= MAX_NESTING
        ):
            items = part.values() if isinstance(part, dict) else part
            child_ancestors = (*ancestors, id(part))
            parts += [(item, child_ancestors) for item in islice(items, MAX_JSON_BYTES + 1 - len(parts))]
    return parts


def _is_text(text: object) -> bool:
    return isinstance(text, str) and not any(
        "\ud800" <= letter <= "\udfff" for letter in text[:MAX_JSON_BYTES]
    )


def find_type_error(value: object) -> str | None:
    """Why `value` is no JSON value, or None. A tuple counts as a list."""
    for part, ancestors in _flatten_value(value):
        verb = "holds" if ancestors else "is"
        if id(part) in ancestors:
            return "is cyclic: it contains itself"
        if isinstance(part, dict):
            for key in islice(part, MAX_JSON_BYTES):
                if type(key) is not str or not _is_text(key):
                    return f"has the key {key!r:.40}, and JSON's keys are strings"
        elif isinstance(part, str):
            if not _is_text(part):
                return f"{verb} a string with a lone surrogate, which is not Unicode text"
        elif type(part) is float:
            if math.isnan(part):
                return f"{verb} NaN, which is not JSON"
        elif not (part is None or isinstance(part, list | int) or type(part) is tuple):
            kind = f"{type(part).__module__}.{type(part).__name__}".removeprefix("builtins.")
            return f"{verb} a {kind}, which is not JSON"
    return None


def find_size_error(value: Value) -> str | None:
    """Which limit a JSON value exceeds, or None."""
    character_count, parts = 0, _flatten_value(value)
    for part, ancestors in parts:
        if len(ancestors) > MAX_NESTING:
            return f"is nested more than the limit of {MAX_NESTING} deep"
        if isinstance(part, int) and abs(part) >= INTEGER_LIMIT:
            return "holds an integer whose magnitude reaches the limit of 2**53"
        if isinstance(part, float) and math.isinf(part):
            return "holds an infinite number"
        if isinstance(part, str):
            character_count += len(part)
    if len(parts) + character_count > MAX_JSON_BYTES or len(orjson.dumps(value)) > MAX_JSON_BYTES:
        return f"takes more than the limit of {MAX_JSON_BYTES:,} bytes as JSON"
    return None


def pack_value(value: object) -> str:
    """A valid value's JSON text, for use within one run. It is ten times as fast as `to_canonical_json`."""
    return orjson.dumps(value, None, _ORJSON_OPTIONS).decode()  # the bytes would keep a 4 kB buffer alive


unpack_value: Callable[[Any], Value] = orjson.loads


def try_pack_value(value: object) -> str | None:
    """The fast path of validation: `pack_value(value)`, or None if the value needs the full checks."""
    # Shared lists can expand to terabytes, so the items are counted first, a whole level at a call.
    level_items, item_count, nesting_depth = get_referents(value), 0, 0
    while level_items:
        item_count, nesting_depth = item_count + len(level_items), nesting_depth + 1
        if item_count > MAX_JSON_BYTES or nesting_depth > MAX_NESTING:
            return None
        level_items = get_referents(*level_items)
    try:
        json_bytes = orjson.dumps(value, None, _ORJSON_OPTIONS)
    except TypeError:
        return None
    if len(json_bytes) > MAX_JSON_BYTES:
        return None
    text = json_bytes.decode()
    if "null" in text and unpack_value(text) != value:  # NaN and infinity are written as null too
        return None
    return text


def find_error(value: Any) -> str | None:
    """Why a task may not hold `value`, or None."""
    return None if try_pack_value(value) else find_type_error(value) or find_size_error(value)
