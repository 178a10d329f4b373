"""Results in a table."""

import os

import pytest

from depthwall.errors import DepthwallError
from tests.support.imported_logs import read_log, select_columns


@pytest.fixture
def read_table_text(tmp_path):
    def read_text_as_log(text, name="mine.csv", **options):
        (tmp_path / name).write_text(text)
        os.utime(tmp_path / name, (1000, 1000))
        return read_log(tmp_path / name, **options)

    return read_text_as_log


def test_table_text_is_parsed_to_bools_and_numbers(read_table_text):
    results = read_table_text(
        "Task,sample,success,score,depth,ran\n007,0,True,0.5,2,TRUE\n007,1.0,0,1,2,FALSE\n8,0,NA,,3,\n"
    )
    assert select_columns(
        results, "task", "condition", "sample", "success", "score", "depth", "ran", "missing"
    ) == [
        ("007", "mine", 0, True, 0.5, 2, True, None),
        ("007", "mine", 1, False, 1.0, 2, False, None),
        ("8", "mine", 0, None, None, 3, None, "no result"),
    ]
    assert (results.started, results.model, list(results.fingerprints)) == (1000, None, ["007", "8"])


def test_table_supports_condition_and_model_columns_without_sample_column(read_table_text):
    text = "task,condition,model,correct,missing\n1,a,m,yes,\n1,a,m,no,timed out\n1,b,m,no,False\n"
    results = read_table_text(text, score="correct")
    assert select_columns(results, "condition", "sample", "success", "missing") == [
        ("a", 0, True, None),
        ("a", 1, None, "timed out"),
        ("b", 0, False, None),
    ]
    assert results.model == "m"
    assert select_columns(read_table_text(text, score="correct", condition="b"), "condition", "success") == [
        ("b", False)
    ]
    with pytest.raises(DepthwallError, match="no condition 'c'; expected one of 'a', 'b'"):
        read_table_text(text, score="correct", condition="c")


@pytest.mark.parametrize(
    ("text", "scores"),
    [
        ("task;score\n1;0,5\n2;1,250\n3;#NV\n", [0.5, 1.25, None]),
        ('task,score\n1,"0,5"\n2,\u221225%\n3,#DIV/0!\n', [0.5, -0.25, None]),
        ("task;score\n1;WAHR\n2;FAUX\n3;#N/A\n", [1, 0, None]),
    ],
)
def test_localized_scores_are_parsed_and_errors_are_missing(read_table_text, text, scores):
    assert select_columns(read_table_text(text), "score", "missing") == list(
        zip(scores, [None, None, "no result"], strict=True)
    )


def test_json_table_is_not_detected_as_inspect_log(read_table_text):
    results = read_table_text(
        '[{"task": 1, "score": 0.5}, {"task": 2, "score": 1}]', "mine.json", condition="f1"
    )
    assert results.rows == [
        {"task": "1", "condition": "f1", "score": 0.5, "sample": 0},
        {"task": "2", "condition": "f1", "score": 1.0, "sample": 0},
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,success\n1,1\n", "no column 'task'"),
        ("task,correct\n1,1\n", "no column 'success' or 'score'"),
        ("task,success\n1,maybe\n", "mine.csv:2, column 'success': 'maybe' is neither"),
        ("task,success\n1,0.5\n", "mine.csv:2: column 'success' holds 0.5"),
        ("task;score\n1;1,250\n", "'1,250' could be 1250 or 1.250"),
        ('task,score\n1,"1,250"\n', "'1,250' could be 1250 or 1.250"),
        ("q1,TRUE\nq2,TRUE\nq3,TRUE\n", "the file has no header row"),
        ("task,score\n1,inf\n", "'inf' is neither"),
        ("task,success\n,1\n", "mine.csv:2: column 'task' is empty"),
        ("task,sample,success\n1,0.5,1\n", "expected a non-negative integer"),
        ("task,sample,success\n1,0,1\n1,0,0\n", "mine.csv:3: sample 0 of task '1' is also at .*mine.csv:2"),
    ],
)
def test_malformed_table_error_names_the_cause(read_table_text, text, message):
    with pytest.raises(DepthwallError, match=message):
        read_table_text(text)


def test_rejects_nonexistent_path(tmp_path):
    with pytest.raises(DepthwallError, match="no such file"):
        read_log(tmp_path / "later.eval")
