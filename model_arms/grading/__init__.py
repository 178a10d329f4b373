"""Grades generated code: extracts it from a reply, runs it in the sandbox, and compares its outputs.

The sandbox's fork server imports this package, so its names are loaded lazily.
"""

from typing import TYPE_CHECKING

from depthwall.lazy import create_lazy_getattr

if TYPE_CHECKING:
    from model_arms.grading.files import grade_file
    from model_arms.grading.grader import Grade, Grader, Outcome

__all__ = ["Grade", "Grader", "Outcome", "grade_file"]

__getattr__ = create_lazy_getattr(__name__, {"files": "grade_file", "grader": "Grade Grader Outcome"})
