"""The scorer that compares mathematical answers symbolically."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from model_arms.grading.math_equivalence import TIMEOUT_SECONDS, MathComparison, compare_answer
from prereg.datasets.items import Item
from prereg.scorers.answer_extraction import find_stated_answers, split_sentences, strip_formatting
from prereg.scorers.answer_key import number, read_answer_key
from prereg.scorers.cached import CachedScorer
from prereg.scorers.number_literals import FACTORIAL_PATTERN
from prereg.scorers.protocol import BatchScorer, Response, ScoringContext

_BOX = re.compile(r"\\(?:boxed|fbox)\b")
_DELIMITED_MATH = re.compile(r"(?<!\\)\$.+\$|(?<!\\)\\[(\[]|\\boxed", re.DOTALL)
_DECIMAL = re.compile(r"-?\d[\d,]*(?:\.\d+)?")
_DIGIT_GROUPS = re.compile(r"-?\d+(?:[ ,.]\d+)+")
_INTEGER = re.compile(r"-?[1-9]\d*|0")
_MAX_EXPRESSION_LENGTH = 300
_PROSE_WORD = re.compile(
    r"(?<![\\\w{])(?!(?:sqrt|sin|cos|tan|log|exp)\b)(?:[A-Za-z]{3,}|is\b|of\b|or\b|to\b|in\b)"
)


def match_math(column: str) -> BatchScorer:
    """Score a reply by whether its final answer is mathematically equivalent to the answer key.

    Args:
        column: The column with the key: a LaTeX expression, or a solution that ends in `\\\\boxed` or `####`.

    Returns:
        A scorer. A comparison that takes over 5 CPU-seconds is a missing sample.
    """
    return MathScorer(column)


class _MathJob(NamedTuple):
    key: str
    reply: str


class MathScorer(CachedScorer[_MathJob]):
    def __init__(self, column: str) -> None:
        self._column = column

    def check_environment(self, context: ScoringContext) -> None:
        compare_answer("1", [])

    def create_job(self, response: Response) -> _MathJob:
        return _MathJob(read_answer_key(response.item, self._column), response.text)

    def grade_jobs(self, jobs: Sequence[_MathJob], context: ScoringContext) -> list[dict[str, Any]]:
        return [_grade_reply(*job) for job in jobs]


def _grade_reply(key: str, reply: str) -> dict[str, Any]:
    key = _extract_final_answer(key) if _BOX.search(key) else key.rpartition("####")[2].strip()
    answer = _extract_final_answer(reply)
    bare_key = _strip_expression(key, has_factorial=True)
    bare_answer = _strip_expression(answer, has_factorial=bool(FACTORIAL_PATTERN.search(reply)))
    is_expression = _is_expression(bare_answer)
    if bare_answer.casefold().split() == bare_key.casefold().split():
        comparison = MathComparison("solved", bare_answer)
    elif _INTEGER.fullmatch(bare_key) and _INTEGER.fullmatch(bare_answer):
        comparison = MathComparison("wrong", bare_answer)
    else:
        # In prose, `number` is better than math-verify at telling the result from the other numbers.
        if _DECIMAL.fullmatch(bare_key) and not (is_expression or _BOX.search(answer)):
            grade: dict[str, Any] = number("key")(Item("", {"key": bare_key}, {}, ""), reply)
            if grade["outcome"] != "no_answer":
                return grade
        # Inside LaTeX, "1 000" would be a product, and "1000,99" a pair.
        if is_expression and not (_DECIMAL.fullmatch(bare_key) and _DIGIT_GROUPS.fullmatch(bare_answer)):
            answer = _add_delimiters(answer.strip().removesuffix("."))
        candidates = [f"The final answer is {answer}", reply]
        comparison = compare_answer(_add_delimiters(key), candidates)
    if comparison.outcome == "out_of_time":
        return {"missing": f"the comparison timed out after {TIMEOUT_SECONDS} s", "outcome": "out_of_time"}
    reason = f"expected {key:.80}, found {comparison.answer or 'no answer':.80}"
    return {"success": comparison.outcome == "solved", "outcome": comparison.outcome, "reason": reason}


def _strip_expression(text: str, has_factorial: bool) -> str:
    """`strip_formatting` alone would drop a final factorial sign as punctuation."""
    return strip_formatting(text.replace("!", "\0") if has_factorial else text).replace("\0", "!")


def _extract_final_answer(reply: str) -> str:
    """Return the last box or its correction, else the last stated answer, else the whole reply."""
    boxes = list(_BOX.finditer(reply))
    if not boxes:
        stated_answer = next(filter(None, find_stated_answers(reply)), None)
        return split_sentences(stated_answer)[0] if stated_answer else reply
    corrections = map(strip_formatting, find_stated_answers(reply[boxes[-1].end() :]))
    if correction := next(filter(_is_expression, corrections), None):
        return correction
    # math-verify reads several boxes on one line as the parts of one answer.
    line = reply[reply.rfind("\n", 0, boxes[-1].start()) + 1 :]
    content = next(find_stated_answers(reply[boxes[-1].start() :].partition("\n\n")[0]), "")
    return content if len(_BOX.findall(line)) == 1 and _is_expression(content) else line


def _is_expression(text: str) -> bool:
    return 0 < len(text) <= _MAX_EXPRESSION_LENGTH and not _PROSE_WORD.search(text)


def _add_delimiters(text: str) -> str:
    return text if _DELIMITED_MATH.search(text) else f"\\boxed{{{text}}}"
