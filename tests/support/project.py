"""The harness for tests that run a study through pytest and the command line."""

import shutil
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pytest

from prereg.document import load_report
from tests.support.arithmetic_models import sums


def read_study_source(name):
    """The source of a study fixture in tests/support/studies."""
    return (Path(__file__).with_name("studies") / f"{name}.py").read_text()


PLUGIN = 'pytest_plugins = ["prereg.plugin"]\n'
IMPORTS, ANSWERS, COINS = map(read_study_source, ("imports", "sums", "coins"))


@dataclass
class PytestRun:
    exit_status: int
    report_path: Path
    output: pytest.RunResult | None = None

    def __post_init__(self):
        self.report = load_report(self.report_path) if self.report_path.exists() else None

    @cached_property
    def verdicts(self):
        return {id: result.verdict.value for id, result in self.report.predictions.items()}

    @cached_property
    def labels(self):
        """Each verdict with its registration, as the terminal prints it: `refuted (registered)`."""
        return {
            id: f"{result.verdict} ({result.registration})" if result.registration else result.verdict.value
            for id, result in self.report.predictions.items()
        }

    def get_notes(self, id):
        return " ".join(self.report.predictions[id].notes)


class Project:
    """A user's study in its own directory, with sums.csv as its items and scripted arithmetic models."""

    def __init__(self, pytester, depthwall):
        self.pytester, self.depthwall, self.directory = pytester, depthwall, pytester.path / "mine"
        self.last_run = None
        self.write_files({"conftest.py": PLUGIN, "pytest.ini": "[pytest]\n", "sums.csv": sums()})

    def write_files(self, files):
        for name, text in files.items():
            (self.directory / name).parent.mkdir(parents=True, exist_ok=True)
            (self.directory / name).write_text(text)

    def write_study(self, rules, evidence=ANSWERS):
        self.write_files({"test_study.py": IMPORTS + evidence + rules})

    def load_stored_study(self, data_directory):
        """Replace this project with the study and the store that an earlier release wrote."""
        shutil.rmtree(self.directory)
        shutil.copytree(data_directory / "study", self.directory)
        for source in self.directory.glob("*.txt"):
            source.rename(source.with_suffix(""))
        (self.directory / ".depthwall").mkdir()
        shutil.copy(data_directory / "store.sqlite", self.directory / ".depthwall")

    def edit_file(self, name, old, new):
        text = (self.directory / name).read_text()
        assert old in text
        self.write_files({name: text.replace(old, new)})

    def run_command(self, name, *arguments, status=0):
        return self.depthwall(name, self.directory, *arguments, status=status).output

    def lock(self, *arguments, status=0):
        return self.run_command("lock", *arguments, status=status)

    def amend(self, *arguments):
        return self.run_command("amend", "--reason", "We thought again.", *arguments)

    def run(self, *arguments, target="", in_subprocess=False):
        """Run pytest on the study, or on `target`, a file or node id within it."""
        report_path = self.directory / "reports" / "run.json"
        report_path.unlink(missing_ok=True)
        options = ["-p", "tests.support.arithmetic_models", "-p", "no:cacheprovider", "--assert=plain"]
        run_pytest = self.pytester.runpytest_subprocess if in_subprocess else self.pytester.runpytest
        output = run_pytest(self.directory / target, *options, "--json-report-file", report_path, *arguments)
        self.last_run = PytestRun(output.ret, report_path, output)
        return self.last_run

    def clone(self, name="clone"):
        """Continue in a copy without the store and the reports, as after `git clone`."""
        ignore_patterns = shutil.ignore_patterns(".depthwall", "reports")
        self.directory = shutil.copytree(self.directory, self.pytester.path / name, ignore=ignore_patterns)
