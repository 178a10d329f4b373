"""The opening of a write-up: its question, the answer, and the figure that decided it."""

from collections import Counter
from collections.abc import Iterator

from prereg.document import PredictionResult
from prereg.figure import Figure, format_number
from prereg.render.checks import RELATION_WORDS, CheckView, find_main_check
from prereg.render.formatting import format_confidence, format_count, join_words
from prereg.render.labels import BOUND_OPERATIONS, is_proportion, strip_bound
from prereg.render.rule_text import describe_reason
from prereg.render.run_groups import RunGroup
from prereg.render.view_model import VERDICT_SYMBOLS, GroupResults, PredictionRun, ReportView, StudyView
from prereg.verdicts.status import Registration, Verdict

_ANSWER_TEMPLATES = {
    Verdict.CONFIRMED: ("Yes. ", "The data supports {}"),
    Verdict.REFUTED: ("No. ", "The data contradicts {}"),
    Verdict.INCONCLUSIVE: ("", "This run cannot decide {}"),
    Verdict.STOPPED: ("", "This run did not test {}, because an earlier prediction was not confirmed"),
    Verdict.ERROR: ("", "An error prevented this run from testing {}"),
    Verdict.EXPLORATORY: ("", "This run reports figures for {}, and gives no verdict"),
    Verdict.SMOKE: ("", "This smoke run gives no verdict on {}"),
}
_QUALIFYING_MARKS = {"fragile", *Registration} - {Registration.REGISTERED}


def get_question(study: StudyView) -> str:
    return study.question or f"Does this hold? {study.main_prediction.statement}"


def build_headline(study: StudyView, results: GroupResults) -> str:
    """Answer the title. A study that declares its question and its headline answers it in its own words."""
    runs = (prediction.get_run(results.group) for prediction in [study.main_prediction, *study.predictions])
    run = next(filter(None, runs))
    sentences = [_answer_question(run.result, not study.question and run in study.main_prediction.runs)]
    if run.result.registration_reason:
        sentences.append(describe_reason(run.result))
    if results.declared_headline:
        return " ".join(([] if study.question else sentences) + results.declared_headline)
    if view := find_main_check(run.checks):
        sentences.append(_describe_check(view))
    if (check_count := len(run.result.checks)) > 1 and view and not view.is_control:
        sentences.append(f"That is one of its {check_count} comparisons.")
    cut_off_count, reply_count = run.result.cut_off or (0, 0)
    if run.result.verdict is Verdict.INCONCLUSIVE and cut_off_count:
        sentences.append(
            f"{cut_off_count:,} of its {reply_count:,} replies were cut off at their token limit."
        )
    sentences += _describe_early_stop(run)
    if run.result.items_needed:
        sentences.append(f"About {format_count(run.result.items_needed, 'item')} would probably decide it.")
    return " ".join(sentences)


def _describe_early_stop(run: PredictionRun) -> Iterator[str]:
    for evidence, trace in run.sequential_evidence[:1]:
        if trace.stop_reason != "exhausted":
            saved_calls = trace.planned_calls - evidence.tokens.replies
            suffix = f", which saved {format_count(saved_calls, 'model call')}" if saved_calls > 0 else ""
            yield f"The run stopped early, after {trace.items:,} of {trace.planned_items:,} items{suffix}."
        if trace.stop_reason == "decided":
            yield "An estimate at an early stop tends to lie too far from its threshold."


def _answer_question(result: PredictionResult, is_title: bool) -> str:
    """Only a title that is the claim itself gets "yes" or "no": a study's question could be its opposite."""
    short_answer, template = _ANSWER_TEMPLATES[result.verdict]
    sentence = template.format("this claim" if is_title else f"the claim “{result.statement.rstrip('.')}”")
    # A registration that has a reason gets its own sentence.
    qualifiers = _QUALIFYING_MARKS - {result.registration_reason and result.registration}
    if short_answer and (marks := [mark for mark in result.marks if mark in qualifiers]):
        sentence += f", but the verdict is marked {join_words(marks)}"
    return f"{short_answer if is_title else ''}{sentence}."


def _format_amount(value: float | None, unit: str) -> str:
    return f"{format_number(100 * value)}{unit}" if unit and value is not None else format_number(value)


