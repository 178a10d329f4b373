"""What `report` writes, from a study's declarations and from reports of every format."""

import csv
import re
import shutil
import zipfile
from urllib.parse import parse_qsl

import pytest
from markdown_it import MarkdownIt

from prereg import Chart, Study, Table
from prereg.document import PredictionResult, load_report
from prereg.render import reply_section, terminal
from prereg.render.cells import assign_cells
from prereg.render.chart_data import build_charts
from prereg.render.glossary import Glossary
from prereg.render.reply_links import ReplyLinker
from prereg.render.rule_text import describe_registration
from prereg.render.summary_text import build_headline
from prereg.render.tables import build_declared_tables
from prereg.render.view_model import ReportView
from prereg.runs.opening import open_run
from prereg.verdicts.status import Registration, Verdict
from tests.support.project import COINS
from tests.support.shared import ROOT
from tests.support.synthetic_runs import SPECIAL_TEXT, edit_report, make_run

FORMAT1_DIRECTORY = ROOT / "tests/data/released"


def build_view(*paths):
    runs = []
    for path in paths:
        with open_run(path) as run:
            runs.append(run)
    return ReportView(runs)


def test_glossary_matches_whole_words_and_substitutes_numbers():
    glossary = Glossary({"d{depth}k{k}": "depth {depth}, {k} lossy", "plan given": "told", "bar": "no"})
    assert [tuple(term) for term in glossary.find_terms("bare plan_given d3k2 d4k0")] == [
        ("plan given", "told"),
        ("d3k2", "depth 3, 2 lossy"),
    ]


def test_default_chart_shows_success_by_model_and_omits_raw_scores(tmp_path):
    def add_models_and_scores(report):
        records = report["evidence"]["sums"]["records"]
        records["model"] = ["one", "two"] * 12
        records["score"] = [None] * 12 + [3, 5] * 6
        records["success"][12:] = [None] * 12

    view = build_view(edit_report(make_run(tmp_path, success_counts=(3, 8)), add_models_and_scores))
    comparison, success = build_charts(view, view.studies[0])
    assert comparison.threshold == 0.5
    assert [(point.model, point.category, point.figure.counts) for point in success.points] == [
        ("one", "direct", (2, 6)),
        ("two", "direct", (1, 6)),
    ]
    assert all(
        point.figure.interval[0] < point.figure.value < point.figure.interval[1] for point in success.points
    )


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 0, 2), (0, 2, 1)])
def test_runs_of_different_models_are_in_separate_groups(tmp_path, order):
    runs = [
        make_run(tmp_path, id, model=model, id=id) for id, model in (("A", "one"), ("B", None), ("C", "two"))
    ]
    for path in runs:  # so that they differ only in their model
        edit_report(path, lambda report: report.update(evidence={}))
    groups = build_view(*(runs[index] for index in order)).groups
    assert {group.title: list(group.predictions) for group in groups} == {
        "one": ["A"],
        "No model": ["B"],
        "two": ["C"],
    }
    assert [list(group.predictions) for group in build_view(runs[1], runs[0]).groups] == [["B", "A"]]


def test_duplicate_group_titles_get_a_suffix(tmp_path):
    first = make_run(tmp_path, "a", id="A", details={"dtype": "float32"})
    second = make_run(tmp_path, "b", id="B", details={"dtype": "bfloat16"})
    assert [group.title for group in build_view(first, second).groups] == [
        "small (a.json)",
        "small (b.json)",
    ]
    other_records = make_run(tmp_path, "c", id="C", details={"dtype": "float32"}, success_counts=(1, 1))
    assert len(build_view(first, other_records).groups) == 2


def test_escapes_text_in_markdown_latex_csv_and_terminal(depthwall, tmp_path):
    page = Study(
        question=SPECIAL_TEXT,
        headline="1. " + SPECIAL_TEXT.replace("{x}", ""),
        charts=[
            Chart(
                title=SPECIAL_TEXT,
                name="../up",
                caption="- " + SPECIAL_TEXT,
                series={SPECIAL_TEXT: "sums.{x}"},
            )
        ],
        tables=[
            Table(title="t", header=[SPECIAL_TEXT, "b"], rows=[[SPECIAL_TEXT, "{sums.stepwise}"], ["", "-"]])
        ],
    )
    run = make_run(tmp_path, model=SPECIAL_TEXT, id=SPECIAL_TEXT, text=SPECIAL_TEXT, page=page)
    depthwall("report", run, "-o", tmp_path / "out.md")
    page = MarkdownIt("commonmark").enable("table").render((tmp_path / "out.md").read_text())
    assert not any(
        markup in page for markup in ("<script", "<a ", "<ol", "<li>=cmd &lt;script&gt;alert(1)</li>")
    )
    assert "<h1>=cmd &lt;script&gt;alert(1)&lt;/script&gt;&lt;/pre&gt;" in page
    assert "a|b \\input{x} $x$ [l](u)" in page
    assert "<p>- =cmd" in page and "<td>=cmd &lt;script&gt;" in page
    assert (tmp_path / "out_files/up.pdf").read_bytes().startswith(b"%PDF")
    latex = (tmp_path / "out_files/verdicts.tex").read_text()
    assert r"\input" not in latex and r"\textbackslash{}input\{x\}" in latex
    with (tmp_path / "out_files/t.csv").open() as file:
        header, row, last = csv.reader(file)
    assert last == ["", "'-", "", "", "", ""]
    assert header[0].startswith("'=cmd <script>") and row[2:4] == ["8", "12"]
    assert all(text.isprintable() for text, _ in terminal.format_summary(load_report(run)))


