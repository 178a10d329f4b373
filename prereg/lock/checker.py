"""Compares a study with its lock: its declarations, its design, and the fingerprints of its behaviour."""

import ast
import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any, NamedTuple

from depthwall.errors import DepthwallError
from depthwall.publishing import SecretScanner
from depthwall.seeds import digest
from prereg.evaluation.cases import BoundEvidence, Case
from prereg.evaluation.evaluator import Evaluator
from prereg.evaluation.plan import EvidencePlan
from prereg.evaluation.source_files import SourceFiles
from prereg.lock import migration
from prereg.lock.designs import normalize_design, redact_design
from prereg.lock.entries import ModelPin, RecordSchema, RuleFingerprint, Terms
from prereg.lock.fingerprint import TrialRunner, add_planned_conditions, fingerprint_rule, hash_trial
from prereg.lock.lockfile import Lock
from prereg.lock.replay import PytestSettings
from prereg.lock.run_log import RunLog
from prereg.lock.snapshot import Edits, find_edits, list_edited_dependencies, take_snapshot
from prereg.lock.synthetic_replies import (
    LATEST_SCHEME,
    find_random_columns,
    hash_scores,
    score_synthetic_replies,
)
from prereg.verdicts.status import DecisionRule

AMEND_HINT = "restore it, or record the change with `depthwall amend --reason ...`"
MAX_LISTED_NAMES = 4


class Difference(NamedTuple):
    kind: str
    names: Sequence[str] = ()

    def __str__(self) -> str:
        names, omitted_count = list(self.names[:MAX_LISTED_NAMES]), len(self.names) - MAX_LISTED_NAMES
        names += [f"and {omitted_count} more"] if omitted_count > 0 else []
        return f"{self.kind} ({', '.join(names)})" if names else self.kind


