"""Rewrites a study's functions so that their assertions report to an `AssertionObserver`.

Python gives no signal for an `assert` that holds, treats any list or generator as true, and has no third
value for `and`, `or` and `not`. The rewritten code is swapped in only while a rule runs.
"""

import ast
import inspect
import sys
from collections.abc import Collection
from contextlib import suppress
from functools import cache
from itertools import pairwise
from types import CodeType, FunctionType, ModuleType

from depthwall.bytecode import walk_code_objects
from depthwall.errors import DepthwallError
from prereg.verdicts.assertions import AssertionObserver

# These are not valid identifiers, so they cannot collide with a name in a source file.
OBSERVER_NAME = "@observer"
LEFT_OPERAND_NAME = "@left"
MIDDLE_OPERAND_NAME = "@middle"
QUANTIFIERS = ("all", "any")
SELECTORS = ("max", "min")


def _call_observer(method: str, *arguments: ast.expr | str | bool) -> ast.Call:
    function = ast.Attribute(ast.Name(OBSERVER_NAME, ast.Load()), method, ast.Load())
    return ast.Call(function, [a if isinstance(a, ast.expr) else ast.Constant(a) for a in arguments], [])


def _contains_node_type(node: ast.AST, *node_types: type[ast.AST]) -> bool:
    return any(isinstance(child, node_types) for child in ast.walk(node))


def _get_function_name(call: ast.Call) -> str | None:
    return getattr(call.func, "id", None) or getattr(call.func, "attr", None)


def _is_quantifier_call(node: ast.AST) -> bool:
    if not isinstance(node, ast.Call) or _get_function_name(node) not in QUANTIFIERS or node.keywords:
        return False
    return len(node.args) == 1 and not isinstance(node.args[0], ast.Starred)


def _is_selector_call(node: ast.AST) -> bool:
    is_call = isinstance(node, ast.Call) and getattr(node.func, "id", None) in SELECTORS
    return is_call and any(keyword.arg == "key" for keyword in getattr(node, "keywords", ()))


def _expand_chain(node: ast.Compare) -> ast.BoolOp:
    """Rewrite `a < b < c` as `a < b and b < c`, evaluating `b` once."""
    comparisons: list[ast.expr] = []
    for index, (operator, (left, right)) in enumerate(
        zip(node.ops, pairwise([node.left, *node.comparators]), strict=True)
    ):
        left = ast.Name(MIDDLE_OPERAND_NAME, ast.Load()) if index else left
        right = ast.NamedExpr(ast.Name(MIDDLE_OPERAND_NAME, ast.Store()), right)
        comparisons.append(ast.Compare(left, [operator], [right]))
    return ast.BoolOp(ast.And(), comparisons)


def _find_problem(node: ast.Assert) -> str | None:
    if isinstance(node.msg, ast.Compare):
        return "has a comparison as its message, which is never tested; join the two with `and`"
    match node.test:
        case ast.BoolOp(ast.Or(), values) if any(isinstance(v, ast.Constant) and v.value for v in values):
            return "has a constant after `or`, so it always holds; expected a comparison"
    return None


class _AssertionRewriter(ast.NodeTransformer):
    def __init__(self) -> None:
        self._is_in_function = False

    def _defer_logic(self, node: ast.expr, *, is_asserted: bool) -> ast.expr:
        """Rewrite the Boolean operators at the top of an expression so that they can build a formula."""
        if isinstance(node, ast.Compare) and len(node.ops) > 1:
            node = _expand_chain(node)
        if isinstance(node, ast.BoolOp):
            operator, left = type(node.op).__name__.lower(), ast.Name(LEFT_OPERAND_NAME, ast.Load())
            result, *operands = (self._defer_logic(value, is_asserted=is_asserted) for value in node.values)
            for right in operands:
                store = ast.NamedExpr(ast.Name(LEFT_OPERAND_NAME, ast.Store()), result)
                test = _call_observer("needs_right_operand", operator, store)
                result = ast.IfExp(test, _call_observer("combine_operands", operator, left, right), left)
            return result
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            return _call_observer("negate_value", self._defer_logic(node.operand, is_asserted=is_asserted))
        if isinstance(node, ast.Call) and _is_quantifier_call(node):
            items = node.args[0]
            if isinstance(items, ast.GeneratorExp | ast.ListComp):
                items.elt = self._defer_logic(items.elt, is_asserted=False)
                items.generators = [self.visit(generator) for generator in items.generators]
            else:
                items = self.visit(items)
            return ast.copy_location(_call_observer("call_quantifier", node.func, items, True), node)
        node = self.visit(node)
        if is_asserted and isinstance(node, ast.ListComp) and isinstance(node.elt, ast.Compare):
            node = ast.GeneratorExp(node.elt, node.generators)  # so that an empty list is rejected too
        return _call_observer("validate_operand", node) if is_asserted else node

    def _visit_scope(self, node: ast.FunctionDef | ast.ClassDef) -> ast.AST:
        was_in_function, self._is_in_function = self._is_in_function, isinstance(node, ast.FunctionDef)
        self.generic_visit(node)
        self._is_in_function = was_in_function
        return node

    visit_FunctionDef = visit_ClassDef = _visit_scope

    def visit_Assert(self, node: ast.Assert) -> ast.stmt:
        if not self._is_in_function:
            return node
        if problem := _find_problem(node):
            return ast.copy_location(ast.Expr(_call_observer("reject_assertion", problem)), node)
        source = f"assert {ast.unparse(node.test)}"
        flags = not _contains_node_type(node.test, ast.Name), _contains_node_type(node.test, ast.Not)
        value = self._defer_logic(node.test, is_asserted=True)
        check = _call_observer("check_assertion", _call_observer("start_assertion"), value, source, *flags)
        failure = _call_observer("create_failure", source, node.msg or ast.Constant(None))
        return ast.copy_location(ast.If(ast.UnaryOp(ast.Not(), check), [ast.Raise(failure)], []), node)

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        if self._is_in_function:
            node.value = self._defer_logic(node.value, is_asserted=False)
        return node

    def visit_Return(self, node: ast.Return) -> ast.stmt:
        if node.value:
            node.value = _call_observer("validate_returned", self._defer_logic(node.value, is_asserted=False))
        return node

    def visit_For(self, node: ast.For) -> ast.AST:
        if _contains_node_type(node, ast.Assert):
            node.iter = _call_observer("track_loop", node.iter)
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        if _is_quantifier_call(node):
            return ast.copy_location(_call_observer("call_quantifier", node.func, node.args[0], False), node)
        if _is_selector_call(node):
            node.func, node.args = _call_observer("call_selector").func, [node.func, *node.args]
        elif isinstance(node.func, ast.Attribute) and node.func.attr in QUANTIFIERS and not node.args:
            node.func.value = _call_observer("track_array", node.func.value)
        return node

    def visit_Expr(self, node: ast.Expr) -> ast.stmt:
        if not isinstance(node.value, ast.Constant):
            node.value = _call_observer("validate_discarded", self.visit(node.value))
        return node


