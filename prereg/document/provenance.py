"""The models, versions, options and totals of a run."""

from typing import Any

from pydantic import BaseModel

from prereg.document.evidence import TokenCounts


class Provenance(BaseModel):
    model: str | None
    """If the run used several models, all their names. `models` has the details."""
    revision: str | None
    backend: str | None
    details: dict[str, Any]
    versions: dict[str, str]
    seeds: dict[str, int | str]
    lock_hash: str | None
    smoke: bool
    published: bool
    store: str | None
    started: str
    seconds: float
    model_calls: int
    model_loads: int
    tokens: TokenCounts
    models: list[dict[str, Any]] = []
    """Each model's metadata. `unhonoured` lists the settings that its server could not apply."""
    options: list[str] = []
    """The pytest options that affect the results, with no local path or secret."""

    @property
    def title(self) -> str:
        suffix = " (smoke run)" if self.smoke else " (published records)" if self.published else ""
        return (self.model or "No model") + suffix
