"""Runs the examples of docs/evaluating.md from the lock to a verified bundle, on scripted models."""

import re

import pytest

from tests.support.scripted_backend import scripted_model
from tests.support.shared import ROOT

MAX_EXAMPLE_LINES = 24
MOCK_INSPECT_MODEL = """
from inspect_ai.model import ModelOutput, ModelUsage

output = ModelOutput.from_content("mockllm/model", "It is 4.").model_copy(update={"usage": ModelUsage()})
MODEL_ARGS = {"custom_outputs": lambda *unused: output}
"""


def read_example(heading, index=0):
    manual = "".join((ROOT / "docs" / page).read_text() for page in ("evaluating.md", "how-to.md"))
    return re.findall(r"```python\n(.*?)```", manual.split(f"\n## {heading}\n")[1], re.DOTALL)[index]


def use_mock_inspect_model(source):
    source, match_count = re.subn(r'"hf/.*"', '"mockllm/model", model_args=MODEL_ARGS', source)
    return MOCK_INSPECT_MODEL + source if match_count else source


def judge_response(prompt, seed):
    if "Response A" in prompt:
        return f"One is a sentence.\nGRADE: {'A' if 'Response A: It is' in prompt else 'B'}"
    left, right, response = re.search(r"(\d+) \+ (\d+)\?\nResponse: (.*)", prompt).groups()
    return f"I compared them.\nGRADE: {'PASS' if str(int(left) + int(right)) in response else 'FAIL'}"


@pytest.fixture(autouse=True)
def scripted_judge(monkeypatch):
    def pytest_prereg_named_model(name, store):
        return scripted_model(store, judge_response, name=name)

    monkeypatch.setattr(
        "tests.support.arithmetic_models.pytest_prereg_named_model", pytest_prereg_named_model
    )


@pytest.mark.parametrize(
    ("heading", "call_count", "verdict", "shown_text"),
    [
        ("Conversations", 20, "refuted", "assistant: The answer is 2."),
        ("Your own system", 20, "confirmed", "What is 1 + 1?"),
        ("Agents, tools and Inspect tasks", 20, "refuted", "assistant: It is 4."),
        ("A task that needs a judge", 40, "confirmed", "I compared them."),
        ("Judges", 60, "confirmed", "with this response as B: One is a sentence."),
    ],
)
def test_example_runs_from_lock_to_verified_bundle(
    project, depthwall, heading, call_count, verdict, shown_text
):
    source = read_example(heading)
    assert source.count("\n") <= MAX_EXAMPLE_LINES
    if "run_inspect_task" in source:
        pytest.importorskip("inspect_ai")
    project.write_files({"test_study.py": use_mock_inspect_model(source)})
    project.lock()
    assert re.search(rf"total +{call_count} ", project.run("--dry-run", "--model=strong").output.stdout.str())

    run = project.run("--model=strong")
    assert run.labels == {"H1": f"{verdict} (registered)"}
    assert run.report.provenance.model_calls == call_count
    assert project.run("--model=strong").report.provenance.model_calls == 0

    bundle_path = project.directory.parent / "run.zip"
    depthwall("bundle", run.report_path, "-o", bundle_path)
    assert shown_text in depthwall("show", bundle_path, "--task", "q1").output
    assert f"{call_count} replies" in depthwall("verify", bundle_path).output
