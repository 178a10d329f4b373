"""The source of a rule, with the helpers and constants that it uses, for a report to display."""

import ast
import inspect
import sys
import textwrap
from collections.abc import Callable, Iterator
from numbers import Real
from pathlib import Path
from types import ModuleType
from typing import Any

MAX_LINES = 300
MAX_CONSTANT_LENGTH = 300


def collect_rule_source(rule: Callable[..., Any], directory: Path) -> list[str]:
    """Return the lines of `rule`, and then those of each definition under `directory` that it reaches.

    This is for display only. It follows names and module attributes, not dynamic lookups.
    """
    blocks: dict[str, None] = {}
    queue: list[Any] = [inspect.unwrap(rule)]
    for definition in queue:
        try:
            source = textwrap.dedent(inspect.getsource(definition))
            statement = ast.parse(source).body[0]
        except OSError, TypeError, SyntaxError:  # no source, or a lambda in the middle of an expression
            continue
        if definition is queue[0] and isinstance(statement, ast.FunctionDef):
            source = "\n".join(source.split("\n")[statement.lineno - 1 :])
            statement.decorator_list = []
        blocks[source.rstrip()] = None
        namespace = getattr(definition, "__globals__", None) or vars(sys.modules[definition.__module__])
        for name, value in _list_references(statement, namespace):
            value = inspect.unwrap(value) if callable(value) else value
            if inspect.isfunction(value) or inspect.isclass(value):
                if _is_under(sys.modules.get(value.__module__), directory) and value not in queue:
                    queue.append(value)
            elif _is_displayable(value) and len(text := f"{name} = {value!r}") <= MAX_CONSTANT_LENGTH:
                blocks[text] = None
    lines = "\n\n".join(blocks).splitlines()
    return lines[:MAX_LINES] + ([f"# {len(lines) - MAX_LINES} more lines"] if lines[MAX_LINES:] else [])


def _list_references(statement: ast.stmt, namespace: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield each global name, and each attribute of an imported module, that `statement` reads."""
    nodes = list(ast.walk(statement))
    local_names = {node.arg for node in nodes if isinstance(node, ast.arg)}
    local_names |= {
        node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
    }
    for node in nodes:
        match node:
            case ast.Name(id=name) if name in namespace and name not in local_names:
                yield name, namespace[name]
            case ast.Attribute(value=ast.Name(id=name), attr=attribute) if inspect.ismodule(
                namespace.get(name)
            ):
                yield f"{name}.{attribute}", vars(namespace[name]).get(attribute)


def _is_under(module: ModuleType | None, directory: Path) -> bool:
    file = getattr(module, "__file__", None)
    return (
        file is not None
        and Path(file).is_relative_to(directory)
        and "site-packages" not in Path(file).relative_to(directory).parts
    )


def _is_displayable(value: object) -> bool:
    """A bare string is left out, since it could be a credential."""
    if isinstance(value, tuple | list):
        return all(isinstance(item, str) or _is_displayable(item) for item in value)
    return isinstance(value, Real)
