"""`model.score_choices` and `model.score_text`: options, keys, grades, and the manual's examples."""

import re
from dataclasses import replace

import pytest

from depthwall.errors import DepthwallError
from model_arms.questions import Likelihood, Question
from prereg.datasets.items import read_items
from prereg.evaluation.executors import create_placeholder_reply
from prereg.evaluation.likelihoods import MultipleChoice, grade_choice, read_multiple_choice
from tests.prereg.evaluation.test_manual_examples import MAX_EXAMPLE_LINES, read_example

MANUAL_HEADING = "Likelihoods and base models"


def read_choices(tmp_path, cells, choices="options"):
    (item,) = read_items([cells], "id", tmp_path)
    return read_multiple_choice(item, choices, "key")


@pytest.mark.parametrize(
    ("options", "key"),
    [
        (["x", "y"], 1),
        (["x", "y"], 1.0),
        (["x", "y"], "b"),
        ('["x", "y"]', "1"),
        ({"A": "x", "B": "y"}, "B"),
        ({"text": ["x", "y"], "label": ["B", "A"]}, "A"),
        ({"text": ["x", "y"], "label": ["1", "2"]}, "2"),
    ],
)
def test_reads_options_and_key_index(tmp_path, options, key):
    assert read_choices(tmp_path, {"options": options, "key": key}) == (["x", "y"], 1)


def test_reads_options_from_several_columns(tmp_path):
    assert read_choices(tmp_path, {"a": 7, "b": "y", "key": 0}, ["b", "a"]) == (["y", "7"], 0)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"options": ["x", "y"], "key": 2}, "invalid key '2' in answer='key' for 2 options"),
        ({"options": ["x", "y"], "key": -1}, "invalid key '-1'"),
        ({"options": ["x", "y"], "key": "y"}, "invalid key 'y'"),
        ({"options": ["x", "y"], "key": True}, "invalid key 'True'"),
        ({"options": ["x", "y"]}, "answer='key' is not a column"),
        ({"key": 0}, "choices='options' is not a column"),
        ({"options": "x, y", "key": 0}, "expected a list of at least 2"),
        ({"options": ["x", ""], "key": 0}, "non-empty options"),
        ({"options": ["x", None], "key": 0}, "non-empty options"),
    ],
)
def test_rejects_invalid_options_or_key(tmp_path, cells, message):
    with pytest.raises(DepthwallError, match=message):
        read_choices(tmp_path, cells)


@pytest.mark.parametrize(("normalize", "chosen_index"), [(None, 0), ("characters", 1)])
def test_normalization_changes_choice_and_not_logprob(normalize, chosen_index):
    likelihoods = (Likelihood(" a", -2.0, 1), Likelihood(" bcd", -5.0, 1))
    reply = replace(create_placeholder_reply(Question("?", 0)), likelihoods=likelihoods)
    grade = grade_choice(reply, MultipleChoice(["a", "bcd"], key_index=1), normalize)
    assert (grade["chosen_index"], grade["success"], grade["logprob"]) == (
        chosen_index,
        chosen_index == 1,
        -5,
    )


@pytest.mark.parametrize(
    ("index", "verdict", "shown_text"),
    [(0, "confirmed", "“ 2”: log-likelihood -1 over 1 token\n"), (1, "refuted", "-20 over 4 tokens")],
)
def test_example_runs_from_lock_to_verified_bundle(project, depthwall, index, verdict, shown_text):
    source = read_example(MANUAL_HEADING, index)
    assert source.count("\n") <= MAX_EXAMPLE_LINES
    project.write_files({"test_study.py": source})
    project.lock()
    assert re.search(r"total +20 ", project.run("--dry-run", "--model=strong").output.stdout.str())
    run = project.run("--model=strong")
    assert run.labels == {"H1": f"{verdict} (registered)"}
    assert run.report.provenance.model_calls == 20
    assert project.run("--model=strong").report.provenance.model_calls == 0

    bundle_path = project.directory.parent / "run.zip"
    depthwall("bundle", run.report_path, "-o", bundle_path)
    assert shown_text in depthwall("show", bundle_path, "--task", "q1").output
    assert "20 replies" in depthwall("verify", bundle_path).output


def test_changing_an_option_after_the_lock_is_not_registered(project):
    project.write_files({"test_study.py": read_example(MANUAL_HEADING)})
    project.lock()
    project.edit_file("test_study.py", "3 * n]", "4 * n]")
    assert project.run("--model=strong").labels["H1"] != "confirmed (registered)"
