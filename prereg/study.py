"""The declarations of a study: `Study` and the `@prediction` and `@evidence` decorators."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args, overload

import pytest

from prereg.presentation import Presentation
from prereg.statistics.estimates import Estimate
from prereg.statistics.records import Records, Row
from prereg.verdicts.status import DecisionRule

if TYPE_CHECKING:
    from prereg.statistics.simulation import Simulation

EvidenceFunction = Callable[..., Iterable[Row]]
INJECTED_ARGUMENTS = ("lab", "model")
DEFAULT_SEED = 2027


def _validate_decision_rule(decision_rule: object) -> None:
    if decision_rule not in (expected := get_args(DecisionRule)):
        raise ValueError(f"Invalid decision_rule {decision_rule!r}; expected one of {expected}")


@dataclass(frozen=True, kw_only=True)
class Published:
    """An earlier run of a study by other authors, whose records are read with `--published`.

    Args:
        model: The name of the model in that run.
        credit: The attribution that reports show.
        reference: The verdicts and figures of that run, as written by `depthwall reference`.
        faults: Maps each known fault to the space-separated ids of the predictions that it affects.
    """

    model: str
    credit: str
    reference: Path | None = None
    faults: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Study(Presentation):
    """Settings for a whole study. Assign an instance to any name in its conftest.py or in a test file.

    Args:
        model: The default model.
        seed: The seed of all sampling and shuffling.
        decision_rule: Whether verdicts follow the `"interval"` or the `"point_estimate"`.
        markers: Maps pytest markers to their descriptions. Only effective in conftest.py.
        published: An earlier run of the study.
    """

    model: str | None = None
    seed: int = DEFAULT_SEED
    decision_rule: DecisionRule = "interval"
    markers: Mapping[str, str] = field(default_factory=dict)
    published: Published | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        _validate_decision_rule(self.decision_rule)


@dataclass(frozen=True)
class Prediction:
    id: str
    statement: str
    needs: tuple[str, ...]
    exploratory: bool
    family: str | None
    decision_rule: DecisionRule | None = None
    """None selects the study's rule."""


def prediction[Rule: Callable[..., None]](
    id: str,
    statement: str,
    *,
    needs: str | Sequence[str] = (),
    exploratory: bool = False,
    family: str | None = None,
    decision_rule: DecisionRule | None = None,
) -> Callable[[Rule], Rule]:
    """Mark a test function as a prediction, whose assertions determine a verdict.

    Args:
        id: A short identifier that is unique in the study, such as `"H1"`.
        statement: The claim, as a sentence.
        needs: The ids of its gates. Unless all are confirmed, it is stopped and evaluates no evidence.
        exploratory: Whether it only reports figures, without a verdict.
        family: The intervals of the predictions that share this name hold jointly at 95%.
        decision_rule: Overrides the study's `decision_rule`.

    Returns:
        The decorator.
    """
    if not (isinstance(id, str) and id and isinstance(statement, str)):
        raise TypeError(
            f"Invalid id {id!r:.60} or statement {statement!r:.60};"
            ' expected two strings, as in @prediction("H1", "...")'
        )
    if decision_rule is not None:
        _validate_decision_rule(decision_rule)
    gates = (needs,) if isinstance(needs, str) else tuple(needs)
    return pytest.mark.prediction(Prediction(id, statement, gates, exploratory, family, decision_rule))


@dataclass(frozen=True, eq=False)
class Evidence:
    """An evidence function with the arguments of its decorator."""

    function: EvidenceFunction
    published: EvidenceFunction | None = None
    figures: Callable[..., Iterable[Estimate]] | None = None
    per_task: Callable[[Records], Mapping[str, Mapping[str, Any]]] | None = None
    simulate: Callable[[Simulation], None] | None = None
    strata: Sequence[str] = ()
    sequential: bool = False

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def parameters(self) -> list[str]:
        """The arguments whose values come from the prediction's parametrisation."""
        return [
            name for name in inspect.signature(self.function).parameters if name not in INJECTED_ARGUMENTS
        ]


@overload
def evidence(function: EvidenceFunction, /) -> Any: ...
@overload
def evidence(
    *,
    published: EvidenceFunction | None = None,
    figures: Callable[..., Iterable[Estimate]] | None = None,
    per_task: Callable[[Records], Mapping[str, Mapping[str, Any]]] | None = None,
    simulate: Callable[[Simulation], None] | None = None,
    strata: Sequence[str] = (),
    sequential: bool = False,
) -> Callable[[EvidenceFunction], Any]: ...


def evidence(function: EvidenceFunction | None = None, /, **options: Any) -> Any:
    """Turn a function of `lab` and `model` that returns rows into a fixture of `Records`.

    Args:
        function: The decorated function.
        published: Reads the same rows from published files.
        figures: Computes figures for the report from the records.
        per_task: Computes the measures that `depthwall compare` pairs, in addition to success.
        simulate: Fills in the columns that `depthwall power` cannot derive from success.
        strata: Columns whose levels keep their proportions when only some of the tasks are used.
        sequential: Evaluate growing prefixes of the shuffled tasks, until every prediction is decided.

    Returns:
        The fixture, or a decorator if `function` is omitted.
    """
    if function is None:
        return partial(evidence, **options)
    source = Evidence(function, **options)

    def fixture(_get_evidence_records: Callable[[Evidence], Records], **parameters: object) -> Records:
        return _get_evidence_records(source)

    keywords = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY)
        for name in ["_get_evidence_records", *source.parameters]
    ]
    fixture.__doc__ = function.__doc__
    vars(fixture).update(evidence=source, __signature__=inspect.Signature(keywords))
    return pytest.fixture(fixture, name=source.name)
