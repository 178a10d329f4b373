"""A replay cannot check the code that gives the replies, so that code is locked as text."""

import pytest

from tests.support.locks import CONFIRMED, REFUTED, format_rule

EVIDENCE = """
import arithmetic

def respond(messages):
    if messages[0]["content"] in os.environ.get("FAILING_PROMPTS", ""):
        raise ConnectionError
    return arithmetic.add_numbers(messages[0]["content"], offset=0)

@evidence
def answers(lab):
    system = lab.wrap_function(respond, version="1")
    return system.answer("direct", lab.items("sums.csv"), "{question}", scorers.number("answer"))
"""
HELPER = """
import pathlib, re
MAX_SUM = 20

def add_numbers(prompt, offset):
    total = sum(map(int, re.findall(r"\\d+", prompt))) + offset
    scale = int(pathlib.Path(__file__).with_name("scale.txt").read_text())
    return str(total if total <= MAX_SUM * scale else 0)
"""


@pytest.fixture
def study(project, forked_replay):
    """The locked system gets half of the items right."""
    project.write_study("LIMIT = 0.8" + format_rule("LIMIT"), EVIDENCE)
    project.write_files({"arithmetic.py": HELPER, "scale.txt": "1", "notes.md": "Draft."})
    project.lock()
    return project


@pytest.mark.parametrize(
    ("edit", "name"),
    [
        (("test_study.py", "offset=0", "offset=1"), "respond"),
        (("test_study.py", "LIMIT = ", "arithmetic.MAX_SUM = 99\nLIMIT = "), "arithmetic"),
        (("arithmetic.py", "MAX_SUM = 20", "MAX_SUM = 200"), "MAX_SUM"),
        (("test_study.py", "    if messages", "    print(1)\n    if messages"), "respond"),
        (("scale.txt", "1", "10"), "scale.txt"),
    ],
)
def test_rejects_edited_function_before_its_first_call(study, edit, name):
    study.edit_file(*edit)
    assert study.run().labels == {"H": "error"} and study.last_run.report.provenance.model_calls == 0
    assert f"system under test ({name})" in study.last_run.get_notes("H")


def test_amended_function_gets_a_new_date(study):
    study.edit_file("arithmetic.py", "MAX_SUM = 20", "MAX_SUM = 200")
    study.amend()
    assert study.run().labels == {"H": CONFIRMED}
    (amendment,) = study.last_run.report.amendments
    assert (amendment.changed, amendment.time) == (
        ["system under test"],
        study.last_run.report.predictions["H"].locked,
    )


def test_edits_outside_the_function_stay_registered(study):
    study.edit_file("test_study.py", "LIMIT", "THRESHOLD")
    study.edit_file("test_study.py", "    assert", "    print('checking')\n    assert")
    study.edit_file(
        "test_study.py", "(messages):", '(messages: list) -> str:  # a comment\n    """A docstring."""'
    )
    study.edit_file("conftest.py", "pytest_plugins", "import logging\nlogging.info('loaded')\npytest_plugins")
    study.edit_file("notes.md", "Draft", "Final")
    assert study.run().labels == {"H": REFUTED}


def test_edit_after_a_complete_run_affects_only_replications(study):
    study.run()
    study.edit_file("arithmetic.py", "MAX_SUM = 20", "MAX_SUM = 200")
    assert study.run().labels == {"H": REFUTED}
    assert study.run("--store", study.directory / ".second").labels == {"H": "confirmed (replication)"}


@pytest.fixture
def incomplete_study(study, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("FAILING_PROMPTS", "What is 3 + 3?")
        assert study.run().labels == {"H": REFUTED} and study.last_run.report.predictions["H"].missing == 1
    return study


def test_edited_function_cannot_fill_in_missing_samples(incomplete_study):
    incomplete_study.edit_file("arithmetic.py", "MAX_SUM = 20", "MAX_SUM = 200")
    assert incomplete_study.run().labels == {"H": "error"}


def test_filling_in_missing_samples_is_no_replication(incomplete_study):
    study = incomplete_study
    for store, label in ((".second", "refuted (replication)"), (".depthwall", REFUTED)):
        assert study.run("--store", study.directory / store).labels == {"H": label}
        assert study.last_run.report.predictions["H"].missing == 0
        arguments = ("verify", study.last_run.report_path, "--unconfined")
        assert "Verified." in study.depthwall(*arguments).output
        (study.directory / store / "store.sqlite").unlink()
        output = study.depthwall(*arguments).output
        assert f"H: {label}" in output and "Partly verified" in output


def test_print_in_the_evidence_stays_registered(incomplete_study):
    incomplete_study.edit_file("test_study.py", "    return system", "    print('asking')\n    return system")
    assert incomplete_study.run().labels == {"H": REFUTED}


def test_sequential_rerun_on_new_replies_does_not_count_as_filling_in(project, monkeypatch):
    evidence = EVIDENCE.replace("@evidence", "@evidence(sequential=True)")
    project.write_study(format_rule(0.5), evidence)
    project.write_files({"arithmetic.py": HELPER, "scale.txt": "1"})
    project.lock()
    with monkeypatch.context() as patch:
        patch.setenv("FAILING_PROMPTS", "What is 3 + 3?")
        assert project.run().labels == {"H": "inconclusive (registered)"}
    for store, registration in ((".second", "replication"), (".depthwall", "registered")):
        assert project.run("--store", project.directory / store).labels["H"].endswith(f"({registration})")


JUDGED_GATE = """
def judge(messages):
    return "GRADE: FAIL"

@evidence
def answers(lab, model):
    scorer = scorers.grade_with_model(lab.wrap_function(judge, version="1"), "{response}")
    return model.answer("direct", lab.items("sums.csv"), "{question}", scorer)
"""


def test_judge_of_a_gate_stays_locked_for_later_checkpoints(project):
    project.write_study(format_rule(0.5), JUDGED_GATE)
    project.lock()
    assert project.run("--model", "weak").labels == {"H": REFUTED}
    project.edit_file("test_study.py", "FAIL", "PASS")
    assert project.run("--model", "strong").labels == {"H": "error"}