@dataclass(eq=False)
class LockChecker:
    evaluator: Evaluator
    cases: Sequence[Case]
    """Every case of the study, selected or not."""
    source: SourceFiles
    lock: Lock
    run_log: RunLog
    settings: PytestSettings
    is_enforced: bool = True
    """False in the process that replays the locked source."""
    _fingerprints: dict[str, RuleFingerprint | None] = field(default_factory=dict)
    _read_columns: dict[str, set[str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._hash_format1_design = cache(partial(migration.hash_format1_design, self.evaluator))
        self._take_snapshot = cache(partial(take_snapshot, self.source, self.lock))
        self._score_replies = cache(partial(score_synthetic_replies, self.evaluator))
        self._rescore_replies = cache(partial(score_synthetic_replies, self.evaluator))
        """A second pass, with which a new entry leaves out what is not deterministic."""
        self._find_random_columns = cache(partial(find_random_columns, self.evaluator))
        smoke_options = replace(self.evaluator.options, smoke=True)
        self._smoke_evaluator = replace(self.evaluator, options=smoke_options, _plans={})

    def get_terms(self, case: Case) -> Terms | None:
        return self.lock.active_terms.get(case.prediction.id)

    def list_cases(self, id: str) -> list[Case]:
        return [case for case in self.cases if case.prediction.id == id]

    def list_evidence(self, id: str) -> list[BoundEvidence]:
        return list(dict.fromkeys(bound for case in self.list_cases(id) for bound in case.evidence))

    def list_plans(self, id: str) -> list[EvidencePlan]:
        return list(map(self.evaluator.get_plan, self.list_evidence(id)))

    def accepts_any_model(self, id: str) -> bool:
        uses_default_model = any(None in plan.models for plan in self.list_plans(id))
        return uses_default_model and not self.lock.active_terms[id].model

    def get_family(self, case: Case) -> tuple[str, int] | None:
        families = [other.prediction.family for other in self.cases if not other.prediction.exploratory]
        return None if (family := case.prediction.family) is None else (family, families.count(family))

    def get_decision_rule(self, case: Case) -> DecisionRule:
        """A prediction of an older lock keeps the point estimate, although the default has changed."""
        terms, rule = self.get_terms(case), self.evaluator.study.decision_rule
        if terms and not self.is_enforced:  # the replayed source may predate naming the rule
            return terms.decision_rule
        inherited_rule = terms.decision_rule if terms and terms.study_decision_rule == rule else rule
        return case.prediction.decision_rule or inherited_rule

    def get_locked_key(self, case: Case, bound: BoundEvidence, terms: Terms | None = None) -> str:
        """Return the key under which the evidence was locked, which differs if its function was renamed."""
        terms = terms or self.get_terms(case)
        locked_keys = terms.design if terms else {}
        keys = [evidence.key for evidence in self.list_evidence(case.prediction.id)]
        added_keys = [key for key in keys if key not in locked_keys]
        removed_keys = [key for key in locked_keys if key not in keys]
        return dict(zip(added_keys, removed_keys, strict=False)).get(bound.key, bound.key)

    def probe_rule(self, case: Case, run_trial: TrialRunner, *, for_locking: bool) -> None:
        """Fingerprint the rule, if it is locked or about to be. Call this before the other checks."""
        terms = self.get_terms(case)
        locked_rule = terms.rules.get(case.id) if terms else None
        if not (for_locking or (locked_rule and self.is_enforced)):
            return
        schemas, bounds = dict[str, RecordSchema](), {bound.key: bound for bound in case.evidence}

        def is_text(key: str, column: str) -> bool:
            with suppress(Exception):  # a failed dry run is reported with the design
                return any(
                    isinstance(cell, str) for cell in self.evaluator.get_plan(bounds[key]).records[column]
                )
            return False

        run_trials = partial(fingerprint_rule, run_trial, schemas, is_text)
        for seed, bound in enumerate(case.evidence):
            schema = locked_rule.schemas.get(self.get_locked_key(case, bound)) if locked_rule else None
            schemas[bound.key] = (schema or RecordSchema(seed=seed)).model_copy(deep=True)
        if not locked_rule:
            run_trials()  # this also sets up the module, which a dry run may need
            for bound in case.evidence:
                with suppress(Exception):  # a failed dry run is reported with the design
                    add_planned_conditions(schemas[bound.key], self.evaluator.get_plan(bound).records)
        fingerprint, self._read_columns[case.id] = run_trials()
        is_deterministic = locked_rule or run_trials()[0].sha256 == fingerprint.sha256
        self._fingerprints[case.id] = fingerprint if is_deterministic else None
        if (for_locking or (locked_rule and locked_rule.end_to_end)) and self._has_only_replies(case):
            hashes = {
                hash_trial(run_trial, {bound.key: score(bound, LATEST_SCHEME) for bound in case.evidence})
                for score in [self._score_replies, self._rescore_replies][: 2 if for_locking else 1]
            }
            fingerprint.end_to_end = hashes.pop() if len(hashes) == 1 else None

    def _has_only_replies(self, case: Case) -> bool:
        """Whether its records hold no measurement, imported result or generated task, which are slow."""
        terms = self.get_terms(case)
        if not (self._has_design_options() or (terms and terms.smoke_design)):
            with suppress(Exception):  # a failed dry run is reported with the design
                return all(
                    plan.models and not (plan.calls_measure or {"results", "cells"} & plan.design.keys())
                    for plan in map(self.evaluator.get_plan, case.evidence)
                )
        return False

    def _has_design_options(self) -> bool:
        return self.evaluator.options.changes_budgets or self.evaluator.seed != self.evaluator.study.seed

    def is_varied(self, case: Case) -> bool:
        """Whether an option such as --substrate changes the evidence of this case."""
        return bool(self.evaluator.variation) and any(
            bound.parameters or self.evaluator.get_plan(bound).follows_variation for bound in case.evidence
        )

    def is_off_design(self, case: Case) -> bool:
        """Whether the command line moved this locked case away from its design."""
        return self._has_design_options() or (self.is_varied(case) and any(self._compare_design(case)))

    def check_case(self, case: Case) -> None:
        """Raise, before any model is called, if a locked case behaves differently from its lock."""
        if not (self.is_enforced and self.get_terms(case)):
            return
        differences = list(self._compare_rule(case))
        if not (differences or self.evaluator.options.published or self.is_off_design(case)):
            differences = list(self._compare_design(case)) or list(self._compare_end_to_end(case))
        if differences:
            description = " and ".join(map(str, differences))
            raise DepthwallError(f"{case.id} differs from its lock in its {description}: {AMEND_HINT}")

    def list_differences(self, id: str) -> list[Difference]:
        differences: list[Difference] = []
        for case in self.list_cases(id):
            case_differences = [*self._compare_rule(case), *self._compare_design(case)]
            differences += case_differences or self._compare_end_to_end(case)
        return list({str(difference): difference for difference in differences}.values())

    def matches_at_smoke_size(self, id: str) -> bool:
        """Check an unedited prediction on a sample of its generated tasks, which saves drawing them all."""
        terms, cases = self.lock.active_terms.get(id), self.list_cases(id)
        if not (cases and terms and terms.smoke_design) or find_edits(terms, self.source, self.lock, ()):
            return False
        has_same_rules = not any(difference for case in cases for difference in self._compare_rule(case))
        return has_same_rules and self._hash_smoke_design(id) == terms.smoke_design

    def find_edits(self, id: str, terms: Terms) -> Edits:
        data_files = {path for plan in self.list_plans(id) for path in plan.data_files}
        return find_edits(terms, self.source, self.lock, data_files)

    def build_terms(self, id: str, model: ModelPin | None, named_models: dict[str, ModelPin]) -> Terms:
        cases, scanner = self.list_cases(id), SecretScanner()
        plans = {bound: self.evaluator.get_plan(bound) for bound in self.list_evidence(id)}
        sources, files = self._take_snapshot()
        columns = {column for case in cases for column in self._read_columns[case.id]}
        has_generated_tasks = all("cells" in plan.design and not plan.data_files for plan in plans.values())
        designs, scores = {}, {}
        for bound, plan in plans.items():
            designs[bound.key] = self.lock.add_part(redact_design(plan.design, scanner))
            stable_columns = columns - self._find_random_columns(bound)
            first_hashes, second_hashes = (
                hash_scores(plan, score(bound, LATEST_SCHEME), stable_columns, LATEST_SCHEME).items()
                for score in (self._score_replies, self._rescore_replies)
            )
            scores[bound.key] = dict(sorted(first_hashes & second_hashes))
        return Terms(
            **self._describe_declaration(cases[0]),
            design=designs,
            study_decision_rule=self.evaluator.study.decision_rule,
            declared_model=self.evaluator.study.model,
            model=model,
            named_models=named_models,
            sources=sources,
            files=files,
            rules={case.id: self._fingerprints[case.id] for case in cases},
            scores=scores,
            reply_scheme=LATEST_SCHEME,
            smoke_design=self._hash_smoke_design(id) if has_generated_tasks else None,
            rule=scanner.redact_secrets(ast.unparse(self.source.find_rule(cases[0]))).splitlines(),
            columns={bound.key: list(plan.records.columns) for bound, plan in plans.items()},
            question=self.evaluator.study.question,
        )

    def _hash_smoke_design(self, id: str) -> str | None:
        with suppress(Exception):  # evidence need not work at smoke size
            plans = map(self._smoke_evaluator.get_plan, self.list_evidence(id))
            return digest([normalize_design(plan.design) for plan in plans])
        return None

    def _describe_declaration(self, case: Case) -> dict[str, Any]:
        return {
            "statement": case.prediction.statement,
            "exploratory": case.prediction.exploratory,
            "needs": list(case.prediction.needs),
            "family": self.get_family(case),
            "decision_rule": self.get_decision_rule(case),
        }

    def _compare_rule(self, case: Case) -> Iterator[Difference]:
        """Compare what does not depend on the design."""
        id = case.prediction.id
        terms = self.lock.active_terms[id]
        for name, value in self._describe_declaration(case).items():
            is_locked = not terms.is_partial or name in ("statement", "decision_rule")
            if is_locked and getattr(terms, name) != value:
                yield Difference(name)
        if terms.model and terms.declared_model != self.evaluator.study.model:
            yield Difference("model")
        if terms.legacy:
            if names := migration.list_changed_statements(terms, self.source.contents):
                yield Difference("rule", names)
            directory = self.source.directory
            if names := migration.list_changed_inputs(terms.legacy, directory, self.settings.get_option):
                yield Difference("inputs", names)
        elif terms.rules.keys() != {other.id for other in self.list_cases(id)} and not self.is_varied(case):
            yield Difference("parameters")
        elif (expected := terms.rules.get(case.id)) and (actual := self._fingerprints[case.id]):
            details = [f"locked {text}" for text in expected.thresholds if text not in actual.thresholds]
            details += [f"now {text}" for text in actual.thresholds if text not in expected.thresholds]
            if expected.sha256 != actual.sha256:
                errors = [f"on synthetic records: {actual.error}"] if actual.error else []
                yield Difference("rule", errors + (details or ["it decides synthetic records differently"]))

    def _compare_design(self, case: Case) -> Iterator[Difference]:
        """Compare the requests of each evidence function, and then its records on synthetic replies."""
        terms = self.lock.active_terms[case.prediction.id]
        if len(terms.design) != len(self.list_evidence(case.prediction.id)) and not self.is_varied(case):
            yield Difference("design", list(terms.design))
            return
        for bound in case.evidence:
            key, scheme = self.get_locked_key(case, bound), terms.reply_scheme
            if key not in terms.design:
                yield Difference("design", [bound.key])
            elif names := self._list_design_changes(bound, terms.design[key], terms.is_partial):
                yield Difference("design", names)
            elif locked_hashes := terms.scores.get(key):
                records = self._score_replies(bound, scheme)
                hashes = hash_scores(self.evaluator.get_plan(bound), records, locked_hashes, scheme)
                if columns := [name for name in locked_hashes if hashes.get(name) != locked_hashes[name]]:
                    yield Difference("records", [f"{bound.key}.{name}" for name in columns])

    def _list_design_changes(self, bound: BoundEvidence, address: str, is_format1: bool) -> list[str]:
        if is_format1:
            return [] if self._hash_format1_design(bound) == address else [bound.key]
        actual = normalize_design(json.loads(json.dumps(self.evaluator.get_plan(bound).design)))
        expected = normalize_design(self.lock.parts[address])
        parts = {
            name.removesuffix("_sha256")
            for name in actual | expected
            if actual.get(name) != expected.get(name)
        }
        return [f"{bound.key}: {', '.join(sorted(parts))}"] if parts else []

    def _compare_end_to_end(self, case: Case) -> Iterator[Difference]:
        """Compare the evidence and the rule together, once each has passed its own check."""
        id = case.prediction.id
        terms = self.lock.active_terms[id]
        expected, actual = terms.rules.get(case.id), self._fingerprints.get(case.id)
        if expected and actual and expected.end_to_end not in (None, actual.end_to_end):
            yield Difference("rule", ["it decides the records of synthetic replies differently"])
        # A replay reuses replies, so the code that gives them is compared as text until they all exist.
        # A lock that accepts any model always needs more.
        rows = self.run_log.list_rows(case.id, self.lock.get_origin(id))
        if any(not row.missing for row in rows) and not self.accepts_any_model(id):
            return
        for bound in () if terms.legacy else case.evidence:
            if any(choice.provider for choice in self.evaluator.get_plan(bound).models.values()):
                name, edits = bound.evidence.function.__name__, self.find_edits(id, terms)
                if edits and (labels := list_edited_dependencies(name, edits, self.source)):
                    yield Difference("system under test", labels)
