"""Calls a rule outside pytest, as sequential looks and power simulations do many times."""

import inspect
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cache
from types import ModuleType, SimpleNamespace
from typing import Any

from depthwall.errors import DepthwallError
from prereg.evaluation.cases import Case
from prereg.statistics.records import Records
from prereg.verdicts.assertions import classify_error
from prereg.verdicts.recorder import AssertionRecorder, use_recorder
from prereg.verdicts.rewriting import AssertionInstrumenter


@cache
def _list_required_parameters(function: Callable[..., Any]) -> list[str]:
    parameters = inspect.signature(function).parameters
    return [name for name, parameter in parameters.items() if parameter.default is parameter.empty]


class RuleRunner:
    """Supplies evidence, parameters, `subtests` and the study's own fixtures, but no other pytest fixture."""

    def __init__(self, case: Case, modules: Collection[tuple[ModuleType, bytes]]) -> None:
        self._case, self._instrumenter = case, AssertionInstrumenter(case.function, modules)
        module_names = {module.__name__ for module, _ in modules}
        self._fixtures = {
            name: fixture for name, fixture in case.fixtures.items() if fixture.__module__ in module_names
        }
        available_names = {"self", "subtests", *case.parameters, *self._fixtures}
        available_names.update(bound.evidence.name for bound in case.evidence)
        for function in (case.function, *self._fixtures.values()):
            if unsupported_names := sorted(set(_list_required_parameters(function)) - available_names):
                raise DepthwallError(
                    f"{case.id} uses the fixtures {unsupported_names}; in a sequential design or `power`,"
                    " expected only evidence, parameters, `subtests` and fixtures that the study defines"
                )

    def run_rule(self, records: Mapping[str, Records], recorder: AssertionRecorder) -> list[BaseException]:
        """Run the rule on the records of each evidence function, by name, and return what it raised."""
        call = _RuleCall(self._case, self._fixtures, recorder, {**self._case.parameters, **records})
        with use_recorder(recorder), self._instrumenter, call.capture_error(), call.teardown:
            for name in self._fixtures:  # includes the autouse fixtures
                call.get_argument(name)
            call.call_function(self._case.function)
        return call.errors


@dataclass
class _RuleCall:
    case: Case
    fixtures: Mapping[str, Callable[..., Any]]
    recorder: AssertionRecorder
    arguments: dict[str, Any]
    errors: list[BaseException] = field(default_factory=list)
    teardown: ExitStack = field(default_factory=ExitStack)

    @contextmanager
    def capture_error(self, *_: object, **__: object) -> Iterator[None]:
        try:
            yield
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # pytest's skip and fail are not `Exception`s
            classified_error = classify_error(error, self.case.function.__code__, self.recorder)
            self.errors.append(classified_error.with_traceback(None))  # its frames would retain the records

    def call_function(self, function: Callable[..., Any]) -> Any:
        return function(**{name: self.get_argument(name) for name in _list_required_parameters(function)})

    def get_argument(self, name: str) -> Any:
        if name not in self.arguments:
            self.arguments[name] = self._create_argument(name)
        return self.arguments[name]

    def _create_argument(self, name: str) -> Any:
        if name == "subtests":
            return SimpleNamespace(test=self.capture_error)
        if name == "self":
            function = self.case.function
            return function.__globals__[function.__qualname__.partition(".")[0]]()
        value = self.call_function(self.fixtures[name])
        if not inspect.isgeneratorfunction(self.fixtures[name]):
            return value
        self.teardown.callback(next, value, None)
        return next(value)
