"""A prediction whose results existed when it was locked is post hoc until its items are fresh."""

import os

import pytest

from tests.support.arithmetic_models import sums
from tests.support.locks import format_rule
from tests.support.project import ANSWERS

POST_HOC, REGISTERED = {"H": "confirmed (post hoc)"}, {"H": "confirmed (registered)"}
RESULTS = "task,success\n" + "".join(f"t{i},{i < 8}\n" for i in range(10))
IMPORTED = "@evidence\ndef answers(lab):\n    return lab.results('results*.csv', 'theirs')\n"


@pytest.mark.parametrize("first_options", [[], ["--smoke"], ["--seed", "1"]])
def test_earlier_run_on_the_same_items_is_post_hoc(project, first_options):
    project.write_study(format_rule(0.1))
    project.run(*first_options)
    assert "H is post hoc" in project.lock()
    project.clone()
    assert project.run().labels == POST_HOC


def test_post_hoc_mark_is_removed_only_by_unseen_items(project):
    project.write_study(format_rule(0.1))
    project.run()
    project.lock()
    changes = [
        ("test_study.py", "direct", "plain"),
        ("test_study.py", "{question}", "{question}\\n"),
        ("test_study.py", "{question}", "Please: {question}"),
        ("sums.csv", "\nq", "\nitem"),
        ("sums.csv", "easy", "simple"),
        ("test_study.py", "{question}", "{question} It is {level}."),
    ]
    for number, change in enumerate(changes):
        project.clone(f"clone{number}")
        project.edit_file(*change)
        project.amend()
        project.clone(f"again{number}")
        assert project.run().labels == POST_HOC, change
    project.write_files({"sums.csv": sums(first=101, count=100)})
    project.amend()
    assert project.run().labels == {"H": "refuted (registered)"}


def test_new_prediction_id_stays_post_hoc(project):
    project.write_study(format_rule(0.1, id="A"))
    project.run()
    project.lock()
    project.clone()
    project.write_study(format_rule(0.1))
    project.amend()
    project.lock()
    assert project.run().labels == POST_HOC


def test_committed_report_counts_as_a_result(project):
    project.write_study(format_rule(0.9))
    project.lock()
    project.run()
    report = project.last_run.report_path.read_text()
    project.clone()
    (project.directory / "prereg.runs").unlink()
    project.write_files({"reports/earlier.json": report})
    project.edit_file("test_study.py", "0.9", "0.1")
    project.amend()
    assert project.run().labels == POST_HOC


def test_pilot_on_disjoint_items_stays_registered(project):
    project.write_study(format_rule(0.1))
    project.edit_file("test_study.py", 'lab.items("sums.csv")', 'lab.items("sums.csv")[:4]')
    project.run()
    project.edit_file("test_study.py", "[:4]", "[4:]")
    project.lock()
    assert project.run().labels == REGISTERED


def test_amendment_before_any_result_stays_registered(project):
    project.write_study(format_rule(0.9))
    project.lock()
    project.run("--dry-run")
    project.edit_file("test_study.py", "0.9", "0.1")
    project.amend()
    assert project.run().labels == REGISTERED


def test_plain_rows_are_identified_by_task_id(project):
    rows = "[{'task': f't{i}', 'condition': 'toss', 'success': True} for i in range(9)]"
    project.write_study(format_rule(0.1), f"@evidence\ndef answers():\n    return {rows}\n")
    project.run()
    project.edit_file("test_study.py", "toss", "flip")
    project.lock()
    project.clone()
    assert project.run().labels == POST_HOC


@pytest.mark.parametrize(
    "evidence",
    [
        IMPORTED,
        "import csv\n@evidence\ndef answers():\n    rows = csv.DictReader(open(HERE / 'results.csv'))\n"
        "    return [{'task': r['task'], 'condition': 'c', 'success': 'T' in r['success']} for r in rows]\n",
        "LINES = (HERE / 'results.csv').read_text().split()[1:]\n@evidence\ndef answers():\n"
        "    return [{'task': line[:2], 'condition': 'c', 'success': 'T' in line} for line in LINES]\n",
    ],
)
def test_existing_result_file_is_post_hoc(project, evidence):
    project.write_study(format_rule(0.1), evidence)
    project.write_files({"results.csv": RESULTS})
    project.lock()
    project.clone()
    assert project.run().labels == POST_HOC


def test_log_started_after_the_lock_is_registered(project):
    project.write_study(format_rule(0.1), IMPORTED)
    project.lock()
    assert project.run().labels == {"H": "error"} and "no results" in project.last_run.get_notes("H")
    project.write_files({"results-of-today.csv": RESULTS})
    assert project.run().labels == REGISTERED
    assert "match" in project.lock("--check")
    project.write_files({"results-of-today.csv": RESULTS.replace("False", "True")})
    assert project.run().labels == POST_HOC and "has changed" in project.last_run.get_notes("H")
    project.clone()
    os.utime(project.directory / "results-of-today.csv", (1e9, 1e9))
    assert project.run().labels == POST_HOC


def test_moved_log_stays_post_hoc(project):
    project.write_study(format_rule(0.1), IMPORTED)
    project.write_files({"results.csv": RESULTS})
    project.lock()
    project.edit_file("test_study.py", "results*.csv", "later.csv")
    project.amend()
    project.write_files({"later.csv": RESULTS})
    assert project.run().labels == POST_HOC


def test_enclosing_project_store_counts_as_a_result(project):
    project.write_study(format_rule(0.1))
    (project.directory / "pytest.ini").rename(project.directory.parent / "pytest.ini")
    project.run()
    project.last_run.report_path.unlink()
    project.write_files({"pytest.ini": "[pytest]"})
    assert "H is post hoc" in project.lock()


