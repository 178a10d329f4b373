"""The part of `verify` that runs a study's code. As a script, it prints its result as JSON."""

import io
import json
import os
import sys
from collections.abc import Iterator
from contextlib import chdir, redirect_stderr
from dataclasses import asdict, replace
from pathlib import Path

import pytest

from depthwall.errors import DepthwallError
from prereg.cli import placeholder_plugin
from prereg.cli.pytest_invocation import CommandPlugin, run_with_plugin
from prereg.document import RunReport, load_report
from prereg.evaluation.paths import find_project_root
from prereg.plugin.runner import Runner
from prereg.runner.study_run import StudyRun
from prereg.runner.verification.job import VerificationJob
from prereg.runner.verification.result import VerificationResult
from prereg.runner.verification.verifier import StudyVerifier
from prereg.runs.archive import is_contained_path

_DESIGN_OPTIONS = ("--thinking-budget", "--answer-budget")


class _VerificationPlugin(CommandPlugin):
    def __init__(self, verifier: StudyVerifier, is_confined: bool) -> None:
        super().__init__(
            lambda runner: verifier.check_results(list(runner.run.studies.values())),
            runs_rules=True,
            selected_ids=verifier.predictions,
        )
        self._verifier, self._is_confined = verifier, is_confined

    def prepare_runner(self, runner: Runner) -> None:
        if self._verifier.report.provenance.published:
            runner.options = replace(runner.options, published=Path())
        if self._is_confined:  # a process pool needs semaphores in /dev/shm
            runner.options = replace(runner.options, spare_core_count=1)
        runner.run.registers_stores = False

    def prepare_study(self, study: StudyRun) -> None:
        self._verifier.attach_to_study(study)


def _list_design_options(report: RunReport, study_name: str, directory: Path) -> Iterator[str]:
    """The report is untrusted, so only the options that determine the design are taken from it."""
    provenance = report.provenance
    if not provenance.published:
        yield f"--seed={report.studies[study_name].seed}"
    if provenance.smoke:
        yield "--smoke"
    for option in provenance.options:
        flag, _, value = option.partition("=")
        if flag in _DESIGN_OPTIONS:
            yield option
        elif flag == "--substrate":
            local_file = directory / Path(value).name
            yield f"{flag}={local_file if local_file.is_file() else local_file.name}"


def _prepare_working_directory(directory: Path, relative_path: str, link_root: Path) -> Path:
    """Return a directory from which `relative_path` leads to the study, as it did during the run."""
    parts = Path(relative_path).parts
    if not parts or not is_contained_path(relative_path):
        return directory
    ancestor = directory.parents[len(parts) - 2] if len(parts) > 1 else directory
    if ancestor.name == parts[0]:
        return ancestor.parent
    # A bundle or a clone has another name for the project's own directory.
    link_root.mkdir()
    (link_root / parts[0]).symlink_to(ancestor)
    return link_root


def run_job(job: VerificationJob, is_confined: bool = False) -> VerificationResult:
    report, result = load_report(job.report_path), VerificationResult()
    for id, prediction in report.predictions.items():
        if prediction.study not in report.studies:
            result.failures.append(f"{id}: its study {prediction.study!r} is not in the report")
    for index, (name, directory) in enumerate(job.study_directories.items()):
        verifier = StudyVerifier(report, name, job.store_directory, job.timestamp_roots, result)
        if not verifier.predictions:
            continue
        # Tasks are generated again in an empty store, since the author's cannot be trusted.
        store_option = f"--store={job.scratch_directory / 'tasks'}"
        options = [*_list_design_options(report, name, directory), store_option, "-m", "", "-k", ""]
        # Without a settings file, pytest would start collecting at an ancestor that the sandbox hides.
        options.append(f"--rootdir={find_project_root(directory, directory)}")
        options += ["-p", placeholder_plugin.__name__]
        options += [] if is_confined else ["--unconfined"]
        working_directory = _prepare_working_directory(
            directory, report.studies[name].path_from_working_directory, job.scratch_directory / f"cwd{index}"
        )
        with chdir(working_directory), pytest.MonkeyPatch.context() as patch:
            patch.setenv(placeholder_plugin.MODULES_VARIABLE, " ".join(job.ignored_modules))
            try:
                with redirect_stderr(io.StringIO()) as log:  # where pytest reports a failing conftest.py
                    run_with_plugin(directory, _VerificationPlugin(verifier, is_confined), options)
            except DepthwallError as error:
                summary, *details = f"{name}: {error}\n{log.getvalue()}".splitlines()
                result.failures.append(summary)
                result.notes += details
    return result


def main() -> None:
    with os.fdopen(os.dup(1), "w") as output:
        os.dup2(2, 1)  # so that nothing that the study prints is mixed with the result
        result = run_job(VerificationJob.model_validate_json(sys.argv[1]), is_confined=True)
        json.dump(asdict(result), output)


if __name__ == "__main__":
    main()
