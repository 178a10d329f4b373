"""A pipeline as a Python function that a person can read and run."""

import ast
import builtins
import inspect
import linecache
import re
import symtable
import textwrap
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from types import FunctionType, GenericAlias
from typing import Any

from depthwall.errors import DepthwallError
from substrates.domains import Values
from substrates.shapes import Function, NotApplicable, parse_expression
from substrates.substrate import STATEMENT_GLOBALS, Operation, Substrate
from substrates.tasks import Pipeline

AS_JSON_SOURCE = '''def as_json(value):
    """A fresh copy, with lists for tuples and with sorted keys."""
    return json.loads(json.dumps(value, sort_keys=True))'''
RESERVED_NAMES = {*vars(builtins), *STATEMENT_GLOBALS, "xs", "transform", "as_json", "json"}


def as_python(substrate: Substrate, pipeline: Pipeline) -> str:
    """Return Python source that defines `transform`, which applies `pipeline` as `substrate` does."""
    module, body = _Module(), []
    for operation in map(substrate.get_operation, pipeline):
        body.append(f"{_export_statement(operation, module)}  # {operation.name}")
    for name, value in STATEMENT_GLOBALS.items():
        if any(re.search(rf"\b{name}\(", line) for line in body):
            module.define_name(name, value)
    if isinstance(substrate.domain, Values):
        module.imports.add("import json")
        module.definitions.append(AS_JSON_SOURCE)
        body.insert(0, "xs = as_json(xs)")
    transform = "def transform(xs):\n" + textwrap.indent("\n".join([*body, "return xs"]), "    ")
    imports = "\n".join(sorted(module.imports, key=lambda line: (line.startswith("from"), line)))
    return "\n\n".join(filter(None, [imports, *module.definitions, transform])) + "\n"


def _export_statement(operation: Operation, module: _Module) -> str:
    kind = operation.type
    if not isinstance(kind, Function):
        return _simplify_signs(operation.statement)
    # An operation called `sum` must not hide the `sum` that its function uses.
    namespace = getattr(kind.function, "__globals__", {})
    if kind.name in RESERVED_NAMES or namespace.get(kind.name, kind.function) is not kind.function:
        kind = replace(kind, name=f"{kind.name}_")
    module.define_name(kind.name, kind.function)
    call = kind.format_result(operation.k)
    return f"xs = as_json({call})" if isinstance(operation.domain, Values) else f"xs = {call}"


@cache
def _simplify_signs(statement: str) -> str:
    """`x - 3` for `x + -3`, and `x + 3` for `x - -3`."""
    tree, is_changed = ast.parse(statement), False
    for node in ast.walk(tree):
        match node:
            case ast.BinOp(
                op=ast.Add() | ast.Sub(), right=ast.UnaryOp(ast.USub(), ast.Constant() as magnitude)
            ):
                node.op = ast.Sub() if isinstance(node.op, ast.Add) else ast.Add()
                node.right, is_changed = magnitude, True
    return ast.unparse(tree) if is_changed else statement