def test_run_log_counts_as_a_result_in_a_fresh_clone(project):
    project.write_study(format_rule(0.9))
    project.lock()
    project.run()
    project.clone()
    project.edit_file("test_study.py", "0.9", "0.1")
    project.amend()
    assert project.run().labels == POST_HOC


@pytest.mark.parametrize(("item_count", "excluded_count"), [(41, 4), (40, 0)])
def test_excludes_smoke_items_if_they_are_under_a_tenth(project, item_count, excluded_count):
    project.write_files({"sums.csv": sums(count=item_count)})
    project.write_study(format_rule(0.1))
    project.lock("--model", "strong")
    project.run("--smoke", "--model", "strong")
    project.edit_file("test_study.py", "{question}", "Add: {question}")
    assert ("stays registered" in project.amend()) == bool(excluded_count)
    assert project.run("--model", "strong").labels == (REGISTERED if excluded_count else POST_HOC)
    result = project.last_run.report.predictions["H"]
    assert len(result.excluded_tasks) == excluded_count
    assert result.figures["success per sample"].counts[1] == item_count - excluded_count


def test_sequential_run_continues_past_the_items_of_an_earlier_stop(project):
    project.write_files({"sums.csv": sums(count=450)})
    project.write_study(format_rule(0.5), ANSWERS.replace("@evidence", "@evidence(sequential=True)"))
    project.lock("--model", "strong")
    first_count = project.run("--model", "strong").report.evidence["answers"].tokens.replies
    project.edit_file("test_study.py", "0.5", "0.6")
    project.amend()
    assert project.run("--model", "strong").labels == REGISTERED
    assert len(project.last_run.report.predictions["H"].excluded_tasks) == first_count
    assert "Verified" in project.depthwall("verify", project.last_run.report_path, "--unconfined").output


def test_excludes_an_item_shared_with_a_pilot_and_verifies(project):
    project.write_study(format_rule(0.1))
    project.write_files({"sums.csv": sums(first=-3, count=5)})
    project.run()
    project.write_files({"sums.csv": sums()})
    project.lock()
    assert project.run().labels == REGISTERED
    assert project.last_run.report.predictions["H"].excluded_tasks == ["q1"]
    assert "Verified" in project.depthwall("verify", project.last_run.report_path, "--unconfined").output


def test_exposures_are_attributed_to_the_producing_model(project):
    project.write_study(format_rule(0.1))
    project.run("--model", "weak")
    assert "H is post hoc for weak" in project.lock()
    assert project.run("--model", "strong").labels == REGISTERED
    assert "weak had results on 20 of the items" in project.last_run.get_notes("H")
    assert project.run("--model", "weak").labels == POST_HOC


def test_unrelated_tables_with_the_same_task_ids_stay_registered(project):
    project.write_study(format_rule(0.1), IMPORTED)
    project.write_files({"results.csv": RESULTS})
    project.lock()
    project.run()
    second_evidence = IMPORTED.replace("results*", "second") + format_rule(0.1, id="B")
    project.write_files(
        {"test_second.py": "from prereg import *\n" + second_evidence.replace("answers", "second")}
    )
    project.lock()
    project.write_files({"second.csv": RESULTS.replace("False", "True")})
    assert project.run("-k", "B").labels == {"B": "confirmed (registered)"}


def test_deleting_failing_rows_is_post_hoc_in_a_fresh_clone(project):
    project.write_study(format_rule(0.5), IMPORTED)
    project.lock()
    rows = [f"t{index},{index < 20}\n" for index in range(100)]
    project.write_files({"results.csv": "task,success\n" + "".join(rows)})
    assert project.run().labels == {"H": "refuted (registered)"}
    project.clone()
    project.write_files({"results.csv": "task,success\n" + "".join(rows[:20])})
    assert project.run().labels == POST_HOC
    assert "the same inputs gave the verdict refuted" in project.last_run.get_notes("H")


def test_table_of_another_model_without_the_failing_rows_is_post_hoc(project):
    project.write_study(format_rule(0.5), IMPORTED)
    project.lock()
    for model, row_count, label in (("a", 100, "refuted (registered)"), ("b", 20, "confirmed (post hoc)")):
        rows = [f"t{index},{model},{index < 20}\n" for index in range(row_count)]
        project.write_files({"results.csv": "task,model,success\n" + "".join(rows)})
        assert project.run().labels == {"H": label}


def test_renamed_and_extended_table_stays_post_hoc(project):
    project.write_study(format_rule(0.99), IMPORTED)
    project.lock()
    project.write_files({"results.csv": RESULTS})
    project.run()
    for edit in (("results*", "final"), ("answers", "scores"), ("0.99", "0.1")):
        project.edit_file("test_study.py", *edit)
    project.amend()
    project.write_files({"final.csv": RESULTS + "t10,True\n"})
    assert project.run().labels == POST_HOC


JUDGED = """
@evidence
def answers(lab, model):
    judge = lab.wrap_function(lambda messages: "GRADE: PASS", version="1", name="judge")
    system = lab.wrap_function(lambda messages: "2", version="first", name="system")
    scorer = scorers.grade_with_model(judge, "{response}")
    return system.answer("direct", lab.items("sums.csv"), "{question}", scorer)
"""


def test_new_version_of_a_function_is_registered_under_the_same_judge(project):
    project.write_study(format_rule(0.5), JUDGED)
    project.lock()
    assert project.run().labels == REGISTERED
    project.edit_file("test_study.py", "first", "second")
    assert "post hoc" not in project.amend()
    assert project.run().labels == REGISTERED
    assert "system at first had results" in project.last_run.get_notes("H")
