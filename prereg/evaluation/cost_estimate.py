"""`--dry-run`: what the selected predictions would cost, and how much of it is already stored."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from depthwall.text import align_columns, escape_unprintable
from model_arms.model import Cost, Model
from model_arms.pricing import format_cost
from model_arms.providers.provider import CostBound
from model_arms.questions import Question, Reply
from prereg.evaluation.cases import BoundEvidence
from prereg.evaluation.evaluator import Evaluator
from prereg.evaluation.executors import DryRunExecutor
from prereg.evaluation.queries import ModelChoice

COST_TABLE_HEADER = ("evidence", "condition", "calls", "stored", "prefill tokens", "sampled tokens, at most")


class ConditionCost(NamedTuple):
    evidence: str
    label: str
    model: Model
    cost: Cost


def estimate_costs(selected_evidence: Iterable[tuple[Evaluator, BoundEvidence]]) -> Iterator[ConditionCost]:
    """Yield the cost of each condition. A question that two conditions share is counted in the first."""
    counted_questions: dict[Model, set[Question]] = defaultdict(set)
    for evaluator, bound in selected_evidence:
        executor = DryRunExecutor(partial(_load_stored_replies, evaluator))
        evaluator.dry_run(bound, executor)
        for (condition, name), queries in executor.queries.items():
            model = evaluator.pool.get(executor.models[name], evaluator.open_store())
            questions = {query.question for query in queries} - counted_questions[model]
            counted_questions[model] |= questions
            label = f"{condition} on {name}" if name else condition
            yield ConditionCost(bound.key, label, model, model.cost(questions))


def describe_cost(selected_evidence: Iterable[tuple[Evaluator, BoundEvidence]]) -> list[str]:
    costs = list(estimate_costs(selected_evidence))
    labels = [(row.evidence, escape_unprintable(row.label)) for row in costs]
    counts = [(cost.calls, cost.stored, cost.prefill_tokens, cost.max_sampled_tokens) for *_, cost in costs]
    totals = tuple(sum(row[index] for row in counts) for index in range(len(COST_TABLE_HEADER) - 2))
    rows = zip([*labels, ("total", "")], [*counts, totals], strict=True)
    table = [COST_TABLE_HEADER, *((*label, *(f"{count:,}" for count in row)) for label, row in rows)]
    return [
        *align_columns(table, text_columns=2),
        "",
        "Calls and tokens are those still to be paid, if every gate is passed. What two conditions share is",
        "counted at the first. Searches that follow the model's replies are estimated from placeholders.",
        *map(escape_unprintable, _describe_prices(costs)),
    ]


def _describe_prices(costs: Sequence[ConditionCost]) -> Iterator[str]:
    bounds_by_model: dict[Model, list[CostBound | None]] = defaultdict(list)
    for row in costs:
        bounds_by_model[row.model].append(row.cost.dollars)
    totals = []
    for model, optional_bounds in bounds_by_model.items():
        provenance, bounds = model.provenance(), list(filter(None, optional_bounds))
        if not bounds:
            if provenance.get("server"):
                yield f"{provenance['model']} has no known price. Give one with --price INPUT,OUTPUT."
            elif provenance.get("backend") in ("inspect", "function"):
                yield f"{provenance['model']} makes its own model calls, so its cost is unknown."
            continue
        overhead = max(bound.overhead for bound in bounds)
        totals.append(sum(bound.pending_cost for bound in bounds) + overhead)
        yield (
            f"{provenance['model']} costs at most {format_cost(totals[-1])}, of which "
            f"{format_cost(overhead)} is for checking the server, at {bounds[0].price_source}."
        )
        if stored_cost := sum(bound.stored_cost for bound in bounds):
            yield f"If the server's model has changed, new replies add up to {format_cost(stored_cost)}."
    if len(totals) > 1:
        yield f"The run costs at most {format_cost(sum(totals))}."


def _load_stored_replies(
    evaluator: Evaluator, choice: ModelChoice, questions: Sequence[Question]
) -> list[Reply] | None:
    replies = evaluator.pool.get(choice, evaluator.open_store()).get_stored_replies(questions)
    return None if None in replies else list(filter(None, replies))