class _Module:
    """The imports and definitions that precede `transform`. They are in dependency order."""

    def __init__(self) -> None:
        self.imports: set[str] = set()
        self.definitions: list[str] = []
        self._values: dict[str, Any] = {}

    def define_name(self, name: str, value: Any) -> None:
        if name in self._values:
            if self._values[name] is not value and self._values[name] != value:
                raise DepthwallError(
                    f"{name} has two definitions in this pipeline; expected one, to export it as Python"
                )
            return
        self._values[name] = value
        if inspect.ismodule(value):
            self.imports.add(f"import {_format_alias(value.__name__, name)}")
        elif value is NotApplicable:
            self.definitions.append(f"class {name}(Exception):\n    pass")
        elif not callable(value) or isinstance(value, GenericAlias):
            self.definitions.append(f"{name} = {value!r}")
        elif isinstance(value, FunctionType) and _is_copied(value):
            self._copy_function(name, value)
        else:
            self._import_name(name, value)

    def _import_name(self, name: str, value: Any) -> None:
        defining_module, original_name = inspect.getmodule(value), getattr(value, "__name__", "")
        if inspect.ismethoddescriptor(value) and value.__objclass__.__module__ == "builtins":
            self.definitions.append(f"{name} = {value.__qualname__}")
        elif defining_module is not None and getattr(defining_module, original_name, None) is value:
            self.imports.add(
                f"from {defining_module.__name__.removeprefix('_')} import"
                f" {_format_alias(original_name, name)}"
            )
        else:
            raise DepthwallError(f"{name} is not a plain function; write it with `def` to print it as Python")

    def _copy_function(self, name: str, function: FunctionType) -> None:
        defined_name = name if function.__name__ == "<lambda>" else function.__name__
        if "<locals>" in function.__qualname__:  # another from the same factory may close over other values
            inner_scope = _Module()
            inner_scope._values[defined_name] = function
            inner_scope._write_function(defined_name, function)
            body = textwrap.indent("\n".join([*inner_scope.definitions, f"return {defined_name}"]), "    ")
            self.imports |= inner_scope.imports
            self.definitions += [f"def make_{name}():\n{body}", f"{name} = make_{name}()"]
        elif defined_name == name:
            self._write_function(name, function)
        else:
            self.define_name(defined_name, function)
            self.definitions.append(f"{name} = {defined_name}")

    def _write_function(self, name: str, function: FunctionType) -> None:
        source, referenced_values = _get_source(name, function)
        for identifier, value in referenced_values.items():
            self.define_name(identifier, value)
        self.definitions.append(f"{name} = {source}" if function.__name__ == "<lambda>" else source)


def _format_alias(original_name: str, name: str) -> str:
    return original_name if original_name == name else f"{original_name} as {name}"


def _is_copied(function: FunctionType) -> bool:
    """A substrate's own functions are copied out, and a library's are imported."""
    defining_module = inspect.getmodule(function)
    if defining_module is None or defining_module.__name__.startswith(("substrates.", "__main__")):
        return True
    return getattr(defining_module, function.__name__, None) is not function


@cache
def _get_source(name: str, function: FunctionType) -> tuple[str, dict[str, Any]]:
    """A function's text, and what the names in it stand for."""
    try:
        if function.__name__ == "<lambda>":
            source = _get_lambda_source(function)
        else:
            source = textwrap.dedent(inspect.getsource(function)).strip()
    except OSError:
        raise DepthwallError(f"{name} has no source file; define it in one to print it as Python") from None
    global_names = _find_global_names(symtable.symtable(source, name, "exec"))
    namespace = function.__globals__ | dict(inspect.getclosurevars(function).nonlocals)
    return source, {
        identifier: namespace[identifier] for identifier in global_names if identifier in namespace
    }


def _find_global_names(scope: symtable.SymbolTable) -> Iterator[str]:
    for symbol in scope.get_symbols():
        if symbol.is_global() and symbol.is_referenced():
            yield symbol.get_name()
    for inner_scope in scope.get_children():
        yield from _find_global_names(inner_scope)


def _get_lambda_source(function: FunctionType) -> str:
    """`inspect` gives whole lines, and a line may hold several lambdas."""
    code = function.__code__
    positions = {(line, column) for line, _, column, end in code.co_positions() if end}
    for node in ast.walk(ast.parse("".join(linecache.getlines(code.co_filename)))):
        if isinstance(node, ast.Lambda) and node.lineno == code.co_firstlineno:
            parts = [part for part in ast.walk(node.body) if isinstance(part, ast.expr)]
            if positions & {(part.lineno, part.col_offset) for part in parts}:
                # As in `lambda x, n=n:`, whose `n` has moved on since.
                node.args.defaults = [parse_expression(repr(value)) for value in function.__defaults__ or ()]
                return ast.unparse(node)
    raise OSError
