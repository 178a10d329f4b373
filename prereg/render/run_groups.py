"""Group the runs that a page presents as one. No model is ever credited with another's results."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from prereg.document import PredictionResult, RunReport
from prereg.document.remarks import list_remarks
from prereg.runs.opening import OpenRun

_MODEL_FIELDS = {"model", "revision", "backend", "details"}
_DESIGN_FIELDS = {"seeds", "smoke", "published"}


@dataclass(eq=False)
class RunGroup:
    """Runs of one model and seed that share no prediction."""

    runs: list[OpenRun]
    title: str = ""

    @property
    def reports(self) -> list[RunReport]:
        return [run.document for run in self.runs]

    @cached_property
    def predictions(self) -> dict[str, PredictionResult]:
        return {id: result for report in self.reports for id, result in report.predictions.items()}

    @property
    def remarks(self) -> list[str]:
        # Each report gets all the predictions, so that a remark on several of them appears once.
        reports = [report.model_copy(update={"predictions": self.predictions}) for report in self.reports]
        return list(dict.fromkeys(remark for report in reports for remark in list_remarks(report)))

    def get_model_label(self, model: object, has_other_groups: bool) -> str:
        """Return the label for a value of the `model` column."""
        if model is None:
            return self.title
        return f"{model} in {self.title}" if has_other_groups and model != self.title else str(model)

    def is_compatible(self, report: RunReport) -> bool:
        """Whether `report` has the same design, no shared prediction and no conflicting records."""
        return all(
            _get_provenance(member, _DESIGN_FIELDS) == _get_provenance(report, _DESIGN_FIELDS)
            and member.predictions.keys().isdisjoint(report.predictions)
            and all(
                member.evidence[key].records == report.evidence[key].records
                for key in member.evidence.keys() & report.evidence.keys()
            )
            for member in self.reports
        )


def _get_provenance(report: RunReport, fields: set[str]) -> dict[str, Any]:
    return report.provenance.model_dump(include=fields)


def _get_model_identity(report: RunReport) -> list[Any]:
    revisions = [(model.get("model"), model.get("revision")) for model in report.provenance.models]
    return [_get_provenance(report, _MODEL_FIELDS), revisions]


def group_runs(runs: Sequence[OpenRun]) -> list[RunGroup]:
    """A run with no model joins a model's group only if no other model is among `runs`."""
    identities = [_get_model_identity(run.document) for run in runs if run.document.provenance.model]
    has_one_model = all(identity == identities[0] for identity in identities)
    groups: list[RunGroup] = []
    for run in runs:
        for group in groups:
            is_same_model = _get_model_identity(group.reports[0]) == _get_model_identity(run.document)
            if (has_one_model or is_same_model) and group.is_compatible(run.document):
                group.runs.append(run)
                break
        else:
            groups.append(RunGroup([run]))
    _assign_titles(groups)
    return groups


def _assign_titles(groups: Sequence[RunGroup]) -> None:
    """Groups with the same title get a suffix: the first attribute in which they all differ."""
    groups_by_title: dict[str, list[tuple[RunGroup, OpenRun]]] = {}
    for group in groups:
        run = max(group.runs, key=lambda run: run.document.provenance.model is not None)
        group.title = run.document.provenance.title
        groups_by_title.setdefault(group.title, []).append((group, run))
    for duplicates in groups_by_title.values():
        if len(duplicates) > 1:
            attributes = [_list_attributes(run, index) for index, (_, run) in enumerate(duplicates, start=1)]
            suffixes = next(
                values for values in zip(*attributes, strict=True) if len(set(values)) == len(values)
            )
            for (group, _), suffix in zip(duplicates, suffixes, strict=True):
                group.title += f" ({suffix})"


def _list_attributes(run: OpenRun, index: int) -> list[str]:
    provenance = run.document.provenance
    seeds = ", ".join(map(str, provenance.seeds.values()))
    revision = (provenance.revision or "unknown")[:7]
    return [
        f"seed {seeds}",
        f"on {provenance.backend}",
        f"revision {revision}",
        run.path.name,
        f"run {index}",
    ]
