"""Inspecting code objects."""

from collections.abc import Iterator
from types import CodeType


def walk_code_objects(code: CodeType) -> Iterator[CodeType]:
    """Yield `code` and, recursively, every code object nested in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from walk_code_objects(constant)
