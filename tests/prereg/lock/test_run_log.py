"""Later runs under one lock: replications, regrading, and a gate for each new checkpoint."""

import json
import re

import pytest

from tests.support.locks import CONFIRMED, POST_HOC, REFUTED, format_rule
from tests.support.project import ANSWERS, PLUGIN
from tests.support.shared import ROOT

UNSTABLE_MODEL = """
import os, re, pytest
from tests.support.scripted_backend import scripted_model

@pytest.hookimpl(tryfirst=True)
def pytest_prereg_model(store):
    def respond(prompt, seed):
        return str(sum(map(int, re.findall(r"\\d+", prompt))) * int(os.environ["CORRECT"]))
    return scripted_model(store, respond, name="unstable")
"""


@pytest.fixture
def replicated(project, monkeypatch):
    project.write_files({"conftest.py": PLUGIN + UNSTABLE_MODEL})
    project.write_study(format_rule(0.5))
    project.lock()
    monkeypatch.setenv("CORRECT", "0")
    assert project.run().labels == {"H": REFUTED}
    monkeypatch.setenv("CORRECT", "1")
    project.run("--store", project.directory / ".second")
    return project


def test_run_on_new_replies_is_a_replication(replicated):
    assert replicated.last_run.labels == {"H": "confirmed (replication)"}
    assert [run.verdict for run in replicated.last_run.report.predictions["H"].earlier_runs] == ["refuted"]
    assert replicated.run().labels == {"H": REFUTED}


def test_deleted_run_log_is_restored_from_its_copy(replicated):
    (replicated.directory / "prereg.runs").unlink()
    assert replicated.run("--store", replicated.directory / ".third").labels == {
        "H": "confirmed (replication)"
    }
    assert '"verdict":"refuted"' in (replicated.directory / "prereg.runs").read_text()


@pytest.mark.parametrize("forged_fields", [{"registration": "registered"}, {"earlier_runs": []}])
def test_verify_rejects_a_report_that_hides_an_earlier_run(replicated, forged_fields):
    path = replicated.last_run.report_path
    assert "confirmed (replication)" in replicated.depthwall("verify", path, "--unconfined").output
    report = json.loads(path.read_text())
    report["prereg"]["predictions"]["H"] |= forged_fields
    path.write_text(json.dumps(report))
    replicated.depthwall("verify", path, "--unconfined", status=1)


@pytest.mark.parametrize(("pattern", "label"), [("It is", CONFIRMED), ("", "error")])
def test_upgrade_shows_regrading_and_still_compares_fingerprints(project, monkeypatch, pattern, label):
    """Only real replies contain "It is", so that pattern simulates a release with another grader."""
    scorer = "lambda item, answer: os.environ['PATTERN'] in answer"
    project.write_study(format_rule(0.5), ANSWERS.replace('scorers.number("answer")', scorer))
    monkeypatch.setenv("PATTERN", "Paris")
    project.lock()
    project.run()
    monkeypatch.setenv("PATTERN", pattern)
    for module in ("depthwall.versions", "prereg.lock.lockfile", "prereg.lock.run_history"):
        monkeypatch.setattr(f"{module}.VERSION", "99.0")
    assert project.run().labels == {"H": label}
    expected_note = r"earlier run: refuted .*under depthwall" if pattern else "in its records"
    assert re.search(expected_note, project.last_run.get_notes("H"))


def test_manual_gate_registers_each_checkpoint(project):
    manual = (ROOT / "docs/lock.md").read_text().partition("## A gate for CI")[2]
    source = re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1]
    project.write_files(
        {"test_study.py": source.replace("org/released-model", "weak").replace("questions.jsonl", "sums.csv")}
    )
    project.run("--model", "weak")
    project.lock()
    for checkpoint in ("strong", "varied"):
        assert project.run("--model", checkpoint).labels == {"G": CONFIRMED}
    assert [run.models for run in project.last_run.report.predictions["G"].earlier_runs] == [
        ["strong", "weak"]
    ]
    assert project.run("--model", "weak").labels["G"].endswith("(post hoc)")


def test_restoring_an_earlier_lock_after_a_run_is_post_hoc(project):
    project.write_study(format_rule(0.1))
    project.lock()
    draft = {name: (project.directory / name).read_text() for name in ("prereg.lock", "test_study.py")}
    project.edit_file("test_study.py", "0.1", "0.9")
    project.amend()
    assert project.run().labels == {"H": REFUTED}
    project.write_files(draft)
    for _ in range(2):
        assert project.run().labels == {"H": POST_HOC}
        assert "earlier run: refuted" in project.last_run.get_notes("H")
    assert "(post hoc)" in project.depthwall("verify", project.last_run.report_path, "--unconfined").output


def test_merging_an_amendment_after_a_run_is_post_hoc(project):
    project.write_study(format_rule(0.9))
    project.lock()
    main_directory = project.directory
    project.clone("branch")
    project.edit_file("test_study.py", "0.9", "0.1")
    project.amend()
    branch = {name: (project.directory / name).read_text() for name in ("prereg.lock", "test_study.py")}
    project.directory = main_directory
    assert project.run().labels == {"H": REFUTED}
    project.write_files(branch)
    assert project.run().labels == {"H": POST_HOC}


@pytest.mark.parametrize(
    ("store", "label"), [(".depthwall", REFUTED), (".second", "confirmed (replication)")]
)
def test_new_replies_after_a_run_of_another_prediction_are_a_replication(project, monkeypatch, store, label):
    project.write_files({"conftest.py": PLUGIN + UNSTABLE_MODEL})
    project.write_study(format_rule(0.5) + format_rule(0.6, id="B"))
    project.lock()
    monkeypatch.setenv("CORRECT", "0")
    project.run("-k", "B")
    project.edit_file("test_study.py", "0.6", "0.7")
    project.amend()
    monkeypatch.setenv("CORRECT", "1")
    assert project.run("-k", "H", "--store", project.directory / store).labels == {"H": label}
    assert label in project.depthwall("verify", project.last_run.report_path, "--unconfined").output


def test_appends_to_a_run_log_without_its_last_newline(replicated):
    path = replicated.directory / "prereg.runs"
    path.write_text(path.read_text().rstrip())
    for _ in range(2):
        assert replicated.run().labels == {"H": REFUTED}
