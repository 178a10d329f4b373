"""Scorers that ask a model: by rubric, or by comparison with a baseline response."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import batched
from statistics import fmean
from typing import Any, Protocol, runtime_checkable

from depthwall.errors import DepthwallError
from model_arms.dialects import strip_thought
from model_arms.questions import Reply
from prereg.datasets.items import Item
from prereg.datasets.prompts import Ask, format_template, list_template_fields
from prereg.scorers.protocol import BatchScorer, Response, ScoringContext

# Small judges usually omit the grade unless they are shown the format.
# The instructions are part of the locked prompts, so changing them invalidates users' locks.
_REPLY_FORMAT = "Use this format:\nREASONING: ...\nGRADE: ..."
RUBRIC_INSTRUCTION = (
    "You are the grader. Give your reasoning, and end with GRADE: PASS or GRADE: FAIL on its own line.\n"
    + _REPLY_FORMAT
)
PAIRWISE_INSTRUCTION = (
    "You are the grader. Give your reasoning, and end with GRADE: A if response A is better, GRADE: B if"
    " response B is better, or GRADE: TIE, on its own line.\n" + _REPLY_FORMAT
)
DEFAULT_ANSWER_BUDGET = 512
NO_GRADE_REASON = "the judge gave no grade"
SCORE_AS_RESPONSE_A = {"A": 1.0, "TIE": 0.5, "B": 0.0}

_GRADE_MARKER = re.compile(r"(grade[*_` \t]*):", re.IGNORECASE)
# A grade ends its clause, so "GRADE: A good one" has none, and neither has "GRADE: PASS/FAIL".
_GRADE_VALUE = re.compile(
    r"[\s*_`\"'\[(]*([a-z]+)[*_`\"'\])]*(?:[ \t\r]*$|[.,;!]| [-(\u2013\u2014])", re.I | re.M
)


@runtime_checkable
class Judge(Protocol):
    """A result of `lab.model` or `lab.wrap_function`."""

    def ask(self, condition: str, asks: Iterable[Ask], **settings: Any) -> list[Reply]: ...


def grade_with_model(judge: Judge, rubric: str, **settings: Any) -> BatchScorer:
    """Create a scorer that asks a judge to pass or fail each response.

    Args:
        judge: A result of `lab.model` or `lab.wrap_function`.
        rubric: A format string over the item's columns and `{response}`.
        **settings: The judge's generation settings. By default it is greedy, with 512 tokens.

    Returns:
        A scorer that sets `success`. A judge's reply with no grade makes the sample missing.
    """
    return RubricJudge(judge, rubric, settings)


def compare_with_model(judge: Judge, rubric: str, baseline: str, **settings: Any) -> BatchScorer:
    """Create a scorer that asks a judge to compare each response with a baseline, in both orders.

    Args:
        judge: A result of `lab.model` or `lab.wrap_function`.
        rubric: A format string over the item's columns, `{response_a}` and `{response_b}`.
        baseline: The column that holds the baseline response.
        **settings: The judge's generation settings. By default it is greedy, with 512 tokens.

    Returns:
        A scorer that sets `score` to the mean over both orders of 1 for a win, 0.5 for a tie and 0 for a
        loss. The sample is missing unless both orders have a grade.
    """
    return PairwiseJudge(judge, rubric, settings, baseline)


def parse_grade(text: str, allowed_grades: Iterable[str]) -> str | None:
    """Return the grade that a judge's reply states, or None if it states none or is ambiguous."""
    grades, allowed_set, ends_with_grade = [], set(allowed_grades), False
    for marker in _GRADE_MARKER.finditer(text):
        line = text[text.rfind("\n", 0, marker.start()) + 1 :].partition("\n")[0]
        value = _GRADE_VALUE.match(text, marker.end())
        # A line with several markers repeats the instruction.
        if value and value[1].upper() in allowed_set and len(_GRADE_MARKER.findall(line)) == 1:
            grades.append(value[1].upper())
            ends_with_grade = not any(map(str.isalnum, text[value.end() :]))
    return grades[-1] if ends_with_grade or len(set(grades)) == 1 else None


