"""Checks that a report was made under its study's lock, and checks the lock's timestamps."""

import math
from collections.abc import Collection
from datetime import datetime
from pathlib import Path

from prereg.document import PredictionResult, RunReport
from prereg.lock.lockfile import RUN_LOG_FILE_NAME, Lock, hash_heads
from prereg.runner.study_run import StudyRun
from prereg.runner.verification.result import MismatchError, VerificationResult
from prereg.verdicts.status import Registration


def rewind_lock(lock: Lock, lock_hash: str | None) -> None:
    """Remove, in memory, the entries that were added after the run."""
    if not lock.truncate_to_hash(lock_hash):
        raise MismatchError(
            f"the report's lock_hash {lock_hash} matches no state of this lock; expected the run's lock"
        )


def note_omitted_predictions(lock: Lock, reported_ids: Collection[str], result: VerificationResult) -> None:
    covered_ids = {*reported_ids, *(id.partition("[")[0] for id in reported_ids)}
    if omitted_ids := [id for id in lock.active_terms if id not in covered_ids]:
        result.notes.append(f"Locked, and not in this report: {', '.join(omitted_ids)}.")


def check_run_log(
    study: StudyRun,
    id: str,
    reported_result: PredictionResult,
    recomputed_result: PredictionResult,
    result: VerificationResult,
) -> None:
    """Check the report against the runs before it, and list those after it. It may weaken the result."""
    if hidden_runs := [
        run for run in recomputed_result.earlier_runs if run not in reported_result.earlier_runs
    ]:
        raise MismatchError(
            f"the run log has an earlier run that the report omits: {hidden_runs[0]};"
            " expected it in `earlier_runs`"
        )
    rows = study.checker.run_log.list_rows(id)
    matching_row = next((row for row in rows if row.time == reported_result.logged), None)
    if matching_row and matching_row.verdict is not reported_result.verdict:
        raise MismatchError(
            f"the report says {reported_result.verdict}, and the run log says {matching_row.verdict};"
            " expected one verdict"
        )
    row = study.resolver.rows_by_id.get(id)
    if matching_row and row and (matching_row.models, matching_row.replies) != (row.models, row.replies):
        raise MismatchError(
            f"its models, replies or measurements are not those in {RUN_LOG_FILE_NAME}: {row.models} with the"
            f" hash {row.replies}; expected {matching_row.models} with {matching_row.replies}"
        )
    if recomputed_result.logged and (reported_result.logged or reported_result.logic) and not matching_row:
        result.unchecked_parts.append(
            f"{id}: its run is not in {RUN_LOG_FILE_NAME}, so earlier runs may be omitted"
        )
        if recomputed_result.registration is Registration.REGISTERED and reported_result.earlier_runs:
            recomputed_result.registration = reported_result.registration
    if id in study.resolver.edit_checker.unchecked_ids:
        result.unchecked_parts.append(f"{id}: its later edits, since the locked source needs a changed file")
    later_rows = {
        (*row.models, row.verdict): row for row in rows if row.time > (reported_result.logged or "")
    }
    result.notes += [f"{id} was run again: {row}." for row in later_rows.values()]


def check_timestamps(lock: Lock, report: RunReport, roots: Path | None, result: VerificationResult) -> None:
    result_times = filter(None, (evidence.first_gathered for evidence in report.evidence.values()))
    first_result_time = min(result_times, default=math.inf)
    for entry in lock.timestamps:
        from prereg.lock.timestamps import check_token  # slow to import

        timestamp = check_token(entry.token, hash_heads(entry.after), roots)
        if timestamp.time != datetime.fromisoformat(entry.time):
            raise MismatchError(
                f"its timestamp was edited to {entry.time}; expected the token's time, {timestamp.time}"
            )
        if roots and not timestamp.trusted:
            raise MismatchError(
                f"its timestamp does not chain to a root in {roots.name}; expected it to hold the root of"
                f" {timestamp.authority}"
            )
        order = "before" if timestamp.time.timestamp() <= first_result_time else "AFTER"
        summary = f"{timestamp.authority} dated the lock {entry.time}, {order} the first result"
        if timestamp.trusted:
            result.checked_parts.append(f"{summary}, under the root {timestamp.root}")
        else:
            root = f"{timestamp.root} is not in Mozilla's current list" if timestamp.root else "is unknown"
            result.unchecked_parts.append(
                f"{summary}, but its root {root}. To trust it, pass it with --roots"
            )
