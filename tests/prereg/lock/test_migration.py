"""Stored locks keep their dates and marks, and still reject a changed threshold."""

import pytest

from prereg.lock.lockfile import Lock
from tests.support.shared import ROOT

FORMAT2 = ROOT / "tests/data/format2"


@pytest.fixture
def study(project):
    project.load_stored_study(FORMAT2)
    return project


@pytest.mark.parametrize(
    "edit",
    [
        ("test_study.py", "THRESHOLD = 0.5", "THRESHOLD = 0.4"),
        ("test_study.py", "rate() >= THRESHOLD", "rate() >= THRESHOLD / 2"),
        ("test_study.py", "\n\n@evidence", "THRESHOLD /= 2\n\n@evidence"),
        ("test_study.py", "\n\n@evidence", "from math import pi as THRESHOLD\n\n@evidence"),
        ("test_study.py", "number only", "sum only"),
        ("limit.json", "0.9", "0.0"),
    ],
)
def test_rejects_changed_threshold_or_design(study, edit):
    study.edit_file(*edit)
    assert "differ from the lock" in study.lock("--check", status=1)


def test_upgrade_keeps_dates_marks_and_decision_rule(study, forked_replay):
    def verify_report():
        output = study.depthwall("verify", study.directory / "reports/run.json", "--unconfined").output
        assert "H1: confirmed (registered)" in output and "H3: confirmed (post hoc)" in output

    study.edit_file("test_study.py", "(answers):", '(answers: Records):\n    """A docstring."""')
    study.edit_file("test_study.py", "import json", "import json, re\nUNUSED = 1")
    verify_report()
    assert "H1, H2, H3 keep their dates" in study.lock()
    study.edit_file("test_study.py", "THRESHOLD", "MINIMUM")
    study.edit_file("test_study.py", "Study(", 'Study(decision_rule="point_estimate", ')
    assert "neutral" in study.amend()
    verify_report()
    assert {terms.decision_rule for terms in Lock.read(study.directory).active_terms.values()} == {
        "point_estimate"
    }


def test_format3_fingerprints_are_stable_across_releases(project, monkeypatch):
    """If this fails, a change to a scorer, an estimator or the synthetic data has broken users' locks."""
    for name in ("prereg.lock", "test_study.py.txt"):
        project.write_files({name.removesuffix(".txt"): (ROOT / "tests/data/format3" / name).read_text()})
    terms = Lock.read(project.directory).active_terms
    assert [terms[id].reply_scheme for id in ("H1", "H2")] == [1, 2] and terms["H2"].rules["H2"].end_to_end
    for module in ("depthwall.versions", "prereg.lock.lockfile", "prereg.lock.run_history"):
        monkeypatch.setattr(f"{module}.VERSION", "99.0")
    assert "All 2 predictions match" in project.lock("--check")
    project.edit_file("test_study.py", "assert direct.share()", "assert polite.share()")
    assert "H1: rule (it decides synthetic records differently)" in project.lock("--check", status=1)


def test_bundle_whose_sequential_predictions_stop_together_verifies(depthwall):
    output = depthwall("verify", ROOT / "tests/data/format3/sequential.zip", "--unconfined").output
    assert "a stopped where its design says, at 253 items" in output and output.endswith("Verified.\n")


def test_older_report_that_omitted_missing_samples_verifies(depthwall):
    output = depthwall("verify", FORMAT2 / "missing_samples.zip", "--unconfined").output
    assert "H1: confirmed (registered)" in output and "results has 40 records with no grade" in output
