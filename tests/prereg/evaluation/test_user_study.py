"""A study of a user's own items, models and logs."""

import os
import shutil
import subprocess
import sys

from prereg.document import load_report
from tests.support.arithmetic_models import sums
from tests.support.locks import format_rule
from tests.support.scripted_backend import ScriptedBackend
from tests.support.shared import ROOT, shared

TWO_MODELS = """
@evidence
def answers(lab):
    items, scorer = lab.items("sums.csv"), scorers.number("answer")
    models = [lab.model(name) for name in ("weak", "strong")]
    return [row for model in models for row in model.answer("direct", items, "{question}", scorer, samples=2)]

@prediction("H", "The strong model is better on the hard sums.")
def test_h(answers):
    hard = answers.where(level="hard")
    assert (hard.where(model="strong").share() - hard.where(model="weak").share()).lower_bound > 0.5
"""
TWO_PROMPT_EVIDENCE = """
@evidence
def answers(lab, model):
    items, scorer = lab.items("sums.csv"), scorers.number("answer")
    return [
        *model.answer("brief", items, "Say briefly: {question}", scorer),
        *model.answer("long", items, "{question}", scorer),
    ]

@prediction("brief", "")
def test_brief(answers):
    assert answers.where("brief").share() == 1

@prediction("long", "")
def test_long(answers):
    assert answers.where("long").share() > 0.1

@prediction("share", "")
def test_share(answers):
    assert answers.where("long").share("cut_off") > 0.5
"""


def test_compares_two_named_models(project):
    project.write_study(TWO_MODELS, evidence="")
    project.lock()
    assert project.run().labels == {"H": "confirmed (registered)"}
    document = project.last_run.report
    assert (document.provenance.model, document.provenance.model_calls) == ("weak, strong", 80)
    assert not document.predictions["H"].any_model
    records = document.evidence["answers"].records
    assert list(zip(records["task"], records["sample"], strict=True))[:3] == [("q1", 0), ("q1", 1), ("q2", 0)]
    project.run("--dry-run")
    project.last_run.output.stdout.fnmatch_lines(["answers *direct on strong *0 *40 *"])


def test_unloads_model_of_unknown_size_before_loading_next(project, monkeypatch):
    events = []
    monkeypatch.setattr(
        "tests.support.scripted_backend.ScriptedBackend.close", lambda backend: events.append("close")
    )
    run = ScriptedBackend.run
    monkeypatch.setattr(
        "tests.support.scripted_backend.ScriptedBackend.run",
        lambda *arguments: events.append("run") or run(*arguments),
    )
    project.write_study(TWO_MODELS, evidence="")
    project.run()
    assert events == ["run", "close", "run", "close"]


def test_custom_scorer_returns_bool_number_or_columns(project):
    project.write_study(
        """
@evidence
def answers(lab, model):
    items = lab.items("sums.csv")
    return [
        *model.answer("boolean", items, "{question}", lambda item, answer: item["answer"] in answer),
        *model.answer("number", items, lambda item: item["question"], lambda item, answer: len(answer)),
        *model.answer("columns", items, "{question}", lambda item, answer: {"polite": "It" in answer}),
    ]

@prediction("H", "")
def test_h(answers):
    assert answers.where("boolean").share() == 0.5
    assert answers.where("number").mean("score") == 8.3
    assert answers.where("columns").share("polite") == 1
""",
        evidence="",
    )
    assert project.run().labels == {"H": "confirmed (unlocked)"}


def test_cut_off_majority_affects_only_rules_that_read_condition(project):
    project.write_study(TWO_PROMPT_EVIDENCE, evidence="")
    verdicts = project.run("--model", "rambling").labels
    assert [verdict.split()[0] for verdict in verdicts.values()] == ["confirmed", "inconclusive", "confirmed"]
    assert [result.cut_off for result in project.last_run.report.predictions.values()] == [
        (0, 20),
        (20, 20),
        (20, 20),
    ]
    assert project.last_run.report.predictions["long"].items_needed is None
    assert (
        project.run("--model", "rambling", "--answer-budget", "2000").labels["long"] == "confirmed (unlocked)"
    )


def test_counts_missing_imported_sample(project):
    project.write_study(
        format_rule(0.7), "@evidence\ndef answers(lab):\n    return lab.results('theirs.csv', 'c')\n"
    )
    project.write_files({"theirs.csv": "task,success\na,1\nb,\nc,1\n"})
    assert project.run().labels == {"H": "inconclusive (unlocked)"}
    assert "1 missing" in project.last_run.report.predictions["H"].marks


