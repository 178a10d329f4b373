"""What users stored with commit 3843bf2 opens whole."""

import shutil

import pytest

from prereg.document import load_report
from substrates import load_tasks
from tests.support.shared import ROOT

RELEASED_DIRECTORY = ROOT / "tests/data/released"
MODEL = [
    "--model",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "--engine-arg",
    "dtype=float32",
    "--engine-arg",
    "device=cpu",
]


@pytest.fixture
def released_project(project):
    project.load_stored_study(RELEASED_DIRECTORY)
    return project


def run(project, *arguments):
    project.pytester.runpytest(project.directory, *MODEL, "--json-report-file", "run.json", *arguments)
    return load_report("run.json")


def test_reads_released_task_file(depthwall):
    assert [task.depth for task in load_tasks(RELEASED_DIRECTORY / "tasks.jsonl")] == [2, 2, 2]
    assert [
        row["min_depth"] for row in depthwall("audit", RELEASED_DIRECTORY / "tasks.jsonl", "--json").rows()
    ] == [
        2,
        2,
        2,
    ]


def test_reads_released_report(released_project):
    report = released_project.directory / "reports/run.json"
    prediction = load_report(report).predictions["H1"]
    assert (prediction.verdict, prediction.registration, "the model" in prediction.not_locked) == (
        "confirmed",
        "registered",
        True,
    )
    released_project.depthwall("report", report, "-o", "old.html")
    output = released_project.depthwall("verify", report, status=1).output
    assert (
        "H1: confirmed (registered) follows" in output and "8 replies of attempts were graded again" in output
    )
    assert "FAILS H2" in output and "odds_ratio" in output
    released_project.run_command("register", "-o", "registration.md")


@pytest.mark.slow
def test_released_lock_and_store_remain_valid(released_project):
    for step in ("as released", "after it has been locked again"):
        document = run(released_project)
        prediction = document.predictions["H1"]
        assert (prediction.verdict, prediction.registration) == ("confirmed", "registered"), step
        assert "files and environment variables" in prediction.not_locked
        assert (document.provenance.model_calls, document.provenance.tokens.replies) == (0, 8)
        if step == "as released":
            assert "odds_ratio" in document.predictions["H2"].notes[0]
            released_project.edit_file("test_study.py", '"odds ratio")', '"odds ratio", per=-1)')
            released_project.amend()
            assert "H1 keep" in released_project.lock()
    assert document.predictions["H2"].verdict == "confirmed"
    released_project.edit_file("test_study.py", "BAR = 0.5", "BAR = 0.6")
    assert run(released_project).predictions["H1"].verdict == "error"


def test_released_lock_rejects_changed_rule(released_project):
    released_project.edit_file("test_study.py", "BAR = 0.5", "BAR = 0.6")
    assert "H1: rule" in released_project.lock(status=1)


def test_results_in_an_old_store_make_a_new_lock_post_hoc(released_project):
    (released_project.directory / "prereg.lock").unlink()
    shutil.rmtree(released_project.directory / "reports")
    output = released_project.lock()
    assert "H1 is post hoc" in output and "H2 is post hoc" in output