def test_terminal_prints_verdicts_tables_and_unsupported_settings(tmp_path):
    page = Study(tables=[Table(title="Rates", header=["how", "rate"], rows=[["steps", "{sums.stepwise}"]])])
    run = make_run(tmp_path, page=page, models=[{"model": "small", "unhonoured": ["It ignores top_k."]}])
    first, *remaining_lines = terminal.format_summary(load_report(run))
    assert first == ("H1  confirmed     Steps help. (post hoc)", "confirmed")
    assert {"steps  0.667 (8/12)", "small: It ignores top_k."} <= {text for text, _ in remaining_lines}


def test_reply_limit_keeps_rare_outcomes_and_both_sides_of_disagreements(
    depthwall, tmp_path, monkeypatch, stub_charts
):
    monkeypatch.setattr(reply_section, "MAX_REPLIES", 10)
    depthwall(
        "report", make_run(tmp_path, task_count=60, success_counts=(59, 60)), "-o", tmp_path / "out.html"
    )
    page = (tmp_path / "out.html").read_text()
    assert page.count('<div class="reply"') == 10 and "all 120 replies. This page holds 10" in page
    assert "expected 118" in page and "stepwise: 59 + 59?" in page


def test_table_cells_link_to_replies_by_their_headings():
    with open_run(ROOT / "reports/scale.zip") as run:
        view = ReportView([run])
        section = reply_section.ReplySection(view.groups, include_texts=True)
    linker = ReplyLinker(section, view.groups)
    [table] = build_declared_tables(view, view.studies[0])
    for model, condition, *cells in table.rows:
        for heading, cell in zip(table.header[2:], cells, strict=True):
            fields = dict(parse_qsl(linker.get_cell_filter(cell)))
            assert model in fields["model"].split("-")
            assert (fields["condition"], fields["cell"]) == (condition, heading)
    assert all(pair.first_wins or pair.second_wins for pair in section.disagreements)


def test_result_column_is_not_inferred_as_cell(tmp_path):
    def add_chosen_index(report):
        records = report["evidence"]["sums"]["records"]
        report["evidence"]["sums"]["records"] = {"chosen_index": [0, 1] * 12} | records

    report = load_report(edit_report(make_run(tmp_path), add_chosen_index))
    assert set(assign_cells(report)["sums"]) == {"level easy", "level hard"}


def test_no_replies_option_omits_texts(depthwall, tmp_path, stub_charts):
    depthwall("report", make_run(tmp_path), "-o", tmp_path / "out.html", "--no-replies")
    page = (tmp_path / "out.html").read_text()
    assert "Outcomes in" in page
    assert not any(text in page for text in ("small says", "hidden 3", "expected 22"))


@pytest.mark.parametrize("name", ["out.html", "out.md"])
def test_overwrites_only_unedited_pages(depthwall, tmp_path, stub_charts, name):
    run, page = make_run(tmp_path), tmp_path / name
    page.write_text("# My notes\n")
    assert "not a page that depthwall wrote" in depthwall("report", run, "-o", page, status=1).stderr
    assert page.read_text() == "# My notes\n" and not (tmp_path / "out_files").exists()
    page.write_text("")
    depthwall("report", run, "-o", page)
    page.write_bytes(page.read_bytes().replace(b"\n", b"\r\n"))
    depthwall("report", run, "-o", page)
    page_bytes = page.read_bytes()
    for edited_bytes in (b"Mine.\n" + page_bytes, page_bytes + b"Mine.\n"):
        page.write_bytes(edited_bytes)
        assert "was edited" in depthwall("report", run, "-o", page, status=1).stderr
        assert page.read_bytes() == edited_bytes


def test_overwrites_only_unedited_markdown_assets(depthwall, tmp_path, stub_charts):
    page, directory = tmp_path / "out.md", tmp_path / "out_files"
    chart = Study(charts=[Chart(title="Gone", series={"a": "sums.{x}"})])
    depthwall("report", make_run(tmp_path, page=chart), "-o", page)
    (directory / "mine.png").write_text("mine")
    depthwall("report", make_run(tmp_path), "-o", page)
    assert (directory / "mine.png").exists() and not list(directory.glob("gone.*"))
    (directory / "verdicts.tex").write_text("edited for the article")
    original_contents = page.read_bytes(), (directory / "checks.csv").read_bytes()
    assert (
        "verdicts.tex"
        in depthwall("report", make_run(tmp_path, success_counts=(0, 0)), "-o", page, status=1).stderr
    )
    assert (page.read_bytes(), (directory / "checks.csv").read_bytes()) == original_contents
    assert (directory / "verdicts.tex").read_text() == "edited for the article"


