"""`lab.run_inspect_task`, on Inspect's mock model."""

import pytest

pytest.importorskip("inspect_ai")
from inspect_ai import Epochs, Task
from inspect_ai.dataset import Sample
from inspect_ai.model import ChatMessageUser, ModelOutput, ModelUsage
from inspect_ai.scorer import includes, match
from inspect_ai.solver import generate, system_message, use_tools
from inspect_ai.tool import tool

from depthwall.errors import DepthwallError
from prereg.evaluation.inspect_tasks import provider
from prereg.evaluation.inspect_tasks.code_hash import hash_study_code
from tests.support.evaluators import bind_evidence, evaluate_records, open_evaluator
from tests.support.inspect_tasks import make_samples

MODEL = "mockllm/model"


@pytest.fixture
def prompts():
    """The prompts that the mock model received."""
    return []


@pytest.fixture
def create_evidence(prompts):
    def respond(messages, *unused):
        prompts.append(text := messages[-1].text)
        if "0" in text:
            raise RuntimeError("the server failed")
        output = ModelOutput.from_content(MODEL, f"It is {4 if prompts.count(text) == 1 else 5}.")
        output.usage = ModelUsage()  # or Inspect downloads a tokenizer to count with
        return output

    def create_evidence(*tasks, **arguments):
        arguments["model_args"] = arguments.get("model_args", {}) | {"custom_outputs": respond}
        return lambda lab: [row for task in tasks for row in lab.run_inspect_task(task, MODEL, **arguments)]

    return create_evidence


def create_task(dataset=None, **fields):
    return Task(dataset or make_samples(), **{"scorer": includes(), "name": "sums"} | fields)


def test_runs_only_new_and_failed_samples(tmp_path, create_evidence, prompts):
    evaluate_records(tmp_path, create_evidence(create_task(make_samples()[1:])))
    records = evaluate_records(tmp_path, create_evidence(create_task()))
    assert sorted(prompts) == ["1 + 0?", "1 + 0?", "2 + 2?", "2 + 3?"]
    assert (records["task"], records["success"]) == (["right", "wrong", "broken"], [True, False, None])
    assert (records["missing"][2], records["level"][0], records["model"][0]) == ("error", "easy", MODEL)


@pytest.mark.parametrize(("reducer", "expected"), [("mean", [1, 0]), ("pass_at_2", [1])])
def test_follows_epoch_reducer(tmp_path, create_evidence, reducer, expected):
    task = create_task(make_samples()[:1], epochs=Epochs(2, reducer))
    assert sorted(evaluate_records(tmp_path, create_evidence(task))["score"], reverse=True) == expected


def test_recovers_samples_from_log_of_killed_run(tmp_path, create_evidence, prompts, monkeypatch):
    evidence = create_evidence(create_task(make_samples()[:2]))
    with monkeypatch.context() as patch:
        patch.setattr(provider, "_read_replies", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            evaluate_records(tmp_path, evidence)
    assert evaluate_records(tmp_path, evidence)["success"] == [True, False]
    assert len(prompts) == 2


def test_dry_run_calls_no_model_and_qualifies_conflicting_ids(tmp_path, create_evidence, prompts):
    tasks = [create_task([Sample(name, target="4")], name=name) for name in ("first", "second")]
    with open_evaluator(tmp_path) as evaluator:
        plan = evaluator.get_plan(bind_evidence(create_evidence(*tasks)))
    assert (plan.records.columns["task"].tolist(), prompts) == (["1", "second/1"], [])


def create_tool(offset):
    @tool
    def add():
        async def execute(number: int):
            """Add.

            Args:
                number: A number.
            """
            return number + offset

        return execute

    return add()


def test_design_covers_samples_settings_and_tool_code(tmp_path, create_evidence):
    def get_design(question="2 + 2?", target="4", offset=1, system="Be brief.", options=None, **fields):
        solver = [system_message(system), use_tools(create_tool(offset)), generate()]
        task = create_task(
            [Sample([ChatMessageUser(content=question)], target=target)], solver=solver, **fields
        )
        with open_evaluator(tmp_path) as evaluator:
            return repr(evaluator.get_plan(bind_evidence(create_evidence(task, **options or {}))).design)

    assert get_design() == get_design(options={"max_connections": 3, "model_args": {"api_key": "secret"}})
    edits = [{}, {"question": "3 + 1?"}, {"target": "5"}, {"offset": 2}, {"system": "Think."}, {"epochs": 2}]
    edits += [{"scorer": match()}, {"message_limit": 3}, {"options": {"temperature": 0}}]
    assert len({get_design(**edit) for edit in edits}) == len(edits)


@pytest.mark.parametrize(
    ("task", "arguments", "message"),
    [
        (3, {}, "Invalid task=3"),
        (create_task(scorer=None), {}, "expected a scorer"),
        (create_task(), {"limit": 2}, r"does not take \['limit'\]"),
    ],
)
def test_rejects_invalid_arguments(tmp_path, create_evidence, task, arguments, message):
    with pytest.raises(DepthwallError, match=message):
        evaluate_records(tmp_path, create_evidence(task, **arguments))


SCORER_SOURCE = """
import os

SERVER = os.environ["SCORER_SERVER"]
KEYS = {"1": "4"}
call_count = 0

def is_correct(text):
    return KEYS["1"] in text  # a comment

def score(state):
    global call_count
    call_count += 1
    return SERVER and is_correct(state)
"""


@pytest.mark.parametrize(
    ("old", "new", "is_unchanged"),
    [("a comment", "another", True), ('"4"', '"5"', False), (" in text", " not in text", False)],
)
def test_code_hash_depends_on_source_and_not_on_environment(tmp_path, monkeypatch, old, new, is_unchanged):
    hashes = []
    for index, source in enumerate([SCORER_SOURCE, SCORER_SOURCE.replace(old, new)]):
        monkeypatch.setenv("SCORER_SERVER", f"server-{index}")
        (path := tmp_path / f"scorer{index}.py").write_text(source)
        exec(compile(source, path, "exec"), namespace := {})
        namespace["call_count"] = index
        hashes.append(hash_study_code([namespace["score"]]))
    assert (hashes[0] == hashes[1]) is is_unchanged