@dataclass
class _ModelJudge(BatchScorer):
    judge: Judge
    rubric: str
    settings: dict[str, Any]

    def _check_arguments(self, *required_fields: str) -> None:
        if not isinstance(self.judge, Judge):
            raise DepthwallError(f"Invalid judge={self.judge!r:.60}; expected a result of lab.model(name)")
        if not (
            isinstance(self.rubric, str) and set(required_fields) <= set(list_template_fields(self.rubric))
        ):
            fields = " and ".join(f"{{{field}}}" for field in required_fields)
            raise DepthwallError(
                f"Invalid rubric={self.rubric!r:.60}; expected a format string with {fields}"
            )

    def _build_prompt(self, item: Item, instruction: str, **responses: str) -> str:
        # A judge that quotes a response must not thereby state a grade.
        escaped_responses = {name: _GRADE_MARKER.sub(r"\1 =", text) for name, text in responses.items()}
        return f"{format_template(self.rubric, item, **escaped_responses)[0]}\n\n{instruction}"

    def _query_judge(self, condition: str, asks: Sequence[Ask]) -> list[Reply]:
        is_greedy = self.settings.keys().isdisjoint({"temperature", "top_p", "top_k"})
        defaults = {"greedy": is_greedy, "answer_budget": DEFAULT_ANSWER_BUDGET}
        return self.judge.ask(f"{condition} (judge)", asks, **defaults | self.settings)


@dataclass
class RubricJudge(_ModelJudge):
    def __post_init__(self) -> None:
        self._check_arguments("response")

    def score_batch(self, responses: Sequence[Response], context: ScoringContext) -> list[dict[str, Any]]:
        asks = [
            Ask(item, self._build_prompt(item, RUBRIC_INSTRUCTION, response=text), sample=sample)
            for item, text, _, sample in responses
        ]
        results: list[dict[str, Any]] = []
        for reply in self._query_judge(responses[0].condition, asks):
            grade = _read_grade(reply, ("PASS", "FAIL"))
            if grade is None and not context.is_dry_run:
                columns: dict[str, Any] = {"missing": NO_GRADE_REASON}
            else:
                columns = {"success": grade == "PASS", "outcome": "solved" if grade == "PASS" else "wrong"}
            results.append(columns | {"reason": f"Judge: {_get_reasoning(reply)}"})
        return results


@dataclass
class PairwiseJudge(_ModelJudge):
    baseline: str
    grade_column = "score"

    def __post_init__(self) -> None:
        self._check_arguments("response_a", "response_b")

    def score_batch(self, responses: Sequence[Response], context: ScoringContext) -> list[dict[str, Any]]:
        asks = []
        for item, text, _, sample in responses:
            baseline = self._read_baseline(item)
            for order, (response_a, response_b) in {"A": (text, baseline), "B": (baseline, text)}.items():
                prompt = self._build_prompt(
                    item, PAIRWISE_INSTRUCTION, response_a=response_a, response_b=response_b
                )
                asks.append(Ask(item, prompt, order, sample))
        replies = self._query_judge(responses[0].condition, asks)
        return [_combine_orders(*pair, context) for pair in batched(replies, 2, strict=True)]

    def _read_baseline(self, item: Item) -> str:
        cell = item[self.baseline]
        if cell is None or not str(cell).strip():
            raise DepthwallError(
                f"item {item.id}: baseline={self.baseline!r} is {cell!r}; expected a response"
            )
        return str(cell)


def _combine_orders(reply_as_a: Reply, reply_as_b: Reply, context: ScoringContext) -> dict[str, Any]:
    reason = (
        f"Judge, with this response as A: {_get_reasoning(reply_as_a)}\n\n"
        f"Judge, with this response as B: {_get_reasoning(reply_as_b)}"
    )
    default = "TIE" if context.is_dry_run else None
    as_a, as_b = (_read_grade(reply, SCORE_AS_RESPONSE_A) or default for reply in (reply_as_a, reply_as_b))
    if as_a is None or as_b is None:
        return {"missing": NO_GRADE_REASON, "reason": reason}
    score = fmean([SCORE_AS_RESPONSE_A[as_a], 1 - SCORE_AS_RESPONSE_A[as_b]])
    outcome = "tie" if score == 0.5 else "win" if score > 0.5 else "loss"
    return {"score": score, "outcome": outcome, "reason": reason}


def _read_grade(reply: Reply, allowed_grades: Iterable[str]) -> str | None:
    return None if reply.cut_off else parse_grade(strip_thought(reply.answer) or "", allowed_grades)


def _get_reasoning(reply: Reply) -> str:
    if reply.missing_reason:
        return f"no reply ({reply.missing_reason}). {reply.error or ''}".strip()
    return reply.answer + (" [cut off]" if reply.cut_off else "")
