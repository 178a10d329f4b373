"""A substrate, and the interpreter that says what its pipelines mean."""

import functools
import itertools
import keyword
import reprlib
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, cast

from depthwall.errors import DepthwallError, OperationError
from depthwall.seeds import digest
from substrates.domains import Domain, FrozenValue, Values, ValueTypeError
from substrates.shapes import Function, NotApplicable, OperationType
from substrates.sources import hash_source
from substrates.tasks import Example, Pipeline, Skeleton, Value

STATEMENT_GLOBALS: dict[str, Any] = {
    "accumulate": itertools.accumulate,
    "groupby": itertools.groupby,
    "pairwise": itertools.pairwise,
    "reduce": functools.reduce,
}
"""What statements may call, besides the built-in functions."""

_SHORT_REPR = reprlib.Repr(maxlevel=3, maxlist=10, maxstring=80)
"""Quotes a value in a message, however large it is, and even if it contains itself."""


@dataclass(frozen=True, eq=False)
class Operation:
    """An operation type with its parameter chosen."""

    type: OperationType
    k: int | None
    domain: Domain

    @property
    def name(self) -> str:
        return self.type.name if self.k is None else f"{self.type.name}({self.k})"

    @cached_property
    def statement(self) -> str:
        return self.type.format_statement(self.k, self.domain)

    @cached_property
    def function(self) -> Callable[[Any], Any]:
        """The statement as a function, without any check of its result."""
        if isinstance(self.type, Function):
            function, k = self.type.function, self.k
            return function if k is None else lambda value: function(value, k)
        scope = dict(STATEMENT_GLOBALS)
        exec(f"def _step(xs):\n{textwrap.indent(self.statement, '  ')}\n  return xs", scope)
        return cast("Callable[[Any], Any]", scope["_step"])

    def apply_step(self, frozen_value: FrozenValue) -> FrozenValue | None:
        """The result, or None if the step fails: it does not apply, or it leaves the domain's bounds."""
        domain = self.domain
        value = domain.thaw_value(frozen_value)
        try:
            result = self.function(value)
        except NotApplicable:
            return None
        except (Exception, SystemExit) as error:
            hint = "; where it does not apply, raise NotApplicable" if isinstance(self.type, Function) else ""
            raise OperationError(
                f"operation {self.name} raised {error!r} on {self._format_value(frozen_value)}{hint}"
            ) from error
        try:
            return domain.validate_result(result)
        except ValueTypeError as cause:
            change = f"{self._format_value(frozen_value)} into {_SHORT_REPR.repr(result)}"
            raise OperationError(
                f"operation {self.name} turned {change}, which {cause}; expected a value of the domain"
            ) from None

    def _format_value(self, frozen_value: FrozenValue) -> str:
        return _SHORT_REPR.repr(self.domain.thaw_value(frozen_value))

    def __call__(self, value: Value) -> Value:
        """The result, or None if the step fails."""
        result = self.apply_step(self.domain.freeze_value(value))
        return None if result is None else self.domain.thaw_value(result)


type Step = Callable[[Operation, FrozenValue], FrozenValue | None]
"""`Operation.apply_step`, or a cached version of it."""


@dataclass(frozen=True, eq=False)
class Substrate:
    """A DSL of pipelines.

    Args:
        name: The name that task files record.
        domain: The kind of value that the operations take and return.
        types: The operation types.
    """

    name: str
    domain: Domain
    types: Sequence[OperationType]
    operations: dict[str, Operation] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.domain, Domain):
            raise DepthwallError(
                f"domain is {self.domain!r:.60}; expected Values(draw), Integers(), Letters() or Registers()"
            )
        if not self.types:
            raise DepthwallError(f"substrate {self.name} has no operations; expected at least one")
        for position, kind in enumerate(self.types):
            if not kind.name.isidentifier() or keyword.iskeyword(kind.name):
                raise DepthwallError(
                    f"operation name {kind.name!r} is not a Python identifier"
                    "; expected letters, digits and underscores"
                )
            if kind.name in self.type_names[:position]:
                raise DepthwallError(
                    f"substrate {self.name} defines {kind.name} twice; expected unique operation names"
                )
            if any(type(k) is not int for k in kind.k):
                raise DepthwallError(f"k of {kind.name} is {kind.k!r:.60}; expected integers")
            if isinstance(self.domain, Values) and not isinstance(kind, Function):
                raise DepthwallError(
                    f"{kind.name}: every operation on Values must be a Function, not {type(kind).__name__}"
                )
        operations = [Operation(kind, k, self.domain) for kind in self.types for k in kind.parameters]
        object.__setattr__(self, "operations", {operation.name: operation for operation in operations})

    @cached_property
    def definition(self) -> str:
        """A digest of all that the substrate's tasks depend on. It is independent of process and path."""
        domain, operations = self.domain, self.operations.values()
        functions = [kind.function for kind in self.types if isinstance(kind, Function)]
        if isinstance(domain, Values):
            functions.append(domain.function)
        steps = [(step.name, step.statement, step.type.meaning, step.type.destructive) for step in operations]
        # Source cannot show what a function imports or closes over. Its results mostly do.
        inputs = domain.sample_inputs("definition", 8)
        results = [[step.apply_step(domain.freeze_value(value)) for value in inputs] for step in operations]
        return digest(self.name, repr(domain), steps, list(map(hash_source, functions)), inputs, results)

    @cached_property
    def type_names(self) -> tuple[str, ...]:
        return tuple(kind.name for kind in self.types)

    @cached_property
    def choices(self) -> dict[str, list[str]]:
        """The concrete operations of each type."""
        return {
            kind.name: [name for name, operation in self.operations.items() if operation.type is kind]
            for kind in self.types
        }

    def get_operation(self, name: str) -> Operation:
        if name not in self.operations:
            raise DepthwallError(
                f"substrate {self.name} has no operation {name}; expected a key of its `operations`"
            )
        return self.operations[name]

    def fills(self, skeleton: Skeleton) -> Iterator[Pipeline]:
        """Every choice of parameters for a skeleton."""
        return itertools.product(*(self.choices[name] for name in skeleton))

    def count_destructive(self, pipeline: Pipeline) -> int:
        return sum(self.get_operation(name).type.destructive for name in pipeline)

    def outcome(
        self, pipeline: Pipeline, value: Value, step: Step = Operation.apply_step
    ) -> FrozenValue | None:
        """The pipeline's output, frozen, or None if a step fails."""
        state = self.domain.freeze_value(value)
        for name in pipeline:
            result = step(self.get_operation(name), state)
            if result is None:
                return None
            state = result
        return state

    def run(self, pipeline: Pipeline, value: Value) -> Value:
        """The pipeline's output, or None if a step fails. `outcome` tells that from an output of null."""
        result = self.outcome(pipeline, value)
        return None if result is None else self.domain.thaw_value(result)

    def fits(
        self, pipeline: Pipeline, examples: Iterable[Example], step: Step = Operation.apply_step
    ) -> bool:
        freeze_value = self.domain.freeze_value
        return all(
            self.outcome(pipeline, input_value, step) == freeze_value(expected)
            for input_value, expected in examples
        )

    def check_examples(self, examples: Sequence[Example]) -> None:
        if self.domain.are_all_valid([*itertools.chain.from_iterable(examples)]):
            return
        for index, example in enumerate(examples):
            for side, value in zip(Example._fields, example, strict=True):
                if cause := self.domain.find_error(value):
                    raise DepthwallError(f"examples[{index}].{side} {cause} (substrate {self.name})")
