"""Predictions and evidence with their parameter values, and the ordering of predictions by their gates."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import FunctionType
from typing import Any

from depthwall.errors import DepthwallError
from prereg.study import Evidence, Prediction


@dataclass(frozen=True)
class BoundEvidence:
    """An evidence function with the values of its parameters, such as `proposals` on `string`."""

    evidence: Evidence
    key: str
    parameters: Mapping[str, Any] = field(compare=False)

    def call_function[Result](self, function: Callable[..., Result], **arguments: Any) -> Result:
        """Call `function` with those of the parameters and `arguments` that its signature names."""
        available_arguments = {**self.parameters, **arguments}
        names = available_arguments.keys() & inspect.signature(function).parameters
        return function(**{name: available_arguments[name] for name in names})


@dataclass(frozen=True, eq=False)
class Case:
    """One parametrisation of a prediction, such as X1 on `string`."""

    id: str
    prediction: Prediction
    file: Path
    function: FunctionType
    parameters: Mapping[str, Any]
    fixtures: Mapping[str, Callable[..., Any]]
    """The functions of the study's fixtures, other than evidence."""
    evidence: Sequence[BoundEvidence]

    @property
    def directory(self) -> Path:
        """The study's directory, which holds its test files and its lock."""
        return self.file.parent

    def has_name(self, name: str) -> bool:
        return name in (self.id, self.prediction.id)


def check_ids(cases: Sequence[Case]) -> None:
    """Reports are keyed by prediction and by evidence, so a duplicate would silently drop a result."""
    owners: dict[str, object] = {}
    for case in cases:
        definitions: dict[str, object] = {f"prediction {case.prediction.id}": case.function}
        definitions[f"the prediction {case.id}"] = case
        definitions |= {
            f"evidence {bound.evidence.name}": (bound.evidence, case.directory) for bound in case.evidence
        }
        definitions |= {f"the evidence {bound.key}": dict(bound.parameters) for bound in case.evidence}
        for name, owner in definitions.items():
            if owners.setdefault(name, owner) != owner:
                raise DepthwallError(f"{name} is defined twice; expected a unique name")


def find_gates(case: Case, study: Sequence[Case]) -> list[Case]:
    gates = []
    for name in case.prediction.needs:
        matching_cases = [other for other in study if other.has_name(name)]
        if not matching_cases:
            raise DepthwallError(
                f"{case.id} has needs={name!r}; expected the id of a prediction in its study"
            )
        gates += matching_cases
    return gates


def sort_after_gates(selected_cases: Sequence[Case], studies: Mapping[Path, Sequence[Case]]) -> list[Case]:
    """Return the selected cases, each preceded by its gates."""
    ordered_cases: dict[Case, None] = {}

    def visit_case(case: Case, ancestors: tuple[Case, ...]) -> None:
        if case in ancestors:
            cycle = " needs ".join(member.id for member in (*ancestors, case))
            raise DepthwallError(f"The gates form a cycle: {cycle}; expected `needs` to be acyclic")
        if case not in ordered_cases:
            for gate in find_gates(case, studies[case.directory]):
                visit_case(gate, (*ancestors, case))
            ordered_cases[case] = None

    for case in selected_cases:
        visit_case(case, ())
    return list(ordered_cases)