def test_family_widens_intervals_and_its_size_is_locked(project):
    def format_member(id, family):
        rule = "assert answers.share().lower_bound > 0.28"
        return f"@prediction({id!r}, '', family={family!r})\ndef test_{id}(answers):\n    {rule}\n"

    project.write_study(format_member("alone", None) + format_member("a", "f") + format_member("b", "f"))
    project.lock()
    assert [verdict.split()[0] for verdict in project.run().labels.values()] == [
        "confirmed",
        "inconclusive",
        "inconclusive",
    ]
    assert project.last_run.report.predictions["a"].confidence == 0.975
    project.edit_file("test_study.py", "'b', '', family='f'", "'b', '', family=None")
    assert project.run().labels["a"] == "error"


def test_rejects_tables_that_write_one_id_as_integer_and_as_float(project):
    project.write_files({"a.csv": "task,success\n1,1\n2,0\n", "b.csv": "task,success\n1.0,1\n2.0,0\n"})
    evidence = "@evidence\ndef both(lab):\n    return [*lab.results('a.csv'), *lab.results('b.csv')]\n"
    project.write_study("@prediction('H', '')\ndef test_h(both):\n    assert both.share() > 0", evidence)
    assert project.run().labels == {"H": "error"} and "both 1 and 1.0" in project.last_run.get_notes("H")


def test_rejects_task_id_collision_across_evidence(project):
    project.write_files({"a.csv": "question,answer\n1 + 1,2\n", "b.csv": "question,answer\n2 + 2,4\n"})
    call = "model.answer('c', lab.items('{0}.csv'), '{{question}}', scorers.number('answer'))"
    evidence = "".join(
        f"@evidence\ndef {name}(lab, model):\n    return {call.format(name)}\n" for name in "ab"
    )
    project.write_study(
        "@prediction('H', '')\ndef test_h(a, b):\n    assert a.share() >= b.share()", evidence
    )
    assert project.run().labels == {"H": "error"} and "two different tasks" in project.last_run.get_notes("H")


def test_evaluates_evidence_per_parameter_value(project):
    project.write_files({"easy/test.csv": sums(count=10), "hard/test.csv": sums(first=50, count=10)})
    project.write_study(
        """
@evidence
def answers(lab, model, file):
    return model.answer("direct", lab.items(file), "{question}", scorers.number("answer"))

@pytest.mark.parametrize("file", [HERE / "easy/test.csv", HERE / "hard/test.csv"], ids=["easy", "hard"])
"""
        + format_rule(0.5).lstrip(),
        evidence="",
    )
    project.lock()
    assert project.run().labels == {"H[easy]": "confirmed (registered)", "H[hard]": "refuted (registered)"}


def run_python(*arguments, cwd):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])}
    return subprocess.run(
        [sys.executable, *arguments], cwd=cwd, env=environment, capture_output=True, text=True
    )


def test_study_without_substrate_imports_no_search_modules(project):
    project.write_study(format_rule(0.1))
    code = (
        "import sys, pytest; from prereg import Lab;"
        "status = pytest.main(['-p', 'tests.support.arithmetic_models']);"
        "print('ENDS', int(status), {'numba', 'substrates', 'torch'} & sys.modules.keys())"
    )
    assert "ENDS 0 set()" in run_python("-c", code, cwd=project.directory).stdout


def test_copied_builtin_study_runs_locks_and_reports(pytester, depthwall):
    study_copy = shutil.copytree(ROOT / "prereg/studies/structure", pytester.path / "elsewhere")
    for cache_directory in study_copy.rglob("__pycache__"):
        shutil.rmtree(cache_directory)
    assert "match the lock" in depthwall("lock", study_copy, "--check").stdout

    arguments = [study_copy, "--published", shared("published"), "--json-report-file", "published.json"]
    assert pytester.runpytest(*arguments).ret == 0
    depthwall("report", "published.json", "-o", "out.md")
    assert len(list((pytester.path / "out_files").glob("*.png"))) >= 4

    (study_copy / "prereg.lock").unlink()
    depthwall("lock", study_copy)
    assert pytester.runpytest(study_copy, "-k", "S2", "--json-report-file", "run.json").ret == 0
    assert load_report("run.json").predictions["S2"].registration == "registered"

    scoring = study_copy / "evidence.py"
    scoring.write_text(scoring.read_text().replace("success=any(", "success=not any("))
    pytester.runpytest(study_copy, "-k", "S2", "--json-report-file", "run.json")
    assert "files (evidence.py)" in load_report("run.json").predictions["S2"].notes[0]
