"""Store keys and reply JSON are stored formats. These tests compare them with both releases' stores."""

import json
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest

from depthwall.seeds import derive_seed
from model_arms.generation.chat_template import ChatTemplate
from model_arms.generation.plan import GenerationPlan
from model_arms.model import ModelSpec, open_model
from model_arms.questions import Question, Reply
from model_arms.store import Store
from tests.support.backend_contract import MODEL
from tests.support.chat_server import ChatServer
from tests.support.scripted_backend import ScriptedTokenizer, scripted_model
from tests.support.shared import ROOT

BASE_QUESTION = Question("Où?", seed=3, thinking_budget=20)
QUESTIONS = [
    BASE_QUESTION,
    replace(BASE_QUESTION, system="Be brief.", temperature=0.3, top_k=5),
    replace(BASE_QUESTION, greedy=True, code=True),
    replace(BASE_QUESTION, thinking="always", sample=1),
    replace(BASE_QUESTION, thinking="native", sample=2),
]
BLANK_QUESTION = replace(BASE_QUESTION, prompt="Blank.")
READOUT = replace(BASE_QUESTION, prompt="Which?", labels=("A", "B"))
CHAT_SERVERS = {
    "plain": {"owner": "llamacpp"},
    "visible": {"owner": "tests", "thinking": "on request"},
    "hidden": {"owner": "tests", "thinking": "on request", "reasoning": "hidden"},
    "always": {"owner": "tests", "thinking": "always"},
}


def respond(prompt, seed):
    return {"A": 0.25, "B": 0.5} if prompt == "Which?" else f"{prompt} {seed}"


def read_reply_texts(directory):
    with closing(sqlite3.connect(directory / "store.sqlite")) as database:
        return [text for (text,) in database.execute("SELECT text FROM items WHERE kind = 'reply'")]


@pytest.fixture
def released_store(tmp_path):
    shutil.copy(ROOT / "tests/data/stores/b97fe78.sqlite", tmp_path / "store.sqlite")
    with Store(tmp_path) as store:
        yield store


class TokenizerWithoutSystemMessage(ScriptedTokenizer):
    def render(self, message, thinking):
        return super().render(message, thinking)


@pytest.mark.parametrize(
    ("thinking_mode", "settings", "key"),
    [
        (False, {}, "cd0485386923002a1d65928c48efe4df"),
        (False, {"greedy": True, "code": True}, "31522c063aa0f2f92212ad4a146af72c"),
        (False, {"thinking": "always"}, "94ba443b0af2d2d1c5cc96d20d8f245d"),
        (False, {"thinking": "always", "labels": ("A", "é")}, "7eb74cc004a5b70497f435e7ea9e6e72"),
        (True, {"sample": 2, "answer_budget": 9}, "b71ed4276915021747f11995476c6761"),
        (True, {"thinking": "native", "labels": ("A", "B")}, "e141e7f41d83a5abbcaee81ae39b4ea0"),
    ],
)
def test_keys_match_the_first_release(thinking_mode, settings, key):
    template = ChatTemplate(TokenizerWithoutSystemMessage(thinking_mode))
    assert GenerationPlan(Question("Où?", seed=3, **settings), template, '{"model": "m"}').key == key


@pytest.mark.slow
def test_finds_all_real_model_replies_of_the_first_release(tmp_path):
    shutil.copy(ROOT / "tests/data/released/store.sqlite", tmp_path)
    stored_replies = [json.loads(text) for text in read_reply_texts(tmp_path)]
    # The store does not say which task a prompt belongs to, so each is tried with both.
    conditions = [
        ("bare", {}),
        ("bare", {"sample": 1}),
        ("greedy", {"greedy": True}),
        ("reasoned", {"thinking": "always", "thinking_budget": 8}),
    ]
    questions = [
        Question(prompt, derive_seed(2027, task, condition, ""), code=True, **settings)
        for prompt in {reply["prompt"] for reply in stored_replies}
        for task in ("list16-d1-s2027-0000", "list16-d1-s2027-0001")
        for condition, settings in conditions
    ]
    spec = ModelSpec(MODEL, "transformers", engine_args={"dtype": "float32"})
    with Store(tmp_path) as store, open_model(spec, store) as model:
        assert model.cost(questions).stored == len(stored_replies) == 8


@pytest.mark.parametrize("path", ["released/store.sqlite", "stores/b97fe78.sqlite"])
def test_reply_json_of_both_releases_round_trips(tmp_path, path):
    shutil.copy(ROOT / "tests/data" / path, tmp_path / "store.sqlite")
    texts = [text for text in read_reply_texts(tmp_path) if json.loads(text)["answer"]]
    assert len(texts) >= 8
    assert [Reply.from_json(text).to_json() for text in texts] == texts


def assert_only_blank_reply_is_regenerated(model, questions):
    *stored_replies, blank_reply = model.get_stored_replies([*questions, BLANK_QUESTION])
    assert blank_reply.missing_reason == "empty"
    *replies, retried_reply = model.ask([*questions, BLANK_QUESTION])
    assert (replies, retried_reply.missing_reason, model.calls) == (stored_replies, None, 1)


def test_reuses_token_level_replies_of_the_second_release(released_store):
    model = scripted_model(released_store, respond, thinking_mode=True)
    assert_only_blank_reply_is_regenerated(model, [*QUESTIONS, READOUT])


@pytest.mark.parametrize("name", CHAT_SERVERS)
def test_reuses_chat_replies_of_the_second_release(released_store, name):
    with (
        ChatServer(respond, name=name, **CHAT_SERVERS[name]) as server,
        open_model(ModelSpec(name, server=server.url), released_store) as model,
    ):
        assert_only_blank_reply_is_regenerated(model, QUESTIONS + [READOUT] * (name != "always"))