def test_overwrites_pages_of_format_1_release(depthwall, tmp_path, stub_charts):
    with zipfile.ZipFile(FORMAT1_DIRECTORY / "pages.zip") as pages:
        pages.extractall(tmp_path)
    (tmp_path / "README.md").write_text("# Mine\n\nText.\n\n" + (tmp_path / "old.md").read_text())
    run = make_run(tmp_path)
    for name in ("old.html", "old.md"):
        depthwall("report", run, "-o", tmp_path / name)
        assert "Steps help" in (tmp_path / name).read_text()
    assert "Steps help" in (tmp_path / "old_files/verdicts.csv").read_text()
    depthwall("report", run, "-o", tmp_path / "README.md", status=1)


def test_format_1_report_keeps_charts_and_lists_lock_gaps(tmp_path):
    with zipfile.ZipFile(FORMAT1_DIRECTORY / "pages.zip") as pages:
        pages.extractall(tmp_path)
    view = build_view(tmp_path / "phase2.json")
    [study] = view.studies
    chart = build_charts(view, study)[0]
    assert (chart.name, len(chart.points), len(chart.faults)) == ("discriminator", 36, 1)
    assert "9 of 120" in study.group_results[0].declared_headline[0]
    assert len(view.predictions[0].runs[0].result.not_locked) == 5
    assert any("P7, P8: first locked in an older format" in remark for remark in view.remarks)


def test_format_1_user_report_renders_with_replies(depthwall, tmp_path, stub_charts):
    shutil.copy(FORMAT1_DIRECTORY / "store.sqlite", tmp_path)
    run = FORMAT1_DIRECTORY / "study/reports/run.json"
    depthwall("report", run, "-o", tmp_path / "out.html", "--store", tmp_path)
    page = (tmp_path / "out.html").read_text()
    assert page.count('<div class="reply"') == 8 and "did not cover: files" in page
    assert "built-in" not in page and "Qwen" not in page


def test_documented_declarations_appear_in_markdown(project, depthwall, stub_charts):
    example = (ROOT / "docs/reports.md").read_text().partition("```python\n")[2].partition("```")[0]
    rows = """(lab):
    for condition, right in (("direct", 2), ("stepwise", 7)):
        for task in range(10):
            yield {"task": task, "condition": condition, "level": "hard", "success": task < right}

@prediction("H1", "Steps help.")
def test_steps(sums):
    assert sums.where("stepwise").share() > sums.where("direct").share()
"""
    project.write_study(example.replace("(lab, model): ...", rows), COINS)
    project.run().output.stdout.fnmatch_lines(["Hard sums", "prompt*accuracy", "direct*0.2 (2/10)"])
    depthwall("report", project.last_run.report_path, "-o", project.directory / "out.md")
    page = (project.directory / "out.md").read_text()
    assert "# Does reasoning first help" in page and "gets 70% right, against 20%." in page
    assert "| hard | reasoning first | 0.7 (7/10)" in page and "both numbers have four digits" in page


@pytest.mark.parametrize("name", ["out.html", "out.md"])
def test_shows_lock_history_and_predictions_not_run(depthwall, tmp_path, stub_charts, name):
    reason = "the first run under this lock, on 2027-01-02, was refuted"

    def add_history(report):
        report["studies"]["mine"]["not_run"] = {"H2": "Steps cost nothing.", "H3": "Run separately."}
        report["predictions"]["H1"] |= {
            "registration": "replication",
            "registration_reason": reason,
            "notes": [reason],
            "excluded_tasks": ["t3", "t7"],
            "source_diff": ["-old = 1", "+new = 1"],
        }

    runs = edit_report(make_run(tmp_path), add_history), make_run(tmp_path, "other", id="H3")
    depthwall("report", *runs, "-o", tmp_path / name)
    page = (tmp_path / name).read_text()
    assert page.count(f"The verdict is marked replication because {reason}.") == page.count(reason) == 2
    assert all(
        text in page for text in ("t3, t7", "+new = 1", "Steps cost nothing.", "Locked, but not run: H2.")
    )
    assert "Run separately" not in page


@pytest.mark.parametrize("registration", Registration)
def test_every_registration_has_a_sentence_and_a_glossary_entry(registration):
    result = PredictionResult(statement="", verdict="confirmed", registration=registration)
    assert describe_registration(result)[0].lower().startswith(registration)
    assert [term.text for term in Glossary({}).find_terms(registration)] == [registration]


@pytest.mark.parametrize("verdict", Verdict)
@pytest.mark.parametrize("question", [None, "Do steps hurt?"])
def test_headline_answers_title_only_for_decided_claim(tmp_path, verdict, question):
    run = make_run(tmp_path, page=Study(question=question))
    [study] = build_view(
        edit_report(run, lambda report: report["predictions"]["H1"].update(verdict=verdict))
    ).studies
    answer = re.match(r"(Yes\. |No\. )?", build_headline(study, study.group_results[0]))[0]
    assert answer == ("" if question else {"confirmed": "Yes. ", "refuted": "No. "}.get(verdict, ""))
