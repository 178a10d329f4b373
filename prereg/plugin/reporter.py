"""The hooks that finish a run: the JSON report, the table of verdicts and the exit status."""

import json
import os
from collections.abc import Generator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pytest

from depthwall.files import open_atomically
from prereg.document import RunReport, is_report
from prereg.evaluation.paths import REPORTS_DIRECTORY
from prereg.lock.lockfile import LOCK_FILE_NAME, RUN_LOG_FILE_NAME
from prereg.plugin.runner import Runner
from prereg.render.terminal import format_summary
from prereg.runs.redaction import encode_report
from prereg.verdicts.status import Verdict, get_exit_status

PROGRESS_LETTERS = {Verdict.REFUTED: "F", Verdict.ERROR: "E", Verdict.INCONCLUSIVE: "?", Verdict.STOPPED: "s"}
VERDICT_COLOURS = {
    Verdict.CONFIRMED: "green",
    Verdict.REFUTED: "red",
    Verdict.ERROR: "red",
    Verdict.INCONCLUSIVE: "yellow",
    Verdict.STOPPED: "yellow",
}
DEFAULT_JSON_REPORT_FILE = ".report.json"
"""pytest-json-report's default."""


def _is_json_report(path: Path) -> bool:
    try:
        return {"created", "exitcode", "summary"}.issubset(json.loads(path.read_bytes()).keys())
    except OSError, ValueError, AttributeError:
        return False


def _check_replaceable(path: Path) -> None:
    if path.name in (LOCK_FILE_NAME, RUN_LOG_FILE_NAME) or path.suffix == ".py" or path.is_dir():
        raise pytest.UsageError(
            f"--json-report-file: {path} is a lock, a Python file or a directory; expected a report's path"
        )
    if path.is_file() and path.stat().st_size and not _is_json_report(path):
        raise pytest.UsageError(
            f"--json-report-file: {path} is not a report, so it will not be replaced; expected a new path"
            " or an earlier report's"
        )


class Reporter:
    def __init__(self, config: pytest.Config, runner: Runner) -> None:
        self.config, self.runner = config, runner
        self.document: RunReport | None = None
        self.saves_report = True
        self._worker_outputs: list[dict[str, Any]] = []
        self._has_other_failures = False
        self._json_report: dict[str, Any] = {}
        self._save_message = ""
        option = config.option
        self._json_report_requested, option.json_report = option.json_report, True
        if not self._json_report_requested:  # captured output can hold anything, and reports get shared
            option.json_report_omit = ["collectors", "keywords", "log", "streams", "traceback", "warnings"]
        self._path: str | None = option.json_report_file
        if self._path and (self._path != DEFAULT_JSON_REPORT_FILE or self._json_report_requested):
            _check_replaceable(Path(self._path))

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        if "depthwall" in getattr(node, "workeroutput", {}):
            self._worker_outputs.append(node.workeroutput["depthwall"])

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._has_other_failures |= report.failed and not hasattr(report, "verdict")

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, str] | None:
        if not hasattr(report, "verdict"):
            return None
        verdict = Verdict(report.verdict)
        category = "error" if verdict is Verdict.ERROR else report.outcome
        return category, PROGRESS_LETTERS.get(verdict, "."), verdict.upper()

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None]:
        project_root = self._collect_results(session) if self.saves_report else None
        if self.document is None or project_root is None:
            holds_run_report = self._path and is_report(self._path)
            if holds_run_report or not self._json_report_requested:
                self.config.option.json_report_file = None
            return (yield)
        if session.exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
            verdicts = [result.verdict for result in self.document.predictions.values()]
            session.exitstatus = get_exit_status([Verdict.ERROR] if self._has_other_failures else verdicts)
        self.config.option.json_report_file = None  # it is saved atomically below
        yield
        if self._path == DEFAULT_JSON_REPORT_FILE:
            self._path = os.path.relpath(
                project_root / REPORTS_DIRECTORY / f"run-{datetime.now(UTC):%Y%m%d-%H%M%S-%f}.json"
            )
        if self._path and not self._save_report(Path(self._path), self.document):
            session.exitstatus = get_exit_status([Verdict.ERROR])  # a run with no report must not be green

    @pytest.hookimpl(optionalhook=True)
    def pytest_json_modifyreport(self, json_report: dict[str, Any]) -> None:
        self._json_report = json_report

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self.document is None:
            return
        terminalreporter.write_sep("=", "verdicts")
        for text, verdict in format_summary(self.document):
            markup = {VERDICT_COLOURS[verdict]: True} if verdict in VERDICT_COLOURS else {}
            terminalreporter.write_line(text, bold=verdict is not None, **markup)
        terminalreporter.write_line(self._save_message)

    def _collect_results(self, session: pytest.Session) -> Path | None:
        """Set `document`, and return the project root under which it is saved."""
        if not self._worker_outputs:
            self.document = self.runner.build_report()
            return self.runner.project_root if self.document else None
        worker_output = max(self._worker_outputs, key=lambda output: output["verdict_count"])
        if worker_output["usage_error"]:
            session.exitstatus = pytest.ExitCode.USAGE_ERROR
            self.config.get_terminal_writer().line(f"\n{worker_output['usage_error']}")
        if worker_output["document"]:
            self.document = RunReport.model_validate(json.loads(worker_output["document"]))
        return Path(worker_output["project_root"])

    def _save_report(self, path: Path, document: RunReport) -> bool:
        report = self._json_report | {"root": ".", "prereg": document.model_dump(mode="json")}
        text = encode_report(report, self.config.option.json_report_indent)
        try:
            with open_atomically(path) as file:
                file.write(text)
        except OSError as error:
            self._save_message = f"could not save report: {error}"
            return False
        self._save_message = f"report saved to: {path}"
        return True
