"""The replay of the locked source, and the trials of a rule on synthetic records."""

import pytest

from tests.support.locks import CONFIRMED, IS_REAL_RUN, POST_HOC, REFUTED, format_rule

CONFIGURED_RULE = "PORT = json.loads((HERE / 'port.json').read_text())" + format_rule(0.9)


@pytest.mark.parametrize("edit", ["setting", "renamed items"])
def test_edit_that_a_replay_cannot_check_fails_before_any_model_call(project, forked_replay, edit):
    project.write_study(CONFIGURED_RULE)
    project.write_files({"port.json": "8000"})
    project.lock()
    if edit == "setting":
        project.write_files({"port.json": "8001"})
    else:
        (project.directory / "sums.csv").rename(project.directory / "items.csv")
        project.edit_file("test_study.py", "sums.csv", "items.csv")
    assert project.run().labels == {"H": "error"} and project.last_run.report.provenance.model_calls == 0
    assert "neutral edit" in project.amend()
    assert project.run().labels == {"H": REFUTED}


def test_changed_setting_after_a_run_stays_registered_and_is_partly_verified(project, forked_replay):
    project.write_study(CONFIGURED_RULE)
    project.write_files({"port.json": "8000"})
    project.lock("--model", "weak")
    project.run()
    project.write_files({"port.json": "8001"})
    assert project.run().labels == {"H": REFUTED}
    output = project.depthwall("verify", project.last_run.report_path, "--unconfined").output
    assert "Not checked: H: its later edits" in output


def test_falsely_neutral_amendment_after_an_off_design_run_is_post_hoc(project, forked_replay):
    project.write_study(format_rule(f"(0.9 if {IS_REAL_RUN} else 0.8)"))
    project.lock()
    project.run("--seed", "5")
    project.edit_file("test_study.py", "0.9", "0.1")
    assert "neutral edit" in project.amend()
    assert project.run("--store", project.directory / ".second").labels == {"H": POST_HOC}


def test_printing_a_text_column_is_neutral(project, forked_replay):
    project.write_study(format_rule(0.9))
    project.lock()
    statement = "print([row['level'].upper()[:2] for row in answers])"
    project.edit_file("test_study.py", "    assert", f"    {statement}\n    assert")
    assert project.run().labels == {"H": REFUTED}


@pytest.mark.parametrize(
    "statement",
    [
        "path.write_text(text)",
        "(HERE / 'new.txt').write_text(text); (HERE / 'new.txt').replace(path)",
        "file = open(path, 'a'); file.write(text); assert answers.share() > 0.1; file.close()",
    ],
)
def test_trials_leave_the_files_that_a_rule_writes_unchanged(project, statement):
    path = project.directory / "summary.txt"
    statements = f"path, text = HERE / 'summary.txt', str(len(answers)); {statement}"
    project.write_study(format_rule(0.9).replace("    assert", f"    {statements}\n    assert"))
    project.lock()
    assert not path.exists()
    project.run()
    project.lock("--check")
    assert path.read_text() == "20"


GATE_EVIDENCE = """
@evidence
def answers(lab, model):
    for name, system in {"candidate": model, "baseline": lab.model("weak")}.items():
        yield from system.answer(name, lab.items("sums.csv"), "{question}", scorers.number("answer"))
"""


def test_gate_registers_new_checkpoints_after_an_amended_setting(project, forked_replay):
    project.write_study(
        CONFIGURED_RULE.replace("answers.", "answers.where('candidate').").replace("0.9", "0.1"),
        GATE_EVIDENCE,
    )
    project.write_files({"port.json": "8000"})
    project.lock()
    project.run("--model", "varied")
    project.write_files({"port.json": "8001"})
    assert project.run("--model", "strong").labels == {"H": "error"}
    project.amend()
    for checkpoint in ("strong", "varied"):
        assert project.run("--model", checkpoint).labels == {"H": CONFIRMED}


def test_falsely_neutral_amendment_is_post_hoc(project, forked_replay):
    project.write_study(format_rule(f"(0.9 if {IS_REAL_RUN} else 0.8)"))
    project.lock()
    project.run()
    project.edit_file("test_study.py", "0.9", "0.1")
    project.amend()
    assert project.run().labels == {"H": POST_HOC}
    assert "the locked source gives the verdict refuted" in project.last_run.get_notes("H")


MEASURED = """
import time
def solve(number):
    return [{"task": str(number), "condition": "c", "success": number < 10, "seconds": time.time()}]

@evidence
def answers(lab):
    return lab.measure(solve, range(20))
"""


def test_replay_recomputes_measurements_and_ignores_timings(project, forked_replay):
    project.write_study(
        format_rule(0.9).replace("assert", "report(answers.mean('seconds'))\n    assert"), MEASURED
    )
    project.lock()
    project.edit_file("test_study.py", "number", "index")
    assert project.run().labels == {"H": REFUTED}
    project.edit_file("test_study.py", "index < 10", "index < 19")
    assert project.run().labels == {"H": "error"}
