"""Extracts a reply's code, for running between a prefix and unit tests.

The code is the fenced blocks that define or import something, in order, or else the Python in the prose. If
it does not define the prefix's last function, it is that function's body.
"""

import ast
import re
import textwrap
import warnings
from typing import NamedTuple

from model_arms.generation.code_blocks import split_at_fences
from model_arms.generation.python_statements import parse_statements

_TOP_LEVEL_FUNCTION = re.compile(r"^(?:async )?def (\w+)", re.MULTILINE)
_DEFINITION = re.compile(
    r"^(?:(?:async )?def \w+ ?[(\[]|class \w+[(:\[]|import \w|from [\w.]+ import )", re.MULTILINE
)
_INDENT = "    "


class ProgramSources(NamedTuple):
    """Compiled separately, so that `code` may begin with a `__future__` import."""

    prefix: str
    code: str


def assemble_sources(prefix: str, reply: str) -> ProgramSources | None:
    """Return the sources to run before the tests, or None if the reply has no code."""
    segments = [
        segment
        for segment in split_at_fences(reply.replace("\r\n", "\n"), is_finished=True)
        if segment.text.strip()
    ]
    blocks = [segment.text for segment in segments if segment.is_fenced]
    if not segments:
        return None
    code = _select_blocks(blocks) if blocks else _remove_prose(segments[0].text)
    open_functions = _TOP_LEVEL_FUNCTION.findall(prefix)[-1:]
    if open_functions and open_functions[0] not in _TOP_LEVEL_FUNCTION.findall(code):
        # A completion model continues the prefix, and a chat model may put only the body in a block.
        for text in [segments[0].text, *blocks[-1:]]:
            if completed_source := _complete_function(prefix, text.lstrip("\n")):
                return ProgramSources("", completed_source)
    if not code.strip():
        return None
    if not is_valid_python(prefix):  # it ends in a bare signature, which the reply repeats
        prefix = f"{prefix.rstrip()}\n{_INDENT}pass"
    return ProgramSources(prefix, code)


def is_valid_python(source: str) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(source, "source", "exec")
    except SyntaxError, ValueError, OverflowError, RecursionError, MemoryError:
        return False
    return True


def has_executable_statement(source: str) -> bool:
    """Return whether valid Python does anything at its top level besides defining names."""
    with warnings.catch_warnings(action="ignore"):
        statements = ast.parse(source).body
    return any(
        isinstance(node, ast.Call | ast.Assert | ast.Raise)
        for statement in statements
        if not isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)
        for node in ast.walk(statement)
    )


def _select_blocks(blocks: list[str]) -> str:
    """Join the blocks with definitions. An invalid last one is kept, so that a draft does not replace it."""
    blocks = [textwrap.dedent(block).lstrip(" \n") for block in blocks]
    *earlier_blocks, last_block = list(filter(_DEFINITION.search, blocks)) or blocks[:1]
    return "\n".join([*filter(is_valid_python, earlier_blocks), last_block])


def _remove_prose(text: str) -> str:
    if is_valid_python(text):
        return text
    return "".join(statement.text for statement in parse_statements(text) if statement.bound_names)


def _complete_function(prefix: str, body: str) -> str | None:
    """Some servers strip a reply's leading spaces, and a body in a block may have no indentation."""
    separator = "" if prefix.endswith("\n") else "\n"
    variants = (body, _INDENT + body, textwrap.indent(body, _INDENT))
    sources = [prefix + separator + variant for variant in variants]
    return next(filter(is_valid_python, [*sources, prefix + body]), None)
