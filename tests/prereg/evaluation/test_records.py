"""The records of `model.answer`: missing samples, cut-off replies, clusters, conversations and limits."""

import pytest

from depthwall.errors import DepthwallError
from prereg import scorers
from prereg.evaluation.clusters import merge_duplicate_prompts
from prereg.evaluation.executors import DryRunExecutor
from prereg.evaluation.legacy_records import convert_legacy_records
from prereg.statistics.records import Records
from tests.support.evaluators import bind_evidence, evaluate_records, open_evaluator
from tests.support.scripted_backend import ScriptedBackend, scripted_model

REPLIES = {"complete": "It is 113.", "long": "It is 113. " + "Well. " * 400, "blank": ""}
ITEMS = [{"id": name, "question": name, "answer": "113"} for name in REPLIES]


def get_model(choice, store):
    return scripted_model(store, lambda prompt, seed: REPLIES.get(prompt, "It is 113."))


@pytest.fixture
def answer(tmp_path):
    def answer(scorer, items=ITEMS, prompt="{question}", legacy_records=False, cluster=None, **settings):
        def answers(lab, model):
            return model.answer("direct", lab.items(items, cluster=cluster), prompt, scorer, **settings)

        return evaluate_records(tmp_path, answers, get_model=get_model, legacy_records=legacy_records)

    return answer


def test_cut_off_reply_fails_and_empty_reply_is_missing(answer):
    records = answer(scorers.number("answer"))
    assert records["success"] == [True, False, None]
    assert records["outcome"] == ["solved", "cut_off", None]
    assert records["missing"] == [None, None, "empty"]


def test_cut_off_reply_fails_even_if_scorer_accepts_empty_text(answer):
    assert answer(lambda item, text: "sorry" not in text)["success"] == [True, False, None]


def test_cut_off_reply_is_missing_under_numeric_scorer(answer):
    records = answer(lambda item, text: len(text))
    assert (records["score"], records["missing"]) == ([10, None, None], [None, "cut_off", "empty"])


def test_scorer_result_none_is_missing(answer):
    records = answer(lambda item, text: None, items=ITEMS[:1])
    assert (records["success"], records["missing"]) == ([None], ["the scorer gave no grade"])


def test_legacy_records_score_every_reply_and_have_no_implicit_cluster(answer):
    records = answer(
        lambda item, text: "113" in text, [*ITEMS, ITEMS[0] | {"id": "copy"}], legacy_records=True
    )
    assert records["success"] == [True, True, False, True]
    assert records.keys().isdisjoint({"missing", "cluster"})


@pytest.mark.parametrize("scorer", [scorers.number("answer"), lambda item, text: len(text)])
def test_converted_legacy_records_equal_current_records(answer, scorer):
    items = [*ITEMS, ITEMS[0] | {"id": "copy"}]
    legacy_records = Records.from_columns(answer(scorer, items, legacy_records=True))
    converted_columns, expected = convert_legacy_records(legacy_records).columns, answer(scorer, items)
    for name in ("success", "score", "missing", "cluster"):
        assert list(converted_columns.get(name, [None] * 4)) == expected.get(name, [None] * 4)


def test_batch_scorer_receives_only_complete_replies(answer):
    batches = []

    class RecordingScorer(scorers.BatchScorer):
        def score_batch(self, responses, context):
            batches.append([(response.text, response.sample) for response in responses])
            return [True] * len(responses)

    assert answer(RecordingScorer(), samples=2)["success"] == [True, True, False, False, None, None]
    assert batches == [[("It is 113.", 0), ("It is 113.", 1)]]


def test_rejects_batch_result_of_wrong_length(answer):
    class EmptyScorer(scorers.BatchScorer):
        def score_batch(self, responses, context):
            return []

    with pytest.raises(DepthwallError, match="returned 0 results; expected 1"):
        answer(EmptyScorer())