def _format_estimate(figure: Figure, unit: str, confidence: float | None = None) -> str:
    details = [format(figure, "counts")] if figure.counts else []
    if figure.interval and confidence:
        low, high = (_format_amount(end, unit and " ").strip() for end in figure.interval)
        details.append(
            f"{format_confidence(confidence)} interval {low} to {high}{unit if unit == '%' else ''}"
        )
    return _format_amount(figure.value, unit) + (f" ({'; '.join(details)})" if details else "")


def _describe_check(view: CheckView) -> str:
    check, definition, confidence = view.check, view.definition, view.prediction.confidence
    subject = "A control, which must hold for any verdict," if view.is_control else "The rule"
    if view.figure.value is None:
        return f"{subject} needs “{view.label}”, which could not be estimated."
    if definition is None:
        estimate = _format_estimate(view.figure, "", confidence)
        return f"“{view.label}” is {estimate}. {subject} tests whether that is {view.requirement}."
    base_definition = strip_bound(definition)
    side_unit = "%" if is_proportion(base_definition) else ""
    unit = side_unit and (" points" if base_definition.operands else "%")
    estimate = _format_estimate(base_definition.figure, unit, confidence)
    contrast = view.labeler.get_contrast(base_definition, is_long=True)
    if contrast and view.sides:
        left, right = (_format_estimate(side.definition.figure, side_unit) for side in view.sides)
        if contrast.measure:
            scope = f", {contrast.scope}," if contrast.scope else ""
            measure = f"The {contrast.measure}{scope}"
            sides = f"{measure} is {left} for {contrast.left} and {right} for {contrast.right}"
        else:
            sides = f"“{contrast.left}” is {left} and “{contrast.right}” is {right}"
        values = f"{sides}: a difference of {estimate}."
    else:
        label = view.labeler.format_label(base_definition, is_long=True)
        name = (
            f"“{label}”"
            if label == base_definition.name
            else f"The {label.removeprefix('the ')}{',' if ', ' in label else ''}"
        )
        values = f"{name} is {estimate}."
    is_bound = definition.operation in BOUND_OPERATIONS
    target = f"the {definition.operation.partition('_')[0]} end of that interval" if is_bound else "that"
    requirement = (
        f"{RELATION_WORDS.get(check.relation, check.relation)} {_format_amount(check.threshold, unit)}"
    )
    if check.interval and check.interval != base_definition.figure.interval and view.figure.missing:
        low, high = (_format_amount(end, unit) for end in check.interval)
        values += (
            f" With {format_count(view.figure.missing, 'sample')} missing, it could lie from {low} to {high}."
        )
    return f"{values} {subject} tests whether {target} is {requirement}."


def count_verdicts(group: RunGroup) -> dict[Verdict, int]:
    counts = Counter(result.verdict for result in group.predictions.values())
    return {verdict: counts[verdict] for verdict in VERDICT_SYMBOLS if counts[verdict]}


def summarize_registrations(group: RunGroup) -> str:
    counts = Counter(result.registration for result in group.predictions.values())
    return ", ".join(f"{counts[status]} {status}" for status in Registration if counts[status])


def compare_verdicts(view: ReportView) -> str:
    shared_predictions = [prediction for prediction in view.predictions if len(prediction.runs) > 1]
    if not shared_predictions:
        return "These runs share no prediction."
    differing_ids = [
        prediction.id
        for prediction in shared_predictions
        if len({run.result.verdict for run in prediction.runs}) > 1
    ]
    total = (
        "the one shared prediction"
        if len(shared_predictions) == 1
        else f"the {len(shared_predictions)} shared predictions"
    )
    if not differing_ids:
        return f"The verdicts agree on {total}."
    if len(shared_predictions) == 1:
        return f"The verdicts differ on {total}."
    return f"The verdicts differ on {len(differing_ids)} of {total}: {join_words(differing_ids)}."


def list_gate_chains(predictions: dict[str, PredictionResult]) -> list[list[str]]:
    """Return each path from a first gate to a prediction that no other depends on."""

    def list_paths(id: str, visited_ids: frozenset[str]) -> list[list[str]]:
        needs = set(predictions[id].needs)
        gates = [
            gate for gate in predictions if {gate, gate.partition("[")[0]} & needs and gate not in visited_ids
        ]
        return [[*path, id] for gate in gates for path in list_paths(gate, visited_ids | {gate})] or [[id]]

    gated_ids = [id for id, result in predictions.items() if result.needs]
    chains = [path for id in gated_ids for path in list_paths(id, frozenset([id]))]
    return [chain for chain in chains if not any(chain[-1] in other[:-1] for other in chains)]
