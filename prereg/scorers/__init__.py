"""The built-in scorers."""

from prereg.scorers.answer_key import choice, exact, number
from prereg.scorers.judges import compare_with_model, grade_with_model
from prereg.scorers.mathematics import match_math
from prereg.scorers.options import format_options
from prereg.scorers.protocol import BatchScorer, Response, Scorer, ScoringContext, score_columns
from prereg.scorers.unit_tests import run_unit_tests

__all__ = [
    "BatchScorer",
    "Response",
    "Scorer",
    "ScoringContext",
    "choice",
    "compare_with_model",
    "exact",
    "format_options",
    "grade_with_model",
    "match_math",
    "number",
    "run_unit_tests",
    "score_columns",
]
