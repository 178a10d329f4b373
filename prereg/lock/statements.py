"""Compares Python source by its top-level statements, where no replay can compare its behaviour."""

import ast
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

_SKIPPED_CONDITION = re.compile(r".*TYPE_CHECKING|__name__ == '__main__'")


class Statement(NamedTuple):
    label: str
    text: str
    names: frozenset[str]
    """The names that it binds or may mutate."""
    node_type: type[ast.stmt]


class _Normalizer(ast.NodeTransformer):
    """Removes docstrings, annotations, `__main__` blocks, and the `print` statements of evidence."""

    def visit(self, node: ast.AST) -> Any:
        match node:
            case ast.Pass() | ast.Expr(value=ast.Constant()) | ast.AnnAssign(value=None):
                return None
            case ast.If(test, orelse=[]) if _SKIPPED_CONDITION.fullmatch(ast.unparse(test)):
                return None
            case ast.AnnAssign(value=ast.expr() as value):
                node = ast.Assign([node.target], value, lineno=0)
            case ast.arg():
                node.annotation = None
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                node.returns = None
                if "evidence" in set[str]().union(*map(list_names, node.decorator_list)):
                    node.body = [statement for statement in node.body if not _is_plain_print(statement)]
        return self.generic_visit(node)


def _is_plain_print(statement: ast.stmt) -> bool:
    """Elsewhere a `print` may be the output of the system under test."""
    nodes = [node for node in ast.walk(statement) if isinstance(node, ast.Call | ast.NamedExpr | ast.Starred)]
    texts = list(map(ast.unparse, nodes))
    is_print = isinstance(statement, ast.Expr) and ast.unparse(statement).startswith("print(")
    return is_print and "file=" not in texts[0] and all(text.startswith("len(") for text in texts[1:])


def parse_normalized(source: str | bytes) -> Any:
    return _Normalizer().visit(ast.parse(source))


def list_names(node: ast.AST) -> set[str]:
    return {child.id for child in ast.walk(node) if isinstance(child, ast.Name)}


def list_statements(sources: Iterable[str | bytes]) -> list[Statement]:
    return [statement for text in sources for statement in _split_statements(parse_normalized(text).body)]


def _split_statements(nodes: list[ast.stmt], prefix: str = "") -> Iterator[Statement]:
    """Each imported name, and each member of a test class, is a statement of its own."""
    for node in nodes:
        if isinstance(node, ast.ClassDef) and node.name.startswith("Test"):
            yield from _split_statements(node.body, f"{prefix}{node.name}.")
            node.body = []
        match node:
            case ast.Import() | ast.ImportFrom():
                for alias in node.names:
                    name = alias.asname or alias.name
                    text = f"import {getattr(node, 'module', '')} {ast.unparse(alias)}"
                    yield Statement(name, text, frozenset([name]), ast.Import)
                continue
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                names = {prefix + node.name}
            case _:
                targets = [node.name] if isinstance(node, ast.TypeAlias) else getattr(node, "targets", [node])
                names = {prefix + name for target in targets for name in list_names(target)}
        yield Statement(", ".join(sorted(names)), prefix + ast.unparse(node), frozenset(names), type(node))


def split_words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text))


def find_dependencies(name: str, sources: Iterable[str]) -> tuple[set[Statement], set[str]]:
    """Return the statements that `name` may depend on, and every word in them. Scopes are ignored."""
    statements = list_statements(sources)
    dependencies, words = set[Statement](), {name}
    while new_statements := {statement for statement in statements if statement.names & words} - dependencies:
        dependencies |= new_statements
        words.update(*(split_words(statement.text) for statement in new_statements))
    return dependencies, words