def test_identical_prompts_form_one_cluster(answer):
    items = [{"question": question, "answer": "113"} for question in "abac"]
    first_row, second_row, third_row, fourth_row = answer(scorers.number("answer"), items)["cluster"]
    assert first_row == third_row and len({first_row, second_row, fourth_row}) == 3
    assert "cluster" not in answer(scorers.number("answer"), items[:2], samples=3)


def test_identical_prompts_join_declared_clusters(answer):
    items = [
        {"question": question, "passage": passage, "answer": "113"}
        for question, passage in ["ax", "bx", "ay", "cy", "dz"]
    ]
    *joined_clusters, separate_evidence = answer(scorers.number("answer"), items, cluster="passage")[
        "cluster"
    ]
    assert len(set(joined_clusters)) == 1 and separate_evidence not in joined_clusters


def test_constant_prompt_of_control_condition_forms_no_cluster():
    rows = [{"task": "1"}, {"task": "2"}]
    prompt_hashes = {"control": {"1": "same", "2": "same"}, "direct": {"1": "a", "2": "b"}}
    assert merge_duplicate_prompts(rows, prompt_hashes) == rows


CONVERSATION = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "1 + 1?"},
    {"role": "assistant", "content": "2"},
    {"role": "user", "content": "Sure?"},
]


@pytest.mark.parametrize(
    "prompt",
    ["{messages}", lambda item: item["messages"], [*CONVERSATION[:3], {"role": "user", "content": "{last}"}]],
)
def test_conversation_is_sent_as_messages(tmp_path, prompt):
    def answers(lab, model):
        return model.answer("direct", [{"messages": CONVERSATION, "last": "Sure?"}], prompt, lambda *_: True)

    with open_evaluator(tmp_path) as evaluator:
        evaluator.dry_run(bind_evidence(answers), executor := DryRunExecutor())
    assert [query.question.messages for query in executor.queries["direct", None]] == [CONVERSATION]


def test_invalid_conversation_error_names_item(answer):
    with pytest.raises(DepthwallError, match=r"item complete: .*expected the last role to be 'user'"):
        answer(scorers.number("answer"), prompt=lambda item: CONVERSATION[:3])


@pytest.mark.parametrize("samples", [10_000_000, 0, 1.5])
def test_rejects_sample_count_outside_limits(answer, samples):
    with pytest.raises(DepthwallError, match="expected an integer from 1 to 10,000"):
        answer(scorers.number("answer"), samples=samples)


def test_rejects_request_count_over_limit(answer):
    with pytest.raises(DepthwallError, match="at most 5,000,000 requests"):
        answer(scorers.number("answer"), [{"question": str(index)} for index in range(501)], samples=10_000)


@pytest.mark.parametrize("uses_model", [False, True])
def test_dry_run_measures_only_in_evidence_that_uses_model(tmp_path, uses_model):
    def answers(lab):
        rows = lab.measure(lambda model: [{"task": model, "condition": "measured"}], ["a"])
        if uses_model:
            lab.model("judge")
        return rows

    with open_evaluator(tmp_path) as evaluator:
        assert len(evaluator.dry_run(bind_evidence(answers), DryRunExecutor())[1]) == uses_model


def test_batched_conditions_share_one_request_batch_and_keep_their_records(tmp_path, monkeypatch):
    batch_sizes, run = [], ScriptedBackend.run
    monkeypatch.setattr(
        ScriptedBackend, "run", lambda self, queue: batch_sizes.append(len(queue)) or run(self, queue)
    )

    def separate_evidence(lab, model):
        scorer = scorers.number("answer")
        return [
            *model.answer("a", ITEMS, "{question}", scorer),
            *model.answer("b", ITEMS, "{question}?", scorer, 2),
        ]

    def batched_evidence(lab, model):
        with model.batch_conditions() as rows:
            assert separate_evidence(lab, model) == []
        return rows

    records = [
        evaluate_records(tmp_path / evidence.__name__, evidence, get_model=get_model)
        for evidence in (separate_evidence, batched_evidence)
    ]
    assert (records[0], batch_sizes) == (records[1], [3, 6, 9])
