"""What a report records about each study: its page, its amendments and its published results."""

from pydantic import BaseModel

from prereg.figure import Figure
from prereg.presentation import Page
from prereg.verdicts.status import Verdict


class Amendment(BaseModel):
    id: str
    time: str
    reason: str
    changed: list[str]

    def __str__(self) -> str:
        return f"{self.id} was amended on {self.time[:10]} ({', '.join(self.changed)}): {self.reason}"


class Reference(BaseModel):
    """Published results, as recomputed from their records."""

    label: str | None = None
    """The name of the published model, for legends."""
    credit: str | None = None
    faults: dict[str, list[str]] = {}
    """For each prediction, the known faults of the published run that affect it."""
    verdicts: dict[str, Verdict] = {}
    figures: dict[str, Figure] = {}


class StudyResult(BaseModel):
    """One study of a run."""

    folder: str
    """The study's directory, relative to the project root; only its name if it lies outside the root."""
    lock_hash: str | None
    seed: int | str | None
    page: Page
    not_run: dict[str, str] = {}
    """The statement of each locked prediction that this run did not select, by id."""
    data_files: list[str] = []
    """The item files and logs in the project that the run read, relative to the study's directory."""
    path_from_working_directory: str = "."
    """The study's directory, relative to the run's working directory if that was above it in the project."""
