"""The lock file, its commands, and what it pins besides behaviour."""

import errno
import json
import shutil
import subprocess

import pytest

from tests.support.arithmetic_models import sums
from tests.support.locks import POINT_ESTIMATE, REFUTED, format_rule
from tests.support.project import ANSWERS, PLUGIN

SECRET = "sk-" + "Ab1" * 12


def test_amendment_affects_only_the_changed_prediction(project, forked_replay):
    project.write_study(format_rule(0.1, id="A") + format_rule(0.9))
    project.lock()
    project.run()
    project.edit_file("test_study.py", "0.9", "0.2")
    assert "H: rule (locked >= 0.9, now >= 0.2)" in project.lock(status=1)
    before = (project.directory / "prereg.lock").read_text()
    assert "H is post hoc" in project.amend()
    assert (project.directory / "prereg.lock").read_text().startswith(before)
    assert project.run().labels == {"A": "confirmed (registered)", "H": "confirmed (post hoc)"}
    assert [(amendment.id, amendment.changed) for amendment in project.last_run.report.amendments] == [
        ("H", ["rule"])
    ]


def test_post_hoc_gate_makes_dependent_prediction_post_hoc(project, forked_replay):
    project.write_files({"other.csv": sums(first=31)})
    later = ANSWERS.replace("answers", "later").replace("sums", "other")
    dependent = '@prediction("L", "", needs="H")\ndef test_l(later):\n    assert later.share() < 0.5'
    project.write_study(format_rule(0.9) + later + dependent)
    project.lock()
    assert project.run().labels["L"] == "stopped (registered)"
    project.edit_file("test_study.py", "0.9", "0.1")
    project.amend()
    assert project.run().labels["L"] == "confirmed (post hoc)"


def test_removed_prediction_is_an_error_under_any_selection(project, forked_replay):
    project.write_study(format_rule(0.1, id="A") + format_rule(0.9))
    project.lock()
    project.write_study(format_rule(0.1, id="A"))
    assert project.run("-k", "A").labels == {"A": "confirmed (registered)", "H": "error"}


@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [
        (lambda text: text.replace('"time": "20', '"time": "19'), "edited by hand"),
        (lambda text: text.replace("What is 1 + 1", "What is 2"), "edited by hand"),
        (lambda text: "".join(line for line in text.splitlines(True) if '{"id": "A"' not in line), "removed"),
        (lambda text: "{}", "not a lock"),
        (lambda text: "", "not a lock"),
        (lambda text: '{"format": 1}', "not a lock"),
        (lambda text: '{"format": 2}\n', "no entry"),
        (lambda text: text[:-200], "not a lock"),
    ],
)
def test_rejects_corrupt_lock_file(project, corrupt, cause):
    project.write_study(format_rule(0.1, id="A") + format_rule(0.9))
    project.lock()
    project.write_files({"prereg.lock": corrupt((project.directory / "prereg.lock").read_text())})
    assert project.run().report is None and project.last_run.exit_status == 4
    assert cause in project.last_run.output.stderr.str()