def _needs_rewriting(node: ast.AST) -> bool:
    match node:
        case ast.Assert():
            return True
        case ast.Name(id=name):
            return name in (*QUANTIFIERS, "prediction")
        case ast.Return(value=ast.BoolOp() | ast.UnaryOp(op=ast.Not()) as value):
            return _contains_node_type(value, ast.Compare)
    return _is_selector_call(node)


@cache
def _compile_rewritten(source: bytes, file_name: str) -> dict[tuple[str, int], CodeType]:
    """Return the rewritten code of each function that may assert, by qualified name and first line."""
    tree = ast.parse(source)
    future_imports = [node for node in tree.body if getattr(node, "module", None) == "__future__"]
    statements = [node for node in tree.body if any(map(_needs_rewriting, ast.walk(node)))]
    tree.body = future_imports + [_AssertionRewriter().visit(node) for node in statements]
    module = compile(ast.fix_missing_locations(tree), file_name, "exec", dont_inherit=True)
    functions = (code for code in walk_code_objects(module) if code.co_name.isidentifier())
    return {(code.co_qualname, code.co_firstlineno): code for code in functions}


def _collect_functions(value: object, module_name: str, functions: dict[FunctionType, None]) -> None:
    """Add the functions reachable from a value through decorators and through the module's own classes."""
    if isinstance(value, type):
        if value.__module__ == module_name:
            for member in vars(value).values():
                if not isinstance(member, type):
                    _collect_functions(member, module_name, functions)
        return
    references = [inspect.getattr_static(value, "__wrapped__", None)]
    if isinstance(value, staticmethod | classmethod):
        references = [value.__func__]
    elif isinstance(value, FunctionType):
        if value in functions:
            return
        functions[value] = None
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # the cell is empty
                references.append(cell.cell_contents)
    for function in filter(inspect.isfunction, references):
        _collect_functions(function, module_name, functions)


class AssertionInstrumenter:
    """A reentrant context in which the assertions of a study's modules report to the active recorder."""

    def __init__(self, rule: FunctionType, modules: Collection[tuple[ModuleType, bytes]]) -> None:
        """`modules` pairs each module with its source."""
        if sys.flags.optimize:
            raise DepthwallError("Assertions are switched off; expected a run without -O and PYTHONOPTIMIZE")
        functions = {rule: None}
        for module, _ in modules:
            for value in list(vars(module).values()):
                _collect_functions(value, module.__name__, functions)
        sources = {id(vars(module)): source for module, source in modules}
        self._observer = AssertionObserver(rule.__code__)
        self._rewritten_code: dict[FunctionType, CodeType] = {}
        self._saved_states: list[list[tuple[FunctionType, CodeType, object]]] = []
        for function in functions:
            code, source = function.__code__, sources.get(id(function.__globals__))
            key = code.co_qualname, code.co_firstlineno
            rewritten_code = source and _compile_rewritten(source, code.co_filename).get(key)
            if rewritten_code and rewritten_code.co_freevars == code.co_freevars:
                self._rewritten_code[function] = rewritten_code

    def __enter__(self) -> None:
        state = [
            (f, f.__code__, f.__globals__.get(OBSERVER_NAME, self._observer)) for f in self._rewritten_code
        ]
        self._saved_states.append(state)
        for function, code in self._rewritten_code.items():
            function.__code__, function.__globals__[OBSERVER_NAME] = code, self._observer

    def __exit__(self, *exception: object) -> None:
        for function, code, observer in self._saved_states.pop():
            function.__code__, function.__globals__[OBSERVER_NAME] = code, observer
