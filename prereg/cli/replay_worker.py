"""The child process of `prereg.lock.replay`. It runs in a directory that holds the locked source."""

import pickle
import sys
from functools import partial
from pathlib import Path

import pytest

from prereg.cli.pytest_invocation import CommandPlugin, run_with_plugin
from prereg.document import EvidenceResult
from prereg.evaluation.cases import BoundEvidence
from prereg.lock.replay import ReplayRequest, ReplayResult
from prereg.plugin.runner import Runner
from prereg.runner.study_run import StudyRun
from prereg.verdicts.decision import describe_error


class _ReplayPlugin(CommandPlugin):
    def __init__(self, request: ReplayRequest) -> None:
        action = self._plan_evidence if request.is_dry_run else self._collect_outcomes
        super().__init__(action, runs_rules=True, selected_ids=request.case_ids)
        self._request = request

    @pytest.hookimpl(specname="pytest_cmdline_main", tryfirst=True)
    def pytest_restore_options(self, config: pytest.Config) -> None:
        vars(config.option).update(self._request.plugin_options)

    def prepare_runner(self, runner: Runner) -> None:
        runner.options, runner.is_dry_run = self._request.options, self._request.is_dry_run
        runner.run.registers_stores = False

    def prepare_study(self, study: StudyRun) -> None:
        study.checker.lock, study.checker.is_enforced = self._request.lock, False
        study.get_reported_evidence = partial(self._replay_evidence, study)

    def _replay_evidence(self, study: StudyRun, bound: BoundEvidence) -> EvidenceResult:
        result, replies = self._request.evidence[bound.key]
        if replies is None:
            return result

        def compute_columns() -> dict[str, list[object]]:
            records = study.evaluator.replay_evidence(bound, replies, result)
            return {name: cells.tolist() for name, cells in records.columns.items()}

        columns = compute_columns()
        if columns != result.records and (repeated_columns := compute_columns()) != columns:
            # The locked source does not reproduce these columns itself, so they cannot be compared.
            if columns["task"] != result.records["task"]:
                return result
            columns |= {
                name: cells
                for name, cells in result.records.items()
                if columns.get(name) != repeated_columns.get(name)
            }
        return result.model_copy(update={"records": columns})

    def _plan_evidence(self, runner: Runner) -> ReplayResult:
        results: ReplayResult = dict.fromkeys(self._request.case_ids)
        for case in runner.cases.values():
            try:
                runner.run.studies[case.directory].checker.list_plans(case.prediction.id)
            except Exception as error:
                results[case.id] = describe_error(error)
        return results

    def _collect_outcomes(self, runner: Runner) -> ReplayResult:
        return {
            id: study.outcomes.get(id) or " ".join(result.notes)
            for study in runner.run.studies.values()
            for id, result in study.results.items()
        }


def serve_request(directory: Path, exchange_path: Path) -> None:
    request: ReplayRequest = pickle.loads(exchange_path.read_bytes())
    options = ["-m", "", "-k", "", "--assert=plain", *(f"-p{name}" for name in request.plugins)]
    try:
        result = run_with_plugin(directory, _ReplayPlugin(request), options)
    except Exception as error:
        causes = [line[1:].strip() for line in str(error).splitlines() if line.startswith("E ")]
        result = dict.fromkeys(request.case_ids, causes[-1] if causes else str(error).partition("\n")[0])
    exchange_path.write_bytes(pickle.dumps(result))


if __name__ == "__main__":
    serve_request(*map(Path, sys.argv[1:]))
