"""A prediction's rule and registration, in words."""

from collections.abc import Sequence

from prereg.document import PredictionResult
from prereg.document.check import LogicNode
from prereg.render.checks import CheckView
from prereg.render.formatting import format_confidence, join_words
from prereg.verdicts.recorder import DEFAULT_CONFIDENCE
from prereg.verdicts.status import Registration, Verdict

MAX_INLINE_CHECKS = 3
REGISTRATION_SENTENCES = {
    Registration.REGISTERED: "Registered: it was locked before its evidence was collected.",
    Registration.POST_HOC: "Post hoc: its author could have seen results before fixing its rule.",
    Registration.REPLICATION: "Replication: the same lock and model were run before, on other replies.",
    Registration.UNLOCKED: "Unlocked: it is in no lock.",
    Registration.OFF_DESIGN: "Off design: the settings of this run differ from those that were locked.",
}


def describe_rule(prediction: PredictionResult, views: Sequence[CheckView]) -> str:
    checks = [view for view in views if not view.is_control]
    sentences = []
    if prediction.needs:
        verb = "are" if prediction.needs[1:] else "is"
        sentences.append(f"It is tested only if {join_words(prediction.needs)} {verb} confirmed.")
    if checks:
        sentences += [_describe_checks(prediction, checks), _describe_decision_rule(prediction, checks)]
    elif prediction.verdict is Verdict.EXPLORATORY:
        sentences.append("It has no rule, and only reports figures.")
    elif prediction.verdict in (Verdict.CONFIRMED, Verdict.REFUTED):
        sentences.append("The rule is a plain assertion, and compares no figure with a threshold.")
    return " ".join(filter(None, sentences))


def _format_clause(view: CheckView) -> str:
    definition, label = view.definition, view.labeler.get_long_label(view.check.figure)
    if definition is None or label == definition.name:
        return f"“{label}” is {view.requirement}"
    has_open_comma = ", " in label and not label.endswith(")")
    contrast = view.labeler.get_contrast(definition)
    article = "" if definition.candidates or (contrast and not contrast.measure) else "the "
    return f"{article}{label}{',' if has_open_comma else ''} is {view.requirement}"


def _describe_checks(prediction: PredictionResult, checks: Sequence[CheckView]) -> str:
    logic = prediction.logic and _flatten_logic(prediction.logic)
    is_short = len(checks) <= MAX_INLINE_CHECKS
    if logic is None:
        # The comparisons that ran may be only some of those that the code can make.
        clauses = "; and whether ".join(map(_format_clause, checks))
        action = f"tested whether {clauses}" if is_short else f"made the {len(checks)} comparisons below"
        suffix = " Its code shows how the verdict follows." if prediction.rule else ""
        return f"In this run the rule {action}.{suffix}"
    # A rule can stop at the comparison that decides it, so those that ran are only sufficient or necessary.
    sentence_prefix = (
        "The claim holds if" if prediction.verdict is Verdict.CONFIRMED else "The claim holds only if"
    )
    if is_short:
        return f"{sentence_prefix} {_format_logic(logic, list(map(_format_clause, checks)))}."
    if (
        isinstance(logic, LogicNode)
        and logic.operator != "not"
        and logic.operands == list(range(len(checks)))
    ):
        quantifier = "each" if logic.operator == "and" else "at least one"
        return f"{sentence_prefix} {quantifier} of the {len(checks)} comparisons below holds."
    clauses = _format_logic(logic, [f"{index + 1} holds" for index in range(len(checks))])
    return f"The comparisons are numbered below. {sentence_prefix} {clauses}."


def _flatten_logic(node: LogicNode | int) -> LogicNode | int:
    """Merge nested nodes with the same operator, and remove those that join a single operand."""
    if isinstance(node, int):
        return node
    operands: list[LogicNode | int] = []
    for operand in map(_flatten_logic, node.operands):
        if isinstance(operand, LogicNode) and operand.operator == node.operator != "not":
            operands += operand.operands
        else:
            operands.append(operand)
    is_trivial = len(operands) == 1 and node.operator != "not"
    return operands[0] if is_trivial else LogicNode(operator=node.operator, operands=operands)


def _format_logic(node: LogicNode | int, clauses: Sequence[str], is_nested: bool = False) -> str:
    if isinstance(node, int):
        return clauses[node]
    parts = [_format_logic(operand, clauses, is_nested=True) for operand in node.operands]
    text = f"it is false that {parts[0]}" if node.operator == "not" else f", {node.operator} ".join(parts)
    return f"[{text}]" if is_nested and (parts[1:] or node.operator == "not") else text


def _describe_decision_rule(prediction: PredictionResult, checks: Sequence[CheckView]) -> str:
    if not any(view.figure.interval for view in checks):
        return ""
    if prediction.decision_rule == "point_estimate":
        return "A figure's value decides its comparison, even if its interval includes the threshold."
    level = format_confidence(prediction.confidence)
    sentence = (
        f"An inequality is decided only when its whole {level} interval lies on one side of the threshold."
    )
    if prediction.confidence > DEFAULT_CONFIDENCE and not prediction.family:
        sentence += " That level is above 95% to allow for the repeated looks of a sequential design."
    return sentence


def describe_reason(prediction: PredictionResult) -> str:
    return f"The verdict is marked {prediction.registration} because {prediction.registration_reason}."


def describe_registration(prediction: PredictionResult) -> list[str]:
    sentences = [REGISTRATION_SENTENCES[prediction.registration]] if prediction.registration else []
    if prediction.registration_reason:
        sentences.append(describe_reason(prediction))
    if prediction.locked:
        sentences.append(f"It was locked on {prediction.locked[:10]}, by its author's clock.")
    if prediction.timestamp:
        sentences.append(f"A timestamp authority dates that lock to {prediction.timestamp[:10]}.")
    if prediction.any_model:
        sentences.append("The lock names no model, so the model could have been chosen afterwards.")
    if prediction.not_locked:
        sentences.append("The lock is of an older format, whose gaps are listed with the verdicts.")
    if prediction.family:
        level = format_confidence(prediction.confidence)
        sentences.append(
            f"It is in the family “{prediction.family}”, so each of its intervals is at {level}."
        )
    return sentences
