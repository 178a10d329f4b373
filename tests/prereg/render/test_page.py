"""The HTML page, in a real browser."""

import re
import shutil
import zipfile

import pytest

from prereg import Chart, Study, Table
from prereg.render.writeup import write_report
from prereg.runs.bundling import write_bundle
from tests.support.shared import ROOT, skip_or_fail
from tests.support.synthetic_runs import SPECIAL_TEXT, make_run

pytestmark = pytest.mark.slow
PHONE_VIEWPORT, DESKTOP_VIEWPORT = {"width": 390, "height": 844}, {"width": 1280, "height": 800}
CLIPPED_TABLES_SCRIPT = (
    "boxes => boxes.filter(box => box.scrollWidth > box.clientWidth).map(box => box.ariaLabel)"
)


@pytest.fixture(scope="module")
def browser():
    try:
        from playwright.sync_api import sync_playwright
    except ImportError:
        skip_or_fail("needs playwright, from the dev extra")
    chromium = (
        shutil.which("chromium") or shutil.which("google-chrome") or skip_or_fail("needs chromium on PATH")
    )
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        yield browser


@pytest.fixture
def open_page(browser, tmp_path):
    """Write and open a page. It must make no request, log no error, and clip nothing at either width."""
    pages, unexpected_events = [], []

    def open_runs(*runs, viewport=PHONE_VIEWPORT, **options):
        path = tmp_path / "page.html"
        write_report(runs, path)
        page = browser.new_page(viewport=viewport, **options)
        page.set_default_timeout(10_000)
        allowed_urls = ("data:", path.as_uri())
        page.on(
            "request",
            lambda request: request.url.startswith(allowed_urls) or unexpected_events.append(request),
        )
        for name in ("pageerror", "console", "dialog"):
            page.on(name, lambda event: unexpected_events.append(event))
        page.goto(path.as_uri())
        pages.append(page)
        return page

    yield open_runs
    for page in pages:
        page.eval_on_selector_all("details", "all => all.forEach(details => details.open = true)")
        for viewport in (DESKTOP_VIEWPORT, PHONE_VIEWPORT):
            page.set_viewport_size(viewport)
            assert page.evaluate("document.documentElement.scrollWidth") <= viewport["width"]
            assert page.eval_on_selector_all(".table-container", CLIPPED_TABLES_SCRIPT) == []
        page.close()
    assert not unexpected_events


def list_tasks(page):
    return page.locator(".task:visible > summary b").all_inner_texts()


def wait_for_status(page, text):
    page.locator("output", has_text=text).wait_for()


def test_built_in_study_has_headline_charts_and_printable_numbers(open_page, tmp_path):
    with zipfile.ZipFile(ROOT / "tests/data/released/pages.zip") as archive:
        page = open_page(archive.extract("phase2.json", tmp_path))
    for viewport in (DESKTOP_VIEWPORT, PHONE_VIEWPORT):
        page.set_viewport_size(viewport)
        box = page.locator("header img").bounding_box()
        assert box["y"] + box["height"] < viewport["height"]
    header = page.locator("header").inner_text()
    assert all(
        text in header for text in ("How many steps", "SmolLM2-360M", "9 of 120", "Known faults", "d2k0")
    )
    targets = page.eval_on_selector_all("a[href^='#']", "links => links.map(link => link.hash.slice(1))")
    assert all(page.locator(f"h2#{id}, h3#{id}").count() == 1 for id in set(targets))

    page.locator(".verdicts a", has_text="P7").press("Enter")
    assert 0 <= page.locator("h3#p7").bounding_box()["y"] < 40
    prediction = page.locator(".prediction").first
    assert (prediction.locator(".deciding").count(), prediction.locator("svg .interval").count()) == (6, 7)
    assert "made the 7 comparisons below" in prediction.inner_text()
    assert "one of 4 samples" in prediction.inner_text()
    command = page.locator(".command").last.inner_text()
    assert command.startswith("depthwall run -k 'P7 or P8' --model HuggingFaceTB/SmolLM2-360M-Instruct@")

    is_number_visible = "document.querySelector('header td a, header td .nowrap').checkVisibility()"
    assert not page.evaluate(is_number_visible)
    page.emulate_media(media="print")
    assert page.evaluate(is_number_visible)


