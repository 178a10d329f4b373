import asyncio
import threading

import pytest

from depthwall.errors import DepthwallError
from model_arms.store import Store
from prereg import scorers
from prereg.document import make_reason_key
from tests.support.evaluators import bind_evidence, evaluate_records, open_evaluator
from tests.support.scripted_backend import scripted_model

ITEMS = [{"question": text} for text in "abcd"]


def echo_evidence(function, version="1", **arguments):
    def answers(lab):
        system = lab.wrap_function(function, version, **arguments)
        return system.answer("direct", lab.items(ITEMS), "{question}", scorers.exact("question"))

    return answers


def test_exception_is_missing_sample_that_next_run_retries(tmp_path):
    calls = []

    def system(messages):
        calls.append(text := messages[-1]["content"])
        if text == "b" and calls.count("b") == 1:
            raise ConnectionError("the index is down")
        return text

    records = evaluate_records(tmp_path, echo_evidence(system))
    assert (records["success"], records["missing"][1]) == ([True, None, True, True], "error")
    with Store(tmp_path / ".depthwall") as store:
        reason = store.get("reason", make_reason_key("answers", "2", "direct", records["reply"][1]))
    assert "Traceback" in reason and "the index is down" in reason
    assert evaluate_records(tmp_path, echo_evidence(system))["success"] == [True] * 4
    assert sorted(calls) == list("abbcd")
    evaluate_records(tmp_path, echo_evidence(system, version="2"))
    assert len(calls) == 9


def test_calls_run_concurrently_up_to_limit(tmp_path):
    barrier, slots = threading.Barrier(2, timeout=20), threading.BoundedSemaphore(2)

    async def system(messages):
        assert slots.acquire(blocking=False)
        await asyncio.to_thread(barrier.wait)
        slots.release()
        return messages[-1]["content"]

    assert evaluate_records(tmp_path, echo_evidence(system, concurrency=2))["success"] == [True] * 4


def test_closures_of_different_evidence_do_not_share_replies(tmp_path):
    for text in "ab":
        records = evaluate_records(tmp_path, echo_evidence(lambda _, text=text: text), key=f"answers[{text}]")
        assert records["success"] == [item["question"] == text for item in ITEMS]


def test_rejects_two_functions_with_one_name(tmp_path):
    def answers(lab):
        return [lab.wrap_function(lambda _, text=text: text, "1") for text in "ab"]

    with pytest.raises(DepthwallError, match="expected a distinct name="):
        evaluate_records(tmp_path, answers)


@pytest.mark.parametrize(("fits", "expected_loads"), [(True, 1), (False, 2)])
def test_judge_stays_loaded_if_it_fits_in_memory(tmp_path, fits, expected_loads):
    def get_model(choice, store):
        model = scripted_model(store, lambda prompt, seed: "GRADE: PASS", name=choice.name or "default")
        model.provider.fits_in_free_memory = lambda: fits
        return model

    def answers(lab, model):
        scorer = scorers.grade_with_model(lab.model("judge"), "{question} {response}")
        return [
            row
            for name in "xy"
            for row in model.answer(name, ITEMS, f"{name} {{question}}", scorer, samples=2)
        ]

    with open_evaluator(tmp_path, get_model) as evaluator:
        evaluator.evaluate_evidence(bind_evidence(answers))
        assert [model.loads for model in evaluator.pool.open_models.values()] == [expected_loads] * 2
