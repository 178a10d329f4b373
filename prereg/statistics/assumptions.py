"""The assumptions about a model that `depthwall power` simulates."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from depthwall.errors import DepthwallError
from prereg.statistics.column_store import Mask
from prereg.statistics.records import Records

MIN_SHARED_TASKS = 10


@dataclass(frozen=True)
class Assumption:
    """`condition=stepwise,level=hard:0.45` is the probability that such a task is solved.

    `measure=COLUMN` applies it to another Boolean column, and `MEAN~SD` to a normally distributed one.
    """

    text: str
    filters: Mapping[str, str]
    measure: str
    mean: float
    deviation: float | None = None

    @classmethod
    def parse(cls, text: str) -> Assumption:
        filter_text, _, distribution = text.rpartition(":")
        try:
            # A value may contain spaces and commas, so only those before a `NAME=` separate filters.
            parts = re.split(r"[,\s]+(?=[^,\s=]+=)", filter_text.strip(", "))
            filters = dict(part.split("=", 1) for part in parts if part)
            mean, deviation = _parse_distribution(distribution)
        except ValueError:
            raise DepthwallError(
                f"Invalid --assume {text!r}; expected COLUMN=VALUE,...:RATE with a rate from 0 to 1,"
                " or measure=COLUMN,...:MEAN~SD for a number"
            ) from None
        measure = filters.pop("measure", "success")
        if measure == "success" and deviation is not None:
            raise DepthwallError(f"Invalid --assume {text!r}: success is a bool; expected measure=COLUMN")
        return cls(text, filters, measure, mean, deviation)

    def match_rows(self, records: Records) -> Mask:
        """It applies to the model's rows, unless it names a condition or matches only computed rows."""
        mask = np.ones(len(records), bool)
        for name, value in self.filters.items():
            cells = records.columns.get(name, [None] * len(records))
            mask &= np.array([str(cell).lower() == value.lower() for cell in cells], bool)
        model_mask = mask & is_model_row(records)
        return mask if "condition" in self.filters or (self.filters and not model_mask.any()) else model_mask


def _parse_distribution(text: str) -> tuple[float, float | None]:
    if "~" not in text:
        if not 0 <= float(text) <= 1:
            raise ValueError(text)
        return float(text), None
    mean, deviation = map(float, text.split("~"))
    if not (math.isfinite(mean) and 0 <= deviation < math.inf):
        raise ValueError(text)
    return mean, deviation


def is_model_row(records: Records) -> Mask:
    return records.columns["asked"].astype(bool) if "asked" in records.table else np.zeros(len(records), bool)


def measure_correlation(evidence: Iterable[Records]) -> float | None:
    """Return the mean correlation of per-task success over all pairs of conditions and models."""
    arms = []
    for records in (records for records in evidence if records.has("success")):
        models = records.columns["model"] if records.has("model") else np.full(len(records), None)
        for condition, model in dict.fromkeys(zip(records.columns["condition"], models, strict=True)):
            arm = records.take((records.columns["condition"] == condition) & (models == model))
            arms.append({task: sum(values) / len(values) for task, values in arm.by_task().items()})
    correlations = []
    for left, right in combinations(arms, 2):
        pairs = np.array([(value, right[task]) for task, value in left.items() if task in right])
        if len(pairs) >= MIN_SHARED_TASKS and pairs.std(axis=0).all():
            correlations.append(np.corrcoef(pairs.T)[0, 1])
    return max(float(np.mean(correlations)), 0) if correlations else None
