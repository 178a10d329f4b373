"""The root object of a report."""

from typing import Final, Literal

from pydantic import BaseModel

from prereg.document.evidence import EvidenceResult
from prereg.document.prediction import PredictionResult
from prereg.document.provenance import Provenance
from prereg.document.study import Amendment, Reference, StudyResult
from prereg.figure import Figure

REPORT_FORMAT: Final = 3


class RunReport(BaseModel):
    format: Literal[3]
    provenance: Provenance
    predictions: dict[str, PredictionResult]
    evidence: dict[str, EvidenceResult]
    amendments: list[Amendment]
    reference: Reference
    studies: dict[str, StudyResult] = {}
    legacy_intervals: bool = False
    """Whether the intervals come from methods that depthwall no longer has, and so cannot be recomputed."""

    @property
    def figures(self) -> dict[str, Figure]:
        return {name: figure for result in self.evidence.values() for name, figure in result.figures.items()}

    def get_study_predictions(self, study: str) -> dict[str, PredictionResult]:
        return {id: result for id, result in self.predictions.items() if result.study == study}

    def get_study_evidence(self, study: str) -> dict[str, EvidenceResult]:
        keys = (key for result in self.get_study_predictions(study).values() for key in result.evidence)
        return {key: self.evidence[key] for key in keys if key in self.evidence}

    def get_study_figures(self, study: str) -> dict[str, Figure]:
        """Return the figures that a study's page may name: those of its rules and of its evidence."""
        sources: list[PredictionResult | EvidenceResult] = [
            *self.get_study_predictions(study).values(),
            *self.get_study_evidence(study).values(),
        ]
        return {name: figure for source in sources for name, figure in source.figures.items()}

    def get_notes(self, id: str) -> list[str]:
        """Return a prediction's notes and, for published records, the known faults that affect it."""
        faults = self.reference.faults.get(id, []) if self.provenance.published else []
        fault_notes = [f"published fault: {fault}" for fault in faults]
        return list(dict.fromkeys(self.predictions[id].notes + fault_notes))
