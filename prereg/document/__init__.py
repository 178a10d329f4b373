"""The `prereg` object of a run's JSON report, as pydantic models.

A new field needs a default that is true of older reports; otherwise set it in `migration`.
Regenerate the schema with `python -m prereg.document > docs/report.schema.json`.
"""

from prereg.document.check import Check
from prereg.document.evidence import EvidenceResult, TokenCounts, make_reason_key
from prereg.document.loading import is_report, load_report
from prereg.document.prediction import LoggedRun, PredictionResult
from prereg.document.provenance import Provenance
from prereg.document.report import REPORT_FORMAT, RunReport
from prereg.document.study import Amendment, Reference, StudyResult

__all__ = [
    "REPORT_FORMAT",
    "Amendment",
    "Check",
    "EvidenceResult",
    "LoggedRun",
    "PredictionResult",
    "Provenance",
    "Reference",
    "RunReport",
    "StudyResult",
    "TokenCounts",
    "is_report",
    "load_report",
    "make_reason_key",
]
