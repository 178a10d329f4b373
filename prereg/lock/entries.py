"""The data that a lock stores. An address is the hash of a part, which is stored once on its own line."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, Field

from prereg.evaluation.exposure_log import get_model_producer
from prereg.verdicts.status import DecisionRule

type Address = str
type ReplyScheme = Literal[1, 2]
"""The synthetic replies. 1 answers every task. 2 samples the tasks, and cuts off or blocks some replies."""


class ModelPin(BaseModel):
    name: str
    revision: str | None = None
    """None if only the name is known, as for a server's model."""
    version: str | None = None
    """The user's own identifier of a server's model or a wrapped function."""

    @property
    def producer(self) -> str:
        return get_model_producer(self.name, self.revision or self.version)


class RecordSchema(BaseModel):
    """The shape of the synthetic records that stand in for one evidence function."""

    seed: int
    levels: dict[str, list[Any]] = {}
    """For each column, the values that the rule filters by. A column without any is boolean."""
    sample_count: int = 2
    text_columns: list[str] = []
    """The columns without levels that hold text in the real records, and so are not boolean."""


class RuleFingerprint(BaseModel):
    """The behaviour of one rule on synthetic records."""

    schemas: dict[str, RecordSchema]
    thresholds: list[str]
    sha256: str
    """The hash of the comparisons, with their estimates, and of the result of each trial."""
    end_to_end: str | None = None
    """The same hash on the records that the evidence makes from synthetic replies, if it is deterministic."""
    error: str | None = Field(None, exclude=True)
    """The first exception, for messages. It is not stored, because it may quote a path."""
    name_error: str | None = Field(None, exclude=True)
    """An undefined name or a failed import, with which the rule would fail on real records too."""


class LegacyTerms(BaseModel):
    """What formats 1 and 2 stored instead of a snapshot and fingerprints."""

    statements: dict[str, list[str]]
    """The locked source text, by module name."""
    design_hashes: dict[str, str] | None = None
    """Set for format 1, which hashed designs differently."""
    files: dict[str, str] = {}
    outside_files: dict[str, str] = {}
    variables: dict[str, str] = {}
    options: dict[str, str] = {}


class Terms(BaseModel):
    statement: str
    exploratory: bool = False
    needs: list[str] = []
    family: tuple[str, int] | None = None
    """The name and size of the family, which set the confidence level."""
    decision_rule: DecisionRule = "point_estimate"
    study_decision_rule: DecisionRule = "interval"
    """The value of `Study.decision_rule`. While it is unchanged, `decision_rule` applies."""
    design: dict[str, Address]
    """The design of each evidence function."""
    declared_model: str | None = None
    model: ModelPin | None = None
    named_models: dict[str, ModelPin] = {}

    sources: dict[str, Address] = {}
    """The text of each Python file, by its path relative to the study."""
    files: Address | None = None
    """The hashes of the study's other files."""
    rules: dict[str, RuleFingerprint | None] = {}
    """By case id. None if the rule is not deterministic."""
    scores: dict[str, dict[str, str]] = {}
    """For each evidence function, the hash of each column that the rule reads, on synthetic replies."""
    reply_scheme: ReplyScheme = 1
    smoke_design: str | None = None
    """If all tasks are generated, the hash of the design at smoke size, which is quick to recompute."""
    legacy: LegacyTerms | None = None

    # For the registration document only.
    rule: list[str] = []
    columns: dict[str, list[str]] = {}
    question: str | None = None

    @property
    def is_partial(self) -> bool:
        """Whether the terms cover only the rule's named code and the design, as in format 1."""
        return bool(self.legacy and self.legacy.design_hashes is not None)


class Entry(BaseModel):
    id: str
    time: str
    depthwall: str
    after: list[str]
    """The hashes of the preceding entries: one or, after a merge, several."""
    terms: Terms | None
    """None if the prediction was withdrawn."""
    reason: str | None = None
    """Set for an amendment."""
    changed: list[str] = []
    post_hoc: str | None = None
    """Why its results were available when it was written, whichever model runs."""
    seen: dict[str, Address] = {}
    """For each producer of results, the traces of the items for which it had results."""
    prior_results: list[str] = []
    """What `seen` means for this prediction, in sentences."""
    continues: str | None = None
    """The hash of an entry with the same behaviour, whose date and marks this one keeps."""
    stops_independently: bool = False
    """Whether a sequential design stops for this prediction without waiting for those locked later."""
    sha256: str = ""

    @property
    def unix_time(self) -> float:
        return datetime.fromisoformat(self.time).timestamp()


class Timestamp(BaseModel):
    after: list[str]
    """The last entries of the lock that was dated."""
    token: str
    """The RFC 3161 token, in base64."""
    time: str
    authority: str
