"""The `show` command."""

import csv
import io

import pytest

from prereg.render.listing import COLUMN_SEPARATOR
from tests.support.synthetic_runs import SPECIAL_TEXT, edit_report, make_run


def set_cells(path, row, **cells):
    def update_records(report):
        records = report["evidence"]["sums"]["records"]
        for name, value in cells.items():
            records.setdefault(name, [None] * len(records["task"]))[row] = value

    return edit_report(path, update_records)


def list_keys(result):
    return [(row["task"], row["condition"]) for row in result.rows()]


def test_filters_replies_and_prints_reasons(depthwall, tmp_path):
    run = make_run(tmp_path)
    assert len(depthwall("show", run).stdout.splitlines()) == 24
    rows = depthwall("show", run, "--condition", "stepwise", "--outcome", "wrong", "--json").rows()
    assert [row["task"] for row in rows] == ["t8", "t9", "t10", "t11"]
    expected = {"prompt": "stepwise: 8 + 8?", "reply": "small says 17", "reason": "expected 16"}
    assert expected.items() <= rows[0].items()
    output = depthwall("show", run, "--task", "t1").stdout
    assert "direct: 1 + 1?" in output and "t10" not in output and "reason" not in output
    assert "'right', 'wrong'" in depthwall("show", run, "--outcome", "wrnog", status=1).stderr
    assert "No reply" in depthwall("show", run, "--task", "t0", "--outcome", "wrong").stderr


@pytest.mark.parametrize("options", [[], ["--full"], ["--disagreements"], ["--sample=3"], ["--csv"]])
def test_escapes_control_characters(depthwall, tmp_path, options):
    run = make_run(tmp_path, text=SPECIAL_TEXT)
    lines = depthwall("show", run, *options).stdout.split("\n")
    assert "alert(1)" in "".join(lines) and all(line.isprintable() for line in lines)


def test_json_is_verbatim_and_csv_has_no_formula(depthwall, tmp_path):
    run = make_run(tmp_path, text=SPECIAL_TEXT)
    assert depthwall("show", run, "--json").rows()[0]["reply"] == SPECIAL_TEXT
    row = next(csv.DictReader(io.StringIO(depthwall("show", run, "--csv").stdout)))
    assert row["reply"].startswith("'=cmd") and row["reply"].endswith("\nnext")


def test_prints_disagreements_side_by_side(depthwall, tmp_path):
    run = make_run(tmp_path, success_counts=(4, 6))
    expected = [(task, condition) for task in ("t4", "t5") for condition in ("direct", "stepwise")]
    assert list_keys(depthwall("show", run, "--disagreements", "--json")) == expected
    assert list_keys(depthwall("show", run, "--disagreements", "--outcome=wrong", "--json")) == expected
    lines = depthwall("show", run, "--disagreements").stdout.splitlines()
    assert ["small says 9", "small says 8"] in [
        [cell.strip() for cell in line.split(COLUMN_SEPARATOR)] for line in lines
    ]
    assert "No reply" in depthwall("show", run, "--disagreements", "--condition=direct").stderr


def test_pairs_disagreements_across_runs(depthwall, tmp_path):
    runs = [
        make_run(tmp_path, name, model=name, success_counts=(count, 8))
        for name, count in (("small", 4), ("large", 5))
    ]
    rows = depthwall("show", *runs, "--disagreements", "--condition=direct", "--json").rows()
    assert [(row["task"], row["model"], row["reply"]) for row in rows] == [
        ("t4", "small", "small says 9"),
        ("t4", "large", "large says 8"),
    ]


def test_lists_cut_off_and_missing_replies(depthwall, tmp_path):
    run = set_cells(make_run(tmp_path), 9, cut_off=True)
    set_cells(run, 5, missing="blocked", success=None, outcome=None)
    assert list_keys(depthwall("show", run, "--cut-off", "--json")) == [("t9", "direct")]
    assert list_keys(depthwall("show", run, "--missing", "--json")) == [("t5", "direct")]
    assert len(depthwall("show", run, "--missing", "--cut-off", "--json").rows()) == 2
    # A missing sample is not a failure, so it is no disagreement.
    assert ("t5", "direct") not in list_keys(depthwall("show", run, "--disagreements", "--json"))


def test_traceback_is_printed_once_and_html_omits_its_paths(project, depthwall):
    evidence = """
def answer(messages):
    if "7 +" not in str(messages):
        return "2"
    raise RuntimeError("no index")

@evidence
def answers(lab):
    system = lab.wrap_function(answer, version="1")
    return system.answer("direct", lab.items("sums.csv"), "{question}", scorers.number("answer"))
"""
    project.write_study(
        '@prediction("H", "s")\ndef test(answers):\n    assert answers.share() > 0.5\n', evidence
    )
    path = project.run().report_path
    assert depthwall("show", path, "--missing").stdout.count("[RuntimeError: no index]") == 2
    output = depthwall("show", path, "--task=q7").stdout
    assert output.count("Traceback") == 1 and str(project.directory) in output
    depthwall("report", path, "-o", project.directory / "page.html")
    page = (project.directory / "page.html").read_text()
    assert "Traceback" in page and str(project.directory) not in page


def test_sample_is_paired_nested_and_independent_of_grades(depthwall, tmp_path):
    run, regraded_run = (
        make_run(tmp_path, "a", task_count=40),
        make_run(tmp_path, "b", task_count=40, success_counts=(30, 1)),
    )
    keys = list_keys(depthwall("show", run, "--sample=20", "--json"))
    tasks = [task for task, _ in keys[::2]]
    assert keys == [(task, condition) for task in tasks for condition in ("direct", "stepwise")]
    assert len(set(tasks)) == 10 and set(tasks) != {f"t{index}" for index in range(10)}
    assert list_keys(depthwall("show", regraded_run, "--sample=30", "--json"))[:20] == keys
    reseeded_run = make_run(tmp_path, "c", task_count=40, seeds={"run": 2})
    assert list_keys(depthwall("show", reseeded_run, "--sample=20", "--json")) != keys


def test_sample_hides_grades_and_rejects_grade_filters(depthwall, tmp_path):
    run = make_run(tmp_path, success_counts=(0, 0))
    for options in ([], ["--json"], ["--csv"]):
        output = depthwall("show", run, "--sample=4", *options).stdout
        assert "small says" in output and "wrong" not in output and "expected" not in output
    assert "--outcome" in depthwall("show", run, "--sample=4", "--outcome=wrong", status=2).stderr
    assert "24 replies" in depthwall("show", run, "--sample=99").stderr