def test_count_links_and_filters_select_replies_of_a_bundle(open_page, tmp_path, stub_charts):
    write_bundle(make_run(tmp_path / "author", task_count=30, success_counts=(4, 20)), tmp_path / "run.zip")
    shutil.rmtree(tmp_path / "author")
    page = open_page(tmp_path / "run.zip")
    assert "Half matters" in page.locator(".prediction").inner_text()
    assert len(list_tasks(page)) == 25
    page.get_by_role("button", name="Show more").click()
    assert len(list_tasks(page)) == 30

    row = page.locator(".counts tr", has_text="stepwise").filter(has_text="level hard")
    row.get_by_role("link", name="5", exact=True).click()
    wait_for_status(page, "5 replies to 5 tasks")
    task = page.locator(".task:visible").first
    task.locator("summary").first.press("Enter")
    assert all(text in task.inner_text() for text in ("stepwise: 21 + 21?", "small says 43", "expected 42"))
    assert "direct" not in task.inner_text()

    page.get_by_role("button", name="Clear").click()
    page.get_by_label("task", exact=True).fill("t1")
    wait_for_status(page, "2 replies to 1 task")
    page.locator("select[name=outcome]").select_option("wrong")
    assert list_tasks(page) == []
    page.get_by_role("button", name="Clear").click()
    for text, expected in {"Expected 10": ["t5"], "direct: 7 + 7": ["t7"], "hidden 29": ["t29"]}.items():
        page.get_by_label("text", exact=True).fill(text)
        assert list_tasks(page) == expected


def test_filter_and_reply_urls_persist_across_history_and_reload(open_page, tmp_path, stub_charts):
    page = open_page(make_run(tmp_path), viewport=DESKTOP_VIEWPORT)
    outcome = page.locator("select[name=outcome]")
    outcome.select_option("wrong")
    page.get_by_label("text", exact=True).press_sequentially("says 23")
    wait_for_status(page, "2 replies to 1 task")
    page.reload()
    assert list_tasks(page) == ["t11"]
    page.locator(".permalink:visible").last.click()
    wait_for_status(page, "1 reply to 1 task")
    page.reload()
    assert page.locator(".arm:visible h4").all_inner_texts() == ["stepwise"]
    for status, expected_outcome in (
        ("2 replies to", "wrong"),
        ("12 replies to 8", "wrong"),
        ("24 replies", ""),
    ):
        page.go_back()
        wait_for_status(page, status)
        assert outcome.input_value() == expected_outcome


def test_table_cell_without_a_definition_links_only_if_its_counts_match(open_page, tmp_path, stub_charts):
    table = Table(title="Rates", header=["direct", "stepwise"], rows=[["{sums.direct}", "{sums.stepwise}"]])
    run = make_run(tmp_path, page=Study(tables=[table]))
    run.write_text(run.read_text().replace('"counts": [4, 12]', '"counts": [2, 6]'))
    page = open_page(run)
    links = page.get_by_role("region", name="Rates").get_by_role("link")
    assert links.count() == 1
    links.click()
    wait_for_status(page, "12 replies to 12 tasks")
    assert page.locator("select[name=condition]").input_value() == "stepwise"


