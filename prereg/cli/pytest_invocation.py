"""Invokes pytest in this process, to collect or run a study for a command."""

import io
import os
import sys
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pytest

from depthwall.errors import DepthwallError
from prereg.evaluation.library_files import BUILT_IN_STUDIES, is_library
from prereg.evaluation.workers import count_spare_cores
from prereg.plugin import REPORTER_PLUGIN_NAME, RUNNER_PLUGIN_NAME
from prereg.plugin.runner import Runner
from prereg.runner.study_run import StudyRun


def _build_pytest_arguments(study: str | Path | None) -> list[str]:
    """With no `study`, select the built-in studies, isolated from the caller's project."""
    # pytest would rewrite the assertions of every package that comes with a plugin, and some are loaded.
    warning_filter = ["-W", "ignore:Module already imported:pytest.PytestAssertRewriteWarning"]
    if study is not None:
        return [str(study), *warning_filter]
    directory = str(BUILT_IN_STUDIES)
    isolation_options = ["-c", os.devnull, "--rootdir", directory, "--confcutdir", directory]
    return [directory, *warning_filter, *isolation_options, "-p", "no:cacheprovider", "-p", "prereg.plugin"]


def run_studies(arguments: Sequence[str] = ()) -> int:
    """`pytest prereg ...`, with its store and reports in the working directory. Returns the exit status."""
    return int(pytest.main([*_build_pytest_arguments(None), "-p", "prereg.cli.cwd_plugin", *arguments]))


@dataclass(eq=False)
class CommandPlugin:
    """A plugin. Once the study is collected, and run if `runs_rules` is set, it calls `action`."""

    action: Callable[[Runner], Any]
    runs_rules: bool = False
    selected_ids: Collection[str] | None = None
    """If given, only the predictions with these ids run."""
    results: list[Any] = field(default_factory=list)
    error: Exception | None = None
    runner: Runner | None = None
    was_interrupted: bool = False

    def prepare_runner(self, runner: Runner) -> None:
        """Override this to configure the runner before collection."""

    def prepare_study(self, study: StudyRun) -> None:
        """Override this to configure each study after collection."""

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self.was_interrupted = excinfo.type is KeyboardInterrupt

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self.runner = session.config.pluginmanager.getplugin(RUNNER_PLUGIN_NAME)
        if self.runner:
            session.config.pluginmanager.getplugin(REPORTER_PLUGIN_NAME).saves_report = False
            self.runner.options = replace(self.runner.options, spare_core_count=count_spare_cores())
            self.prepare_runner(self.runner)

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        if self.selected_ids is not None:
            items[:] = [item for item in items if item.extra_keyword_matches.intersection(self.selected_ids)]

    @pytest.hookimpl(trylast=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        for study in self.runner.run.studies.values() if self.runner else ():
            self.prepare_study(study)
        session.items[:] = self.runner.cases if self.runner and self.runs_rules else []

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        collection_succeeded = not session.testsfailed
        result = yield
        if self.runner and self.runner.cases and collection_succeeded:
            try:
                self.results.append(self.action(self.runner))
            except Exception as error:
                self.error = error
        return result


@contextmanager
def _isolate_imports() -> Iterator[None]:
    """Unload the study's modules, so that a later invocation in this process imports them again."""
    initial_modules, path = set(sys.modules), list(sys.path)
    try:
        yield
    finally:
        sys.path[:] = path
        for name in sys.modules.keys() - initial_modules:
            file = getattr(sys.modules[name], "__dict__", {}).get("__file__")
            if file and not is_library(file) and not name.startswith("prereg."):
                del sys.modules[name]


def run_with_plugin(study: str | Path | None, plugin: CommandPlugin, options: Sequence[str] = ()) -> Any:
    """Invoke pytest without its output, and return the result of the plugin's `action`."""
    quiet_options = ["-q", "-s", "--tb=short", "--maxfail=0", "-p", "no:cacheprovider", "-n", "0"]
    with _isolate_imports(), redirect_stdout(io.StringIO()) as output:
        pytest.main([*_build_pytest_arguments(study), *options, *quiet_options], plugins=[plugin])
    if plugin.was_interrupted:
        raise KeyboardInterrupt
    if plugin.error:
        raise plugin.error
    if plugin.runner and plugin.runner.usage_error:
        raise DepthwallError(plugin.runner.usage_error)
    if not plugin.results:
        hint = "" if plugin.runner else " Does its conftest.py list prereg.plugin in pytest_plugins?"
        location = study or "the built-in studies"
        raise DepthwallError(
            f"found no predictions in {location}; expected at least one.{hint}\n{output.getvalue()}".strip()
        )
    return plugin.results[0]