def test_git_merges_locks_of_two_branches(project, forked_replay):
    def run_git(*arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        subprocess.run(["git", *identity, *arguments], cwd=project.directory, check=True, capture_output=True)

    def lock_and_commit():
        project.lock()
        run_git("add", "-A")
        run_git("commit", "-m", "Lock")

    project.write_files({"conftest.py": PLUGIN + ANSWERS, ".gitignore": ".depthwall"})
    project.write_study(format_rule(0.9), evidence="")
    run_git("init", "-b", "main")
    lock_and_commit()
    for branch in "AB":
        run_git("checkout", "-b", branch, "main")
        project.write_files(
            {f"test_{branch.lower()}.py": "from prereg import prediction" + format_rule(0.1, id=branch)}
        )
        lock_and_commit()
    run_git("merge", "A")
    assert "All 3" in project.lock("--check")
    assert project.run().labels == {
        "H": REFUTED,
        "A": "confirmed (registered)",
        "B": "confirmed (registered)",
    }


def test_other_model_is_off_design(project):
    project.write_study(format_rule(0.8))
    assert "any model" in project.lock()
    project.run("--model", "strong")
    assert project.last_run.report.predictions["H"].marks[-2:] == ["any model", "0 of 20 replies cut off"]
    shutil.rmtree(project.directory / ".depthwall")
    project.clone()
    project.amend("--model", "weak")
    assert project.run().labels == {"H": REFUTED} and not project.last_run.report.predictions["H"].any_model
    assert project.run("--model", "strong").labels == {"H": "confirmed (off design)"}


def test_model_directory_is_pinned_by_content(project):
    model_plugin = (
        "from model_arms.generation.model_source import resolve_model_source\n"
        "from model_arms.model import Model\n"
        "from tests.support.scripted_backend import ScriptedBackend, ScriptedTokenizer\nimport pytest\n"
        "@pytest.hookimpl(tryfirst=True)\ndef pytest_prereg_model(store, config):\n"
        "    source, tokenizer = resolve_model_source(config.option.model, store), ScriptedTokenizer()\n"
        "    provenance = {'model': source.name, 'revision': source.revision, 'backend': 'scripted'}\n"
        "    backend = ScriptedBackend(tokenizer, lambda *_: '2')\n"
        "    return Model(store, tokenizer, lambda: backend, provenance, provenance)\n"
    )
    project.pytester.makepyfile(model_plugin=model_plugin)
    project.pytester.syspathinsert()
    project.write_study(format_rule(0.9))
    project.write_files({"../weights/config.json": "1"})
    weights = str(project.directory.parent / "weights")
    project.lock("--model", weights)
    assert project.run("-p", "model_plugin", "--model", weights).labels == {"H": REFUTED}
    project.write_files({"../weights/config.json": "22"})
    assert project.run("-p", "model_plugin", "--model", weights).labels == {"H": "refuted (off design)"}


@pytest.mark.parametrize("option", ["--seed=5", "--answer-budget=9", "--thinking-budget=9"])
def test_other_seed_or_budget_is_off_design(project, option):
    project.write_study(format_rule(0.9))
    project.lock()
    assert project.run(option).labels == {"H": "refuted (off design)"}


def test_rejects_changed_study_seed_or_model(project):
    project.write_study("study = Study(seed=7, model='weak')" + format_rule(0.9))
    project.lock()
    assert project.run().labels == {"H": REFUTED}
    for old, new, kind in (("seed=7", "seed=8", "design"), ("'weak'", "'strong'", "model")):
        project.edit_file("test_study.py", old, new)
        assert project.run().labels == {"H": "error"} and kind in project.last_run.get_notes("H")
        project.edit_file("test_study.py", new, old)


def test_locks_prompts_that_depend_on_a_measurement(project):
    measured = """
@evidence
def answers(lab, model):
    items = lab.items("sums.csv")
    long = lab.measure(lambda item: [{"id": item.id}] if len(item["question"]) > 14 else [], items)
    chosen = [item for item in items if {"id": item.id} in long]
    return model.answer("direct", chosen, "{question}", scorers.number("answer"))
"""
    project.write_study(format_rule(0.9), measured)
    project.lock()
    assert "What is 10 + 10?" in (project.directory / "prereg.lock").read_text()
    project.run("--dry-run")
    project.last_run.output.stdout.fnmatch_lines(["total *11 *0 *"])


def test_lock_has_no_local_path_or_unrelated_file_name(project):
    project.write_study(format_rule("float((HERE.parent / 'limit.txt').read_text())"))
    project.write_files({"../limit.txt": "0.9", "private-notes.txt": "", "scratch.py": "draft = 1"})
    project.lock()
    text = (project.directory / "prereg.lock").read_text()
    assert all(isinstance(json.loads(line), dict) for line in text.splitlines())
    assert not any(part in text for part in (str(project.pytester.path), "private-notes", "draft"))


def test_published_files_hold_no_secret_and_survive_key_rotation(project, monkeypatch):
    project.write_study(f"import keys\nTOKEN = '{SECRET}'\nos.environ['JUDGE_API_KEY']" + format_rule(0.9))
    project.write_files({".gitignore": "keys.py", "keys.py": "VALUE = 'plain words'"})
    monkeypatch.setenv("JUDGE_API_KEY", "first-secret-1")
    project.lock()
    monkeypatch.setenv("JUDGE_API_KEY", "second-secret-2")
    project.edit_file("keys.py", "plain", "other")
    project.edit_file("test_study.py", "Ab1", "Cd2")
    assert project.run().labels == {"H": REFUTED} and not project.last_run.report.predictions["H"].source_diff
    project.run_command("register", "-o", project.directory / "registration.md")
    for name in ("prereg.lock", "prereg.runs", "registration.md"):
        text = (project.directory / name).read_text()
        assert not any(secret in text for secret in (SECRET, "Cd2Cd2", "-secret-", "VALUE"))


def test_decision_rule_is_locked_and_registered(project):
    project.write_study(format_rule(0.9))
    project.lock()
    project.run_command("register", "-o", "registration.md")
    assert "Decision rule: interval" in (project.pytester.path / "registration.md").read_text()
    project.write_study(format_rule(0.9, decorator=POINT_ESTIMATE))
    assert "H: decision_rule" in project.lock("--check", status=1)


def test_report_lists_locked_predictions_that_were_not_run(project):
    project.write_study(format_rule(0.1, id="A") + format_rule(0.9))
    project.lock()
    assert project.run("-k", "A").report.studies["mine"].not_run == {"H": "Most are right."}
    project.last_run.output.stdout.fnmatch_lines(["Locked, but not run: H*"])


@pytest.mark.parametrize(
    ("error", "message"),
    [(KeyboardInterrupt(), "interrupted"), (OSError(errno.ENOSPC, "No space left"), "No space left")],
)
def test_failed_write_gives_one_line_and_keeps_the_lock(project, monkeypatch, error, message):
    def raise_error(*arguments):
        raise error

    project.write_study(format_rule(0.9))
    project.lock()
    project.edit_file("test_study.py", "0.9", "0.1")
    monkeypatch.setattr("prereg.lock.lockfile.write_atomically", raise_error)
    output = project.run_command("amend", "--reason", "Lower.", status=1)
    assert output == f"Error: {message}; prereg.lock is intact\n"


@pytest.mark.parametrize("threshold", ["UNDEFINED", "os.UNDEFINED", "answers.UNDEFINED"])
def test_amend_rejects_rule_with_undefined_name(project, threshold):
    project.write_study(format_rule(0.9))
    project.lock()
    project.write_study(format_rule(threshold))
    output = project.run_command("amend", "--reason", "Renamed.", status=1)
    assert "the rule of H fails with" in output and "UNDEFINED" in output
    assert "Renamed" not in (project.directory / "prereg.lock").read_text()


def test_interrupt_during_a_rule_gives_one_line(project):
    project.write_study(format_rule(0.9).replace("assert", "raise KeyboardInterrupt\n    assert"))
    assert project.lock(status=1) == "Error: interrupted; prereg.lock is intact\n"


@pytest.mark.parametrize(("old", "new"), [("low", "high"), ("v1", "v2")])
def test_extra_body_and_version_are_locked(project, old, new):
    model = "lab.model('weak', 'http://127.0.0.1:8000/v1', version='v1', extra_body={'effort': 'low'})"
    project.write_study(format_rule(0.9), ANSWERS.replace("model.answer", f"{model}.answer"))
    project.lock()
    project.edit_file("test_study.py", old, new)
    assert "H: design" in project.lock("--check", status=1)


def test_run_without_the_locked_model_version_is_off_design(project):
    project.write_study(format_rule(0.9))
    project.lock("--model", "weak", "--model-version", "v1")
    assert project.run().labels == {"H": "refuted (off design)"}
    assert "the lock names weak at v1" in project.last_run.get_notes("H")
