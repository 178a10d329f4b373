"""Custom providers, conversations and missing replies."""

import asyncio
import threading

import pytest

from model_arms.errors import ModelError, Unavailable
from model_arms.model import Model
from model_arms.providers.function_provider import FunctionProvider
from model_arms.providers.message_provider import MessageProvider
from model_arms.questions import Question
from tests.support.scripted_backend import scripted_model

QUESTION = Question("Hi", seed=0)
READOUT = Question("Which?", seed=0, labels=("A", "B"))
CONVERSATION = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "My name is Ada."},
    {"role": "assistant", "content": "Hello."},
    {"role": "user", "content": "What is my name?"},
]


def wrap_function(store, function, version="1", **options):
    return Model.from_provider(FunctionProvider(function, "system", version, **options), store)


def test_subclass_needs_one_method_and_declares_readouts(store):
    class Chooser(MessageProvider):
        def generate(self, question):
            return {"B": 0.5, "C": 0.25} if question.labels else "<think>Hm</think>Yes"

    model = Model.from_provider(Chooser("chooser", version="1"), store)
    with pytest.raises(Unavailable, match="lacks the capability 'readout'"):
        model.ask([QUESTION, READOUT])
    assert model.calls == 0
    Chooser.capabilities = frozenset({"generation", "readout"})
    answer, readout = model.ask([QUESTION, READOUT])
    assert (answer.thought, answer.answer, readout.labels) == ("Hm", "Yes", {"A": None, "B": 0.5})


def test_function_receives_messages_and_version_is_in_the_key(store):
    questions = [Question.from_messages(CONVERSATION, seed=0)]
    (reply,) = wrap_function(store, str).ask(questions)
    assert reply.answer == str(CONVERSATION)
    assert reply.prompt == "user: My name is Ada.\n\nassistant: Hello.\n\nuser: What is my name?"
    assert [wrap_function(store, str, version).cost(questions).stored for version in "12"] == [1, 0]


def test_async_function_runs_concurrently_on_one_event_loop(store):
    barrier = asyncio.Barrier(3)

    async def respond(messages):
        await asyncio.wait_for(barrier.wait(), timeout=60)
        return str(threading.get_ident())

    replies = wrap_function(store, respond, concurrency=3).ask([Question("?", seed) for seed in range(6)])
    assert len({reply.answer for reply in replies}) == 1
    assert not any(reply.missing_reason for reply in replies)


def test_rejects_output_that_is_not_text(store):
    with pytest.raises(ModelError, match="returned 7; expected a string"):
        wrap_function(store, lambda messages: 7).ask([QUESTION])


def test_missing_reply_is_retried_once_per_run_and_earlier_attempts_are_kept(store):
    first_run = wrap_function(store, lambda messages: 1 / 0)
    (failed_reply,) = first_run.ask([QUESTION])
    assert (failed_reply.missing_reason, "ZeroDivisionError" in failed_reply.error) == ("error", True)
    assert (first_run.ask([QUESTION]), first_run.calls) == ([failed_reply], 1)

    (empty,) = wrap_function(store, lambda messages: " ").ask([QUESTION])
    assert empty.missing_reason == "empty"
    assert wrap_function(store, lambda messages: None).ask([QUESTION]) == [empty]

    repaired_model = wrap_function(store, lambda messages: "Hello")
    assert repaired_model.cost([QUESTION]).calls == 1
    (repaired_reply,) = repaired_model.ask([QUESTION])
    assert (repaired_reply.answer, repaired_reply.missing_reason) == ("Hello", None)
    assert wrap_function(store, str).ask([QUESTION]) == [repaired_reply]
    assert len(store.get_replies([failed_reply.id, empty.id, repaired_reply.id])) == 3


def test_conversation_without_history_equals_the_plain_question():
    messages = [CONVERSATION[0], CONVERSATION[-1]]
    assert Question.from_messages(messages, 1, 2) == Question("What is my name?", 1, 2, system="Be brief.")


def test_history_is_part_of_the_token_level_key(store):
    model = scripted_model(store, lambda prompt, seed: "Ada.")
    model.ask(Question.from_messages(CONVERSATION[start:], seed=0) for start in range(4))
    assert model.calls == 4


@pytest.mark.parametrize(
    ("messages", "settings", "message"),
    [
        ([], {}, "last role to be 'user'"),
        (CONVERSATION[:3], {}, "last role to be 'user'"),
        (["Hi"], {}, r"messages\[0\] is 'Hi'"),
        ([{"role": "human", "content": "Hi"}], {}, "one of"),
        ([{"role": "user", "content": None}], {}, "a string"),
        ([{"role": "user", "content": "Hi", "tool_calls": []}], {}, "only 'role'"),
        (CONVERSATION, {"system": "Other."}, "conflicts"),
    ],
)
def test_rejects_invalid_conversations(messages, settings, message):
    with pytest.raises(ValueError, match=message):
        Question.from_messages(messages, seed=0, **settings)