def test_figures_link_to_their_replies_and_disagreements(open_page, two_model_project, stub_charts):
    run = two_model_project.run()
    page = open_page(run.report_path, viewport=DESKTOP_VIEWPORT)
    check = page.locator(".checks li", has_text="360M minus 135M, for direct, on hard")
    check.locator(".value a").click()
    wait_for_status(page, "140 replies to 70 tasks")

    records = run.report.evidence["answers"].records
    successes = {}
    for task, condition, level, success in zip(
        *map(records.get, ("task", "condition", "level", "success")), strict=True
    ):
        if (condition, level) == ("direct", "hard"):
            successes.setdefault(task, set()).add(success)
    discordant_tasks = [task for task, values in successes.items() if len(values) == 2]
    check.get_by_role("link", name="Where they disagree").click()
    wait_for_status(page, f"to {len(discordant_tasks)} tasks")
    assert list_tasks(page) == discordant_tasks[:25]
    page.locator(".task:visible > summary").first.click()
    left, right = (arm.bounding_box() for arm in page.locator(".task[open] .arm:visible").all())
    assert left["y"] == right["y"] and left["x"] + left["width"] <= right["x"]

    expected_answer, parsed_answer = re.findall(
        r"\d+", page.locator(".task:not([open]) .preview").first.inner_text()
    )
    assert expected_answer != parsed_answer

    link = page.locator(".disagreements td[data-label='B better'] a").first
    link.click()
    wait_for_status(page, f"to {link.inner_text()} tasks")
    for name, expected in {"1 cut-off reply": ["q14"], "1 missing reply": ["q13"]}.items():
        page.get_by_role("link", name=name).click()
        page.locator(".task[open]", has_text=expected[0]).wait_for()
        assert list_tasks(page) == expected


def test_several_models_are_side_by_side_without_script(open_page, tmp_path, stub_charts):
    study = Study(question="Do steps help?", charts=[Chart(title="Rates", series={"right": "sums.{x}"})])
    counts = {"small": (1, 2), "large": (5, 9)}
    runs = [
        make_run(tmp_path, name, model=name, success_counts=success_counts, page=study)
        for name, success_counts in counts.items()
    ]
    page = open_page(*runs, viewport=DESKTOP_VIEWPORT, java_script_enabled=False)
    assert page.locator("h1").all_inner_texts() == ["Do steps help?"]
    assert page.locator("header figure th").all_text_contents() == ["point", "series", "small", "large"]
    assert page.locator(".verdicts thead th").all_inner_texts() == ["Prediction", "small", "large"]
    small, large = page.locator(".verdicts td").all_inner_texts()
    assert "refuted" in small and "confirmed" in large
    page.locator(".all-tasks > summary").click()
    page.locator(".task > summary").last.click()
    assert all(text in page.locator(".task").last.inner_text() for text in ("small says 23", "large says 23"))


def test_wide_tables_are_not_clipped(open_page, tmp_path, stub_charts):
    figure_counts = [2, 4, 7, 11, 29]
    tables = [
        Table(
            title=f"Wide {count}",
            header=["prompt", *(f"a long column name {index}" for index in range(count))],
            rows=[["stepwise", *["{sums.stepwise}"] * count]],
        )
        for count in figure_counts
    ]
    page = open_page(make_run(tmp_path, page=Study(tables=tables)))
    assert page.get_by_role("region", name="Wide").locator("a:visible").count() == sum(figure_counts)


def test_verdict_table_of_ten_models_fits_viewport(open_page, tmp_path, stub_charts):
    page = open_page(
        *(make_run(tmp_path, f"run{index}", model=f"step{index}", task_count=9) for index in range(10))
    )
    assert page.locator(".verdicts .badge:visible").count() == 10


def test_escapes_markup_in_all_text(open_page, tmp_path):
    study = Study(question=SPECIAL_TEXT, terms={"stepwise": SPECIAL_TEXT})
    page = open_page(make_run(tmp_path, model=SPECIAL_TEXT, id=SPECIAL_TEXT, text=SPECIAL_TEXT, page=study))
    page.locator(".counts a").first.click()
    wait_for_status(page, "6 replies to 6 tasks")
    for selector in ("h1", ".answer", ".reason", ".note"):
        assert (
            page.locator(selector).first.text_content()
            == SPECIAL_TEXT.encode(errors="backslashreplace").decode()
        )
    assert page.locator("script").count() == 1
    assert page.eval_on_selector_all("img", "images => images.every(image => image.naturalWidth > 0)")
