"""Runs a prediction with its fixtures on synthetic records, for the lock's fingerprint."""

import io
import logging
from collections.abc import Generator, Mapping
from contextlib import nullcontext, redirect_stderr, redirect_stdout

import pytest
from _pytest.runner import runtestprotocol

from prereg.plugin.file_guard import FileGuard
from prereg.statistics.records import Records
from prereg.verdicts.recorder import AssertionRecorder, use_recorder


class RuleProbe:
    """A plugin. pytest reports nothing of a trial, and its output and log messages are discarded."""

    def __init__(self) -> None:
        self.records: Mapping[str, Records] | None = None
        """Set during a trial: the records that stand in for each evidence function."""
        self._errors: list[BaseException] = []
        self._file_guard = FileGuard()

    def run_trial(
        self, item: pytest.Item, records: Mapping[str, Records], recorder: AssertionRecorder
    ) -> BaseException | None:
        self.records, self._errors, disabled_level = records, [], logging.root.manager.disable
        logging.disable()
        try:
            with use_recorder(recorder), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
                # With its parent as the next item, only function-scoped fixtures are torn down.
                runtestprotocol(item, log=False, nextitem=item.parent)  # type: ignore[arg-type]
        finally:
            logging.disable(disabled_level)
            self.records = None
            item._report_sections.clear()
        return next(iter(self._errors), None)

    def pytest_sessionfinish(self) -> None:
        self._file_guard.remove_empty_files()

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self) -> Generator[None]:
        try:
            with nullcontext() if self.records is None else self._file_guard.revert_writes():
                return (yield)
        except (Exception, pytest.fail.Exception) as error:
            if self.records is None:
                raise
            self._errors.append(error)  # formatting a traceback would take longer than the trial
            return None

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> pytest.TestReport | None:
        if self.records is None:
            return None
        self._errors += [call.excinfo.value] if call.excinfo else []
        outcome = "skipped" if call.excinfo and call.when == "setup" else "passed"
        return pytest.TestReport(item.nodeid, item.location, {}, outcome, None, call.when)  # type: ignore[arg-type]
