"""Records new and changed predictions in a study's lock."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from depthwall.errors import DepthwallError
from depthwall.seeds import digest
from depthwall.text import escape_unprintable
from model_arms.errors import ModelError
from model_arms.generation.model_source import resolve_model_source
from prereg.evaluation.cases import BoundEvidence
from prereg.evaluation.exposure_log import NO_MODEL, UNKNOWN_PRODUCER, describe_producer, is_same_producer
from prereg.evaluation.plan import EvidencePlan
from prereg.evaluation.queries import ModelChoice
from prereg.lock.checker import AMEND_HINT, Difference, LockChecker
from prereg.lock.edit_check import FAILED_REPLAY_KIND
from prereg.lock.entries import ModelPin, Terms, Timestamp
from prereg.lock.exposure import (
    ExposureFinder,
    Exposures,
    describe_seen_tasks,
    is_excludable,
    list_seen_tasks,
    reads_data_file,
)
from prereg.lock.lockfile import hash_heads
from prereg.lock.snapshot import format_diff


@dataclass
class Registrar:
    """Each rule must have been probed. Each public method returns the message for the user."""

    checker: LockChecker
    project_root: Path
    model: str | None = None
    model_version: str | None = None
    _notes: list[str] = field(default_factory=list)
    _sampled_ids: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._lock, self._evaluator = self.checker.lock, self.checker.evaluator
        self._exposure_finder = ExposureFinder(self.project_root, self.checker.run_log)
        self._pin_model = cache(self._resolve_model_pin)
        self._ids = list(dict.fromkeys(case.prediction.id for case in self.checker.cases))
        self._new_ids = [id for id in self._ids if id not in self._lock.latest_entries]

    def check_lock(self, *, full: bool = True) -> str:
        if not (full or self.model) and (ids := list(filter(self.checker.matches_at_smoke_size, self._ids))):
            self._sampled_ids = ids
            self._notes.append("Generated tasks were checked on a sample. A run, or --full, checks them all.")
        self._reject_changes()
        if self._new_ids:
            raise DepthwallError(
                f"not locked: {', '.join(self._new_ids)}; expected `depthwall lock` to add them"
            )
        return self._format_message([f"All {len(self._lock.active_terms)} predictions match the lock."])

    def lock_predictions(self) -> str:
        """Register the predictions that the lock lacks, and fingerprint those of an older format."""
        legacy_ids, lines = [id for id, terms in self._lock.active_terms.items() if terms.legacy], []
        if not self._new_ids and not legacy_ids:
            return self.check_lock()
        self._reject_changes()
        for id in [*legacy_ids, *self._new_ids]:
            self._append_entry(id, keeps_date=id in legacy_ids)
        self._lock.write(self._evaluator.directory)
        if self._new_ids:
            lines.append(f"Locked {', '.join(self._new_ids)}. Commit prereg.lock before you run them.")
        if legacy_ids:
            lines.append(f"{', '.join(legacy_ids)} keep their dates, and are now checked by their behaviour.")
        return self._format_message(lines)

    def amend_predictions(self, reason: str) -> str:
        """Record the predictions that behave differently or, if there are none, the neutral edits."""
        if not reason.strip():
            raise DepthwallError(f"Invalid --reason {reason!r}; expected the reason for the amendment")
        if changes := self._find_changes():
            message = f"Amended {_describe_changes(changes)}."
            for id, differences in changes.items():
                kinds = list(dict.fromkeys(difference.kind for difference in differences))
                if id in self._ids:
                    self._append_entry(id, reason=reason, changed=kinds)
                else:
                    self._lock.append_entry(id, terms=None, reason=reason, changed=kinds)
        elif edited_ids := self._list_edited_ids():
            message = f"Recorded a neutral edit of {', '.join(edited_ids)}, which keep their dates."
            for id in edited_ids:
                self._append_entry(id, keeps_date=True, reason=reason, changed=["neutral"])
        else:
            raise DepthwallError(
                "nothing differs from the lock; expected an edit. `depthwall lock` adds predictions"
            )
        self._lock.write(self._evaluator.directory)
        return self._format_message([message])

    def add_timestamp(self, url: str) -> str:
        from prereg.lock.timestamps import check_token, request_token  # slow to import

        heads = self._lock.heads
        try:
            token = request_token(url, hash_heads(heads))
        except DepthwallError as error:
            raise DepthwallError(f"the lock is written, but has no timestamp: {error}") from error
        timestamp = check_token(token, hash_heads(heads))
        time, authority = timestamp.time.isoformat(), timestamp.authority
        self._lock.add_timestamp(Timestamp(after=heads, token=token, time=time, authority=authority))
        self._lock.write(self._evaluator.directory)
        return f"{authority} dates the lock {time}."

    def _append_entry(self, id: str, *, keeps_date: bool = False, **fields: Any) -> None:
        choices = self._get_model_choices(id)
        named_models = {name: self._pin_named_model(id, name, choices[name]) for name in choices if name}
        default_model = self._pin_default_model(id) if None in choices else None
        terms = self.checker.build_terms(id, default_model, named_models)
        if keeps_date:
            fields["continues"] = self._lock.latest_entries[id].sha256
            fields["seen"] = self._describe_prior_results(id, terms)["seen"]
            if self._lock.active_terms[id].is_partial and fields["seen"]:
                fields["post_hoc"] = "results existed"  # so the limits of format 1 still apply
        else:
            for rule in filter(None, terms.rules.values()):
                if rule.name_error:
                    raise DepthwallError(f"the rule of {id} fails with {rule.name_error}; expected it to run")
            fields |= self._describe_prior_results(id, terms)
            self._notes += fields["prior_results"]
            if reason := fields["post_hoc"]:
                self._notes.append(f"{id} is post hoc: {reason}. Only fresh items can change that.")
            if None in choices and default_model is None:
                self._notes.append(
                    "No model is named, so verdicts will say `any model`. Name one with --model."
                )
        if None in terms.rules.values():
            self._notes.append(f"The rule of {id} is not deterministic, so only its source is locked.")
        self._lock.append_entry(id, terms=terms, **fields)

    def _describe_prior_results(self, id: str, terms: Terms) -> dict[str, Any]:
        """Return the fields of a new entry that record the results which exist already."""
        seen_traces: Exposures = {}
        reasons, notes = list[str](), list[str]()
        for bound in self.checker.list_evidence(id):
            plan = self._evaluator.get_plan(bound)
            exposures = self._exposure_finder.find_exposures(bound.key, plan)
            if reason := self._find_available_results(bound):
                reasons.append(reason)
                exposures |= {} if plan.log_producers else {NO_MODEL: set[str]().union(*plan.traces.values())}
            else:
                notes += _describe_exposures(id, bound.key, plan, terms, exposures)
            for producer, traces in exposures.items():
                seen_traces.setdefault(producer, set()).update(traces)
        return {
            "post_hoc": next(iter(reasons), None),
            "seen": {name: self._lock.add_part(sorted(traces)) for name, traces in seen_traces.items()},
            "prior_results": list(dict.fromkeys(notes)),
        }

    def _find_available_results(self, bound: BoundEvidence) -> str | None:
        """Return why the dry run itself had the results of this evidence, if it did."""
        plan, source = self._evaluator.get_plan(bound), self.checker.source
        if plan.existing_logs:
            return f"{plan.existing_logs[0].name} existed"
        tasks = plan.records.columns["task"]
        if plan.is_complete and (plan.data_files or reads_data_file(bound.evidence.function, tasks, source)):
            return f"the records of {bound.key} followed from existing files, with no model or lab.measure"
        return None

    def _format_message(self, lines: list[str]) -> str:
        return "\n".join(map(escape_unprintable, dict.fromkeys(lines + self._notes)))

    def _list_edited_ids(self) -> list[str]:
        ids = [id for id in self._lock.active_terms if id in self._ids and id not in self._sampled_ids]
        return [id for id in ids if self.checker.find_edits(id, self._lock.active_terms[id])]

    def _find_changes(self) -> dict[str, list[Difference]]:
        ids = [id for id in self._lock.latest_entries if id not in self._sampled_ids]
        return {id: differences for id in ids if (differences := self._list_differences(id))}

    def _list_differences(self, id: str) -> list[Difference]:
        entry = self._lock.latest_entries[id]
        if (terms := entry.terms) is None:
            return [Difference("restored")] if id in self._ids else []
        if id not in self._ids:
            return [Difference("removed")]
        differences = self.checker.list_differences(id)
        if None in self._get_model_choices(id) and not terms.is_partial and self._has_model_change(id, terms):
            differences.append(Difference("model"))
        diff_hash = self._evaluator.open_store().get(FAILED_REPLAY_KIND, entry.sha256)
        if diff_hash and not differences:
            edits = self.checker.find_edits(id, terms)
            if diff_hash == digest(list(format_diff(edits, self._evaluator.directory))):
                return [Difference("files", [path.name for path in edits])]
        return differences

    def _has_model_change(self, id: str, terms: Terms) -> bool:
        if self.model or self.model_version:
            return self._pin_default_model(id) != terms.model
        return terms.model is None and terms.declared_model != self._evaluator.study.model

    def _reject_changes(self) -> None:
        if changes := self._find_changes():
            description = _describe_changes(changes)
            raise DepthwallError(f"predictions differ from the lock: {description}. For each, {AMEND_HINT}")
        if ids := ", ".join(self._list_edited_ids()):
            self._notes.append(f"Files changed after locking {ids}; runs will replay the locked source.")

    def _get_model_choices(self, id: str) -> dict[str | None, ModelChoice]:
        return {name: choice for plan in self.checker.list_plans(id) for name, choice in plan.models.items()}

    def _pin_default_model(self, id: str) -> ModelPin | None:
        """Return the model of `--model`, else the one that is locked already, else the study's."""
        declared_name, active_terms = self._evaluator.study.model, self._lock.active_terms
        if version := self.model_version:
            if not (name := self.model or declared_name):
                raise DepthwallError(
                    f"--model-version {version!r} has no model; expected --model or Study(model=)"
                )
            return ModelPin(name=name, version=version)
        if self.model:
            return self._pin_model(self.model)
        for terms in filter(None, [active_terms.get(id), *reversed(active_terms.values())]):
            if terms.model and terms.declared_model == declared_name:
                return terms.model
        resolve_path = self._evaluator.model_resolver.resolve_model_path
        return self._pin_model(declared_name, resolve_path(declared_name)) if declared_name else None

    def _pin_named_model(self, id: str, name: str, choice: ModelChoice) -> ModelPin:
        if version := getattr(choice.provider or choice.spec, "version", None):
            return ModelPin(name=name, version=version)
        if (terms := self._lock.active_terms.get(id)) and name in terms.named_models:
            return terms.named_models[name]
        is_local = not (choice.spec.server or choice.provider)
        return self._pin_model(name, choice.spec.name) if is_local else ModelPin(name=name)

    def _resolve_model_pin(self, name: str, location: str | None = None) -> ModelPin:
        is_absolute = Path(name).is_absolute()
        try:
            source = resolve_model_source(location or name, self._evaluator.open_store())
        except ModelError:
            name = Path(name).name if is_absolute else name
            self._notes.append(f"{name} is neither a directory nor on the Hub, so only its name is locked.")
            return ModelPin(name=name)
        is_relative_path = location and not source.commit and not is_absolute
        return ModelPin(name=name if is_relative_path else source.name, revision=source.revision)


