"""Runs the tutorial and the how-to guides as they are written, and checks the manual's links."""

import re
import runpy
import shlex
from pathlib import Path

import pytest

from model_arms.generation.model_source import ModelSource
from tests.support.arithmetic_models import sums
from tests.support.scripted_backend import scripted_model
from tests.support.shared import ROOT

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


def read_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def test_tutorial_commands_print_documented_output(project, pytester, depthwall, monkeypatch):
    def run_command(program, *arguments):
        match program:
            case "python":
                runpy.run_path(*arguments)
            case "cd":
                monkeypatch.chdir(*arguments)
                Path("test_study.py").write_text(study_source)
            case "pytest":
                return (
                    pytester.runpytest("-p", "tests.support.recorded_model", *arguments).stdout.str() + "\n"
                )
            case "depthwall":
                return depthwall(*arguments).output
        return ""

    monkeypatch.setattr(
        "prereg.lock.registrar.resolve_model_source",
        lambda name, store: ModelSource(name, "recorded", name, "recorded"),
    )
    script_source, study_source = read_code_blocks("tutorial.md", "python")
    Path("make_sums.py").write_text(script_source)
    transcript = "".join(read_code_blocks("tutorial.md", "console"))
    steps = re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", transcript, re.MULTILINE)
    assert len(steps) == transcript.count("$ ")
    for command, expected in steps:
        output = run_command(*shlex.split(command))
        pattern = ".*".join(map(re.escape, re.split(r"\.\.\.\n?", expected)))
        assert re.fullmatch(pattern, output, re.DOTALL), f"{command}\n{output}"

    Path("test_study.py").write_text(study_source.replace(">= 0.9", ">= 0.3"))
    assert re.search("H2 +error", run_command("pytest", "-q"))


@pytest.mark.parametrize(
    "source", read_code_blocks("how-to.md", "python"), ids=["beats", "regression", "judge"]
)
def test_how_to_example_is_confirmed_on_scripted_models(project, monkeypatch, source):
    def pytest_prereg_named_model(name, store):
        def respond(prompt, seed):
            if "Response:" in prompt:
                return "GRADE: PASS"
            return str(sum(map(int, re.findall(r"\d+", prompt))) if "360M" in name else 0)

        return scripted_model(store, respond, name=name)

    monkeypatch.setattr(
        "tests.support.arithmetic_models.pytest_prereg_named_model", pytest_prereg_named_model
    )
    project.write_files({"test_study.py": source, "sums.csv": sums(count=50)})
    project.lock()
    assert project.run("--model=strong").labels == {"H1": "confirmed (registered)"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    for name, anchor in re.findall(r"\]\((?!http)([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings], name
