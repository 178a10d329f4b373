"""Hashes the solvers, scorers, tools and helpers of an Inspect task that the study itself defines.

The lock cannot observe what this code does, because only Inspect runs it.
"""

import ast
import inspect
import textwrap
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import FunctionType
from typing import Any

from inspect_ai.model import Model

from depthwall.bytecode import walk_code_objects
from depthwall.errors import DepthwallError
from depthwall.publishing import is_secret_name
from depthwall.seeds import digest
from prereg.evaluation.library_files import is_library


def hash_study_code(root: object) -> str | None:
    """Return a hash of the study's functions that `root` reaches, or None if there are none."""
    hashes = sorted({_hash_function(function) for function in _find_study_functions(root)})
    return digest(hashes) if hashes else None


def _find_study_functions(root: object) -> Iterator[FunctionType]:
    stack: list[Any] = [root]
    visited_ids = set()
    while stack:
        value = stack.pop()
        if isinstance(value, str | bytes | int | float | range | type | Model) or id(value) in visited_ids:
            continue
        visited_ids.add(id(value))
        if isinstance(value, FunctionType):
            stack += _get_closure_variables(value).values()
            if not is_library(value.__code__.co_filename):
                stack += _get_global_variables(value).values()
                yield value
        elif isinstance(value, Mapping):
            stack += value.values()
        elif isinstance(value, list | tuple):
            stack += value
        elif isinstance(value, partial):
            stack.append(value.func)
        elif type(value).__module__.startswith("inspect_ai."):  # such as a chain of solvers
            stack += getattr(value, "__dict__", {}).values()


def _hash_function(function: FunctionType) -> str:
    """Variables that differ between machines or change as the task runs count by their assignments alone."""
    nodes = ast.parse(Path(function.__code__.co_filename).read_bytes()).body
    global_variables = _get_global_variables(function)
    assignments, assigned_names = [], set()
    for node in nodes:
        if isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            names = {name.id for target in targets for name in ast.walk(target) if isinstance(name, ast.Name)}
            if not names.isdisjoint(global_variables):
                assignments.append(ast.unparse(node))
                assigned_names |= names
    rebound_names = {
        name
        for statement in nodes
        for node in ast.walk(statement)
        if isinstance(node, ast.Global | ast.Nonlocal)
        for name in node.names
    }
    constants = {
        name: value
        for name, value in (global_variables | _get_closure_variables(function)).items()
        if name not in rebound_names and not name.startswith("__") and not is_secret_name(name)
        # An assigned string may be an address or a path from the environment.
        if isinstance(value, int | float) or (isinstance(value, str) and name not in assigned_names)
    }
    return digest(_normalize_source(function), assignments, constants)


def _get_global_variables(function: FunctionType) -> dict[str, Any]:
    names = {name for code in walk_code_objects(function.__code__) for name in code.co_names}
    return {name: function.__globals__[name] for name in names & function.__globals__.keys()}


def _get_closure_variables(function: FunctionType) -> dict[str, Any]:
    variables = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # the variable is not assigned yet
            variables[name] = cell.cell_contents
    return variables


def _normalize_source(function: FunctionType) -> str:
    """Comments and layout are dropped. A docstring stays, since a tool's docstring is part of the prompt."""
    try:
        source = inspect.getsource(function.__code__)
    except OSError as error:
        raise DepthwallError(
            f"Cannot lock {function.__qualname__} of the Inspect task; expected a source file: {error}"
        ) from error
    try:
        return ast.unparse(ast.parse(textwrap.dedent(source)))
    except SyntaxError:  # a lambda's lines may hold part of a statement
        return source
