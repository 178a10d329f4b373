"""The shapes of operation types.

A type is defined once, by a shape and a Python expression. The shape turns the expression into the
statement that the interpreter runs and that `solve --python` prints, and tells the search what it
may prune. In expressions and in `meaning`, `k` is the parameter.
"""

import ast
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from depthwall.errors import DepthwallError
from substrates.domains import Domain, Letters, Registers


@dataclass(frozen=True)
class OperationType(ABC):
    name: str
    meaning: str
    _: KW_ONLY
    k: Sequence[int] = ()
    destructive: bool = False

    @property
    def parameters(self) -> Sequence[int | None]:
        """One entry for each concrete operation."""
        return list(self.k) if self.k else [None]

    @abstractmethod
    def format_result(self, k: int | None) -> str:
        """The result, as an expression in `xs`."""

    def format_statement(self, k: int | None, domain: Domain) -> str:
        """Python that rebinds `xs` to the result."""
        result = self.format_result(k)
        if isinstance(domain, Letters) and not isinstance(
            parse_expression(result), ast.Subscript | ast.BinOp
        ):
            result = f'"".join({result})'
        return f"xs = {result}"


def parse_expression(expression: str) -> ast.expr:
    return ast.parse(expression.strip(), mode="eval").body


def substitute_names(expression: str, names: dict[str, str]) -> str:
    """`expression` with each of `names` replaced by the expression that it maps to."""

    class NameSubstituter(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.expr:
            return parse_expression(names[node.id]) if node.id in names else node

    return ast.unparse(NameSubstituter().visit(parse_expression(expression)))


@dataclass(frozen=True)
class Formula(OperationType):
    expression: str

    def bind_parameter(self, k: int | None) -> str:
        """The expression, with the parameter's value in place of `k`."""
        return substitute_names(self.expression, {} if k is None else {"k": str(k)})


class Map(Formula):
    """Replace each value `x` with the expression."""

    def format_result(self, k: int | None) -> str:
        return f"[{self.bind_parameter(k)} for x in xs]"


class Keep(Formula):
    """Keep each value `x` for which the expression is true."""

    def format_result(self, k: int | None) -> str:
        test = self.bind_parameter(k)
        return f"[x for x in xs if {f'({test})' if isinstance(parse_expression(test), ast.IfExp) else test}]"


class Pick(Formula):
    """Move, repeat or drop the items of `xs` by position, without looking at their values."""

    def format_result(self, k: int | None) -> str:
        return self.bind_parameter(k)


class Scan(Formula):
    """A running fold: the first value stays, and each later `x` is combined with the `total` so far."""

    def format_result(self, k: int | None) -> str:
        return f"list(accumulate(xs, lambda total, x: {self.bind_parameter(k)}))"


class Pairs(Formula):
    """One value for each `left` and `right` that are neighbours."""

    def format_result(self, k: int | None) -> str:
        return f"[{self.bind_parameter(k)} for left, right in pairwise(xs)]"


class Chunks(Formula):
    """Fold each run of `k` values into one, as `Scan` would. A short last run counts."""

    def format_result(self, k: int | None) -> str:
        fold = self.bind_parameter(k)
        return f"[reduce(lambda total, x: {fold}, xs[i : i + {k}]) for i in range(0, len(xs), {k})]"


class Assign(Formula):
    """The new value of every register, such as ``a + b, b, c``."""

    def list_parts(self, k: int | None) -> list[str]:
        values = parse_expression(self.bind_parameter(k))
        return [ast.unparse(part) for part in (values.elts if isinstance(values, ast.Tuple) else [values])]

    def format_result(self, k: int | None) -> str:
        return f"[{', '.join(self.list_parts(k))}]"

    def format_statement(self, k: int | None, domain: Domain) -> str:
        if not isinstance(domain, Registers):
            raise DepthwallError(
                f"{self.name}: Assign needs the Registers domain, not {type(domain).__name__}"
            )
        return f"[{', '.join(domain.names)}] = xs\n{super().format_statement(k, domain)}"


@dataclass(frozen=True)
class Sort(OperationType):
    descending: bool = False

    def format_result(self, k: int | None) -> str:
        return "sorted(xs, reverse=True)" if self.descending else "sorted(xs)"


@dataclass(frozen=True)
class Distinct(OperationType):
    """Keep first occurrences: in the whole value or, if `adjacent`, in each run."""

    adjacent: bool = False

    def format_result(self, k: int | None) -> str:
        return "[x for x, _ in groupby(xs)]" if self.adjacent else "list(dict.fromkeys(xs))"


class NotApplicable(Exception):
    """An operation raises this where it does not apply to a value. The step then fails."""


@dataclass(frozen=True)
class Function(OperationType):
    """Any pure function of the value (and of `k`, if given). It is searched exactly, but not compiled."""

    function: Callable[..., Any]

    def format_result(self, k: int | None) -> str:
        return f"{self.name}(xs)" if k is None else f"{self.name}(xs, {k})"

    def format_statement(self, k: int | None, domain: Domain) -> str:
        return f"xs = {self.format_result(k)}"
