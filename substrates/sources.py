"""A digest of a function's source, with no path or memory address in it."""

import inspect
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import CodeType
from typing import Any

from depthwall.seeds import digest


def hash_source(function: Callable[..., Any]) -> str:
    """The whole of the function's file, with the helpers and constants that stand there."""
    while isinstance(function, partial):
        function = function.func
    code = getattr(inspect.unwrap(function), "__code__", None)
    if code is None:
        return getattr(function, "__qualname__", type(function).__qualname__)
    path = Path(code.co_filename)
    return digest(
        path.read_bytes().decode("latin-1").splitlines() if path.is_file() else _describe_bytecode(code)
    )


def _describe_bytecode(part: object) -> object:
    """What stands for the source of a function that was typed at a prompt."""
    if isinstance(part, CodeType):
        return [part.co_code.hex(), part.co_names, list(map(_describe_bytecode, part.co_consts))]
    return sorted(map(repr, part)) if isinstance(part, frozenset) else repr(part)