def _describe_exposures(
    id: str, key: str, plan: EvidencePlan, terms: Terms, exposures: Exposures
) -> Iterator[str]:
    """Yield a sentence for each producer whose results may count against the prediction `id`."""
    pins = [(None, terms.model), *terms.named_models.items()]
    producers = [pin.producer for name, pin in pins if pin and name in plan.evaluated_models]
    producers += [] if plan.models else [NO_MODEL]
    for producer, traces in exposures.items():
        is_unpinned = None in plan.evaluated_models and not terms.model and describe_producer(producer)
        is_pinned = any(is_same_producer(producer, pinned_producer) for pinned_producer in producers)
        if is_unpinned or is_pinned or producer == UNKNOWN_PRODUCER:
            tasks = list_seen_tasks(plan, traces)
            scope = f" for {describe_producer(producer)}" if is_unpinned else ""
            summary = f"{scope}: {describe_seen_tasks(tasks, key)}"
            if is_excludable(tasks, plan):
                yield f"{id} stays registered{summary}, and its verdict will leave those out."
            else:
                remedy = "Only fresh items" + (" or another --model" if is_unpinned else "")
                yield f"{id} is post hoc{summary}. {remedy} can change that."


def _describe_changes(changes: dict[str, list[Difference]]) -> str:
    return "; ".join(f"{id}: {', '.join(map(str, differences))}" for id, differences in changes.items())
