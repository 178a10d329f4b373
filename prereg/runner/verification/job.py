"""The input of a verification, which is passed to the confined process as JSON."""

from pathlib import Path

from pydantic import BaseModel


class VerificationJob(BaseModel):
    report_path: Path
    study_directories: dict[str, Path]
    store_directory: Path
    """A store with this run's texts only. It has no replies if they are not available."""
    scratch_directory: Path
    timestamp_roots: Path | None
    ignored_modules: list[str]
    """The git-ignored modules that a study imports, for which placeholders are imported."""
