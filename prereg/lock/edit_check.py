"""Decides whether the edits made since the lock were neutral, by replaying the locked source."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from depthwall.errors import DepthwallError
from depthwall.seeds import digest
from model_arms.questions import Reply
from prereg.document import EvidenceResult, PredictionResult
from prereg.evaluation.cases import Case
from prereg.lock.checker import AMEND_HINT, LockChecker
from prereg.lock.entries import Entry, Terms
from prereg.lock.replay import ReplayRequest, ReplayResult, replay_locked_source
from prereg.lock.run_log import RuleOutcome
from prereg.lock.snapshot import Edits, format_diff

FAILED_REPLAY_KIND = "failed replay"
"""The store kind that tells `amend` which edits changed a result."""


@dataclass(eq=False)
class EditChecker:
    checker: LockChecker
    evidence: Mapping[str, EvidenceResult]
    load_replies: Callable[[EvidenceResult], list[Reply] | None]
    is_live: bool
    """False while a report is verified, which repeats no measurement and trusts no earlier replay."""
    _outcomes: dict[str, ReplayResult] = field(default_factory=dict)
    """By the hash of the snapshot and its edits."""
    unchecked_ids: set[str] = field(default_factory=set)
    """The cases whose locked source cannot run, and whose outcome was compared only with the run log."""

    def check_locked_source(self, case: Case) -> None:
        """Raise, before any model is called, if the replay that will follow a new run cannot start."""
        checker, terms = self.checker, self.checker.get_terms(case)
        if not (terms and checker.is_enforced and self.is_live) or checker.evaluator.options.published:
            return
        id = case.prediction.id
        has_run = checker.run_log.list_rows(case.id, checker.lock.get_origin(id))
        if checker.is_off_design(case) or (has_run and not checker.accepts_any_model(id)):
            return
        edits = checker.find_edits(id, terms)
        if edits and (error := self._replay_case(case, terms, edits, is_dry_run=True)):
            raise _create_edit_error(case, edits, f"the locked source fails: {error}")

    def check_edits(
        self,
        case: Case,
        result: PredictionResult,
        outcome: RuleOutcome,
        is_repeat: bool,
        precedes_results: Callable[[Entry], bool],
    ) -> str | None:
        """Compare `outcome` with that of the last source that was locked before the first result.

        It adds the diff to `result`. If `is_repeat`, an earlier run logged this outcome. A difference raises
        if the edit is not in the lock; if it was amended as neutral, the difference is returned.
        """
        checker, id, directory = self.checker, case.prediction.id, self.checker.source.directory
        entries = checker.lock.list_equivalent_entries(id)
        snapshots = [(entry, entry.terms) for entry in entries if entry.terms and entry.terms.files]
        if not snapshots:
            return None
        _, terms = next((pair for pair in snapshots[:0:-1] if precedes_results(pair[0])), snapshots[0])
        if not (edits := checker.find_edits(id, terms)):
            return None
        result.source_diff = list(format_diff(edits, directory))
        file_names = ", ".join(sorted(path.name for path in edits))
        expected = outcome if is_repeat and self.is_live else self._replay_case(case, terms, edits)
        if isinstance(expected, str) and is_repeat:
            self.unchecked_ids.add(case.id)
            return None
        if isinstance(expected, str):
            failure = f"the locked source fails: {expected}"
        elif expected and (difference := outcome.describe_difference(expected)):
            failure = f"the locked source gives {difference}"
        else:
            result.notes.append(
                f"edited since the lock, with no effect on this result, given its replies: {file_names}"
            )
            return None
        if not (unrecorded_edits := checker.find_edits(id, snapshots[-1][1])):
            return failure
        diff_hash = digest(list(format_diff(unrecorded_edits, directory)))
        checker.evaluator.open_store().replace_many(FAILED_REPLAY_KIND, {entries[-1].sha256: diff_hash})
        raise _create_edit_error(case, edits, failure)

    def _replay_case(
        self, case: Case, terms: Terms, edits: Edits, *, is_dry_run: bool = False
    ) -> RuleOutcome | str | None:
        """One process replays every case of this snapshot whose evidence is evaluated, or plans them all."""
        checker, settings = self.checker, self.checker.settings
        key = digest(terms.sources, terms.files, sorted(map(str, edits)), is_dry_run)
        outcomes = self._outcomes.setdefault(key, {})
        if case.id not in outcomes:
            options = replace(checker.evaluator.options, store=checker.evaluator.open_store().directory)
            request = ReplayRequest(
                [], {}, checker.lock, options, settings.plugins, settings.options, is_dry_run
            )
            for candidate in filter(checker.get_terms, checker.cases):
                entries = checker.lock.list_equivalent_entries(candidate.prediction.id)
                matches = [
                    entry.terms for entry in entries if entry.terms and entry.terms.sources == terms.sources
                ]
                is_evaluated = all(bound.key in self.evidence for bound in candidate.evidence)
                if matches and (is_dry_run or is_evaluated) and candidate.id not in outcomes:
                    self._add_case(request, candidate, matches[0])
            outcomes |= replay_locked_source(request, terms, edits, checker.source, settings.environment)
        return outcomes.get(case.id, f"it has no prediction {case.id}")

    def _add_case(self, request: ReplayRequest, case: Case, terms: Terms) -> None:
        request.case_ids.append(case.id)
        for bound in () if request.is_dry_run else case.evidence:
            result, key = self.evidence[bound.key], self.checker.get_locked_key(case, bound, terms)
            if self.checker.evaluator.get_plan(bound).calls_measure and not self.is_live:
                request.evidence[key] = result, None
            elif key not in request.evidence:
                request.evidence[key] = result, self.load_replies(result) if result.tokens.replies else []


def _create_edit_error(case: Case, edits: Edits, failure: str) -> DepthwallError:
    names = ", ".join(sorted(path.name for path in edits))
    return DepthwallError(
        f"{case.id} differs from its lock in its files ({names}), and {failure}: {AMEND_HINT}"
    )
